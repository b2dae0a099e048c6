"""The fixed-size summary of a set of points, and least-squares fits from it.

Constraints call `mse`, `slopes`, `residual` and `variance`. `x` is a `Dims` field, and `y` and
`dim` are `Dim` fields. Fits have an intercept.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import carray
from numpy.typing import NDArray

from coexdbscan.core.compile.internals import jitable, read_only
from coexdbscan.core.compile.intrinsics import (
    LANES,
    Lanes,
    add,
    floats_at,
    leading,
    load_lanes,
    multiply,
    repeat,
    subtract,
    sum_of_lanes,
)
from coexdbscan.core.compile.jit import step
from coexdbscan.core.compile.lanes import range_of

_ROUNDING = 2.0**-52
_EXPONENT = 0x7FF << 52  # the bits of a float64 that hold it
_COLLINEAR = 1e-12  # an x is redundant if the others leave less than this share of its variance
checked = jitable(boundscheck=True, forceinline=True)


class Summary(NamedTuple):
    """A set of points over one constraint's dimensions.

    Sums are kept relative to `origin`, which is near the set, so offsets cost no precision.
    """

    count: float  # type: ignore[assignment]
    mean: NDArray[np.float64]  # (w,)
    comoment: NDArray[np.float64]  # (w, w), sums of products of deviations from the mean
    origin: NDArray[np.float64]  # (w,)
    offset: NDArray[np.float64]  # (w,), mean - origin
    work: NDArray[np.float64]  # (w + 2, w), for fits


# In memory, a summary is its count and then these rows of w values.
_MEAN, _ORIGIN, _OFFSET, _COMOMENT = range(4)


def summary_size(width: int) -> int:
    return 1 + (_COMOMENT + 2 * width + 2) * width


def summaries_from(count: NDArray, mean: NDArray, comoment: NDArray) -> NDArray[np.float64]:
    """The memory of m summaries, from arrays of shapes (m,), (m, w) and (m, w, w)."""
    rows, width = mean.shape
    known = np.hstack([count[:, None], mean, mean, 0 * mean, comoment.reshape(rows, width**2)])
    summaries = np.zeros((rows, summary_size(width)))
    summaries[:, : known.shape[1]] = known
    return summaries


@checked
def values_at(address: int, shape: int | tuple[int, int]) -> NDArray:
    """Memory that a constraint may read, and that other points share."""
    return read_only(carray(floats_at(address), shape))  # type: ignore[call-arg]


@checked
def summary_at(address: int, width: int) -> Summary:
    rows, row = address + 8, 8 * width
    return Summary(
        floats_at(address)[0],
        values_at(rows + _MEAN * row, width),
        values_at(rows + _COMOMENT * row, (width, width)),
        values_at(rows + _ORIGIN * row, width),
        values_at(rows + _OFFSET * row, width),
        carray(floats_at(rows + (_COMOMENT + width) * row), (width + 2, width)),
    )


@step
def _cell(width: int, row: int, column: int) -> np.uint64:
    return np.uint64(1 + row * width + column)


@step
def start_summary(state: NDArray, point: NDArray, width: int) -> None:
    """Summarise a single point. Here and below, the arrays may be bare pointers to float64."""
    for cell in range(1 + (_COMOMENT + width) * width):
        state[cell] = 0
    state[0] = 1
    for i in range(width):
        state[_cell(width, _MEAN, i)] = state[_cell(width, _ORIGIN, i)] = point[i]


@step
def fill_summary(
    state: NDArray, count: float, origin: NDArray, offset: NDArray, comoment: NDArray
) -> None:
    """Summarise points whose moments are known."""
    width = len(origin)
    state[0] = count
    for i in range(width):
        state[_cell(width, _MEAN, i)] = origin[i] + offset[i]
        state[_cell(width, _ORIGIN, i)] = origin[i]
        state[_cell(width, _OFFSET, i)] = offset[i]
        for j in range(width):
            state[_cell(width, _COMOMENT + i, j)] = comoment[i, j]


@step
def extend_summary(before: NDArray, after: NDArray, point: NDArray, width: int) -> None:
    """Summarise one more point, by Welford's update."""
    after[0] = before[0] + 1
    share = 1 / after[0]
    for i in range(width):
        origin, offset = before[_cell(width, _ORIGIN, i)], before[_cell(width, _OFFSET, i)]
        deviation = point[i] - origin - offset
        after[_cell(width, _ORIGIN, i)] = origin
        after[_cell(width, _OFFSET, i)] = offset + deviation * share
        after[_cell(width, _MEAN, i)] = origin + (offset + deviation * share)
        for j in range(width):
            other = point[j] - before[_cell(width, _ORIGIN, j)] - before[_cell(width, _OFFSET, j)]
            cell = _cell(width, _COMOMENT + i, j)
            after[cell] = before[cell] + deviation * other * (before[0] * share)


@step
def set_mean(state: NDArray, width: int, i: int, origin: float, offset: float) -> None:
    state[_cell(width, _ORIGIN, i)] = origin
    state[_cell(width, _OFFSET, i)] = offset
    state[_cell(width, _MEAN, i)] = origin + offset


@step
def set_comoment(state: NDArray, width: int, i: int, j: int, value: float) -> None:
    state[_cell(width, _COMOMENT + i, j)] = state[_cell(width, _COMOMENT + j, i)] = value


@step
def _deviations(values: NDArray, start: int, origin: float, offset: float) -> Lanes:
    """Those of the lanes from `start`, with zeros past the end."""
    lanes = load_lanes(np.int64(values.ctypes.data) + 8 * start)
    return leading(subtract(subtract(lanes, repeat(origin)), repeat(offset)), len(values) - start)


