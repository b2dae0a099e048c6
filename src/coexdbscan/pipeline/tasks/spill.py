"""Reading a batch of granules into one spill file, and reading regions of a window back.

A spill is a series of segments. Each holds one window's observations from up to about
`SEGMENT_ROWS` read together, as records sorted by cell, and their cell keys.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.jit import kernel
from coexdbscan.errors import GranuleError, ScratchError
from coexdbscan.partitioning.cells import cell_keys
from coexdbscan.pipeline.files import ArrayFile, ArrayWriter, extend_checksum, replacing
from coexdbscan.pipeline.granules import read_granule
from coexdbscan.pipeline.limits import require_few_windows
from coexdbscan.pipeline.store.manifest import GranuleRecord, digest
from coexdbscan.pipeline.tasks.observations import (
    FIXED_COLUMNS,
    INDEX_BITS,
    INDEX_MASK,
    RANK,
    ascending,
    fill_records,
)

if TYPE_CHECKING:
    from coexdbscan.pipeline.granules import Granule, Slab
    from coexdbscan.pipeline.job import Job

SEGMENT_ROWS = 400_000
EVERY_CELL = np.array([[0, 2**32]])


class Spill(NamedTuple):
    path: str
    granules: list[GranuleRecord]  # ranks in the file number these
    segments: list[tuple[int, int]]  # window and number of observations

    @classmethod
    def from_note(cls, path: Path, note: Any) -> "Spill":
        granules, segments = note
        return cls(str(path), [GranuleRecord(*each) for each in granules], segments)


class Source(NamedTuple):
    """The part of one spill that belongs to a window."""

    path: str
    segments: list[int]
    numbers: list[int]  # each of the spill's granules' number in the window
    copies: Sequence[int] = ()  # the numbers of those with the same bytes as an earlier granule


def bytes_per_observation(columns: int) -> int:
    """The scratch space of a spilled observation with this many variables and features."""
    return 8 * (len(FIXED_COLUMNS) + columns) + 4


class Spiller:
    """Gathers slabs, and writes them out as segments whenever there are enough."""

    def __init__(self, writer: ArrayWriter, names: Sequence[str]) -> None:
        self._writer, self._names = writer, names
        self._slabs: list[tuple[int, Slab]] = []
        self._members: dict[int, list[NDArray]] = defaultdict(list)  # rows, by window
        self._held = self.taken = 0
        self.windows: set[int] = set()
        self.segments: list[tuple[int, int]] = []

    def add(self, number: int, slab: "Slab") -> None:
        """Take a slab of the granule with this number."""
        for window, rows in _by_window(slab):
            self._members[window].append(rows + self._held)
            self.windows.add(window)
        self._slabs.append((number, slab))
        self._held += len(slab.index)
        self.taken += len(slab.index)
        if self._held >= SEGMENT_ROWS:
            self.flush()

    def flush(self) -> None:
        records = np.empty((self._held, len(FIXED_COLUMNS) + len(self._names)), np.int64)
        keys, filled = np.empty(self._held, np.uint32), 0
        for number, slab in self._slabs:
            rank = slab.index | number << INDEX_BITS
            columns = rank, slab.time, slab.lon, slab.lat, *map(slab.values.get, self._names)
            fill_records(records[filled : filled + len(rank)], columns)
            keys[filled : filled + len(rank)] = cell_keys(slab.lon, slab.lat)
            filled += len(rank)
        self._slabs, self._held = [], 0
        for window in list(self._members):
            rows = np.concatenate(self._members.pop(window))
            order, segment = rows[ascending(keys[rows], 32)], len(self.segments)
            self._writer.add_rows(f"records{segment}", records, order)
            self._writer.add_rows(f"keys{segment}", keys, order)
            self.segments.append((window, len(order)))


def windows_in(slab: "Slab") -> list[int]:
    """The windows that a slab has rows in."""
    if not len(slab.index):
        return []
    if slab.window is None:
        return [0]
    changes = np.flatnonzero(slab.window[1:] != slab.window[:-1])  # few, if rows are in time order
    return np.unique(slab.window[np.append(changes, -1)]).tolist()


def _by_window(slab: "Slab") -> Iterator[tuple[int, NDArray]]:
    """Each window that a slab has rows in, and those rows."""
    if not len(slab.index):
        return
    if slab.window is None or slab.window.min() == slab.window.max():
        yield 0 if slab.window is None else int(slab.window[0]), np.arange(len(slab.index))
        return
    order = np.argsort(slab.window, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(slab.window[order])) + 1):
        yield int(slab.window[rows[0]]), rows


def _spill_granule(
    job: "Job", granule: "Granule", number: int, spiller: Spiller, committed: int
) -> GranuleRecord:
    kept, dropped, windows, units = 0, Counter[str](), set[int](), {}
    checksums = [0] * (len(FIXED_COLUMNS) + len(job.columns))  # by column, so slabs leave no trace
    for slab in read_granule(job, granule):
        starts = set(windows_in(slab))
        require_few_windows(job, len(spiller.windows | starts) - committed)
        windows |= starts
        columns = slab.index, slab.time, slab.lon, slab.lat, *(slab.values[n] for n in job.columns)
        checksums = list(map(extend_checksum, checksums, columns))
        spiller.add(number, slab)
        kept += len(slab.index)
        dropped.update({reason: int(count) for reason, count in slab.dropped.items() if count})
        units = slab.units
    # With the size in it, only granules with equal digests can be copies of each other.
    content = digest([granule.size, kept, units, checksums])
    return GranuleRecord(
        granule.name,
        granule.fingerprint,
        sorted(windows),
        kept,
        dict(dropped),
        units,
        stamp=granule.stamp,
        digest=content,
    )


def read_batch(
    job: "Job", granules: Sequence["Granule"], path: Path, skip_unreadable: bool, committed: int = 0
) -> tuple[Spill, dict[str, str]]:
    """Spill granules to `path`. Also return why any could not be read, by name.

    The result has `committed` windows already, which do not count towards the limit.
    """
    skipped: dict[str, str] = {}
    with replacing(path) as file:

        def attempt() -> Spill | None:
            """None if a granule failed after part of it was spilled."""
            writer = ArrayWriter(file)
            spiller, records = Spiller(writer, job.columns), list[GranuleRecord]()
            for granule in (each for each in granules if each.name not in skipped):
                before = spiller.taken
                try:
                    records.append(_spill_granule(job, granule, len(records), spiller, committed))
                except GranuleError as error:
                    if not skip_unreadable:
                        raise
                    skipped[granule.name] = str(error)
                    if spiller.taken > before:
                        return None
            spiller.flush()
            spilled = sum(count for _, count in spiller.segments)
            check_count("spilling", sum(record.kept for record in records), spilled)
            writer.finish([records, spiller.segments])
            return Spill(str(path), records, spiller.segments)

        while (spill := attempt()) is None:
            file.seek(0)
            file.truncate()
    return spill, skipped


def check_count(stage: str, expected: int, found: int) -> None:
    if found != expected:
        raise ScratchError(f"{stage} gave {found:,} observations where there were {expected:,}")


def _positions(file: ArrayFile, segment: int, keys: NDArray) -> NDArray[np.int64]:
    """How many of a segment's observations have a cell key below each of `keys`."""
    name = f"keys{segment}"
    return np.where(keys < 2**32, file.search(name, keys.astype(np.uint32)), file.shape(name)[0])


