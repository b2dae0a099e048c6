"""The statistics that combine from small summaries of any split of a cluster.

Each has a `part`, which summarises the members of a chunk in arrays with a row for each cluster,
and a `whole`, which is given the rows of all chunks, cluster by cluster. NaN is a missing value.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from coexdbscan.analysis.aggregates.members import Groups, Members
from coexdbscan.core.circular import Directions, sines_and_cosines
from coexdbscan.store.groups import INDEX_BITS
from coexdbscan.store.integers import FILLS, Traits

POSITION = "lon", "lat", "time"
_CIRCULAR_PARTS = 5  # how many arrays `CircularMean.part` returns


@dataclass(frozen=True)
class Statistic(ABC):
    of: str  # an expression

    @abstractmethod
    def part(self, members: Members) -> list[NDArray]: ...

    @abstractmethod
    def whole(self, groups: Groups, *parts: NDArray) -> list[NDArray]:
        """The table's columns. All but a position have one."""


class Count(Statistic):
    def part(self, members: Members) -> list[NDArray]:
        return [members.groups.known(members.values(self.of))]

    def whole(self, groups: Groups, *parts: NDArray) -> list[NDArray]:
        return [groups.reduce(np.add, *parts)]


class Sum(Count):
    def part(self, members: Members) -> list[NDArray]:
        return [members.groups.total(members.values(self.of))]


@dataclass(frozen=True)
class Extreme(Statistic):
    better: np.ufunc  # fmin or fmax

    def part(self, members: Members) -> list[NDArray]:
        return self.whole(members.groups, members.values(self.of))

    def whole(self, groups: Groups, *parts: NDArray) -> list[NDArray]:
        return [groups.reduce(self.better, *parts)]


@dataclass(frozen=True)
class WholeExtreme(Extreme):
    """That of a column of whole numbers which float64 would round. `FILLS` has the missing one."""

    traits: Traits

    def part(self, members: Members) -> list[NDArray]:
        return self.whole(members.groups, members.integers(self.of, self.traits))

    def whole(self, groups: Groups, *parts: NDArray) -> list[NDArray]:
        [values] = parts
        limits, missing = np.iinfo(values.dtype), FILLS[values.dtype.kind]
        worst = limits.max if self.better is np.fmin else limits.min
        known = values != missing
        best = groups.reduce(self.better, np.where(known, values, worst))
        return [np.where(groups.reduce(np.logical_or, known), best, missing)]


def _mean(groups: Groups, values: NDArray, counts: NDArray | float, total: NDArray) -> NDArray:
    """Summing from the least value keeps a large offset harmless, and equal values exact."""
    least = groups.reduce(np.fmin, values)
    return least + groups.total(counts * (values - groups.spread(least))) / total


class Mean(Statistic):
    def part(self, members: Members) -> list[NDArray]:
        groups, values = members.groups, members.values(self.of)
        counts = groups.known(values)
        return [counts, _mean(groups, values, 1.0, counts)]

    def whole(self, groups: Groups, *parts: NDArray) -> list[NDArray]:
        counts, means = parts
        return [_mean(groups, means, counts, groups.reduce(np.add, counts))]


class Deviation(Mean):
    """Divides by n, as the cluster table does."""

    def part(self, members: Members) -> list[NDArray]:
        counts, means = super().part(members)
        apart = members.values(self.of) - members.groups.spread(means)
        return [counts, means, members.groups.total(apart**2)]

    def whole(self, groups: Groups, *parts: NDArray) -> list[NDArray]:
        counts, means, within = parts
        [mean] = super().whole(groups, counts, means)
        between = counts * (means - groups.spread(mean)) ** 2
        return [np.sqrt(groups.total(within + between) / groups.reduce(np.add, counts))]


@dataclass(frozen=True)
class WeightedMean(Statistic):
    weight: str

    def part(self, members: Members) -> list[NDArray]:
        values = members.values(self.of)
        weights = np.where(np.isnan(values), np.nan, members.values(self.weight))
        return [members.groups.total(values * weights), members.groups.total(weights)]

    def whole(self, groups: Groups, *parts: NDArray) -> list[NDArray]:
        weighted, weights = map(groups.total, parts)
        return [np.where(weights != 0, weighted / weights, np.nan)]


