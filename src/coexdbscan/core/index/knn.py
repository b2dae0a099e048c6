"""The k nearest points of a k-d tree, for many queries.

A search starts where the last one ended, so queries that follow each other in space are quickest.
"""

from typing import NamedTuple

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from coexdbscan.core.compile.jit import in_chunks, kernel, step
from coexdbscan.core.index.kdtree import ROOT, Tree, to_box, to_wall

NOWHERE = -1
_DEEPEST = 4096


class Nearest(NamedTuple):
    """One row for each query, nearest first. Ties go to the lowest row of the tree's input."""

    slot: NDArray[np.int32]  # (n, k), a place in `tree.points`, or NOWHERE
    squared: NDArray[np.float64]  # (n, k) distances


class Walk(NamedTuple):
    """How far `next_leaf` has come."""

    searched: int | np.uint64  # the node whose subtree is done once no branch waits
    waiting: int  # branches on the stack
    leaf: int | np.uint64  # the leaf to scan now, or 0 at the end


def walk_stack() -> NDArray[np.uint32]:
    return np.empty(_DEEPEST, np.uint32)


@step
def first_leaf(tree: Tree, query: NDArray, near: int) -> Walk:
    """Start a walk in the leaf whose cell holds the query. `near` is any node."""
    index = uint64(near)
    while to_wall(tree, query, index) < 0:
        index = uint64(tree.nodes[index].parent)
    while tree.nodes[index].left:
        node = tree.nodes[index]
        index = node.left + uint64(query[node.axis] >= node.pivot)
    return Walk(index, 0, index)


@step
def next_leaf(tree: Tree, query: NDArray, squared: float, stack: NDArray, walk: Walk) -> Walk:
    """Go outwards to another leaf that may have a point within a squared distance."""
    searched, waiting = walk.searched, walk.waiting
    while True:
        if waiting:
            waiting -= 1
            index = uint64(stack[waiting])
        elif to_wall(tree, query, searched) ** 2 > squared:
            return Walk(searched, 0, uint64(0))
        else:
            index = searched ^ uint64(1)
            searched = uint64(tree.nodes[searched].parent)
        while to_box(tree, query, index) <= squared:
            node = tree.nodes[index]
            if not node.left:
                return Walk(searched, waiting, index)
            index = node.left + uint64(query[node.axis] >= node.pivot)
            stack[waiting] = index ^ uint64(1)
            waiting += 1


@step
def squared_distance(tree: Tree, query: NDArray, slot: int) -> float:
    total = 0.0
    for axis in range(len(tree.axes)):
        total += (tree.points[slot, axis] - query[axis]) ** 2
    return total


@step
def _insert(tree: Tree, slots: NDArray, distances: NDArray, slot: int, squared: float) -> None:
    place = len(slots)
    while place > 0:
        held, rival = distances[place - 1], slots[place - 1]
        if held < squared:
            break
        if held == squared and rival != NOWHERE and tree.rows[rival] < tree.rows[slot]:
            break
        if place < len(slots):
            distances[place], slots[place] = held, rival
        place -= 1
    if place < len(slots):
        distances[place], slots[place] = squared, slot


@kernel
def _search(
    tree: Tree,
    queries: NDArray,
    limit: float,
    found: Nearest,
    stack: NDArray,
    start: int,
    stop: int,
) -> None:
    last, home = found.slot.shape[1] - 1, uint64(ROOT)
    for row in range(start, stop):
        query, slots, distances = queries[row], found.slot[row], found.squared[row]
        # The last query's answers bound this one's, which spares most insertions.
        bound = limit
        if row > start and found.slot[row - 1, last] != NOWHERE:
            bound = 0.0
            for slot in found.slot[row - 1]:
                bound = max(bound, squared_distance(tree, query, uint64(slot)))
        for place in range(last + 1):
            slots[place], distances[place] = NOWHERE, min(bound, limit)

        walk = first_leaf(tree, query, home)
        home = walk.leaf
        while walk.leaf:
            leaf = tree.nodes[walk.leaf]
            for slot in range(uint64(leaf.start), uint64(leaf.stop)):
                squared = squared_distance(tree, query, slot)
                if squared <= distances[last]:
                    _insert(tree, slots, distances, np.int64(slot), squared)
            walk = next_leaf(tree, query, distances[last], stack, walk)


def k_nearest(tree: Tree, queries: NDArray, k: int, within: float, threads: int = 1) -> Nearest:
    """The k nearest points that are at most `within` from each of the queries, shape (n, d)."""
    found = Nearest(np.empty((len(queries), k), np.int32), np.empty((len(queries), k)))

    def search(start: int, stop: int) -> None:
        _search(tree, queries, within * within, found, walk_stack(), start, stop)

    in_chunks(search, len(queries), threads)
    return found
