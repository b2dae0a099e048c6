"""What one run is asked to do. None of it is part of the job's identity."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import date, timedelta
from fnmatch import fnmatchcase
from typing import NamedTuple

from coexdbscan.errors import JobError
from coexdbscan.granules.parts import whole_name
from coexdbscan.granules.spans import NOWHERE, Span
from coexdbscan.job.dates import instant
from coexdbscan.job.input import Period
from coexdbscan.job.model import Job
from coexdbscan.job.quantities import EPOCH, duration_ns, instant_ns
from coexdbscan.store.format import Manifest
from coexdbscan.store.identity import changes_from
from coexdbscan.text import start_text

ALWAYS = Span(-(2**63), 2**63)


class Request(NamedTuple):
    """Times are in nanoseconds since 1970."""

    overwrite: bool = False
    prune: bool = False
    forget: Sequence[str] = ()
    skip_unreadable: bool = False
    chosen: Span = ALWAYS  # the windows to bring up to date, by their starts
    scratch_limit: int | None = None  # in bytes
    forget_before: int | None = None  # after `for_result`, the start of the first window to keep
    forget_age: int | None = None  # `for_result` turns it into `forget_before`
    forget_history: bool = False

    @classmethod
    def of(
        cls,
        *,
        overwrite: bool = False,
        prune: bool = False,
        skip_unreadable: bool = False,
        forget_history: bool = False,
        forget: str | Sequence[str] = (),
        forget_before: str | date | timedelta | None = None,
        since: str | date | None = None,
        until: str | date | None = None,
        scratch_limit: str | int | None = None,
    ) -> "Request":
        """Make a request from the options as users give them. Raises JobError for a bad one."""
        before, age = _date_or_age(forget_before)
        return cls(
            overwrite=overwrite,
            prune=prune,
            skip_unreadable=skip_unreadable,
            forget=[forget] if isinstance(forget, str) else list(forget),
            chosen=_chosen_windows(since, until),
            scratch_limit=_limit_in_bytes(scratch_limit),
            forget_before=before,
            forget_age=age,
            forget_history=forget_history,
        )

    def for_result(self, job: Job, old: Manifest | None, now: int) -> "Request":
        """Return the request as it applies to a job and its result, or raise JobError."""
        if not job.window:
            self._refuse_what_needs_windows(old)
        limit = self._first_window(job, old, now)
        # A result that has only held observations, and no window yet, may change its job freely.
        is_free = old is not None and not old.windows and bool(changes_from(old, job))
        overwrite = old is not None and (self.overwrite or is_free)
        return self._replace(overwrite=overwrite, forget_before=limit, forget_age=None)

    def _first_window(self, job: Job, old: Manifest | None, now: int) -> int | None:
        """Return the start of the first window to keep, if there is a limit."""
        known = old.forgotten_before if old else None
        starts = list(old.windows) if old and old.identity.get("window") else []
        by_age = min(max(starts), now) - self.forget_age if self.forget_age and starts else None
        limits = [each for each in (self.forget_before, by_age, known) if each is not None]
        if not (limits and job.window):
            return None
        length = job.window.length_ns
        first = max(limits) - max(limits) % length  # the window that holds the date stays whole
        if known is not None and first < known:
            raise JobError(
                f"window: the result has forgotten all before {start_text(known)}, and no "
                f"{job.window} window starts there. "
                f"Add --forget-before {start_text(first + length)}"
            )
        # A window in the future is from a stray time, and must not hide that all others would go.
        last = max([start for start in starts if start <= now] or starts, default=None)
        if first != known and last is not None and last < first:
            raise JobError(
                f"--forget-before would drop every window up to the one of {start_text(last)}, "
                "which is the latest so far. Nothing was changed."
            )
        return first

    def _refuse_what_needs_windows(self, old: Manifest | None) -> None:
        if self.chosen != ALWAYS:
            raise JobError("--from and --until choose windows, and the job has no `window`")
        if self.forget_before is not None or self.forget_age:
            raise JobError("--forget-before drops windows, and the job has no `window`")
        if old and old.forgotten_before is not None:
            raise JobError(
                f"window: the result has forgotten all before {start_text(old.forgotten_before)}, "
                "so its job must have windows. Choose another output"
            )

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

    def is_too_old(self, start: int) -> bool:
        return self.forget_before is not None and start < self.forget_before

    def without_old(self, span: Span) -> Span:
        """Return the part of a known span that is not too old."""
        if self.forget_before is None or span.first >= self.forget_before:
            return span
        return NOWHERE if self.is_too_old(span.last) else Span(self.forget_before, span.last)

    def reading_job(self, job: Job) -> Job:
        """Return the job by which granules are read: its period leaves out the old windows."""
        if self.forget_before is None:
            return job
        period = job.input.period or Period.model_construct()
        start = EPOCH + timedelta(microseconds=self.forget_before // 1000)
        period = period.model_copy(update={"start": max(start, period.start or start)})
        return job.model_copy(update={"input": job.input.model_copy(update={"period": period})})


def _date_or_age(value: str | date | timedelta | None) -> tuple[int | None, int | None]:
    if value is None:
        return None, None
    with suppress(ValueError):
        return None, duration_ns(value)
    try:
        return instant_ns(instant(value)), None
    except ValueError as error:
        raise JobError(
            f"--forget-before: expected a date, or an age in d, h or min such as 90d ({error})"
        ) from None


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