@dataclass(frozen=True)
class CircularMean(Statistic):
    """The direction of the mean unit vector, whether or not the values wrap."""

    turn: float
    weight: str = "1"

    def part(self, members: Members) -> list[NDArray]:
        groups, values, weights = (
            members.groups,
            members.values(self.of),
            members.values(self.weight),
        )
        is_used = ~np.isnan(values) & ~np.isnan(weights)
        values, weights = np.where(is_used, values, np.nan), np.where(is_used, weights, np.nan)
        sums = [groups.total(each * weights) for each in sines_and_cosines(values, self.turn)]
        extremes = [groups.reduce(extreme, values) for extreme in (np.fmin, np.fmax)]
        return [*sums, groups.total(weights), *extremes]

    def directions(self, groups: Groups, *parts: NDArray) -> Directions:
        """Combine the parts into a summary of each cluster's directions."""
        sines, cosines, weights = map(groups.total, parts[:3])
        low, high = groups.reduce(np.fmin, parts[3]), groups.reduce(np.fmax, parts[4])
        weights = np.where(weights != 0, weights, np.nan)
        return Directions(sines / weights, cosines / weights, low, high, self.turn)

    def whole(self, groups: Groups, *parts: NDArray) -> list[NDArray]:
        return [self.directions(groups, *parts).circular_mean()]


@dataclass(frozen=True)
class OfDirections(Statistic):
    """A mean or a deviation that is circular in the clusters whose directions wrap."""

    ordinary: Statistic
    circular: CircularMean

    def part(self, members: Members) -> list[NDArray]:
        return [*self.circular.part(members), *self.ordinary.part(members)]

    def whole(self, groups: Groups, *parts: NDArray) -> list[NDArray]:
        directions = self.circular.directions(groups, *parts[:_CIRCULAR_PARTS])
        [ordinary] = self.ordinary.whole(groups, *parts[_CIRCULAR_PARTS:])
        is_deviation = isinstance(self.ordinary, Deviation)
        return [directions.std(ordinary) if is_deviation else directions.mean(ordinary)]


@dataclass(frozen=True)
class Position(Statistic):
    """Where the extreme is. Of equal values the lowest rank wins, which no tiling changes."""

    better: np.ufunc

    def part(self, members: Members) -> list[NDArray]:
        values = members.values(self.of)
        tied, groups = self._tied(members.groups, values)
        granule = members.pick("granule", tied).astype(np.int64)
        rank = granule << INDEX_BITS | members.pick("index", tied)
        first = _lowest(groups, rank)
        best = tied[first]
        return [values[best], rank[first], *(members.pick(name, best) for name in POSITION)]

    def whole(self, groups: Groups, *parts: NDArray) -> list[NDArray]:
        values, rank, *position = parts
        tied, groups = self._tied(groups, values)
        best = tied[_lowest(groups, rank[tied])]
        columns = [column[best] for column in position]
        for column in columns:
            column[np.isnan(values[best])] = None  # NaN or NaT
        return columns

    def _tied(self, groups: Groups, values: NDArray) -> tuple[NDArray[np.intp], Groups]:
        """The rows that hold their cluster's extreme, or all of its rows if it has no value."""
        extreme = groups.spread(groups.reduce(self.better, values))
        rows = np.flatnonzero((values == extreme) | np.isnan(extreme))
        return rows, Groups.of(groups.spread(groups.clusters)[rows])


def _lowest(groups: Groups, rank: NDArray[np.int64]) -> NDArray[np.intp]:
    """Each cluster's row of lowest rank. No two observations of a window share one."""
    return np.flatnonzero(rank == groups.spread(groups.reduce(np.minimum, rank)))


@dataclass(frozen=True)
class Quantile(Count):
    """No summary gives it. Its parts count the values that `quantiles` finds on scratch.

    For directions, they also say where to cut the circle: the counts are followed by each cluster's
    mean direction, which is NaN unless it wraps, and by its least value.
    """

    share: float
    turn: float | None = None

    def part(self, members: Members) -> list[NDArray]:
        angles = CircularMean(self.of, self.turn).part(members) if self.turn else []
        return [*super().part(members), *angles]

    def whole(self, groups: Groups, *parts: NDArray) -> list[NDArray]:
        [counts] = super().whole(groups, parts[0])
        if not self.turn:
            return [counts]
        directions = CircularMean(self.of, self.turn).directions(groups, *parts[1:])
        return [counts, directions.mean(np.nan), directions.low]
