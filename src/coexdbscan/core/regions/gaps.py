"""Regions that do not touch, yet are neighbours: they come within eps of each other."""

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from coexdbscan.core.compile.jit import kernel, room, step
from coexdbscan.core.index.kdtree import ROOT, Tree, to_box, to_wall
from coexdbscan.core.regions.arrays import Edges, pack
from coexdbscan.core.regions.seeds import Seeds
from coexdbscan.core.unionfind import find, union

_MOST_LEAVES = 64  # around a seed, which bounds the work where eps spans thousands of patches
_MOST_PER_SEED = 32  # on average


@kernel
def _find_sole_regions(tree: Tree, region: NDArray, sole: NDArray) -> None:
    """The region that all of a node's seeds are in, or -1."""
    for index in range(len(sole) - 1, 0, -1):
        node = tree.nodes[index]
        if node.left:
            sole[index] = sole[node.left] if sole[node.left] == sole[node.left + 1] else -1
        elif node.stop:
            sole[index] = region[node.start]
            for slot in range(node.start, node.stop):
                sole[index] = sole[index] if region[slot] == sole[index] else -1


@step
def _squared_distance(tree: Tree, query: NDArray, slot: int) -> float:
    total = 0.0
    for axis in range(len(tree.axes)):
        total += (tree.points[slot, axis] - query[axis]) ** 2
    return total


@step
def _enclosing(tree: Tree, query: NDArray, reach: float, near: int) -> np.uint64:
    """The lowest node above `near` whose cell holds a ball."""
    index = uint64(near)
    while to_wall(tree, query, index) <= reach:
        index = uint64(tree.nodes[index].parent)
    return index


@kernel
def _list_near(
    tree: Tree,
    by_region: NDArray,
    region: NDArray,
    sole: NDArray,
    radius: NDArray,
    eps: float,
    listed_for: NDArray,
    pairs: NDArray,
) -> int:
    """Each pair of patches is seen from the one with the larger radius."""
    count, home = 0, uint64(ROOT)
    for done in range(len(by_region)):
        seed = by_region[done] & 0xFFFFFFFF
        query, own, reach = tree.points[seed], region[seed], eps + 2 * radius[seed]
        tree.stack[0], waiting, leaves = _enclosing(tree, query, reach, home), 1, 0
        home = uint64(tree.stack[0])
        while waiting and leaves < _MOST_LEAVES:
            waiting -= 1
            index = uint64(tree.stack[waiting])
            node = tree.nodes[index]
            if sole[index] == own or to_box(tree, query, index) > reach**2:
                continue
            if node.left:
                nearer = node.left + uint64(query[node.axis] >= node.pivot)
                tree.stack[waiting], tree.stack[waiting + 1] = nearer ^ uint64(1), nearer
                waiting += 2
                continue
            home = home if leaves else index
            leaves += 1
            for slot in range(uint64(node.start), uint64(node.stop)):
                other = region[slot]
                if other == own or listed_for[other] == own or count > done * _MOST_PER_SEED + 31:
                    continue
                if _squared_distance(tree, query, slot) <= (eps + radius[seed] + radius[slot]) ** 2:
                    listed_for[other] = own
                    pairs[0, count], pairs[1, count] = own, other
                    count += 1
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
    sole = np.empty(len(seeds.tree.nodes), np.int32)
    _find_sole_regions(seeds.tree, region, sole)
    found = _list_near(seeds.tree, by_region, region, sole, radius, eps, listed_for, pairs)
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
