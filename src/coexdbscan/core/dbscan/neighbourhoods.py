"""CoExDBSCAN on arrays: index the points, find the core ones, then link or grow."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.border_table import Borders
from coexdbscan.core.compile.intrinsics import LANES
from coexdbscan.core.compile.jit import in_chunks, kernel
from coexdbscan.core.constraints.compiler import address_of
from coexdbscan.core.constraints.kinds import Dim
from coexdbscan.core.constraints.limits import Keys, keys_of, unlimited_keys
from coexdbscan.core.constraints.rules import RuleSet
from coexdbscan.core.dbscan.balls import measure_balls, require_time
from coexdbscan.core.dbscan.borders import label_borders
from coexdbscan.core.dbscan.density import (
    core_by_count,
    core_by_predicate,
    core_by_weight,
    nearest_core,
)
from coexdbscan.core.dbscan.growth import Gates, grow
from coexdbscan.core.dbscan.linking import link_core_points
from coexdbscan.core.dbscan.settings import METRICS, Settings
from coexdbscan.core.index.bits import bits_of
from coexdbscan.core.index.forest import Leaves
from coexdbscan.core.index.reach import reach
from coexdbscan.core.index.search import ALL, room_for_neighbours
from coexdbscan.core.index.walk import Index, Ruler, index_graph, index_points
from coexdbscan.core.ordering import take_rows

Columns = Callable[[Dim], NDArray]
"""Gives the values of a dimension that a constraint names, in order of rank."""

_THREADED_FROM = 20_000  # points; below this, starting threads costs more than it saves


class Labels(NamedTuple):
    """Each row's cluster or NOISE, and whether it is core. A merge constraint adds the borders."""

    labels: NDArray[np.int64]
    core: NDArray[np.bool_]
    borders: Borders | None = None


def _leaves(settings: Settings) -> Leaves:
    """Sizes found by measuring. Without constraints, few searches enter a clique."""
    constrained = settings.of_kind("pair", "admit", "expand") or settings.core
    return Leaves(loose=128, tight=128 if constrained else 2048)


def _build_index(points: Any, settings: Settings, keys: Keys, threads: int) -> Index:
    if settings.metric == "precomputed":
        return index_graph(points.indptr, points.indices)
    points = np.require(points, np.float64, ["C", "W"])
    dims = points.shape[1]
    ruler = Ruler(*settings.geometry(dims), METRICS[settings.metric], tuple(settings.radii))
    return index_points(points, ruler, keys, _leaves(settings), threads)


def _measure(
    points: Any, settings: Settings, pair_set: RuleSet, values: NDArray, threads: int
) -> None:
    """Replace the `values` of pair constraints that measure balls by what they measure."""
    rules = [k for k, each in enumerate(pair_set.constraints) if hasattr(each, "measure")]
    if not rules:
        return
    index = _build_index(points, settings, unlimited_keys(values), threads)
    require_time(index, type(pair_set.constraints[rules[0]]).__name__)
    pairs = pair_set.bind(take_rows(values, index.rank, threads))
    for rule in rules:
        function = address_of(pair_set.constraints[rule], "measure")
        measure_balls(index, pairs, rule, function, threads)
    pair_set.check(pairs)
    values[index.rank] = pairs.values


