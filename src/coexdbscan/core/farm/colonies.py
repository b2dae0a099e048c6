"""Bacteria-Farm on arrays (Akhil K and Srikanth H R), without scikit-learn.

A *base* clusters a sample. That gives each cluster a start and a quota, and `grow` does the rest.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from coexdbscan.core.clustering import cluster
from coexdbscan.core.dbscan.settings import Settings
from coexdbscan.core.farm.front_runners import grow

_SMALLEST_SAMPLE = 50
_DENSITY_PROBES = 2000


class Colonies(NamedTuple):
    """The k clusters to grow, in order."""

    centroids: NDArray[np.float64]  # (k, d)
    starts: NDArray[np.float64]  # (k, d) where the first front-runner stands
    quotas: NDArray[np.int64]  # (k,) all positive


def farm_labels(
    points: NDArray[np.float64],
    noise: float,
    n_front_runners: int,
    sample_fraction: float,
    seed: int,
    on_sphere: bool,
) -> NDArray[np.int64]:
    """Cluster finite `points` (n, d) with the default base. They are unit vectors if `on_sphere`.

    Exactly round(noise * n) labels are -1, and clusters are numbered from 0 with no gaps.
    """
    if len(points) == 0:
        return np.empty(0, np.int64)
    sample = points[sample_rows(len(points), sample_fraction, seed)]
    colonies = plan_colonies(sample, default_base(sample), len(points), noise, on_sphere)
    return grow(points, colonies.starts, colonies.quotas, n_front_runners)


def sample_rows(count: int, fraction: float, seed: int) -> NDArray[np.int64]:
    """Distinct random rows, ascending. A small input gives more than `fraction` of its rows."""
    size = min(count, max(round(fraction * count), _SMALLEST_SAMPLE))
    return np.sort(np.random.default_rng(seed).choice(count, size, replace=False, shuffle=False))


def default_base(sample: NDArray[np.float64]) -> NDArray[np.integer]:
    """Label `sample` (m, d) by DBSCAN, with both parameters taken from the sample itself.

    Density is measured on distinct positions, or repeated rows would shrink eps to nothing.
    """
    positions, position_of_row = _distinct(sample)
    if len(positions) ** 2 <= len(sample):  # A few positions, each heavily repeated.
        return position_of_row
    min_samples = min(max(int(len(positions) ** (1 / 3)), 4), 64, len(positions))
    probes = positions[:: math.ceil(len(positions) / _DENSITY_PROBES)]
    reach, _ = _search_tree(positions).query(probes, [min_samples])
    # Twice the median spans the thin spots of an even cluster. The other term keeps a sparse
    # cluster that lies beside a dense one.
    eps = max(2 * np.median(reach), np.quantile(reach, 0.8))
    if eps == 0:  # The positions differ by so little that their squared distances underflow.
        return np.zeros(len(sample), np.int64)
    return cluster(sample, Settings(eps=float(eps), min_samples=min_samples)).labels


def plan_colonies(
    sample: NDArray[np.float64], labels: NDArray, count: int, noise: float, on_sphere: bool
) -> Colonies:
    """Scale the clusters of a labelled sample up to `count` points less the noise (Algorithm 2).

    Negative labels take no part, unless all are negative: then the sample is one cluster.
    """
    if (labels >= 0).any():
        sample, labels = sample[labels >= 0], labels[labels >= 0]
    else:
        labels = np.zeros_like(labels)
    _, first_rows, members, sizes = np.unique(
        labels, return_index=True, return_inverse=True, return_counts=True
    )
    centroids = np.column_stack([np.bincount(members, column) / sizes for column in sample.T])
    if on_sphere:
        lengths = np.linalg.norm(centroids, axis=1, keepdims=True)
        np.divide(centroids, lengths, out=centroids, where=lengths > 0)
    starts = _starts(sample, members, centroids)
    # Smallest first: a large cluster that strays could swallow a small one before its turn.
    order = np.lexsort((first_rows, sizes))
    quotas = _apportion(count - round(float(noise) * count), sizes[order])
    order = order[quotas > 0]
    return Colonies(centroids[order], starts[order], quotas[quotas > 0])


def _starts(sample: NDArray, members: NDArray, centroids: NDArray) -> NDArray[np.float64]:
    """Each centroid, or its cluster's nearest point if another cluster has a nearer one.

    The centroid of a crescent or a ring can lie in its neighbour, and would grow that instead.
    """
    to_own_centroid = np.square(sample - centroids[members]).sum(axis=1)
    to_nearest_member = np.full(len(centroids), np.inf)
    np.minimum.at(to_nearest_member, members, to_own_centroid)
    candidates = np.flatnonzero(to_own_centroid == to_nearest_member[members])
    nearest_members = candidates[np.unique(members[candidates], return_index=True)[1]]
    _, nearest_of_all = _search_tree(sample).query(centroids)
    astray = np.square(sample[nearest_of_all] - centroids).sum(axis=1) < to_nearest_member
    return np.where(astray[:, None], sample[nearest_members], centroids)


def _apportion(total: int, sizes: NDArray[np.int64]) -> NDArray[np.int64]:
    """Whole shares of `total` in proportion to `sizes`; the largest remainders round up."""
    shares, remainders = np.divmod(total * sizes, sizes.sum())
    shares[np.argsort(-remainders, kind="stable")[: total - shares.sum()]] += 1
    return shares


def _distinct(points: NDArray) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """The distinct rows and each row's place among them; several times faster than `np.unique`."""
    order = np.lexsort(points.T)
    ordered = points[order]
    is_new = np.append(True, (ordered[1:] != ordered[:-1]).any(axis=1))
    places = np.empty(len(points), np.int64)
    places[order] = np.cumsum(is_new) - 1
    return ordered[is_new], places


def _search_tree(points: NDArray) -> KDTree:
    """A tree that is quick to build, as it answers few queries."""
    return KDTree(points, leafsize=64, balanced_tree=False, compact_nodes=False)
