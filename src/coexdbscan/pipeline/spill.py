"""Observations on scratch: writing them as a spill, and reading regions of a window back.

A spill is a series of segments. Each holds one window's observations from up to about
`SEGMENT_ROWS` read together. For a window that may be cut into tiles, they are records sorted by
cell, with their cell keys. For one that is expected to be loaded whole, they are columns as they
were read, which spares two sorts. Either kind can be read in either way.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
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
    by_rank,
    fill_records,
    transpose,
)
from coexdbscan.storage.arrays import ArrayFile, ArrayWriter, joined, writing_arrays
from coexdbscan.storage.location import Location

SEGMENT_ROWS = 1_000_000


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

    def __init__(self, writer: ArrayWriter, by_cell: bool = True) -> None:
        self._writer, self._by_cell = writer, by_cell
        self._parts: dict[int, list[Sequence[NDArray]]] = defaultdict(list)  # by window
        self._held = self.taken = 0
        self.segments: list[tuple[int, int]] = []  # window and number of observations

    def add(self, columns: Sequence[NDArray], windows: dict[int, NDArray] | None = None) -> None:
        """Take the columns of `Observations`, and the rows of each window if there are windows."""
        count = len(columns[RANK])
        for window, rows in ({0: columns[RANK]} if windows is None else windows).items():
            own = columns if len(rows) == count else [column[rows] for column in columns]
            self._parts[window].append(own)
        self._held += count
        self.taken += count
        if self._held >= (SEGMENT_ROWS if self._by_cell else SEGMENT_ROWS // 4):
            self.flush()

    def flush(self) -> None:
        self._held = 0
        for window in list(self._parts):
            parts, segment = self._parts.pop(window), len(self.segments)
            self.segments.append((window, sum(len(columns[RANK]) for columns in parts)))
            if self._by_cell:
                records, keys = _as_records(parts)
                order = ascending(keys, 32)
                self._writer.add_rows(f"records{segment}", records, order)
                self._writer.add_sorted(f"keys{segment}", keys[order])
            else:
                for position, pieces in enumerate(zip(*parts, strict=True)):
                    self._writer.add_parts(f"column{segment}.{position}", pieces)


def _as_records(parts: list[Sequence[NDArray]]) -> tuple[NDArray[np.int64], NDArray[np.uint32]]:
    """Records and their cell keys. The parts are used up, to bound memory."""
    count = sum(len(columns[RANK]) for columns in parts)
    records, keys = np.empty((count, len(parts[0])), np.int64), np.empty(count, np.uint32)
    while parts:
        columns = parts.pop()
        rows = slice(count - len(columns[RANK]), count)
        fill_records(records[rows], columns)
        keys[rows], count = cell_keys(columns[LON], columns[LAT]), rows.start
    return records, keys


def spill_columns(file: Location, columns: Sequence[NDArray], by_cell: bool = True) -> int:
    """Write the columns of `Observations` as one segment, if they have rows, and count those."""
    count = len(columns[RANK])
    if count:
        with writing_arrays(file) as writer:
            spiller = Spiller(writer, by_cell)
            spiller.add(columns)
            spiller.flush()
    return count


def check_count(stage: str, expected: int, found: int) -> None:
    if found != expected:
        raise ScratchError(f"{stage} gave {found:,} observations where there were {expected:,}")


class _Segment:
    """A segment of an open spill, of either kind."""

    def __init__(self, file: ArrayFile, number: int) -> None:
        self._file, self._number = file, number
        self._is_by_cell = f"keys{number}" in file
        [self.rows] = file.shape(f"keys{number}" if self._is_by_cell else self._column(RANK))

    def _column(self, position: int) -> str:
        return f"column{self._number}.{position}"

    @cached_property
    def _keys(self) -> NDArray[np.uint32]:
        return cell_keys(self._file[self._column(LON)], self._file[self._column(LAT)])

    def count_below(self, keys: NDArray) -> NDArray[np.int64]:
        """How many observations have a cell key below each of `keys`."""
        if not self._is_by_cell:
            return np.searchsorted(np.sort(self._keys), keys)
        found = self._file.search(f"keys{self._number}", keys.astype(np.uint32))
        return np.where(keys < 2**32, found, self.rows)

    def read_records(self, ranges: list[list[int]], out: NDArray[np.int64]) -> None:
        """Fill `out` with some ranges of the observations, in order of cell."""
        if self._is_by_cell:
            self._file.read_ranges(f"records{self._number}", ranges, out)
        elif ranges:
            order = ascending(self._keys, 32)
            rows = np.concatenate([order[start:stop] for start, stop in ranges])
            fill_records(out, [self._file[self._column(k)][rows] for k in range(out.shape[1])])

    def read_columns(self, out: NDArray[np.int64]) -> None:
        """Fill `out`, of shape (columns, rows), with all the observations."""
        if self._is_by_cell:
            records = self._file[f"records{self._number}"]
            return transpose(records, by_rank(records[:, RANK], np.arange(self.rows)), out)
        names = [self._column(position) for position in range(len(out))]
        self._file.prefetch((name, 0, self.rows) for name in names)
        for name, column in zip(names, out, strict=True):
            self._file.read_into(name, 0, column)


def _each_spill(function: Callable[[Segments], None], spills: Sequence[Segments]) -> None:
    if spills:
        spills[0].file.map(function, spills)


def count_below(spills: Sequence[Segments], keys: NDArray[np.int64]) -> NDArray[np.int64]:
    distinct, position = np.unique(keys, return_inverse=True)
    counts, adding = np.zeros(len(distinct), np.int64), threading.Lock()

    def count(spill: Segments) -> None:
        with ArrayFile(spill.file) as file:
            found = sum(_Segment(file, k).count_below(distinct) for k in spill.segments)
        with adding:
            counts[:] += found

    _each_spill(count, spills)
    return counts[position]


@kernel
def _renumber_granules(ranks: NDArray, step: int, numbers: NDArray) -> None:
    for at in range(0, len(ranks), step):
        ranks[at] = numbers[ranks[at] >> INDEX_BITS] << INDEX_BITS | ranks[at] & INDEX_MASK


class _Claims:
    """Shares out the rows of an array among threads that fill it."""

    def __init__(self, stage: str, count: int) -> None:
        self._stage, self._count, self._taken, self._lock = stage, count, 0, threading.Lock()

    def take(self, rows: int) -> slice:
        with self._lock:
            self._taken += rows
            if self._taken > self._count:
                self.check()
            return slice(self._taken - rows, self._taken)

    def check(self) -> None:
        check_count(self._stage, self._count, self._taken)


def load_records(spills: Sequence[Segments], cover: NDArray, count: int, width: int) -> NDArray:
    """The `count` records, each of `width` columns, whose cells lie in the ranges of `cover`.

    They are in no particular order.
    """
    records, claims = np.empty((count, width), np.int64), _Claims("loading a tile", count)

    def load(spill: Segments) -> None:
        with ArrayFile(spill.file) as file:
            for segment in (_Segment(file, number) for number in spill.segments):
                ranges = joined(segment.count_below(cover))
                own = records[claims.take(sum(stop - start for start, stop in ranges))]
                segment.read_records(ranges, own)
                _renumber_granules(own.reshape(-1), width, np.array(spill.numbers))

    _each_spill(load, spills)
    claims.check()
    return records


def load_columns(spills: Sequence[Segments], count: int, width: int) -> NDArray[np.int64]:
    """All `count` observations, with shape (width, count), in order of rank."""
    columns, claims = np.empty((width, count), np.int64), _Claims("loading a window", count)

    def load(spill: Segments) -> None:
        with ArrayFile(spill.file) as file:
            for segment in (_Segment(file, number) for number in spill.segments):
                own = columns[:, claims.take(segment.rows)]
                segment.read_columns(own)
                _renumber_granules(own[RANK], 1, np.array(spill.numbers))

    _each_spill(load, spills)
    claims.check()
    rank = columns[RANK]
    if (rank[1:] < rank[:-1]).any():
        order = by_rank(rank, np.arange(count))
        for column in columns:
            column[:] = column[order]
    return columns
