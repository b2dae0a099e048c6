"""A result's observations as one netCDF-4 file of CF point data."""

from typing import Any

import netCDF4
import numpy as np
from numpy.typing import NDArray

from coexdbscan.analysis.provenance import provenance
from coexdbscan.analysis.tracks.numbers import TRACK, TrackNumbers
from coexdbscan.job.hints import as_yaml
from coexdbscan.store.chunk import Chunk, integer_columns, together
from coexdbscan.store.groups import Column, columns_of
from coexdbscan.store.integers import Traits
from coexdbscan.store.publishing import without_folders
from coexdbscan.store.result import StoredResult

# Microseconds, as cftime reads nothing finer.
_TIME = {"units": "microseconds since 1970-01-01", "calendar": "proleptic_gregorian"}
_NO_TIME = np.iinfo(np.int64).min
_FLAGS = {"flag_values": np.array([0, 1], np.int8), "flag_meanings": "not_core core"}
# These shrink a hundredfold. Measurements barely do, and deflating them takes longer than a run.
_COMPRESSED = "window", "label", "is_core", "granule"
_CHUNK_ROWS = 2**17


def write_observations(result: StoredResult, path: str, tracks: TrackNumbers | None) -> None:
    chunks = list(result.chunks())
    integers = integer_columns(chunks, result.manifest.columns)
    columns = _columns(result, integers)
    if all(np.isnat(chunk.read("time")).all() for chunk in together(chunks)):
        del columns["time"]
    if tracks:
        columns["track"] = TRACK
    located = [name for name in ("time", "lat", "lon") if name in columns]
    with netCDF4.Dataset(path, "w") as file:
        file.set_fill_off()
        # CF's point features need a time.
        features = {"featureType": "point"} if "time" in columns else {}
        file.setncatts(provenance(result, "exported") | features)
        _write_granule_names(file, result)
        count = sum(chunk.rows for chunk in chunks)
        file.createDimension("observation", count)
        for name, column in columns.items():
            variable = _declare(file, name, column, count)
            if name not in located:
                variable.coordinates = " ".join(located)
            start = 0
            for chunk in together(chunks):
                if tracks and name == "track":
                    values = tracks.read(chunk)
                elif name in integers:
                    values = chunk.read_integers(name, integers[name])
                else:
                    values = _values(chunk, name, result.granule_numbers)
                variable[start : start + chunk.rows] = values
                start += chunk.rows


def _columns(result: StoredResult, integers: dict[str, Traits]) -> dict[str, Column]:
    job = without_folders(result.manifest.job)
    columns = columns_of(result.manifest.columns, result.units, integers)
    for name in result.manifest.columns:
        feature = job["features"].get(name, name)
        columns[name].attributes["long_name"] = (
            feature if isinstance(feature, str) else as_yaml(feature)
        )
    columns["time"] = Column("int64", _NO_TIME, {"standard_name": "time", **_TIME})
    columns["is_core"] = Column("int8", None, columns["is_core"].attributes | _FLAGS)
    if job["window"]:
        meaning = f"start of the window of {job['window']}"
        columns["window"] = Column("int64", None, {"long_name": meaning, **_TIME})
    return columns


def _write_granule_names(file: netCDF4.Dataset, result: StoredResult) -> None:
    dimension, name = "granules", "granule_name"
    while {dimension, name} & set(result.manifest.columns):
        dimension, name = f"{dimension}_", f"{name}_"
    file.createDimension(dimension, len(result.catalog))
    variable = file.createVariable(name, str, (dimension,))
    variable.long_name = "table of granules"
    texts = [each.encode(errors="backslashreplace").decode() for each in result.catalog]
    variable[:] = np.array(texts, object)


def _declare(file: netCDF4.Dataset, name: str, column: Column, count: int) -> "netCDF4.Variable":
    attributes = dict(column.attributes)
    fill = attributes.pop("_FillValue", _NO_TIME if name == "time" else False)
    options: dict[str, Any] = {"fill_value": fill}
    if name in _COMPRESSED and count:
        options |= {"compression": "zlib", "complevel": 1, "chunksizes": [min(count, _CHUNK_ROWS)]}
    variable = file.createVariable(name, column.dtype, ("observation",), **options)
    variable.set_var_chunk_cache(size=2**22)
    variable.setncatts(attributes)
    variable.set_auto_maskandscale(False)
    return variable


def _values(chunk: Chunk, name: str, numbers: dict[str, int]) -> NDArray:
    values = chunk.read_granules(numbers) if name == "granule" else chunk.read(name)
    return values.astype("datetime64[us]").view(np.int64) if values.dtype.kind == "M" else values
