# What `init` chooses for products of the ocean. docs/reference/products.md explains the keys.
# An entry with neither `attributes` nor `has` is recognised by the path of its variable alone.

# Temperature

GHRSST Level 2 and 3:
  has: /sst_dtime
  variables: /sea_surface_temperature
  time: [time, sst_dtime]
  quality: {path: quality_level, keep: quality >= 4}
  confirmed_by: real files of AMSR2, MODIS and VIIRS

GHRSST Level 4, such as MUR and OSTIA:
  variables: /analysed_sst
  confirmed_by: a real file of AVHRR OI

NOAA OISST:
  has: [/anom, /ice]
  variables: /sst

# Colour

NASA ocean colour and temperature swaths:
  has: navigation_data/latitude
  variables: [geophysical_data/chlor_a, geophysical_data/sst, geophysical_data/sst4]
  confirmed_by: Satpy 0.60 (seadas_l2, oci_l2_bgc), for chlorophyll

NASA and ESA CCI mapped ocean colour:
  variables: /chlor_a
  confirmed_by: Satpy 0.60 (oceancolorcci_l3_nc)

Sentinel-3 OLCI water:
  variables: [/CHL_OC4ME, /CHL_NN, /TSM_NN]
  confirmed_by: Satpy 0.60 (olci_l2)

Copernicus Marine ocean colour:
  has: /CHL_uncertainty
  variables: /CHL

GOCI-II chlorophyll:
  variables: geophysical_data/Chl
  confirmed_by: Satpy 0.60 (goci2_l2_nc)

# Height

SWOT KaRIn sea surface height:
  variables: [ssha_karin_2, ssha_karin, ssh_karin_2]
  quality: {path: ssha_karin_2_qual, keep: quality == 0}

SWOT Level 3 sea surface height:
  variables: [/ssha_filtered, /ssha_unfiltered, /ssha_noiseless]

Sentinel-6, Jason-3 and SWOT nadir altimetry:
  variables: [data_01/ku/ssha, data_01/ku/swh_ocean]
  confirmed_by: a real file of Sentinel-6A

Jason, SARAL and Sentinel-3 altimetry, without groups:
  variables: [/ssha, /ssha_01_ku, /swh_ku, /swh_ocean_01_ku]

CryoSat-2 heights:
  variables: /height_1_20_ku
  lon: lon_poca_20_ku
  lat: lat_poca_20_ku

DUACS and MEaSUREs sea level:
  variables: [/sla, /sla_filtered, /sla_unfiltered, /sea_level_anomaly, /adt]

Copernicus Marine and ESA CCI wave height:
  variables: [/VAVH, /swh_denoised]

GRACE mass:
  variables: /lwe_thickness

# Salinity. These come before wind, which their files also hold.

Aquarius salinity swaths:
  variables: Aquarius Data/SSS
  lon: beam_clon
  lat: beam_clat

SMAP, SMOS and Aquarius salinity:
  variables: [/smap_sss, /sss_smap, /SSS_corr, /sss]

Argo profiles:
  attributes: {title: Argo float}
  variables: /TEMP
  time: JULD
  quality: {path: "TEMP_QC[:, level]", keep: "quality in ['1', '2']"}
  confirmed_by: a real file

# Wind and currents

ASCAT and other scatterometers, from KNMI:
  has: [/wvc_quality_flag, /model_speed]
  variables: [/wind_speed_selection, /wind_speed]
  quality:
    path: wvc_quality_flag
    keep: not flag(quality, 'knmi_quality_control_fails')
  confirmed_by: a real file of MetOp-A, and Satpy 0.60 (hy2_scat_l2b_h5)

QuikSCAT and RapidScat:
  variables: /retrieved_wind_speed

NSCAT:
  attributes: {Sensor_Name: NSCAT}
  variables: /Mean_Wind
  lon: WVC_Lon
  lat: WVC_Lat
  time: {path: Mean_Time, format: "%Y-%jT%H:%M:%S.%f"}
  confirmed_by: a real file

CYGNSS wind:
  attributes: {title: CYGNSS}
  variables: [/wind_speed, /ddm_nbrcs]

CCMP wind:
  attributes: {title: CCMP}
  variables: [/ws, /uwnd]

SAR wind:
  variables: [/owiWindSpeed, /sar_wind]
  confirmed_by: Satpy 0.60 (safe_sar_l2_ocn), and GeoIPS 1.18 (sar_winds_netcdf)

OSCAR currents:
  attributes: {title: OSCAR|Ocean Surface Current}
  variables: /u

JAXA AMSR2 Level 2:
  variables: /Geophysical Data
  lon: Longitude of Observation Point
  lat: Latitude of Observation Point
  confirmed_by: Satpy 0.60 (amsr2_l2)

# Ice

OSI SAF sea ice:
  variables: [/ice_conc, /ice_type, /ice_edge]
  confirmed_by: Satpy 0.60 (osisaf_nc)

NOAA and NSIDC sea ice record:
  variables: [/cdr_seaice_conc, /cdr_seaice_conc_monthly, /seaice_conc_cdr]
  confirmed_by: stactools-noaa-cdr 0.2.1, for the daily files

NSIDC sea ice from microwave radiometers:
  variables: ["/F*_ICECON", SI_*_ICECON_DAY]

MODIS sea ice temperature:
  variables: /Ice_Surface_Temperature
  confirmed_by: the HDF-EOS Zoo (MOD29)

ICESat-2 sea ice and ocean (ATL07, ATL10, ATL12):
  attributes: {short_name: ATL(07|10|12)}
  variables: [beam_fb_height, height_segment_height, ssh_segments/heights/h]
  confirmed_by: the HDF-EOS Zoo, for ATL07
