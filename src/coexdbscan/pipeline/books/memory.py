"""A result as the memory of its archive: which of a window's granules it can stand in for."""

from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple

from coexdbscan.granules.granule import Granule
from coexdbscan.pipeline.books.ledger import Ledger
from coexdbscan.pipeline.books.restore import Rewrite
from coexdbscan.storage.location import Location
from coexdbscan.store.catalog import Catalog, GranuleRecord, Lost
from coexdbscan.store.holdings import Holding, holdings, stored_rows
from coexdbscan.store.manifest import Manifest
from coexdbscan.store.metadata import DamagedError


class Memory:
    """The committed windows of a result, or else its held observations.

    The latter still have their duplicates. `unusable` says why a window cannot be restored.
    """

    def __init__(
        self, root: Location, manifest: Manifest, catalog: Catalog, rewrite: Rewrite, is_held: bool
    ) -> None:
        self.root, self.rewrite, self.is_held = root, rewrite, is_held
        self._catalog = catalog
        self.windows = manifest.held if is_held else manifest.windows
        self.unusable: dict[int, str] = {}

    def group(self, start: int) -> Location:
        return self.root / self.windows[start].group

    def holdings(self, start: int) -> Mapping[str, Holding]:
        """By key, and in order of rank."""
        if start not in self.windows or start in self.unusable:
            return {}
        try:
            return holdings(self.group(start))
        except DamagedError as error:
            self.unusable[start] = error.finding
            return {}

    def duplicates(self, key: str, start: int) -> list[Lost]:
        """The rows of a granule that were left out of a window as duplicates."""
        record = None if self.is_held else self._catalog.by_key(key)
        return record.lost_in(start) if record else []

    def has(self, record: GranuleRecord, start: int) -> bool:
        """Whether it stores what a granule now gives a window."""
        holding = self.holdings(start).get(record.key)
        return holding is not None and holding.digest == record.digest_in(start)


class Supply(NamedTuple):
    """Where a window's granules come from, apart from those that are on scratch."""

    read: list[Granule]
    restore: dict[Memory, list[GranuleRecord]]
    lacking: str = ""  # why the window cannot be made, if it cannot


class Supplier:
    """Chooses between a granule and its stored rows. Earlier `memories` come first."""

    def __init__(self, ledger: Ledger, memories: Sequence[Memory], prefers_stored: bool) -> None:
        self._ledger, self.memories, self._prefers_stored = ledger, memories, prefers_stored
        self.own_windows = next(memory for memory in memories if not memory.is_held)

    def to_hold(
        self, start: int, members: list[GranuleRecord], at_hand: Container[str]
    ) -> tuple[list[GranuleRecord], Supply]:
        """The granules whose rows to store for a window that cannot be made, and their source.

        There are none if the result has every row that could be had.
        """
        chosen, found, has_news = [], Supply([], {}), False
        for record in members:
            memories = [memory for memory in self.memories if memory.has(record, start)]
            can_read = record.name not in self._ledger.faults and self._ledger.is_readable(
                record.name
            )
            if record.name in at_hand:
                has_news |= not memories
            elif memories and memories[0].is_held:
                found.restore.setdefault(memories[0], []).append(record)
            elif can_read and not memories:
                found.read.append(self._ledger.present[record.name])
                has_news = True
            else:
                continue
            chosen.append(record)
        return chosen if has_news else [], found

    def supply(self, start: int, members: list[GranuleRecord], at_hand: Container[str]) -> Supply:
        found, now = Supply([], {}), _places(members, start)
        for record in (each for each in members if each.name not in at_hand):
            is_readable = self._ledger.is_readable(record.name)
            memory, cause = None, ""
            is_better_stored = self._prefers_stored or self._ledger.is_better_stored(record, start)
            if is_better_stored or not is_readable:
                memory, cause = self._memory_of(record, start, now, at_hand)
            if memory:
                found.restore.setdefault(memory, []).append(record)
            elif is_readable:
                found.read.append(self._ledger.present[record.name])
            else:
                return Supply([], {}, self._lacking(record.name, cause))
        return found

    def _memory_of(
        self,
        record: GranuleRecord,
        start: int,
        now: Mapping[str, "_Place"],
        at_hand: Container[str],
    ) -> tuple[Memory | None, str]:
        cause = "its observations in that window were never stored"
        for memory in self.memories:
            then = memory.holdings(start)
            if start in memory.unusable:
                cause = f"its stored observations cannot serve ({memory.unusable[start]})"
            elif record.key in then and then[record.key].digest != now[record.key].digest:
                cause = "only an earlier version of it was stored"
            elif record.key in then:
                winners = {each["to"] for each in memory.duplicates(record.key, start)}
                winners = set(then) if "" in winners else winners  # format 1 did not say
                winners = {key for key in winners if not self._is_about_to_be_read(key, at_hand)}
                if _still_loses(record, winners, then, now):
                    return memory, ""
                cause = "its duplicates of observations that now go were never stored"
        return None, cause

    def _is_about_to_be_read(self, key: str, at_hand: Container[str]) -> bool:
        record = self._ledger.catalog.by_key(key)
        return record is not None and record.name in self._ledger.unread and record.name in at_hand

    def _lacking(self, name: str, cause: str) -> str:
        if name in self._ledger.skipped:
            return f"it needs {name}, which is unreadable, and {cause}"
        if name in self._ledger.arriving:
            return f"it needs {name}, which is still arriving, and {cause}"
        return f"it needs {name}, which has left the input, and {cause}. Restore or --forget it"

    def rows(self, record: GranuleRecord, start: int) -> int:
        """How many observations a granule gave a window, as far as the result has stored them."""
        for memory in (each for each in self.memories if each.has(record, start)):
            duplicates = memory.duplicates(record.key, start)
            return stored_rows(memory.group(start))[record.key] + sum(
                n["count"] for n in duplicates
            )
        return 0

    def never_stored(self, starts: Iterable[int]) -> list[str]:
        """The granules that were read for these windows, and left before any had them."""
        vanished, misses = set(self._ledger.vanished()), Counter[str]()
        for start in starts if vanished else ():
            gone = [record for record in self._ledger.members(start) if record.name in vanished]
            keys = {key for memory in self.memories if gone for key in memory.holdings(start)}
            if not any(start in memory.unusable for memory in self.memories):
                misses.update(record.name for record in gone if record.key not in keys)
        return [name for name, n in misses.items() if n == len(self._ledger.records[name].windows)]


class _Place(NamedTuple):
    """A granule in a window that is to be made."""

    number: int
    digest: str


def _places(members: Sequence[GranuleRecord], start: int) -> dict[str, _Place]:
    return {each.key: _Place(number, each.digest_in(start)) for number, each in enumerate(members)}


def _still_loses(
    record: GranuleRecord,
    winners: Iterable[str],
    then: Mapping[str, Holding],
    now: Mapping[str, _Place],
) -> bool:
    """Whether the granules to which one lost duplicates are unchanged, and ranked as they were."""
    own_then, own_now = then[record.key].number, now[record.key].number
    return all(
        key in now
        and key in then
        and now[key].digest == then[key].digest
        and (now[key].number < own_now) == (then[key].number < own_then)
        for key in winners
    )
