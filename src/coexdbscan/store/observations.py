"""A result's observations as a lazy xarray Dataset."""

from collections.abc import Mapping, Sequence
from functools import partial

import dask.array
import numpy as np
import xarray as xr
from dask.base import tokenize
from numpy.typing import DTypeLike, NDArray

from coexdbscan.store import groups
from coexdbscan.store.ahead import ahead
from coexdbscan.store.arrays import open_column
from coexdbscan.store.chunk import Chunk, integer_columns
from coexdbscan.store.format import GranuleRecord, Manifest
from coexdbscan.store.integers import Traits


def _common_dtype(chunks: Sequence[Chunk], name: str) -> DTypeLike:
    """A type that holds a variable's values in every window, and NaN if any window lacks it."""
    if not chunks:
        return "float64"
    windows = (chunk.group for chunk in chunks if chunk.number == 0)
    arrays = ahead(chunks[0].group, partial(open_column, name=name), windows)
    dtypes = {array.dtype if array else np.dtype("float64") for array in arrays}
    return np.result_type(*dtypes)


def _read_as(chunk: Chunk, name: str, dtype: DTypeLike, traits: Traits | None) -> NDArray:
    values = chunk.read(name) if traits is None else chunk.read_integers(name, traits)
    return values.astype(dtype, copy=False)


def lazy_observations(
    manifest: Manifest,
    catalog: Mapping[str, GranuleRecord],
    units: Mapping[str, str],
    chunks: Sequence[Chunk],
) -> xr.Dataset:
    token = tokenize(manifest.catalog, [(str(chunk.group), chunk.kept) for chunk in chunks])
    numbers: dict[int, dict[str, int]] = {start: {} for start in manifest.windows}
    everyone = {record.key: number for number, record in enumerate(catalog.values())}
    for record in catalog.values():
        for start in filter(numbers.__contains__, record.windows):
            numbers[start][record.key] = everyone[record.key]
    # An outdated window may have granules that the catalog no longer puts in it.
    numbers |= dict.fromkeys(manifest.pending, everyone)

    integers = integer_columns(chunks, manifest.job["input"].get("variables", ()))

    def array(name: str, dtype: DTypeLike) -> dask.array.Array | NDArray:
        if not chunks:
            return np.empty(0, dtype)
        tasks = {
            (f"{name}-{token}", k): (
                partial(chunk.read_granules, numbers[chunk.window])
                if name == "granule"
                else partial(_read_as, chunk, name, dtype, integers.get(name)),
            )
            for k, chunk in enumerate(chunks)
        }
        sizes = tuple(chunk.rows for chunk in chunks)
        return dask.array.Array(tasks, f"{name}-{token}", (sizes,), meta=np.empty(0, dtype))

    dtypes = {n: _common_dtype(chunks, n) for n in manifest.columns if n not in integers}
    variables = {
        name: ("observation", array(name, dtypes.get(name, column.dtype)), column.attributes)
        for name, column in groups.columns_of(manifest.columns, units, integers).items()
    }
    variables["time"] = "observation", array("time", "datetime64[ns]"), {"standard_name": "time"}
    window = "observation", array("window", "datetime64[ns]"), {"long_name": "start of the window"}
    attributes = manifest.cf_attributes() | {"featureType": "point"}
    return xr.Dataset({"window": window, **variables}, attrs=attributes)
