"""Which points are core."""

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.compile.jit import kernel, step
from coexdbscan.core.constraints.rules import FUNCTION, Rules, address, run
from coexdbscan.core.index.bits import Bits, contains
from coexdbscan.core.index.forest import NO_NODE, START, STOP
from coexdbscan.core.index.search import ALL, neighbours
from coexdbscan.core.index.space import reduced_distance
from coexdbscan.core.index.walk import Index


@step
def _clique_size(index: Index, point: int) -> int:
    clique = index.forest.clique_of[point]
    if clique == NO_NODE:
        return 1
    return index.forest.nodes[clique, STOP] - index.forest.nodes[clique, START]


@kernel
def core_by_count(
    index: Index,
    pairs: Rules,
    everyone: Bits,
    min_samples: int,
    core: NDArray,
    found: NDArray,
    start: int,
    stop: int,
) -> None:
    """Mark the points with at least `min_samples` neighbours. A large clique needs no search."""
    unconstrained = len(pairs.table) == 0
    for point in range(start, stop):
        if unconstrained and _clique_size(index, point) >= min_samples:
            core[point] = True
        else:
            count = neighbours(index, pairs, point, everyone, found[:0], min_samples)
            core[point] = count >= min_samples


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
