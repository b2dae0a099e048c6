"""Read: granules as the source of windows. Workers spill them in batches, once each."""

import secrets
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from coexdbscan.errors import GranuleError, NothingKeptError
from coexdbscan.execution.stages import Work, Workers, each, once
from coexdbscan.granules.checksums import checksum_batch
from coexdbscan.granules.gridded.series import index_series
from coexdbscan.granules.listing import Granule
from coexdbscan.job.model import Job
from coexdbscan.pipeline.batches import Spill, read_batch
from coexdbscan.pipeline.derivation import Derivation
from coexdbscan.pipeline.ledger import Ledger, copies
from coexdbscan.pipeline.limits import require_few_windows
from coexdbscan.pipeline.session import Session
from coexdbscan.pipeline.spill import Segments, check_count
from coexdbscan.pipeline.window import Window
from coexdbscan.storage.arrays import note_of
from coexdbscan.storage.location import Location
from coexdbscan.store.manifest import GranuleRecord
from coexdbscan.text import counted, window_title

_BATCH_GRANULES = 64
_BATCH_BYTES = 16_000_000
_SPILL = "spill-"


class GranuleSource:
    """The windows that a ledger finds out of date. A spill goes once no window needs it."""

    def __init__(self, job: Job, ledger: Ledger, scratch: Location, skip_unreadable: bool) -> None:
        """Adopt the spills of an interrupted attempt, if their granules have not changed since.

        Their observations are checked by whichever task reads them.
        """
        self._job, self._ledger, self._scratch = job, ledger, scratch
        self._skip_unreadable = skip_unreadable
        self._spills: dict[Location, Spill] = {}
        self._segments: dict[int, dict[Location, list[int]]] = defaultdict(dict)  # by window
        self._needed_by: dict[Location, set[int]] = {}
        self._new_windows: set[int] = set()
        ledger.series = ledger.series or index_series(job)
        ledger.spilled.clear()
        for name in sorted(name for name in scratch.names() if _SPILL in name):
            note = note_of(scratch / name) if name.startswith(_SPILL) else None
            spill = Spill.from_note(scratch / name, note) if note else None
            if spill and all(map(ledger.may_adopt, spill.granules)):
                self._add(spill)
            else:
                (scratch / name).remove()

    def resumed(self) -> "GranuleSource":
        """A source that knows only what is on scratch now."""
        return GranuleSource(self._job, self._ledger, self._scratch, self._skip_unreadable)

    def read(self, session: Session) -> list[Window]:
        ledger = self._ledger
        while True:
            require_few_windows(self._job, len(self._new_windows))
            self._take_checksums(session.workers)
            granules = ledger.to_read()
            if not granules:
                break
            self._spill(session.workers, granules)
        require_observations(ledger)
        ledger.require_same_units()
        found = {name for record in ledger.catalog.values() for name in record.units}
        for name, spec in self._job.input.variables.items():
            if spec.optional and name not in found:
                note = f"No granule has {spec.name}, so the optional variable {name} is all NaN."
                session.workers.progress.note(note)

        members = ledger.computable()
        for start in self._segments.keys() - members.keys():
            self._release(start)
        return [self._window(start, records) for start, records in members.items()]

    def release(self, window: Window) -> None:
        self._release(window.start)

    def _release(self, start: int) -> None:
        for file in self._segments.pop(start, {}):
            self._needed_by[file].discard(start)
            if not self._needed_by[file]:
                file.remove()

    def _spill(self, workers: Workers, granules: list[Granule]) -> None:
        def work(batch: Sequence[Granule]) -> Work[tuple[Spill, dict[str, str]]]:
            file = self._scratch / f"{_SPILL}{secrets.token_hex(6)}"
            committed = len(self._ledger.committed)
            call = partial(
                read_batch,
                self._job,
                batch,
                file,
                self._skip_unreadable,
                committed,
                self._ledger.series,
            )
            return Work(batch[0].name, once("read", call, len(batch)))

        workers.progress.foresee("read", len(granules))
        for spill, skipped in workers.run(map(work, _batches(granules, workers.executor.slots))):
            self._add(spill)
            self._ledger.skipped |= skipped
            require_few_windows(self._job, len(self._new_windows))

    def _take_checksums(self, workers: Workers) -> None:
        def work(batch: Sequence[Granule]) -> Work[tuple[dict[str, str], dict[str, str]]]:
            call = partial(checksum_batch, self._job, batch, self._skip_unreadable)
            return Work(batch[0].name, once("compare", call, len(batch)))

        batches = _batches(self._ledger.to_checksum(), workers.executor.slots)
        for checksums, skipped in workers.run(map(work, batches)):
            self._ledger.note_checksums(checksums)
            self._ledger.skipped |= skipped

    def _add(self, spill: Spill) -> None:
        self._ledger.note_spilled(spill.granules)
        self._spills[spill.file] = spill
        self._needed_by[spill.file] = {start for start, _ in spill.segments}
        for segment, (start, _) in enumerate(spill.segments):
            self._segments[start].setdefault(spill.file, []).append(segment)
            if start not in self._ledger.committed:
                self._new_windows.add(start)

    def _window(self, start: int, members: list[GranuleRecord]) -> Window:
        numbers = {record.name: number for number, record in enumerate(members)}
        copied = copies(members)
        spills, size = [], 0
        for file, segments in self._segments[start].items():
            spill = self._spills[file]
            size += sum(spill.segments[k][1] for k in segments)
            names = [record.name for record in spill.granules]
            own_numbers = [numbers.get(name, 0) for name in names]
            own_copies = [numbers[name] for name in names if name in copied]
            spills.append(Segments(file, segments, own_numbers, own_copies))
        if all(record.windows == [start] for record in members):
            check_count("finding the spills", sum(record.kept for record in members), size)

        job = self._job
        return Window(
            start=start,
            title=window_title(start, job.window is not None),
            size=size,
            columns=tuple(job.columns),
            units={name: units for each in members[::-1] for name, units in each.units.items()},
            granules=list(numbers),
            spills=spills,
            duplicates=job.input.duplicates,
            derivation=Derivation.of(job),
        )


