"""A result's chunks as xarray and pandas objects."""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike, NDArray

from coexdbscan.errors import ResultError
from coexdbscan.store import groups
from coexdbscan.store.arrays import StoredArray, open_array, open_column
from coexdbscan.store.groups import TABLE

if TYPE_CHECKING:
    import xarray as xr

    from coexdbscan.store.result import Chunk, Result

DROPPED = -2


def _common_dtype(result: "Result", name: str) -> DTypeLike:
    """A type that holds a variable's values in every window, and NaN if any window lacks it."""
    arrays = (open_column(result.path / record.group, name) for record in result.records)
    dtypes = {array.dtype if array else np.dtype("float64") for array in arrays}
    return np.result_type(*dtypes) if dtypes else "float64"


def _read_as(chunk: "Chunk", name: str, dtype: DTypeLike) -> NDArray:
    return chunk.read(name).astype(dtype, copy=False)


def lazy_observations(result: "Result") -> "xr.Dataset":
    import dask.array
    import xarray as xr
    from dask.base import tokenize

    chunks = list(result.chunks())
    token = tokenize(
        os.fspath(result.path), result.manifest.catalog, [r.group for r in result.records]
    )
    numbers: dict[int, dict[str, int]] = {start: {} for start in result.manifest.windows}
    everyone = result.granule_numbers
    for name, record in result.catalog.items():
        for start in numbers.keys() & record.windows:
            numbers[start][name] = everyone[name]
    # An outdated window may have granules that the catalog no longer puts in it.
    numbers |= dict.fromkeys(result.manifest.pending, everyone)

    def array(name: str, dtype: DTypeLike) -> Any:
        if not chunks:
            return np.empty(0, dtype)
        tasks = {
            (f"{name}-{token}", k): (
                partial(chunk.read_granules, numbers[chunk.window])
                if name == "granule"
                else partial(_read_as, chunk, name, dtype),
            )
            for k, chunk in enumerate(chunks)
        }
        sizes = tuple(chunk.rows for chunk in chunks)
        return dask.array.Array(tasks, f"{name}-{token}", (sizes,), meta=np.empty(0, dtype))

    dtypes = {name: _common_dtype(result, name) for name in result.manifest.columns}
    variables = {
        name: ("observation", array(name, dtypes.get(name, column.dtype)), column.attributes)
        for name, column in groups.columns_of(result.manifest.columns, result.units).items()
    }
    variables["time"] = "observation", array("time", "datetime64[ns]"), {"standard_name": "time"}
    window = "observation", array("window", "datetime64[ns]"), {"long_name": "start of the window"}
    attributes = result.manifest.cf_attributes() | {"featureType": "point"}
    return xr.Dataset({"window": window, **variables}, attrs=attributes)


class _Rows(NamedTuple):
    """Some rows of one window's cluster table."""

    window: int
    labels: NDArray[np.int64]
    values: NDArray[np.float64]


def _tables(result: "Result") -> tuple[list[str], dict[int, StoredArray]]:
    """The statistics that any window has, and each window's table by its start."""
    tables = {
        record.start: open_array(result.path / record.group / TABLE)
        for record in result.records or result.all_records[:1]  # a table with no rows has columns
    }
    lists = dict.fromkeys(tuple(table.attributes["statistics"]) for table in tables.values())
    fullest_first = sorted(lists, key=len, reverse=True)
    names = list(dict.fromkeys(name for each in fullest_first for name in each))
    return names, tables if result.manifest.windows else {}


def _table_chunks(names: list[str], tables: Mapping[int, StoredArray]) -> Iterator[_Rows]:
    """The rows of the tables, with these columns. Those that a window lacks are NaN."""
    for window, table in tables.items():
        own = table.attributes["statistics"]
        for start, stop in table.ranges():
            values = stored = table.read(start, stop)
            if own != names:
                values = np.full((stop - start, len(names)), np.nan)
                values[:, [names.index(name) for name in own]] = stored
            yield _Rows(window, np.arange(start, stop), values)


def _frame(names: list[str], chunks: Sequence[_Rows]) -> pd.DataFrame:
    starts = np.array([start for start, _, _ in chunks], "datetime64[ns]")
    values = np.concatenate([np.empty((0, len(names))), *(values for _, _, values in chunks)])
    columns: dict[str, Any] = {
        "window": np.repeat(starts, [len(labels) for _, labels, _ in chunks]),
        "label": np.concatenate([np.empty(0, np.int64), *(labels for _, labels, _ in chunks)]),
    }
    for name, column in zip(names, values.T, strict=True):
        if name in ("first_time", "last_time"):
            microseconds = np.where(np.isnan(column), -(2.0**63), np.rint(column * 1e6))
            column = microseconds.astype(np.int64).view("datetime64[us]").astype("datetime64[ns]")
        columns[name] = column.astype(np.int64) if name == "size" else column
    return pd.DataFrame(columns, copy=False)


def cluster_table(result: "Result") -> pd.DataFrame:
    names, tables = _tables(result)
    return _frame(names, list(_table_chunks(names, tables)))


def cluster_frames(result: "Result") -> Iterator[pd.DataFrame]:
    names, tables = _tables(result)
    return (_frame(names, [chunk]) for chunk in _table_chunks(names, tables))


def _granule_name(result: "Result", granule: str | int | PathLike[str]) -> str:
    names = list(result.catalog)
    if isinstance(granule, int | np.integer):
        if 0 <= granule < len(names):
            return names[granule]
    else:
        path = os.fspath(granule).rstrip("/")
        if endings := [name for name in names if f"/{path}".endswith(f"/{name}")]:
            return max(endings, key=len)
    raise ResultError(f"{result.path} has no granule {granule}: see its `granules` table")


def labels_on_grid(
    result: "Result", granule: str | int | PathLike[str], source: Any
) -> "xr.Dataset":
    from coexdbscan.granules.listing import list_granules
    from coexdbscan.granules.scatter import to_grid

    name = _granule_name(result, granule)
    record = result.catalog[name]
    job = result.reading_job(source)
    file = next((each for each in list_granules(job) if each.name == name), None)
    if file is None or file.fingerprint != record.fingerprint:
        raise ResultError(f"{name} has {'changed' if file else 'vanished'} since it was clustered")
    if set(record.windows) & set(result.manifest.pending):
        raise ResultError(f"{name} is in a window that is out of date: run the job again")

    fills = {"label": np.int32(DROPPED), "is_core": np.False_, "window": np.datetime64("NaT", "ns")}
    parts = {column: [np.empty(0, fill.dtype)] for column, fill in fills.items()}
    parts["index"] = [np.empty(0, np.int64)]
    for start in sorted(result.manifest.windows.keys() & record.windows):
        chunks = list(result.window(start).chunks())
        number = chunks[0].granules().index(name)
        for chunk in chunks:
            if len(rows := np.flatnonzero(chunk.read("granule") == number)):
                for column, found in parts.items():
                    found.append(chunk.read(column)[rows])
    index = np.concatenate(parts.pop("index"))
    columns = {column: (np.concatenate(parts[column]), fill) for column, fill in fills.items()}
    return to_grid(job, file, index, columns)
