"""The files of a sampled feature, and which step of which file holds each time."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.errors import JobError
from coexdbscan.granules.cf.units import same_units
from coexdbscan.granules.granule import Granule
from coexdbscan.granules.gridded.axes import Axis, Bracket
from coexdbscan.granules.gridded.field import open_field, place_in_year
from coexdbscan.granules.gridded.stored_samples import StoredSamples
from coexdbscan.granules.search import find_granules
from coexdbscan.granules.suffixes import choose_files
from coexdbscan.job.features import Sampled
from coexdbscan.job.model import Job
from coexdbscan.job.paths import without_secrets
from coexdbscan.job.quantities import DAY, NO_TIME


class _Steps(NamedTuple):
    """The steps of all files, in order of time."""

    axis: Axis
    file: NDArray[np.intp]
    position: NDArray[np.intp]  # in its file


class Sources(NamedTuple):
    """JSON data that changes if a value in some span of time may. It names no file."""

    units: str
    times: list[int]  # of the steps that bear on the span
    joined: list[bool]  # whether values are interpolated between each step and the next
    versions: list[tuple[str, str]]  # the fingerprint and stamp of each step's file


class Series:
    """Lists a feature's files and reads their times. It is small enough to go with each task.

    Attributes
    ----------
    stored : StoredSamples or None
        The values that the result has already, if it has any.
    """

    def __init__(self, name: str, spec: Sampled, options: Mapping[str, object]) -> None:
        self.name, self.spec, self.options = name, spec, options
        self.files = _list_files(f"features.{name}.sample", spec.sample, options)
        self.units, self.is_static = "", False
        self.stored: StoredSamples | None = None
        self._times: list[Sequence[int]] = []
        self._purged: list[int] = []  # the first times of purged files that lay between others
        for file in self.files:
            self._add(file)
        self._refuse_repeats()

    def _fault(self, file: Granule, problem: str) -> JobError:
        return JobError(f"features.{self.name}: {without_secrets(file.location)}: {problem}")

    def _add(self, file: Granule) -> None:
        with open_field(self.name, self.spec, file, self.options) as field:
            units, steps = field.decoder.units, field.steps
        if not self._times:
            self.units, self.is_static = units, steps is None
        if not same_units(units, self.units):
            other = f"{self.units!r} in {self.files[0].name}"
            raise self._fault(file, f"{self.spec.name} has units {units!r}, but {other}")
        if steps is None and self.spec.climatology:
            raise self._fault(file, f"{self.spec.path} has no axis of {self.spec.climatology}")
        if steps is None and len(self.files) > 1:
            problem = f"{self.spec.path} has no time, so `sample` must match only one file"
            raise self._fault(file, f"{problem}, and not {len(self.files):,}")
        self._times.append([0] if steps is None else _compact(steps.tolist()))

    def _refuse_repeats(self) -> None:
        times = self.steps.axis.nodes
        if not len(times):
            raise self._fault(self.files[0], f"{self.spec.path} has no time steps")
        for step in np.flatnonzero(np.diff(times) == 0)[:1]:
            first, second = (self.files[number] for number in self.steps.file[step : step + 2])
            when = times[step].astype("M8[ns]").astype("M8[s]")
            what = f"{self.spec.climatology} {times[step]}" if self.spec.climatology else when
            raise self._fault(second, f"it repeats the step for {what}, which {first.name} has")

    @cached_property
    def steps(self) -> _Steps:
        times = np.concatenate([np.array(each, np.int64) for each in self._times])
        lengths = [len(each) for each in self._times]
        file = np.repeat(np.arange(len(lengths)), lengths)
        position = np.concatenate([np.arange(length) for length in lengths])
        order = np.argsort(times, kind="stable")
        max_gap = 0 if self.spec.climatology else self.spec.max_gap_ns
        return _Steps(Axis.of_times(times[order], max_gap), file[order], position[order])

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "steps"}

    def bracket(self, time: NDArray[np.int64]) -> Bracket:
        """The steps on either side of each time."""
        axis = self.steps.axis
        if self.is_static:
            return axis.bracket(np.zeros_like(time))
        keys = np.where(time == NO_TIME, 0, time)
        if self.spec.climatology:
            keys = place_in_year(keys, self.spec.climatology)
            if axis.nodes[-1] == 365:  # it has no leap day
                keys = np.minimum(keys, 365)
        found = axis.bracket(keys)
        return found._replace(inside=found.inside & (time != NO_TIME))

    def remember(self, first_times: Iterable[int]) -> list[int]:
        """Take the first time of each file that earlier runs saw, and return those to remember.

        A gap that such a file has left may be narrow enough to interpolate across, but the values
        that came from the file are better.
        """
        if self.is_static or self.spec.climatology:
            return []
        nodes = self.steps.axis.nodes
        seen = np.unique([*first_times, *(min(times) for times in self._times if times)])
        is_between = (seen > nodes[0]) & (seen < nodes[-1])
        self._purged = seen[is_between & ~np.isin(seen, nodes)].tolist()
        return seen.tolist()

    def lacks_files(self, time: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Which times have no file, because it has not arrived or has been purged."""
        found = self.bracket(time)
        lacks = ~found.inside & (time != NO_TIME)
        if self._purged:
            steps_before_gaps = np.searchsorted(self.steps.axis.nodes, self._purged) - 1
            lacks |= found.inside & (found.share > 0) & np.isin(found.lower, steps_before_gaps)
        return lacks

    def sources(self, first: int, last: int) -> Sources:
        """What the files have for the times from `first` to `last`."""
        axis = self.steps.axis
        if self.is_static or self.spec.climatology:
            days = [*range(first, min(last, first + 5 * 366 * DAY), DAY), last]
            found = self.bracket(np.array(days, np.int64))
            steps = np.unique(found.lower[found.inside])
        else:
            start = int(np.searchsorted(axis.nodes, first))
            stop = int(np.searchsorted(axis.nodes, last, "right"))
            ends = self.bracket(np.array([first, last], np.int64))
            steps = np.union1d(
                np.arange(start, stop), np.r_[ends.lower[ends.inside], ends.upper[ends.inside]]
            )
        files = [self.files[number] for number in self.steps.file[steps]]
        versions = [(file.fingerprint, file.stamp) for file in files]
        joined = axis.joined[steps[:-1]].tolist()
        return Sources(self.units, axis.nodes[steps].tolist(), joined, versions)


def index_series(job: Job) -> dict[str, Series]:
    """The series of each of a job's sampled features."""
    options = job.input.storage_options
    return {name: Series(name, spec, options) for name, spec in job.sampled.items()}


def _list_files(key: str, patterns: Sequence[str], options: Mapping[str, object]) -> list[Granule]:
    found = [file for pattern in patterns for file in find_granules(pattern, options, key)]
    if not found:
        raise JobError(f"{key}: no file matches {', '.join(map(without_secrets, patterns))}")
    return sorted(choose_files(found)[0], key=lambda file: file.location)


def _compact(times: list[int]) -> Sequence[int]:
    """Even steps as a range, which takes the same few bytes however many they are."""
    if len(times) < 3 or times[1] <= times[0]:
        return times
    even = range(times[0], times[-1] + 1, times[1] - times[0])
    return even if len(even) == len(times) and list(even) == times else times
