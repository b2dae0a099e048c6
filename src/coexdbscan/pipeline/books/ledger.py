"""The granules that are present, against those that the result knows, and what is out of date.

A window is up to date when the digest of its granules equals the one that it was made from. That
needs no memory of earlier runs, so it holds after a kill at any moment.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING

from coexdbscan.errors import GranuleError, NothingKeptError
from coexdbscan.granules.granule import Granule
from coexdbscan.granules.listing import Stock
from coexdbscan.granules.parts import whole_name
from coexdbscan.granules.spans import Span, named_span
from coexdbscan.granules.versions import superseded
from coexdbscan.job.input import DATASET
from coexdbscan.job.model import Job
from coexdbscan.pipeline.books.contents import Amendment, inputs
from coexdbscan.pipeline.books.sampling import Resampled
from coexdbscan.store.catalog import Catalog, GranuleRecord, ranked
from coexdbscan.store.manifest import WindowRecord
from coexdbscan.text import counted

if TYPE_CHECKING:
    from coexdbscan.granules.gridded.series import Series


def names_by_window(records: Iterable[GranuleRecord]) -> dict[int, list[str]]:
    names = defaultdict(list)
    for record in records:
        for start in record.windows:
            names[start].append(record.name)
    return names


class Ledger:
    """Every change to the catalogue during a run goes through this.

    Attributes
    ----------
    unread : dict
        The granules that are new or may have changed, in order of rank, until they are tried.
    read : dict
        The digests that this run found, of each granule that it has read.
    skipped, faults : dict
        Why each bad granule is bad. Windows go without a skipped one, and wait for a faulty one.
    blocked : list
        The span of each faulty one that could not be read, and why.
    never_stored : list
        The granules that were let go, as they left the input before any window had them.
    """

    def __init__(
        self,
        job: Job,
        stock: Stock,
        catalog: Catalog,
        committed: Mapping[int, WindowRecord],
        series: Mapping[str, "Series"],
    ) -> None:
        self.catalog, self.records, self.committed = catalog, catalog.records, committed
        self.series, self.resampled = series, Resampled(series)
        self.present = {granule.name: granule for granule in stock.granules}
        self.arriving = set(stock.arriving)
        self.read: dict[str, list[str]] = {}
        self.skipped: dict[str, str] = {}
        self.faults: dict[str, str] = {}
        self.blocked: list[tuple[Span, str]] = []
        self.never_stored: list[str] = []
        self._names = names_by_window(self.records.values())
        self._doubtful, self._outdated = {*self._names, *committed}, set[int]()
        self._aliases = {record.alias for record in self.records.values() if record.alias}
        self._older: dict[str, list[str]] = defaultdict(list)  # what an unread one will replace
        self._orphans: dict[str, list[str]] = defaultdict(list)  # of skipped parts, by source
        self._hidden: dict[str, list[Granule]] = defaultdict(list)  # by a newer one that has left
        self._is_in_memory = job.input.granules == (DATASET,)
        self._settle_parts()
        if job.input.versions:
            self._settle_versions(job.input.versions)
        self.unread = {name: each for name, each in self.present.items() if self._is_news(each)}
        if job.input.period:
            self.unread = {n: g for n, g in self.unread.items() if self._may_matter(job, g)}

    def _source(self, name: str) -> str:
        """The table, store or list of Datasets that a granule is part of, or else its own name."""
        whole = whole_name(name)
        return whole.partition("/")[0] if self._is_in_memory else whole

    def _settle_parts(self) -> None:
        """What is split anew, or a new list of Datasets, replaces all that it was."""
        source = self._source
        firsts = {source(name): name for name in reversed(self.present)}
        for name in ranked(self.records.keys() - self.present.keys()):
            if source(name) in self.arriving:
                self.arriving.add(name)
            elif source(name) in firsts and not self.records[name].is_pruned:
                first = self.present[firsts[source(name)]]
                if self._is_news(first):
                    self._older[first.name].append(name)
                else:
                    self.forget(name)

    def _settle_versions(self, pattern: str) -> None:
        known = {name for name, record in self.records.items() if not record.is_pruned}
        for name, newest in superseded(pattern, known | self.present.keys()).items():
            if name in self.present:
                self._hidden[newest].append(self.present.pop(name))
            if name in known and newest in known:
                self.forget(name)
            elif name in known and name not in self.outgoing():
                self._older[newest].append(name)

    def _is_news(self, granule: Granule) -> bool:
        record = self.records.get(granule.name)
        if record is None or record.fingerprint != granule.fingerprint:
            return True
        if not record.stamp and (granule.stamp or not record.folder):  # format 1 had neither
            record = record._replace(stamp=granule.stamp, folder=granule.folder)
            self.catalog.put(record)
        return granule.stamp not in ("", record.stamp) or bool(self.resampled(record))

    def _may_matter(self, job: Job, granule: Granule) -> bool:
        span = named_span(job, granule)
        return span is None or span.first <= span.last or bool(self.windows_before(granule.name))

    def is_unchanged(self, record: GranuleRecord) -> bool:
        """Whether a granule is present, and shows no sign of a change since it gave this record."""
        granule = self.present.get(record.name)
        if granule is None or granule.fingerprint != record.fingerprint:
            return False
        return granule.stamp in ("", record.stamp)

    def is_current(self, record: GranuleRecord) -> bool:
        """Whether reading a granule again would give this record, by all signs."""
        return self.is_unchanged(record) and not self.resampled(record)

    def is_readable(self, name: str) -> bool:
        return name in self.present and name not in self.skipped

    def vanished(self) -> list[str]:
        """The granules that have left the input and are still in the result."""
        gone = self.records.keys() - self.present.keys() - self.arriving - self.outgoing()
        return ranked(name for name in gone if not self.records[name].is_pruned)

    def outgoing(self) -> set[str]:
        """The older versions that unread granules will replace."""
        groups = *self._older.values(), *self._orphans.values()
        return {name for names in groups for name in names}

    def replaced_by(self, name: str) -> list[str]:
        """The older versions that reading a granule will remove."""
        return self._older.get(name, [])

    def windows_before(self, name: str) -> list[int]:
        """The windows that a granule, or an older version of it, is on record in."""
        records = (self.records.get(each) for each in (name, *self.replaced_by(name)))
        return [start for record in records if record for start in record.windows]

    def put(self, record: GranuleRecord) -> None:
        old = self.records.get(record.name)
        before = set(old.windows if old else ())
        for start in before.difference(record.windows):
            self._names[start].remove(record.name)
        for start in set(record.windows) - before:
            self._names[start].append(record.name)
        self._doubtful.update(before, record.windows)
        self.catalog.put(record)

    def forget(self, name: str) -> None:
        self.put(self.records[name].pruned())
        for older in self._hidden.pop(name, ()):
            self.present[older.name] = self.unread[older.name] = older

    def let_go(self, name: str) -> None:
        self.forget(name)
        self.never_stored.append(name)

    def amend(self, amendments: Mapping[str, Amendment]) -> None:
        for name, amendment in amendments.items():
            self.put(amendment.applied_to(self.records[name]))

    def drop_pruned(self) -> None:
        for name in [name for name, record in self.records.items() if record.is_pruned]:
            self.catalog.drop(name)

    def note_read(self, record: GranuleRecord) -> list[int]:
        """Take what a granule gave, in place of what it or an older version gave before.

        Return the windows that this touches.
        """
        name, old = record.name, self.records.get(record.name)
        touched = [*self.windows_before(name), *record.windows]
        self.read[name] = record.digests
        self.unread.pop(name, None)
        same_counts = old and (old.kept, old.windows) == (record.kept, record.windows)
        if old and same_counts and self.is_current(old):
            # Format 1 took no digests, and another processor may round a feature differently.
            record = record._replace(digests=old.digests, checksum=old.checksum)
        for older in ranked(self._older.pop(name, ()))[::-1]:
            earlier = self.records[older]
            self.forget(older)
            if old is None:  # it inherits the key, so that windows with the same rows can stand
                old = earlier
                self.catalog.drop(older)
        key = old.key if old else self.free_key(name)
        if key != name:
            self._aliases.add(key)
        self.put(record._replace(lost=old.lost if old else ()).with_key(key))
        return touched + self._forget_orphans(name) if self._orphans else touched

    def free_key(self, name: str) -> str:
        key = name
        while key in self._aliases or (key != name and key in self.records):
            key += "+"
        return key

    def note_bad(self, name: str, why: str, skip: bool) -> list[int]:
        """Return the windows that lose rows by it.

        The old rows behind a skipped part may lie in other parts now, so they stay only until one
        of those is read. That is not so in a store whose cuts have not moved.
        """
        self.unread.pop(name, None)
        (self.skipped if skip else self.faults)[name] = why
        source = self._source(name)
        if not skip or source == name:
            return []
        orphans = self._older.pop(name, [])
        if name in self.records and not self._is_on_record(name):
            orphans += [name] if orphans or not self.present[name].indices else []
        self._orphans[source] += orphans
        parts = (each for each in self.present if each.startswith(source))
        is_begun = any(self._source(each) == source and self._is_on_record(each) for each in parts)
        return self._forget_orphans(name) if is_begun else []

    def _is_on_record(self, name: str) -> bool:
        """Whether the catalogue has the version of a granule that is present."""
        record = self.records.get(name)
        return record is not None and record.fingerprint == self.present[name].fingerprint

    def _forget_orphans(self, part: str) -> list[int]:
        orphans = self._orphans.pop(self._source(part), [])
        touched = [start for name in orphans for start in self.records[name].windows]
        for name in orphans:
            self.forget(name)
        return touched

    def members(self, start: int) -> list[GranuleRecord]:
        """A window's granules, in order of rank."""
        return [self.records[name] for name in ranked(self._names.get(start, ()))]

    def review(self, start: int) -> bool:
        """Whether a window is to be recomputed or, if it has no granule, removed."""
        members, record = self.members(start), self.committed.get(start)
        is_outdated = record.inputs != inputs(members, start) if record else bool(members)
        self._doubtful.discard(start)
        (self._outdated.add if is_outdated else self._outdated.discard)(start)
        return is_outdated

    def outdated(self) -> Collection[int]:
        for start in list(self._doubtful):
            self.review(start)
        return self._outdated

    def require_observations(self) -> None:
        """Say why, if the granules gave none."""
        if any(record.kept for record in self.records.values()):
            return
        records = [record for record in self.records.values() if not record.is_pruned]
        if self.skipped and not records:
            raise GranuleError(f"no granule is readable; {next(iter(self.skipped.values()))}")
        dropped = sum((Counter(record.dropped) for record in records), Counter[str]())
        reasons = ", ".join(f"{count:,} by {reason}" for reason, count in dropped.most_common())
        cause = f"all were dropped ({reasons})" if dropped else "they are empty"
        if not records:
            raise NothingKeptError(
                "no granule is left: all are forgotten, outside input.period by their names, "
                "or younger than input.min_age"
            )
        raise NothingKeptError(
            f"no observation is left from {counted(len(records), 'granule')}: {cause}"
        )
