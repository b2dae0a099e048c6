"""Where each window of a run stands, between being touched by a granule and being done."""

import heapq
from collections.abc import Container, Iterable

from coexdbscan.pipeline.request import Request


class Agenda:
    """A window is queued, waits for granules, is at work, is held, or is of no more concern.

    Attributes
    ----------
    held : dict
        Why each window cannot be made. That is final for the run.
    """

    def __init__(self, request: Request) -> None:
        self._request = request
        self._heap: list[int] = []
        self._queued: set[int] = set()
        self._waiting: dict[int, set[str]] = {}
        self.at_work: set[int] = set()
        self.held: dict[int, str] = {}

    def __contains__(self, start: object) -> bool:
        return start in self._queued or start in self._waiting or start in self.at_work

    def __bool__(self) -> bool:
        return bool(self._queued or self._waiting or self.at_work)

    def add(self, starts: Iterable[int]) -> None:
        for start in starts:
            if start not in self and start not in self.held and self._request.chooses(start):
                self._queued.add(start)
                heapq.heappush(self._heap, start)

    def take_before(self, frontier: int, among: Container[int] | None = None) -> int | None:
        """Set the earliest queued window to work, if it is before `frontier` and `among` these."""
        if not self._heap or self._heap[0] >= frontier:
            return None
        if among is not None and self._heap[0] not in among:
            return None
        start = heapq.heappop(self._heap)
        self._queued.remove(start)
        self.at_work.add(start)
        return start

    def wait(self, start: int, names: set[str]) -> None:
        """Queue a window again once these granules have been tried."""
        self.at_work.remove(start)
        self._waiting[start] = names
        self.note_tried(())

    def note_tried(self, names: Iterable[str]) -> None:
        tried = set(names)
        for start, awaited in list(self._waiting.items()):
            awaited -= tried
            if not awaited:
                del self._waiting[start]
                self.add([start])
