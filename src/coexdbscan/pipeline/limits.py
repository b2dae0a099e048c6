"""The limit on how many windows one run may add, as each costs a task and a group of files."""

from typing import TYPE_CHECKING

from coexdbscan.errors import JobError
from coexdbscan.job.quantities import SECOND

if TYPE_CHECKING:
    from coexdbscan.job.model import Job

MOST_WINDOWS = 100_000  # eleven years of hours
MOST_SHORT_WINDOWS = 10_000  # of less than a minute, which in such numbers are nearly always a slip


class TooManyWindowsError(JobError):
    """`window` is too short for the input."""


def most_windows(job: "Job") -> int:
    is_short = job.window is not None and job.window.length_ns < 60 * SECOND
    return MOST_SHORT_WINDOWS if is_short else MOST_WINDOWS


def require_few_windows(job: "Job", count: int) -> None:
    """Refuse the job if the `count` new windows that are known so far are too many."""
    if count > most_windows(job):
        raise TooManyWindowsError(
            f"window: {job.window} gives at least {count:,} new windows, and one run can "
            f"add {most_windows(job):,} of that length. Lengthen `window`, narrow input.period, "
            "or add the granules over several runs."
        )
