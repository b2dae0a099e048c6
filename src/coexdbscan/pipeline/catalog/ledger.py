"""The granules in the input beside those that a result knows, and every change to the latter.

The planner works on a ledger of its own, over a copy of the catalogue. A run adopts the planner's
changes, and then notes here what each granule turns out to be.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from coexdbscan.errors import GranuleError, NothingKeptError
from coexdbscan.granules.granule import Granule
from coexdbscan.granules.parts import whole_name
from coexdbscan.granules.slab import OUTSIDE_PERIOD
from coexdbscan.granules.spans import Span
from coexdbscan.job.input import DATASET
from coexdbscan.job.model import Job
from coexdbscan.pipeline.catalog.contents import Amendment
from coexdbscan.pipeline.catalog.holes import Holes
from coexdbscan.pipeline.catalog.mixing import MixingGuard
from coexdbscan.pipeline.catalog.moves import Moves
from coexdbscan.pipeline.catalog.pending import PendingWindows
from coexdbscan.pipeline.catalog.sampling import GriddedFiles
from coexdbscan.pipeline.request import ALWAYS
from coexdbscan.store import migrate
from coexdbscan.store.catalog import ranked, version_of
from coexdbscan.store.commit import Gaps, State
from coexdbscan.store.digest import digest
from coexdbscan.store.format import (
    CORRECTED,
    Absence,
    GranuleRecord,
    Lost,
    SpanRecord,
    WindowRecord,
)
from coexdbscan.text import counted

_MOST_LISTED = 64  # of the windows in a span. A wider one is nearly always from a stray time.


class Listing(NamedTuple):
    """What a job's input holds now."""

    granules: Mapping[str, Granule]  # by name, in order of rank
    arriving: Collection[str] = ()  # the names of the files that are younger than `input.min_age`
    gridded: GriddedFiles = GriddedFiles({})
    spans: Mapping[str, SpanRecord] = {}  # of the unread granules whose times have been probed
    unreadable: Mapping[str, str] = {}  # why the times of some replaced files cannot be read
    passed_over: Mapping[str, str] = {}  # why some files of a readable kind are not read


class Changes(NamedTuple):
    """What the planner decides about the catalogue before any granule is read."""

    records: Mapping[str, GranuleRecord | None]  # None for a record that goes
    missing: Mapping[str, Absence]
    replaces: Mapping[str, Sequence[str]]  # the older versions that each unread granule removes
    superseded: Collection[str]  # granules in the input, of which the result has a newer version
    unread: Collection[str]
    pending: Collection[int]  # the windows that are out of date, or may turn out to be


