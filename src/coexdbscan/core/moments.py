"""Per-cluster sums, extremes and co-moments, which merge across any split of the points."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.compile.intrinsics import call
from coexdbscan.core.compile.jit import kernel
from coexdbscan.core.constraints.compiler import address_of
from coexdbscan.core.constraints.kinds import Dim, Dims, PairConstraint
from coexdbscan.core.constraints.rules import address
from coexdbscan.core.summary import Summary, mse, slopes, summaries_from

_COLLINEAR = 1e-12  # the share of variance below which one value only repeats the others


class Moments(NamedTuple):
    """One row per cluster, over w values and a list of pairs of them.

    NaN is passed over, so a pair's co-moment holds only if its values are NaN in the same rows.
    """

    count: NDArray[np.float64]  # type: ignore[assignment]
    low: NDArray[np.float64]  # (m, w)
    high: NDArray[np.float64]  # (m, w)
    mean: NDArray[np.float64]  # (m, w)
    comoment: NDArray[np.float64]  # (m, pairs), sums of products of deviations from the mean
    missing: NDArray[np.float64]  # (m, w), how many are NaN. It has no columns if none is.

    def known(self, values: NDArray | slice) -> NDArray[np.float64]:
        """How many of each cluster's points have these values. It broadcasts to (m, values)."""
        count = self.count[:, None]
        return count - self.missing[:, values] if self.missing.shape[1] else count


def _empty(clusters: int, width: int, pairs: int) -> Moments:
    low, high = np.full((clusters, width), np.inf), np.full((clusters, width), -np.inf)
    mean, comoment = np.zeros(low.shape), np.zeros((clusters, pairs))
    return Moments(np.zeros(clusters), low, high, mean, comoment, np.zeros((clusters, 0)))


@kernel
def _accumulate(
    cluster: NDArray, values: NDArray, pairs: NDArray, origin: NDArray, sums: Moments
) -> None:
    """Sum deviations from each cluster's first value, which keeps large offsets harmless.

    Neighbouring rows are mostly of one cluster, so it sums a stretch of them in registers.
    """
    stop = 0
    while stop < len(cluster):
        start, at = stop, cluster[stop]
        while stop < len(cluster) and cluster[stop] == at:
            stop += 1
        rows = range(np.uint64(start), np.uint64(stop))
        for i in range(len(values)):
            if sums.low[at, i] == np.inf:
                for row in rows:
                    if not np.isnan(values[i, row]):
                        origin[at, i] = values[i, row]
                        break
            low, high, zero, total = sums.low[at, i], sums.high[at, i], origin[at, i], 0.0
            for row in rows:
                if np.isnan(values[i, row]):
                    sums.missing[at, i] += 1
                    values[i, row] = 0.0
                    continue
                low, high = min(low, values[i, row]), max(high, values[i, row])
                values[i, row] -= zero
                total += values[i, row]
            sums.low[at, i], sums.high[at, i] = low, high
            sums.mean[at, i] += total
        for k in range(len(pairs)):
            a, b, total = np.uint64(pairs[k, 0]), np.uint64(pairs[k, 1]), 0.0
            for row in rows:
                total += values[a, row] * values[b, row]
            sums.comoment[at, k] += total
        sums.count[at] += stop - start


def moments_of(
    blocks: Iterable[tuple[NDArray, NDArray]], count: int, width: int, pairs: NDArray
) -> Moments:
    """Summarise blocks of (each row's cluster, values of shape (width, rows)), which it spoils."""
    sums = _empty(count, width, len(pairs))._replace(missing=np.zeros((count, width)))
    origin = np.zeros_like(sums.mean)
    for cluster, values in blocks:
        _accumulate(cluster, values, pairs, origin, sums)
    if not sums.missing.any():
        sums = sums._replace(missing=np.zeros((count, 0)))
    offset = sums.mean / np.maximum(sums.known(slice(None)), 1)
    comoment = sums.comoment - offset[:, pairs[:, 0]] * sums.mean[:, pairs[:, 1]]
    return sums._replace(mean=origin + offset, comoment=comoment)


def merge_moments(
    parts: Iterable[tuple[NDArray, Moments]], count: int, width: int, pairs: NDArray
) -> Moments:
    """Combine parts, each with the distinct clusters that its rows are for (Chan et al., 1979)."""
    total = _empty(count, width, len(pairs))
    for at, part in parts:
        if part.missing.shape[1] > total.missing.shape[1]:
            total = total._replace(missing=np.zeros((count, width)))
        before, added = total.count[at, None], part.known(slice(None))
        if total.missing.shape[1]:
            before = before - total.missing[at]
        if part.missing.shape[1]:
            total.missing[at] += part.missing
        share = added / np.maximum(before + added, 1)
        apart = part.mean - total.mean[at]
        between = (apart * (before * share))[:, pairs[:, 0]] * apart[:, pairs[:, 1]]
        total.comoment[at] += part.comoment + between
        total.mean[at] += apart * share
        total.count[at] += part.count
        total.low[at] = np.minimum(total.low[at], part.low)
        total.high[at] = np.maximum(total.high[at], part.high)
    return total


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
