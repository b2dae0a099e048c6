"""The task that reads a batch of granules into one spill."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from numpy.typing import NDArray

from coexdbscan import __version__
from coexdbscan.errors import GranuleError
from coexdbscan.granules.corrections import noting
from coexdbscan.granules.granule import Granule
from coexdbscan.granules.gridded.sampler import samplers_of
from coexdbscan.granules.gridded.series import Series, index_series
from coexdbscan.granules.reader import read_granule
from coexdbscan.granules.slab import split_by_window, widen
from coexdbscan.granules.spans import Span, named_span, probe
from coexdbscan.job.model import Job
from coexdbscan.pipeline.catalog.contents import digest_of, row_hashes
from coexdbscan.pipeline.catalog.sampling import sampling
from coexdbscan.pipeline.limits import require_few_windows
from coexdbscan.pipeline.windows.integers import RetypedError, working_values
from coexdbscan.pipeline.windows.spill import Spiller, check_count, spill_bytes
from coexdbscan.storage.arrays import writing_arrays
from coexdbscan.storage.location import Location
from coexdbscan.store.format import GranuleRecord
from coexdbscan.store.groups import INDEX_BITS
from coexdbscan.store.integers import Traits


class Spill(NamedTuple):
    file: Location
    granules: list[GranuleRecord]  # ranks in the file number these
    segments: list[tuple[int, int]]  # window and number of observations
    size: int  # in bytes, at most

    @classmethod
    def from_note(cls, file: Location, note: list) -> "Spill":
        granules, segments, size = note
        return cls(file, [GranuleRecord(*each) for each in granules], segments, size)


class Failure(NamedTuple):
    """Why a granule could not be read, and its windows if they can be told."""

    why: str
    span: Span | None


class NoRoomError(Exception):
    """A spill would be larger than it may. The argument is the size that it had reached."""


class _Batch:
    """The result has `committed` windows already, which do not count towards the limit."""

    def __init__(
        self,
        job: Job,
        spiller: Spiller,
        committed: int,
        series: Mapping[str, Series],
        room: float,
    ) -> None:
        self._job, self._committed, self._series, self._room = job, committed, series, room
        self._samplers = samplers_of(series)
        self._windows: set[int] = set()
        self._pieces = self.size = 0
        self.spiller = spiller
        self.records: list[GranuleRecord] = []

    def _refuse_many(self, windows: int) -> None:
        require_few_windows(self._job, windows - self._committed)

    def _take_room(self, rows: int, windows: int) -> None:
        self._pieces += 1 + windows
        self.size = spill_bytes(self.spiller.taken + rows, len(self._job.columns), self._pieces)
        if self.size > self._room:
            raise NoRoomError(self.size)

    def add(self, granule: Granule, traits: dict[str, Traits]) -> None:
        """`traits` gathers those of its variables, and holds any that an earlier try found."""
        with noting() as corrections:
            record = self._read(granule, traits)
        self.records.append(record._replace(corrections=sorted(corrections) or ()))

    def _read(self, granule: Granule, traits: dict[str, Traits]) -> GranuleRecord:
        """Spill a granule's observations, and return its record."""
        words: set[str] = set()
        outside_coverage = 0
        read_columns = self._job.read_columns
        kept, dropped, units = 0, Counter[str](), {}
        totals, sample_totals = Counter[int](), Counter[int]()  # of the rows' hashes, by window
        sought: dict[int, tuple[int, int]] = {}
        for slab in read_granule(self._job, granule, self._samplers):
            rows = split_by_window(slab, self._refuse_many)
            self._windows |= rows.keys()
            self._refuse_many(len(self._windows))
            self._take_room(len(slab.index), len(rows))

            values = slab.values | working_values(slab, self._job.input.variables, traits, kept > 0)
            words.update(slab.words)
            place = [slab.time, slab.lon, slab.lat]
            _add_hashes(totals, [slab.index, *place, *(values[n] for n in read_columns)], rows)
            if self._series:
                samples = (values[name] for name in self._job.sampled)
                _add_hashes(sample_totals, [slab.index, *place, *samples], rows)
            widen(sought, slab.sought)
            rank = slab.index | len(self.records) << INDEX_BITS
            self.spiller.add([rank, *place, *(values[n] for n in self._job.columns)], rows)
            kept += len(slab.index)
            outside_coverage += slab.outside_coverage
            dropped.update({reason: int(count) for reason, count in slab.dropped.items() if count})
            units = slab.units
        if not sought:  # no change in the files will have it read again
            units = {name: each for name, each in units.items() if name not in self._series}
        windows = sorted(totals)
        sampled = [sampling(self._series, k, sought[k], sample_totals[k]) for k in sorted(sought)]
        return GranuleRecord(
            name=granule.name,
            fingerprint=granule.fingerprint,
            windows=windows,
            digests=[digest_of(totals[start], units, read_columns) for start in windows],
            kept=kept,
            dropped=dict(dropped),
            units=units,
            stamp=granule.stamp,
            folder=granule.folder,
            sampled=sampled or (),
            integers={n: int(t) for n, t in traits.items() if Traits.FLOATS not in t},
            words=sorted(words) or (),
            store_length=granule.store_length,
            read_by=__version__,
            outside_coverage=outside_coverage,
        )


def _add_hashes(totals: Counter[int], columns: list[NDArray], rows: Mapping[int, NDArray]) -> None:
    """Add each row's hash to the total of its window. `rows` has the rows of each window."""
    hashes = row_hashes(columns)
    for start, own in rows.items():
        totals[start] += int((hashes if len(rows) == 1 else hashes[own]).sum())


def read_batch(
    job: Job,
    granules: Sequence[Granule],
    file: Location,
    committed: int = 0,
    series: Mapping[str, Series] | None = None,
    room: float = float("inf"),
    by_cell: bool = True,
) -> tuple[Spill, dict[str, Failure]]:
    """Spill granules to a file of at most `room` bytes. Also return the bad ones, by name."""
    failures: dict[str, Failure] = {}
    traits: dict[str, dict[str, Traits]] = defaultdict(dict)

    def fill(batch: _Batch) -> bool:
        """False if a granule failed, or needed other types, after part of it was spilled."""
        for granule in (each for each in granules if each.name not in failures):
            before = batch.spiller.taken
            try:
                batch.add(granule, traits[granule.name])
            except RetypedError:
                return False
            except GranuleError as error:
                span = probe(job, granule).span or named_span(job, granule)
                failures[granule.name] = Failure(str(error), span)
                if batch.spiller.taken > before:
                    return False
        return True

    while True:
        with writing_arrays(file) as writer:
            batch = _Batch(
                job, Spiller(writer, by_cell), committed, series or index_series(job), room
            )
            is_whole = fill(batch)
            if is_whole:
                batch.spiller.flush()
                records, segments = batch.records, batch.spiller.segments
                spilled = sum(count for _, count in segments)
                check_count("spilling", sum(record.kept for record in records), spilled)
                writer.note = records, segments, batch.size
        if not is_whole or not batch.records:  # an empty one would pass for finished work
            file.unlink()
        if is_whole:
            return Spill(file, records, segments, batch.size), failures
