"""Clusters as polygons: `pixels`, `raster`, `blocks` and `rings` are the steps of `table`."""

from coexdbscan.analysis.extra import require_geo

require_geo()
