"""Recognise fill values that a granule does not declare. They stop a run, and are never dropped.

A false alarm stops a run too, so a value must both be spelled like a fill and lie far from all
the others.
"""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_SHORTEST_RUN = 3
_MOST = 8
_INTEGER_LIMITS = [2**bits for bits in (15, 16, 31, 32, 63, 64)]
# Among fewer positions than this, all at one place, none can stand out.
_FEWEST_ALONE = 16


def looks_like_fill(value: float) -> bool:
    """The likes of -99.9, -999.3, 9999, -8888, 1e20, and the last few values of an integer type."""
    size = abs(value)
    if size < 99:
        return False
    digits = f"{size:.6e}".partition("e")[0].replace(".", "").rstrip("0")
    is_nines = set(digits) == {"9"} and (value < 0 or (size >= 999 and len(digits) >= 3))
    return (
        (is_nines and len(digits) > 1)
        or (value < 0 and bool(re.fullmatch("999+", str(int(size)))))
        or (len(set(digits)) == 1 and len(digits) >= 4 and size >= 1000)
        or (digits == "1" and size >= 1e9)
        or size >= 1e29
        or (size == int(size) and any(0 <= limit - size <= _MOST for limit in _INTEGER_LIMITS))
    )


def as_written(stored: NDArray) -> list[float]:
    """The first few distinct values, with the fewest digits that give each back in its type."""
    kind = float if stored.dtype.kind == "f" else int
    return [kind(str(value)) for value in np.unique(stored)[:_MOST]]


def may_hold_fill(stored: NDArray) -> bool:
    """A cheap first test of values that are not missing: a fill is the least or the greatest."""
    if not stored.size:
        return False
    return looks_like_fill(stored.min().item()) or looks_like_fill(stored.max().item())


def undeclared_fills(stored: NDArray, not_fills: Collection[float]) -> NDArray:
    """The distinct values that look like fills and lie far from the others. None is missing."""
    values, counts = np.unique(stored, return_counts=True)
    first, last = 0, len(values)
    while first < min(last, _MOST) and looks_like_fill(values[first].item()):
        first += 1
    while last > max(first, len(values) - _MOST) and looks_like_fill(values[last - 1].item()):
        last -= 1
    others = values[first:last]
    fills = [
        position
        for position in (*range(first), *range(last, len(values)))
        if float(values[position]) not in not_fills
        and _is_far(float(values[position]), counts[position] > 1, others)
    ]
    return values[fills]


def _is_far(value: float, is_repeated: bool, others: NDArray) -> bool:
    """`others` are sorted. A value that occurs once might be an outlier, so must lie further."""
    if not len(others):
        return value < 0
    low, high = float(others[0]), float(others[-1])
    # A negative value among positive ones needs no wider gap than its own size.
    if value < 0 and low >= (value / 10 if is_repeated else 0):
        return True
    gap = max(low - value, value - high)
    if is_repeated:
        return gap > max(high - low, abs(value) / 4)
    return gap > 2 * max(high - low, abs(low), abs(high))


class Unwritten(NamedTuple):
    """A run of `length` observations at one place, which may stand for having none."""

    lon: float
    lat: float
    length: int


def _looks_unwritten(lon: NDArray, lat: NDArray) -> NDArray[np.bool_]:
    """Mark the places that products give to empty cells: a pole, or such as (0, 0) and (-1, -1)."""
    return (np.abs(lat) == 90) | ((lon == lat) & (lat <= 0))


def _repeats(lon: NDArray, lat: NDArray) -> NDArray[np.bool_]:
    """Mark each position but the last that the next one repeats."""
    return (lon[1:] == lon[:-1]) & (lat[1:] == lat[:-1])


def may_be_unwritten(lon: NDArray, lat: NDArray) -> bool:
    """A cheap first test of flat positions: whether one that looks unwritten is repeated."""
    repeated = np.flatnonzero(_repeats(lon, lat))
    return bool(_looks_unwritten(lon[repeated], lat[repeated]).any())


def unwritten_positions(lon: NDArray, lat: NDArray) -> list[Unwritten]:
    """Return the longest run at each place that looks unwritten, if the run stands out.

    Positions that are coarse, or given for each of many samples, repeat at other places too.
    """
    lon, lat = lon.ravel(), lat.ravel()
    starts = np.flatnonzero(np.r_[True, ~_repeats(lon, lat)])
    lengths = np.diff(starts, append=len(lon))
    lon, lat = lon[starts], lat[starts]
    is_suspect = _looks_unwritten(lon, lat)
    if is_suspect.all():  # a station may stand at a pole, but none stands at (0, 0)
        stands_out = (lat == 0) & (lengths >= _FEWEST_ALONE)
    else:
        stands_out = is_suspect & (lengths >= _SHORTEST_RUN * lengths[~is_suspect].max())
    runs = sorted(zip(*(each[stands_out].tolist() for each in (lon, lat, lengths)), strict=True))
    longest = {(x, y): Unwritten(x, y, length) for x, y, length in runs}
    return list(longest.values())
