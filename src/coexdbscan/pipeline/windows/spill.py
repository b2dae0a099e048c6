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
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.compile.jit import kernel
from coexdbscan.core.ordering import ascending
from coexdbscan.errors import ScratchError
from coexdbscan.partitioning.cells import Rectangle, cell_keys, cover
from coexdbscan.partitioning.halos import OUTSIDE, Halo, zones
from coexdbscan.pipeline.windows.observations import (
    FIXED_COLUMNS,
    INDEX_MASK,
    LAT,
    LON,
    RANK,
    by_rank,
)
from coexdbscan.pipeline.windows.records import field, floats, pack, unpack
from coexdbscan.storage.arrays import ArrayFile, ArrayWriter, joined, writing_arrays
from coexdbscan.storage.location import Location
from coexdbscan.store.groups import INDEX_BITS

SEGMENT_ROWS = 1_000_000
_Answer = TypeVar("_Answer")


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
                keys = np.concatenate([cell_keys(each[LON], each[LAT]) for each in parts])
                order = ascending(keys, 32)
                self._writer.add_rows(f"records{segment}", pack(parts), order)
                self._writer.add_sorted(f"keys{segment}", keys[order])
            else:
                for position, pieces in enumerate(zip(*parts, strict=True)):
                    self._writer.add_parts(f"column{segment}.{position}", pieces)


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

    def read_cells(self, cells: NDArray[np.int64], width: int) -> NDArray:
        """The records whose cell keys lie in some ranges, in order of cell."""
        ranges = joined(self.count_below(cells))
        if self._is_by_cell:
            name, count = f"records{self._number}", sum(stop - start for start, stop in ranges)
            found = np.empty(count, self._file.dtype(name))
            self._file.read_ranges(name, ranges, found)
            return found
        order = ascending(self._keys, 32)
        rows = np.concatenate([order[:0], *(order[start:stop] for start, stop in ranges)])
        return pack([[self._file[self._column(k)][rows] for k in range(width)]])

    def read_columns(self, out: NDArray[np.int64]) -> None:
        """Fill `out`, of shape (columns, rows), with all the observations."""
        if self._is_by_cell:
            found = self._file[f"records{self._number}"]
            rows = by_rank(field(found, RANK), np.arange(self.rows))
            return unpack(found, rows, out)
        names = [self._column(position) for position in range(len(out))]
        self._file.prefetch((name, 0, self.rows) for name in names)
        for name, column in zip(names, out, strict=True):
            self._file.read_into(name, 0, column)


def _each_spill(
    function: Callable[[Segments], _Answer], spills: Sequence[Segments]
) -> list[_Answer]:
    return spills[0].file.map(function, spills) if spills else []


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
def _renumber_granules(ranks: NDArray, numbers: NDArray) -> None:
    for at in range(len(ranks)):
        ranks[at] = numbers[ranks[at] >> INDEX_BITS] << INDEX_BITS | ranks[at] & INDEX_MASK


class _Claims:
    """Shares out the rows of an array among threads that fill it."""

    def __init__(self, count: int) -> None:
        self._count, self._taken, self._lock = count, 0, threading.Lock()

    def take(self, rows: int) -> slice:
        with self._lock:
            self._taken += rows
            if self._taken > self._count:
                self.check()
            return slice(self._taken - rows, self._taken)

    def check(self) -> None:
        check_count("loading a window", self._count, self._taken)


class _Part(NamedTuple):
    """What one segment has in some cells."""

    records: NDArray
    numbers: list[int]  # of its spill's granules

    def some_rank(self) -> tuple[int, int]:
        granule, index = divmod(int(field(self.records, RANK)[0]), 1 << INDEX_BITS)
        return self.numbers[granule], index


def _read_cells(spills: Sequence[Segments], cells: NDArray, count: int, width: int) -> list[_Part]:
    def read(spill: Segments) -> list[_Part]:
        with ArrayFile(spill.file) as file:
            segments = (_Segment(file, number) for number in spill.segments)
            return [_Part(each.read_cells(cells, width), spill.numbers) for each in segments]

    parts = [part for each in _each_spill(read, spills) for part in each if len(part.records)]
    check_count("loading a tile", count, sum(len(part.records) for part in parts))
    return sorted(parts, key=_Part.some_rank)


def _as_columns(parts: list[_Part], rows: list[NDArray], width: int) -> NDArray[np.int64]:
    """Some rows of each part, end to end. The parts are used up, to bound memory."""
    stop = sum(map(len, rows))
    columns = np.empty((width, stop), np.int64)
    while parts:
        part, own_rows = parts.pop(), rows.pop()
        own = columns[:, stop - len(own_rows) : stop]
        stop -= len(own_rows)
        unpack(part.records, own_rows, own)
        _renumber_granules(own[RANK], np.array(part.numbers))
    return columns


def _sort_by_rank(columns: NDArray[np.int64], *others: NDArray) -> None:
    """Segments are each in order of rank, and nearly always follow each other."""
    rank = columns[RANK]
    if (rank[1:] < rank[:-1]).any():
        order = by_rank(rank, np.arange(len(rank)))
        for column in (*columns, *others):
            column[:] = column[order]


def load_cells(
    spills: Sequence[Segments], cells: NDArray, count: int, width: int
) -> NDArray[np.int64]:
    """The `count` observations in some ranges of cell keys, with shape (width, count), unsorted."""
    parts = _read_cells(spills, cells, count, width)
    return _as_columns(parts, [np.arange(len(part.records)) for part in parts], width)


def load_around(
    spills: Sequence[Segments], box: Rectangle, halo: Halo, load: int, width: int
) -> tuple[NDArray[np.int64], NDArray[np.int8]]:
    """The columns and the zones of the observations in a box and its halo, in order of rank.

    `load` is how many lie in the cells that cover those.
    """
    parts = _read_cells(spills, cover(box, halo.width), load, width)
    rows, zone_parts = [], [np.empty(0, np.int8)]
    for found, _ in parts:
        zone = zones(box, halo, floats(found, LON), floats(found, LAT))
        rows.append(by_rank(field(found, RANK), np.flatnonzero(zone != OUTSIDE)))
        zone_parts.append(zone[rows[-1]])
    columns, zone = _as_columns(parts, rows, width), np.concatenate(zone_parts)
    _sort_by_rank(columns, zone)
    return columns, zone


def load_columns(spills: Sequence[Segments], count: int, width: int) -> NDArray[np.int64]:
    """All `count` observations, with shape (width, count), in order of rank."""
    columns, claims = np.empty((width, count), np.int64), _Claims(count)

    def load(spill: Segments) -> None:
        with ArrayFile(spill.file) as file:
            for segment in (_Segment(file, number) for number in spill.segments):
                own = columns[:, claims.take(segment.rows)]
                segment.read_columns(own)
                _renumber_granules(own[RANK], np.array(spill.numbers))

    _each_spill(load, spills)
    claims.check()
    _sort_by_rank(columns)
    return columns
