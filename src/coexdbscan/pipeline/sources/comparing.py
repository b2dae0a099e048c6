"""Comparisons that tell whether a window has changed, where its granules' digests cannot."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from coexdbscan.errors import ResultError
from coexdbscan.execution.stages import Stages, each
from coexdbscan.granules.checksums import checksum_batch
from coexdbscan.job.model import Job
from coexdbscan.pipeline.catalog.contents import digest_of
from coexdbscan.pipeline.catalog.ledger import Ledger
from coexdbscan.pipeline.catalog.stored_rows import StoredGroup, StoredRows
from coexdbscan.pipeline.plan import why_outdated
from coexdbscan.pipeline.request import Request
from coexdbscan.pipeline.sources.assembly import Assembler
from coexdbscan.store.format import GranuleRecord
from coexdbscan.store.migrate import is_comparable, is_digest

_CHECKSUMS_PER_TASK = 8


class Comparer:
    """Notes in the ledger what its comparisons find."""

    def __init__(
        self, job: Job, ledger: Ledger, result: StoredRows, assembler: Assembler, request: Request
    ) -> None:
        self._job, self._ledger, self._result = job, ledger, result
        self._assembler, self._skip = assembler, request.skip_unreadable
        self._compared: set[int] = set()

    def compare(self, start: int) -> Stages[None]:
        """Make the comparisons that a window needs, if any."""
        ledger = self._ledger
        alike = [record for group in self._alike(start) for record in group]
        yield from self._take_checksums(
            [each for each in alike if not each.checksum and ledger.is_readable(each.name)]
        )
        group = self._result.committed(start)
        if group and start not in self._compared and why_outdated(start, ledger):
            self._compared.add(start)
            yield from self._compare_rows(group)

    def doubt(self, start: int) -> str:
        """Return why it cannot be told which of a window's granules are copies, or else ""."""
        for group in self._alike(start):
            unknown = [record for record in group if not record.checksum]
            stored = self._result.holdings(self._result.committed(start))
            if unknown and any(each.key not in stored for each in group):
                other = next(each for each in group if each is not unknown[0])
                return (
                    f"only the bytes of {unknown[0].name}, which cannot be read, would tell "
                    f"whether {other.name} is a copy of it. Restore or --forget it"
                )
        return ""

    def _alike(self, start: int) -> list[list[GranuleRecord]]:
        """Group the granules that only their bytes can tell apart, where rows may have no time."""
        groups = defaultdict(list)
        for record in self._ledger.members(start) if not self._job.drops_untimed else ():
            size, digests = record.fingerprint.partition("-")[0], self._ledger.read.get(record.name)
            [digest] = digests or record.digests
            if is_digest(digest):
                groups[size, digest].append(record)
        return [group for group in groups.values() if len(group) > 1]

    def _take_checksums(self, records: Sequence[GranuleRecord]) -> Stages[None]:
        ledger, step = self._ledger, _CHECKSUMS_PER_TASK
        granules = [ledger.present[record.name] for record in records]
        batches = [granules[start : start + step] for start in range(0, len(granules), step)]
        calls = [partial(checksum_batch, self._job, batch, self._skip) for batch in batches]
        for checksums, skipped in (yield from each("compare", calls)):
            for name, why in skipped.items():
                ledger.note_unusable(name, why, skip=True)
            for name, checksum in checksums.items():
                ledger.put(ledger.records[name]._replace(checksum=checksum))

    def _compare_rows(self, group: StoredGroup) -> Stages[None]:
        """Give a granule back a stored digest of another kind, if its rows are still the same."""
        ledger, start, stored = self._ledger, group.start, self._result.holdings(group)
        records = [
            each
            for each in ledger.members(start)
            if each.key in stored and not is_comparable(stored[each.key].digest)
            if not self._result.has(group, each)
        ]
        if not records:
            return
        try:
            found = yield from self._assembler.restore(group, records, only_hashes=True)
        except ResultError:
            return
        for name in (record.name for record in records):
            record = ledger.records[name]  # its other windows may have changed it meanwhile
            total = found.tallies[record.key].read_hashes
            if digest_of(total, record.units, self._job.read_columns) == record.digest_in(start):
                ledger.put(record.with_digest(start, stored[record.key].digest))
