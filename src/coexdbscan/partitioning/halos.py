"""Who owns a point, and how far beyond its rectangle a tile must look. Angles are in degrees."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.compile.jit import kernel, step
from coexdbscan.core.dbscan.settings import Settings
from coexdbscan.core.regions.terms import HALO_IN_EPS
from coexdbscan.core.sphere import KM_PER_DEGREE, haversine
from coexdbscan.partitioning.cells import Rectangle

OWNED, MARGIN, HALO, OUTSIDE = range(4)


class Halo(NamedTuple):
    """Gates grow clusters as far as `margin`. The rest of `width` tells which points are core."""

    width: float
    margin: float


def halo_for(settings: Settings, grows: bool) -> Halo:
    eps = settings.eps / KM_PER_DEGREE * (1 + 1e-6) + 1e-9  # never short by a rounding error
    margin = 2 if grows else 0
    # Links are measured on a lattice, whose rounding may lengthen them a little.
    reach = HALO_IN_EPS * 1.001 if settings.merge else 1
    width = margin + reach + settings.measures
    return Halo(min(width * eps, 180.0), min(margin * eps, 180.0))


@step
def _owns(west: float, east: float, south: float, north: float, lon: float, lat: float) -> bool:
    return (west <= lon) & (lon < east) & (south <= lat) & ((lat < north) | (north == 90))


@step
def _haversine_to(box: Rectangle, lon: float, lat: float) -> float:
    """The haversine of the distance to the nearest point of a rectangle."""
    if box.west <= lon <= box.east:
        return haversine(max(box.south - lat, lat - box.north, 0.0))
    across = haversine(min((box.west - lon) % 360, (lon - box.east) % 360))
    sine, cosine = math.sin(math.radians(lat)), math.cos(math.radians(lat))
    foot = math.degrees(math.atan2(sine, cosine * (1 - 2 * across)))  # on the nearer meridian
    if box.south <= foot <= box.north:
        first = second = foot
    else:
        first, second = box.south, box.north
    nearest = haversine(lat - first) + cosine * math.cos(math.radians(first)) * across
    if second == first:
        return nearest
    return min(nearest, haversine(lat - second) + cosine * math.cos(math.radians(second)) * across)


def _longitude_reach(box: Rectangle, degrees: float) -> float:
    """A bound on the degrees of longitude that lie within this distance of a rectangle."""
    poleward = max(-box.south, box.north) + degrees
    return degrees / math.cos(math.radians(poleward)) if poleward < 90 else 360.0


@kernel
def _fill_zones(
    box: Rectangle, halo: Halo, reach: float, lon: NDArray, lat: NDArray, zones: NDArray
) -> None:
    middle, widest = (box.west + box.east) / 2, (box.east - box.west) / 2 + reach + 1e-9
    margin, width = haversine(halo.margin), haversine(halo.width) + 1e-15 * (halo.width > 90)
    for row in range(len(zones)):
        if _owns(box.west, box.east, box.south, box.north, lon[row], lat[row]):
            zones[row] = OWNED
        elif (max(box.south - lat[row], lat[row] - box.north) > halo.width) | (
            widest < abs(lon[row] - middle) < 360 - widest
        ):
            zones[row] = OUTSIDE
        else:
            distance = _haversine_to(box, lon[row], lat[row])
            zones[row] = MARGIN if distance <= margin else HALO if distance <= width else OUTSIDE


def zones(box: Rectangle, halo: Halo, lon: NDArray, lat: NDArray) -> NDArray[np.int8]:
    """OWNED, MARGIN, HALO or OUTSIDE for each position, by true distance on the sphere."""
    found = np.empty(len(lon), np.int8)
    _fill_zones(box, halo, _longitude_reach(box, halo.width), lon, lat, found)
    return found


def may_be_near(boxes: NDArray[np.float64], box: Rectangle, degrees: float) -> NDArray[np.bool_]:
    """For each of `boxes`, shape (tiles, 4): False only if it is farther than this from `box`."""
    west, east, south, north = boxes.T
    near = (south <= box.north + degrees) & (north >= box.south - degrees)
    apart = np.abs((west + east - box.west - box.east) / 2)
    gap = np.minimum(apart, 360 - apart) - (east - west + box.east - box.west) / 2
    return near & (gap <= _longitude_reach(box, degrees))


@kernel
def _fill_owners(boxes: NDArray, lon: NDArray, lat: NDArray, found: NDArray) -> None:
    """The search spreads out from the last owner, as nearby tiles are close in a plan."""
    tile = 0
    for row in range(len(found)):
        for attempt in range(2 * len(boxes)):
            box = boxes[tile]
            if _owns(box[0], box[1], box[2], box[3], lon[row], lat[row]):
                found[row] = tile
                break
            tile = (tile + (attempt + 1 if attempt % 2 else -attempt - 1)) % len(boxes)


def owners(boxes: NDArray[np.float64], lon: NDArray, lat: NDArray) -> NDArray[np.int32]:
    """The row of `boxes`, shape (tiles, 4), that owns each position, or -1."""
    found = np.full(len(lon), -1, np.int32)
    _fill_owners(boxes, lon, lat, found)
    return found
