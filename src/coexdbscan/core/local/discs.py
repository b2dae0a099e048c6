"""A statistic of the cells whose centres lie within a disc."""

import math
from typing import NamedTuple

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from coexdbscan.core.circular import (
    deviation,
    direction_of,
    in_range,
    unwrapped,
    within_a_turn,
    wraps,
)
from coexdbscan.core.compile.jit import room, step
from coexdbscan.core.local.cells import (
    COSINES,
    GRADIENT,
    HIGH,
    KEPT_VALUES,
    LOW,
    MEAN,
    QUANTILE,
    SINES,
    STD,
    Cells,
    Statistic,
)
from coexdbscan.core.local.rings import Rings, ring_latitude
from coexdbscan.core.sphere import EARTH_RADIUS_KM, KM_PER_DEGREE, haversine

# Points fix a plane only if their spread across is at least this share of their spread along.
# The slope across a narrower strip, such as one pass of an altimeter, is mostly magnified noise.
_NARROWEST = 0.1
_VALUE = 3  # its place among the numbers of a point, for a gradient
_NARROWING = 0.95  # of the range around a guess, each time that it held the quantile


class Discs(NamedTuple):
    """Cells that are ready to be asked, with one thread's room to work.

    It remembers the last disc in each of two slots, which makes the next one along quicker.
    """

    kind: int
    share: float
    turn: float
    moments: int
    radius: float  # in degrees
    rings: Rings
    cells: Cells
    ends: NDArray[np.int64]  # of each cell's data
    data_weights: NDArray[np.int64]  # for a quantile, in `KEPT_VALUES`ths of a point
    cursors: NDArray[np.int64]  # (2, rings, 2): the ends of the run that was last found in a ring
    guesses: NDArray[np.float64]  # (2, 2): the last quantile, and how far off the next may be
    spans: NDArray[np.float64]  # (2, rings): half a disc's width in each ring, in its columns
    spans_at: NDArray[np.float64]  # (2,): the latitudes of those two discs
    runs: NDArray[np.int64]  # (m, 2): where each of a disc's runs of cells starts and stops
    members: NDArray[np.int64]
    values: NDArray[np.float64]
    weights: NDArray[np.int64]
    mean: NDArray[np.float64]
    comoment: NDArray[np.float64]

    @classmethod
    def of(cls, statistic: Statistic, cells: Cells) -> "Discs":
        rings, width = statistic.cells, statistic.width
        ends = statistic.ends(cells.counts)
        weighed = cells.counts if statistic.kind == QUANTILE else cells.counts[:0]
        ring_starts = np.searchsorted(cells.ids, np.arange(len(rings.columns)) * rings.stride)
        return cls(
            statistic.kind,
            float(statistic.share),
            float(statistic.turn),
            statistic.moments,
            min(statistic.km / KM_PER_DEGREE, 180.0),
            rings,
            cells,
            ends,
            np.repeat(np.maximum(weighed, KEPT_VALUES), np.minimum(weighed, KEPT_VALUES)),
            np.tile(ring_starts[:, None], (2, 1, 2)),
            np.zeros((2, 2)),
            room((2, len(rings.columns)), np.float64),
            np.full(2, np.nan),
            room((2 * len(rings.columns), 2), np.int64),
            room(len(cells.ids), np.int64),
            room(len(cells.data), np.float64),
            room(len(cells.data), np.int64),
            np.empty(width),
            np.empty((width, width)),
        )


@step
def _seek(ids: NDArray, cell: int, wanted: int) -> int:
    """The first cell whose id is at least `wanted`, found by walking from another."""
    while cell < len(ids) and ids[uint64(cell)] < wanted:
        cell += 1
    while cell > 0 and ids[uint64(cell - 1)] >= wanted:
        cell -= 1
    return cell


@step
def _add_run(discs: Discs, slot: int, ring: int, first: int, last: int, count: int) -> int:
    """Add to `runs` a ring's cells from one column to another, and return the runs' new count."""
    ids, origin, cursor = discs.cells.ids, ring * discs.rings.stride, discs.cursors[slot, ring]
    start = cursor[0] = _seek(ids, cursor[0], origin + first)
    stop = cursor[1] = _seek(ids, cursor[1], origin + last + 1)
    discs.runs[uint64(count), 0], discs.runs[uint64(count), 1] = start, stop
    return count + (start < stop)


@step
def _measure_spans(discs: Discs, lat: float, lowest: int, highest: int, spans: NDArray) -> None:
    whole, cosine = haversine(discs.radius), math.cos(math.radians(lat))
    for ring in range(lowest, highest + 1):
        other = ring_latitude(discs.rings, ring)
        left = max(whole - haversine(other - lat), 0.0) / (cosine * math.cos(math.radians(other)))
        turns = math.asin(math.sqrt(left)) / math.pi if left < 1 else 1.0
        spans[ring] = turns * discs.rings.columns[ring]


