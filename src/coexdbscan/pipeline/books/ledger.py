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
from coexdbscan.granules.suffixes import uncompressed
from coexdbscan.granules.versions import superseded
from coexdbscan.job.input import DATASET
from coexdbscan.job.model import Job
from coexdbscan.pipeline.books.absences import Absences
from coexdbscan.pipeline.books.contents import Amendment, inputs
from coexdbscan.pipeline.books.mixing import MixingGuard
from coexdbscan.pipeline.books.sampling import GriddedFiles
from coexdbscan.pipeline.digest import digest
from coexdbscan.store.catalog import (
    CORRECTED,
    FORGOTTEN,
    Catalog,
    GranuleRecord,
    is_older_digest,
    ranked,
    version_of,
)
from coexdbscan.store.manifest import Manifest
from coexdbscan.text import counted

if TYPE_CHECKING:
    from coexdbscan.granules.gridded.series import Series


def names_by_window(records: Iterable[GranuleRecord]) -> dict[int, list[str]]:
    names = defaultdict(list)
    for record in records:
        for start in record.windows:
            names[start].append(record.name)
    return names


def _marks(record: GranuleRecord) -> tuple[str, str]:
    """What a file may keep when it moves: its own name, and its fingerprint."""
    file_name = version_of(record.name)[0].rpartition("/")[2]
    return uncompressed(file_name), record.fingerprint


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
        manifest: Manifest,
        series: Mapping[str, "Series"],
        overwritten: Mapping[str, GranuleRecord] | None = None,
    ) -> None:
        """`overwritten` has the records of the result that the run replaces, if it does."""
        self.catalog, self.records, self.committed = catalog, catalog.records, manifest.windows
        self.series, self.gridded = series, GriddedFiles(series)
        self._mixing = MixingGuard(self.records, overwritten, self.gridded)
        self.present = {granule.name: granule for granule in stock.granules}
        self.arriving = set(stock.arriving)
        self.absences = Absences(manifest, self.present.keys() | self.arriving)
        self.read: dict[str, list[str]] = {}
        self.skipped: dict[str, str] = {}
        self.faults: dict[str, str] = {}
        self.blocked: list[tuple[Span, str]] = []
        self.never_stored: list[str] = []
        self._names = names_by_window(self.records.values())
        self._doubtful, self._outdated = {*self._names, *self.committed}, set[int]()
        self._lost_values = {f"missing {name}" for name in job.features}  # as format 2 dropped rows
        self._departed: dict[int, dict[str, list[str]]] = {}  # see `_former_name`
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
        if version_of(name)[1]:
            return name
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
                    self._remove(name, CORRECTED)

    def _settle_versions(self, pattern: str) -> None:
        known = {name for name, record in self.records.items() if not record.is_pruned}
        for name, newest in superseded(pattern, known | self.present.keys()).items():
            if name in self.present:
                self._hidden[newest].append(self.present.pop(name))
            if name in known and newest in known:
                self._remove(name, CORRECTED)
            elif name in known and name not in self.outgoing():
                self._older[newest].append(name)

    def _is_news(self, granule: Granule) -> bool:
        record = self.records.get(granule.name)
        if record is None or record.fingerprint != granule.fingerprint:
            return True
        if FORGOTTEN in record.dropped:  # in some of its windows
            return True
        if not record.stamp and (granule.stamp or not record.folder):  # format 1 had neither
            record = record._replace(stamp=granule.stamp, folder=granule.folder)
            self.catalog.put(record)
        return granule.stamp not in ("", record.stamp) or bool(self.gridded.outdated(record))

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
        is_whole = FORGOTTEN not in record.dropped
        return is_whole and self.is_unchanged(record) and not self.gridded.outdated(record)

    def is_readable(self, name: str) -> bool:
        return name in self.present and name not in self.skipped

    def is_better_stored(self, record: GranuleRecord, start: int) -> bool:
        """Whether a window should keep a granule's stored rows, though it could read them again.

        Reading would give other rows if gridded files have been purged, or if format 2 dropped
        some for a feature. That would put the granule's other windows out of date too.
        """
        has_lost_rows = not self._lost_values.isdisjoint(record.dropped)
        return has_lost_rows or self.gridded.are_purged(record, start)

    def live(self) -> Iterable[GranuleRecord]:
        return (record for record in self.records.values() if not record.is_pruned)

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

    def _remove(self, name: str, reason: str) -> None:
        self.put(self.records[name].pruned(reason))
        for older in self._hidden.pop(name, ()):
            self.present[older.name] = self.unread[older.name] = older

    def forget(self, name: str, rows: Mapping[int, int] | None = None) -> None:
        """Remove a granule as the user asks: whole, or only its `rows` in some windows."""
        record = self.records[name]
        self.absences.note_forgotten(name, record.windows if rows is None else rows)
        if rows is None:
            return self._remove(name, FORGOTTEN)
        count = sum(rows.values())
        dropped = record.dropped | {FORGOTTEN: record.dropped.get(FORGOTTEN, 0) + count}
        self.put(record.without_windows(rows)._replace(kept=record.kept - count, dropped=dropped))

    def let_go(self, name: str) -> None:
        """Give up a granule that left the input before it was stored. The hole stays on record."""
        record = self.records[name]
        problem = f"{name}: it left the input before any window had it"
        self.absences.note_problem(name, record.folder, record.windows, problem)
        self._remove(name, "")
        self.never_stored.append(name)

    def amend(self, amendments: Mapping[str, Amendment]) -> None:
        for name, amendment in amendments.items():
            self.put(self._mixing.admit(amendment.applied_to(self.records[name])))

    def drop_pruned(self) -> None:
        for name in [name for name, record in self.records.items() if record.is_pruned]:
            self.catalog.drop(name)

    def note_read(self, record: GranuleRecord) -> list[int]:
        """Take what a granule gave, in place of what it or an older version gave before.

        Return the windows that this touches.
        """
        record = self._mixing.admit(record)
        name, old = record.name, self.records.get(record.name)
        if (old is None or old.is_pruned) and (former := self._former_name(record)):
            self._older[name].append(former)
        touched = [*self.windows_before(name), *record.windows]
        self.absences.note_present(name)
        self.read[name] = record.digests
        self.unread.pop(name, None)
        same_counts = old and (old.kept, old.windows) == (record.kept, record.windows)
        is_corrected = old and old.is_older and record.corrections
        if old and same_counts and self.is_current(old) and not is_corrected:
            # Its digests may be of an earlier format or job, and its gridded files may be gone.
            record = record._replace(
                digests=old.digests, checksum=old.checksum, sampled=old.sampled
            )
        for older in ranked(self._older.pop(name, ()))[::-1]:
            earlier = self.records[older]
            self._remove(older, CORRECTED)
            if old is None:  # it inherits the key, so that windows with the same rows can stand
                old = earlier
                self.catalog.drop(older)
        key = old.key if old else self.free_key(name, record.fingerprint)
        self.put(record._replace(lost=old.lost if old else ()).with_key(key))
        return touched + self._forget_orphans(name) if self._orphans else touched

    def _former_name(self, record: GranuleRecord) -> str | None:
        """The name under which the result knows a new granule, if that has only moved.

        Equal observations are not enough, as without times two days may have them. The file must
        also have kept its own name, or its size and modification time.
        """
        if not record.windows:
            return None
        start = record.windows[0]
        if start not in self._departed:
            self._departed[start] = defaultdict(list)
            for name in self._names.get(start, ()):
                if name not in self.present and name not in self.arriving:
                    for mark in _marks(self.records[name]):
                        self._departed[start][mark].append(name)
        for name in (n for mark in _marks(record) for n in self._departed[start].get(mark, ())):
            known = self.records.get(name)
            if known and known.windows == record.windows and name not in self.outgoing():
                if is_older_digest(known.digests[0]):
                    if (_marks(known), known.kept) == (_marks(record), record.kept):
                        return name
                elif known.digests == record.digests:
                    return name
        return None

    def free_key(self, name: str, fingerprint: str) -> str:
        """A key for a new granule: its name, unless a granule that was renamed has that key."""
        key = f"{name}@{digest(fingerprint)[:8]}" if self.catalog.by_key(name) else name
        while self.catalog.by_key(key):
            key += "+"
        return key

    def note_bad(self, name: str, why: str, starts: Iterable[int], skip: bool) -> list[int]:
        """Take a granule that cannot be read, which may belong to the windows `starts`.

        Return the windows that lose rows by it.

        The old rows behind a skipped part may lie in other parts now, so they stay only until one
        of those is read. That is not so in a store whose cuts have not moved.
        """
        self.unread.pop(name, None)
        (self.skipped if skip else self.faults)[name] = why
        source = self._source(name)
        keeps_earlier_version = source == name and self.windows_before(name)
        if not keeps_earlier_version:
            self.absences.note_problem(name, self.present[name].folder, starts, why)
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
            self._remove(name, CORRECTED)
        return touched

    def members(self, start: int) -> list[GranuleRecord]:
        """A window's granules, in order of rank."""
        return [self.records[name] for name in ranked(self._names.get(start, ()))]

    def review(self, start: int) -> bool:
        """Whether a window is to be recomputed or, if it has no granule, removed."""
        members, record = self.members(start), self.committed.get(start)
        is_outdated = record.inputs != inputs(members, start) if record else bool(members)
        if self.series and not is_outdated:  # a granule that can be read is read again first
            stored_only = (each for each in members if not self.is_readable(each.name))
            is_outdated = any(start in self.gridded.outdated(each) for each in stored_only)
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
        records = list(self.live())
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
