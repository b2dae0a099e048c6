"""Clusters as polygons. Start at `tracing`, which finds each cluster's ground as `corners`.

Only `rings` and `table`, which make polygons of those, need the `geo` extra.
"""
