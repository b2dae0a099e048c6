"""Observations in memory. Every column is eight bytes wide, so that one array holds them all."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.jit import kernel

FIXED_COLUMNS = ("rank", "time", "lon", "lat")
RANK, TIME, LON, LAT = range(4)
NO_TIME = np.iinfo(np.int64).min
INDEX_BITS = 40  # a rank is its granule's number in the window, followed by its index


@dataclass(frozen=True)
class Observations:
    """`rank` and `time` (ns since 1970) are int64. The other columns are the bits of float64."""

    names: tuple[str, ...]
    columns: NDArray[np.int64]  # (len(names), n)

    def __len__(self) -> int:
        return self.columns.shape[1]

    def __getitem__(self, name: str) -> NDArray:
        position = self.names.index(name)
        column = self.columns[position]
        return column if position < LON else column.view(np.float64)

    def numbers(self, name: str) -> NDArray[np.float64]:
        """A column as constraints see it: time is in seconds, and NaN where unknown."""
        if name != "time":
            return self[name]
        return np.where(self[name] == NO_TIME, np.nan, self[name] / 1e9)

    def take(self, rows: NDArray) -> "Observations":
        return Observations(self.names, self.columns.take(rows, axis=1))

    def between(self, start: int, stop: int) -> "Observations":
        return Observations(self.names, self.columns[:, start:stop])


@kernel
def _transpose(records: NDArray, order: NDArray, columns: NDArray) -> None:
    for row in range(len(order)):
        for column in range(len(columns)):
            columns[column, row] = records[np.uint64(order[row]), column]


def from_records(names: Sequence[str], records: NDArray, order: NDArray) -> Observations:
    """The rows `order` of an (n, len(names)) array."""
    columns = np.empty((len(names), len(order)), np.int64)
    _transpose(records, order, columns)
    return Observations(tuple(names), columns)


def ascending(keys: NDArray, bits: int) -> NDArray[np.int64]:
    """A stable argsort of non-negative keys below 2^bits.

    Where each key and its position fit in one word, a plain sort of those words is much quicker.
    """
    position_bits = len(keys).bit_length()
    if bits + position_bits > 63:
        return np.argsort(keys, kind="stable")
    words = np.left_shift(keys, position_bits, dtype=np.int64)
    words |= np.arange(len(keys))
    words.sort()
    words &= (1 << position_bits) - 1
    return words


def by_rank(rank: NDArray[np.int64]) -> NDArray[np.int64]:
    """The order that sorts ranks."""
    index = rank & ((1 << INDEX_BITS) - 1)
    dense = (rank >> INDEX_BITS) * (index.max(initial=0) + 1) + index
    return ascending(dense, int(dense.max(initial=0)).bit_length())
