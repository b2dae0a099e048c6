"""The task that reads a batch of granules into one spill."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from numpy.typing import NDArray

from coexdbscan.errors import GranuleError
from coexdbscan.granules.gridded.sampler import samplers_of
from coexdbscan.granules.gridded.series import Series, index_series
from coexdbscan.granules.listing import Granule
from coexdbscan.granules.reader import read_granule, split_by_window
from coexdbscan.job.model import Job
from coexdbscan.job.quantities import NO_TIME
from coexdbscan.pipeline.digest import digest
from coexdbscan.pipeline.limits import require_few_windows
from coexdbscan.pipeline.observations import FIXED_COLUMNS, INDEX_BITS
from coexdbscan.pipeline.sampling import samplings
from coexdbscan.pipeline.spill import Spiller, check_count
from coexdbscan.storage.arrays import ArrayWriter, extend_checksum, writing_arrays
from coexdbscan.storage.location import Location
from coexdbscan.store.manifest import GranuleRecord


class Spill(NamedTuple):
    file: Location
    granules: list[GranuleRecord]  # ranks in the file number these
    segments: list[tuple[int, int]]  # window and number of observations

    @classmethod
    def from_note(cls, file: Location, note: list[list]) -> "Spill":
        granules, segments = note
        return cls(file, [GranuleRecord(*each) for each in granules], segments)


class _Sampled:
    """What a granule gives each window, as a change in gridded files may touch only some."""

    def __init__(self) -> None:
        self.sought: dict[int, tuple[int, int]] = {}
        self.checksums: dict[int, list[int]] = {}

    def add(
        self,
        sought: Mapping[int, tuple[int, int]],
        columns: Sequence[NDArray],
        rows: Mapping[int, NDArray],
    ) -> None:
        for start, span in sought.items():
            times = [time for time in (*span, *self.sought.get(start, ())) if time != NO_TIME]
            self.sought[start] = (min(times), max(times)) if times else span
        for start, own in rows.items():
            before = self.checksums.get(start, [0] * len(columns))
            self.checksums[start] = list(map(extend_checksum, before, (c[own] for c in columns)))


class _Batch:
    """The result has `committed` windows already, which do not count towards the limit."""

    def __init__(
        self, job: Job, writer: ArrayWriter, committed: int, series: Mapping[str, Series]
    ) -> None:
        self._job, self._committed, self._series = job, committed, series
        self._samplers = samplers_of(series)
        self._windows: set[int] = set()
        self.spiller = Spiller(writer)
        self.records: list[GranuleRecord] = []

    def _refuse_many(self, windows: int) -> None:
        require_few_windows(self._job, windows - self._committed)

    def add(self, granule: Granule) -> None:
        names = self._job.columns
        kept, dropped, windows, units = 0, Counter[str](), set[int](), {}
        checksums = [0] * (len(FIXED_COLUMNS) + len(names))  # by column, so slabs leave no trace
        sampled = _Sampled()
        for slab in read_granule(self._job, granule, self._samplers):
            rows = split_by_window(slab, self._refuse_many)
            windows |= rows.keys()
            self._windows |= rows.keys()
            self._refuse_many(len(self._windows))

            values = [slab.time, slab.lon, slab.lat, *(slab.values[name] for name in names)]
            if self._series:
                sampled.add(slab.sought, [slab.index, *values], rows)
            else:
                checksums = list(map(extend_checksum, checksums, [slab.index, *values]))
            self.spiller.add([slab.index | len(self.records) << INDEX_BITS, *values], rows)
            kept += len(slab.index)
            dropped.update({reason: int(count) for reason, count in slab.dropped.items() if count})
            units = slab.units
        if not sampled.sought:  # no change in the files will have it read again
            units = {name: each for name, each in units.items() if name not in self._series}
        # With the size in it, only granules with equal digests can be copies of each other.
        content = digest([granule.size, kept, units, checksums])
        counts = sorted(windows), kept, dict(dropped), units
        record = GranuleRecord(granule.name, granule.fingerprint, *counts, granule.stamp, content)
        if sampled.sought:
            record = record._replace(sampled=samplings(sampled.sought, self._series))
        if sampled.checksums:
            by_window = sorted(sampled.checksums.items())
            digests = [digest([granule.size, units, each]) for _, each in by_window]
            record = record._replace(digest=digest(digests), window_digests=digests)
        self.records.append(record)


def read_batch(
    job: Job,
    granules: Sequence[Granule],
    file: Location,
    skip_unreadable: bool,
    committed: int = 0,
    series: Mapping[str, Series] | None = None,
) -> tuple[Spill, dict[str, str]]:
    """Spill granules to a file. Also return why any could not be read, by name."""
    skipped: dict[str, str] = {}

    def fill(batch: _Batch) -> bool:
        """False if a granule failed after part of it was spilled."""
        for granule in (each for each in granules if each.name not in skipped):
            before = batch.spiller.taken
            try:
                batch.add(granule)
            except GranuleError as error:
                if not skip_unreadable:
                    raise
                skipped[granule.name] = str(error)
                if batch.spiller.taken > before:
                    return False
        return True

    while True:
        with writing_arrays(file) as writer:
            batch = _Batch(job, writer, committed, series or index_series(job))
            if fill(batch):  # or else the file has no note, and so counts as damaged
                batch.spiller.flush()
                records, segments = batch.records, batch.spiller.segments
                spilled = sum(count for _, count in segments)
                check_count("spilling", sum(record.kept for record in records), spilled)
                writer.note = records, segments
                return Spill(file, records, segments), skipped
