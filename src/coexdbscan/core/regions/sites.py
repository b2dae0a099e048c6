"""Sites: positions on a lattice far finer than the data, with their cluster as one more coordinate.

Rounding to the lattice makes distances and hashes the same in any unit of length. The cluster's
coordinate is so large that whatever is nearest to a site lies in the same cluster.
"""

from typing import NamedTuple

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from coexdbscan.core.compile.jit import in_chunks, kernel, step

CLUSTER_STEP = 2.0**100
SAME_CLUSTER = 2.0**99  # a distance that only sites of one cluster are within
_STEPS = 2.0**20
_PHASE = 0.3183  # keeps the points of a regular grid away from where rounding would decide
_MIX = np.uint64(0x9E3779B97F4A7C15)


class Lattice(NamedTuple):
    scale: NDArray[np.float64]  # (d,), steps in a unit of each coordinate
    eps: float  # in steps

    @classmethod
    def of(cls, radius: float, scale: NDArray, extent: float) -> "Lattice":
        """A step is a millionth of the neighbourhood's radius, or of a smaller extent."""
        steps_per_unit = _STEPS / (min(radius, extent) or radius)
        eps = min(radius * steps_per_unit + len(scale), SAME_CLUSTER)
        return cls(scale * steps_per_unit, eps)


@step
def _snap(coordinate: float, scale: float) -> float:
    return np.floor(coordinate * scale + _PHASE) + 0.0


@kernel
def _fill_hashes(points: NDArray, scale: NDArray, out: NDArray, start: int, stop: int) -> None:
    for row in range(uint64(start), uint64(stop)):
        mixed = _MIX
        for axis in range(len(scale)):
            mixed ^= np.float64(_snap(points[axis, row], scale[axis])).view(np.uint64)
            for _ in range(2):
                mixed = (mixed ^ mixed >> uint64(32)) * _MIX
        out[row] = (mixed ^ mixed >> uint64(32)) * _MIX >> uint64(1)


def hashes(points: NDArray, count: int, lattice: Lattice, threads: int) -> NDArray[np.int64]:
    """A number from 0 to 2^63 for the first `count` of points (d, n), as if drawn at random."""
    out = np.empty(count, np.int64)
    in_chunks(lambda *ends: _fill_hashes(points, lattice.scale, out, *ends), count, threads)
    return out


@kernel
def _fill_sites(
    points: NDArray, first: int, cluster: NDArray, scale: NDArray, out: NDArray
) -> None:
    for row in range(len(out)):
        for axis in range(len(scale)):
            out[row, axis] = _snap(points[axis, uint64(first + row)], scale[axis])
        out[row, len(scale)] = cluster[row] * CLUSTER_STEP


def sites_of(points: NDArray, cluster: NDArray, lattice: Lattice, first: int = 0) -> NDArray:
    """Shape (len(cluster), d + 1), for points (d, n) from the `first` on."""
    out = np.empty((len(cluster), len(points) + 1))
    _fill_sites(np.ascontiguousarray(points), first, cluster, lattice.scale, out)
    return out


def site_keys(hashed: NDArray[np.int64], cluster: NDArray) -> NDArray[np.int64]:
    """A number for each site, from the hash of its position."""
    return hashed ^ (cluster.astype(np.uint64) * _MIX >> np.uint64(1)).view(np.int64)