class Neighbourhoods:
    """Indexed points under their pair constraints.

    `points` has shape (n, d) with n >= 1, or is a symmetric CSR graph with loops. Methods take and
    return arrays in index order, in which point k is row `rank[k]`. `pair_values`, in row order,
    are those of an earlier instance that saw more of the points' surroundings.
    """

    def __init__(
        self,
        points: Any,
        settings: Settings,
        columns: Columns,
        threads: int = 1,
        pair_values: NDArray | None = None,
    ) -> None:
        self.settings, self.columns = settings, columns
        self.threads = threads if points.shape[0] >= _THREADED_FROM else 1
        constraints = settings.of_kind("pair")
        self._pair_set = RuleSet(constraints, settings.min_samples)
        if pair_values is None:
            pair_values = self._pair_set.read(columns, points.shape[0])
            _measure(points, settings, self._pair_set, pair_values, self.threads)
        self.index = _build_index(points, settings, keys_of(constraints, pair_values), self.threads)
        self.rank = self.index.rank
        self.pairs = self._pair_set.bind(take_rows(pair_values, self.rank, self.threads))

    def check_pairs(self) -> None:
        """Raise ConstraintError if a pair constraint has raised an exception in any search."""
        self._pair_set.check(self.pairs)

    def _in_chunks(self, work: Callable[[int, int], None]) -> None:
        """Call `work(start, stop)` in threads."""
        in_chunks(work, len(self.rank), self.threads)
        self.check_pairs()

    def _for_all_points(self, work: Callable[..., None]) -> None:
        """Call `work(found, start, stop)` in threads."""
        self._in_chunks(lambda *ends: work(room_for_neighbours(self.index), *ends))

    def pair_values(self) -> NDArray[np.float64]:
        """What the pair constraints compare, in row order."""
        values = np.empty_like(self.pairs.values)
        values[self.rank] = self.pairs.values
        return values

    def find_core(self, weights: NDArray | None = None) -> NDArray[np.bool_]:
        """Which points are core. `weights` are in row order."""
        core = np.empty(len(self.rank), np.bool_)
        least = min(int(self.settings.min_samples), ALL)
        if self.settings.core:
            self._find_core_by_predicate(core)
        elif weights is None:
            counting = self.index, self.pairs, least, core
            self._in_chunks(
                lambda *ends: core_by_count(*counting, np.empty(LANES, np.int64), *ends)
            )
        else:
            weights = np.asarray(weights, np.float64)[self.rank]
            negative = weights[weights < 0].sum() * (1 + 1e-9)
            weighing = self.index, self.pairs, bits_of(weights != 0), weights, float(least)
            self._for_all_points(lambda *chunk: core_by_weight(*weighing, negative, core, *chunk))
        return core

    def _find_core_by_predicate(self, core: NDArray) -> None:
        assert self.settings.core
        rule_set = RuleSet([self.settings.core], self.settings.min_samples)
        values = rule_set.read(self.columns, len(core))
        predicate = rule_set.bind(take_rows(values, self.rank, self.threads))
        shared = self.index, self.pairs, bits_of(np.ones_like(core)), predicate, core
        self._for_all_points(
            lambda *chunk: core_by_predicate(
                *shared, np.empty_like(predicate.values), np.empty(len(core)), *chunk
            )
        )
        rule_set.check(predicate)

    def link(self, core: NDArray, borders: bool = True) -> NDArray[np.int32]:
        """The labels without gates, of the core points and optionally of the others."""
        cores = bits_of(core)
        labels = link_core_points(self.index, self.pairs, cores, self.threads)
        if borders:
            label_borders(self.index, self.pairs, cores, labels, self.threads)
        self.check_pairs()
        return labels

    def grow(self, core: NDArray, eligible: NDArray) -> tuple[NDArray[np.int32], NDArray[np.bool_]]:
        """The labels with gates, over the eligible points, and which points expanded."""
        least = self.settings.min_samples
        rule_set = RuleSet(self.settings.of_kind("admit", "expand"), least)
        admits = sum(constraint.kind == "admit" for constraint in rule_set.constraints)
        rules = rule_set.bind(rule_set.read(self.columns, len(core)))
        gates = Gates(rules, admits, rule_set.state_size)
        grown = grow(self.index, self.pairs, gates, bits_of(core), eligible, self.threads)
        self.check_pairs()
        rule_set.check(rules)
        return grown

    def nearest_core(self, core: NDArray, wanted: NDArray) -> NDArray[np.int32]:
        """Each `wanted` point's nearest core neighbour, or NOISE. A core point is its own."""
        leader = np.empty(len(core), np.int32)
        shared = self.index, self.pairs, bits_of(core), wanted, leader
        self._for_all_points(lambda *chunk: nearest_core(*shared, *chunk))
        return leader

    def reach(self, group_of: NDArray, is_target: NDArray) -> tuple[NDArray, NDArray]:
        """Each (group, target) in which the target is a neighbour of a member, once."""
        reached = reach(self.index, self.pairs, group_of, is_target)
        self.check_pairs()
        return reached

    def label(self, core: NDArray) -> Labels:
        """The whole clustering, in row order."""
        if self.settings.has_gates:
            labels, _ = self.grow(core, np.ones_like(core))
        else:
            labels = self.link(core)
        return self.in_row_order(labels, core)

    def in_row_order(self, labels: NDArray[np.int32], core: NDArray[np.bool_]) -> Labels:
        count = len(core)
        result = Labels(np.empty(count, np.int64), np.empty(count, np.bool_))
        in_chunks(
            lambda *ends: _scatter(self.rank, labels, core, result.labels, *ends),
            count,
            self.threads,
        )
        in_chunks(lambda *ends: _unpack(result.labels, result.core, *ends), count, self.threads)
        return result


@kernel
def _scatter(
    rank: NDArray, labels: NDArray, core: NDArray, out: NDArray, start: int, stop: int
) -> None:
    """The flag travels in the label's lowest bit, which halves the cache misses."""
    for point in range(np.uint64(start), np.uint64(stop)):
        out[np.uint64(rank[point])] = labels[point] << 1 | core[point]


@kernel
def _unpack(labels: NDArray, core: NDArray, start: int, stop: int) -> None:
    for row in range(np.uint64(start), np.uint64(stop)):
        core[row] = labels[row] & 1
        labels[row] >>= 1
