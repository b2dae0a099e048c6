"""Which files of a plain folder are granules."""

from coexdbscan.granules.granule import Granule
from coexdbscan.granules.table_layout import CSV_SUFFIXES, PARQUET_SUFFIXES

NETCDF_OR_HDF5 = (".nc", ".nc3", ".nc4", ".netcdf", ".cdf", ".h5", ".hdf5", ".he5")
_HDF4 = (".hdf", ".hdf4", ".h4", ".he4")
_PACKINGS = (".gz", ".bz2")


def _compressed(suffixes: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(plain + packing for packing in _PACKINGS for plain in suffixes)


# Only the first kind that is there counts. Beside it, the others are more likely to be the
# downloads that it was made from, an index or an export. Compressed netCDF and HDF5 files are read
# beside either of the first two kinds.
_ARRAY_KINDS = NETCDF_OR_HDF5, _HDF4 + _compressed(NETCDF_OR_HDF5 + _HDF4)
_ALWAYS_READ = _compressed(NETCDF_OR_HDF5)
_KINDS = (*_ARRAY_KINDS, PARQUET_SUFFIXES, CSV_SUFFIXES)
SUFFIXES = tuple(suffix for kind in _KINDS for suffix in kind)
ARRAY_SUFFIXES = tuple(suffix for kind in _ARRAY_KINDS for suffix in kind)


def _preference(granule: Granule) -> int:
    """A granule's place in _KINDS. A Zarr store, or an unknown suffix, has the first."""
    name = granule.name.lower()
    if granule.is_zarr or name.endswith(_KINDS[0]):
        return 0
    return next((place for place, kind in enumerate(_KINDS) if name.endswith(kind)), 0)


def _work_name(granule: Granule) -> str:
    """Return the part of a table's name that marks it as a work file, such as Spark's _temporary.

    As in pyarrow's datasets, that is a leading underscore. A glob may still match a file's own.
    """
    name = granule.name
    if not (name.startswith("_") or "/_" in name):
        return ""
    parts = name.split("/") if granule.is_from_folder else name.split("/")[:-1]
    if name.lower().endswith(PARQUET_SUFFIXES):
        return next((part for part in parts if part.startswith("_")), "")
    return "_temporary" if "_temporary" in parts and name.lower().endswith(CSV_SUFFIXES) else ""


def uncompressed(name: str) -> str:
    """A file's name without .gz or .bz2."""
    return name.rpartition(".")[0] if name.lower().endswith(_PACKINGS) else name


def other_packings(name: str) -> list[str]:
    """The names that a file would have if it were compressed in another way, or not at all."""
    names = (uncompressed(name) + packing for packing in ("", *_PACKINGS))
    return [other for other in names if other != name]


def choose_files(found: list[Granule]) -> tuple[list[Granule], dict[str, str]]:
    """The files to read, each once, and why each of the others is passed over, by name."""
    passed_over = {
        granule.location: (granule.name, f"{part} starts with _, which marks work files in a table")
        for granule in found
        if (part := _work_name(granule))
    }
    found = [granule for granule in found if granule.location not in passed_over]
    places = list(map(_preference, found))
    best = min(places, default=0)
    example = found[places.index(best)].name if found else ""
    chosen: dict[str, Granule] = {}
    for granule, place in zip(found, places, strict=True):
        if (
            place == best
            or not granule.is_from_folder
            or granule.name.lower().endswith(_ALWAYS_READ)
        ):
            chosen.setdefault(granule.location, granule)
        else:
            passed_over[granule.location] = granule.name, f"it is of another kind than {example}"
    for location in chosen.keys() & passed_over.keys():  # another glob asks for it
        del passed_over[location]
    for location, granule in list(chosen.items()):
        plain = chosen.get(uncompressed(location), granule)
        if plain is not granule:
            passed_over[location] = chosen.pop(location).name, f"{plain.name} is read in its place"
    return list(chosen.values()), dict(sorted(passed_over.values()))
