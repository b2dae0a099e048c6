"""The read stage: sharing granules out in batches, and keeping track of their spills."""

import secrets
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from coexdbscan.pipeline.files import note_of
from coexdbscan.pipeline.limits import require_few_windows
from coexdbscan.pipeline.progress import Progress
from coexdbscan.pipeline.store.ledger import Ledger, copies
from coexdbscan.pipeline.store.manifest import GranuleRecord
from coexdbscan.pipeline.tasks.checksums import checksum_batch
from coexdbscan.pipeline.tasks.spill import Source, Spill, check_count, read_batch
from coexdbscan.pipeline.workers import Pool

if TYPE_CHECKING:
    from coexdbscan.pipeline.granules import Granule
    from coexdbscan.pipeline.job import Job

_BATCH_GRANULES = 64
_BATCH_BYTES = 16_000_000


def _batches(granules: Sequence["Granule"], slots: int) -> Iterator[Sequence["Granule"]]:
    """Runs of neighbouring granules: large enough to hide a task's cost, and a few per worker."""
    most = min(_BATCH_GRANULES, -(-len(granules) // (8 * slots)))
    start = size = 0
    for stop, granule in enumerate(granules, start=1):
        size += granule.size
        if size >= _BATCH_BYTES or stop - start == most or stop == len(granules):
            yield granules[start:stop]
            start, size = stop, 0


def _delete_if_damaged(path: Path) -> None:
    if note_of(path, verify=True) is None:
        path.unlink(missing_ok=True)


def delete_damaged_spills(pool: Pool, folder: Path) -> None:
    """Check every byte of every spill, as what damaged one may have damaged many."""
    for path in folder.glob("spill-*"):
        pool.submit(_delete_if_damaged, path, tag=None)
    while pool.pending:
        pool.next()


class Spills:
    """The spill files in a scratch folder. Each is deleted once no window needs it."""

    def __init__(self, folder: Path, ledger: Ledger) -> None:
        """Adopt the spills of an interrupted attempt, if their granules have not changed since.

        Their observations are checked by whichever task reads them.
        """
        ledger.spilled.clear()
        self._folder, self._ledger = folder, ledger
        self._by_window: dict[int, dict[str, list[int]]] = defaultdict(dict)  # segments, by path
        self._spills: dict[str, Spill] = {}
        self._needed_by: dict[str, set[int]] = {}
        self._new_windows: set[int] = set()
        for path in sorted(folder.glob("*spill-*")):
            note = note_of(path) if path.name.startswith("spill") else None
            spill = Spill.from_note(path, note) if note else None
            if spill and all(map(ledger.may_adopt, spill.granules)):
                self._add(spill)
            else:
                path.unlink(missing_ok=True)

    def _add(self, spill: Spill) -> None:
        self._ledger.note_spilled(spill.granules)
        self._needed_by[spill.path] = {window for window, _ in spill.segments}
        self._spills[spill.path] = spill
        for segment, (window, _) in enumerate(spill.segments):
            self._by_window[window].setdefault(spill.path, []).append(segment)
            if window not in self._ledger.committed:
                self._new_windows.add(window)

    def read(self, pool: Pool, job: "Job", skip_unreadable: bool, progress: Progress) -> None:
        """Spill every granule that the ledger asks for, and take the checksums that it asks for."""
        while True:
            require_few_windows(job, len(self._new_windows))
            self._take_checksums(pool, job, skip_unreadable, progress)
            granules = self._ledger.to_read()
            if not granules:
                return
            progress.expect("read", len(granules))
            batches = _batches(granules, pool.slots)
            while True:
                while pool.pending < 3 * pool.slots and (batch := next(batches, None)):
                    path = self._folder / f"spill-{secrets.token_hex(6)}"
                    call = job, batch, path, skip_unreadable, len(self._ledger.committed)
                    pool.submit(read_batch, *call, tag=len(batch))
                if not pool.pending:
                    break
                count, (spill, skipped) = pool.next()
                self._add(spill)
                self._ledger.skipped |= skipped
                progress.advance("read", count)
                require_few_windows(job, len(self._new_windows))

    def _take_checksums(
        self, pool: Pool, job: "Job", skip_unreadable: bool, progress: Progress
    ) -> None:
        for batch in _batches(self._ledger.to_checksum(), pool.slots):
            progress.expect("compare", len(batch))
            pool.submit(checksum_batch, job, batch, skip_unreadable, tag=len(batch))
        while pool.pending:
            count, (checksums, skipped) = pool.next()
            self._ledger.note_checksums(checksums)
            self._ledger.skipped |= skipped
            progress.advance("compare", count)

    def sources(self, start: int, members: Sequence[GranuleRecord]) -> tuple[list[Source], int]:
        """Where a window's observations are, and how many."""
        numbers = {record.name: number for number, record in enumerate(members)}
        copied = copies(members)
        sources, count = [], 0
        for path, segments in self._by_window[start].items():
            spill = self._spills[path]
            count += sum(spill.segments[k][1] for k in segments)
            names = [record.name for record in spill.granules]
            own_numbers = [numbers.get(name, 0) for name in names]
            own_copies = [numbers[name] for name in names if name in copied]
            sources.append(Source(spill.path, segments, own_numbers, own_copies))
        if all(record.windows == [start] for record in members):
            check_count("finding the spills", sum(record.kept for record in members), count)
        return sources, count

    def keep_only(self, starts: set[int]) -> None:
        for start in self._by_window.keys() - starts:
            self.release(start)

    def release(self, start: int) -> None:
        for path in self._by_window.pop(start, {}):
            self._needed_by[path].discard(start)
            if not self._needed_by[path]:
                Path(path).unlink(missing_ok=True)
