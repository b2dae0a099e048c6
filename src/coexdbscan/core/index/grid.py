"""Sorting points into a sparse grid of cells one eps wide, and finding each cell's surroundings."""

import math
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.compile.intrinsics import LANES, prefetch
from coexdbscan.core.compile.jit import in_chunks, kernel
from coexdbscan.core.ordering import sort_in_threads

# Each further axis triples the runs around a cell. Trees handle the other dimensions.
MAX_AXES = 3
MAX_POINTS = 2**30
# With at most 2^30 cells on an axis, rounding cannot put close points two cells apart.
_MAX_CELLS = 2.0**30
_SLACK = 1 + 1e-6
_BLOCK = 32  # rows that are compared at once, which lets a loop over any dimensions vectorise
_AHEAD = 96  # points; so long before its turn, a point's row is fetched from memory


class CellTable(NamedTuple):
    """Occupied cells in row-major order. A run is the points of adjacent cells in a row."""

    cell_of: NDArray[np.int32]  # (n,)
    cell_start: NDArray[np.int32]  # (cells + 1,), each cell's first point
    cell_runs: NDArray[np.int64]  # (cells, 2), the rows of `runs` that cover all within eps
    runs: NDArray[np.int32]  # (m, 2), start and stop


class _Axes(NamedTuple):
    dims: NDArray[np.int64]
    origin: NDArray[np.float64]  # halved, like every coordinate, so that no difference overflows
    cells_per_unit: NDArray[np.float64]
    stride: NDArray[np.int64]


@kernel
def _bound(values: NDArray, lows: NDArray, highs: NDArray) -> None:
    """Make `lows[k]` and `highs[k]` bound the kth value of every block of that many."""
    for start in range(0, len(values), len(lows)):
        block = values[start : start + len(lows)]
        for k in range(len(block)):
            lows[k], highs[k] = min(lows[k], block[k]), max(highs[k], block[k])


def _choose_axes(points: NDArray, widths: NDArray, key_bits: int, threads: int) -> _Axes:
    """The dimensions that span most cells. Cells widen until their keys fit in `key_bits`."""

    def bounds_of(start: int, stop: int) -> NDArray:
        bounds = np.full((2, _BLOCK, points.shape[1]), points[start])
        _bound(points[start:stop].ravel(), bounds[0].ravel(), bounds[1].ravel())
        return bounds

    corners = np.concatenate(in_chunks(bounds_of, len(points), threads)) / 2
    low = corners.min(axis=(0, 1))
    span = corners.max(axis=(0, 1)) - low
    side = np.maximum(np.maximum(widths * (_SLACK / 2), span / _MAX_CELLS), 1e-300)
    dims = np.argsort(-span / side, kind="stable")[:MAX_AXES]
    while True:
        counts = [int(span[dim] / side[dim]) + 3 for dim in dims]
        if math.prod(counts) < 1 << key_bits:
            break
        side[dims[np.argmax(counts)]] *= 2
    stride = np.cumprod([1, *counts[:-1]], dtype=np.int64)
    return _Axes(dims, low[dims], 1 / side[dims], stride)


@kernel
def _fill_keys(
    points: NDArray, axes: _Axes, row_bits: int, keys: NDArray, start: int, stop: int
) -> None:
    for row in range(np.uint64(start), np.uint64(stop)):
        key = 0
        for axis in range(len(axes.dims)):
            offset = points[row, np.uint64(axes.dims[axis])] / 2 - axes.origin[axis]
            key += int(offset * axes.cells_per_unit[axis]) * axes.stride[axis]
        keys[row] = key << row_bits | np.int64(row)


@kernel
def _gather(
    points: NDArray,
    keys: NDArray,
    row_bits: int,
    rank: NDArray,
    coordinates: NDArray,
    start: int,
    stop: int,
) -> None:
    row_mask, row_size = (1 << row_bits) - 1, points.strides[0]
    for point in range(start, stop):
        later = keys[np.uint64(min(point + _AHEAD, stop - 1))] & row_mask
        later_address = np.int64(points.ctypes.data) + later * row_size
        prefetch(later_address)
        prefetch(later_address + row_size - 1)
        row = rank[np.uint64(point)] = keys[np.uint64(point)] & row_mask
        for dim in range(points.shape[1]):
            coordinates[dim, np.uint64(point)] = points[np.uint64(row), dim]


