"""From the corners of regions to their polygons."""

import numpy as np
import shapely
from numpy.typing import NDArray

from coexdbscan.analysis.outlines.corners import UNIT, Corners, by_label
from coexdbscan.core.compile.jit import kernel

_LONGEST_EDGE = 1.0  # degrees, so that parallels stay curved in other projections


def polygons(corners: Corners, count: int) -> NDArray[np.object_]:
    """A MultiPolygon for each of regions 0 to `count` - 1. `corners` come from `united`."""
    found = np.full(count, shapely.MultiPolygon(), object)
    if not len(corners.label):
        return found
    rings, label, is_shell = _rings(corners)
    shell = _shell_of(rings, label, is_shell)
    order = np.lexsort((~is_shell, shell))
    parts = shapely.polygons(rings[order], indices=np.cumsum(is_shell[order]) - 1)
    shapely.multipolygons(parts, indices=label[is_shell], out=found)
    return found


def _rings(corners: Corners) -> tuple[NDArray[np.object_], NDArray[np.int32], NDArray[np.bool_]]:
    """Rings that never touch, with the region on their left, their labels, and which are shells."""
    # Where two cells meet at a point, each gets its own corner, a little way inside it.
    corners = corners.take(np.repeat(np.arange(len(corners.label)), np.abs(corners.weight)))
    twins = np.flatnonzero(np.abs(corners.weight) == 2)
    east = np.tile([-1, 1], len(twins) // 2)
    north = east * np.sign(corners.weight[twins])
    lon, lat = corners.degrees()
    lon[twins] += east * UNIT / 4
    lat[twins] += north * UNIT / 4

    # Edges join the corners in pairs, along each parallel and along each meridian.
    key = (corners.place & 0xFFFFFFFF) << 32 | (corners.place >> 32) << 1
    key[twins] += north > 0
    lower, upper = by_label(corners.label, key).reshape(-1, 2).T
    vertical, path = np.empty((2, len(key)), np.int64)
    vertical[lower], vertical[upper] = upper, lower
    ring = np.full(len(key), -1)
    _follow(vertical, corners.weight, path, ring)

    ring = ring[path]
    rings = shapely.linearrings(lon[path], lat[path], indices=ring)
    is_long = np.maximum(np.abs(lon[::2] - lon[1::2]), lat[upper] - lat[lower]) > _LONGEST_EDGE
    long = np.isin(corners.label, corners.label[::2][is_long])
    first = path[np.flatnonzero(np.diff(ring, prepend=-1))]
    rings[long[first]] = shapely.segmentize(rings[long[first]], _LONGEST_EDGE)
    return rings, corners.label[first], corners.weight[first] > 0


@kernel
def _follow(vertical: NDArray, weight: NDArray, path: NDArray, ring: NDArray) -> None:
    """Walk each ring from its south-western corner: east for a shell, and north for a hole."""
    length = rings = 0
    for first in range(len(path)):
        if ring[first] < 0:
            corner, is_horizontal = first, weight[first] > 0
            while ring[corner] < 0:
                path[length], ring[corner] = corner, rings
                length += 1
                corner = corner ^ 1 if is_horizontal else vertical[corner]
                is_horizontal = not is_horizontal
            rings += 1


def _shell_of(rings: NDArray, label: NDArray, is_shell: NDArray) -> NDArray[np.intp]:
    """For each ring, itself if it is a shell, or else the innermost of its region's around it."""
    shell = np.maximum.accumulate(np.where(is_shell, np.arange(len(rings)), 0))
    is_one_of_many = np.bincount(label, is_shell)[label] > 1
    holes = np.flatnonzero(~is_shell & is_one_of_many)
    shells = np.flatnonzero(is_shell & np.isin(label, label[holes]))
    tree = shapely.STRtree(shapely.get_point(rings[holes], 0))
    outer, inner = tree.query(shapely.polygons(rings[shells]), "contains")
    outer, inner = shells[outer], holes[inner]
    is_own = label[outer] == label[inner]
    shell[holes] = 0
    np.maximum.at(shell, inner[is_own], outer[is_own])  # an inner shell starts further north
    return shell
