"""Splits of some observations: cluster most of them, and predict the rest. Workers run this."""

from collections.abc import Hashable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from coexdbscan.analysis.holdout.draws import CLUSTERED_SHARE, Blocks, Draw, held_points
from coexdbscan.analysis.holdout.kmeans import kmeans
from coexdbscan.analysis.variants import thinned
from coexdbscan.core.clustering import Problem, cluster
from coexdbscan.core.dbscan.settings import Settings
from coexdbscan.core.fits import fit_lines
from coexdbscan.errors import JobError

Fits = Sequence[tuple[Sequence[Hashable], Hashable]]
"""The (x, y) of least-squares fits."""

# The first axis of a score: what is held out.
POINTS, BLOCKS = range(2)
# The last axis. Each adds up over splits and areas, so BLOCK_SIZE is times the observations.
OBSERVATIONS, CLUSTERS, BLOCK_SIZE = range(3)
HELD_WEIGHT, SQUARED_ERRORS, SQUARED_ERRORS_BY_POSITION = range(3, 6)
SCORES = 6


class _Target(NamedTuple):
    """What one fit predicts."""

    values: NDArray  # (w, n), with y last
    weights: NDArray  # (n,)


class Splits:
    """One draw of held-out points and one of blocks, from rows in order of rank.

    The same splits serve all the settings that are scored.
    """

    def __init__(self, problem: Problem, fits: Fits, draw: Draw) -> None:
        targets = [
            _Target(np.array([_complete(problem, dim) for dim in (*x, y)]), _weights(problem, y))
            for x, y in fits
        ]
        positions = _positions(problem, [target.values[-1] for target in targets])
        on_sphere = problem.settings.metric == "great_circle"
        grid = Blocks(problem.points[:, :3] if on_sphere else positions, on_sphere, draw.block_size)
        self.points = Split(problem, targets, positions, held_points(len(positions), draw), draw)
        self.blocks = Split(problem, targets, positions, grid.held(draw), draw)
        self._size_total = grid.size * len(positions)

    def score(self, settings: Settings, threads: int = 1) -> NDArray[np.float64]:
        """Shape (2, fits, SCORES), for POINTS and BLOCKS."""
        on_points = self.points.score(thinned(settings, CLUSTERED_SHARE), threads)
        on_blocks = self.blocks.score(settings, threads)  # the rest is as dense as before
        on_blocks[:, BLOCK_SIZE] = self._size_total
        return np.array([on_points, on_blocks])


class Split:
    """The rows that are `kept` for clustering, and those that are `held` out."""

    def __init__(
        self,
        problem: Problem,
        targets: list[_Target],
        positions: NDArray,
        is_held: NDArray[np.bool_],
        draw: Draw,
    ) -> None:
        self._problem, self._targets, self._draw = problem, targets, draw
        self.kept, self.held = np.flatnonzero(~is_held), np.flatnonzero(is_held)
        self._kept_at, self._held_at = positions[self.kept], positions[self.held]
        self._nearest = _nearest(self._kept_at, self._held_at)
        self._by_position: dict[int, NDArray] = {}

    def score(self, settings: Settings, threads: int = 1) -> NDArray[np.float64]:
        """Shape (fits, SCORES)."""
        points, _, columns, weights = self._problem
        kept = self.kept
        labels = cluster(
            points[kept],
            settings,
            cache(lambda dim: columns(dim)[kept]),
            None if weights is None else weights[kept],
            threads,
        ).labels
        count = int(labels.max()) + 1
        scores = np.zeros((len(self._targets), SCORES))
        scores[:, [OBSERVATIONS, CLUSTERS]] = len(points), count
        scores[:, HELD_WEIGHT] = [target.weights[self.held].sum() for target in self._targets]
        scores[:, SQUARED_ERRORS] = self.squared_errors(labels if count else np.zeros_like(labels))
        scores[:, SQUARED_ERRORS_BY_POSITION] = self._baseline(max(count, 1))
        return scores

    def _baseline(self, count: int) -> NDArray[np.float64]:
        if count not in self._by_position:
            random = np.random.default_rng([self._draw.seed, self._draw.number, count])
            labels = np.unique(kmeans(self._kept_at, count, random), return_inverse=True)[1]
            self._by_position[count] = self.squared_errors(labels)
        return self._by_position[count]

    def squared_errors(self, labels: NDArray) -> NDArray[np.float64]:
        """Each fit's weighted sum over all held-out observations, given the kept ones' labels.

        Each goes to the nearest cluster, however far that is. So calling observations noise gains
        nothing, and those deep in a block count too.
        """
        given, members = labels[self._nearest], np.flatnonzero(labels >= 0)
        lost = np.flatnonzero(given < 0)
        if len(lost):
            given[lost] = labels[members[_nearest(self._kept_at[members], self._held_at[lost])]]
        rows, errors = self.kept[members], []
        for values, weights in self._targets:
            means, slopes = _weighted_fits(labels[members], values[:, rows], weights[rows])
            apart = values[:, self.held].T - means[given]
            residuals = apart[:, -1] - (apart[:, :-1] * slopes[given]).sum(axis=1)
            errors.append((weights[self.held] * np.square(residuals)).sum())
        return np.array(errors)


