"""Observations in memory. Every column is eight bytes wide, so that one array holds them all."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.compile.jit import kernel
from coexdbscan.core.ordering import ascending
from coexdbscan.job.quantities import NO_TIME, SECOND
from coexdbscan.store.groups import INDEX_BITS
from coexdbscan.store.integers import converted

FIXED_COLUMNS = ("rank", "time", "lon", "lat")
RANK, TIME, LON, LAT = range(4)
INDEX_MASK = (1 << INDEX_BITS) - 1


@kernel
def _as_seconds(time: NDArray, out: NDArray) -> None:
    for row in range(len(time)):
        seconds = time[row] // SECOND  # so that it is rounded only once
        out[row] = seconds + (time[row] - seconds * SECOND) / SECOND
        if time[row] == NO_TIME:
            out[row] = np.nan


@dataclass(frozen=True)
class Observations:
    """`rank` and `time` (ns since 1970) are int64. The other columns are the bits of float64.

    Only the `large` ones, whose whole numbers float64 would round, are those of another type.
    """

    names: tuple[str, ...]
    columns: NDArray[np.int64]  # (len(names), n)
    large: Mapping[str, np.dtype] = field(default_factory=dict)

    def __len__(self) -> int:
        return self.columns.shape[1]

    def __getitem__(self, name: str) -> NDArray:
        position = self.names.index(name)
        column = self.columns[position]
        return column if position < LON else column.view(self.large.get(name, np.float64))

    def numbers(self, name: str) -> NDArray[np.float64]:
        """A column as constraints see it: time is in seconds, and NaN where unknown."""
        if name in self.large:
            return converted(self[name], np.float64)
        if name != "time":
            return self[name]
        seconds = np.empty(len(self))
        _as_seconds(np.ascontiguousarray(self[name]), seconds)
        return seconds

    def take(self, rows: NDArray) -> "Observations":
        return replace(self, columns=self.columns.take(rows, axis=1))

    def without(self, rows: NDArray) -> "Observations":
        return self.take(np.delete(np.arange(len(self)), rows)) if len(rows) else self

    def between(self, start: int, stop: int) -> "Observations":
        return replace(self, columns=self.columns[:, start:stop])


@kernel
def _close_gaps(keys: NDArray) -> int:
    """Take from some ranks the bits that no index uses, and return a bound."""
    used = 0
    for k in range(len(keys)):
        used |= keys[k]
    index_bits = 0
    while (used & INDEX_MASK) >> index_bits:
        index_bits += 1
    for k in range(len(keys)):
        keys[k] = keys[k] >> INDEX_BITS << index_bits | keys[k] & INDEX_MASK
    return used >> INDEX_BITS << index_bits | used & INDEX_MASK


def by_rank(ranks: NDArray[np.int64], rows: NDArray[np.int64]) -> NDArray[np.int64]:
    """Some rows, in order of their ranks."""
    keys = ranks[rows]
    bits = _close_gaps(keys).bit_length()
    return rows.take(ascending(keys, bits), out=keys, mode="clip")