@kernel
def _find_cells(keys: NDArray, row_bits: int, cell_of: NDArray, cell_start: NDArray) -> int:
    """Count the cells, and overwrite the front of `keys` with theirs."""
    cells, previous = 0, -1
    for point in range(len(keys)):
        key = keys[point] >> row_bits
        keys[np.uint64(cells)], cell_start[np.uint64(cells)] = key, point
        cells += key != previous
        cell_of[point], previous = cells - 1, key
    cell_start[cells] = len(keys)
    return cells


@kernel
def _find_runs(
    keys: NDArray, rows: NDArray, cursors: NDArray, grid: CellTable, start: int, stop: int
) -> None:
    """Keys rise, so one cursor for each adjacent row only ever moves forward."""
    filled = start * len(rows)
    for cell in range(np.uint64(start), np.uint64(stop)):
        grid.cell_runs[cell, 0] = filled
        for row in range(len(rows)):
            centre, first = keys[cell] + rows[row], cursors[row]
            first += keys[np.uint64(first)] < centre - 1
            first += keys[np.uint64(first)] < centre - 1
            while keys[np.uint64(first)] < centre - 1:
                first += 1
            cursors[row] = last = first
            for ahead in range(3):
                last += keys[np.uint64(first + ahead)] <= centre + 1
            grid.runs[np.uint64(filled), 0] = grid.cell_start[np.uint64(first)]
            grid.runs[np.uint64(filled), 1] = grid.cell_start[np.uint64(last)]
            filled += last > first
        grid.cell_runs[cell, 1] = filled


def sort_into_grid(
    points: NDArray, widths: NDArray, spare_rows: int, threads: int
) -> tuple[CellTable, NDArray, NDArray]:
    """The grid, each sorted point's row in `points`, and the coordinates of a `Space`.

    `points` has shape (n, d) with n >= 1. Close points differ by at most `widths`, shape (d,).
    The coordinates end in `spare_rows` for the caller to fill.
    """
    count = len(points)
    if count >= MAX_POINTS:
        raise ValueError(f"{count:,} points are too many at once; the limit is {MAX_POINTS:,}")
    row_bits = count.bit_length()
    axes = _choose_axes(points, widths, 63 - row_bits, threads)

    padded_keys = np.empty(count + 3, np.int64)
    keys = padded_keys[:count]
    in_chunks(lambda *ends: _fill_keys(points, axes, row_bits, keys, *ends), count, threads)
    sort_in_threads(keys, threads)
    rank = np.empty(count + LANES, np.int32)[:count]
    coordinates = np.empty((points.shape[1] + spare_rows, count + LANES))
    coordinates[:, count:] = 0
    in_chunks(
        lambda *ends: _gather(points, keys, row_bits, rank, coordinates, *ends), count, threads
    )

    cell_of, cell_start = np.empty(count, np.int32), np.empty(count + 1, np.int32)
    cells = _find_cells(keys, row_bits, cell_of, cell_start)
    padded_keys[cells : cells + 3] = np.iinfo(np.int64).max
    # The nearest rows come first, as searches that stop early are likeliest to succeed there.
    shifts = sorted(product((0, -1, 1), repeat=len(axes.dims) - 1), key=np.count_nonzero)
    rows = np.array([np.dot(shift, axes.stride[1:]) for shift in shifts], np.int64)
    runs = np.empty((cells * len(rows), 2), np.int32)  # pages that stay unused cost no memory
    grid = CellTable(cell_of, cell_start[: cells + 1], np.empty((cells, 2), np.int64), runs)

    def find_runs(start: int, stop: int) -> None:
        cursors = np.searchsorted(keys[:cells], keys[start] + rows - 1)
        _find_runs(padded_keys, rows, cursors, grid, start, stop)

    in_chunks(find_runs, cells, threads)
    return grid, rank, coordinates
