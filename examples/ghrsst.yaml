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
  min_cluster_size: 20
  constraints:
    # The default keeps only borders with evidence. A penalty divides smooth parts too. This leaves a
    # standard deviation of about 0.3 K within regions. Raise it for fewer and broader ones.
    - {type: same_fit, y: sst, penalty: 300}
output: sst-clusters.zarr
