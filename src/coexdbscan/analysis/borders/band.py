"""The points that lie near another region, which are all that the lines of borders depend on.

Space is cut into cubes, each of which knows the lowest and highest label in it. A point is near
another region if its cube and the 26 around it hold more than one label. One pass over the points
fills the cubes and a second picks the band, so the points are never all in memory.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.sphere import unit_vectors

_BITS = 21  # of a cube's key, for each axis
_NARROWEST = 2.1 / 2**_BITS  # so that the cubes across the unit sphere can be numbered
_CROWDED = 24  # points in an average cube, above which thinning pays
_THINNING = 4  # how many points remain along the side of a cube

Batches = Callable[[], Iterable[tuple[NDArray, NDArray, NDArray]]]
"""Gives the lon, lat and label of all points, in batches, each time that it is called."""


class Labelled(NamedTuple):
    vectors: NDArray[np.float64]  # unit vectors, shape (n, 3)
    labels: NDArray[np.integer]

    def take(self, rows: NDArray) -> "Labelled":
        return Labelled(self.vectors[rows], self.labels[rows])


class _Cubes(NamedTuple):
    keys: NDArray[np.int64]
    low: NDArray[np.integer]  # the lowest label in each
    high: NDArray[np.integer]

    @classmethod
    def of(cls, points: Labelled, width: float) -> "_Cubes":
        return cls(_keys(points.vectors, width), points.labels, points.labels).distinct()

    def distinct(self) -> "_Cubes":
        """Each cube once, in order of key."""
        order = np.argsort(self.keys)
        starts = np.flatnonzero(np.diff(self.keys[order], prepend=-1))
        low = np.minimum.reduceat(self.low[order], starts)
        return _Cubes(self.keys[order[starts]], low, np.maximum.reduceat(self.high[order], starts))

    def near_borders(self) -> NDArray[np.int64]:
        """The keys of the cubes that, with those around them, hold several labels."""
        is_near = np.zeros(len(self.keys), np.bool_)
        for x, y, z in product((-1, 0, 1), repeat=3):
            sought = self.keys + ((x << 2 * _BITS) + (y << _BITS) + z)
            at = np.searchsorted(self.keys, sought).clip(max=len(sought) - 1)
            differs = (self.low[at] != self.low) | (self.high[at] != self.low)
            is_near |= differs & (self.keys[at] == sought)
        return self.keys[is_near]


def _keys(vectors: NDArray, width: float) -> NDArray[np.int64]:
    x, y, z = ((vectors + 1) / max(width, _NARROWEST) + 1).astype(np.int64).T
    return (x << 2 * _BITS) + (y << _BITS) + z


def _lie_in(points: Labelled, width: float, sorted_keys: NDArray) -> NDArray[np.bool_]:
    keys = _keys(points.vectors, width)
    return np.append(sorted_keys, -1)[np.searchsorted(sorted_keys, keys)] == keys


def find_band(batches: Batches, width: float) -> Labelled:
    """The clustered points within a chord of `width` of another region, and some further ones.

    Each position comes once, in an order that does not depend on that of the batches.
    """

    def clustered() -> Iterator[Labelled]:
        for lon, lat, labels in batches():
            rows = labels >= 0
            yield Labelled(unit_vectors(lon[rows], lat[rows]), labels[rows])

    parts = [_Cubes.of(points, width) for points in clustered()]
    near = _Cubes._make(map(np.concatenate, zip(*parts, strict=True))).distinct().near_borders()
    found = [points.take(_lie_in(points, width, near)) for points in clustered()]
    band = Labelled._make(map(np.concatenate, zip(*found, strict=True)))
    band = band.take(np.lexsort((band.labels, *band.vectors.T)))
    distinct = np.flatnonzero(np.diff(band.vectors, axis=0, prepend=np.nan).any(axis=1))
    return _thinned(band.take(distinct), width)


def _thinned(band: Labelled, width: float) -> Labelled:
    """Keep fewer points the further they are from another region, if many lie within `width`."""
    far_parts = []
    while width > _THINNING * _NARROWEST:
        cubes = _Cubes.of(band, width)
        if len(band.labels) <= _CROWDED * len(cubes.keys):
            break
        is_near = _lie_in(band, width, cubes.near_borders())
        band, far = band.take(is_near), band.take(~is_near)
        _, firsts = np.unique(_keys(far.vectors, width / _THINNING), return_index=True)
        far_parts.append(far.take(firsts))
        width /= 2
    return Labelled._make(map(np.concatenate, zip(band, *far_parts, strict=True)))
