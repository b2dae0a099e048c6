"""Observations on scratch: writing them as a spill, and reading regions of a window back.

A spill is a series of segments. Each holds one window's observations from up to about
`SEGMENT_ROWS` read together, as records sorted by cell, and their cell keys.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.compile.jit import kernel
from coexdbscan.core.ordering import ascending
from coexdbscan.errors import ScratchError
from coexdbscan.partitioning.cells import cell_keys
from coexdbscan.pipeline.observations import (
    FIXED_COLUMNS,
    INDEX_BITS,
    INDEX_MASK,
    LAT,
    LON,
    RANK,
    fill_records,
)
from coexdbscan.storage.arrays import ArrayFile, ArrayWriter, writing_arrays
from coexdbscan.storage.location import Location

SEGMENT_ROWS = 400_000
EVERY_CELL = np.array([[0, 2**32]])


class Segments(NamedTuple):
    """The part of one spill that belongs to a window."""

    file: Location
    segments: list[int]
    numbers: list[int]  # each of the spill's granules' number in the window


def bytes_per_observation(columns: int) -> int:
    """The scratch space of a spilled observation with this many variables and features."""
    return 8 * (len(FIXED_COLUMNS) + columns) + 4


def spill_bytes(rows: int, columns: int, pieces: int) -> int:
    """The most that a spill takes. `pieces` counts its granules and their parts in each window."""
    return int(rows * (bytes_per_observation(columns) + 0.1)) + 512 * pieces + 4096


def tile_bytes(rows: int, columns: int) -> int:
    """What a window in several tiles needs besides its spills, with a margin for many edges."""
    return int(1.5 * rows * bytes_per_observation(columns))


class Spiller:
    """Gathers observations, and writes them out as segments whenever there are enough."""

    def __init__(self, writer: ArrayWriter) -> None:
        self._writer = writer
        self._parts: list[Sequence[NDArray]] = []
        self._members: dict[int, list[NDArray]] = defaultdict(list)  # rows, by window
        self._held = self.taken = 0
        self.segments: list[tuple[int, int]] = []  # window and number of observations

    def add(self, columns: Sequence[NDArray], windows: dict[int, NDArray] | None = None) -> None:
        """Take the columns of `Observations`, and the rows of each window if there are windows."""
        count = len(columns[RANK])
        for window, rows in ({0: np.arange(count)} if windows is None else windows).items():
            self._members[window].append(rows + self._held)
        self._parts.append(columns)
        self._held += count
        self.taken += count
        if self._held >= SEGMENT_ROWS:
            self.flush()

    def flush(self) -> None:
        width = len(self._parts[0]) if self._parts else 0
        records, keys = np.empty((self._held, width), np.int64), np.empty(self._held, np.uint32)
        filled = 0
        for columns in self._parts:
            part = slice(filled, filled + len(columns[RANK]))
            fill_records(records[part], columns)
            keys[part] = cell_keys(columns[LON], columns[LAT])
            filled = part.stop
        self._parts, self._held = [], 0
        for window in list(self._members):
            rows = np.concatenate(self._members.pop(window))
            order, segment = rows[ascending(keys[rows], 32)], len(self.segments)
            self._writer.add_rows(f"records{segment}", records, order)
            self._writer.add_sorted(f"keys{segment}", keys[order])
            self.segments.append((window, len(order)))


def spill_columns(file: Location, columns: Sequence[NDArray]) -> int:
    """Write the columns of `Observations` as one segment, if they have rows, and count those."""
    count = len(columns[RANK])
    if count:
        with writing_arrays(file) as writer:
            spiller = Spiller(writer)
            spiller.add(columns)
            spiller.flush()
    return count


def check_count(stage: str, expected: int, found: int) -> None:
    if found != expected:
        raise ScratchError(f"{stage} gave {found:,} observations where there were {expected:,}")


def _positions(file: ArrayFile, segment: int, keys: NDArray) -> NDArray[np.int64]:
    """How many of a segment's observations have a cell key below each of `keys`."""
    name = f"keys{segment}"
    return np.where(keys < 2**32, file.search(name, keys.astype(np.uint32)), file.shape(name)[0])


def _each_spill(function: Callable[[Segments], None], spills: Sequence[Segments]) -> None:
    if spills:
        spills[0].file.map(function, spills)


def count_below(spills: Sequence[Segments], keys: NDArray[np.int64]) -> NDArray[np.int64]:
    distinct, position = np.unique(keys, return_inverse=True)
    counts, adding = np.zeros(len(distinct), np.int64), threading.Lock()

    def count(spill: Segments) -> None:
        with ArrayFile(spill.file) as file:
            found = sum(_positions(file, segment, distinct) for segment in spill.segments)
        with adding:
            counts[:] += found

    _each_spill(count, spills)
    return counts[position]


@kernel
def _renumber_granules(records: NDArray, numbers: NDArray) -> None:
    for row in range(len(records)):
        rank = records[row, RANK]
        records[row, RANK] = numbers[rank >> INDEX_BITS] << INDEX_BITS | rank & INDEX_MASK


def load_records(spills: Sequence[Segments], cover: NDArray, count: int, width: int) -> NDArray:
    """The `count` records, each of `width` columns, whose cells lie in the ranges of `cover`.

    They are in no particular order.
    """
    records, filled, claiming = np.empty((count, width), np.int64), 0, threading.Lock()

    def load(spill: Segments) -> None:
        nonlocal filled
        with ArrayFile(spill.file) as file:
            spans = [
                (f"records{segment}", start, stop)
                for segment in spill.segments
                for start, stop in _joined(_positions(file, segment, cover))
            ]
            rows = sum(stop - start for _, start, stop in spans)
            with claiming:
                own, filled = records[filled : filled + rows], filled + rows
            file.prefetch(spans)
            rest = own
            for name, start, stop in spans:
                file.read_into(name, start, rest[: stop - start])
                rest = rest[stop - start :]
        _renumber_granules(own, np.array(spill.numbers))

    _each_spill(load, spills)
    check_count("loading a tile", count, filled)
    return records


def _joined(ranges: NDArray) -> list[list[int]]:
    """Ranges, without the empty ones, and as one where they touch."""
    ends = ranges[ranges[:, 0] < ranges[:, 1]].ravel()
    touching = np.flatnonzero(ends[1:] == ends[:-1])
    return np.delete(ends, np.append(touching, touching + 1)).reshape(-1, 2).tolist()
