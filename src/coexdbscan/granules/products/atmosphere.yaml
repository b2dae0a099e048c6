# What `init` chooses for products of the atmosphere. docs/reference/products.md explains the keys.
# An entry with neither `attributes` nor `has` is recognised by the path of its variable alone.

# Sentinel-5P

TROPOMI methane:
  variables: [PRODUCT/methane_mixing_ratio, PRODUCT/methane_mixing_ratio_bias_corrected]
  time: &tropomi_time [time, delta_time]
  quality: &tropomi_quality {path: qa_value, keep: quality >= 0.5}
  confirmed_by: two real files

TROPOMI nitrogen dioxide:
  variables: PRODUCT/nitrogendioxide_tropospheric_column
  time: *tropomi_time
  quality: {path: qa_value, keep: quality > 0.75}
  confirmed_by: HARP 1.30 (S5P_L2_NO2), and cmaqsatproc 0.5.2 for the threshold

TROPOMI carbon monoxide, ozone, sulphur dioxide, formaldehyde, aerosol and cloud:
  variables:
    - PRODUCT/carbonmonoxide_total_column
    - PRODUCT/ozone_total_vertical_column
    - PRODUCT/sulfurdioxide_total_vertical_column
    - PRODUCT/formaldehyde_tropospheric_vertical_column
    - PRODUCT/ozone_total_column
    - PRODUCT/ozone_tropospheric_vertical_column
    - PRODUCT/aerosol_mid_height
    - PRODUCT/aerosol_index_354_388
    - PRODUCT/cloud_fraction
  has: PRODUCT/delta_time
  time: *tropomi_time
  quality: *tropomi_quality
  confirmed_by: HARP 1.30 (S5P_L2_*). The threshold is the one that real methane files state.

QA4ECV nitrogen dioxide:
  variables: PRODUCT/tropospheric_no2_vertical_column
  time: *tropomi_time
  confirmed_by: HARP 1.30 (QA4ECV_L2_NO2)

GOME-2 total columns:
  variables: [TOTAL_COLUMNS/NO2Tropo, TOTAL_COLUMNS/O3]
  lon: LongitudeCentre
  lat: LatitudeCentre
  confirmed_by: HARP 1.30 (GOME2_L2_O3MOTO)

# Geostationary air quality

TEMPO nitrogen dioxide:
  variables: [product/vertical_column_troposphere, product/vertical_column_stratosphere]
  quality: {path: main_data_quality_flag, keep: quality == 0}
  confirmed_by: a real file, and cmaqsatproc 0.5.2 for the names that it lacks

TEMPO formaldehyde, ozone and cloud:
  attributes: {project: TEMPO}
  variables: [product/vertical_column, product/column_amount_o3, product/cloud_fraction]
  quality: {path: main_data_quality_flag, keep: quality == 0}

# Aura, and OMPS, which took over its layout

OMI nitrogen dioxide:
  variables: [ColumnAmountNO2Trop, ColumnAmountNO2tropo]
  time: &tai93 {path: Time, units: seconds since 1993-01-01, leap_seconds: true}
  quality: {path: VcdQualityFlags, keep: "not bit(quality, 0)"}
  confirmed_by: HARP 1.30 (OMI_L2_OMNO2), and cmaqsatproc 0.5.2 for the filter

OMI and OMPS sulphur dioxide:
  variables: [ColumnAmountSO2, ColumnAmountSO2_PBL]
  time: *tai93
  confirmed_by: HARP 1.30 (OMI_L2_OMSO2, OMI_L3_OMSO2e), and Satpy 0.60 (omps_edr)

OMI formaldehyde and other trace gases:
  variables: OMI Total Column Amount */Data Fields/ColumnAmount
  time: *tai93
  quality: {path: MainDataQualityFlag, keep: quality == 0}
  confirmed_by: HARP 1.30 (OMI_L2_OMHCHO, OMI_L2_OMBRO), and cmaqsatproc 0.5.2 for the filter

OMI aerosol and cloud:
  variables:
    - Aerosol NearUV Swath/Data Fields/UVAerosolIndex
    - CloudFractionAndPressure/Data Fields/CloudFraction
    - Cloud Product/Data Fields/CloudFractionforO3
  time: *tai93
  confirmed_by: HARP 1.30 (OMI_L2_OMAERUV, OMI_L2_OMCLDO2, OMI_L2_OMCLDRR)

