"""Tiles, halos and the merge across their edges. No files and no Dask."""
