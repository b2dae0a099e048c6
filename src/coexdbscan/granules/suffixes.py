"""Which files of a plain folder are granules."""

from coexdbscan.granules.table_layout import CSV_SUFFIXES, PARQUET_SUFFIXES

_NETCDF_OR_HDF5 = (".nc", ".nc3", ".nc4", ".netcdf", ".cdf", ".h5", ".hdf5", ".he5")
_HDF4 = (".hdf", ".hdf4", ".h4", ".he4")
_COMPRESSED = tuple(
    plain + packing for plain in _NETCDF_OR_HDF5 + _HDF4 for packing in (".gz", ".bz2")
)
# Only the first kind that is there counts. Beside it, the others are more likely to be the
# downloads that it was made from, an index or an export.
PREFERENCES = (_NETCDF_OR_HDF5, _HDF4 + _COMPRESSED, PARQUET_SUFFIXES, CSV_SUFFIXES)
SUFFIXES = tuple(suffix for kind in PREFERENCES for suffix in kind)
ARRAY_SUFFIXES = _NETCDF_OR_HDF5 + _HDF4 + _COMPRESSED


def preference(name: str, is_zarr: bool) -> int:
    """A granule's place in PREFERENCES. A Zarr store, or an unknown suffix, has the first."""
    places = (k for k, kind in enumerate(PREFERENCES) if name.lower().endswith(kind))
    return 0 if is_zarr else next(places, 0)
