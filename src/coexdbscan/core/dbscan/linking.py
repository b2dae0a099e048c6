"""Clustering without gates: a union-find joins neighbouring core points.

Each point looks only at the points before it, and passes over nodes whose core points are already
in its set. A clique acts as one point, so dense regions cost time by the cell, not by the pair.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.compile.intrinsics import LANES, differing, lowest_bit
from coexdbscan.core.compile.jit import in_chunks, kernel, room, step
from coexdbscan.core.constraints.rules import Rules
from coexdbscan.core.index.bits import Bits, contains, first, members
from coexdbscan.core.index.forest import NO_NODE, SKIP, START, STOP, is_leaf
from coexdbscan.core.index.search import (
    ALL,
    Search,
    allowed,
    neighbours,
    room_for_neighbours,
    search_tree,
)
from coexdbscan.core.index.space import box_misses, point_misses, within
from coexdbscan.core.index.walk import Index, walks
from coexdbscan.core.unionfind import find, union

NOISE = -1
_SMALL_CLIQUE = 4  # up to this size, linking the points one by one is quicker


class _Sets(NamedTuple):
    core: Bits
    pairs: Rules
    parent: NDArray[np.int32]  # with room after it for lanes to overrun
    united: NDArray[np.bool_]  # per node: all its core points are known to be in one set


class _Linker(NamedTuple):
    point: int
    clique: int  # or NO_NODE, if the point acts for itself
    sets: _Sets
    enough: int
    stop: int


@step
def _set_of(index: Index, sets: _Sets, node: int) -> int:
    """The set of a node's first core point, or NOISE if it has none."""
    nodes = index.forest.nodes
    stop = nodes[np.uint64(node), STOP]
    member = first(sets.core, nodes[np.uint64(node), START], stop)
    return NOISE if member == stop else find(sets.parent, member)


@step
def _has_united(index: Index, sets: _Sets, node: int, root: int) -> bool:
    """Whether all core points of a node have come to be in the set `root`."""
    nodes = index.forest.nodes
    if is_leaf(index.forest, node):
        for point in range(nodes[node, START], nodes[node, STOP]):
            if contains(sets.core, point) and find(sets.parent, point) != root:
                return False
        return True
    for child in (node + 1, np.int64(nodes[node + 1, SKIP])):
        its_root = _set_of(index, sets, child)
        if its_root != NOISE and not (sets.united[child] and its_root == root):
            return False
    return True


@step
def _has_nothing_new(index: Index, linker: _Linker, node: int) -> bool:
    sets, boxes = linker.sets, index.forest.boxes
    root = _set_of(index, sets, node)
    if root == NOISE:
        return True
    ours = root == find(sets.parent, linker.point)
    if ours and sets.united[np.uint64(node)]:
        return True
    if linker.clique == NO_NODE:
        if point_misses(index.space, linker.point, boxes, node):
            return True
    elif box_misses(index.space, boxes, linker.clique, node):
        return True
    if ours and _has_united(index, sets, node, root):
        sets.united[node] = True
        return True
    return False


@step
def _reaches_clique(index: Index, linker: _Linker, other: int) -> bool:
    sets = linker.sets
    search = Search(other, sets.core, sets.pairs, sets.parent[:0], 1, ALL)
    return search_tree(index, search, linker.clique, 0) > 0


@step
def _link(index: Index, linker: _Linker, start: int, stop: int, total: int) -> int:
    parent = linker.sets.parent
    root = find(parent, linker.point)
    while start < stop:
        parents = np.int64(parent.ctypes.data) + 4 * start
        strangers = members(linker.sets.core, start, stop) & differing(parents, root)
        if strangers:
            close = within(index.space, linker.point, start)
            if linker.clique == NO_NODE:
                strangers = allowed(
                    index, linker.sets.pairs, linker.point, start, strangers & close
                )
            while strangers:
                lane = lowest_bit(strangers & close if strangers & close else strangers)
                other = start + lane
                strangers ^= 1 << lane
                if find(parent, other) == root:
                    if other != root:
                        parent[np.uint64(other)] = root
                elif close >> lane & 1 or _reaches_clique(index, linker, other):
                    root = union(parent, root, other)
                    strangers &= differing(parents, root)
        start += LANES
    return total


