"""Positions and distances on the sphere. Angles are in degrees and distances in kilometres."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from coexdbscan.core.compile.jit import in_chunks, kernel, step

EARTH_RADIUS_KM = 6371.0088
KM_PER_DEGREE = math.radians(EARTH_RADIUS_KM)
_TAYLOR = np.array(
    [[(-1) ** k / math.factorial(2 * k + odd) for odd in (0, 1)] for k in reversed(range(9))]
)


def chord(km: float) -> float:
    """The straight distance between unit vectors that lie `km` apart on a great circle."""
    return 2 * math.sin(min(km / EARTH_RADIUS_KM, math.pi) / 2)


def arc_km(chords: ArrayLike) -> NDArray[np.float64]:
    """The inverse of `chord`."""
    return 2 * EARTH_RADIUS_KM * np.arcsin(np.minimum(np.asarray(chords) / 2, 1))


def wrap_longitude(lon: ArrayLike) -> NDArray[np.float64]:
    """Longitudes in [-180, 180). Those already there keep every bit."""
    lon = np.asarray(lon, dtype=np.float64)
    wrapped = lon - 360 * np.rint(lon / 360)
    return np.where(wrapped >= 180, wrapped - 360, wrapped)


@step
def haversine(degrees: float) -> float:
    return math.sin(math.radians(degrees) / 2) ** 2


@step
def _sine_and_cosine(degrees: float) -> tuple[float, float]:
    """By Taylor series within 45° of a right angle, which is accurate to rounding.

    Unlike the C library's, this vectorises, is exact at the poles and the antimeridian, and gives
    the same bits on every machine.
    """
    quarters = np.rint(degrees * (1 / 90))
    angle = (degrees - 90 * quarters) * (math.pi / 180)
    sine = cosine = 0.0
    for term in range(len(_TAYLOR)):
        sine = sine * (angle * angle) + _TAYLOR[term, 1]
        cosine = cosine * (angle * angle) + _TAYLOR[term, 0]
    sine *= angle
    quadrant = np.int32(quarters)
    sine, cosine = (cosine, -sine) if quadrant & 1 else (sine, cosine)
    return (-sine, -cosine) if quadrant & 2 else (sine, cosine)


@step
def unit_vector(lon: float, lat: float) -> tuple[float, float, float]:
    (sin_lon, cos_lon), (sin_lat, cos_lat) = _sine_and_cosine(lon), _sine_and_cosine(lat)
    return cos_lat * cos_lon, cos_lat * sin_lon, sin_lat


@kernel
def _fill_unit_vectors(lon: NDArray, lat: NDArray, flat: NDArray) -> None:
    for row in range(len(lon)):
        flat[3 * row], flat[3 * row + 1], flat[3 * row + 2] = unit_vector(lon[row], lat[row])


def unit_vectors(lon: ArrayLike, lat: ArrayLike, threads: int = 1) -> NDArray[np.float64]:
    """Points of the unit sphere, shape (n, 3)."""
    angles = np.asarray(lon), np.asarray(lat)
    vectors = np.empty((len(angles[0]), 3))

    def fill(start: int, stop: int) -> None:
        lons, lats = (np.require(each[start:stop], np.float64, ["C", "W"]) for each in angles)
        _fill_unit_vectors(lons, lats, vectors[start:stop].ravel())

    in_chunks(fill, len(vectors), threads)
    return vectors


def lon_lat(vectors: NDArray) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The directions of vectors of any length, shape (..., 3)."""
    x, y, z = np.moveaxis(vectors, -1, 0)
    return wrap_longitude(np.degrees(np.arctan2(y, x))), np.degrees(np.arctan2(z, np.hypot(x, y)))


def check_positions(lon: NDArray, lat: NDArray, names: Sequence[object] = ()) -> None:
    """Raise ValueError unless these are longitudes and latitudes, by values and by any `names`."""
    if [str(name).lower()[:3] for name in names] == ["lat", "lon"]:
        raise ValueError(f"columns {list(names)} are swapped: give longitude first, then latitude")
    for name, angles, limit, hint in (
        ("latitude", lat, 90, "are longitude and latitude swapped?"),
        ("longitude", lon, 360, "is it in degrees?"),
    ):
        if len(angles) and (angles.max() > limit or angles.min() < -limit):
            row = np.argmax(np.abs(angles) > limit)
            raise ValueError(f"row {row} has {name} {angles[row]:g}, beyond ±{limit}: {hint}")
