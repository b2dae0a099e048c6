"""Keeping scratch under its limit: what is there, what is set aside, and what a task will need."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from coexdbscan.errors import TooLargeError
from coexdbscan.granules.granule import Granule
from coexdbscan.pipeline.stream.spills import Spills
from coexdbscan.pipeline.windows.spill import spill_bytes

BATCH_GRANULES = 64
BATCH_BYTES = 16_000_000
BATCHES_PER_SLOT = 8  # at least, so that workers end together
_MARGIN = 1.25


class Room:
    """Without a limit, there is room for everything.

    Attributes
    ----------
    headroom : float
        What reading ahead must leave free: the most that a window has needed besides its spills.
    """

    def __init__(self, limit: int | None, spills: Spills, columns: int) -> None:
        self.limit, self._spills, self._columns = limit, spills, columns
        self.reserved = self.headroom = 0.0
        self._ratio = 0.0  # the most scratch that a byte of granule has taken

    @property
    def free(self) -> float:
        return self.limit - self._spills.size - self.reserved if self.limit else float("inf")

    @contextmanager
    def reserving(self, size: float) -> Iterator[None]:
        size = size if self.limit else 0
        self.reserved += size
        try:
            yield
        finally:
            self.reserved -= size

    def learn(self, batch: Sequence[Granule], size: int) -> None:
        self._ratio = max(self._ratio, size / max(1, sum(granule.size for granule in batch)))

    def needed_for(self, granules: Iterable[Granule]) -> float:
        """An estimate of their spill. Before the first has been read, it is all that is free."""
        if not self.limit:
            return float("inf")
        if not self._ratio:
            return max(1, self.free)
        least = spill_bytes(0, self._columns, 2)
        return sum(int(max(least, _MARGIN * self._ratio * each.size)) for each in granules)

    def batch_length(self, granules: Iterable[Granule], total: int, slots: int) -> int:
        """How many of the next granules to read as one: enough to hide the cost of a task."""
        most = min(BATCH_GRANULES, -(-total // (BATCHES_PER_SLOT * slots)))
        count = size = 0
        for count, granule in enumerate(granules, start=1):
            size += granule.size
            is_full = self.limit and (
                not self._ratio or size * self._ratio > self.limit / 8 / slots
            )
            if size >= BATCH_BYTES or count == most or is_full:
                break
        return count

    def refuse(self, what: str, needed: float) -> TooLargeError:
        assert self.limit
        least = self.limit - self.free + needed
        return TooLargeError(
            f"{what} needs at least {least / 1e6:,.3f} MB of scratch, "
            f"and --scratch-limit is {self.limit / 1e6:,.3f} MB. Raise it, or shorten `window`. "
            "`coexdbscan check` estimates the need. Finished work is kept."
        )