def count_below(sources: Sequence[Source], keys: NDArray[np.int64]) -> NDArray[np.int64]:
    distinct, position = np.unique(keys, return_inverse=True)
    counts = np.zeros(len(distinct), np.int64)
    for source in sources:
        with ArrayFile(Path(source.path)) as file:
            for segment in source.segments:
                counts += _positions(file, segment, distinct)
    return counts[position]


@kernel
def _renumber_granules(records: NDArray, numbers: NDArray) -> None:
    for row in range(len(records)):
        rank = records[row, RANK]
        records[row, RANK] = numbers[rank >> INDEX_BITS] << INDEX_BITS | rank & INDEX_MASK


def load_records(sources: Sequence[Source], cover: NDArray, count: int, width: int) -> NDArray:
    """The `count` records, each of `width` columns, whose cells lie in the ranges of `cover`."""
    records, filled = np.empty((count, width), np.int64), 0
    for source in sources:
        first = filled
        with ArrayFile(Path(source.path)) as file:
            for segment in source.segments:
                for start, stop in _joined(_positions(file, segment, cover)):
                    file.read_into(f"records{segment}", start, records[filled:][: stop - start])
                    filled += stop - start
        _renumber_granules(records[first:filled], np.array(source.numbers))
    check_count("loading a tile", count, filled)
    return records


def _joined(ranges: NDArray) -> list[list[int]]:
    """Ranges, without the empty ones, and as one where they touch."""
    ends = ranges[ranges[:, 0] < ranges[:, 1]].ravel()
    touching = np.flatnonzero(ends[1:] == ends[:-1])
    return np.delete(ends, np.append(touching, touching + 1)).reshape(-1, 2).tolist()