class Ledger:
    """`overwritten` is the result that `state` is to replace, if `state` is a draft."""

    def __init__(
        self, job: Job, listing: Listing, state: State, overwritten: State | None = None
    ) -> None:
        self._job, self._catalog, self._windows = job, state.catalog, state.manifest.windows
        self._records = state.catalog.records
        self._present, self._arriving = dict(listing.granules), set(listing.arriving)
        self._is_in_memory = job.input.granules == (DATASET,)
        self.gridded = listing.gridded
        self.holes = Holes(state.manifest.missing, listing.granules, self._arriving)
        self.pending = PendingWindows()
        earlier = overwritten.catalog.records if overwritten else None
        self._mixing = MixingGuard(self._records, earlier, self.gridded)
        self._unread: set[str] = set()
        self._replaces: dict[str, list[str]] = defaultdict(list)
        self._orphans: dict[str, list[str]] = defaultdict(list)  # of skipped parts, by source
        self._moves = Moves(state.catalog, self._has_left)
        self._read: dict[str, list[str]] = {}  # the digests of each granule that was read
        self._skipped: dict[str, str] = {}
        self._faults: dict[str, str] = {}

    # The input

    @property
    def present(self) -> Mapping[str, Granule]:
        return self._present

    def source(self, name: str) -> str:
        """Return the table, store or list of Datasets that a granule is part of, or its name."""
        if version_of(name)[1]:
            return name
        whole = whole_name(name)
        return whole.partition("/")[0] if self._is_in_memory else whole

    def is_arriving(self, name: str) -> bool:
        return bool(self._arriving) and self.source(name) in self._arriving

    def _has_left(self, name: str) -> bool:
        return name not in self._present and not self.is_arriving(name)

    def is_readable(self, name: str) -> bool:
        return name in self._present and name not in self._skipped

    def is_unchanged(self, record: GranuleRecord) -> bool:
        """Whether a granule is present, and shows no sign of a change since it gave this record."""
        granule = self._present.get(record.name)
        if granule is None or granule.fingerprint != record.fingerprint:
            return False
        return granule.stamp in ("", record.stamp)

    def is_current(self, record: GranuleRecord) -> bool:
        """Whether reading a granule again would give this record, by all signs."""
        is_complete = not record.is_incomplete
        return is_complete and self.is_unchanged(record) and not self.gridded.outdated(record)

    def is_better_stored(self, record: GranuleRecord, start: int) -> bool:
        """Whether a window should keep a granule's stored rows, though it could read them again.

        Reading would give other rows if gridded files have been purged, or if some rows were once
        dropped for a feature. That would put the granule's other windows out of date too.
        """
        has_lost_rows = migrate.dropped_for_features(record, self._job.features)
        return has_lost_rows or self.gridded.are_purged(record, start)

    def vanished(self) -> list[str]:
        """Return the granules that have left the input and are still in the result."""
        gone = self._records.keys() - self._present.keys() - self.outgoing()
        return ranked(name for name in gone if self.is_live(name) and not self.is_arriving(name))

    # The result

    @property
    def records(self) -> Mapping[str, GranuleRecord]:
        return self._records

    @property
    def windows(self) -> Mapping[int, WindowRecord]:
        """The stored windows, with those that the run has written so far."""
        return self._windows

    def members(self, start: int) -> list[GranuleRecord]:
        """Return a window's granules, in order of rank."""
        return self._catalog.members(start)

    def by_key(self, key: str) -> GranuleRecord | None:
        return self._catalog.by_key(key)

    def is_live(self, name: str) -> bool:
        return name in self._records and not self._records[name].is_pruned

    def live(self) -> Iterable[GranuleRecord]:
        return (record for record in self._records.values() if not record.is_pruned)

    def outgoing(self) -> set[str]:
        """Return the older versions that unread granules will replace."""
        groups = *self._replaces.values(), *self._orphans.values()
        return {name for names in groups for name in names}

    def replaced_by(self, name: str) -> Sequence[str]:
        """Return the older versions that reading a granule will remove."""
        return self._replaces.get(name, ())

    def windows_before(self, name: str) -> list[int]:
        """Return the windows that a granule, or an older version of it, is on record in."""
        records = (self._records.get(each) for each in (name, *self.replaced_by(name)))
        return [start for record in records if record for start in record.windows]

    def windows_in(self, span: Span) -> Sequence[int]:
        """Return the starts in a span. Of a wide span, only the ends and the committed ones."""
        window = self._job.window
        starts = range(span.first, span.last + 1, window.length_ns if window else 1)
        if span != ALWAYS and (span.last - span.first) // starts.step < _MOST_LISTED:
            return starts
        inside = [start for start in self._windows if span.first < start < span.last]
        return [] if span == ALWAYS else [span.first, *inside, span.last]

    def require_observations(self) -> None:
        """Say why, if the granules gave none."""
        if any(record.kept for record in self._records.values()):
            return
        records = list(self.live())
        if self._skipped and not records:
            raise GranuleError(f"no granule is readable; {next(iter(self._skipped.values()))}")
        if not records:
            raise NothingKeptError(
                "no granule is left: all are forgotten, outside input.period by their names, "
                "or younger than input.min_age"
            )
        dropped = sum((Counter(record.dropped) for record in records), Counter[str]())
        reasons = ", ".join(f"{count:,} by {reason}" for reason, count in dropped.most_common())
        cause = f"all were dropped ({reasons})" if dropped else "they are empty"
        raise NothingKeptError(
            f"no observation is left from {counted(len(records), 'granule')}: {cause}"
        )

    # Changing the catalogue

    def put(self, record: GranuleRecord) -> None:
        old = self._records.get(record.name)
        if record != old:
            self.pending.touch([*record.windows, *(old.windows if old else ())])
            self._catalog.put(record)

    def remove(self, name: str, reason: str) -> None:
        """Take a granule out of its windows. `reason` is the one that the audit will accept."""
        self.put(self._records[name].pruned(reason))

    def drop(self, name: str) -> None:
        """Delete the record of a granule that no window mentions."""
        self._catalog.drop(name)

    def drop_pruned(self) -> bool:
        """Drop the records of the removed granules, and say whether there were any."""
        names = [name for name, record in self._records.items() if record.is_pruned]
        for name in names:
            self.drop(name)
        return bool(names)

    def replace_when_read(self, name: str, older: str) -> None:
        self._replaces[name].append(older)

    def set_aside(self, superseded: Iterable[str]) -> None:
        """Treat these granules as if they were not in the input."""
        for name in superseded:
            del self._present[name]

    def changes(
        self, superseded: Collection[str], unread: Collection[str], pending: Collection[int]
    ) -> Changes:
        """Return what has been changed here, for another ledger to adopt."""
        edits, replaces = self._catalog.edits(), dict(self._replaces)
        return Changes(edits, self.holes.entries(), replaces, superseded, unread, pending)

    def adopt(self, changes: Changes) -> None:
        for name, record in changes.records.items():
            self._catalog.put(record) if record else self.drop(name)
        self.holes.adopt(changes.missing)
        self._replaces.update({name: list(older) for name, older in changes.replaces.items()})
        self.set_aside(changes.superseded)
        self._unread, self.pending = set(changes.unread), PendingWindows(changes.pending)

    # What a run finds

    @property
    def unread(self) -> Collection[str]:
        """The granules that are new or may have changed, until they are tried."""
        return self._unread

    @property
    def read(self) -> Mapping[str, list[str]]:
        """The digests that this run found, of each granule that it has read."""
        return self._read

    @property
    def skipped(self) -> Mapping[str, str]:
        """Why each of the granules is bad that windows go without."""
        return self._skipped

    @property
    def faults(self) -> Mapping[str, str]:
        """Why each of the granules is bad that windows wait for."""
        return self._faults

    def note_read(self, record: GranuleRecord) -> None:
        """Take what a granule gave, in place of what it or an older version gave before."""
        record = self._mixing.admit(record)
        name, old = record.name, self._records.get(record.name)
        for former in self._moves.former_names(record) if not self.is_live(name) else ():
            if former not in self.outgoing():
                self.replace_when_read(name, former)
                break
        self.holes.note_present(name)
        self._read[name] = record.digests
        self._unread.discard(name)
        if old and self._gives_the_same(old, record):
            # Its digests may be of an earlier format or job, and its gridded files may be gone.
            record = record._replace(
                digests=old.digests, checksum=old.checksum, sampled=old.sampled
            )
        for older in ranked(self._replaces.pop(name, ()))[::-1]:
            earlier = self._records[older]
            self.remove(older, CORRECTED)
            if old is None:  # it inherits the key, so that windows with the same rows can stand
                old = earlier
                self.drop(older)
        key = old.key if old else self.free_key(name, record.fingerprint)
        self.put(record._replace(lost=old.lost if old else ()).with_key(key))
        self._remove_orphans(name)

    def _gives_the_same(self, old: GranuleRecord, new: GranuleRecord) -> bool:
        is_corrected = migrate.has_old_values(old) and new.corrections
        has_same_counts = (old.kept, old.windows) == (new.kept, new.windows)
        return has_same_counts and self.is_current(old) and not is_corrected

    def free_key(self, name: str, fingerprint: str) -> str:
        """Return a key for a new granule: its name, unless a renamed granule has that key."""
        key = f"{name}@{digest(fingerprint)[:8]}" if self.by_key(name) else name
        while self.by_key(key):
            key += "+"
        return key

    def amend(self, amendments: Mapping[str, Amendment]) -> None:
        for name, amendment in amendments.items():
            self.put(self._mixing.admit(amendment.applied_to(self._records[name])))

    def note_duplicates(self, name: str, start: int, lost: list[Lost]) -> None:
        """Take the duplicates that a new revision of a window leaves out of a granule."""
        record = self._records[name]
        if lost or record.lost:
            elsewhere = [each for each in record.lost if each["window"] != start]
            self._catalog.put(record._replace(lost=[*elsewhere, *lost] or ()))

    def note_bad(self, name: str, why: str, span: Span, skip: bool) -> None:
        """Take a granule that cannot be read, and whose windows lie in `span`.

        The old rows behind a skipped part may lie in other parts now, so they stay only until one
        of those is read. That is not so in a store whose cuts have not moved.
        """
        self._unread.discard(name)
        self.note_unusable(name, why, skip)
        if not skip:
            self.pending.hold_span(span, self.windows_in(span), why)
        source = self.source(name)
        keeps_earlier_version = source == name and self.windows_before(name)
        known = self._records.get(name)
        is_too_old = known and not known.windows and OUTSIDE_PERIOD in known.dropped
        if not (keeps_earlier_version or (is_too_old and span.first > span.last)):
            self.holes.note_problem(name, self._present[name].folder, self.windows_in(span), why)
        if not skip or source == name:
            return
        orphans = self._replaces.pop(name, [])
        if name in self._records and not self._is_on_record(name):
            orphans += [name] if orphans or not self._present[name].indices else []
        self._orphans[source] += orphans
        parts = (each for each in self._present if each.startswith(source))
        if any(self.source(each) == source and self._is_on_record(each) for each in parts):
            self._remove_orphans(name)

    def note_unusable(self, name: str, why: str, skip: bool) -> None:
        (self._skipped if skip else self._faults)[name] = why

    def _is_on_record(self, name: str) -> bool:
        """Whether the catalogue has the version of a granule that is present."""
        record = self._records.get(name)
        return record is not None and record.fingerprint == self._present[name].fingerprint

    def _remove_orphans(self, part: str) -> None:
        for name in self._orphans.pop(self.source(part), ()) if self._orphans else ():
            self.remove(name, CORRECTED)

    def gaps(self) -> Gaps:
        return Gaps(self.pending.starts(), self._skipped | self._faults, self.holes.entries())
