"""Recognise fill values that a granule does not declare. They stop a run, and are never dropped.

A false alarm stops a run too, so a value must both be spelled like a fill and lie far from all
the others.
"""

import re
from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

SHORTEST_RUN = 3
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


def unwritten_positions(lon: NDArray, lat: NDArray) -> int:
    """The length of a run of positions at exactly (0, 0), as in a half-written file, or else 0.

    Positions that are coarse, or given for each of many samples, repeat at other places too.
    """
    lon, lat = lon.ravel(), lat.ravel()
    starts = np.flatnonzero(np.r_[True, (lon[1:] != lon[:-1]) | (lat[1:] != lat[:-1])])
    lengths = np.diff(starts, append=len(lon))
    at_zero = (lon[starts] == 0) & (lat[starts] == 0)
    longest = int(lengths[at_zero].max(initial=0))
    if at_zero.all():
        return longest if longest >= _FEWEST_ALONE else 0
    return longest if longest >= SHORTEST_RUN * lengths[~at_zero].max() else 0
