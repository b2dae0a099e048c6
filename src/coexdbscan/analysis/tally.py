"""Summing up one clustering of one window, for a sweep. These are the tasks that workers run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.analysis.scores import contingency, pair_keys
from coexdbscan.core.moments import fit_lines, moments_of
from coexdbscan.errors import JobError
from coexdbscan.job.quantities import NO_TIME
from coexdbscan.pipeline.methods.method import Method
from coexdbscan.pipeline.window import Window
from coexdbscan.pipeline.write import Outcome
from coexdbscan.storage.location import Location
from coexdbscan.store import groups
from coexdbscan.store.chunk import Chunk


class Tally(NamedTuple):
    """Every field adds up over windows."""

    observations: int
    clusters: int
    noise: int
    largest: int
    squared_residuals: float
    ari: float  # times the observations, as is accuracy
    accuracy: float


class Block(NamedTuple):
    """Some of a window's observations, read only when they are wanted."""

    labels: Callable[[], NDArray]
    columns: Callable[[Any], NDArray]


@dataclass(frozen=True)
class Scoring:
    """The dimensions of the fit, with y last, and that of the truth. Either may be absent."""

    fit: tuple[Any, ...]
    truth: Any

    def tally(self, blocks: Sequence[Block], clusters: int) -> Tally:
        sizes = sum(np.bincount(b.labels() + 1, minlength=clusters + 1) for b in blocks)
        assert isinstance(sizes, np.ndarray)
        count, ari, accuracy = int(sizes.sum()), 0.0, 0.0
        if self.truth is not None:
            table = contingency(pair_keys(self._classes(b), b.labels()) for b in blocks)
            ari, accuracy = table.adjusted_rand() * count, table.accuracy() * count
        residuals = self._squared_residuals(blocks, clusters) if self.fit and clusters else 0.0
        largest = int(sizes[1:].max(initial=0))
        return Tally(count, clusters, int(sizes[0]), largest, residuals, ari, accuracy)

    def _classes(self, block: Block) -> NDArray:
        truth = block.columns(self.truth)
        if (wrong := (truth != np.rint(truth)) | (np.abs(truth) >= 2**31)).any():
            raise JobError(f"truth: {self.truth} must hold class numbers, not {truth[wrong][0]:g}")
        return truth

    def _squared_residuals(self, blocks: Sequence[Block], clusters: int) -> float:
        width = len(self.fit)
        values = ((b.labels() + 1, np.array([b.columns(d) for d in self.fit])) for b in blocks)
        pairs = np.array(list(np.ndindex(width, width)))
        sums = moments_of(values, clusters + 1, width, pairs)
        count, comoment = sums.count[1:], sums.comoment[1:].reshape(-1, width, width)
        return float(fit_lines(count, sums.mean[1:], comoment)[2] @ count)

    def of_labels(self, labels: NDArray, columns: Callable[[Any], NDArray]) -> Tally:
        return self.tally([Block(lambda: labels, columns)], int(labels.max()) + 1)

    def of_window(self, window: Window, methods: Sequence[Method]) -> list[Tally]:
        """Load a window that is one tile, and cluster it with each of the methods."""
        observations, _ = window.load()
        labellings = (method.cluster(observations).labels for method in methods)
        return [self.of_labels(labels, observations.numbers) for labels in labellings]

    def of_group(self, group: Location, outcome: Outcome) -> Tally:
        """Read back, a chunk at a time, a window that was clustered in tiles."""
        ranges = enumerate(groups.chunk_ranges(outcome.observations, groups.CHUNK_ROWS))
        chunks = (Chunk(group, 0, number, stop - start) for number, (start, stop) in ranges)
        return self.tally([_block_of(chunk) for chunk in chunks], outcome.clusters)


def _block_of(chunk: Chunk) -> Block:
    def numbers(name: str) -> NDArray:
        values = chunk.read(name)
        if name != "time":
            return values
        return np.where(values.view(np.int64) == NO_TIME, np.nan, values.view(np.int64) / 1e9)

    return Block(lambda: chunk.read("label"), numbers)
