"""Per-cluster sums, extremes and co-moments, which merge across any split of the points."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.compile.jit import kernel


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