_, _link_around = walks(_has_nothing_new, _link)


@kernel
def _unite_cliques(index: Index, sets: _Sets, start: int, stop: int) -> None:
    nodes, clique, leader = index.forest.nodes, NO_NODE, 0
    for point in range(np.uint64(start), np.uint64(stop)):
        if index.forest.clique_of[point] != clique and len(sets.pairs.table) == 0:
            clique = index.forest.clique_of[point]
            if clique != NO_NODE:
                leader = first(sets.core, nodes[clique, START], nodes[clique, STOP])
        led = (clique != NO_NODE) & contains(sets.core, np.int64(point))
        sets.parent[point] = leader if led else np.int64(point)


@kernel
def _link_points(index: Index, sets: _Sets, start: int, stop: int) -> None:
    nodes = index.forest.nodes
    point = first(sets.core, start, stop)
    while point < stop:
        clique = index.forest.clique_of[point] if len(sets.pairs.table) == 0 else NO_NODE
        below, after = point, point + 1
        if clique != NO_NODE:
            below, end = nodes[clique, START], nodes[clique, STOP]
            if end - below <= _SMALL_CLIQUE:
                clique = NO_NODE
            else:
                after = end
        if clique == NO_NODE or first(sets.core, below, after) == point:
            _link_around(index, _Linker(point, clique, sets, ALL, below))
        point = first(sets.core, min(after, stop), stop)


@kernel
def _number_sets(rank: NDArray, sets: _Sets, labels: NDArray, first_rank: NDArray) -> int:
    """Label core points by their set, in index order, and find each set's lowest rank."""
    count = 0
    for point in range(len(rank)):
        parent = np.uint64(sets.parent[point])
        if not contains(sets.core, point):
            labels[point] = NOISE
        elif parent == point:
            labels[point], first_rank[count] = count, rank[point]
            count += 1
        else:
            label = labels[point] = labels[parent]
            if rank[point] < first_rank[np.uint64(label)]:
                first_rank[np.uint64(label)] = rank[point]
    return count


@kernel
def _renumber(labels: NDArray, numbers: NDArray, start: int, stop: int) -> None:
    for point in range(np.uint64(start), np.uint64(stop)):
        labels[point] = numbers[labels[point]]


@kernel
def label_borders(
    index: Index, pairs: Rules, core: Bits, labels: NDArray, found: NDArray, start: int, stop: int
) -> None:
    """Give each point that is not core the lowest label among its core neighbours."""
    for point in range(start, stop):
        if not contains(core, point):
            lowest = ALL
            for k in range(neighbours(index, pairs, point, core, found, ALL)):
                lowest = min(lowest, labels[np.uint64(found[k])])
            labels[point] = NOISE if lowest == ALL else lowest


def link_core_points(index: Index, pairs: Rules, core: Bits, threads: int) -> NDArray[np.int32]:
    """Labels in index order: connected core points, numbered by lowest rank, and NOISE."""
    count, tight = len(index.rank), index.forest.tight
    united = np.zeros(len(tight), np.bool_) if len(pairs.table) else tight.copy()
    sets = _Sets(core, pairs, np.empty(count + LANES, np.int32)[:count], united)
    in_chunks(lambda *ends: _unite_cliques(index, sets, *ends), count, threads)
    in_chunks(lambda *ends: _link_points(index, sets, *ends), count, threads)

    labels, first_rank = sets.parent, room(count, np.int32)  # parents are read before written
    clusters = _number_sets(index.rank, sets, labels, first_rank)
    numbers = np.full(clusters + 1, NOISE, np.int32)
    numbers[np.argsort(first_rank[:clusters])] = np.arange(clusters)
    in_chunks(lambda *ends: _renumber(labels, numbers, *ends), count, threads)
    return labels


def link(index: Index, pairs: Rules, core: Bits, threads: int) -> NDArray[np.int32]:
    """DBSCAN's labels, in index order."""
    labels = link_core_points(index, pairs, core, threads)
    in_chunks(
        lambda *ends: label_borders(index, pairs, core, labels, room_for_neighbours(index), *ends),
        len(labels),
        threads,
    )
    return labels
