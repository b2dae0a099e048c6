"""The union-find that joins adjacent regions, cheapest first, while the constraint allows.

It takes the cheapest share of the edges at a time, and asks again about any whose regions have
changed meanwhile. The share shrinks to one edge as the regions become few.
"""

from typing import NamedTuple

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from coexdbscan.core.compile.intrinsics import call
from coexdbscan.core.compile.jit import in_chunks, kernel, step
from coexdbscan.core.constraints.compiler import RAISED, address_of
from coexdbscan.core.constraints.rules import address
from coexdbscan.core.regions.arrays import Edges
from coexdbscan.core.regions.pieces import Pieces
from coexdbscan.core.regions.terms import Terms
from coexdbscan.core.summary import fill_summary, summary_size
from coexdbscan.core.unionfind import find
from coexdbscan.errors import ConstraintError

_CHEAPEST_SHARE = 0.25
_THREADED_FROM = 20_000  # edges


class Regions(NamedTuple):
    """Sets of pieces. A row describes its set only while it is the root."""

    parent: NDArray[np.int32]
    size: NDArray[np.int64]
    cores: NDArray[np.int64]
    believed: NDArray[np.int64]  # points that are no outliers
    weight: NDArray[np.float64]  # their total weight, by which the moments are weighted too
    mean: NDArray[np.float64]
    comoment: NDArray[np.float64]

    @classmethod
    def of(cls, pieces: Pieces, weight: NDArray) -> "Regions":
        """Each piece on its own."""
        return cls(
            np.arange(len(weight), dtype=np.int32),
            pieces.size.copy(),
            pieces.cores.copy(),
            pieces.size * (weight > 0),
            pieces.weight * weight,
            pieces.mean.copy(),
            pieces.comoment * weight[:, None, None],
        )

    def only(self, roots: NDArray) -> "Regions":
        """These sets, each on its own and numbered from 0."""
        _, *columns = self
        return Regions(np.arange(len(roots), dtype=np.int32), *(each[roots] for each in columns))

    def grouped(self, number: NDArray) -> "Regions":
        """Sets that are each on their own, with set r as part of `number[r]`."""
        _, first = np.unique(number, return_index=True)
        regions = Regions._make(each.copy() for each in self)
        unite_all(regions, Edges.unlinked(self.parent, first[number]))
        return regions.only(first)

    def roots(self) -> NDArray[np.intp]:
        return np.flatnonzero(self.parent == np.arange(len(self.parent)))


class Rule(NamedTuple):
    """When two regions join. A region is needy if it is too small, or has no core point."""

    penalty: float  # two regions join while their cost is below this ...
    target: int  # ... and, unless one is needy, while more than this many are not
    min_size: int
    min_believed: int
    rescue: bool  # whether a needy region joins at any cost
    spare: bool = False  # whether, below the target, needy regions join only each other


class Judge(NamedTuple):
    """The compiled constraint."""

    function: int
    parameters: NDArray[np.uint8]
    centre: NDArray[np.float64]
    raised: NDArray[np.bool_]

    @classmethod
    def of(cls, terms: Terms, centre: NDArray, variance: NDArray) -> "Judge":
        record = terms.constraint.parameters(terms.min_samples)
        record["noise"][terms.y] = np.sqrt(variance)
        function = address_of(terms.constraint, "cost")
        return cls(function, record.reshape(1).view(np.uint8), centre, np.zeros(1, np.bool_))


class _Merge(NamedTuple):
    """What stays the same throughout one call of `merge`."""

    regions: Regions
    judge: Judge
    rule: Rule
    per_link: float


class _Work(NamedTuple):
    """One thread's room."""

    summaries: NDArray[np.float64]  # (3, size): of a, b and both
    mean: NDArray[np.float64]
    comoment: NDArray[np.float64]
    cost: NDArray[np.float64]  # (1,)


def _work(judge: Judge) -> _Work:
    width = len(judge.centre)
    summaries = np.zeros((3, summary_size(width)))
    return _Work(summaries, np.empty(width), np.empty((width, width)), np.empty(1))


@step
def _pool(regions: Regions, a: int, b: int, mean: NDArray, comoment: NDArray) -> None:
    """The moments of two regions together (Chan et al., 1979). The output may be a's own."""
    total = regions.weight[a] + regions.weight[b]
    share = regions.weight[b] / total if total > 0 else 0.0
    for i in range(len(mean)):
        apart = (regions.mean[b, i] - regions.mean[a, i]) * regions.weight[a] * share
        for j in range(len(mean)):
            between = apart * (regions.mean[b, j] - regions.mean[a, j])
            comoment[i, j] = regions.comoment[a, i, j] + regions.comoment[b, i, j] + between
    for i in range(len(mean)):
        mean[i] = regions.mean[a, i] + (regions.mean[b, i] - regions.mean[a, i]) * share


@step
def _cost(regions: Regions, judge: Judge, work: _Work, a: int, b: int) -> float:
    if regions.believed[a] == 0 or regions.believed[b] == 0:
        return 0.0
    _pool(regions, a, b, work.mean, work.comoment)
    summaries, centre, believed = work.summaries, judge.centre, regions.believed
    fill_summary(summaries[0], believed[a], centre, regions.mean[a], regions.comoment[a])
    fill_summary(summaries[1], believed[b], centre, regions.mean[b], regions.comoment[b])
    fill_summary(summaries[2], believed[a] + believed[b], centre, work.mean, work.comoment)
    first, second, both = address(summaries, 0), address(summaries, 1), address(summaries, 2)
    parameters, out = address(judge.parameters, 0), address(work.cost, 0)
    if call(judge.function, parameters, first, second, both, out) == RAISED:
        judge.raised[0] = True
    return np.inf if np.isnan(work.cost[0]) else work.cost[0]