def _batches(granules: Sequence[Granule], slots: int) -> Iterator[Sequence[Granule]]:
    """Runs of neighbouring granules: large enough to hide a task's cost, and a few per worker."""
    most = min(_BATCH_GRANULES, -(-len(granules) // (8 * slots)))
    start = size = 0
    for stop, granule in enumerate(granules, start=1):
        size += granule.size
        if size >= _BATCH_BYTES or stop - start == most or stop == len(granules):
            yield granules[start:stop]
            start, size = stop, 0


def require_observations(ledger: Ledger) -> None:
    """Say why, if the granules that were read gave none."""
    records = ledger.catalog.values()
    if any(record.kept for record in records):
        return
    if all(record.is_pruned for record in records):
        raise GranuleError(f"no granule is readable; {next(iter(ledger.skipped.values()))}")
    dropped = sum((Counter(record.dropped) for record in records), Counter[str]())
    reasons = ", ".join(f"{count:,} by {reason}" for reason, count in dropped.most_common())
    cause = f"all were dropped ({reasons})" if dropped else "they are empty"
    raise NothingKeptError(
        f"no observation is left from {counted(len(records), 'granule')}: {cause}"
    )


def delete_damaged_spills(session: Session) -> None:
    """Check every byte of every spill, as what damaged one may have damaged many."""
    names = [name for name in session.scratch.names() if name.startswith(_SPILL)]
    calls = [partial(_delete_if_damaged, session.scratch / name) for name in names]
    session.workers.run_one("scratch", each("verify", calls))


def _delete_if_damaged(file: Location) -> None:
    if note_of(file, verify=True) is None:
        file.remove()
