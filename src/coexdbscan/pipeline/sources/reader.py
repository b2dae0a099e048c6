"""Reading granules onto scratch in batches. Windows that need the same granule share its read."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial

from coexdbscan.errors import TaskKilledWorkerError
from coexdbscan.execution.stages import Stages, Work, once, start, turn, wait_for
from coexdbscan.granules.granule import Granule
from coexdbscan.granules.spans import named_span
from coexdbscan.job.model import Job
from coexdbscan.job.paths import without_secrets
from coexdbscan.pipeline.catalog.ledger import Ledger
from coexdbscan.pipeline.limits import require_few_windows
from coexdbscan.pipeline.recipe import Recipe
from coexdbscan.pipeline.request import ALWAYS
from coexdbscan.pipeline.sources.faults import Faults
from coexdbscan.pipeline.sources.granules import Failure, NoRoomError, Spill, read_batch
from coexdbscan.pipeline.sources.scratch_space import Room, ScratchSpace
from coexdbscan.pipeline.windows.spill import spill_bytes
from coexdbscan.store.format import GranuleRecord
from coexdbscan.text import window_title

BATCH_GRANULES = 64
BATCH_BYTES = 16_000_000
BATCHES_PER_SLOT = 8  # at least, so that workers end together
_MARGIN = 1.25  # on estimates of a spill's size


class Reader:
    """Notes in the ledger what each granule gives, and calls `on_read` before keeping a spill."""

    def __init__(
        self,
        job: Job,
        recipe: Recipe,
        ledger: Ledger,
        scratch: ScratchSpace,
        faults: Faults,
        slots: int,
        on_read: Callable[[], None],
    ) -> None:
        self._job, self._recipe, self._ledger, self._scratch = job, recipe, ledger, scratch
        self._faults, self._slots, self._on_read = faults, slots, on_read
        self._in_flight: dict[str, Future[None]] = {}
        self._suspects: set[str] = set()  # the granules of a batch that failed as a whole
        self._new_windows: set[int] = set()
        self._bytes_read = self._rows_read = 0
        self._scratch_per_byte = 0.0  # the most that a byte of granule has taken

    def adopt_left_over(self) -> None:
        """Take the spills of an earlier attempt that hold granules as they are, or last were."""
        ledger, outgoing = self._ledger, self._ledger.outgoing()

        def is_right(record: GranuleRecord) -> bool:
            if record.name in self._scratch or ledger.gridded.outdated(record):
                return False
            if record.name in ledger.present:
                is_there = record.folder == ledger.present[record.name].folder
                return is_there and ledger.is_current(record)
            if not ledger.is_live(record.name) or record.name in outgoing:
                return False
            known = ledger.records[record.name]
            return (known.digests, known.folder) == (record.digests, record.folder)

        for spill in self._scratch.left_over(lambda each: all(map(is_right, each.granules))):
            self.note(spill.granules)
            self._scratch.add(spill)

    def note(self, records: Iterable[GranuleRecord]) -> None:
        """Take the records of granules that have been read."""
        for record in records:
            self._ledger.note_read(record)
            self._new_windows.update(k for k in record.windows if k not in self._ledger.windows)
        require_few_windows(self._job, len(self._new_windows))
        self._on_read()

    def expected_rows(self, size: int) -> float:
        """Estimate the observations in so many bytes of granules. At first it is infinite."""
        if not self._bytes_read:
            return math.inf
        return _MARGIN * size * self._rows_read / self._bytes_read

    def in_flight(self, names: Iterable[str]) -> set[Future[None]]:
        return {self._in_flight[name] for name in names if name in self._in_flight}

    def read(
        self, granules: Sequence[Granule], window: int, among: int, shares: int = 1
    ) -> Stages[None]:
        """Read the granules that a window needs first, and return when each has been tried.

        They are part of `among` that the run reads. `shares` small batches may share a task.
        """
        tried, size = set[str](), _size(granules)

        def is_wanted(granule: Granule) -> bool:
            name = granule.name
            return name not in tried and name not in self._scratch and name not in self._in_flight

        while True:
            yield from wait_for(self.in_flight(granule.name for granule in granules))
            left = list(filter(is_wanted, granules))
            if not left and not self.in_flight(granule.name for granule in granules):
                return
            room = yield from self._scratch.reserve_to_read(partial(self._needed, left), window)
            free = room.size
            for batch in self._batches(left, among):
                yield from turn()
                batch = list(filter(is_wanted, batch))
                is_first, needed = free == room.size, self._needed(batch)
                if batch and (is_first or needed <= free):
                    own = Room(min(needed, free), room.is_all and needed >= room.size)
                    free -= own.size if self._scratch.limit else 0
                    by_cell = not self._recipe.is_one_tile(self.expected_rows(size))
                    stages = self._read_batch(batch, window, own, by_cell, shares, tried)
                    handled = NoRoomError, TaskKilledWorkerError
                    future = yield from start(Work(batch[0].name, stages, handled))
                    self._in_flight.update({granule.name: future for granule in batch})
            self._scratch.release(free)

    def _needed(self, granules: Sequence[Granule]) -> float:
        """Estimate their spill. Before any granule has been read, it is all that is unused."""
        if not self._scratch.limit or not self._scratch_per_byte:
            return max(1, self._scratch.unused)
        least = spill_bytes(0, len(self._job.columns), 2)
        sizes = (_MARGIN * self._scratch_per_byte * granule.size for granule in granules)
        return sum(int(max(least, size)) for size in sizes)

    def _batches(self, granules: Sequence[Granule], among: int) -> Iterator[list[Granule]]:
        """Each is long enough to hide the cost of a task. A suspect is read alone."""
        most = min(BATCH_GRANULES, -(-among // (BATCHES_PER_SLOT * self._slots)))
        most_bytes: float = BATCH_BYTES
        if limit := self._scratch.limit:
            part = limit / BATCHES_PER_SLOT / self._slots
            most_bytes = min(most_bytes, self._scratch_per_byte and part / self._scratch_per_byte)
        yield from ([granule] for granule in granules if granule.name in self._suspects)
        batch: list[Granule] = []
        for granule in [each for each in granules if each.name not in self._suspects]:
            batch.append(granule)
            if len(batch) == most or _size(batch) >= most_bytes:
                yield batch
                batch = []
        yield batch

    def _read_batch(
        self,
        batch: list[Granule],
        window: int,
        room: Room,
        by_cell: bool,
        shares: int,
        tried: set[str],
    ) -> Stages[None]:
        """Add to `tried` the granules that need not be read again."""
        job, ledger, names = self._job, self._ledger, [granule.name for granule in batch]
        is_suspect = names[0] in self._suspects
        shares = 1 if is_suspect or _size(batch) * shares > BATCH_BYTES else shares
        settings = len(ledger.windows), ledger.gridded.series, room.size, by_cell
        call = partial(read_batch, job, batch, self._scratch.new_file(), *settings)
        try:
            spill, failures = yield from once("read", call, len(batch), shares)
        except NoRoomError as error:
            if room.is_all and len(batch) == 1:
                is_named = ALWAYS.first < window < ALWAYS.last
                what = window_title(window, job.window is not None) if is_named else names[0]
                raise self._scratch.refusal(what, error.args[0]) from None
            self._learn_scratch(batch, 2 * error.args[0])
            self._suspects.update(names)
        except TaskKilledWorkerError as error:
            self._suspects.update(names)
            if len(batch) == shares == 1:
                self._faults.note_granule(names[0], _crash(job, batch[0], error.cause))
                tried.update(names)
        else:
            self._keep(batch, spill)
            for name, failure in failures.items():
                self._faults.note_granule(name, failure)
            tried.update(names)
        for name in names:
            del self._in_flight[name]
        self._scratch.release(room.size)

    def _keep(self, batch: Sequence[Granule], spill: Spill) -> None:
        self._learn_scratch(batch, spill.size)
        self._bytes_read += _size(batch)
        self._rows_read += sum(record.kept for record in spill.granules)
        self.note(spill.granules)
        self._scratch.add(spill)

    def _learn_scratch(self, batch: Sequence[Granule], size: int) -> None:
        self._scratch_per_byte = max(self._scratch_per_byte, size / max(1, _size(batch)))


def _size(granules: Iterable[Granule]) -> int:
    return sum(granule.size for granule in granules)


def _crash(job: Job, granule: Granule, cause: str) -> Failure:
    why = (
        f"{without_secrets(granule.location)}: the process that read it {cause}. "
        "The file is damaged, or needs more memory than a worker has"
    )
    return Failure(why, named_span(job, granule))