@step
def _is_needy(regions: Regions, rule: Rule, region: int) -> bool:
    too_small = regions.size[region] < rule.min_size
    return too_small | (regions.cores[region] == 0) | (regions.believed[region] < rule.min_believed)


@step
def _allows(regions: Regions, rule: Rule, sound: int, a: int, b: int, cost: float) -> bool:
    """`sound` is the number of regions that are not needy."""
    needy_a, needy_b = _is_needy(regions, rule, a), _is_needy(regions, rule, b)
    if needy_a | needy_b:
        is_spared = rule.spare & (needy_a != needy_b) & (sound < rule.target)
        return rule.rescue | ((cost < rule.penalty) & (not is_spared))
    return (cost < rule.penalty) & (sound > rule.target)


@step
def _unite(regions: Regions, a: int, b: int) -> int:
    root, other = min(a, b), max(a, b)
    _pool(regions, root, other, regions.mean[root], regions.comoment[root])
    regions.parent[other] = root
    regions.size[root] += regions.size[other]
    regions.cores[root] += regions.cores[other]
    regions.believed[root] += regions.believed[other]
    regions.weight[root] += regions.weight[other]
    return root


@step
def _flatten(parent: NDArray) -> None:
    for item in range(len(parent)):
        parent[item] = parent[uint64(parent[item])]


@kernel
def unite_all(regions: Regions, edges: Edges) -> None:
    """Join the two ends of every edge, without asking the constraint."""
    for edge in range(len(edges.first)):
        a, b = find(regions.parent, edges.first[edge]), find(regions.parent, edges.second[edge])
        if a != b:
            _unite(regions, a, b)
    _flatten(regions.parent)


@kernel
def _fill_costs(
    merging: _Merge, sound: int, edges: Edges, work: _Work, costs: NDArray, start: int, stop: int
) -> None:
    """NaN where the rule allows no join."""
    regions, judge, rule, per_link = merging
    for edge in range(uint64(start), uint64(stop)):
        a, b = uint64(edges.first[edge]), uint64(edges.second[edge])
        cost = _cost(regions, judge, work, a, b) - per_link * edges.links[edge]
        costs[edge] = cost if _allows(regions, rule, sound, a, b, cost) else np.nan


@kernel
def _join_cheapest(merging: _Merge, sound: int, edges: Edges, dearest: float, work: _Work) -> int:
    """Take the edges in order, if they still cost at most `dearest`. Return the new `sound`."""
    regions, judge, rule, per_link = merging
    for edge in range(len(edges.first)):
        a = uint64(find(regions.parent, edges.first[edge]))
        b = uint64(find(regions.parent, edges.second[edge]))
        if a == b:
            continue
        cost = _cost(regions, judge, work, a, b) - per_link * edges.links[edge]
        if cost <= dearest and _allows(regions, rule, sound, a, b, cost):
            sound -= 2 - _is_needy(regions, rule, a) - _is_needy(regions, rule, b)
            sound += 1 - _is_needy(regions, rule, _unite(regions, a, b))
    return sound


@kernel
def _flatten_and_count(regions: Regions, rule: Rule) -> int:
    _flatten(regions.parent)
    sound = 0
    for item in range(len(regions.parent)):
        sound += regions.parent[item] == item and not _is_needy(regions, rule, item)
    return sound


@kernel
def _find_roots(parent: NDArray, edges: Edges) -> None:
    for edge in range(len(edges.first)):
        edges.first[edge] = find(parent, edges.first[edge])
        edges.second[edge] = find(parent, edges.second[edge])


def _costs(merging: _Merge, sound: int, edges: Edges, threads: int) -> NDArray[np.float64]:
    costs = np.empty(len(edges.first))

    def fill(start: int, stop: int) -> None:
        _fill_costs(merging, sound, edges, _work(merging.judge), costs, start, stop)

    in_chunks(fill, len(costs), threads if len(costs) >= _THREADED_FROM else 1)
    if merging.judge.raised[0]:
        raise ConstraintError("a merge constraint's `cost` raised an exception")
    return costs


def merge(
    regions: Regions, edges: Edges, per_link: float, judge: Judge, rule: Rule, threads: int
) -> tuple[Edges, int]:
    """Join regions under the rule. Return the edges that are left, and how many are not needy.

    Each link of an edge lowers its cost by `per_link`.
    """
    merging = _Merge(regions, judge, rule, per_link)
    sound = _flatten_and_count(regions, rule)
    edges = edges.renamed(regions.parent).distinct()
    while True:
        costs = _costs(merging, sound, edges, threads)
        allowed = np.flatnonzero(~np.isnan(costs))
        if not len(allowed):
            return edges, _flatten_and_count(regions, rule)

        choice = len(allowed) // 2
        if rule.target > 1 and sound > rule.target:
            choice = min(choice, max(sound - rule.target, len(allowed) // 20))
        last = int(_CHEAPEST_SHARE * choice)
        dearest = np.partition(costs[allowed], last)[last]
        cheapest = allowed[costs[allowed] <= dearest]
        batch = edges.take(cheapest[np.argsort(costs[cheapest], kind="stable")])
        sound = _join_cheapest(merging, sound, batch, dearest, _work(judge))
        _find_roots(regions.parent, edges)
        edges = edges.distinct()
