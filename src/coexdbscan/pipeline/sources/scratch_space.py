"""The spills on scratch, and the one budget for all that a run puts there.

A spill stays while any of its windows is open. Under a limit, work reserves room before it writes,
and the earliest window is served first. If everything is waiting, that window gets all the room
that there is, after the spills which only later windows need are deleted. Those are read again.
"""

import heapq
import itertools
import math
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from coexdbscan.errors import TooLargeError
from coexdbscan.execution.stages import Stages, each, wait_for
from coexdbscan.pipeline.session import Session
from coexdbscan.pipeline.sources.granules import Spill
from coexdbscan.storage.arrays import note_of
from coexdbscan.storage.location import Location

_SPILL, _RESTORED = "spill-", "restored-"


class Room(NamedTuple):
    """Bytes that are set aside until they are released."""

    size: float
    is_all: bool = False  # if so, it is less than was wanted, and no more can be had


class _Claim(NamedTuple):
    start: int
    order: int
    wanted: Callable[[], float]
    spare: float  # that must stay free besides
    room: Future[Room]


@dataclass(eq=False)
class _Kept:
    spill: Spill
    segments: dict[int, list[int]]  # by window


class ScratchSpace:
    """`name in space` says whether a granule is on scratch."""

    def __init__(self, folder: Location, limit: int | None, is_open: Callable[[int], bool]) -> None:
        self._folder, self.limit, self._is_open = folder, limit, is_open
        self._of_granule: dict[str, _Kept] = {}
        self._of_window: dict[int, list[_Kept]] = defaultdict(list)
        self._used = self._reserved = 0.0
        self._headroom = 0.0  # the most that a window has needed besides its spills
        self._claims: list[_Claim] = []  # a heap
        self._order = itertools.count()

    # Spills

    def __contains__(self, name: object) -> bool:
        return name in self._of_granule

    def new_file(self, restored: bool = False) -> Location:
        return self._folder / f"{_RESTORED if restored else _SPILL}{secrets.token_hex(6)}"

    def left_over(self, is_usable: Callable[[Spill], bool]) -> Iterator[Spill]:
        """Yield the usable spills of an interrupted attempt, and delete the others.

        Their observations are checked by whichever task reads them.
        """
        for name in sorted(self._folder.names()):
            file = self._folder / name
            note = note_of(file) if name.startswith(_SPILL) else None
            spill = Spill.from_note(file, note) if note else None
            if spill and is_usable(spill):
                yield spill
            elif _SPILL in name or _RESTORED in name:
                file.unlink()

    def add(self, spill: Spill) -> None:
        kept = _Kept(spill, defaultdict(list))
        for segment, (start, _) in enumerate(spill.segments):
            kept.segments[start].append(segment)
        for start in kept.segments:
            self._of_window[start].append(kept)
        self._of_granule.update({record.name: kept for record in spill.granules})
        self._used += spill.size
        self._delete_unneeded([kept])

    def spills(self, start: int) -> list[tuple[Spill, list[int]]]:
        """Return the spills that have rows of a window, each with its segments in that window."""
        found = [(kept.spill, kept.segments[start]) for kept in self._of_window.get(start, ())]
        return sorted(found, key=lambda pair: pair[0].granules[0].name)

    def close(self, start: int) -> None:
        """Delete the spills that only a window which is no longer open has needed."""
        self._delete_unneeded(self._of_window.get(start, ()))
        self._serve()

    def _delete_unneeded(self, spills: Iterable[_Kept]) -> None:
        for kept in list(spills):
            if not any(map(self._is_open, reversed(kept.segments))):  # the last is open longest
                self._delete(kept)

    def _delete(self, kept: _Kept) -> None:
        kept.spill.file.unlink()
        self._used -= kept.spill.size
        for record in kept.spill.granules:
            del self._of_granule[record.name]
        for start in kept.segments:
            self._of_window[start].remove(kept)

    # The budget

    @property
    def unused(self) -> float:
        """The bytes that no spill takes, reserved or not."""
        return self.limit - self._used if self.limit else math.inf

    @property
    def is_short(self) -> bool:
        return self.unused - self._reserved < 0.5 * (self.limit or 0)

    def reserve_to_read(self, wanted: Callable[[], float], start: int) -> Stages[Room]:
        """Wait for room for a window's spills. `wanted` is asked anew, as estimates improve."""
        return self._reserve(wanted, self._headroom, start)

    def reserve_to_make(self, wanted: float, start: int) -> Stages[Room]:
        """Wait for the room that a window needs besides its spills."""
        self._headroom = max(self._headroom, wanted)
        return (yield from self._reserve(lambda: wanted, 0, start)) if wanted else Room(0)

    def _reserve(self, wanted: Callable[[], float], spare: float, start: int) -> Stages[Room]:
        if not self.limit:
            return Room(math.inf)
        claim = _Claim(start, next(self._order), wanted, spare, Future())
        heapq.heappush(self._claims, claim)
        self._serve()
        yield from wait_for([claim.room])
        return claim.room.result()

    def release(self, size: float) -> None:
        if self.limit:
            self._reserved -= size
            self._serve()

    def _serve(self) -> None:
        while self._claims:
            wanted = self._claims[0].wanted()
            if wanted + self._claims[0].spare > self.unused - self._reserved:
                return
            self._grant(Room(wanted))

    def serve_earliest(self) -> None:
        """Serve a claim that must otherwise wait for ever. No task may be in flight."""
        claim = self._claims[0]
        if claim.wanted() > self.unused - self._reserved:
            for kept in set(self._of_granule.values()):
                if claim.start not in kept.segments:
                    self._delete(kept)
        free = self.unused - self._reserved
        self._grant(Room(min(claim.wanted(), free), is_all=claim.wanted() > free))

    def _grant(self, room: Room) -> None:
        self._reserved += room.size
        heapq.heappop(self._claims).room.set_result(room)

    def refusal(self, what: str, needed: float) -> TooLargeError:
        assert self.limit
        return TooLargeError(
            f"{what} needs at least {(self._used + needed) / 1e6:,.3f} MB of scratch, "
            f"and --scratch-limit is {self.limit / 1e6:,.3f} MB. Raise it, or shorten `window`. "
            "`coexdbscan check` estimates the need. Finished work is kept."
        )


def delete_damaged_spills(session: Session) -> None:
    """Check every byte of every spill, as what damaged one may have damaged many."""
    names = [name for name in session.scratch.names() if name.startswith(_SPILL)]
    calls = [partial(_delete_if_damaged, session.scratch / name) for name in names]
    session.workers.run_one("scratch", each("verify", calls))


def _delete_if_damaged(file: Location) -> None:
    if note_of(file, verify=True) is None:
        file.unlink()
