"""Reading a batch of granules into one spill file, and reading regions of a window back.

A spill is a series of segments. Each holds one window's observations from up to about
`SEGMENT_ROWS` read together, as records sorted by cell, and their cell keys.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.jit import kernel
from coexdbscan.errors import GranuleError, ScratchError
from coexdbscan.partitioning.cells import cell_keys
from coexdbscan.pipeline.files import ArrayFile, ArrayWriter, replacing
from coexdbscan.pipeline.granules import read_granule
from coexdbscan.pipeline.manifest import GranuleRecord
from coexdbscan.pipeline.observations import FIXED_COLUMNS, INDEX_BITS, LAT, LON, RANK, ascending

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


def bytes_per_observation(columns: int) -> int:
    """The scratch space of a spilled observation with this many variables and features."""
    return 8 * (len(FIXED_COLUMNS) + columns) + 4


@kernel
def _place_records(columns: NDArray, order: NDArray, records: NDArray) -> None:
    for row in range(len(order)):
        for column in range(len(columns)):
            records[row, column] = columns[column, np.uint64(order[row])]


class Spiller:
    """Gathers slabs, and writes them out as segments whenever there are enough."""

    def __init__(self, writer: ArrayWriter, names: Sequence[str]) -> None:
        self._writer, self._names = writer, names
        self._slabs: list[tuple[int, Slab]] = []
        self._held = self.taken = 0
        self.segments: list[tuple[int, int]] = []

    def add(self, number: int, slab: "Slab") -> None:
        self._slabs.append((number, slab))
        self._held += len(slab.index)
        self.taken += len(slab.index)
        if self._held >= SEGMENT_ROWS:
            self.flush()

    def flush(self) -> None:
        columns = np.empty((len(FIXED_COLUMNS) + len(self._names), self._held), np.int64)
        windows, filled = np.zeros(self._held, np.int64), 0
        for number, slab in self._slabs:
            rows = slice(filled, filled := filled + len(slab.index))
            values = slab.time, slab.lon, slab.lat, *(slab.values[name] for name in self._names)
            columns[RANK, rows] = slab.index | number << INDEX_BITS
            for column, value in zip(columns[RANK + 1 :], values, strict=True):
                column[rows] = value.view(np.int64)
            if slab.window is not None:
                windows[rows] = slab.window
        self._slabs, self._held = [], 0
        keys = cell_keys(*columns[LON : LAT + 1].view(np.float64))
        for window, members in _by_window(windows):
            order = members[ascending(keys[members], 32)]
            records = np.empty((len(order), len(columns)), np.int64)
            _place_records(columns, order, records)
            segment = len(self.segments)
            self._writer.add(**{f"records{segment}": records, f"keys{segment}": keys[order]})
            self.segments.append((window, len(order)))


def _by_window(windows: NDArray) -> Iterator[tuple[int, NDArray]]:
    order = np.argsort(windows, kind="stable")
    changes = np.flatnonzero(np.diff(windows[order])) + 1
    for start, stop in pairwise([0, *changes, len(order)] if len(order) else []):
        yield int(windows[order[start]]), order[start:stop]


def _spill_granule(job: "Job", granule: "Granule", number: int, spiller: Spiller) -> GranuleRecord:
    kept, dropped, windows, units = 0, Counter[str](), set[int](), {}
    for slab in read_granule(job, granule):
        spiller.add(number, slab)
        kept += len(slab.index)
        dropped.update({reason: int(count) for reason, count in slab.dropped.items() if count})
        units = slab.units
        if len(slab.index):
            starts = np.zeros(1, np.int64) if slab.window is None else slab.window
            windows.update([int(starts[0]), *starts[1:][starts[1:] != starts[:-1]].tolist()])
    return GranuleRecord(
        granule.name, granule.fingerprint, sorted(windows), kept, dict(dropped), units
    )


def read_batch(
    job: "Job", granules: Sequence["Granule"], path: Path, skip_unreadable: bool
) -> tuple[Spill, dict[str, str]]:
    """Spill granules to `path`. Also return why any could not be read, by name."""
    skipped: dict[str, str] = {}
    with replacing(path) as file:
        while True:
            writer = ArrayWriter(file)
            spiller, records = Spiller(writer, job.columns), list[GranuleRecord]()
            for granule in (each for each in granules if each.name not in skipped):
                before = spiller.taken
                try:
                    records.append(_spill_granule(job, granule, len(records), spiller))
                except GranuleError as error:
                    if not skip_unreadable:
                        raise
                    skipped[granule.name] = str(error)
                    if spiller.taken > before:  # part of it is in the spill: start again
                        break
            else:
                break
            file.seek(0)
            file.truncate()
        spiller.flush()
        check_count("spilling", sum(r.kept for r in records), sum(n for _, n in spiller.segments))
        writer.finish([records, spiller.segments])
    return Spill(str(path), records, spiller.segments), skipped


def check_count(stage: str, expected: int, found: int) -> None:
    if found != expected:
        raise ScratchError(f"{stage} gave {found:,} observations where there were {expected:,}")


def _positions(file: ArrayFile, segment: int, keys: NDArray) -> NDArray[np.int64]:
    """How many of a segment's observations have a cell key below each of `keys`."""
    spilled = file.mapped(f"keys{segment}")
    below = np.searchsorted(spilled, keys.astype(np.uint32))
    return np.where(keys < 2**32, below, len(spilled))


def count_below(sources: Sequence[Source], keys: NDArray[np.int64]) -> NDArray[np.int64]:
    distinct, position = np.unique(keys, return_inverse=True)
    counts = np.zeros(len(distinct), np.int64)
    for source in sources:
        with ArrayFile(Path(source.path)) as file:
            for segment in source.segments:
                counts += _positions(file, segment, distinct)
    return counts[position]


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
        renumbering = (np.array(source.numbers) - np.arange(len(source.numbers))) << INDEX_BITS
        rank = records[first:filled, RANK]
        rank += renumbering[rank >> INDEX_BITS]
    check_count("loading a tile", count, filled)
    return records


def _joined(ranges: NDArray) -> list[list[int]]:
    """Ranges, without the empty ones, and as one where they touch."""
    ends = ranges[ranges[:, 0] < ranges[:, 1]].ravel()
    touching = np.flatnonzero(ends[1:] == ends[:-1])
    return np.delete(ends, np.append(touching, touching + 1)).reshape(-1, 2).tolist()
