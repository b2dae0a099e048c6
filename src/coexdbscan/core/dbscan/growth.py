"""Clustering with gates: clusters grow one after another, as in Algorithm 1 of the paper.

Comments give the lines of its pseudocode, whose seed set S is `waiting` here. Core points are
known beforehand (lines 3 to 6), and an admit gate (line 17) judges a point as it leaves S. Expand
gates are from the paper's section 4.2.

A point leaves the `untried` set when a cluster reaches it, and searches pass over regions that
have none left. So without admit gates each point is found once, however many neighbours it has.

A cluster depends only on the earlier ones of its component, so threads take whole components. A
point's **turn** is its place among those that one thread has taken, and rises with its rank
within a component. Where one thread takes all, it is the rank.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.compile.intrinsics import floats_at, prefetch
from coexdbscan.core.compile.jit import in_chunks, kernel, room, step
from coexdbscan.core.constraints.rules import (
    COLUMN,
    FUNCTION,
    STATE,
    WIDTH,
    Rules,
    address,
    gates_open,
)
from coexdbscan.core.dbscan.components import components_of
from coexdbscan.core.dbscan.linking import NOISE, renumber
from coexdbscan.core.index.bits import Bits, bits_of, contains, first, insert, remove
from coexdbscan.core.index.search import ALL, neighbours, room_for_neighbours
from coexdbscan.core.index.walk import Index
from coexdbscan.core.summary import extend_summary, start_summary


class Gates(NamedTuple):
    rules: Rules  # with values by rank, or in a kernel by turn
    admits: int  # the rows before this one admit, and the rest expand
    state_size: int  # of the summaries of all rules


class _Growth(NamedTuple):
    """The state of one thread. All share `core`, `turn_of`, `labels` and `expanded`."""

    core: Bits
    untried: Bits  # unlabelled, and not yet reached by the growing cluster
    waiting: Bits  # by turn
    point_of: NDArray[np.int32]  # by turn
    turn_of: NDArray[np.int32]
    summaries: NDArray[np.float64]  # (2, size): of the cluster, and of it with one more point
    found: NDArray[np.int32]
    refused: NDArray[np.int32]
    seeds: NDArray[np.int32]  # receives each cluster's first point
    labels: NDArray[np.int32]
    expanded: NDArray[np.bool_]


@step
def _summarise(gates: Gates, growth: _Growth, before: int, after: int, turn: int) -> None:
    """Fill the summaries `after` with those `before` and the point, or if they are one, with it."""
    table = gates.rules.table
    for rule in range(len(table)):
        if table[rule, FUNCTION]:
            values = floats_at(address(gates.rules.values, turn) + 8 * table[rule, COLUMN])
            old = floats_at(address(growth.summaries, before) + 8 * table[rule, STATE])
            new = floats_at(address(growth.summaries, after) + 8 * table[rule, STATE])
            if before == after:
                start_summary(new, values, table[rule, WIDTH])
            elif table[rule, WIDTH] == 2:  # the usual case, which the compiler unrolls
                extend_summary(old, new, values, 2)
            else:
                extend_summary(old, new, values, table[rule, WIDTH])


@step
def _expand(index: Index, pairs: Rules, gates: Gates, growth: _Growth, point: int) -> int:
    """Set the point's untried neighbours waiting, and count them (lines 9, 13, 16 and 18)."""
    growth.expanded[np.uint64(point)] = True
    count = neighbours(index, pairs, point, growth.untried, growth.found, ALL)
    for k in range(count):
        other = growth.found[k]
        turn = growth.turn_of[np.uint64(other)]
        remove(growth.untried, other)
        insert(growth.waiting, turn)
        prefetch(address(gates.rules.values, turn))  # as turns jump about in memory
        prefetch(address(growth.point_of, turn))
        prefetch(address(index.grid.cell_of, other))
    return count


@step
def _take_next(growth: _Growth, last: int) -> int:
    """The waiting turn next above the last one taken, wrapping round to the lowest."""
    turns = len(growth.point_of)
    turn = first(growth.waiting, last, turns)
    if turn == turns:
        turn = first(growth.waiting, 0, turns)
    remove(growth.waiting, turn)
    return turn