@step
def _rounded(terms: Lanes, bound: float) -> Lanes:
    """Round terms to a grid on which sums below `bound` are exact."""
    power_of_two = np.int64(np.float64(bound).view(np.int64) & _EXPONENT).view(np.float64)
    large = repeat(6 * power_of_two)
    return subtract(add(terms, large), large)


@step
def summarise(state: NDArray, values: NDArray, rows: NDArray, work: NDArray) -> None:
    """Summarise `values[rows]`. `work` has shape (w + 1, len(rows) + LANES), or is wider.

    Each term is rounded to a grid on which sums are exact, so no bit depends on the order of
    `rows`, and therefore none on the tiling.
    """
    width, count = values.shape[1], len(rows)
    state[0] = count
    span = work[width]
    for i in range(0, width, 2):  # two at once, as that is the usual width
        j = min(i + 1, width - 1)
        for k in range(count):
            row = np.uint64(rows[k])
            work[i, k], work[j, k] = values[row, i], values[row, j]
    for i in range(width):
        origin, highest = range_of(work[i, :count])
        span[i], sums = highest - origin, repeat(0.0)
        for start in range(0, count, LANES):
            terms = _deviations(work[i, :count], start, origin, 0.0)
            sums = add(sums, _rounded(terms, span[i] * count))
        set_mean(state, width, i, origin, sum_of_lanes(sums) / count)
    origins, offsets = state[_cell(width, _ORIGIN, 0) :], state[_cell(width, _OFFSET, 0) :]
    for i in range(width):
        for j in range(i + 1):
            sums = repeat(0.0)
            for start in range(0, count, LANES):
                a = _deviations(work[i, :count], start, origins[i], offsets[i])
                b = _deviations(work[j, :count], start, origins[j], offsets[j])
                sums = add(sums, _rounded(multiply(a, b), span[i] * span[j] * count))
            set_comoment(state, width, i, j, sum_of_lanes(sums))


@jitable(boundscheck=True)
def _solve(summary: Summary, x: NDArray, y: int) -> None:
    """Put the minimum-norm slopes in the last row of `work`.

    This is Gauss-Jordan elimination that pivots on the x with the largest share of its own
    variance left, so that the rank does not depend on units.
    """
    size, moments, table = len(x), summary.comoment, summary.work
    solved, result = table[-2], table[-1]
    for i in range(size):
        solved[i] = 0
        table[i, size] = moments[x[i], y]
        for j in range(size):
            table[i, j] = moments[x[i], x[j]]
    for _ in range(min(size, int(summary.count) - 1)):
        pivot, best = -1, _COLLINEAR
        for i in range(size):
            if not solved[i] and table[i, i] > best * moments[x[i], x[i]] > 0:
                pivot, best = i, table[i, i] / moments[x[i], x[i]]
        if pivot < 0:
            break
        solved[pivot], divisor = 1, table[pivot, pivot]
        for j in range(size + 1):
            table[pivot, j] /= divisor
        for i in range(size):
            factor = table[i, pivot] * (i != pivot)
            for j in range(size + 1):
                table[i, j] -= factor * table[pivot, j]
    for i in range(size):
        result[i] = table[i, size] * solved[i]
    # Each unsolved x gives a direction in which the fit does not change. Remove them all.
    for free in range(size):
        if not solved[free]:
            for i in range(size):
                table[free, i] = table[i, free] if solved[i] else -1.0 * (i == free)
            for earlier in range(free):
                if not solved[earlier]:
                    _remove_component(table[free], table[earlier], size)
            _remove_component(result, table[free], size)


@jitable()
def _remove_component(vector: NDArray, direction: NDArray, size: int) -> None:
    along = length = 0.0
    for i in range(size):
        along += vector[i] * direction[i]
        length += direction[i] * direction[i]
    for i in range(size):
        vector[i] -= along / length * direction[i]


@checked
def slopes(summary: Summary, x: NDArray, y: int) -> NDArray:
    """The slopes of y on each x, of minimum norm where they are not unique.

    The array is valid until the next fit of this summary.
    """
    result = summary.work[-1, : len(x)]
    if len(x) == 1:
        spread = summary.comoment[x[0], x[0]]
        result[0] = summary.comoment[x[0], y] / spread if spread > 0 else 0.0
    elif len(x):
        _solve(summary, x, y)
    return result


@checked
def mse(summary: Summary, x: NDArray, y: int) -> float:
    """The mean squared residual. It is exactly 0 where rounding alone could explain it."""
    fitted = slopes(summary, x, y)
    left = magnitude = summary.comoment[y, y]
    for i in range(len(x)):
        left -= fitted[i] * summary.comoment[x[i], y]
        magnitude += fitted[i] * fitted[i] * summary.comoment[x[i], x[i]]
    noise = magnitude * _ROUNDING * (8 + math.sqrt(summary.count))
    return left / summary.count if left > noise else 0.0


@checked
def residual(summary: Summary, x: NDArray, y: int, point: NDArray) -> float:
    """How far a point's y lies above the fit."""
    fitted = slopes(summary, x, y)
    left = point[y] - summary.origin[y] - summary.offset[y]
    for i in range(len(x)):
        left -= fitted[i] * (point[x[i]] - summary.origin[x[i]] - summary.offset[x[i]])
    return left


@checked
def variance(summary: Summary, dim: int) -> float:
    """The mean squared deviation from the mean."""
    return summary.comoment[dim, dim] / summary.count
