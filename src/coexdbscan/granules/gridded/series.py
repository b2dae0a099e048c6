"""The files of a sampled feature, and which step of which file holds each time."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.errors import JobError
from coexdbscan.granules.cf.units import same_units
from coexdbscan.granules.granule import Granule
from coexdbscan.granules.gridded.axes import Bracket
from coexdbscan.granules.gridded.coordinates import StepTimes
from coexdbscan.granules.gridded.field import open_field
from coexdbscan.granules.gridded.steps import (
    Bounds,
    Climatology,
    Timeline,
    place_in_year,
    place_of_date,
)
from coexdbscan.granules.gridded.stored_samples import StoredSamples
from coexdbscan.granules.search import find_granules
from coexdbscan.granules.suffixes import choose_files
from coexdbscan.job.features import Sampled
from coexdbscan.job.model import Job
from coexdbscan.job.paths import without_secrets
from coexdbscan.job.quantities import NO_TIME


class _FileSteps(NamedTuple):
    """The `StepTimes` of one file, in few bytes. Without bounds, `starts` and `ends` are None."""

    stamps: Sequence[int]
    starts: Sequence[int] | None = None
    ends: Sequence[int] | None = None

    @classmethod
    def of(cls, steps: StepTimes) -> "_FileSteps":
        bounds = [] if steps.bounds is None else list(steps.bounds.T)
        return cls(*(_compact(times.tolist()) for times in (steps.stamps, *bounds)))


class _Steps(NamedTuple):
    """The steps of all files, in order of time."""

    when: Timeline | Climatology
    file: NDArray[np.intp]
    position: NDArray[np.intp]  # in its file


class Sources(NamedTuple):
    """JSON data that changes if a value in some span of time may. It names no file."""

    units: str
    times: list[int]  # the stamps of the steps that bear on the span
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
        self._times: list[_FileSteps] = []
        self._kinds: set[str] = set()  # of the files' stamps
        self._seen: list[int] = []  # the first time of each file that earlier runs saw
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
        self._times.append(_FileSteps.of(steps) if steps else _FileSteps([0]))
        self._kinds.add(steps.kind if steps else "times")
        if "places" in self._kinds and len(self._kinds) > 1:
            other = self.files[0].name
            raise self._fault(file, f"of it and {other}, one dates its steps and one numbers them")

    def _refuse_repeats(self) -> None:
        if not any(each.stamps for each in self._times):
            raise self._fault(self.files[0], f"{self.spec.path} has no time steps")
        times = self.steps.when.stamps
        for step in np.flatnonzero(np.diff(self.steps.when.axis.nodes) <= 0)[:1]:
            first, second = (self.files[number] for number in self.steps.file[step : step + 2])
            when = times[step].astype("M8[ns]").astype("M8[s]")
            what = f"{self.spec.climatology} {times[step]}" if self.spec.climatology else when
            raise self._fault(second, f"it repeats the step for {what}, which {first.name} has")

    @cached_property
    def steps(self) -> _Steps:
        lengths = [len(each.stamps) for each in self._times]
        file = np.repeat(np.arange(len(lengths)), lengths)
        position = np.concatenate([np.arange(length) for length in lengths])
        stamps, bounds = _joined(each.stamps for each in self._times), None
        if any(each.starts for each in self._times):
            starts = _joined(each.starts or each.stamps for each in self._times)
            bounds = Bounds(starts, _joined(each.ends or each.stamps for each in self._times))
        when, order = (self._year if self.spec.climatology else self._timeline)(stamps, bounds)
        return _Steps(when, file[order], position[order])

    def _timeline(
        self, stamps: NDArray[np.int64], bounds: Bounds | None
    ) -> tuple[Timeline | Climatology, NDArray[np.intp]]:
        """Return the steps in order of time, and that order."""
        are_dates = self._kinds == {"dates"}
        if are_dates:
            days = np.array([*stamps, *self._seen], "M8[ns]")
            bounds = Bounds.of_dates(stamps, are_months=bool((days == days.astype("M8[M]")).all()))
        order = np.argsort(stamps, kind="stable")
        bounds = bounds and Bounds(bounds.starts[order], bounds.ends[order])
        is_nearest = self.spec.method == "nearest"
        return Timeline(stamps[order], bounds, self.spec.max_gap_ns, is_nearest, are_dates), order

    def _year(
        self, stamps: NDArray[np.int64], bounds: Bounds | None
    ) -> tuple[Timeline | Climatology, NDArray[np.intp]]:
        """Return a climatology's steps in order of their places in the year, and that order."""
        cycle, are_dated = self.spec.climatology or "", "places" not in self._kinds
        places = stamps
        if are_dated:
            # A step that is stamped at the end of its period belongs to the day or month before.
            is_at_end = (stamps == bounds.ends) & (stamps > bounds.starts) if bounds else 0
            places, stamps = place_of_date(stamps - is_at_end, cycle), place_in_year(stamps, cycle)
        order = np.argsort(places, kind="stable")
        return Climatology(cycle, places[order], stamps[order], are_dated), order

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "steps"}

    def bracket(self, time: NDArray[np.int64]) -> Bracket:
        """Return the one or two steps that give the value at each time."""
        return self.steps.when.used(np.zeros_like(time) if self.is_static else time)

    def remember(self, first_times: Iterable[int]) -> list[int]:
        """Take the first time of each file that earlier runs saw, and return those to remember.

        A gap that such a file has left may be narrow enough to interpolate across, but the values
        that came from the file are better.
        """
        if self.is_static or self.spec.climatology:
            return []
        stamps = self.steps.when.stamps
        present = (min(each.stamps) for each in self._times if each.stamps)
        seen = np.unique([*first_times, *present])
        is_between = (seen > stamps[0]) & (seen < stamps[-1])
        self._purged = seen[is_between & ~np.isin(seen, stamps)].tolist()
        if "dates" in self._kinds:  # the purged files may show that its dates are not months
            self._seen = seen.tolist()
            del self.steps
        return seen.tolist()

    def lacks_files(self, time: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Which times have no file, because it has not arrived or has been purged."""
        lacks, when = ~self.bracket(time).inside & (time != NO_TIME), self.steps.when
        if self._purged and isinstance(when, Timeline):
            lacks |= when.in_gaps(time, self._purged)
        return lacks

    def lacks_files_to_correct(self, first: int, last: int) -> bool:
        """Whether release 0.2.0 had a value at an end of a span, which now needs another file."""
        when, ends = self.steps.when, np.array([first, last], np.int64)
        if not isinstance(when, Timeline):
            return False
        return bool((when.is_corrected(ends, self.bracket(ends)) & self.lacks_files(ends)).any())

    def sources(self, first: int, last: int) -> Sources:
        """What the files have for the times from `first` to `last`."""
        when = self.steps.when
        steps = when.bearing_on(0, 0) if self.is_static else when.bearing_on(first, last)
        files = [self.files[number] for number in self.steps.file[steps]]
        versions = [(file.fingerprint, file.stamp) for file in files]
        joined = when.axis.joined[steps[:-1]].tolist()
        return Sources(self.units, when.stamps[steps].tolist(), joined, versions)


def index_series(job: Job) -> dict[str, Series]:
    """The series of each of a job's sampled features."""
    options = job.input.storage_options
    return {name: Series(name, spec, options) for name, spec in job.sampled.items()}


def _list_files(key: str, patterns: Sequence[str], options: Mapping[str, object]) -> list[Granule]:
    found = [file for pattern in patterns for file in find_granules(pattern, options, key)]
    if not found:
        raise JobError(f"{key}: no file matches {', '.join(map(without_secrets, patterns))}")
    return sorted(choose_files(found)[0], key=lambda file: file.location)


def _joined(parts: Iterable[Sequence[int]]) -> NDArray[np.int64]:
    return np.concatenate([np.array(part, np.int64) for part in parts])


def _compact(times: list[int]) -> Sequence[int]:
    """Even steps as a range, which takes the same few bytes however many they are."""
    if len(times) < 3 or times[1] <= times[0]:
        return times
    even = range(times[0], times[-1] + 1, times[1] - times[0])
    return even if len(even) == len(times) and list(even) == times else times
