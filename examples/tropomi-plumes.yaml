# Methane plumes: pixels that stand out from their surroundings, in Sentinel-5P TROPOMI Level 2.
# Tried on a real orbit whose file has no qa_value. With a whole file, filter on it as in tropomi.yaml.
input:
  granules: tropomi/*S5P_*_L2__CH4_*.nc*
  time: [PRODUCT/time, PRODUCT/delta_time]
  variables:
    ch4: PRODUCT/methane_mixing_ratio
features:
  background: {local: median, of: ch4, within: 150 km}
  excess: ch4 - background
window: 1d
clustering:
  where: excess > 20
  eps: 12 km
  min_samples: 4
  min_cluster_size: 8
output: plumes.zarr
