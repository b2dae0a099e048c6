"""Clustering with gates: clusters grow one after another, as in Algorithm 1 of the paper.

Comments give the lines of its pseudocode, whose seed set S is `waiting` here. Core points are
known beforehand (lines 3 to 6), and an admit gate (line 17) judges a point as it leaves S. Expand
gates are from the paper's section 4.2.

A point leaves the `untried` set when a cluster reaches it, and searches pass over regions that
have none left. So without admit gates each point is found once, however many neighbours it has.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.compile.intrinsics import floats_at, prefetch
from coexdbscan.core.compile.jit import kernel, step
from coexdbscan.core.constraints.rules import (
    COLUMN,
    FUNCTION,
    STATE,
    WIDTH,
    Rules,
    address,
    gates_open,
)
from coexdbscan.core.dbscan.linking import NOISE
from coexdbscan.core.index.bits import Bits, bits_of, contains, first, insert, remove
from coexdbscan.core.index.search import ALL, neighbours, room_for_neighbours
from coexdbscan.core.index.walk import Index
from coexdbscan.core.summary import extend_summary, start_summary


class Gates(NamedTuple):
    rules: Rules
    admits: int  # the rows before this one admit, and the rest expand
    summaries: NDArray[np.float64]  # (2, size): of the cluster, and of it with one more point


class _Growth(NamedTuple):
    core: Bits
    untried: Bits  # unlabelled, and not yet reached by the growing cluster
    waiting: Bits  # by rank
    point_of: NDArray[np.int32]  # by rank
    found: NDArray[np.int32]
    refused: NDArray[np.int32]
    labels: NDArray[np.int32]
    expanded: NDArray[np.bool_]


@step
def _summarise(gates: Gates, before: int, after: int, point: int) -> None:
    """Fill the summaries `after` with those `before` and the point, or if they are one, with it."""
    table = gates.rules.table
    for rule in range(len(table)):
        if table[rule, FUNCTION]:
            values = floats_at(address(gates.rules.values, point) + 8 * table[rule, COLUMN])
            old = floats_at(address(gates.summaries, before) + 8 * table[rule, STATE])
            new = floats_at(address(gates.summaries, after) + 8 * table[rule, STATE])
            if before == after:
                start_summary(new, values, table[rule, WIDTH])
            elif table[rule, WIDTH] == 2:  # the usual case, which the compiler unrolls
                extend_summary(old, new, values, 2)
            else:
                extend_summary(old, new, values, table[rule, WIDTH])


@step
def _prefetch_for(index: Index, gates: Gates, growth: _Growth, point: int) -> None:
    """Start fetching what a waiting point will need, since rank order jumps about in memory."""
    cell = np.uint64(index.grid.cell_of[np.uint64(point)])
    prefetch(address(index.grid.runs, index.grid.cell_runs[cell, 0]))
    prefetch(address(gates.rules.values, point))
    prefetch(address(growth.labels, point))
    prefetch(address(growth.point_of, index.rank[np.uint64(point)]))


@step
def _expand(index: Index, pairs: Rules, gates: Gates, growth: _Growth, point: int) -> int:
    """Set the point's untried neighbours waiting, and count them (lines 9, 13, 16 and 18)."""
    growth.expanded[point] = True
    count = neighbours(index, pairs, point, growth.untried, growth.found, ALL)
    for k in range(count):
        other = growth.found[k]
        remove(growth.untried, other)
        insert(growth.waiting, index.rank[np.uint64(other)])
        _prefetch_for(index, gates, growth, other)
    return count


@step
def _take_next(growth: _Growth, last: int) -> int:
    """The waiting rank next above the last one taken, wrapping round to the lowest."""
    ranks = len(growth.point_of)
    rank = first(growth.waiting, last, ranks)
    if rank == ranks:
        rank = first(growth.waiting, 0, ranks)
    remove(growth.waiting, rank)
    return rank


@step
def _grow_cluster(
    index: Index, pairs: Rules, gates: Gates, growth: _Growth, rank: int, label: int
) -> None:
    """Grow from the seed of this rank. One call of `_expand` serves all, as each is inlined."""
    point = np.int64(growth.point_of[rank])
    remove(growth.untried, point)
    growth.labels[point] = label  # line 8
    _summarise(gates, 0, 0, point)
    expands = True  # a seed is not tested
    current = waiting = refused = 0  # the row of the cluster's summary, and two counts
    while True:
        if expands:
            waiting += _expand(index, pairs, gates, growth, point)
        if waiting == 0:
            break
        rank = _take_next(growth, rank)  # line 10
        point = growth.point_of[rank]
        waiting -= 1

        _summarise(gates, current, 1 - current, point)
        before, after = address(gates.summaries, current), address(gates.summaries, 1 - current)
        if gates_open(gates.rules, 0, gates.admits, before, after, point):  # line 17
            growth.labels[point] = label  # lines 11 and 14
            current = 1 - current
            expands = contains(growth.core, point) and gates_open(  # line 15, and section 4.2
                gates.rules, gates.admits, len(gates.rules.table), before, after, point
            )
        else:
            growth.refused[refused] = point
            refused += 1
            expands = False
    for point in growth.refused[:refused]:  # free for later clusters
        insert(growth.untried, point)


@kernel
def _grow(index: Index, pairs: Rules, gates: Gates, growth: _Growth) -> None:
    for point in range(len(index.rank)):
        growth.point_of[np.uint64(index.rank[point])] = point
    label = 0
    for rank in range(len(index.rank)):  # line 1
        seed = growth.point_of[rank]
        if contains(growth.untried, seed) & contains(growth.core, seed):  # lines 2 and 4
            _grow_cluster(index, pairs, gates, growth, rank, label)
            label += 1  # line 7


def grow(
    index: Index, pairs: Rules, gates: Gates, core: Bits, eligible: NDArray[np.bool_]
) -> tuple[NDArray[np.int32], NDArray[np.bool_]]:
    """Grow clusters over the eligible points. Return labels, and who expanded, in index order."""
    count = len(index.rank)
    growth = _Growth(
        core=core,
        untried=bits_of(eligible),
        waiting=bits_of(np.zeros(count, np.bool_)),
        point_of=np.empty(count, np.int32),
        found=room_for_neighbours(index),
        refused=room_for_neighbours(index),
        labels=np.full(count, NOISE, np.int32),
        expanded=np.zeros(count, np.bool_),
    )
    _grow(index, pairs, gates, growth)
    return growth.labels, growth.expanded
