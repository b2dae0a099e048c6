"""A statistic of the cells whose centres lie within a disc."""

import math
from typing import NamedTuple

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from coexdbscan.core.compile.jit import room, step
from coexdbscan.core.local.cells import GRADIENT, KEPT_VALUES, MEAN, QUANTILE, Cells, Statistic
from coexdbscan.core.local.rings import Rings, ring_latitude
from coexdbscan.core.sphere import EARTH_RADIUS_KM, KM_PER_DEGREE, haversine

_FLATTEST = 1e-6  # points whose spread across is a smaller share of that along lie on a line


class Discs(NamedTuple):
    """Cells that are ready to be asked, with one thread's room to work."""

    kind: int
    share: float
    radius: float  # in degrees
    rings: Rings
    cells: Cells
    ends: NDArray[np.int64]  # of each cell's data
    ring_ends: NDArray[np.int64]  # of each ring's cells
    spans: NDArray[np.float64]  # (2, rings): half a disc's width in each ring, in its columns
    spans_at: NDArray[np.float64]  # (2,): the latitudes of those two discs
    members: NDArray[np.int64]
    values: NDArray[np.float64]
    weights: NDArray[np.int64]
    mean: NDArray[np.float64]
    comoment: NDArray[np.float64]

    @classmethod
    def of(cls, statistic: Statistic, cells: Cells) -> "Discs":
        rings, width = statistic.cells, statistic.width
        return cls(
            statistic.kind,
            float(statistic.share),
            min(statistic.km / KM_PER_DEGREE, 180.0),
            rings,
            cells,
            statistic.ends(cells.counts),
            np.searchsorted(cells.ids, np.arange(len(rings.columns) + 1) * rings.stride),
            room((2, len(rings.columns)), np.float64),
            np.full(2, np.nan),
            room(len(cells.ids), np.int64),
            room(len(cells.data), np.float64),
            room(len(cells.data), np.int64),
            np.empty(width),
            np.empty((width, width)),
        )


@step
def _list_columns(discs: Discs, ring: int, first: int, last: int, count: int) -> int:
    """Add to `members` a ring's cells from one column to another, and return their new count."""
    ids, start = discs.cells.ids, ring * discs.rings.stride
    cell, stop = discs.ring_ends[ring], discs.ring_ends[ring + 1]
    size = stop - cell
    while size > 1:
        half = size // 2
        cell += half * (ids[uint64(cell + half - 1)] < start + first)
        size -= half
    while cell < stop and ids[uint64(cell)] <= start + last:
        if ids[uint64(cell)] >= start + first:
            discs.members[uint64(count)] = cell
            count += 1
        cell += 1
    return count


@step
def _measure_spans(discs: Discs, lat: float, lowest: int, highest: int, spans: NDArray) -> None:
    whole, cosine = haversine(discs.radius), math.cos(math.radians(lat))
    for ring in range(lowest, highest + 1):
        other = ring_latitude(discs.rings, ring)
        left = max(whole - haversine(other - lat), 0.0) / (cosine * math.cos(math.radians(other)))
        turns = math.asin(math.sqrt(left)) / math.pi if left < 1 else 1.0
        spans[ring] = turns * discs.rings.columns[ring]


@step
def _list_members(discs: Discs, lon: float, lat: float, slot: int) -> int:
    rings, count = discs.rings, 0
    lowest = max(math.ceil((lat - discs.radius + 90) / rings.height - 0.5), 0)
    highest = math.floor((lat + discs.radius + 90) / rings.height - 0.5)
    highest = min(highest, len(rings.columns) - 1)
    if discs.spans_at[slot] != lat:
        discs.spans_at[slot] = lat
        _measure_spans(discs, lat, lowest, highest, discs.spans[slot])
    for ring in range(lowest, highest + 1):
        half, columns = discs.spans[slot, ring], rings.columns[ring]
        middle = (lon + 180) / 360 * columns - 0.5
        first, last = math.ceil(middle - half), math.floor(middle + half)
        if last - first + 1 >= columns:
            first, last = 0, columns - 1
        if first < 0:
            count = _list_columns(discs, ring, first + columns, columns - 1, count)
        count = _list_columns(discs, ring, max(first, 0), min(last, columns - 1), count)
        if last >= columns:
            count = _list_columns(discs, ring, 0, last - columns, count)
    return count


