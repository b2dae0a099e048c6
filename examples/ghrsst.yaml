# Water masses of even temperature, from a GHRSST L2P sea surface temperature product.
# Tried on a real AMSR2 granule. For 1 km infrared pixels, start from an eps of 5 km.
input:
  granules: ghrsst/**/*.nc
  # `time` alone is the start of the granule.
  time: [time, sst_dtime]
  variables:
    sst: sea_surface_temperature
    quality: quality_level
    flags: l2p_flags
  where: quality == 5 and not bit(flags, 1)  # best quality, and not land
window: 12h solar
clustering:
  eps: 25 km
  min_samples: 10
  constraints:
    - {type: max_difference, dim: sst, limit: 0.25}  # kelvin
output: sst-clusters.zarr
