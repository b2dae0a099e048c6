"""The windows that a run has yet to bring up to date, and those that it cannot."""

from collections.abc import Collection, Iterable

from coexdbscan.granules.spans import Span


class PendingWindows:
    """Windows are given by their starts. One that is held stays pending for the rest of the run."""

    def __init__(self, starts: Iterable[int] = ()) -> None:
        self._pending, self._touched = set(starts), set[int]()
        self._held: dict[int, str] = {}
        self._held_spans: list[tuple[Span, str]] = []

    def starts(self) -> list[int]:
        return sorted(self._pending)

    def touch(self, starts: Collection[int]) -> None:
        """Say that the granules of these windows have changed."""
        self._pending.update(starts)
        self._touched.update(starts)

    def take_touched(self) -> set[int]:
        """Return the windows that have been touched since the last call."""
        touched, self._touched = self._touched, set()
        return touched

    def settle(self, start: int) -> None:
        """Say that a window is up to date."""
        if start not in self._held:
            self._pending.discard(start)

    def hold(self, start: int, why: str) -> None:
        """Say that a window cannot be made."""
        self._held.setdefault(start, why)
        self._pending.add(start)

    def hold_span(self, span: Span, known: Iterable[int], why: str) -> None:
        """Hold the `known` windows of a span, and any other that is found there."""
        self._held_spans.append((span, why))
        for start in known:
            self.hold(start, why)

    def why_held(self, start: int) -> str:
        spans = (why for span, why in self._held_spans if span.first <= start <= span.last)
        return self._held.get(start) or next(spans, "")

    def held(self) -> dict[int, str]:
        return dict(sorted(self._held.items()))
