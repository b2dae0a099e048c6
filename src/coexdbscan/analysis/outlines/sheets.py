"""Sorting the observations of a block into sheets, each of which is drawn by itself.

A *view* is what one granule saw in one overpass, and has its own pixel. A cluster keeps the ground
that it has in any view, so views must not compete for ground. But the granules of one swath, drawn
apart, would leave cracks between them. So views with like pixels share a *sheet*, unless they
disagree about some place.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.analysis.outlines.pixels import Pixel, estimate_pixel, near_clusters
from coexdbscan.core.compile.jit import kernel, step
from coexdbscan.store.groups import INDEX_BITS

_SHORTEST_PAUSE = 60  # seconds between overpasses. Scan lines follow each other sooner.
_FEWEST_IN_VIEW = 4  # smaller views are pooled, as they have no spacing to speak of
_SHEETS_TRIED = 4  # the latest ones, since the granules of a swath come one after another
_SAME_GROUND = 0.6  # pixels apart, along each side. Adjacent pixels are 1 apart.


class Points(NamedTuple):
    """Observations in a plane, with the `origin` of their records."""

    x: NDArray[np.float64]
    y: NDArray[np.float64]
    label: NDArray[np.int64]
    origin: NDArray[np.int64]


class Sheet(NamedTuple):
    """Some rows of a block's points, among which are clustered ones, and their pixel."""

    rows: NDArray[np.intp]
    pixel: Pixel


def sheets_of(points: Points, longest: float) -> list[Sheet]:
    """Return the sheets that hold all clustered points. No pixel is longer than `longest`."""
    sheets: list[Sheet] = []
    for view in _views(points, longest):
        for number in reversed(range(len(sheets))[-_SHEETS_TRIED:]):
            rows, pixel = sheets[number]
            if pixel.is_like(view.pixel) and not _disagree(points, sheets[number], view):
                sheets[number] = Sheet(np.concatenate([rows, view.rows]), pixel)
                break
        else:
            sheets.append(view)
    return sheets


def _views(points: Points, longest: float) -> list[Sheet]:
    """Return the views that have clustered points, in order of time."""
    granules = np.flatnonzero(np.bincount(points.origin >> INDEX_BITS)) << INDEX_BITS
    is_candidate = np.zeros(len(points.x), np.bool_)  # for an estimate across views
    views = []
    for own in _divided(points, np.arange(len(points.x)), granules):
        for rows in _divided(points, own, _overpass_starts(points.origin[own])):
            x, y, granule = points.x[rows], points.y[rows], points.origin[rows] >> INDEX_BITS
            candidates = near_clusters(x, y, points.label[rows])
            pixel = estimate_pixel(x, y, candidates, granule, longest)
            views.append(Sheet(rows, pixel))
            if not pixel.is_sound and len(rows) < len(points.x):
                is_candidate[rows] = candidates

    # Irregular views may fill each other's gaps in one lattice. A composite takes the cells of a
    # grid from several overpasses, and a grid's rows may be dealt out among several tables.
    if is_candidate.any():
        as_one = np.zeros_like(points.origin)
        shared = estimate_pixel(points.x, points.y, is_candidate, as_one, longest)
        if shared.is_lattice:
            views = [view if view.pixel.is_sound else Sheet(view.rows, shared) for view in views]
    return sorted(views, key=lambda view: (points.origin[view.rows] % 2**INDEX_BITS).min())


def _overpass_starts(origin: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the first origin of each overpass of a granule."""
    if np.ptp(origin) <= _SHORTEST_PAUSE or np.ptp(origin >> INDEX_BITS):
        return origin[:1]
    origin = np.sort(origin)
    pauses = np.diff(origin)
    # Among n random times, a pause of (ln n + 8) times the mean has a chance of exp(-8).
    least = max(_SHORTEST_PAUSE, pauses.mean() * (math.log(len(origin)) + 8))
    return origin[np.append(True, pauses > least)]


def _divided(points: Points, rows: NDArray[np.intp], starts: NDArray) -> list[NDArray[np.intp]]:
    """Divide rows at some origins, pool the tiny parts, and return the parts that have clusters."""
    parts = [rows]
    if len(starts) > 1:
        part = np.searchsorted(starts, points.origin[rows], "right")
        part[np.bincount(part)[part] < _FEWEST_IN_VIEW] = 0
        order = np.argsort(part, kind="stable")
        parts = np.split(rows[order], np.flatnonzero(np.diff(part[order])) + 1)
    return [each for each in parts if points.label[each].max() >= 0]


def _disagree(points: Points, first: Sheet, second: Sheet) -> bool:
    """Return whether two sheets with like pixels give some ground different labels."""
    to_squares = np.linalg.inv(first.pixel.sides) / (2 * _SAME_GROUND)
    table = np.full(2 << len(first.rows).bit_length(), -1)
    chain = np.empty(len(points.x), np.int64)
    return _has_unlike_twin(points, first.rows, second.rows, to_squares, table, chain)


@step
def _in_squares(points: Points, row: int, to_squares: NDArray) -> tuple[float, float]:
    x, y = points.x[row], points.y[row]
    return x * to_squares[0, 0] + y * to_squares[1, 0], x * to_squares[0, 1] + y * to_squares[1, 1]


@step
def _slot(u: float, v: float, table: NDArray) -> int:
    """Return the place in a hash table of the square that holds a point."""
    return (math.floor(u) + 0x9E3779B1 * math.floor(v)) & (len(table) - 1)


@kernel
def _has_unlike_twin(
    points: Points,
    first: NDArray,
    second: NDArray,
    to_squares: NDArray,
    table: NDArray,
    chain: NDArray,
) -> bool:
    """Return whether a row of `second` has another label than its twin among the rows of `first`.

    A twin is the nearest row within half a square, so it lies in one of four squares. `table` gets
    a row of `first` for each slot, and `chain` leads from each row to the next in its slot.
    """
    for row in first:
        u, v = _in_squares(points, row, to_squares)
        slot = _slot(u, v, table)
        chain[row], table[slot] = table[slot], row
    for row in second:
        u, v = _in_squares(points, row, to_squares)
        least, is_unlike = 0.5, False
        for square in range(4):
            other = table[_slot(u - 0.5 + square % 2, v - 0.5 + square // 2, table)]
            while other >= 0:
                other_u, other_v = _in_squares(points, other, to_squares)
                apart = max(abs(other_u - u), abs(other_v - v))
                differs = points.label[other] != points.label[row]
                if apart < least or (apart == least and differs):
                    least, is_unlike = apart, differs
                other = chain[other]
        if is_unlike:
            return True
    return False
