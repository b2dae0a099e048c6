"""Regions on a lon/lat lattice, held as their corners: their union, areas and centroids.

A corner's *weight* counts the region's cells to its north-east and south-west, less the other two.
Weights add, so the parts of a region join exactly, whatever the size of each part's cells: the
corners along a cut cancel. The map's own edges do not, which cuts a region at the antimeridian.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.compile.jit import kernel
from coexdbscan.core.sphere import EARTH_RADIUS_KM, lon_lat

UNIT = 360 / 2**30  # degrees, or about 4 cm


class Corners(NamedTuple):
    label: NDArray[np.int32]
    place: NDArray[np.int64]  # y << 32 | x, in units from (-180, -90)
    weight: NDArray[np.int8]

    @classmethod
    def at(cls, label: NDArray, x: NDArray, y: NDArray, weight: NDArray) -> "Corners":
        return cls(label.astype(np.int32), y << 32 | x, weight.astype(np.int8))

    def take(self, rows: NDArray | slice) -> "Corners":
        return Corners(self.label[rows], self.place[rows], self.weight[rows])

    def degrees(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        return (self.place & 0xFFFFFFFF) * UNIT - 180, (self.place >> 32) * UNIT - 90


NO_CORNERS = Corners(np.empty(0, np.int32), np.empty(0, np.int64), np.empty(0, np.int8))


def by_label(label: NDArray, key: NDArray) -> NDArray[np.intp]:
    """Return an order by label and then by key. This is quicker than `np.lexsort`."""
    order = np.argsort(key)
    return order[np.sort(label[order].astype(np.int64) << 32 | np.arange(len(key))) & 0xFFFFFFFF]


def united(parts: Sequence[Corners]) -> Corners:
    """Return the corners of each label's union over parts that may overlap, by label and place."""
    corners = Corners(*map(np.concatenate, zip(NO_CORNERS, *parts, strict=True)))
    corners = corners.take(by_label(corners.label, corners.place))
    keys = corners.label.astype(np.int64) << 32 | corners.place & 0xFFFFFFFF
    meridians, meridian = np.unique(keys, return_inverse=True)
    room = len(keys)  # which is enough unless parts cross each other often
    while True:
        found = Corners(np.empty(room, np.int32), np.empty(room, np.int64), np.empty(room, np.int8))
        count = _sweep(corners, meridians, meridian, np.zeros(len(meridians), np.int32), found)
        if count <= room:
            return found.take(np.arange(count))
        room = count


@kernel
def _sweep(
    corners: Corners, meridians: NDArray, meridian: NDArray, depth: NDArray, found: Corners
) -> int:
    """Sweep each label from south to north, and return how many corners its union has in all.

    `meridians` has each label's distinct x, as label << 32 | x, and `meridian` each corner's place
    among those. `depth` counts the parts that cover the strip east of each meridian, at the sweep's
    latitude. The union has an edge along that parallel wherever a depth leaves 0 or reaches it.
    """
    count = 0
    rise = 0  # in depth, on crossing the parallel: the sum of its weights so far
    edge = 0  # of the union, in the strip to the west: 1 where it begins, and -1 where it ends
    for corner in range(len(meridian)):
        rise += corners.weight[corner]
        following = min(corner + 1, len(meridian) - 1)
        is_repeated = corners.place[following] == corners.place[corner]
        if following > corner and is_repeated and meridian[following] == meridian[corner]:
            continue
        for strip in range(meridian[corner], meridian[following] if rise else meridian[corner] + 1):
            new_edge = int(depth[strip] + rise > 0) - int(depth[strip] > 0)
            depth[strip] += rise
            if new_edge != edge:
                if count < len(found.label):
                    found.label[count] = corners.label[corner]
                    y, x = corners.place[corner] >> 32, meridians[strip] & 0xFFFFFFFF
                    found.place[count], found.weight[count] = y << 32 | x, new_edge - edge
                count += 1
            edge = new_edge
    return count


def area_and_moment(corners: Corners, count: int) -> NDArray[np.float64]:
    """Return the integrals of 1, x, y and z over regions 0 to `count` - 1 of the unit sphere.

    They have the shape (count, 4), and add over parts that do not overlap.
    """
    lon, lat = np.radians(corners.degrees())
    sine = np.sin(lat)
    band = (lat + sine * np.cos(lat)) / 2
    antiderivatives = lon * sine, np.sin(lon) * band, -np.cos(lon) * band, lon * sine**2 / 2
    integrals = [
        np.bincount(corners.label, corners.weight * each, count) for each in antiderivatives
    ]
    return np.stack(integrals, axis=1, dtype=np.float64)


def measures(corners: Corners, count: int) -> dict[str, NDArray[np.float64]]:
    """Return the area and the centroid on the sphere of regions 0 to `count` - 1."""
    integrals = area_and_moment(corners, count)
    area = integrals[:, 0] * EARTH_RADIUS_KM**2
    centre = np.where(area > 0, lon_lat(integrals[:, 1:]), np.nan)
    return {"area_km2": area, "centroid_lon": centre[0], "centroid_lat": centre[1]}
