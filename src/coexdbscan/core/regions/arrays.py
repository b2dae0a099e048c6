"""Sums, quantiles and edges, grouped by integer keys."""

import math
from typing import NamedTuple

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from coexdbscan.core.compile.jit import kernel
from coexdbscan.core.ordering import run_starts

LOW_HALF = 2**32 - 1


def pack(high: NDArray, low: NDArray) -> NDArray[np.int64]:
    """One key for each pair of non-negative 32-bit numbers."""
    keys = np.left_shift(high, 32, dtype=np.int64)
    keys |= low
    return keys


@kernel
def _add_rows(groups: NDArray, values: NDArray, out: NDArray) -> None:
    for row in range(len(groups)):
        for column in range(values.shape[1]):
            out[uint64(groups[row]), column] += values[row, column]


def sum_rows(groups: NDArray, values: NDArray, count: int) -> NDArray:
    """The sum of the rows of `values` in each of `count` groups, added in their order."""
    out = np.zeros((count, *values.shape[1:]), values.dtype)
    width = math.prod(values.shape[1:])
    rows = np.ascontiguousarray(values).reshape(len(values), width)
    _add_rows(groups.astype(np.int64, copy=False), rows, out.reshape(count, width))
    return out


def sum_by_key(keys: NDArray, values: NDArray) -> tuple[NDArray[np.int64], NDArray]:
    """The distinct keys in order, and the sum of the rows of `values` that have each."""
    order = np.argsort(keys)
    keys = keys[order]
    starts = run_starts(keys)
    group = np.empty(len(keys), np.int64)
    group[order] = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(keys)))
    return keys[starts], sum_rows(group, values, len(starts))


def quantiles_by_group(
    groups: NDArray, values: NDArray[np.uint32], count: int, shares: list[float]
) -> NDArray[np.int64]:
    """Shape (len(shares), count), with -1 for a group that has no value."""
    if not len(groups):
        return np.full((len(shares), count), -1)
    keys = pack(groups, values)
    keys.sort()
    bounds = np.searchsorted(keys, np.arange(count + 1) << 32)
    sizes = np.diff(bounds)
    places = bounds[:-1] + np.rint(np.outer(shares, sizes - 1)).astype(np.int64)
    return np.where(sizes > 0, keys.take(places, mode="clip") & LOW_HALF, -1)


class Edges(NamedTuple):
    """Pairs of adjacent things, and how many links cross between the two."""

    first: NDArray[np.int32]
    second: NDArray[np.int32]
    links: NDArray[np.int64]

    @classmethod
    def unlinked(cls, first: NDArray, second: NDArray) -> "Edges":
        return cls(first.astype(np.int32), second.astype(np.int32), np.zeros(len(first), np.int64))

    @classmethod
    def counted(cls, first: NDArray, second: NDArray) -> "Edges":
        """Each pair once, with a link for each time that it occurs."""
        keys = pack(np.minimum(first, second), np.maximum(first, second))
        keys.sort()
        starts = run_starts(keys)
        return cls.of_keys(keys[starts], np.diff(starts, append=len(keys)))

    @classmethod
    def joined(cls, *parts: "Edges") -> "Edges":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @classmethod
    def of_keys(cls, keys: NDArray, links: NDArray) -> "Edges":
        return cls((keys >> 32).astype(np.int32), (keys & LOW_HALF).astype(np.int32), links)

    def take(self, rows: NDArray) -> "Edges":
        return Edges(self.first[rows], self.second[rows], self.links[rows])

    def renamed(self, names: NDArray[np.int32]) -> "Edges":
        return Edges(names[self.first], names[self.second], self.links)

    def totals_for(self, first: NDArray, second: NDArray) -> NDArray[np.int64]:
        """The links of all edges between each of these pairs, in which `first` is the lower."""
        known = self.distinct()
        keys, wanted = np.append(pack(known.first, known.second), -1), pack(first, second)
        found = np.searchsorted(keys[:-1], wanted)
        return np.where(keys[found] == wanted, np.append(known.links, 0)[found], 0)

    def distinct(self) -> "Edges":
        """Each pair of different things once, in order, with its links added up."""
        first, second, links = self.take(np.flatnonzero(self.first != self.second))
        keys = pack(np.minimum(first, second), np.maximum(first, second))
        return self.of_keys(*sum_by_key(keys, links))
