"""Guess where a granule keeps its time, for a first job."""

from typing import NamedTuple

from coexdbscan.granules.formats.granule_file import GranuleFile
from coexdbscan.granules.layout import Layout
from coexdbscan.job.model import Job


class TimeGuess(NamedTuple):
    """`time` is the value for `input.time`: None if the reader detects it, or if there is none.

    `note` says what was guessed, and which of the file's other dates confirm or contradict it.
    `span` has the first and the last time, in nanoseconds since 1970.
    """

    time: object | None
    found: bool
    note: str
    span: tuple[int, int] | None


def guess_time(job: Job, file: GranuleFile, granule_name: str) -> TimeGuess:
    """The time that goes with the variables and positions of a job that names no time."""
    layout = Layout(job, file, granule_name)
    if not layout.times:
        return TimeGuess(None, False, f"No time was found: {layout.no_time}.", None)
    return TimeGuess(None, True, f"The time is {layout.times[0].view.array.path}.", None)