OMI and OMPS total ozone:
  variables: ColumnAmountO3
  time: *tai93
  confirmed_by: HARP 1.30 (OMI_L2_OMTO3, OMI_L2_OMDOAO3), and Satpy 0.60 (omps_edr)

OMI ultraviolet dose:
  variables: ErythemalDailyDose

OMPS limb ozone:
  variables: DataFields/O3Value

EPIC total ozone:
  has: /Reflectivity
  variables: /Ozone

MLS profiles:
  variables: L2gpValue
  time: *tai93
  confirmed_by: a real file of ice water, and HARP 1.30 (MLS_L2_*)

TES profiles:
  variables: [O3NadirSwath/Data Fields/O3, CONadirSwath/Data Fields/CO]
  time: *tai93
  confirmed_by: HARP 1.30 (TES_L2_O3_Nadir, TES_L2_CO_Nadir)

# Greenhouse gases and carbon monoxide

OCO-2, OCO-3 and ACOS Lite carbon dioxide:
  has: /xco2_quality_flag
  variables: /xco2
  quality: {path: xco2_quality_flag, keep: quality == 0}
  confirmed_by: HARP 1.30 (OCO_OCO2_LtCO2). The flag is read as in a real file of GOSAT methane.

OCO-2 standard carbon dioxide:
  variables: RetrievalResults/xco2
  lon: retrieval_longitude
  lat: retrieval_latitude
  confirmed_by: the HDF-EOS Zoo (oco2_L2StdND)

GOSAT and other ESA CCI methane:
  variables: /xch4
  quality: {path: xch4_quality_flag, keep: quality == 0}
  confirmed_by: a real file of GOSAT, and HARP 1.30 (ESACCI_GHG_*)

Other column carbon dioxide:
  variables: [/xco2, Data/mixingRatio/XCO2]

MOPITT carbon monoxide:
  variables: ["RetrievedCOTotalColumn[:, 0]", RetrievedCOTotalColumnDay]

TROPESS trace gases:
  attributes: {ShortName: ^TRPS}
  variables: [/x_col, /x_col_p, /col, /x]

# Sounders

MUSICA IASI water vapour:
  variables: "/musica_wv[:, 0, level]"
  level: {nearest: 4200, in: musica_altitude_levels}
  quality: {path: musica_fit_quality_flag, keep: quality >= 2}
  confirmed_by: UCAR's converter to IODA (musica_iasi_deltad2ioda.py), for the variable and filter

MUSICA IASI water vapour, before publication:
  variables: "/state_WVatm[:, 0, level]"
  level: {nearest: 4200, in: atm_altitude}
  time: [{path: Date, units: yyyymmdd}, {path: Time, units: hhmmss}]
  confirmed_by: a real file

IASI carbon monoxide:
  variables: /CO_total_column

IASI ammonia:
  variables: /nh3_total_column
  confirmed_by: cmaqsatproc 0.5.2

AIRS standard retrieval:
  has: [TAirStd, TSurfAir]
  variables: TSurfAir
  time: *tai93
  quality: {path: TSurfAir_QC, keep: quality <= 1}

AIRS gridded retrieval:
  has: Temperature_A
  variables: [SurfAirTemp_A, Temperature_A]
  confirmed_by: the HDF-EOS Zoo (AIRS L3 RetStd), for Temperature_A

CLIMCAPS soundings:
  has: [/air_temp, /air_pres]
  variables: /air_temp

NUCAPS soundings:
  has: [/H2O_MR, /Pressure]
  variables: /Temperature
  confirmed_by: Satpy 0.60 (nucaps)

MiRS soundings:
  has: /Player
  variables: "/PTemp[:, :, level]"
  level: {nearest: 500, in: Player}
  quality: {path: "Qc[:, :, 0]", keep: quality <= 1}
  confirmed_by: a real file of NOAA-18

MiRS imagery:
  has: [/Sfc_type, /ChiSqr]
  variables: [/TPW, /RR]
  confirmed_by: GeoIPS 1.18 (amsua_mhs_mirs)

