"""Which cluster each cell of a fine lattice lies in, and the corners of what that draws.

A place belongs to its nearest observation if it is *covered*: in each of the four diagonal
directions, an observation lies between half a pixel behind it and `gap` pixels ahead. So cover
ends half a pixel beyond the outermost centres. Only coarse cells on a border are divided.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.analysis.outlines.pixels import Pixel
from coexdbscan.core.compile.jit import kernel, step

FINE = 4  # cells along the side of a coarse cell
_NONE, _MIXED, _EMPTY = -1, -2, -3


class Lattice(NamedTuple):
    """Places half a fine cell apart. That in row j and column i is, in the plane, at

    x = across[0, i] × up[0, j] and y = across[1, i] × up[0, j] + up[1, j].
    """

    across: NDArray[np.float64]
    up: NDArray[np.float64]


class _Buckets(NamedTuple):
    """Observations by square, in coordinates (u, v) along a pixel's sides, in pixels."""

    to_pixels: NDArray[np.float64]  # (3, 2): (x, y, 1) times this is (u, v)
    per_pixel: float
    gap: float
    start: NDArray[np.int32]  # where each bucket's observations begin
    points: NDArray[np.float64]  # (n, 3): u, v, label
    own: NDArray[np.int32]  # (rows, columns): the label in a bucket, _MIXED or _EMPTY
    settled: NDArray[np.int32]  # the label of every place in a bucket, or _MIXED


