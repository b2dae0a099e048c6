"""The ground of pixels whose size the user gives: a square around each observation."""

import numpy as np
from numpy.typing import NDArray

from coexdbscan.analysis.outlines.corners import UNIT, Corners
from coexdbscan.core.sphere import KM_PER_DEGREE

_STEPS = 64  # at least, along a side. Few distinct meridians keep a union quick.
_TURN, _POLE_TO_POLE = round(360 / UNIT), round(180 / UNIT)


def squares(lon: NDArray, lat: NDArray, label: NDArray, side_km: float) -> Corners:
    """Return the corners of a square around each position. They are not yet `united`."""
    side = side_km / KM_PER_DEGREE
    south, north = np.clip(_edges(lat + 90, np.full(len(lat), side)), 0, _POLE_TO_POLE)
    # The width gives the right area, also where a pole has cut the height short.
    sines = np.sin(np.radians([south * UNIT - 90, north * UNIT - 90]))
    width = np.minimum(side * np.radians(side) / (sines[1] - sines[0]), 360)
    west, east = _edges(lon + 180, width)

    parts = []
    for shift in (-_TURN, 0, _TURN):  # for what lies beyond the antimeridian
        left, right = np.clip([west + shift, east + shift], 0, _TURN)
        rows = left < right
        for x, y, weight in (
            (left, south, 1),
            (right, south, -1),
            (left, north, -1),
            (right, north, 1),
        ):
            parts.append(Corners.at(label[rows], x[rows], y[rows], np.full(rows.sum(), weight)))
    return Corners(*map(np.concatenate, zip(*parts, strict=True)))


def _edges(middle: NDArray, length: NDArray) -> NDArray[np.int64]:
    """Return both ends of stretches that are given in degrees, in units, with shape (2, n)."""
    step = 2 ** np.floor(np.log2(np.maximum(length / UNIT / _STEPS, 1)))
    ends = np.array([middle - length / 2, middle + length / 2]) / UNIT
    return (np.rint(ends / step) * step).astype(np.int64)
