"""Agreement between two labellings. Noise counts as one more cluster, as in the paper.

Workers use this, so it needs no scikit-learn.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from coexdbscan.errors import JobError


class Contingency(NamedTuple):
    """The pairs of labels that occur, and how often. Labels are numbered from 0 in their order."""

    first: NDArray[np.int64]
    second: NDArray[np.int64]
    counts: NDArray[np.int64]

    def sizes(self) -> tuple[NDArray, NDArray]:
        """How many observations have each first label, and each second."""
        return np.bincount(self.first, self.counts), np.bincount(self.second, self.counts)

    def adjusted_rand(self) -> float:
        def pairs(sizes: NDArray) -> int:
            sizes = sizes.astype(np.int64)
            return int((sizes * (sizes - 1) // 2).sum())

        both, first, second = (pairs(sizes) for sizes in (self.counts, *self.sizes()))
        if both == first == second:
            return 1.0
        total = pairs(self.counts.sum(keepdims=True))
        return 2 * (both * total - first * second) / ((first + second) * total - 2 * first * second)

    def accuracy(self) -> float:
        from scipy.sparse import csr_array
        from scipy.sparse.csgraph import min_weight_full_bipartite_matching

        few, many = sorted([self.first, self.second], key=np.max)
        spare = np.arange(few.max() + 1)  # a partner of no worth for each, so that all can match
        ends = np.array([np.append(few, spare), np.append(many, many.max() + 1 + spare)], np.int32)
        worth = csr_array((np.append(self.counts + 1.0, np.ones(len(spare))), tuple(ends)))
        matched = worth[min_weight_full_bipartite_matching(worth, maximize=True)]
        return float((matched.sum() - len(spare)) / self.counts.sum())


def pair_keys(first: NDArray, second: NDArray) -> NDArray[np.int64]:
    """One number for each pair of 32-bit labels."""
    return first.astype(np.int64) << 32 | second.astype(np.int64) + 2**31


def contingency(blocks: Iterable[NDArray]) -> Contingency:
    """Count blocks of `pair_keys`, of which there is at least one."""
    found = [np.unique(keys, return_counts=True) for keys in blocks]
    keys, counts = map(np.concatenate, zip(*found, strict=True))
    keys, position = np.unique(keys, return_inverse=True)
    first, second = (np.unique(v, return_inverse=True)[1] for v in (keys >> 32, keys & 2**32 - 1))
    return Contingency(first, second, np.bincount(position, counts).astype(np.int64))


def numbered(labels: ArrayLike, name: str, count: int | None = None) -> NDArray[np.int64]:
    """Labels of any type as numbers from 0, after checking that there are `count`."""
    import pandas as pd

    values = np.asarray(labels)
    if values.ndim != 1 or not len(values) or count not in (None, len(values)):
        wanted = f"{count:,} labels" if count else "a list of labels"
        raise JobError(f"{name}: expected {wanted}, not an array of shape {values.shape}")
    numbers, _ = pd.factorize(values)
    if numbers.min() < 0:
        raise JobError(f"{name}: row {numbers.argmin()} has no label")
    return numbers


def _compared(truth: ArrayLike, labels: ArrayLike) -> Contingency:
    first = numbered(truth, "truth")
    return contingency([pair_keys(first, numbered(labels, "labels", len(first)))])


def adjusted_rand(truth: ArrayLike, labels: ArrayLike) -> float:
    """The adjusted Rand index (ARI): 1 for the same partition, and about 0 for chance."""
    return _compared(truth, labels).adjusted_rand()


def accuracy(truth: ArrayLike, labels: ArrayLike) -> float:
    """The share of observations that are right under the best pairing of clusters with classes."""
    return _compared(truth, labels).accuracy()
