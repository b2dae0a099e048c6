"""A space-filling order on the sphere, in which any region is a few ranges of keys.

Keys follow a Z-curve over (lon × (1 − |lat| / 90), lat). That map narrows to the poles as the
sphere does, so a polar cap takes no more ranges than any other region.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.compile.jit import kernel, step
from coexdbscan.core.sphere import haversine

_BITS = 16
CELL_DEGREES = 360 / 2**_BITS  # about 600 m
_CELLS_ACROSS = 24  # a cover has 1 to 2 times this many cells across, and so overshoots by a tenth
_SLACK = 1e-9  # degrees, to outweigh rounding


class Rectangle(NamedTuple):
    """Holds west <= lon < east and south <= lat < north, and the pole if north is 90."""

    west: float
    east: float
    south: float
    north: float


GLOBE = Rectangle(-180.0, 180.0, -90.0, 90.0)


@step
def _spread(bits: int) -> int:
    """Move each of 16 bits to twice its position."""
    bits = (bits | bits << 8) & 0x00FF00FF
    bits = (bits | bits << 4) & 0x0F0F0F0F
    bits = (bits | bits << 2) & 0x33333333
    return (bits | bits << 1) & 0x55555555


@step
def _cell(degrees: float) -> int:
    return min(max(int((degrees + 180) * (1 / CELL_DEGREES)), 0), 2**_BITS - 1)


@step
def _narrowing(lat: float) -> float:
    return 1 - abs(lat) * (1 / 90)


@kernel
def _fill_keys(lon: NDArray, lat: NDArray, keys: NDArray) -> None:
    for row in range(len(keys)):
        keys[row] = _spread(_cell(lon[row] * _narrowing(lat[row]))) | _spread(_cell(lat[row])) << 1


def cell_keys(lon: NDArray, lat: NDArray) -> NDArray[np.uint32]:
    """Keys of positions with longitudes in [-180, 180)."""
    keys = np.empty(len(lon), np.uint32)
    _fill_keys(lon, lat, keys)
    return keys


@step
def _halo_longitude(box: Rectangle, halo: float, south: float, north: float) -> float:
    """The most degrees of longitude that a halo reaches past a rectangle in a band of latitude."""
    room = haversine(halo) - haversine(max(box.south - north, south - box.north, 0.0))
    inside = max(abs(max(box.south, south - halo)), abs(min(box.north, north + halo)))
    outside = max(abs(south), abs(north))
    shrink = math.cos(math.radians(min(inside, 90.0))) * math.cos(math.radians(outside))
    if room >= shrink:
        return 180.0
    return 2 * math.degrees(math.asin(math.sqrt(max(room, 0.0) / shrink))) + _SLACK


@kernel
def _cover_cells(box: Rectangle, halo: float, shift: int, cells: NDArray) -> int:
    """List the cells, 2^shift times the smallest, that the halo touches. Return how many."""
    count, side = 0, CELL_DEGREES * 2**shift
    lowest, highest = max(box.south - halo, -90.0), min(box.north + halo, 90.0)
    for row in range(_cell(lowest - _SLACK) >> shift, (_cell(highest + _SLACK) >> shift) + 1):
        south = min(max(row * side - 180 - _SLACK, lowest), highest)
        north = max(min((row + 1) * side - 180 + _SLACK, highest), lowest)
        reach = _halo_longitude(box, halo, south, north) if halo > 0 else 0.0
        narrowest = _narrowing(max(abs(south), abs(north)))
        widest = _narrowing(max(south, -north, 0.0))
        for turn in (-360, 0, 360):
            west, east = max(box.west - reach + turn, -180.0), min(box.east + reach + turn, 180.0)
            if west <= east:
                first = _cell(min(west * narrowest, west * widest) - _SLACK) >> shift
                last = _cell(max(east * narrowest, east * widest) + _SLACK) >> shift
                for column in range(first, last + 1):
                    if count < len(cells):
                        cells[count] = _spread(column) | _spread(row) << 1
                    count += 1
    return count


def cover(box: Rectangle, halo: float) -> NDArray[np.int64]:
    """Sorted, disjoint [start, stop) ranges that hold every key within `halo` degrees of `box`."""
    widest = 1 - max(box.south, -box.north, 0) / 90
    extent = max((box.east - box.west) * widest, box.north - box.south) + 2 * halo
    shift = max(int(math.log2(extent / _CELLS_ACROSS / CELL_DEGREES)), 0)
    cells = np.empty(16 * _CELLS_ACROSS**2, np.int64)
    count = _cover_cells(box, float(halo), shift, cells)
    if count > len(cells):
        cells = np.empty(count, np.int64)
        _cover_cells(box, float(halo), shift, cells)
    cells = np.sort(cells[:count])
    gaps = np.flatnonzero(np.diff(cells) > 1)
    ranges = np.empty((len(gaps) + 1, 2), np.int64)
    ranges[0, 0], ranges[1:, 0] = cells[0], cells[gaps + 1]
    ranges[-1, 1], ranges[:-1, 1] = cells[-1] + 1, cells[gaps] + 1
    return ranges << 2 * shift
