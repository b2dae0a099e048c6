"""The cluster tables of a result's windows, as pandas objects."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from coexdbscan.store.ahead import ahead
from coexdbscan.store.arrays import StoredArray
from coexdbscan.store.kept import Kept
from coexdbscan.store.migrate import derived_columns

_VALUES_AHEAD = 2**23


class _Piece(NamedTuple):
    """A chunk of one window's cluster table, and which of its rows are selected."""

    window: int
    table: StoredArray
    start: int
    stop: int
    rows: slice | NDArray[np.intp]


class _Rows(NamedTuple):
    """Some rows of one window's cluster table."""

    window: int
    labels: NDArray[np.int64]
    values: NDArray[np.float64]


def _statistics(tables: Iterable[StoredArray]) -> list[str]:
    """The columns that any of the tables has."""
    lists = dict.fromkeys(table.attributes["names"] for table in tables)
    fullest_first = sorted(lists, key=len, reverse=True)
    return list(dict.fromkeys(name for each in fullest_first for name in each))


def _table_chunks(
    names: list[str], tables: Mapping[int, StoredArray], selection: Mapping[int, Kept]
) -> Iterator[_Rows]:
    """The selected rows of the tables, with these columns. Those that a window lacks are NaN."""

    def share(piece: _Piece) -> float:
        return (piece.stop - piece.start) * len(names) / _VALUES_AHEAD

    if tables:
        storage = next(iter(tables.values())).folder
        yield from ahead(storage, partial(_read, names), _pieces(tables, selection), share)


def _pieces(tables: Mapping[int, StoredArray], selection: Mapping[int, Kept]) -> Iterator[_Piece]:
    for window, table in tables.items():
        mask = selection[window].mask() if window in selection else None
        for start, stop in table.ranges():
            if mask is None:
                yield _Piece(window, table, start, stop, slice(None))
            elif mask[start:stop].any():
                yield _Piece(window, table, start, stop, np.flatnonzero(mask[start:stop]))


def _read(names: list[str], piece: _Piece) -> _Rows:
    window, table, start, stop, rows = piece
    own = table.attributes["statistics"]
    values = stored = table.read(start, stop)
    if own != names:
        values = np.full((stop - start, len(names)), np.nan)
        values[:, [names.index(name) for name in own]] = stored
        by_name = dict(zip(own, stored.T, strict=True))
        for name, column in derived_columns(table.attributes["fits"], by_name).items():
            values[:, names.index(name)] = column
    return _Rows(window, np.arange(start, stop)[rows], values[rows])


def as_times(seconds: NDArray[np.float64]) -> NDArray[np.datetime64]:
    """Seconds since 1970 as times. A float64 holds them to about a microsecond."""
    microseconds = np.where(np.isnan(seconds), -(2.0**63), np.rint(seconds * 1e6))
    return microseconds.astype(np.int64).view("datetime64[us]").astype("datetime64[ns]")


def _frame(names: list[str], chunks: Sequence[_Rows]) -> pd.DataFrame:
    starts = np.array([start for start, _, _ in chunks], "datetime64[ns]")
    values = np.concatenate([np.empty((0, len(names))), *(values for _, _, values in chunks)])
    columns: dict[str, NDArray] = {
        "window": np.repeat(starts, [len(labels) for _, labels, _ in chunks]),
        "label": np.concatenate([np.empty(0, np.int64), *(labels for _, labels, _ in chunks)]),
    }
    for name, column in zip(names, values.T, strict=True):
        if name in ("first_time", "last_time"):
            column = as_times(column)
        columns[name] = column.astype(np.int64) if name == "size" else column
    return pd.DataFrame(columns, copy=False)


def cluster_table(tables: Mapping[int, StoredArray], selection: Mapping[int, Kept]) -> pd.DataFrame:
    """The selected rows of the tables, which are given by their windows' starts."""
    names = _statistics(tables.values())
    return _frame(names, list(_table_chunks(names, tables, selection)))


def cluster_frames(
    tables: Mapping[int, StoredArray], selection: Mapping[int, Kept]
) -> Iterator[pd.DataFrame]:
    names = _statistics(tables.values())
    return (_frame(names, [chunk]) for chunk in _table_chunks(names, tables, selection))


def empty_table(like: Iterable[StoredArray]) -> pd.DataFrame:
    return _frame(_statistics(like), [])
