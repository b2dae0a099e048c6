"""k-means on position, the partition that clusters have to beat. It needs no scikit-learn."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

_FITTED, _FITTED_EACH = 20_000, 10  # points that place the centres: in all, or for each if more
_SEEDING = 5_000
_MOST_SEEDED = 500  # careful seeding takes time in proportion to the centres
_ROUNDS = 20


def kmeans(points: NDArray, count: int, random: np.random.Generator) -> NDArray[np.intp]:
    """Labels below `count` for points of shape (n, d). Repeated points may leave some unused."""
    sample = points[random.permutation(len(points))[: max(_FITTED, _FITTED_EACH * count)]]
    if count <= _MOST_SEEDED:
        centres = _spread_seeds(sample[:_SEEDING], count, random)
    else:
        centres = sample[:count].copy()
    for _ in range(_ROUNDS):
        nearest = KDTree(centres).query(sample)[1]
        sizes = np.bincount(nearest, minlength=count)
        sums = np.column_stack([np.bincount(nearest, axis, count) for axis in sample.T])
        centres[sizes > 0] = sums[sizes > 0] / sizes[sizes > 0, None]
    return KDTree(centres).query(points)[1]


def _spread_seeds(points: NDArray, count: int, random: np.random.Generator) -> NDArray:
    """Greedy k-means++: of a few draws by squared distance, keep the one that helps most."""
    chosen, draws = [0], 2 + int(math.log(count))
    nearest = cdist(points[:1], points, "sqeuclidean")[0]
    while len(chosen) < count:
        totals = np.cumsum(nearest)
        candidates = np.searchsorted(totals, random.random(draws) * totals[-1])
        with_each = np.minimum(nearest, cdist(points[candidates], points, "sqeuclidean"))
        best = with_each.sum(axis=1).argmin()
        chosen.append(candidates[best])
        nearest = with_each[best]
    return points[chosen]
