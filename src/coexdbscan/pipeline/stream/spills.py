"""The spills on scratch, as the driver knows them. One goes when no window needs it."""

import secrets
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from coexdbscan.execution.stages import each
from coexdbscan.pipeline.session import Session
from coexdbscan.pipeline.stream.batches import Spill
from coexdbscan.storage.arrays import note_of
from coexdbscan.storage.location import Location

_SPILL = "spill-"
_RESTORED = "restored-"


class _Kept:
    def __init__(self, spill: Spill) -> None:
        self.spill = spill
        self.needed_by: set[int] = set()
        self.segments: dict[int, list[int]] = defaultdict(list)  # by window
        for segment, (start, _) in enumerate(spill.segments):
            self.segments[start].append(segment)


class Spills:
    """`name in spills` says whether a granule is on scratch, and `size` how many bytes are."""

    def __init__(self, scratch: Location) -> None:
        self._scratch, self.size = scratch, 0
        self.most_observations = 0  # that any window has had
        self._observations = Counter[int]()  # by window
        self._of_granule: dict[str, _Kept] = {}
        self._of_window: dict[int, set[_Kept]] = defaultdict(set)

    def __contains__(self, name: object) -> bool:
        return name in self._of_granule

    def new_file(self, restored: bool = False) -> Location:
        return self._scratch / f"{_RESTORED if restored else _SPILL}{secrets.token_hex(6)}"

    def left_over(self, is_usable: Callable[[Spill], bool]) -> Iterator[Spill]:
        """The usable spills of an interrupted attempt. The others are deleted.

        Their observations are checked by whichever task reads them.
        """
        for name in sorted(self._scratch.names()):
            file = self._scratch / name
            note = note_of(file) if name.startswith(_SPILL) else None
            spill = Spill.from_note(file, note) if note else None
            if spill and is_usable(spill):
                yield spill
            elif _SPILL in name or _RESTORED in name:
                file.unlink()

    def add(self, spill: Spill, is_wanted: Callable[[int], bool]) -> None:
        """Keep a spill for those of its windows that are wanted."""
        kept = _Kept(spill)
        self.size += spill.size
        self._of_granule.update({record.name: kept for record in spill.granules})
        for start in filter(is_wanted, kept.segments):
            self._keep(kept, start)
            self.most_observations = max(self.most_observations, self.observations(start))
        if not kept.needed_by:
            self._remove(kept)

    def _keep(self, kept: _Kept, start: int) -> None:
        if start not in kept.needed_by:
            rows = (kept.spill.segments[segment][1] for segment in kept.segments[start])
            self._observations[start] += sum(rows)
        kept.needed_by.add(start)
        self._of_window[start].add(kept)

    def keep_for(self, start: int, names: Iterable[str]) -> None:
        """Keep for a window whichever of these granules are on scratch."""
        for name in filter(self.__contains__, names):
            self._keep(self._of_granule[name], start)

    def observations(self, start: int) -> int:
        return self._observations[start]

    def files(self, start: int) -> list[tuple[Spill, list[int]]]:
        """The spills that are kept for a window, each with its segments in that window."""
        found = [(kept.spill, kept.segments[start]) for kept in self._of_window[start]]
        return sorted(found, key=lambda pair: pair[0].granules[0].name)

    def release(self, start: int) -> None:
        del self._observations[start]
        for kept in self._of_window.pop(start, ()):
            kept.needed_by.discard(start)
            if not kept.needed_by:
                self._remove(kept)

    def evict(self, but_for: int) -> bool:
        """Delete what only other windows need. They will have it read again. Say if any went."""
        before = self.size
        for start in self._of_window.keys() - {but_for}:
            self.release(start)
        return self.size < before

    def _remove(self, kept: _Kept) -> None:
        kept.spill.file.unlink()
        self.size -= kept.spill.size
        for record in kept.spill.granules:
            del self._of_granule[record.name]


def delete_damaged_spills(session: Session) -> None:
    """Check every byte of every spill, as what damaged one may have damaged many."""
    names = [name for name in session.scratch.names() if name.startswith(_SPILL)]
    calls = [partial(_delete_if_damaged, session.scratch / name) for name in names]
    session.workers.run_one("scratch", each("verify", calls))


def _delete_if_damaged(file: Location) -> None:
    if note_of(file, verify=True) is None:
        file.unlink()
