"""A fixed lattice on the sphere: rings of latitude, each cut into nearly square cells."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from coexdbscan.core.compile.jit import kernel, step
from coexdbscan.core.sphere import KM_PER_DEGREE


class Rings(NamedTuple):
    """A cell's id is its ring, counted from the south, times `stride`, plus its column."""

    columns: NDArray[np.int64]  # of each ring, counted from 180°W
    height: float  # in degrees
    stride: int

    @property
    def id_bits(self) -> int:
        return (len(self.columns) * self.stride).bit_length()

    @property
    def diameter(self) -> float:
        """No two points of a cell are more degrees apart than this."""
        return 2 * self.height


@lru_cache(maxsize=8)
def rings_of(km: float) -> Rings:
    """The lattice whose rings are at most this high."""
    count = math.ceil(180 * KM_PER_DEGREE / km)
    height = 180 / count
    middles = np.radians((np.arange(count) + 0.5) * height - 90)
    columns = np.rint(360 / height * np.cos(middles)).astype(np.int64)
    return Rings(columns, height, int(columns.max()))


@step
def ring_latitude(rings: Rings, ring: int) -> float:
    return (ring + 0.5) * rings.height - 90


@kernel
def _fill_ids(rings: Rings, lon: NDArray, lat: NDArray, ids: NDArray) -> None:
    for row in range(len(ids)):
        ring = min(int((lat[row] + 90) / rings.height), len(rings.columns) - 1)
        columns = rings.columns[uint64(ring)]
        ids[row] = ring * rings.stride + min(int((lon[row] + 180) / 360 * columns), columns - 1)


def cell_ids(rings: Rings, lon: NDArray, lat: NDArray) -> NDArray[np.int64]:
    """The cells of positions with longitudes in [-180, 180)."""
    ids = np.empty(len(lon), np.int64)
    _fill_ids(rings, lon, lat, ids)
    return ids


def centres(rings: Rings, ids: NDArray) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The longitudes and latitudes of cells."""
    ring, column = np.divmod(ids, rings.stride)
    return (column + 0.5) / rings.columns[ring] * 360 - 180, (ring + 0.5) * rings.height - 90