@step
def _list_runs(discs: Discs, lon: float, lat: float, slot: int) -> int:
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
            count = _add_run(discs, slot, ring, first + columns, columns - 1, count)
        count = _add_run(discs, slot, ring, max(first, 0), min(last, columns - 1), count)
        if last >= columns:
            count = _add_run(discs, slot, ring, 0, last - columns, count)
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
def _pool_angles(discs: Discs, runs: int) -> tuple[float, float, float, float]:
    """Return the mean sine, the mean cosine and the extremes of the disc's directions."""
    angles, count = discs.cells.angles, 0
    sines, cosines, low, high = 0.0, 0.0, np.inf, -np.inf
    for run in range(runs):
        for cell in range(discs.runs[run, 0], discs.runs[run, 1]):
            count += discs.cells.counts[cell]
            sines += angles[cell, SINES]
            cosines += angles[cell, COSINES]
            low, high = min(low, angles[cell, LOW]), max(high, angles[cell, HIGH])
    return sines / count, cosines / count, low, high


@step
def _around(discs: Discs, value: float, centre: float) -> float:
    """Return a direction unwrapped around `centre`, or the value as it is if that is NaN."""
    return value if np.isnan(centre) else unwrapped(value, centre, discs.turn)


@step
def _gather(
    discs: Discs, runs: int, centre: float, low: float, high: float
) -> tuple[int, int, int, int]:
    """Put the disc's values from `low` to `high` in `values`.

    Return how many they are, and the weight of those below `low`, up to `high`, and in all.
    """
    count, below, through, total = uint64(0), 0, 0, 0
    for run in range(runs):
        start, stop = discs.ends[discs.runs[run, 0]], discs.ends[discs.runs[run, 1]]
        for place in range(uint64(start), uint64(stop)):
            value = _around(discs, discs.cells.data[place], centre)
            weight = discs.data_weights[place]
            discs.values[count], discs.weights[count] = value, weight
            count += uint64((low <= value) & (value <= high))
            below += weight * (value < low)
            through += weight * (value <= high)
            total += weight
    return np.int64(count), below, through, total  # type: ignore[return-value]


@step
def _quantile(discs: Discs, runs: int, centre: float, slot: int) -> float:
    """It is mostly close to the last one, so look there first. The answer is the same."""
    guess, doubt = discs.guesses[slot, 0], discs.guesses[slot, 1]
    count, below, through, total = _gather(discs, runs, centre, guess - doubt, guess + doubt)
    target = discs.share * total
    is_close = below < target < through
    if not is_close:
        count, below, _, _ = _gather(discs, runs, centre, -np.inf, np.inf)
    found = _select(discs.values, discs.weights, count, target - below)
    discs.guesses[slot, 0] = found
    discs.guesses[slot, 1] = _NARROWING * doubt if is_close else max(2 * abs(found - guess), doubt)
    return found


@step
def _cell_mean(discs: Discs, own: NDArray, i: int, centre: float) -> float:
    return _around(discs, own[i], centre) if i == _VALUE else own[i]


@step
def _pool(discs: Discs, runs: int, centre: float) -> int:
    """Fill `mean` and the lower triangle of `comoment`, and return the number of points.

    With a `centre`, use the moments of each cell's unwrapped directions.
    """
    data = discs.cells.data[0 if np.isnan(centre) else discs.moments :]
    mean, members, total = discs.mean, 0, 0
    for run in range(runs):
        for cell in range(discs.runs[run, 0], discs.runs[run, 1]):
            discs.members[members] = cell
            members += 1
            total += discs.cells.counts[cell]
    place = len(mean)
    for i in range(len(mean)):
        origin, offset = _cell_mean(discs, data[discs.ends[discs.members[0]] :], i, centre), 0.0
        for cell in discs.members[:members]:
            own_mean = _cell_mean(discs, data[discs.ends[cell] :], i, centre)
            offset += discs.cells.counts[cell] * (own_mean - origin)
        mean[i] = origin + offset / total
        for j in range(i + 1):
            comoment = 0.0
            for cell in discs.members[:members]:
                own = data[discs.ends[cell] :]
                apart = _cell_mean(discs, own, i, centre) - mean[i]
                apart *= _cell_mean(discs, own, j, centre) - mean[j]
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
    # The determinant is the product of the variances along and across, and ee + nn is their sum.
    if determinant <= (_NARROWEST / (1 + _NARROWEST**2) * (ee + nn)) ** 2:
        return np.nan
    return math.hypot(ev * nn - nv * en, nv * ee - ev * en) / determinant / EARTH_RADIUS_KM


@step
def statistic_at(discs: Discs, lon: float, lat: float, slot: int) -> tuple[float, bool]:
    """Return the statistic, and whether it is a direction. It is NaN if there are too few values.

    Discs at one latitude should share a `slot`, 0 or 1, and come in order of longitude.
    """
    runs = _list_runs(discs, lon, lat, slot)
    if runs == 0:
        return np.nan, False
    centre = low = np.nan  # the mean and the least of directions that wrap
    is_direction = False
    if discs.turn:
        sine, cosine, low, high = _pool_angles(discs, runs)
        is_direction = within_a_turn(low, high, discs.turn)
        if wraps(low, high, discs.turn):
            centre = direction_of(sine, cosine, discs.turn)
            if discs.kind == MEAN:
                return in_range(centre, low, discs.turn), True
            if discs.kind == STD:
                return deviation(sine, cosine, discs.turn), False

    if discs.kind == QUANTILE:
        found = _quantile(discs, runs, centre, slot)
        return found if np.isnan(centre) else in_range(found, low, discs.turn), is_direction
    count = _pool(discs, runs, centre)
    if discs.kind == GRADIENT:
        return _gradient(discs.comoment, lon, lat), False
    if discs.kind == STD:
        return math.sqrt(discs.comoment[0, 0] / count), False
    return discs.mean[0], is_direction
