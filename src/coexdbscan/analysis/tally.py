"""Summing up one clustering of one window, for a sweep. These are the tasks that workers run."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.analysis.scores import contingency, pair_keys
from coexdbscan.core.dbscan.neighbourhoods import Columns
from coexdbscan.core.fits import fit_lines
from coexdbscan.core.moments import moments_of
from coexdbscan.errors import JobError
from coexdbscan.pipeline.methods.method import Method
from coexdbscan.pipeline.windows.window import Window
from coexdbscan.store.chunk import Chunk, as_numbers
from coexdbscan.store.groups import SET_ASIDE


class Tally(NamedTuple):
    """Every field adds up over windows."""

    observations: int
    clusters: int
    noise: int
    largest: int
    squared_residuals: float
    ari: float  # times the observations, as is accuracy
    accuracy: float


class Labelled(NamedTuple):
    """Some of a window's observations, read only when they are wanted."""

    labels: Callable[[], NDArray]
    columns: Columns


@dataclass(frozen=True)
class Scoring:
    """The dimensions of the fit, with y last, and that of the truth. Either may be absent."""

    fit: tuple[Hashable, ...]
    truth: Hashable

    def tally(self, parts: Sequence[Labelled], clusters: int) -> Tally:
        sizes = sum(np.bincount(p.labels() + 1, minlength=clusters + 1) for p in parts)
        assert isinstance(sizes, np.ndarray)
        count, ari, accuracy = int(sizes.sum()), 0.0, 0.0
        if self.truth is not None and count:
            table = contingency(pair_keys(self._classes(p), p.labels()) for p in parts)
            ari, accuracy = table.adjusted_rand() * count, table.accuracy() * count
        residuals = self._squared_residuals(parts, clusters) if self.fit and clusters else 0.0
        largest = int(sizes[1:].max(initial=0))
        return Tally(count, clusters, int(sizes[0]), largest, residuals, ari, accuracy)

    def _classes(self, part: Labelled) -> NDArray:
        truth = part.columns(self.truth)
        wrong = (truth != np.rint(truth)) | (np.abs(truth) >= 2**31)
        if wrong.any():
            raise JobError(f"truth: {self.truth} must hold class numbers, not {truth[wrong][0]:g}")
        return truth

    def _squared_residuals(self, parts: Sequence[Labelled], clusters: int) -> float:
        width = len(self.fit)
        values = ((p.labels() + 1, np.array([p.columns(d) for d in self.fit])) for p in parts)
        pairs = np.array(list(np.ndindex(width, width)))
        sums = moments_of(values, clusters + 1, width, pairs)
        count, comoment = sums.count[1:], sums.comoment[1:].reshape(-1, width, width)
        return float(fit_lines(count, sums.mean[1:], comoment)[2] @ count)

    def of_labels(self, labels: NDArray, columns: Columns) -> Tally:
        return self.tally([Labelled(lambda: labels, columns)], int(labels.max(initial=-1)) + 1)

    def of_window(self, window: Window, methods: Sequence[Method]) -> list[Tally]:
        """Load a window that is one tile, and cluster it with each of the methods."""
        observations = window.load().observations
        labellings = (method.label(observations).labels for method in methods)
        return [self.of_labels(labels, observations.numbers) for labels in labellings]

    def of_chunks(self, chunks: Sequence[Chunk], clusters: int) -> Tally:
        """Read back, a chunk at a time, a window that was clustered in tiles."""
        return self.tally([_labelled(chunk) for chunk in chunks], clusters)


def _labelled(chunk: Chunk) -> Labelled:
    def read(name: str) -> NDArray:
        return chunk.read(name)[chunk.read("label") != SET_ASIDE]

    return Labelled(lambda: read("label"), lambda name: as_numbers(read(name)))
