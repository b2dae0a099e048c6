"""Exact quantiles of each cluster, in memory that does not grow with a cluster.

Each chunk leaves its values on scratch, cluster by cluster. A task then takes a range of clusters
whose values fit in memory, and sorts them. A cluster that is too large for that is read twice:
first to bracket each wanted rank, and then to collect what lies within the brackets.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.analysis.aggregates.members import Members, cluster_order
from coexdbscan.core.circular import in_range, unwrapped
from coexdbscan.execution.stages import Stages, each
from coexdbscan.storage.arrays import ArrayFile, save_arrays
from coexdbscan.storage.location import Location

MOST_VALUES = 2**20  # that a task sorts at once
SAMPLE_STEP = 1024  # about the root of a chunk's length, for which the two readings hold least


class Spilled(NamedTuple):
    """One chunk's values of an expression: their file, and how many each cluster has there."""

    file: Location
    clusters: NDArray[np.int32]
    counts: NDArray[np.int64]


class Cuts(NamedTuple):
    """How the directions of some clusters are laid on a line, and their quantiles taken back."""

    centres: NDArray[np.float64]  # each cluster's mean direction, or NaN if it does not wrap
    lows: NDArray[np.float64]
    turn: float

    def of_clusters(self, first: int, stop: int) -> "Cuts":
        return Cuts(self.centres[first:stop], self.lows[first:stop], self.turn)

    def unwrap(self, values: NDArray, clusters: NDArray) -> NDArray[np.float64]:
        centres = self.centres[clusters]
        return np.where(np.isnan(centres), values, unwrapped(values, centres, self.turn))

    def wrap(self, found: NDArray) -> NDArray[np.float64]:
        """Put quantiles, with a column for each cluster, back in the range of its values."""
        return np.where(np.isnan(self.centres), found, in_range(found, self.lows, self.turn))


class _Piece(NamedTuple):
    """The part of a spill that holds a range of clusters, which starts at `first`."""

    file: Location
    start: int
    stop: int
    first: int
    cuts: Cuts | None  # of that range

    def clusters(self) -> NDArray[np.int32]:
        """Return each value's cluster, counted from `first`."""
        return self._read("clusters") - self.first

    def values(self) -> NDArray[np.float64]:
        values = self._read("values")
        return self.cuts.unwrap(values, self.clusters()) if self.cuts else values

    def _read(self, name: str) -> NDArray:
        with ArrayFile(self.file) as file:
            return file.read(name, self.start, self.stop)


def spill(members: Members, source: str, file: Location) -> None:
    values = members.values(source)
    known = ~np.isnan(values)
    clusters = members.groups.spread(members.groups.clusters)
    save_arrays(file, values=values[known], clusters=clusters[known])


def quantiles(
    spills: Sequence[Spilled],
    counts: NDArray[np.int64],
    shares: Sequence[float],
    cuts: Cuts | None = None,
) -> Stages[NDArray[np.float64]]:
    """A row for each of `shares`, and a column for each cluster, which has `counts` values."""
    edges = _edges(counts)
    offsets = [
        np.append(0, np.cumsum(spilled.counts))[np.searchsorted(spilled.clusters, edges)].tolist()
        for spilled in spills
    ]
    calls = []
    for number, (first, stop) in enumerate(pairwise(edges)):
        own_cuts = cuts.of_clusters(first, stop) if cuts else None
        pieces = [
            _Piece(spilled.file, offset[number], offset[number + 1], first, own_cuts)
            for spilled, offset in zip(spills, offsets, strict=True)
            if offset[number] < offset[number + 1]
        ]
        if counts[first] > MOST_VALUES:
            calls.append(partial(_of_large_cluster, pieces, shares))
        else:
            calls.append(partial(_of_clusters, pieces, stop - first, shares))
    found = np.concatenate((yield from each("quantiles", calls)), axis=1)
    return cuts.wrap(found) if cuts else found


def _edges(counts: NDArray[np.int64]) -> list[int]:
    """Divide the clusters into ranges that each have one cluster, or at most `MOST_VALUES`."""
    before, edges = np.append(0, np.cumsum(counts)), [0]
    while edges[-1] < len(counts):
        fitting = np.searchsorted(before, before[edges[-1]] + MOST_VALUES, "right") - 1
        edges.append(max(int(fitting), edges[-1] + 1))
    return edges


def _ranks(counts: NDArray, shares: Sequence[float]) -> tuple[NDArray[np.int64], NDArray]:
    """The ranks below and above each quantile, shape (2, shares, clusters), and its way between."""
    position = np.outer(shares, counts - 1)
    ranks = np.array([np.floor(position), np.ceil(position)], np.int64)
    return ranks, position - ranks[0]


def _interpolated(ends: NDArray, way: NDArray) -> NDArray[np.float64]:
    below, above = ends
    return below + (above - below) * way


def _of_clusters(
    pieces: Sequence[_Piece], count: int, shares: Sequence[float]
) -> NDArray[np.float64]:
    found = np.full((len(shares), count), np.nan)
    if not pieces:
        return found
    values = np.concatenate([piece.values() for piece in pieces])
    clusters = np.concatenate([piece.clusters() for piece in pieces])
    order = np.argsort(values)
    order = order[cluster_order(clusters[order])]
    sizes = np.bincount(clusters, minlength=count)
    starts, filled = np.cumsum(sizes) - sizes, sizes > 0
    ranks, way = _ranks(sizes[filled], shares)
    found[:, filled] = _interpolated(values[order[starts[filled] + ranks]], way)
    return found


def _of_large_cluster(pieces: Sequence[_Piece], shares: Sequence[float]) -> NDArray[np.float64]:
    ranks, way = _ranks(np.array([sum(piece.stop - piece.start for piece in pieces)]), shares)
    return _interpolated(_at_ranks(pieces, ranks.ravel()).reshape(ranks.shape), way)


def _ascending(pieces: Sequence[_Piece]) -> Iterator[NDArray[np.float64]]:
    return (np.sort(piece.values()) for piece in pieces)


def _at_ranks(pieces: Sequence[_Piece], ranks: NDArray[np.int64]) -> NDArray[np.float64]:
    """The values that would stand at these ranks, were all pieces sorted together.

    Sample j of all the pieces' samples has at least (j + 1) × step values at or below it, and at
    most j × step + slack below it. So at most 2 × slack values lie strictly inside a bracket.
    """
    step, slack = SAMPLE_STEP, len(pieces) * (SAMPLE_STEP - 1)
    samples = [values[step - 1 :: step].copy() for values in _ascending(pieces)]
    bounds = np.sort(np.concatenate([[-np.inf, np.inf], *samples]))
    low = bounds.take((ranks - slack) // step + 1, mode="clip")
    high = bounds.take(ranks // step + 1, mode="clip")

    passed = np.zeros(len(ranks), np.int64)
    inside: list[list[NDArray]] = [[] for _ in ranks]
    for values in _ascending(pieces):
        starts, stops = np.searchsorted(values, low, "right"), np.searchsorted(values, high)
        passed += starts
        for parts, start, stop in zip(inside, starts, stops, strict=True):
            parts.append(values[start:stop].copy())
    # A rank that falls outside its bracket is one of the many values that equal an end.
    brackets = (
        np.sort(np.concatenate([[below, above], *parts]))
        for below, above, parts in zip(low, high, inside, strict=True)
    )
    places = zip(brackets, ranks - passed + 1, strict=True)
    return np.array([bracket.take(place, mode="clip") for bracket, place in places])
