"""Learning the noise from residuals, and the linear filter that makes it white (Vecchia, 1988).

A whitened residual is the residual less its kriged prediction from earlier points, over that
prediction's error. Each level of the thinning gets its own covariance, so the model need only hold
over a narrow range of distances. The likelihood is Student's t, so that steps do not pass for
noise. Last, the errors are widened wherever the whitened residuals are larger than elsewhere.
"""

from typing import NamedTuple

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from coexdbscan.core.compile.jit import kernel
from coexdbscan.core.index.knn import NOWHERE
from coexdbscan.core.regions.evidence.kriging import Stencils, krige, stencils_of
from coexdbscan.core.regions.evidence.thinning import LEVELS, PREDICTORS, Thinning

_FITTED = 512  # the points of a level on which its covariance is fitted
_AT_ONCE = 2**12  # points whose stencils stay in cache
_MEDIAN_OF_NORMAL = 0.6745  # of its absolute values
_TAILS = 5.3
_LEAST_GAIN = 3  # in log-likelihood, below which the noise counts as white
_CELL = 40  # points that share an estimate of the local scatter
_UNBIASED_SHARE = 0.5
_OUTLYING = 3  # standard deviations
_NOISIER_FROM = 1.2  # chance alone often raises the variance in a cell by this factor
# Covariances are searched as logarithms. Ranges are in spacings of their level.
_WHITE = np.array([-30.0, -30, 0, 0])
_STARTS = np.array(
    [
        [rough, smooth, 2, smooth_range]
        for rough, smooth in [(-3, -2), (1, -3), (-3, 1), (0, 4)]
        for smooth_range in (0, 2)
    ],
    np.float64,
)
_MOVES = np.vstack([np.eye(4), -np.eye(4), [[1, 1, 0, 0], [-1, -1, 0, 0]]]) * [1.5, 1.5, 1, 0.5]
_STRIDES = (1, 1, 0.5)
_LOWEST, _HIGHEST = [-30, -30, -4, -4], [16, 16, 8, 8]


class Filter(NamedTuple):
    """A whitened value is the sum of `coefficient` times the values of the rows in `members`."""

    members: NDArray[np.int32]  # (m, PREDICTORS + 1); the last is the row itself
    coefficient: NDArray[np.float64]

    def whiten(self, values: NDArray, rows: slice = slice(None)) -> NDArray[np.float64]:
        out = np.empty(len(self.members[rows]))
        _add_terms(self.members[rows], self.coefficient[rows], np.ascontiguousarray(values), out)
        return out

    def loss(self, residual: NDArray) -> float:
        """Minus the log-likelihood of the residuals, but for a constant."""
        return float((_t_loss(self.whiten(residual) ** 2) - np.log(self.coefficient[:, -1])).sum())

    def without_outliers(self, residual: NDArray, rows: slice) -> "Filter":
        """With these rows scaled down as far as needed for none to be an outlier (Huber, 1964).

        In a very smooth field, one point on the wrong side of a true border would otherwise be
        evidence for a region of its own.
        """
        coefficient = self.coefficient.copy()
        coefficient[rows] /= np.maximum(np.abs(self.whiten(residual, rows)) / _OUTLYING, 1)[:, None]
        return Filter(self.members, coefficient)


@kernel
def _add_terms(members: NDArray, coefficient: NDArray, values: NDArray, out: NDArray) -> None:
    for row in range(len(out)):
        total = 0.0
        for k in range(members.shape[1]):
            total += coefficient[row, k] * values[uint64(members[row, k])]
        out[row] = total


def _t_loss(squares: NDArray) -> NDArray[np.float64]:
    return 3.5 * np.log1p(squares / _TAILS)


