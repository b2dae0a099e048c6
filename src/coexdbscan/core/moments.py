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
    """One row per cluster, over w values and a list of pairs of them."""

    count: NDArray[np.float64]  # type: ignore[assignment]
    low: NDArray[np.float64]  # (m, w)
    high: NDArray[np.float64]  # (m, w)
    mean: NDArray[np.float64]  # (m, w)
    comoment: NDArray[np.float64]  # (m, pairs), sums of products of deviations from the mean


def _empty(clusters: int, width: int, pairs: int) -> Moments:
    low, high = np.full((clusters, width), np.inf), np.full((clusters, width), -np.inf)
    return Moments(np.zeros(clusters), low, high, np.zeros(low.shape), np.zeros((clusters, pairs)))


@kernel
def _accumulate(
    cluster: NDArray, values: NDArray, pairs: NDArray, origin: NDArray, sums: Moments
) -> None:
    """Sum deviations from each cluster's first point, which keeps large offsets harmless.

    Neighbouring rows are mostly of one cluster, so it sums a stretch of them in registers.
    """
    stop = 0
    while stop < len(cluster):
        start, at = stop, cluster[stop]
        while stop < len(cluster) and cluster[stop] == at:
            stop += 1
        rows = range(np.uint64(start), np.uint64(stop))
        for i in range(len(values)):
            if sums.count[at] == 0:
                origin[at, i] = values[i, start]
            low, high, zero, total = sums.low[at, i], sums.high[at, i], origin[at, i], 0.0
            for row in rows:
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
    sums = _empty(count, width, len(pairs))
    origin = np.zeros_like(sums.mean)
    for cluster, values in blocks:
        _accumulate(cluster, values, pairs, origin, sums)
    offset = sums.mean / np.maximum(sums.count, 1)[:, None]
    comoment = sums.comoment - offset[:, pairs[:, 0]] * sums.mean[:, pairs[:, 1]]
    return sums._replace(mean=origin + offset, comoment=comoment)


def merge_moments(
    parts: Iterable[tuple[NDArray, Moments]], count: int, width: int, pairs: NDArray
) -> Moments:
    """Combine parts, each with the distinct clusters that its rows are for (Chan et al., 1979)."""
    total = _empty(count, width, len(pairs))
    for at, part in parts:
        before = total.count[at]
        share = (part.count / (before + part.count))[:, None]
        apart = part.mean - total.mean[at]
        between = apart[:, pairs[:, 0]] * (before[:, None] * share) * apart[:, pairs[:, 1]]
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


def fit_lines(count: NDArray, mean: NDArray, comoment: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Slopes, intercepts and MSEs of the last of w values on the others; comoment is (m, w, w)."""
    if mean.shape[1] == 1:
        return mean[:, :0], mean[:, 0], comoment[:, 0, 0] / count
    fit = _Fit(list(range(mean.shape[1] - 1)), mean.shape[1] - 1)
    parameters, out = fit.parameters(1), np.empty(mean.shape)
    summaries = summaries_from(count, mean, comoment)
    _measure_each(address_of(fit, "measure"), parameters.ctypes.data, summaries, out)
    return out[:, :-1], mean[:, -1] - (out[:, :-1] * mean[:, :-1]).sum(axis=1), out[:, -1]