MIMIC precipitable water:
  variables: /tpwGrid
  confirmed_by: GeoIPS 1.18 (mimic_netcdf)

# Aerosol and cloud from imagers

MODIS and VIIRS Dark Target aerosol:
  variables: Optical_Depth_Land_And_Ocean
  quality: {path: Land_Ocean_Quality_Flag, keep: quality > 1}
  confirmed_by: a real file of Terra, and cmaqsatproc 0.5.2 for the filter

MODIS MAIAC aerosol:
  variables: Optical_Depth_055
  confirmed_by: cmaqsatproc 0.5.2

MODIS gridded atmosphere (MOD08):
  has: /XDim
  variables:
    - /AOD_550_Dark_Target_Deep_Blue_Combined_Mean
    - /AOD_550_Dark_Target_Deep_Blue_Combined_Mean_Mean
    - /Cloud_Fraction_Mean
  lon: /XDim
  lat: /YDim
  confirmed_by: the HDF-EOS Zoo (MOD08_D3), for the positions and the cloud fraction

VIIRS Deep Blue aerosol:
  variables:
    - Aerosol_Optical_Thickness_550_Land_Ocean_Best_Estimate
    - Aerosol_Optical_Thickness_550_Land_Ocean_Mean
  confirmed_by: Satpy 0.60 (viirs_l2), for the swaths

NOAA VIIRS and ESA CCI aerosol:
  variables: [/AOD550, /AOD550_mean]
  confirmed_by: Satpy 0.60 (viirs_edr), and HARP 1.30 (ESACCI_AEROSOL_*)

MISR aerosol:
  variables: 4.4_KM_PRODUCTS/Aerosol_Optical_Depth
  confirmed_by: the HDF-EOS Zoo (MISR_AM1_AS_AEROSOL)

MODIS cloud:
  has: Cloud_Top_Temperature
  variables: [/Cloud_Top_Pressure, geophysical_data/Cloud_Top_Height]
  confirmed_by: Satpy 0.60 (modis_l2, viirs_l2)

MODIS water vapour:
  variables: [/Water_Vapor_Infrared, /Water_Vapor_Near_Infrared]
  confirmed_by: Satpy 0.60 (modis_l2)

MODIS atmospheric profiles:
  has: /Retrieved_Temperature_Profile
  variables: /Water_Vapor
  confirmed_by: the HDF-EOS Zoo (MYD07_L2)

VIIRS cloud mask:
  variables: geophysical_data/Clear_Sky_Confidence
  confirmed_by: Satpy 0.60 (viirs_l2)

NOAA cloud height:
  variables: /CldTopHght
  confirmed_by: Satpy 0.60 (viirs_edr, ahi_l2_nc)

NOAA cloud mask:
  variables: /CloudMaskBinary
  confirmed_by: Satpy 0.60 (ahi_l2_nc)

NWC SAF cloud and convective rain:
  variables: [/ctth_alti, /cmic_cot, /crr_intensity]
  confirmed_by: Satpy 0.60 (nwcsaf-geo)

GOES ABI Level 2:
  attributes: {title: ^ABI L2}
  variables: [/LST, /SST, /AOD, /CMI, /HT, /PRES, /TPW, /RRQPE, /COD, /PSD, /CPS, /Power, /CAPE,
              /DSR, /RSR, /FSC, /VAH, /BCM, /Phase, /Smoke, /TEMP]
  quality: {path: DQF, keep: quality == 0}
  confirmed_by: a real file of land temperature, and Satpy 0.60 (abi_l2_nc)

GOES ABI radiances, multiband imagery, winds and profiles:
  attributes: {title: ^ABI L}
  variables: [/Rad, /CMI_C13, /wind_speed, /LVT, /LVM]

Merged infrared brightness temperature:
  attributes: {title: merged|gridsat}
  variables: [/Tb, /irwin_cdr]

# Radiation

CERES footprints (SSF):
  variables: TOA_and_Surface_Fluxes/toa_longwave_flux
  lon: instrument_fov_longitude
  lat: instrument_fov_latitude
  confirmed_by: the HDF-EOS Zoo (CER_SSF), for the positions

