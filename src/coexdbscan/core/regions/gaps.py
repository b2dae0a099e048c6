"""Regions that do not touch, yet are neighbours: they come within eps of each other."""

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from coexdbscan.core.compile.jit import kernel, room
from coexdbscan.core.index.kdtree import Tree
from coexdbscan.core.index.knn import first_leaf, next_leaf, squared_distance, walk_stack
from coexdbscan.core.regions.arrays import Edges, pack
from coexdbscan.core.regions.seeds import Seeds
from coexdbscan.core.unionfind import find, union

_MOST_LEAVES = 64  # around a seed, which bounds the work where eps spans thousands of patches
_MOST_PER_SEED = 32  # on average


@kernel
def _list_near(
    tree: Tree,
    by_region: NDArray,
    region: NDArray,
    radius: NDArray,
    eps: float,
    listed_for: NDArray,
    stack: NDArray,
    pairs: NDArray,
) -> int:
    """Each pair of patches is seen from the one with the larger radius."""
    count = 0
    for done in range(len(by_region)):
        seed = by_region[done] & 0xFFFFFFFF
        query, own = tree.points[seed], region[seed]
        walk, leaves = first_leaf(tree, query, 1), 0
        while walk.leaf and leaves < _MOST_LEAVES:
            leaf = tree.nodes[walk.leaf]
            for slot in range(uint64(leaf.start), uint64(leaf.stop)):
                other = region[slot]
                if other == own or listed_for[other] == own or count > done * _MOST_PER_SEED + 31:
                    continue
                if squared_distance(tree, query, slot) <= (eps + radius[seed] + radius[slot]) ** 2:
                    listed_for[other] = own
                    pairs[0, count], pairs[1, count] = own, other
                    count += 1
            walk = next_leaf(tree, query, (eps + 2 * radius[seed]) ** 2, stack, walk)
            leaves += 1
    return count


@kernel
def _keep_bridges(parent: NDArray, edges: Edges, needed: NDArray) -> None:
    for edge in range(len(needed)):
        a, b = find(parent, edges.first[edge]), find(parent, edges.second[edge])
        needed[edge] = a != b
        union(parent, a, b)


def across_gaps(
    seeds: Seeds, region: NDArray[np.int32], radius: NDArray, eps: float, known: Edges, count: int
) -> Edges:
    """Edges between regions, given each patch's. With those `known`, they connect each cluster.

    `radius` is how far each patch reaches from its seed, and `count` bounds the regions' numbers.
    """
    by_region = np.sort(pack(region, np.arange(len(region))))
    pairs = room((2, _MOST_PER_SEED * len(region) + 1), np.int32)
    listed_for = np.full(count, -1, np.int32)
    found = _list_near(seeds.tree, by_region, region, radius, eps, listed_for, walk_stack(), pairs)
    near = Edges.unlinked(*pairs[:, :found])

    # Seeds that follow each other in the tree are mostly close, and a cluster's are all in a row.
    cluster = seeds.cluster
    order = np.argsort(cluster, kind="stable")
    a, b = order[:-1], order[1:]
    steps = np.flatnonzero((cluster[a] == cluster[b]) & (region[a] != region[b]))
    a, b = a[steps], b[steps]
    lengths = np.square(seeds.tree.points[a] - seeds.tree.points[b]).sum(axis=1)
    bridges = Edges.unlinked(region[a], region[b]).take(np.argsort(lengths, kind="stable"))

    candidates = Edges.joined(known, near, bridges)
    needed = np.empty(len(candidates.first), np.bool_)
    _keep_bridges(np.arange(count, dtype=np.int32), candidates, needed)
    return Edges.joined(near, bridges.take(needed[len(needed) - len(steps) :]))
