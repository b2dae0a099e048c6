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
_CELLS = (2**16, 2**13, 2**8, 1)  # in steps; the first is a sixteenth of eps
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


@step
def _mixed(state: np.uint64, value: float) -> np.uint64:
    state ^= np.float64(value).view(np.uint64)
    for _ in range(2):
        state = (state ^ state >> uint64(32)) * _MIX
    return state


@step
def _finished(state: np.uint64) -> np.uint64:
    return (state ^ state >> uint64(32)) * _MIX >> uint64(1)


@kernel
def _fill_hashes(
    points: NDArray, scale: NDArray, cell: int, out: NDArray, start: int, stop: int
) -> None:
    for row in range(uint64(start), uint64(stop)):
        state = _MIX * uint64(cell)
        for axis in range(len(scale)):
            state = _mixed(state, _snap(points[axis, row], scale[axis]))
        out[row] = _finished(state)


def hashes(
    points: NDArray, count: int, lattice: Lattice, threads: int, cell: int = 1
) -> NDArray[np.int64]:
    """A number from 0 to 2^63 for the first `count` of points (d, n), as if drawn at random.

    Points get the same number if they lie in the same cube of `cell` steps.
    """
    out, scale, points = (
        np.empty(count, np.int64),
        lattice.scale / cell,
        np.ascontiguousarray(points),
    )
    in_chunks(lambda *ends: _fill_hashes(points, scale, cell, out, *ends), count, threads)
    return out


@kernel
def _fill_value_hashes(values: NDArray, out: NDArray) -> None:
    for row in range(len(out)):
        state = _MIX
        for column in range(len(values)):
            state = _mixed(state, values[column, row] + 0.0)
        out[row] = _finished(state)


def value_hashes(values: NDArray) -> NDArray[np.int64]:
    """As `hashes`, for the exact values of each point. `values` has shape (width, n)."""
    out = np.empty(values.shape[1], np.int64)
    _fill_value_hashes(np.ascontiguousarray(values), out)
    return out


class Repeats(NamedTuple):
    """The points whose hash is not theirs alone."""

    rows: NDArray[np.intp]
    times: NDArray[np.intp]  # how many points have that hash


def _repeats(hashed: NDArray[np.int64]) -> Repeats:
    ordered = np.sort(hashed)
    shared = ordered[1:][ordered[1:] == ordered[:-1]]
    # A table of their low bits rules out most other points, far quicker than a search would.
    may_be_shared = np.zeros(1 << (8 * len(shared)).bit_length(), np.bool_)
    may_be_shared[shared & len(may_be_shared) - 1] = True
    rows = np.flatnonzero(may_be_shared[hashed & len(may_be_shared) - 1])
    _, which, counts = np.unique(hashed[rows], return_inverse=True, return_counts=True)
    is_shared = counts[which] > 1
    return Repeats(rows[is_shared], counts[which][is_shared])


def stable_hashes(
    points: NDArray, count: int, lattice: Lattice, threads: int
) -> tuple[NDArray[np.int64], Repeats]:
    """As `hashes`, but moving all points a little changes few of them.

    Each point gets the hash of the largest of `_CELLS` in which it is alone. Only points at one
    site share a hash, and they are returned too.
    """
    hashed = hashes(points, count, lattice, threads, _CELLS[0])
    repeats = _repeats(hashed)
    for cell in _CELLS[1:]:
        rows = repeats.rows
        if len(rows):
            hashed[rows] = hashes(points.take(rows, axis=1), len(rows), lattice, threads, cell)
            among = _repeats(hashed[rows])
            repeats = Repeats(rows[among.rows], among.times)
    return hashed, repeats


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