class _Level:
    """The points of one level, and the covariance that suited them best so far."""

    def __init__(self, coordinates: NDArray, weight: NDArray, earlier: NDArray, rows: slice):
        self.rows = rows
        self._points = coordinates, weight, earlier
        count = rows.stop - rows.start
        fitted = np.linspace(rows.start, rows.stop - 1, min(count, _FITTED)).astype(np.intp)
        nearest = earlier[fitted, 0]
        gaps = np.linalg.norm(coordinates[:, fitted] - coordinates[:, nearest], axis=0)
        gaps = gaps[(nearest != NOWHERE) & (gaps > 0)]
        self._spacing = float(np.median(gaps)) if len(gaps) else 1.0
        self._fitted, self._count = self._stencils(fitted), len(fitted)
        self._best: NDArray | None = None

    def _stencils(self, rows: NDArray) -> Stencils:
        return stencils_of(*self._points, rows, self._spacing)

    def _losses(self, values: NDArray, logs: NDArray, floor: float) -> NDArray[np.float64]:
        """Minus the log-likelihood of the stencils' `values` under each covariance."""
        weights, variance = krige(self._fitted, np.exp(logs))
        errors = values[:, -1] - np.einsum("cgkl,gkl->cgl", weights, values[:, :-1])
        variance = variance.reshape(len(logs), -1)[:, : self._count]
        squares = errors.reshape(len(logs), -1)[:, : self._count] ** 2 / variance
        scale = np.maximum(_median(squares) / _MEDIAN_OF_NORMAL**2, floor)[:, None]
        losses = np.log(variance * scale) / 2 + _t_loss(squares / scale)
        return losses.sum(axis=1)

    def _search(self, residual: NDArray, floor: float) -> NDArray[np.float64]:
        """The logarithms of the likeliest covariance, by a pattern search."""
        values = residual.take(self._fitted.members)
        logs = np.vstack([_WHITE, _STARTS, *([] if self._best is None else [self._best])])
        losses = self._losses(values, logs, floor)
        white, best, least = losses[0], logs[1 + np.argmin(losses[1:])], losses[1:].min()
        for stride in _STRIDES:
            logs = np.clip(best + stride * _MOVES, _LOWEST, _HIGHEST)
            losses = self._losses(values, logs, floor)
            if losses.min() < least:
                best, least = logs[np.argmin(losses)], losses.min()
        self._best = best
        return best if least < white - _LEAST_GAIN else _WHITE

    def fill(self, out: Filter, residual: NDArray, floor: float, is_white: bool) -> None:
        """Fill this level's rows of the filter. `floor` is the least variance of white noise."""
        logs = _WHITE if is_white else self._search(residual, floor)
        own = out.coefficient[self.rows]
        own[:, :-1], own[:, -1] = 0, np.sqrt(self._points[1][self.rows])
        for start in range(0, 0 if logs is _WHITE else len(own), _AT_ONCE):
            block = own[start : start + _AT_ONCE]
            rows = self.rows.start + start + np.arange(len(block))
            [weights], [variance] = krige(self._stencils(rows), np.exp(logs)[None])
            block[:, -1] = 1 / np.sqrt(variance.ravel()[: len(block)])
            weights = weights.transpose(0, 2, 1).reshape(-1, PREDICTORS)[: len(block)]
            weights = _less_biased(weights, self._points[2][rows] != NOWHERE)
            block[:, :-1] = -weights * block[:, -1:]
        own /= np.sqrt(np.maximum(_local_variance(out.whiten(residual, self.rows)), floor))[:, None]


def _less_biased(weights: NDArray, is_given: NDArray) -> NDArray[np.float64]:
    """Kriging weights, moved towards a sum of 1.

    A few noisy predictors get a sum well below 1. Each point then seems to tell something new about
    its region's level, and thousands of them make a swell of the field look like a step.
    """
    missing = (1 - weights.sum(axis=1)) / np.maximum(is_given.sum(axis=1), 1)
    return weights + _UNBIASED_SHARE * missing[:, None] * is_given


def _median(values: NDArray) -> NDArray:
    """Along the last axis. For an even count it is the upper of the middle two."""
    middle = values.shape[-1] // 2
    return np.partition(values, middle, axis=-1)[..., middle]


def _local_variance(errors: NDArray) -> NDArray[np.float64]:
    """The variance around each of errors that are in order of place, and at least the typical."""
    squares = errors**2 / _MEDIAN_OF_NORMAL**2
    cells = max(len(squares) // _CELL, 1)
    size = len(squares) // cells
    local = _median(squares[: cells * size].reshape(cells, size)) / _NOISIER_FROM
    cell = np.minimum(np.arange(len(squares)) // size, cells - 1)
    return np.maximum(local, _median(squares))[cell]


class Whitener:
    """Makes filters for one y. Each search starts from the covariances of the one before."""

    def __init__(self, sites: NDArray, weight: NDArray, thinning: Thinning, floor: float) -> None:
        """`sites` and `weight` are in the thinning's arrangement."""
        coordinates, earlier = np.ascontiguousarray(sites[:, :-1].T), thinning.earlier
        itself = np.arange(len(sites), dtype=np.int32)[:, None]
        self._members = np.hstack([np.where(earlier == NOWHERE, itself, earlier), itself])
        spans = [thinning.rows_of(level) for level in range(LEVELS)]
        self._levels = [_Level(coordinates, weight, earlier, s) for s in spans if s.start < s.stop]
        self._floor = floor

    def filter_for(self, residual: NDArray, is_white: bool = False) -> Filter:
        out = Filter(self._members, np.empty(self._members.shape))
        for level in self._levels:
            level.fill(out, residual, self._floor, is_white)
        return out
