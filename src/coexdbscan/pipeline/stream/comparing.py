"""Comparisons that tell whether a window has changed, where its granules' digests cannot."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from coexdbscan.errors import ResultError
from coexdbscan.execution.stages import Stages, each
from coexdbscan.granules.checksums import checksum_batch
from coexdbscan.job.model import Job
from coexdbscan.pipeline.books.contents import digest_of
from coexdbscan.pipeline.books.ledger import Ledger
from coexdbscan.pipeline.books.memory import Memory
from coexdbscan.pipeline.stream.assembly import restore
from coexdbscan.store.catalog import GranuleRecord, is_older_digest, is_undigested

_CHECKSUMS_PER_TASK = 8


class Comparer:
    def __init__(self, job: Job, ledger: Ledger, memory: Memory) -> None:
        self._job, self._ledger, self._memory = job, ledger, memory
        self._compared: set[int] = set()

    def next_for(
        self, start: int, members: Sequence[GranuleRecord], skip_unreadable: bool
    ) -> Stages[None] | None:
        """The comparison that a window needs next, if any."""
        ledger = self._ledger
        alike = [record for group in self._alike(members) for record in group]
        wanted = [each for each in alike if not each.checksum and ledger.is_readable(each.name)]
        if wanted:
            return self._take_checksums(wanted, skip_unreadable)
        if start not in self._compared and ledger.review(start):
            self._compared.add(start)
            restaged = self._restaged(start, members)
            return self._compare_rows(start, restaged) if restaged else None
        return None

    def doubt(self, start: int, members: Sequence[GranuleRecord]) -> str:
        """Why it cannot be told which of a window's granules are copies, if so."""
        for group in self._alike(members):
            unknown = [record for record in group if not record.checksum]
            if unknown and any(each.key not in self._memory.holdings(start) for each in group):
                other = next(each for each in group if each is not unknown[0])
                return (
                    f"only the bytes of {unknown[0].name}, which cannot be read, would tell "
                    f"whether {other.name} is a copy of it. Restore or --forget it"
                )
        return ""

    def _alike(self, members: Sequence[GranuleRecord]) -> list[list[GranuleRecord]]:
        """Groups of granules that only their bytes can tell apart, where rows may have no time."""
        groups = defaultdict(list)
        for record in members if not self._job.drops_untimed else ():
            size, digests = record.fingerprint.partition("-")[0], self._ledger.read.get(record.name)
            [digest] = digests or record.digests
            if not is_undigested(digest):
                groups[size, digest].append(record)
        return [group for group in groups.values() if len(group) > 1]

    def _take_checksums(self, records: Sequence[GranuleRecord], skip: bool) -> Stages[None]:
        ledger, step = self._ledger, _CHECKSUMS_PER_TASK
        granules = [ledger.present[record.name] for record in records]
        batches = [granules[start : start + step] for start in range(0, len(granules), step)]
        calls = [partial(checksum_batch, self._job, batch, skip) for batch in batches]
        for checksums, skipped in (yield from each("compare", calls)):
            ledger.skipped |= skipped
            for name, checksum in checksums.items():
                ledger.put(ledger.records[name]._replace(checksum=checksum))

    def _restaged(self, start: int, members: Sequence[GranuleRecord]) -> list[GranuleRecord]:
        """The granules that were read anew since an earlier format stored them in a window."""
        then = self._memory.holdings(start)
        older = (each for each in members if each.key in then)
        return [
            each
            for each in older
            if is_older_digest(then[each.key].digest) and not self._memory.has(each, start)
        ]

    def _compare_rows(self, start: int, records: Sequence[GranuleRecord]) -> Stages[None]:
        """One that gave the same rows as are stored takes back what stood for their digest."""
        then = self._memory.holdings(start)
        try:
            found = yield from restore(self._memory, start, [r.key for r in records], lambda: None)
        except ResultError:
            return
        for name in (record.name for record in records):
            record = self._ledger.records[name]  # its other windows may have changed it meanwhile
            total = found.tallies[record.key].read_hashes
            if digest_of(total, record.units, self._job.read_columns) == record.digest_in(start):
                digests = dict(zip(record.windows, record.digests, strict=True))
                digests[start] = then[record.key].digest
                self._ledger.put(record._replace(digests=list(digests.values())))
