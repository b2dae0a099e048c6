"""Which points are core."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.compile.intrinsics import LANES, count_bits, lowest_bit
from coexdbscan.core.compile.jit import kernel, step
from coexdbscan.core.constraints.rules import FUNCTION, Rules, address, run
from coexdbscan.core.index.bits import Bits, contains, lanes_of
from coexdbscan.core.index.forest import NO_NODE, START, STOP
from coexdbscan.core.index.groups import clique_at, group_end
from coexdbscan.core.index.search import ALL, allowed, neighbours
from coexdbscan.core.index.space import (
    near_box,
    positions_from,
    reduced_distance,
    within,
    within_positions,
)
from coexdbscan.core.index.walk import Index, walks


class _Count(NamedTuple):
    """A group that counts its neighbours. The total of its walk has a bit for each core point."""

    point: int
    pairs: Rules
    lacking: NDArray[np.int64]  # (LANES,), the neighbours that each point has yet to find
    enough: int  # a bit for each point
    stop: int


@step
def _near_node(index: Index, count: _Count, node: int) -> int:
    return near_box(index.space, count.point, count.enough, index.forest.boxes, node)


@step
def _credit(count: _Count, lane: int, close: int) -> int:
    """Count a point's `close` neighbours, and return its bit if it is now core."""
    count.lacking[np.uint64(lane)] -= count_bits(close)
    return (count.lacking[np.uint64(lane)] <= 0) << lane


@step
def _count(index: Index, count: _Count, near: int, start: int, stop: int, core: int) -> int:
    space = index.space
    near &= count.enough
    while start < stop and near & ~core:
        waiting, lanes = near & ~core, lanes_of(start, stop)
        if 2 <= space.plain_dims <= 3 and len(count.pairs.table) == 0:  # the usual case
            positions = positions_from(space, start)
            while waiting:
                lane = lowest_bit(waiting)
                waiting &= waiting - 1
                close = lanes & within_positions(space, count.point + lane, positions)
                core |= _credit(count, lane, close)
        while waiting:
            lane = lowest_bit(waiting)
            waiting &= waiting - 1
            point = count.point + lane
            close = lanes & within(space, point, start)
            core |= _credit(count, lane, allowed(index, count.pairs, point, start, close))
        start += LANES
    return core


_count_around = walks(_near_node, _count)


@kernel
def core_by_count(
    index: Index,
    pairs: Rules,
    min_samples: int,
    core: NDArray,
    lacking: NDArray,
    start: int,
    stop: int,
) -> None:
    """Mark the points with at least `min_samples` neighbours. A large clique needs no search."""
    nodes = index.forest.nodes
    while start < stop:
        clique = clique_at(index, pairs, start)
        if clique != NO_NODE and nodes[clique, STOP] - nodes[clique, START] >= min_samples:
            end = min(nodes[clique, STOP], stop)
            core[start:end] = True
        else:
            end = group_end(index, start, stop)
            for lane in range(LANES):
                lacking[lane] = min_samples
            found = _count_around(index, _Count(start, pairs, lacking, lanes_of(start, end), ALL))
            for lane in range(end - start):
                core[np.uint64(start + lane)] = found >> lane & 1
        start = end


@step
def _total(weights: NDArray, points: NDArray) -> float:
    """A sum that carries its rounding errors along, so that the order of terms does not matter."""
    total = lost = 0.0
    for point in points:
        rounded = total + weights[point]
        kept = rounded - total
        lost += (total - (rounded - kept)) + (weights[point] - kept)
        total = rounded
    return total + lost


@kernel
def core_by_weight(
    index: Index,
    pairs: Rules,
    weighted: Bits,
    weights: NDArray,
    min_weight: float,
    negative: float,
    core: NDArray,
    found: NDArray,
    start: int,
    stop: int,
) -> None:
    """Mark the points whose neighbours weigh at least `min_weight`.

    It looks at a few neighbours, and then at more, until not even all the `negative` weight that
    there is could change the answer.
    """
    for point in range(start, stop):
        wanted = int(min(min_weight, len(found)))
        while True:
            count = neighbours(index, pairs, point, weighted, found, wanted)
            total = _total(weights, found[:count])
            core[point] = total >= min_weight
            if total + negative >= min_weight or count < wanted:
                break
            wanted *= 4


@kernel
def core_by_predicate(
    index: Index,
    pairs: Rules,
    everyone: Bits,
    predicate: Rules,
    core: NDArray,
    rows: NDArray,
    ranks: NDArray,
    found: NDArray,
    start: int,
    stop: int,
) -> None:
    """Mark the points that a core predicate accepts. `rows` and `ranks` are work space."""
    values, function = predicate.values, predicate.table[0, FUNCTION]
    for point in range(start, stop):
        count = neighbours(index, pairs, point, everyone, found, ALL)
        for k in range(count):
            ranks[k] = index.rank[found[k]]
            for dim in range(values.shape[1]):
                rows[k, dim] = values[found[k], dim]
        own = address(values, point)
        core[point] = run(predicate, 0, function, own, address(rows, 0), address(ranks, 0), count)


@step
def _comes_first(index: Index, pairs: Rules, point: int, other: int) -> bool:
    """By position, and then by what the pair constraints compare. Rank has no say."""
    for values in index.space.coordinates:
        if values[point] != values[other]:
            return values[point] < values[other]
    for column in range(pairs.values.shape[1]):
        if pairs.values[point, column] != pairs.values[other, column]:
            return pairs.values[point, column] < pairs.values[other, column]
    return False


@kernel
def nearest_core(
    index: Index,
    pairs: Rules,
    core: Bits,
    wanted: NDArray,
    leader: NDArray,
    found: NDArray,
    start: int,
    stop: int,
) -> None:
    for point in range(start, stop):
        leader[point] = point if contains(core, point) else -1
        if contains(core, point) or not wanted[point]:
            continue
        least = np.inf
        for other in found[: neighbours(index, pairs, point, core, found, ALL)]:
            distance = reduced_distance(index.space, point, other)
            if distance < least or (
                distance == least and _comes_first(index, pairs, other, leader[point])
            ):
                least, leader[point] = distance, other
