# Patches of similar methane, from Sentinel-5P TROPOMI Level 2.
# Tried on a real subset of an orbit that has only three valid pixels, so tune the clustering.
input:
  granules: tropomi/S5P_*_L2__CH4_*.nc*
  # PRODUCT/time alone is the midnight before the orbit.
  time: [PRODUCT/time, PRODUCT/delta_time]
  variables:
    ch4: PRODUCT/methane_mixing_ratio
    qa_value: PRODUCT/qa_value
  where: qa_value >= 0.4  # raise this to keep only the best retrievals
window: 1d solar
clustering:
  eps: 25 km
  min_samples: 10
  constraints:
    - {type: same_fit, y: ch4}  # keeps only the borders that have evidence
output: methane-clusters.zarr
