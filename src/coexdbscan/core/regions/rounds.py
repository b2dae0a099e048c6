"""One round of an agglomeration whose costs are worked out for all edges at once."""

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.compile.jit import kernel
from coexdbscan.core.regions.arrays import Edges
from coexdbscan.core.unionfind import find, union

_MOST_GROWTH = 1.25  # beyond which the costs of a group's edges are out of date


@kernel
def _join(edges: Edges, size: NDArray, grown: NDArray, parent: NDArray, most: int) -> None:
    for edge in range(len(edges.first)):
        first, second = edges.first[edge], edges.second[edge]
        a, b = find(parent, first), find(parent, second)
        is_stale = grown[a] > _MOST_GROWTH * size[first] or grown[b] > _MOST_GROWTH * size[second]
        if most and a != b and not is_stale:
            grown[union(parent, a, b)] = grown[a] + grown[b]
            most -= 1
    for item in range(len(parent)):
        parent[item] = parent[parent[item]]


def join_in_order(edges: Edges, size: NDArray, most: int = -1) -> NDArray[np.int32]:
    """Join the two ends of each edge in turn, unless one has grown much in this round.

    Make at most `most` joins, if that is given. Return each item's group, numbered from 0.
    """
    size = np.ascontiguousarray(size, np.float64)
    parent = np.arange(len(size), dtype=np.int32)
    _join(edges, size, size.copy(), parent, most)
    return (np.cumsum(parent == np.arange(len(parent)), dtype=np.int32) - 1)[parent]
