"""A start for `n_clusters` that does not hang on which join happened to come first.

A smooth field can be cut in many ways that fit about equally well, and one greedy merge picks among
them by chance. So the pieces are merged several times, each time with other weights from place to
place. Adjacent pieces are then joined by how often they ended up together (evidence accumulation
with average linkage; Fred and Jain, 2005).
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.regions.arrays import Edges, sum_rows
from coexdbscan.core.regions.rounds import join_in_order

_SEARCHES = 24
_WAVES = 6
_LOG_WEIGHT_SPREAD = 0.7
_CLOSEST_SHARE = 0.2  # of the adjacent groups, which join in one round


def varied_weights(places: NDArray, regions: int) -> Iterator[NDArray[np.float64]]:
    """For each search, weights for places (m, d) that vary over about a region's width."""
    random, centred = np.random.default_rng(0), places - places.mean(axis=0)
    width = np.sqrt(np.square(centred).sum(axis=1).mean() / regions) or 1.0
    for _ in range(_SEARCHES):
        wavenumbers = random.normal(0, 1 / width, (places.shape[1], _WAVES))
        waves = np.cos(centred @ wavenumbers + random.uniform(0, 2 * np.pi, _WAVES))
        yield np.exp(_LOG_WEIGHT_SPREAD * np.sqrt(2 / _WAVES) * waves.sum(axis=1))


def agreed_groups(labels: NDArray, size: NDArray, edges: Edges, wanted: int) -> NDArray[np.int32]:
    """Each piece's group, of about `wanted`. `labels` has shape (searches, pieces)."""
    from scipy.sparse import csr_array

    searches, count = labels.shape
    distinct_labels = (labels + count * np.arange(searches)[:, None]).ravel()
    _, column = np.unique(distinct_labels, return_inverse=True)
    group, size = np.arange(count, dtype=np.int32), size.astype(np.float64)
    edges = edges.distinct()
    while (groups := group.max() + 1) > wanted and len(edges.first):
        group_size = sum_rows(group, size, groups)
        share = np.tile(size / group_size[group], searches)
        # A row for each group: its share in each region of each search.
        shares = csr_array((share, (np.tile(group, searches), column)))
        together = np.round(shares[edges.first].multiply(shares[edges.second]).sum(axis=1), 9)
        if not together.any():
            break
        closest = np.quantile(together[together > 0], 1 - _CLOSEST_SHARE)
        chosen = np.flatnonzero(together >= closest)
        chosen = chosen[np.argsort(-together[chosen], kind="stable")]
        joined = join_in_order(edges.take(chosen), group_size, groups - wanted)
        group, edges = joined[group], edges.renamed(joined).distinct()
    return group
