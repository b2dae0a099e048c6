"""What one run is asked to do. None of it is part of the job's identity."""

from collections.abc import Sequence
from datetime import date
from fnmatch import fnmatchcase
from typing import NamedTuple

from coexdbscan.errors import JobError
from coexdbscan.granules.parts import whole_name
from coexdbscan.granules.spans import Span
from coexdbscan.job.dates import instant
from coexdbscan.job.quantities import instant_ns

ALWAYS = Span(-(2**63), 2**63)


class Request(NamedTuple):
    overwrite: bool = False
    prune: bool = False
    forget: Sequence[str] = ()
    skip_unreadable: bool = False
    chosen: Span = ALWAYS  # the windows to bring up to date, by their starts
    scratch_limit: int | None = None  # in bytes

    @classmethod
    def of(
        cls,
        overwrite: bool,
        prune: bool,
        forget: str | Sequence[str],
        skip_unreadable: bool,
        since: str | date | None,
        until: str | date | None,
        scratch_limit: str | int | None,
    ) -> "Request":
        """From the options as users give them. Raises JobError for a bad one."""
        globs = [forget] if isinstance(forget, str) else list(forget)
        chosen, limit = _chosen_windows(since, until), _limit_in_bytes(scratch_limit)
        return cls(overwrite, prune, globs, skip_unreadable, chosen, limit)

    def chooses(self, start: int) -> bool:
        return self.chosen.first <= start <= self.chosen.last

    def reaches(self, starts: Sequence[int]) -> bool:
        """Whether a granule with these windows, which may be none, concerns this run."""
        return any(map(self.chooses, starts)) if starts else self.chosen == ALWAYS

    def forgets(self, name: str, folder: str) -> bool:
        """Whether a granule is to go from the chosen windows, if it has left the input."""
        if self.prune or not self.forget:
            return self.prune
        names = {name, whole_name(name)}
        spellings = [s for n in names for s in (n, n.rpartition("/")[2], folder + n)]
        return any(
            text == glob or fnmatchcase(text, glob) for glob in self.forget for text in spellings
        )


def _chosen_windows(since: str | date | None, until: str | date | None) -> Span:
    try:
        first = ALWAYS.first if since is None else instant_ns(instant(since))
        last = ALWAYS.last if until is None else instant_ns(instant(until)) - 1
    except ValueError as error:
        raise JobError(f"--from and --until: {error}") from None
    if first > last:
        raise JobError("--from must be before --until, which is not included")
    return Span(first, last)


def _limit_in_bytes(size: str | int | None) -> int | None:
    from dask.utils import parse_bytes

    if size is None:
        return None
    try:
        found = parse_bytes(size)
    except (OverflowError, ValueError):
        found = 0
    if found <= 0:
        raise JobError(f"--scratch-limit: expected a size such as 50GB, not {size!r}")
    return found