@step
def _grow_cluster(
    index: Index, pairs: Rules, gates: Gates, growth: _Growth, turn: int, label: int
) -> None:
    """Grow from the seed of this turn. One call of `_expand` serves all, as each is inlined."""
    point = np.int64(growth.point_of[turn])
    remove(growth.untried, point)
    growth.labels[point] = label  # line 8
    _summarise(gates, growth, 0, 0, turn)
    expands = True  # a seed is not tested
    current = waiting = refused = 0  # the row of the cluster's summary, and two counts
    while True:
        if expands:
            waiting += _expand(index, pairs, gates, growth, point)
        if waiting == 0:
            break
        turn = _take_next(growth, turn)  # line 10
        point = growth.point_of[np.uint64(turn)]
        waiting -= 1

        _summarise(gates, growth, current, 1 - current, turn)
        before, after = address(growth.summaries, current), address(growth.summaries, 1 - current)
        if gates_open(gates.rules, 0, gates.admits, before, after, turn):  # line 17
            growth.labels[np.uint64(point)] = label  # lines 11 and 14
            current = 1 - current
            expands = contains(growth.core, point) and gates_open(  # line 15, and section 4.2
                gates.rules, gates.admits, len(gates.rules.table), before, after, turn
            )
        else:
            growth.refused[refused] = point
            refused += 1
            expands = False
    for k in range(refused):  # free for later clusters
        insert(growth.untried, growth.refused[k])


@kernel
def _grow(index: Index, pairs: Rules, gates: Gates, growth: _Growth, first_label: int) -> int:
    """Grow clusters from the seeds in turn, and count them."""
    for turn in range(len(growth.point_of)):
        growth.turn_of[np.uint64(growth.point_of[turn])] = turn
    clusters = 0
    for turn in range(len(growth.point_of)):  # line 1
        seed = growth.point_of[turn]
        if contains(growth.untried, seed) & contains(growth.core, seed):  # lines 2 and 4
            _grow_cluster(index, pairs, gates, growth, turn, first_label + clusters)
            growth.seeds[clusters] = seed
            clusters += 1  # line 7
    return clusters


def grow(
    index: Index, pairs: Rules, gates: Gates, core: Bits, eligible: NDArray[np.bool_], threads: int
) -> tuple[NDArray[np.int32], NDArray[np.bool_]]:
    """Grow clusters over the eligible points. Return labels, and who expanded, in index order."""
    count = len(index.rank)
    labels, expanded = np.full(count, NOISE, np.int32), np.zeros(count, np.bool_)
    point_of, turn_of = np.empty(count, np.int32), np.empty(count, np.int32)
    untried = bits_of(eligible)

    def invert(start: int, stop: int) -> None:
        point_of[index.rank[start:stop]] = np.arange(start, stop, dtype=np.int32)

    def grow_over(points: NDArray, values: NDArray, first_label: int) -> NDArray[np.int32]:
        """Return the seeds."""
        growth = _Growth(
            core=core,
            untried=Bits(*map(np.copy, untried)),
            waiting=bits_of(np.zeros(len(points), np.bool_)),
            point_of=points,
            turn_of=turn_of,
            summaries=np.zeros((4, gates.state_size))[1:3],  # in cache lines of their own
            found=room_for_neighbours(index),
            refused=room_for_neighbours(index),
            seeds=room_for_neighbours(index),
            labels=labels,
            expanded=expanded,
        )
        own_gates = gates._replace(rules=gates.rules._replace(values=values))
        return growth.seeds[: _grow(index, pairs, own_gates, growth, first_label)]

    in_chunks(invert, count, threads)
    components = components_of(index, core, threads) if threads > 1 else None
    if components is None:
        grow_over(point_of, gates.rules.values, 0)
        return labels, expanded

    def grow_components(start: int, stop: int) -> NDArray[np.int64]:
        """Take those that begin in this range. Return each cluster's label and seed's rank."""
        start, stop = components.starts[np.searchsorted(components.starts, [start, stop])]
        ranks = components.ranks[start:stop]
        seeds = grow_over(point_of.take(ranks), gates.rules.values.take(ranks, axis=0), start)
        return np.array([np.arange(start, start + len(seeds)), index.rank[seeds]])

    given, seed_rank = np.hstack(in_chunks(grow_components, count, threads))
    numbers = room(count + 1, np.int32)
    numbers[given[np.argsort(seed_rank)]] = np.arange(len(given))
    numbers[NOISE] = NOISE
    in_chunks(lambda *ends: renumber(labels, numbers, *ends), count, threads)
    return labels, expanded
