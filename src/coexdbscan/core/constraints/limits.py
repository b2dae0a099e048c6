"""What the index can know of pair constraints: by how much neighbours' values may differ.

A **key** is a column of pair values with such a limit. The index only rules pairs out by keys, and
the constraints judge the rest, so a limit may be too wide but never too narrow.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.constraints.builtin import LocalSlope, MaxDifference
from coexdbscan.core.constraints.kinds import AtLeast, Constraint
from coexdbscan.core.rounding import roundings

_UNDERFLOW = 1e-150  # the square of a smaller difference may count as 0
_UNKNOWN = np.finfo(np.float64).max  # stands for NaN, which no box could hold


class Keys(NamedTuple):
    """Neighbours exceed the limits of at most SPARE of the keys [FIRST, LAST) of each vote."""

    values: Sequence[NDArray[np.float64]]  # k finite columns, in row order
    limits: NDArray[np.float64]  # (k,)
    votes: NDArray[np.int64]  # (votes, 3): FIRST, LAST and SPARE
    lead: int  # the key that follows the order of rows most closely


class _Bound(NamedTuple):
    column: int
    limit: float


class _Vote(NamedTuple):
    bounds: list[_Bound]
    spare: int


def _bounds(constraint: Constraint, column: int) -> list[_Bound]:
    """It goes by the method, since a user's subclass may mean anything by its own."""
    holds = getattr(type(constraint), "holds", None)
    if holds is MaxDifference.holds:
        fields = constraint.parameters(1)
        return [_Bound(column + int(fields["dim"]), float(fields["limit"]))]
    if holds is LocalSlope.holds:
        fields = constraint.parameters(1)
        return [_Bound(column + k, float(fields["tolerance"])) for k in range(fields["x"].size)]
    return []


def _placed(constraints: Sequence[Constraint], column: int) -> Iterator[tuple[Constraint, int]]:
    """Each constraint, with its first column among the pair values."""
    for constraint in constraints:
        yield constraint, column
        column += len(constraint.dims())


def _votes(constraints: Sequence[Constraint], first_column: int) -> Iterator[_Vote]:
    for constraint, column in _placed(constraints, first_column):
        if not isinstance(constraint, AtLeast):
            yield _Vote(_bounds(constraint, column), 0)
        elif constraint.k == len(constraint.constraints):
            yield from _votes(constraint.constraints, column)
        else:
            members = _placed(constraint.constraints, column)
            one_each = [bound for member in members for bound in _bounds(*member)[:1]]
            yield _Vote(one_each, len(constraint.constraints) - constraint.k)


def _finite(column: NDArray[np.float64]) -> NDArray[np.float64]:
    return column if np.isfinite(column).all() else np.nan_to_num(column, nan=_UNKNOWN)


def _pace(column: NDArray[np.float64], limit: float) -> float:
    """The mean step from row to row, in limits. It is infinite if the limit rules nothing out."""
    with np.errstate(over="ignore", invalid="ignore"):
        return np.abs(np.diff(column)).mean() / limit if np.ptp(column) > limit else np.inf


def keys_of(constraints: Sequence[Constraint], values: NDArray[np.float64]) -> Keys:
    """The keys of pair constraints, given the values that they compare, shape (n, total width)."""
    columns: list[NDArray[np.float64]] = []
    limits, votes = [], []
    for bounds, spare in _votes(constraints, 0):
        if len(bounds) <= spare:
            continue
        votes.append((len(columns), len(columns) + len(bounds), spare))
        for position, limit in bounds:
            column = _finite(values[:, position])
            allowed = limit + 2 * float(roundings(column, limit).max())
            columns.append(column)
            limits.append(allowed * (1 + 1e-12) + _UNDERFLOW)
    lead = int(np.argmin(list(map(_pace, columns, limits)))) if len(columns) > 1 else 0
    return Keys(columns, np.array(limits), np.array(votes, np.int64).reshape(-1, 3), lead)


def unlimited_keys(values: NDArray[np.float64]) -> Keys:
    """Keys that rule nothing out. They make each node's box hold the range of every column."""
    limits = np.full(values.shape[1], np.inf)
    return Keys(list(map(_finite, values.T)), limits, np.empty((0, 3), np.int64), 0)
