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
        limits = [self.forget_before, old.forgotten_before if old else None]
        if self.forget_age and old and old.windows:
            limits.append(min(max(old.windows), now) - self.forget_age)
        limit = max((each for each in limits if each is not None), default=None)
        if limit is not None and job.window:
            limit -= limit % job.window.length_ns  # the window that holds the date stays whole
        # A result that has only held observations, and no window yet, may change its job freely.
        is_free = old is not None and not old.windows and bool(changes_from(old, job))
        overwrite = old is not None and (self.overwrite or is_free)
        return self._replace(overwrite=overwrite, forget_before=limit, forget_age=None)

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
