"""Least-squares fits of many clusters at once, from their counts, means and co-moments."""

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.compile.intrinsics import call
from coexdbscan.core.compile.jit import kernel
from coexdbscan.core.constraints.compiler import address_of
from coexdbscan.core.constraints.kinds import Dim, Dims, PairConstraint
from coexdbscan.core.constraints.rules import address
from coexdbscan.core.summary import Summary, mse, slopes, summaries_from

_COLLINEAR = 1e-12  # the share of variance below which one value only repeats the others


class _Fit(PairConstraint):
    """Lets the cluster table use the very fit that constraints do."""

    x: Dims
    y: Dim

    def measure(self, ball: Summary, out: NDArray) -> None:
        out[self.y] = mse(ball, self.x, self.y)
        for i, slope in enumerate(slopes(ball, self.x, self.y)):
            out[i] = slope

    def holds(self, p: NDArray, q: NDArray) -> bool:
        raise NotImplementedError


@kernel
def _measure_each(function: int, parameters: int, summaries: NDArray, out: NDArray) -> None:
    for row in range(len(out)):
        call(function, parameters, address(summaries, row), address(out, row), 0, 0)


def is_determined(count: NDArray, comoment: NDArray) -> NDArray[np.bool_]:
    """Whether each cluster has just one least-squares fit on k values; comoment is (m, k, k)."""
    variances = np.diagonal(comoment, axis1=1, axis2=2)
    varies = (variances > 0).all(axis=1) & np.isfinite(comoment).all(axis=(1, 2))
    determined = varies & (count > comoment.shape[1])
    if comoment.shape[1] > 1:
        spread = np.sqrt(variances[determined])
        correlation = comoment[determined] / spread[:, :, None] / spread[:, None, :]
        determined[determined] = np.linalg.eigvalsh(correlation)[:, 0] > _COLLINEAR
    return determined


def slope_errors(count: NDArray, mse: NDArray, comoment: NDArray) -> NDArray[np.float64]:
    """The standard errors of k slopes, from the co-moments (m, k, k) of the values fitted on.

    They are NaN where `mse` is, and where no degree of freedom is left.
    """
    freedom = count - comoment.shape[1] - 1
    rows = (freedom > 0) & ~np.isnan(mse)
    variances = np.diagonal(comoment[rows], axis1=1, axis2=2)
    spread = np.sqrt(variances)
    # Inverting correlations keeps the values' units out of the rounding.
    inverse = np.linalg.inv(comoment[rows] / spread[:, :, None] / spread[:, None, :])
    scatter = mse[rows] * count[rows] / freedom[rows]
    errors = np.full(comoment.shape[:2], np.nan)
    errors[rows] = np.sqrt(scatter[:, None] * np.diagonal(inverse, axis1=1, axis2=2) / variances)
    return errors


def fit_lines(count: NDArray, mean: NDArray, comoment: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Slopes, intercepts and MSEs of the last of w values on the others; comoment is (m, w, w)."""
    if mean.shape[1] == 1:
        return mean[:, :0], mean[:, 0], comoment[:, 0, 0] / count
    fit = _Fit(list(range(mean.shape[1] - 1)), mean.shape[1] - 1)
    parameters, out = fit.parameters(1), np.empty(mean.shape)
    summaries = summaries_from(count, mean, comoment)
    _measure_each(address_of(fit, "measure"), parameters.ctypes.data, summaries, out)
    return out[:, :-1], mean[:, -1] - (out[:, :-1] * mean[:, :-1]).sum(axis=1), out[:, -1]
