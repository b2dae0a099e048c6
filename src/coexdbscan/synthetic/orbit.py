"""Where a cross-track scanner on a sun-synchronous orbit like MetOp's looks."""

import math

import numpy as np
from numpy.typing import NDArray

ORBITS_PER_WINDOW = 7
WINDOW_SECONDS = 12 * 3600
_ORBIT_SECONDS = WINDOW_SECONDS / ORBITS_PER_WINDOW
_CIRCUMFERENCE_KM = 40_030
_INCLINATION = math.radians(98.7)
_NODE_AT_MIDNIGHT = math.radians(21.5 * 15)  # Northbound over the equator at 21:30 local time.


def scan(
    position: int, per_window: int, pixels: int, swath_km: float, random: np.random.Generator
) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """The pixels of one of the `per_window` granules that cover the globe in 12 hours.

    Seven granules are one satellite's seven orbits. Fewer hold more than an orbit each, and more
    come from further satellites spread along the same orbit.

    Returns
    -------
    vectors, seconds
        Unit vectors of shape (3, n), in scan order with n at least `pixels`, for a window that
        starts at midnight; and each one's seconds since then.
    """
    start = position * ORBITS_PER_WINDOW / per_window
    length = max(1, ORBITS_PER_WINDOW / per_window)
    start, lead = divmod(start, 1) if length == 1 else (start, 0)
    columns = math.ceil(math.sqrt(pixels * swath_km / (length * _CIRCUMFERENCE_KM)))
    lines = math.ceil(pixels / columns)

    jitter = random.random((2, lines, columns), np.float32)
    line, column = np.ogrid[:lines, :columns]
    orbits = start + (line.astype(np.float32) + jitter[0]) * (length / lines)
    across = ((column.astype(np.float32) + jitter[1]) / columns - 0.5) * swath_km
    along = (orbits + lead).ravel() * math.tau
    across = across.ravel() * (math.tau / _CIRCUMFERENCE_KM)

    # First in the orbit's frame, whose x points to the node. The Earth turns beneath that.
    x, ahead, aside = np.cos(along) * np.cos(across), np.sin(along) * np.cos(across), np.sin(across)
    y = ahead * math.cos(_INCLINATION) - aside * math.sin(_INCLINATION)
    z = ahead * math.sin(_INCLINATION) + aside * math.cos(_INCLINATION)
    node = _NODE_AT_MIDNIGHT - orbits.ravel() * (math.pi / ORBITS_PER_WINDOW)
    cos, sin = np.cos(node), np.sin(node)
    seconds = (start + np.arange(lines) * (length / lines)) * _ORBIT_SECONDS
    vectors = np.stack([x * cos - y * sin, x * sin + y * cos, z])
    return vectors, np.repeat(seconds.astype(np.int64), columns)


def directions(lon: NDArray, lat: NDArray) -> NDArray[np.float32]:
    """Unit vectors of shape (n, 3), from degrees."""
    lon, lat = np.radians(lon), np.radians(lat)
    vectors = [np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]
    return np.column_stack(vectors).astype(np.float32)
