"""A result as the memory of its archive: which of a window's granules it can stand in for."""

from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from coexdbscan.granules.granule import Granule
from coexdbscan.pipeline.books.ledger import Ledger
from coexdbscan.pipeline.books.restore import Rewrite
from coexdbscan.storage.location import Location
from coexdbscan.store.catalog import GranuleRecord, undigested
from coexdbscan.store.manifest import WindowRecord
from coexdbscan.store.metadata import DamagedError, read_attributes


class Holding(NamedTuple):
    """A granule in a committed window."""

    number: int
    digest: str


@lru_cache(maxsize=4)
def _holdings(group: Location) -> dict[str, Holding]:
    attributes = read_attributes(group)
    digests = attributes.get("digests") or map(undigested, attributes["fingerprints"])
    pairs = enumerate(zip(attributes["granules"], digests, strict=True))
    return {key: Holding(number, digest) for number, (key, digest) in pairs}


class Memory:
    """The committed windows of a result. `unusable` says why any cannot be restored."""

    def __init__(
        self, root: Location, windows: Mapping[int, WindowRecord], rewrite: Rewrite
    ) -> None:
        self.root, self.windows, self.rewrite = root, windows, rewrite
        self.unusable: dict[int, str] = {}

    def group(self, start: int) -> Location:
        return self.root / self.windows[start].group

    def holdings(self, start: int) -> dict[str, Holding]:
        """By key, and in order of rank."""
        if start not in self.windows or start in self.unusable:
            return {}
        try:
            return _holdings(self.group(start))
        except DamagedError as error:
            self.unusable[start] = error.finding
            return {}


class Supply(NamedTuple):
    """Where a window's granules come from, apart from those that are on scratch."""

    read: list[Granule]
    restore: dict[Memory, list[GranuleRecord]]
    lacking: str = ""  # why the window cannot be made, if it cannot


class Supplier:
    """Chooses between a granule and its stored rows. Earlier `memories` come first."""

    def __init__(self, ledger: Ledger, memories: Sequence[Memory], prefers_stored: bool) -> None:
        self._ledger, self.memories, self._prefers_stored = ledger, memories, prefers_stored

    def supply(self, start: int, members: list[GranuleRecord], at_hand: Container[str]) -> Supply:
        found, now = Supply([], {}), _as_held(members, start)
        for record in (each for each in members if each.name not in at_hand):
            is_readable = self._ledger.is_readable(record.name)
            memory, cause = None, ""
            if self._prefers_stored or not is_readable:
                memory, cause = self._memory_of(record, start, now)
            if memory:
                found.restore.setdefault(memory, []).append(record)
            elif is_readable:
                found.read.append(self._ledger.present[record.name])
            else:
                return Supply([], {}, self._lacking(record.name, cause))
        return found

    def _memory_of(
        self, record: GranuleRecord, start: int, now: Mapping[str, Holding]
    ) -> tuple[Memory | None, str]:
        cause = "its observations in that window were never stored"
        for memory in self.memories:
            then = memory.holdings(start)
            if start in memory.unusable:
                cause = f"its stored observations cannot serve ({memory.unusable[start]})"
            elif record.key in then and then[record.key].digest != now[record.key].digest:
                cause = "only an earlier version of it was stored"
            elif record.key in then:
                if _still_loses(record, start, then, now):
                    return memory, ""
                cause = "its duplicates of observations that now go were never stored"
        return None, cause

    def _lacking(self, name: str, cause: str) -> str:
        if name in self._ledger.skipped:
            return f"it needs {name}, which is unreadable, and {cause}"
        if name in self._ledger.arriving:
            return f"it needs {name}, which is still arriving, and {cause}"
        return f"it needs {name}, which has left the input, and {cause}. Restore or --forget it"

    def never_stored(self, starts: Iterable[int]) -> list[str]:
        """The granules that were read for these windows, and left before any had them."""
        vanished, misses = set(self._ledger.vanished()), Counter[str]()
        for start in starts if vanished else ():
            gone = [record for record in self._ledger.members(start) if record.name in vanished]
            keys = {key for memory in self.memories if gone for key in memory.holdings(start)}
            if not any(start in memory.unusable for memory in self.memories):
                misses.update(record.name for record in gone if record.key not in keys)
        return [name for name, n in misses.items() if n == len(self._ledger.records[name].windows)]


def _as_held(members: Sequence[GranuleRecord], start: int) -> dict[str, Holding]:
    return {each.key: Holding(number, each.digest_in(start)) for number, each in enumerate(members)}


def _still_loses(
    record: GranuleRecord, start: int, then: Mapping[str, Holding], now: Mapping[str, Holding]
) -> bool:
    """Whether the granules to which one lost duplicates are unchanged, and ranked as they were."""
    winners = {each["to"] for each in record.lost_in(start)}
    own_then, own_now = then[record.key].number, now[record.key].number
    return all(
        key in now
        and key in then
        and now[key].digest == then[key].digest
        and (now[key].number < own_now) == (then[key].number < own_then)
        for key in (then if "" in winners else winners)
    )
