"""One split of some observations: cluster most of them, and predict the rest. Workers run this."""

from collections.abc import Hashable, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from coexdbscan.analysis.holdout.kmeans import kmeans
from coexdbscan.analysis.variants import thinned
from coexdbscan.core.clustering import Problem, cluster
from coexdbscan.core.dbscan.settings import Settings
from coexdbscan.core.fits import fit_lines
from coexdbscan.core.moments import moments_of
from coexdbscan.errors import JobError

Fits = Sequence[tuple[Sequence[Hashable], Hashable]]
"""The (x, y) of least-squares fits."""

CLUSTERED_SHARE = 0.8
# The last axis of a score. Each adds up over splits and areas.
OBSERVATIONS, HELD_OUT, CLUSTERS, SQUARED_ERRORS, SQUARED_ERRORS_BY_POSITION = range(5)
SCORES = 5


class Split:
    """A seeded draw from rows in order of rank, under which any settings can be scored."""

    def __init__(self, problem: Problem, fits: Fits, seed: Sequence[int]) -> None:
        self._problem, self._seed = problem, seed
        order = np.random.default_rng(seed).permutation(len(problem.points))
        kept = max(int(CLUSTERED_SHARE * len(order)), 1)
        self._kept, self._held = np.sort(order[:kept]), np.sort(order[kept:])
        self._values = [np.array([_complete(problem, dim) for dim in (*x, y)]) for x, y in fits]
        positions = _positions(problem, [values[-1] for values in self._values])
        self._kept_at, self._held_at = positions[self._kept], positions[self._held]
        self._nearest = _nearest(self._kept_at, self._held_at)
        self._by_position: dict[int, NDArray] = {}

    def score(self, settings: Settings, threads: int = 1) -> NDArray[np.float64]:
        """Shape (fits, SCORES)."""
        points, _, columns, weights = self._problem
        kept = self._kept
        labels = cluster(
            points[kept],
            thinned(settings, CLUSTERED_SHARE),
            cache(lambda dim: columns(dim)[kept]),
            None if weights is None else weights[kept],
            threads,
        ).labels
        count = int(labels.max()) + 1
        scores = np.empty((len(self._values), SCORES))
        scores[:, [OBSERVATIONS, HELD_OUT, CLUSTERS]] = len(points), len(self._held), count
        scores[:, SQUARED_ERRORS] = self._errors(labels if count else np.zeros_like(labels))
        scores[:, SQUARED_ERRORS_BY_POSITION] = self._baseline(max(count, 1))
        return scores

    def _baseline(self, count: int) -> NDArray[np.float64]:
        if count not in self._by_position:
            labels = kmeans(self._kept_at, count, np.random.default_rng([*self._seed, count]))
            self._by_position[count] = self._errors(np.unique(labels, return_inverse=True)[1])
        return self._by_position[count]

    def _errors(self, labels: NDArray) -> NDArray[np.float64]:
        """Each fit's sum of squared errors over all held-out observations.

        Those beside noise go to the nearest cluster, so that calling them noise gains nothing.
        """
        given, members = labels[self._nearest], np.flatnonzero(labels >= 0)
        lost = np.flatnonzero(given < 0)
        if len(lost):
            given[lost] = labels[members[_nearest(self._kept_at[members], self._held_at[lost])]]
        count, errors = int(labels.max()) + 1, []
        for values in self._values:
            width = len(values)
            block = labels[members].astype(np.int64), values.take(self._kept[members], axis=1)
            sums = moments_of([block], count, width, np.array(list(np.ndindex(width, width))))
            slopes = fit_lines(sums.count, sums.mean, sums.comoment.reshape(-1, width, width))[0]
            apart = values[:, self._held].T - sums.mean[given]
            residuals = apart[:, -1] - (apart[:, :-1] * slopes[given]).sum(axis=1)
            errors.append(np.square(residuals).sum())
        return np.array(errors)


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