@step
def _select(values: NDArray, weights: NDArray, count: int, target: float) -> float:
    """The value at which the summed weight passes `target`, or the middle of two if it meets it."""
    above = np.inf  # the least of the values that were put aside for being too high
    while True:
        a, b, c = values[0], values[count // 2], values[count - 1]
        pivot = max(min(a, b), min(max(a, b), c))
        below = through = 0
        for k in range(uint64(count)):
            below += weights[k] * (values[k] < pivot)
            through += weights[k] * (values[k] <= pivot)
        if below < target <= through or (below == 0 and target <= 0):
            if target == through:
                for k in range(uint64(count)):
                    above = min(above, values[k] if values[k] > pivot else np.inf)
            return pivot if target < through or above == np.inf else pivot / 2 + above / 2

        is_lower, kept = target <= below, uint64(0)
        above, target = (pivot, target) if is_lower else (above, target - through)
        for k in range(uint64(count)):
            value = values[k]
            values[kept], weights[kept] = value, weights[k]
            kept += uint64(value < pivot if is_lower else value > pivot)
        count = np.int64(kept)  # type: ignore[assignment]


@step
def _quantile(discs: Discs, members: int) -> float:
    """Weights are in `KEPT_VALUES`ths of a point, and so whole."""
    count, total = uint64(0), 0
    for cell in discs.members[:members]:
        weight = max(discs.cells.counts[cell], KEPT_VALUES)
        total += KEPT_VALUES * discs.cells.counts[cell]
        for place in range(uint64(discs.ends[cell]), uint64(discs.ends[cell + 1])):
            discs.values[count], discs.weights[count] = discs.cells.data[place], weight
            count += uint64(1)
    return _select(discs.values, discs.weights, np.int64(count), discs.share * total)


@step
def _pool(discs: Discs, members: int) -> int:
    """Fill `mean` and the lower triangle of `comoment`, and return the number of points."""
    data, mean, total = discs.cells.data, discs.mean, 0
    for cell in discs.members[:members]:
        total += discs.cells.counts[cell]
    place = len(mean)
    for i in range(len(mean)):
        origin, offset = data[discs.ends[discs.members[0]] + i], 0.0
        for cell in discs.members[:members]:
            offset += discs.cells.counts[cell] * (data[discs.ends[cell] + i] - origin)
        mean[i] = origin + offset / total
        for j in range(i + 1):
            comoment = 0.0
            for cell in discs.members[:members]:
                own = data[discs.ends[cell] :]
                apart = (own[i] - mean[i]) * (own[j] - mean[j])
                comoment += own[place] + discs.cells.counts[cell] * apart
            discs.comoment[i, j] = comoment
            place += 1
    return total


@step
def _along(comoment: NDArray, a: tuple[float, ...], b: tuple[float, ...]) -> float:
    """The comoment of two combinations of the unit vector and the value."""
    total = 0.0
    for i in range(4):
        for j in range(4):
            total += a[i] * b[j] * comoment[max(i, j), min(i, j)]
    return total


@step
def _gradient(comoment: NDArray, lon: float, lat: float) -> float:
    """The slope, per km, of the least-squares plane over the plane that touches the sphere."""
    lon, lat = math.radians(lon), math.radians(lat)
    east = (-math.sin(lon), math.cos(lon), 0.0, 0.0)
    north = (-math.sin(lat) * math.cos(lon), -math.sin(lat) * math.sin(lon), math.cos(lat), 0.0)
    value = (0.0, 0.0, 0.0, 1.0)
    ee, nn = _along(comoment, east, east), _along(comoment, north, north)
    en = _along(comoment, east, north)
    ev, nv = _along(comoment, east, value), _along(comoment, north, value)
    determinant = ee * nn - en * en
    if determinant <= _FLATTEST * (ee + nn) ** 2:
        return np.nan
    return math.hypot(ev * nn - nv * en, nv * ee - ev * en) / determinant / EARTH_RADIUS_KM


@step
def statistic_at(discs: Discs, lon: float, lat: float, slot: int) -> float:
    """NaN if the disc has too few values. Discs at one latitude should share a `slot`, 0 or 1."""
    members = _list_members(discs, lon, lat, slot)
    if members == 0:
        return np.nan
    if discs.kind == QUANTILE:
        return _quantile(discs, members)
    count = _pool(discs, members)
    if discs.kind == GRADIENT:
        return _gradient(discs.comoment, lon, lat)
    return discs.mean[0] if discs.kind == MEAN else math.sqrt(discs.comoment[0, 0] / count)
