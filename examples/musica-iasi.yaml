# Air masses with their own {log H2O, δD} line at 4.2 km, from the MUSICA IASI water vapour product.
# Tried on synthetic granules in the published layout, and not on published files.
# The clustering suits the paper's IASI observations of this region.
input:
  granules: musica/**/*.nc
  level: {nearest: 4200, in: musica_altitude_levels, within: 500}  # metres
  variables:
    h2o: musica_wv[:, 0, level]
    hdo: musica_wv[:, 1, level]
    quality: musica_fit_quality_flag
  where: quality >= 2
  region: {west: -45, east: 60, south: -25, north: 50}
features:
  log_h2o: log(h2o)
  delta_d: 1000 * (hdo / h2o - 1)
window: 12h solar  # the morning and the evening overpass
clustering:
  eps: 250 km
  min_samples: 10
  min_cluster_size: 100
  constraints:
    # Real air has no sharp borders, so say how many regions each window should have.
    - {type: same_fit, x: log_h2o, y: delta_d, n_clusters: 30}
output: musica-clusters.zarr
