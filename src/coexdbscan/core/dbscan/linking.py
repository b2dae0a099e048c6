"""Clustering without gates: a union-find joins neighbouring core points.

Points look only at the points before them, and pass over those that are already in their set. The
connected points of a group look together, so dense regions cost time by the group, not by the pair.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.compile.intrinsics import LANES, lowest_bit
from coexdbscan.core.compile.jit import in_chunks, kernel, room, step
from coexdbscan.core.constraints.rules import Rules
from coexdbscan.core.index.bits import Bits, contains, first, members
from coexdbscan.core.index.forest import NO_NODE, SKIP, START, STOP, is_leaf
from coexdbscan.core.index.groups import clique_at, group_end, unlike
from coexdbscan.core.index.search import ALL, allowed
from coexdbscan.core.index.space import near_box, within
from coexdbscan.core.index.walk import Index, walks
from coexdbscan.core.unionfind import find, union

NOISE = -1


class _Sets(NamedTuple):
    core: Bits
    pairs: Rules
    parent: NDArray[np.int32]  # with room after it for lanes to overrun
    united: NDArray[np.bool_]  # per node: all its core points are known to be in one set


class _Linker(NamedTuple):
    """Points of a group that are in one set."""

    point: int  # the group's first
    points: int  # as bits
    leader: int  # one of them
    sets: _Sets
    met_strangers: NDArray[np.bool_]  # (1,), set on passing over points that may be of another set
    enough: int
    stop: int


@step
def _without_set(parent: NDArray, start: int, points: int, root: int) -> int:
    """Drop points of the set `root`, until the lowest that is left is in another."""
    while points:
        above = parent[np.uint64(start + lowest_bit(points))]
        if find(parent, above) != root:
            break
        points &= (points - 1) & unlike(parent, start, above)
    return points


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
        stop = nodes[node, STOP]
        for start in range(nodes[node, START], stop, LANES):
            if _without_set(sets.parent, start, members(sets.core, start, stop), root):
                return False
        return True
    for child in (node + 1, np.int64(nodes[node + 1, SKIP])):
        its_root = _set_of(index, sets, child)
        if its_root != NOISE and not (sets.united[child] and its_root == root):
            return False
    return True


@step
def _may_link(index: Index, linker: _Linker, node: int) -> int:
    sets = linker.sets
    root = _set_of(index, sets, node)
    if root == NOISE:
        return 0
    ours = root == find(sets.parent, linker.leader)
    if ours and sets.united[np.uint64(node)]:
        return 0
    near = near_box(index.space, linker.point, linker.points, index.forest.boxes, node)
    if ours and _has_united(index, sets, node, root):
        sets.united[node] = True
        return 0
    linker.met_strangers[0] |= near == 0
    return near


@step
def _link(index: Index, linker: _Linker, near: int, start: int, stop: int, total: int) -> int:
    sets, parent = linker.sets, linker.sets.parent
    root = find(parent, linker.leader)
    while start < stop:
        strangers = members(sets.core, start, stop) & unlike(parent, start, root)
        strangers = _without_set(parent, start, strangers, root)
        waiting = linker.points & near
        while strangers and waiting:
            point = linker.point + lowest_bit(waiting)
            waiting &= waiting - 1
            close = strangers & within(index.space, point, start)
            close = allowed(index, sets.pairs, point, start, close)
            while close:
                above = parent[np.uint64(start + lowest_bit(close))]
                root = union(parent, root, above)
                strangers &= unlike(parent, start, above)
                strangers = _without_set(parent, start, strangers, root)
                close &= (close - 1) & strangers
        linker.met_strangers[0] |= strangers != 0
        start += LANES
    return total


_link_around = walks(_may_link, _link)


@step
def _adopt(parent: NDArray, start: int, points: int, leader: int) -> None:
    """Make `leader` the parent of points that no other thread can take for roots."""
    while points:
        parent[np.uint64(start + lowest_bit(points))] = leader
        points &= points - 1


@step
def _unite_group(index: Index, sets: _Sets, start: int, stop: int) -> None:
    """Make the lowest of each connected part of a group the parent of the others."""
    unreached = members(sets.core, start, stop)
    waiting = leader = 0
    while unreached:
        if not waiting:
            waiting = unreached & -unreached
            unreached ^= waiting
            leader = start + lowest_bit(waiting)
            continue
        point = start + lowest_bit(waiting)
        waiting &= waiting - 1
        close = unreached & within(index.space, point, start)
        close = allowed(index, sets.pairs, point, start, close)
        unreached ^= close
        waiting |= close
        _adopt(sets.parent, start, close, leader)


@kernel
def _unite_groups(index: Index, sets: _Sets, start: int, stop: int) -> None:
    """Start the sets, as the cliques and the connected parts of the other groups."""
    nodes = index.forest.nodes
    for point in range(np.uint64(start), np.uint64(stop)):
        sets.parent[point] = point
    start = first(sets.core, start, stop)
    while start < stop:
        clique = clique_at(index, sets.pairs, start)
        if clique == NO_NODE:
            end = group_end(index, start, stop)
            _unite_group(index, sets, start, end)
        else:
            end = min(nodes[clique, STOP], stop)
            sets.parent[start:end] = first(sets.core, nodes[clique, START], end)
        start = first(sets.core, end, stop)


@kernel
def _link_groups(index: Index, sets: _Sets, met_strangers: NDArray, start: int, stop: int) -> None:
    """The groups are those of `_unite_groups`, which must have had the same range."""
    start = first(sets.core, start, stop)
    while start < stop:
        end = group_end(index, start, stop)
        met_strangers[0] = False
        waiting = members(sets.core, start, end)
        while waiting:
            leader = start + lowest_bit(waiting)
            followers = waiting & (waiting - 1) & ~unlike(sets.parent, start, sets.parent[leader])
            points = followers | 1 << (leader - start)
            linker = _Linker(start, points, leader, sets, met_strangers, ALL, start)
            _link_around(index, linker)
            # With the root as their parent, later searches drop them without a `find`.
            _adopt(sets.parent, start, followers, find(sets.parent, leader))
            waiting &= ~points
        clique = clique_at(index, sets.pairs, start)
        if clique != NO_NODE and not met_strangers[0]:  # the rest of it can find nothing new
            end = min(index.forest.nodes[clique, STOP], stop)
        start = first(sets.core, end, stop)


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
def renumber(labels: NDArray, numbers: NDArray, start: int, stop: int) -> None:
    for point in range(np.uint64(start), np.uint64(stop)):
        labels[point] = numbers[labels[point]]


def link_core_points(index: Index, pairs: Rules, core: Bits, threads: int) -> NDArray[np.int32]:
    """Labels in index order: connected core points, numbered by lowest rank, and NOISE."""
    count, tight = len(index.rank), index.forest.tight
    united = np.zeros(len(tight), np.bool_) if len(pairs.table) else tight.copy()
    sets = _Sets(core, pairs, np.empty(count + LANES, np.int32)[:count], united)
    in_chunks(lambda *ends: _unite_groups(index, sets, *ends), count, threads)
    in_chunks(lambda *ends: _link_groups(index, sets, np.empty(1, np.bool_), *ends), count, threads)

    labels, first_rank = sets.parent, room(count, np.int32)  # parents are read before written
    clusters = _number_sets(index.rank, sets, labels, first_rank)
    numbers = np.full(clusters + 1, NOISE, np.int32)
    numbers[np.argsort(first_rank[:clusters])] = np.arange(clusters)
    in_chunks(lambda *ends: renumber(labels, numbers, *ends), count, threads)
    return labels
