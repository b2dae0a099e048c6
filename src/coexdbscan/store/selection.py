"""Choosing some of a result's clusters, by an expression or by a pandas object."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from coexdbscan.errors import JobError
from coexdbscan.job.expressions import Expression, holds, parse
from coexdbscan.job.hints import nearest_names
from coexdbscan.store.chunk import as_numbers

Condition: TypeAlias = "str | pd.Series | pd.DataFrame | NDArray[np.bool_]"
Chooser: TypeAlias = Callable[[pd.DataFrame], NDArray[np.bool_]]
_KEYS = ["window", "label"]


def column_expression(source: str, columns: Collection[str]) -> Expression:
    """Raise ValueError unless `source` is an expression over these stored columns."""
    expression = parse(source)
    for name in sorted(expression.names.difference(columns)):
        raise ValueError(f"there is no column {name}. {nearest_names(name, columns)}")
    if expression.flagged:
        raise ValueError("a result does not store the meanings of flags: use bit() or a number")
    if expression.texts:
        raise ValueError("a result does not store text: make the comparison a feature of the job")
    return expression


def chooser(
    condition: Condition, columns: Collection[str], rows: int, stored: Mapping[int, int]
) -> Chooser:
    """A function that is given the cluster table piece by piece, and says which rows to keep.

    The table has these `columns` and `rows`. `stored` has how many clusters each window of the
    whole result has, by its start.
    """
    if isinstance(condition, str):
        return _by_expression(condition, columns)
    if isinstance(condition, pd.DataFrame):
        return _by_keys(condition, stored)
    if not isinstance(condition, pd.Series | np.ndarray) or condition.ndim != 1:
        raise JobError(
            "select: expected an expression such as 'size > 100', a boolean Series, or a table "
            f"with window and label, not a {type(condition).__name__}"
        )
    series = pd.Series(condition)
    if not pd.api.types.is_bool_dtype(series):
        raise JobError(f"select: expected True or False for each cluster, not {series.dtype}")
    series = series.fillna(False).astype(bool)
    if set(_KEYS) <= set(series.index.names):
        return _by_keys(pd.DataFrame(index=series.index[series.to_numpy()]), stored)
    return _by_position(series.sort_index(), rows)


def _by_expression(source: str, columns: Collection[str]) -> Chooser:
    try:
        expression = column_expression(source, columns)
    except ValueError as error:
        raise JobError(f"select: {error}") from None

    def choose(frame: pd.DataFrame) -> NDArray[np.bool_]:
        values = {name: as_numbers(frame[name].to_numpy()) for name in expression.names}
        return np.broadcast_to(holds(expression.on_columns(values)), len(frame))

    return choose


def _by_position(series: pd.Series, rows: int) -> Chooser:
    if not series.index.equals(pd.RangeIndex(rows)):
        raise JobError(
            f"select: a Series needs an index of (window, label), or else that of the {rows:,} "
            f"rows of this result's clusters(). This one has {len(series):,} rows and neither"
        )
    wanted, start = series.to_numpy(), 0

    def choose(frame: pd.DataFrame) -> NDArray[np.bool_]:
        nonlocal start
        start += len(frame)
        return wanted[start - len(frame) : start]

    return choose


def _by_keys(table: pd.DataFrame, stored: Mapping[int, int]) -> Chooser:
    windows, labels = (_key(table, name) for name in _KEYS)
    if len(table) and (windows.dtype.kind != "M" or labels.dtype.kind not in "iu"):
        raise JobError("select: window must hold times and label whole numbers, as in clusters()")
    if windows.hasnans or labels.hasnans:
        raise JobError("select: a row of the table has no window or no label")
    others = [column for name, column in table.items() if name not in _KEYS]
    if len(others) == 1 and others[0].dtype == bool and not others[0].all():
        raise JobError(
            f"select: a table keeps all of its rows, even where {others[0].name} is False. "
            "Give that column as a Series, or only the rows to keep"
        )
    starts = np.asarray(pd.DatetimeIndex(windows).as_unit("ns").values).view(np.int64)
    wanted = {}
    for start, group in pd.Series(labels.to_numpy()).groupby(starts):
        own = group.to_numpy(np.int64)
        unknown = own[(own < 0) | (own >= stored.get(start, 0))]
        if len(unknown):
            when = pd.Timestamp(start).isoformat()
            raise JobError(f"select: the result has no cluster {unknown[0]} in a window at {when}")
        wanted[start] = own

    def choose(frame: pd.DataFrame) -> NDArray[np.bool_]:
        return np.isin(frame["label"].to_numpy(), wanted.get(_window_of(frame), []))

    return choose


def _key(table: pd.DataFrame, name: str) -> pd.Index:
    if name in table.columns:
        return pd.Index(table[name])
    if name in table.index.names:
        return table.index.get_level_values(name)
    raise JobError(f"select: the table has no column or index level named {name}")


def _window_of(frame: pd.DataFrame) -> int:
    return frame["window"].iloc[0].value


def chosen(
    frames: Iterable[pd.DataFrame], choose: Chooser, stored: Mapping[int, int]
) -> tuple[dict[int, NDArray[np.bool_]], dict[int, int]]:
    """By window: whether each label is kept, and how many observations the other rows have."""
    masks = {start: np.zeros(count, bool) for start, count in stored.items()}
    hidden = dict.fromkeys(stored, 0)
    for frame in frames:
        keep, start = choose(frame), _window_of(frame)
        masks[start][frame["label"].to_numpy()[keep]] = True
        hidden[start] += int(frame["size"].to_numpy()[~keep].sum())
    return masks, hidden