def _weighted_fits(labels: NDArray, values: NDArray, weights: NDArray) -> tuple[NDArray, NDArray]:
    """The means (m, w) and slopes (m, w - 1) of clusters 0 to m - 1, from values (w, n)."""
    _, first, counts = np.unique(labels, return_index=True, return_counts=True)
    weights = weights * (counts / np.bincount(labels, weights))[labels]  # 1 on average in each
    # Measured from a cluster's first row, a constant x has a variance of exactly 0.
    origins = values[:, first]
    shifted = values - origins[:, labels]
    offsets = np.array([np.bincount(labels, weights * each) for each in shifted]) / counts
    apart = shifted - offsets[:, labels]
    comoments = np.array([[np.bincount(labels, weights * a * b) for b in apart] for a in apart])
    means = (origins + offsets).T.copy()
    return means, fit_lines(counts.astype(np.float64), means, comoments.T.copy())[0]


def _weights(problem: Problem, y: Hashable) -> NDArray[np.float64]:
    """Inverse variances, if the merge constraint states the error of this y, and otherwise 1."""
    merge = problem.settings.merge
    if merge and (position := merge.error_dim()) is not None:
        dims = merge.dims()
        if y in [dims[k] for k in merge.fit_dims()[1]]:
            errors = np.asarray(problem.columns(dims[position]), np.float64)
            if not (errors > 0).all():
                raise JobError(f"error: {dims[position]} must be above 0 in every observation")
            return errors**-2
    return np.ones(len(problem.points))


def _complete(problem: Problem, dim: Hashable) -> NDArray:
    """One missing value would make the whole error NaN."""
    values = problem.columns(dim)
    if np.isnan(values).any():
        raise JobError(
            f"fit: {dim} is missing from some observations. "
            f"Set them aside, with `not isnan({dim})` in clustering.where"
        )
    return values


def _positions(problem: Problem, predicted: list[NDArray]) -> NDArray[np.float64]:
    """The spatial dimensions, less any that would give away what is to be predicted."""
    spatial = problem.points.T[: problem.points.shape[1] - len(problem.settings.radii)]
    axes = [axis for axis in spatial if not any(np.array_equal(axis, y) for y in predicted)]
    if not axes:
        raise JobError("a held-out error needs a spatial dimension that is not the fit's y")
    return np.column_stack(axes)


def _nearest(points: NDArray, queries: NDArray) -> NDArray[np.intp]:
    """The row of the point nearest to each query, and the first of those at one position."""
    # A tree cannot divide a heap of repeated positions, and would search all of it each time.
    order = np.lexsort(points.T)
    distinct = order[np.append(True, np.diff(points[order], axis=0).any(axis=1))]
    tree = KDTree(points[distinct], balanced_tree=False, compact_nodes=False)
    return distinct[tree.query(queries)[1]]