CERES gridded fluxes (EBAF, SYN1deg):
  variables: [/toa_net_all_*, /toa_lw_all_*, /toa_sw_all_*]

CM SAF surface radiation:
  has: /record_status
  variables: [/SIS, /SID, /DNI, /SDU]

# Lidars and cloud radars

CALIPSO layers and profiles:
  has: /Profile_Time
  variables:
    - "/Layer_Top_Altitude[:, 0]"
    - "/Column_Optical_Depth_Tropospheric_Aerosols_532[:, 0]"
    - "/Column_Optical_Depth_Cloud_532[:, 0]"
  confirmed_by: HARP 1.30 (CALIPSO_L2_*)

CALIPSO backscatter and feature mask:
  has: /Profile_Time
  variables: [/Total_Attenuated_Backscatter_532, /Feature_Classification_Flags]
  confirmed_by: the HDF-EOS Zoo (CAL_LID_L2_VFM), for the feature mask

CloudSat:
  has: Profile_time
  variables: [Radar_Reflectivity, rain_rate]
  confirmed_by: pansat 0.1.3 (l2b_geoprof, l2c_rain_profile)

EarthCARE:
  variables:
    - ScienceData/ATLID_cloud_top_height
    - ScienceData/aerosol_optical_thickness_670nm
    - ScienceData/cloud_optical_thickness
    - ScienceData/particle_extinction_coefficient_355nm
  confirmed_by: HARP 1.30 (ECA_*)

# Precipitation

IMERG:
  attributes: {FileHeader: IMERG}
  variables: [precipitationCal, precipitation]
  confirmed_by: GPM-API 0.4.1, and Satpy 0.60 (gpm_imerg)

IMERG daily:
  has: randomError*
  variables: [precipitationCal, precipitation]

GPM radar and combined precipitation:
  variables: [precipRateNearSurface, nearSurfPrecipTotRate]
  time: &scan_time
    {year: Year, month: Month, day: DayOfMonth, hour: Hour, minute: Minute, second: Second,
     millisecond: MilliSecond}
  confirmed_by: GPM-API 0.4.1

GPM radiometer precipitation (GPROF):
  variables: surfacePrecipitation
  time: *scan_time
  confirmed_by: GPM-API 0.4.1

GPM brightness temperatures:
  attributes: {FileHeader: "AlgorithmID=1[BC]"}
  variables: [S1/Tc, S1/Tb]
  time: *scan_time
  confirmed_by: a real file of GMI, and GPM-API 0.4.1

TRMM radar rain type (2A23):
  attributes: {FileHeader: AlgorithmID=2A23}
  variables: /stormH
  time: *scan_time
  confirmed_by: a real file

TRMM and GPM, other products:
  attributes: {FileHeader: AlgorithmID=}
  variables: [nearSurfRain, surfaceRain, rrSurf, precipitation, hourlyPrecipRate, latentHeating]

GPCP, CHIRPS and CMORPH precipitation:
  attributes: {title: GPCP|CHIRPS|CMORPH|PERSIANN}
  variables: [/precip, /cmorph, /precipitation, /sat_gauge_precip]

Stage IV precipitation:
  variables: /Total_precipitation_surface_*_Accumulation
  confirmed_by: a real file

# Lightning

GOES GLM:
  variables: [/event_energy, /group_energy, /flash_energy]
  confirmed_by: a real file of GOES-16

GOES GLM grids:
  variables: /flash_extent_density
  confirmed_by: Satpy 0.60 (glm_l2)

Lightning Imaging Sensor, in HDF4:
  has: event/TAI93_time
  variables: event/radiance
  lon: "location[:, 1]"
  lat: "location[:, 0]"
  time: {path: TAI93_time, units: seconds since 1993-01-01, leap_seconds: true}
  confirmed_by: a real file from the International Space Station

Lightning Imaging Sensor, in netCDF:
  variables: /lightning_event_radiance
  lon: lightning_event_lon
  lat: lightning_event_lat

# Reanalyses

MERRA-2:
  attributes: {title: MERRA}
  variables: [/TOTEXTTAU, /T2M, /T2MMEAN, /PRECTOT, /T]
