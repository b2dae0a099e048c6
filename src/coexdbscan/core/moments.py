"""Per-cluster sums, extremes and co-moments, which merge across any split of the points."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.compiler import address_of
from coexdbscan.core.constraints import Dim, Dims, PairConstraint
from coexdbscan.core.jit import kernel
from coexdbscan.core.machine import call
from coexdbscan.core.rules import address
from coexdbscan.core.summary import Summary, mse, slopes, summaries_from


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
    """Sum deviations from each cluster's first point, which keeps large offsets harmless."""
    for row in range(len(cluster)):
        at = np.uint64(cluster[row])
        if sums.count[at] == 0:
            for i in range(len(values)):
                origin[at, i] = values[i, row]
        sums.count[at] += 1
        for i in range(len(values)):
            value = values[i, row]
            sums.low[at, i] = min(sums.low[at, i], value)
            sums.high[at, i] = max(sums.high[at, i], value)
            sums.mean[at, i] += value - origin[at, i]
        for k in range(len(pairs)):
            a, b = np.uint64(pairs[k, 0]), np.uint64(pairs[k, 1])
            sums.comoment[at, k] += (values[a, row] - origin[at, a]) * (
                values[b, row] - origin[at, b]
            )


def moments_of(cluster: NDArray[np.int32], count: int, values: NDArray, pairs: NDArray) -> Moments:
    """Summarise `values`, shape (w, n), by `cluster`, in which each of `count` numbers occurs."""
    sums = _empty(count, len(values), len(pairs))
    origin = np.zeros_like(sums.mean)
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


def fit_lines(count: NDArray, mean: NDArray, comoment: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Slopes, intercepts and MSEs of the last of w values on the others; comoment is (m, w, w)."""
    fit = _Fit(list(range(mean.shape[1] - 1)), mean.shape[1] - 1)
    parameters, out = fit.parameters(1), np.empty(mean.shape)
    summaries = summaries_from(count, mean, comoment)
    _measure_each(address_of(fit, "measure"), parameters.ctypes.data, summaries, out)
    return out[:, :-1], mean[:, -1] - (out[:, :-1] * mean[:, :-1]).sum(axis=1), out[:, -1]