def draw(
    lattice: Lattice, pixel: Pixel, x: NDArray, y: NDArray, label: NDArray, cell: NDArray
) -> NDArray[np.int64]:
    """The corners of the clusters, as rows of label, column, row and weight. See `corners`.

    `cell` has each observation's coarse cell, counted row by row, or -1 if it lies outside.
    """
    buckets = _empty_buckets(lattice, pixel, len(x))
    _fill_buckets(buckets, x, y, label, np.empty(len(x), np.int64))
    _settle(buckets)
    rows, columns = (places.shape[1] // (2 * FINE) for places in (lattice.up, lattice.across))
    coarse = np.full((rows + 2, columns + 2), _NONE, np.int32)  # with a frame
    fine = np.empty((rows * FINE, columns * FINE), np.int32)
    _paint_coarse(buckets, lattice, np.empty((rows + 1, columns + 1), np.int32), coarse)
    _paint_fine(buckets, lattice, label, cell, coarse, fine)
    corners = np.empty((4096, 4), np.int64)
    count = _list_corners(coarse, fine, corners)
    if count > len(corners):
        corners = np.empty((count, 4), np.int64)
        _list_corners(coarse, fine, corners)
    return corners[:count].copy()


def _empty_buckets(lattice: Lattice, pixel: Pixel, count: int) -> _Buckets:
    to_pixels = np.zeros((3, 2))
    to_pixels[:2] = np.linalg.inv(pixel.sides)
    extent = np.array([[np.inf, np.inf], [-np.inf, -np.inf]])
    _find_extent(lattice, to_pixels, extent)
    margin = pixel.gap + pixel.bucket * math.sqrt(2)  # irrational, to miss a regular grid's lines
    to_pixels[2] = margin - extent[0]
    columns, rows = ((extent[1] - extent[0] + 2 * margin) / pixel.bucket).astype(int) + 1
    start = np.zeros(rows * columns + 2, np.int32)
    own, settled = np.full((2, rows, columns), _EMPTY, np.int32)
    points = np.empty((count, 3))
    return _Buckets(to_pixels, 1 / pixel.bucket, pixel.gap, start, points, own, settled)


@step
def _in_pixels(to_pixels: NDArray, x: float, y: float) -> tuple[float, float]:
    u = x * to_pixels[0, 0] + y * to_pixels[1, 0] + to_pixels[2, 0]
    return u, x * to_pixels[0, 1] + y * to_pixels[1, 1] + to_pixels[2, 1]


@step
def _place(lattice: Lattice, to_pixels: NDArray, row: int, column: int) -> tuple[float, float]:
    x = lattice.across[0, column] * lattice.up[0, row]
    y = lattice.across[1, column] * lattice.up[0, row] + lattice.up[1, row]
    return _in_pixels(to_pixels, x, y)


@kernel
def _find_extent(lattice: Lattice, to_pixels: NDArray, extent: NDArray) -> None:
    for row in (0, lattice.up.shape[1] - 1):
        for column in range(lattice.across.shape[1]):
            u, v = _place(lattice, to_pixels, row, column)
            extent[0, 0], extent[1, 0] = min(extent[0, 0], u), max(extent[1, 0], u)
            extent[0, 1], extent[1, 1] = min(extent[0, 1], v), max(extent[1, 1], v)


@kernel
def _fill_buckets(buckets: _Buckets, x: NDArray, y: NDArray, label: NDArray, home: NDArray) -> None:
    """A counting sort, which leaves out the observations that are too far away to matter."""
    rows, columns = buckets.own.shape
    for point in range(len(x)):
        u, v = _in_pixels(buckets.to_pixels, x[point], y[point])
        column, row = int(u * buckets.per_pixel), int(v * buckets.per_pixel)
        home[point] = -1
        if u >= 0 and v >= 0 and column < columns and row < rows:
            home[point] = row * columns + column
            buckets.start[home[point] + 2] += 1
            held = buckets.own[row, column]
            is_alike = (held == _EMPTY) | (held == label[point])
            buckets.own[row, column] = label[point] if is_alike else _MIXED
    for bucket in range(1, len(buckets.start)):
        buckets.start[bucket] += buckets.start[bucket - 1]
    for point in range(len(x)):
        if home[point] >= 0:
            slot = buckets.start[home[point] + 1]
            buckets.start[home[point] + 1] += 1
            u, v = _in_pixels(buckets.to_pixels, x[point], y[point])
            buckets.points[slot, 0], buckets.points[slot, 1] = u, v
            buckets.points[slot, 2] = label[point]


@kernel
def _settle(buckets: _Buckets) -> None:
    """A bucket needs no search if it and the eight around it hold one cluster each, or none."""
    rows, columns = buckets.own.shape
    for row in range(1, rows - 1):
        for column in range(1, columns - 1):
            own, is_alike, is_clear = buckets.own[row, column], True, True
            for up in range(3):
                for across in range(3):
                    other = buckets.own[row + up - 1, column + across - 1]
                    is_alike &= other == own
                    is_clear &= (other == _NONE) | (other == _EMPTY)
            buckets.settled[row, column] = _NONE if is_clear else own if is_alike else _MIXED


@step
def _search(buckets: _Buckets, u: float, v: float, reach: float) -> tuple[bool, float, int]:
    """Whether observations within `reach` cover a place, and the nearest's distance² and label."""
    scale, columns = buckets.per_pixel, buckets.own.shape[1]
    first, last = int((u - reach) * scale), int((u + reach) * scale)
    directions, least, label = 0, math.inf, -1.0
    for row in range(int((v - reach) * scale), int((v + reach) * scale) + 1):
        start, stop = buckets.start[row * columns + first], buckets.start[row * columns + last + 1]
        for slot in range(np.uint64(start), np.uint64(stop)):
            du, dv = buckets.points[slot, 0] - u, buckets.points[slot, 1] - v
            sideways = 0b0011 * (du >= -0.5) | 0b1100 * (du <= 0.5)
            upwards = 0b0101 * (dv >= -0.5) | 0b1010 * (dv <= 0.5)
            directions |= (sideways & upwards) * (max(abs(du), abs(dv)) <= reach)
            squared, other = du * du + dv * dv, buckets.points[slot, 2]
            is_nearer = (squared < least) | ((squared == least) & (other > label))
            label = other if is_nearer else label
            least = min(least, squared)
    return directions == 0b1111, least, int(label)


@step
def _label_at(buckets: _Buckets, u: float, v: float) -> int:
    is_covered, squared, label = _search(buckets, u, v, 0.5)
    if not is_covered or squared > 0.25:
        is_covered, squared, label = _search(buckets, u, v, buckets.gap)
    return label if is_covered else _NONE


@kernel
def _paint_coarse(buckets: _Buckets, lattice: Lattice, nodes: NDArray, coarse: NDArray) -> None:
    """A coarse cell takes the label of its four corners, if they agree."""
    for row in range(nodes.shape[0]):
        for column in range(nodes.shape[1]):
            u, v = _place(lattice, buckets.to_pixels, 2 * FINE * row, 2 * FINE * column)
            label = buckets.settled[int(v * buckets.per_pixel), int(u * buckets.per_pixel)]
            nodes[row, column] = label if label >= _NONE else _label_at(buckets, u, v)
    for row in range(1, nodes.shape[0]):
        for column in range(1, nodes.shape[1]):
            coarse[row, column] = _common(nodes, row - 1, column - 1)


@step
def _common(labels: NDArray, row: int, column: int) -> int:
    """The label of all of a square of four, or _MIXED."""
    label = labels[row, column]
    is_alike = (labels[row, column + 1] == label) & (labels[row + 1, column] == label)
    return label if is_alike & (labels[row + 1, column + 1] == label) else _MIXED


@kernel
def _paint_fine(
    buckets: _Buckets,
    lattice: Lattice,
    label: NDArray,
    cell: NDArray,
    coarse: NDArray,
    fine: NDArray,
) -> None:
    """Divide the cells whose corners disagree with each other, or with an observation inside."""
    rows, columns = coarse.shape[0] - 2, coarse.shape[1] - 2
    for point in range(len(label)):
        if cell[point] >= 0:
            row = cell[point] // columns
            column = cell[point] - row * columns
            if coarse[row + 1, column + 1] != label[point]:
                coarse[row + 1, column + 1] = _MIXED
    for row in range(rows):
        for column in range(columns):
            if coarse[row + 1, column + 1] == _MIXED:
                for up in range(FINE * row, FINE * row + FINE):
                    for across in range(FINE * column, FINE * column + FINE):
                        u, v = _place(lattice, buckets.to_pixels, 2 * up + 1, 2 * across + 1)
                        fine[up, across] = _label_at(buckets, u, v)


@step
def _painted(coarse: NDArray, fine: NDArray, row: int, column: int) -> int:
    label = coarse[row // FINE + 1, column // FINE + 1]
    return fine[row, column] if label == _MIXED else label


@step
def _add_corner(
    coarse: NDArray, fine: NDArray, row: int, column: int, corners: NDArray, count: int
) -> int:
    ne, nw = _painted(coarse, fine, row, column), _painted(coarse, fine, row, column - 1)
    se, sw = _painted(coarse, fine, row - 1, column), _painted(coarse, fine, row - 1, column - 1)
    if (ne == nw and se == sw) or (ne == se and nw == sw):
        return count
    around = (ne, nw, se, sw)
    for place in range(4):
        label = around[place]
        first = 0 if label == ne else 1 if label == nw else 2 if label == se else 3
        weight = int(ne == label) - int(nw == label) - int(se == label) + int(sw == label)
        if label >= 0 and place == first and weight:
            if count < len(corners):
                corners[count, 0], corners[count, 1] = label, column
                corners[count, 2], corners[count, 3] = row, weight
            count += 1
    return count


@kernel
def _list_corners(coarse: NDArray, fine: NDArray, corners: NDArray) -> int:
    """Return how many there are, which may be more than were listed."""
    count, (height, width) = 0, fine.shape
    for row in range(coarse.shape[0] - 1):
        for column in range(coarse.shape[1] - 1):
            if _common(coarse, row, column) == _MIXED:
                for up in range(FINE * row, min(FINE * row + FINE, height + 1)):
                    for across in range(FINE * column, min(FINE * column + FINE, width + 1)):
                        count = _add_corner(coarse, fine, up, across, corners, count)
    return count
