# What `init` chooses for products of the land. docs/reference/products.md explains the keys.
# An entry with neither `attributes` nor `has` is recognised by the path of its variable alone.

# Soil moisture

SMAP soil moisture:
  variables:
    - Soil_Moisture_Retrieval_Data/soil_moisture
    - Soil_Moisture_Retrieval_Data_AM/soil_moisture
    - Soil_Moisture_Retrieval_Data_PM/soil_moisture_pm
  confirmed_by: smap_io 0.8.1

SMAP Level 4 soil moisture:
  variables: [Geophysical_Data/sm_surface, Analysis_Data/sm_surface_analysis]

SMOS soil moisture:
  variables: /Soil_Moisture
  confirmed_by: the smos package 0.5

H SAF ASCAT soil moisture:
  has: /sm_noise
  variables: /sm
  confirmed_by: a real file of H110

H SAF ASCAT soil moisture, newer records:
  variables: /surface_soil_moisture
  confirmed_by: the ascat package 2.8.1

ESA CCI and C3S soil moisture:
  attributes: {title: soil moisture}
  variables: [/sm, /ssm, /SWI_010]

AMSR soil moisture (LPRM):
  variables: [/soil_moisture_c1, /soil_moisture_c, /soil_moisture_x]

CYGNSS soil moisture:
  variables: /SM_daily

GLDAS and NLDAS:
  variables: [/SoilMoi0_10cm_inst, /SoilM_0_10cm]

# Temperature and vegetation

MODIS and VIIRS land temperature swaths:
  has: Emis_*
  variables: LST

MODIS and VIIRS land temperature grids:
  variables: [LST_Day_1km, LST_Day_CMG, LST_Day, LST_1KM]

NOAA VIIRS land temperature:
  variables: /VLST
  confirmed_by: Satpy 0.60 (viirs_edr)

Sentinel-3 and ESA CCI land temperature:
  has: /LST_uncertainty
  variables: /LST

ECOSTRESS:
  variables: [SDS/LST, ETinst]
  confirmed_by: the HDF-EOS Zoo (ECOSTRESS_L2_LSTE), for the temperature

OCO-2 and OCO-3 fluorescence:
  variables: [/SIF_740nm, /Daily_SIF_740nm]
  confirmed_by: HARP 1.30 (OCO_OCO2_LtSIF)

Sentinel-3 OLCI land:
  variables: [/OTCI, /GIFAPAR]
  confirmed_by: Satpy 0.60 (olci_l2)

Vegetation records of NOAA and Copernicus:
  attributes: {title: vegetation index|leaf area|NDVI}
  variables: [/NDVI, /LAI]

MODIS and VIIRS vegetation:
  variables: ["*_days_NDVI", "*_monthly_NDVI", Lai_500m, Gpp_500m, ET_500m]

ESA CCI land cover:
  variables: /lccs_class

# Snow

MODIS and VIIRS snow cover:
  variables: [CGF_NDSI_Snow_Cover, NDSI_Snow_Cover, Day_CMG_Snow_Cover]
  confirmed_by: the HDF-EOS Zoo (MOD10_L2), for the swaths

# Fire

FIRMS active fires:
  has: [/acq_date, /acq_time]
  variables: /frp
  confirmed_by: a real file of VIIRS

MODIS and VIIRS active fires:
  variables: FP_power
  lon: FP_longitude
  lat: FP_latitude
  confirmed_by: Satpy 0.60 (viirs_edr_active_fires)

Sentinel-3 active fires:
  variables: /FRP_MWIR

Burned area, from MODIS and ESA CCI:
  variables: [Burn Date, /burned_area]

# Lidars

ICESat-2 photons (ATL03):
  variables: heights/h_ph
  lon: lon_ph
  lat: lat_ph

ICESat-2 land ice (ATL06):
  variables: land_ice_segments/h_li
  confirmed_by: the HDF-EOS Zoo (ATL06)

ICESat-2 land and vegetation (ATL08):
  variables: [land_segments/canopy/h_canopy, land_segments/terrain/h_te_best_fit]
  time: &since_2018 {path: delta_time, units: seconds since 2018-01-01}
  confirmed_by: a real file

ICESat-2 land ice series (ATL11):
  variables: pt*/h_corr

ICESat-2 inland water (ATL13):
  variables: ht_water_surf
  lon: segment_lon
  lat: segment_lat

GEDI biomass and canopy cover (L4A, L2B):
  variables: [BEAM*/agbd, BEAM*/cover]
  lon: lon_lowestmode
  lat: lat_lowestmode
  time: *since_2018

GEDI heights (L2A):
  variables: ["BEAM*/rh[:, 98]", BEAM*/elev_lowestmode]
  lon: lon_lowestmode
  lat: lat_lowestmode
  time: *since_2018
  quality: {path: quality_flag, keep: quality == 1}
  confirmed_by: gediDB 2026.4.30

# Water, and the solid Earth

SWOT pixel cloud and raster:
  variables: [pixel_cloud/height, /wse]

Earthquake catalogues:
  variables: [/magnitude, /mag]
  confirmed_by: real catalogues of the USGS and the JMA
