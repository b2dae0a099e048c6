"""What a run must read and recompute, from the granules present and those that the result knows.

A window is up to date when the digest of its granules equals the one that it was made from. That
needs no memory of earlier runs, so it holds after a kill at any moment.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from coexdbscan.granules.cf.units import require_same_units
from coexdbscan.pipeline.digest import digest
from coexdbscan.pipeline.sampling import Resampled
from coexdbscan.storage.location import Location
from coexdbscan.store.manifest import GranuleRecord, WindowRecord
from coexdbscan.store.metadata import METADATA, read_attributes

if TYPE_CHECKING:
    from coexdbscan.granules.gridded.series import Series
    from coexdbscan.granules.listing import Granule


class Ledger:
    """`root` is the store that has the `committed` windows. `series` are the sampled features'."""

    def __init__(
        self,
        present: Iterable["Granule"],
        catalog: Mapping[str, GranuleRecord],
        committed: Mapping[int, WindowRecord],
        prune: bool,
        root: Location | None = None,
        series: Mapping[str, "Series"] | None = None,
    ) -> None:
        self.series = series or {}
        self.resampled = Resampled(self.series)
        self.present = {granule.name: granule for granule in present}  # in order of rank
        self.catalog, self.committed = dict(catalog), committed
        self.skipped: dict[str, str] = {}
        self.read: dict[str, str] = {}  # the digest of each granule that this run has read
        self.spilled: set[str] = set()  # those of them that are on scratch
        self._adopt_stamps()
        self._vanished = [name for name in catalog if name not in self.present]
        self._never_joined: set[tuple[str, int]] = set()
        if prune:
            self.catalog |= {name: GranuleRecord.pruned(name) for name in self._vanished}
        elif self._vanished and root:
            self._let_go(root)

    def _adopt_stamps(self) -> None:
        """With no stamp on record, there is nothing to say that a granule has changed."""
        for name, record in self.catalog.items():
            granule = self.present.get(name)
            if granule and not record.stamp and granule.fingerprint == record.fingerprint:
                self.catalog[name] = record._replace(stamp=granule.stamp)

    def _let_go(self, root: Location) -> None:
        """A window need not wait for a vanished granule that was read but never committed in it."""
        for start, members in self.outdated().items():
            gone = {each.name for each in members} - self.present.keys()
            record = self.committed.get(start)
            if gone and record and (root / record.group / METADATA).exists():
                gone -= set(read_attributes(root / record.group)["granules"])
            self._never_joined |= {(name, start) for name in gone}
        for name in {name for name, _ in self._never_joined}:
            if all((name, start) in self._never_joined for start in self.catalog[name].windows):
                self.catalog[name] = GranuleRecord.pruned(name)

    def is_current(self, record: GranuleRecord) -> bool:
        """Whether reading a granule again would give this record, by all signs."""
        return self.is_unchanged(record) and not self.resampled(record)

    def is_unchanged(self, record: GranuleRecord) -> bool:
        """Whether a granule is present, and shows no sign of a change since it gave this record."""
        granule = self.present.get(record.name)
        if granule is None or granule.fingerprint != record.fingerprint:
            return False
        return granule.stamp in ("", record.stamp)

    def may_adopt(self, record: GranuleRecord) -> bool:
        return self.is_current(record) and record.name not in self.spilled

    def note_spilled(self, records: Iterable[GranuleRecord]) -> None:
        for record in records:
            self.read[record.name] = record.digest
            self.spilled.add(record.name)
            self.catalog[record.name] = self._updated(record)

    def _updated(self, record: GranuleRecord) -> GranuleRecord:
        """A granule that has not changed keeps its digest, so that its other windows stand.

        Format 1 recorded no digest, and another processor may round a feature differently.
        """
        old = self.catalog.get(record.name)
        if old is None or not self.is_current(old):
            return record
        if old.kept != record.kept or old.windows != record.windows:
            return record
        return record._replace(
            digest=old.digest, checksum=old.checksum, window_digests=old.window_digests
        )

    def to_checksum(self) -> list["Granule"]:
        """The granules that only their bytes can tell from another, and that have no checksum yet.

        An observation can lack a time only if the job has no windows, which puts it in window 0.
        """
        records = [record for record in self.catalog.values() if record.windows == [0]]
        digests = {record.name: self.read.get(record.name, record.digest) for record in records}
        alike = Counter(filter(None, digests.values()))
        wanted = [each for each in records if alike[digests[each.name]] > 1 and not each.checksum]
        missing = set(self.missing(wanted))
        return [self.present[each.name] for each in wanted if each.name not in missing]

    def note_checksums(self, checksums: Mapping[str, str]) -> None:
        for name, checksum in checksums.items():
            self.catalog[name] = self.catalog[name]._replace(checksum=checksum)

    def vanished(self) -> list[str]:
        """The granules that are gone from the input and still in the result."""
        return [name for name in self._vanished if not self.catalog[name].is_pruned]

    def forget_pruned(self) -> None:
        self.catalog = {name: each for name, each in self.catalog.items() if not each.is_pruned}

    def changed(self) -> list["Granule"]:
        """The granules that are new or may have been replaced, and not yet tried."""
        known = {name for name, record in self.catalog.items() if self.is_current(record)}
        return [
            g for name, g in self.present.items() if name not in known and name not in self.skipped
        ]

    def outdated(self) -> dict[int, list[GranuleRecord]]:
        """The windows to recompute, in order, with their granules. One with none is to go."""
        members: dict[int, list[GranuleRecord]] = defaultdict(list)
        for name in [*self.present, *self._vanished]:
            for start in self.catalog[name].windows if name in self.catalog else ():
                if (name, start) not in self._never_joined:
                    members[start].append(self.catalog[name])
        return {
            start: members[start]
            for start in sorted({*members, *self.committed})
            if start not in self.committed
            or self.committed[start].inputs != inputs(members[start], start)
        }

    def computable(self) -> dict[int, list[GranuleRecord]]:
        """Those of the `outdated` windows that have all their granules."""
        outdated = self.outdated().items()
        return {start: each for start, each in outdated if each and not self.missing(each)}

    def missing(self, members: Iterable[GranuleRecord]) -> list[str]:
        """Those of a window's granules that cannot be read as they were. It must wait for them."""
        return [
            each.name for each in members if each.name in self.skipped or not self.is_current(each)
        ]

    def to_read(self) -> list["Granule"]:
        """Changed granules come first, as only they can tell which others are needed."""
        changed = self.changed()
        if changed:
            return changed
        windows = self.computable().values()
        wanted = {record.name for members in windows for record in members} - self.spilled
        return [granule for name, granule in self.present.items() if name in wanted]

    def require_same_units(self) -> None:
        """All granules must agree on the variables' units. Those from earlier runs lead."""
        # Format 1, whose records have no digest, rewrote units, sometimes wrongly.
        records = [each for each in self.catalog.values() if each.digest or each.name in self.read]
        records.sort(key=lambda each: (each.name in self.read, each.name))
        require_same_units((record.name, record.units) for record in records)


def copies(members: Sequence[GranuleRecord]) -> set[str]:
    """The names of those of a window's granules that have the same bytes as an earlier one."""
    first: dict[str, str] = {}
    hashed = (record for record in members if record.checksum)
    return {each.name for each in hashed if first.setdefault(each.checksum, each.name) != each.name}


def digest_in(record: GranuleRecord, start: int) -> str:
    """Under sampled features, a granule has a digest for each of its windows."""
    if not record.window_digests:
        return record.digest
    return record.window_digests[bisect_left(record.windows, start)]


def inputs(members: Sequence[GranuleRecord], start: int) -> str:
    """The digest of a window's granules. For records of format 1, it is the one of format 1."""
    copied, rows = copies(members), []
    for record in members:
        row = [record.name, record.fingerprint]
        if record.digest:
            row.append(digest_in(record, start))
        if record.name in copied:
            row.append("copy")
        rows.append(row)
    return digest(sorted(rows))
