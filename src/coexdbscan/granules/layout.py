"""Resolve a job against one open granule: which arrays it reads, and how they fit together."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.granules import corrections
from coexdbscan.granules.cf import detection
from coexdbscan.granules.cf.decoding import Decoder, numbers
from coexdbscan.granules.cf.leap_seconds import counts_leap_seconds
from coexdbscan.granules.cf.texts import TextDecoder, as_strings, holds_text
from coexdbscan.granules.cf.time_clues import clock_columns
from coexdbscan.granules.cf.times import Clock, check_parts, has_epoch
from coexdbscan.granules.coverage import Coverage, stated_coverage
from coexdbscan.granules.formats.granule_file import AT_POSITIONS, Array, GranuleFile, Key, text
from coexdbscan.granules.grid import Grid
from coexdbscan.granules.like_groups import join_groups
from coexdbscan.granules.misfits import MendableError, MisfitError
from coexdbscan.granules.positions import as_decoded, signed_degrees
from coexdbscan.granules.products.quirks import with_corrections
from coexdbscan.granules.products.table import listed_position
from coexdbscan.granules.projected import ProjectedArray, geographic
from coexdbscan.granules.ragged import spread_instances
from coexdbscan.granules.view import View, mark_level_axis
from coexdbscan.job.date_patterns import date_pattern
from coexdbscan.job.hints import as_lines, nearest_names
from coexdbscan.job.input import LEVEL, TimePart, Variable
from coexdbscan.job.model import Job
from coexdbscan.job.quantities import NO_TIME

_DETECTED = TimePart.model_construct(path="")


class BoundVariable(NamedTuple):
    """A variable of the job, found in one granule."""

    view: View
    decoder: Decoder


class BoundTime(NamedTuple):
    view: View
    clock: Clock


class _Scalar:
    """An attribute or a name, in the guise of an array with one value."""

    def __init__(self, path: str, value: NDArray) -> None:
        self.path, self.value = path, value
        self.shape: tuple[int, ...] = ()
        self.dims: tuple[str | None, ...] = ()
        self.dtype: np.dtype = self.value.dtype
        self.attrs: Mapping[str, object] = {}

    def read(self, key: Key) -> NDArray:
        return self.value


class Layout:
    """Reads only metadata. Raises MisfitError where the granule does not fit the job.

    `times` starts with the part that gives the epoch. If it is empty, `no_time` says why.
    `variables` leaves out the optional ones that the granule lacks. Without `granule_name`, a time
    that comes from the name is missing. `file` has its product's quirks corrected, like groups
    joined and ragged arrays spread.

    Without `with_variables`, only `times` and their `grid` are of use. They still tell when a
    granule with a bad variable was observed.
    """

    def __init__(
        self,
        job: Job,
        file: GranuleFile,
        granule_name: str | None = None,
        *,
        with_variables: bool = True,
    ) -> None:
        self.job, self._has_unfit_time = job, False
        self._with_variables = with_variables
        file = join_groups(with_corrections(file, job.input.products), job.input)
        # Looking for ragged arrays opens every array, so it waits until something does not fit.
        paths = [spec.name for spec in job.input.arrays()]
        try:
            self._resolve(file, granule_name)
        except MisfitError:
            ragged = spread_instances(file, paths)
            if not ragged:
                raise
        else:
            may_be_ragged = self._has_unfit_time and "featureType" in file.attributes("")
            ragged = spread_instances(file, paths) if may_be_ragged else None
        if ragged:
            self._resolve(ragged, granule_name)

    def _resolve(self, file: GranuleFile, granule_name: str | None) -> None:
        job, self.file = self.job, file
        if job.input.time and not self._with_variables:  # not even the positions are needed
            self.variables: dict[str, BoundVariable] = {}
            self.heights: BoundVariable | None = None
            self.times = _given_times(job, file, granule_name)
            views = [part.view for part in self.times]
            widest = max(views, key=lambda view: len(view.shape))
            self.grid = Grid(file, widest, widest, views, [widest])
            return
        self.variables = {
            name: self._variable(name, spec)
            for name, spec in job.input.variables.items()
            if self._with_variables and (not spec.optional or file.array(spec.name) is not None)
        }
        self.lon = self._position("lon", job.input.lon, self._arrays())
        self.lat = self._position("lat", job.input.lat, [*self._arrays(), self.lon.view.array])
        self._unproject()
        self.lon, self.lat = self._signed("lon", self.lon), self._signed("lat", self.lat)
        level, specs = job.input.level, job.input.variables
        needed = [job.input.lon, job.input.lat, *job.input.time]
        needed += [specs[name] for name in self.variables if not specs[name].optional]
        self.needs_level = any(LEVEL in spec.subscripts for spec in needed if spec)
        has_profile = self.needs_level or any(LEVEL in specs[n].subscripts for n in self.variables)
        self.heights = (
            self._bind("input.level.in", level.heights) if level and has_profile else None
        )
        self.no_time = ""
        self.times = _given_times(job, file, granule_name)
        if self.times:
            self.grid = self._grid()
            return
        try:
            self._detect_time()
        except MisfitError as error:
            self._has_unfit_time = bool(self.times)
            self.times = []
            self.grid = self._grid()
            if job.needs_time:
                raise MendableError(
                    f"{job.needs_time} needs each observation's time, but {error}",
                    getattr(error, "fix", None),
                ) from None
            self.no_time = str(error)

    def _arrays(self) -> list[Array]:
        """The arrays of the job's variables, which guide the search for positions and times."""
        if self._with_variables:
            return [bound.view.array for bound in self.variables.values()]
        paths = [spec.name for spec in self.job.input.variables.values()]
        return list(filter(None, map(self.file.array, paths)))

    def _bind(self, key: str, spec: Variable, bit_field: bool = False) -> BoundVariable:
        view = _view(self.file, key, spec)
        return BoundVariable(view, Decoder(self.file, view.array, spec, bit_field))

    def _variable(self, name: str, spec: Variable) -> BoundVariable:
        array = self.file.array(spec.name)
        if array is None or not holds_text(array):
            return self._bind(f"input.variables.{name}", spec, name in self.job.bit_fields)
        array = as_strings(self.file, array, spec)
        return BoundVariable(View(array, spec), TextDecoder(array, spec))

    def _position(self, role: str, spec: Variable | None, near: list[Array]) -> BoundVariable:
        if spec:
            bound = self._bind(f"input.{role}", spec)
            other = "lat" if role == "lon" else "lon"
            if detection.is_units_of(other, bound.decoder.units):
                raise MisfitError(
                    f"input.{role} is {spec.name}, in {bound.decoder.units}: "
                    "are longitude and latitude swapped?"
                )
            return bound
        array = detection.detect(self.file, role, near)
        if array is None or not array.shape:  # such as the point below a geostationary satellite
            for other_array in filter(None, map(self.file.array, self.file.paths())):
                detection.refuse_projected(other_array)
        if array is None:
            listed = listed_position(self.file, role, near[0].path if near else "")
            if listed:
                return self._bind(f"input.{role}", Variable(path=listed))
            name = detection.STANDARD_NAMES[role]
            hint = nearest_names(name, self.file.paths())
            raise MisfitError(f"no variable is marked as {name}: set input.{role}. {hint}")
        return BoundVariable(View(array, _DETECTED), Decoder(self.file, array, _DETECTED))

    def _signed(self, role: str, bound: BoundVariable) -> BoundVariable:
        array, spec = signed_degrees(self.file, role, bound.decoder), bound.view.spec
        if array is None:
            return bound
        return BoundVariable(View(array, spec), Decoder(self.file, array, as_decoded(spec)))

    def _unproject(self) -> None:
        """Replace the axes of a projected grid by positions, unless the job gives them units."""
        views = [bound.view for bound in (self.lon, self.lat) if bound.view.spec.units is None]
        if len(views) == 2:
            x, y = (view.array for view in views)
            is_whole = not any(view.spec.subscripts for view in views)
            decoders = self.lon.decoder, self.lat.decoder
            arrays = geographic(self.file, *decoders, self._arrays()) if is_whole else None
            if arrays:
                self.lon, self.lat = (
                    BoundVariable(View(array, _DETECTED), Decoder(self.file, array, _DETECTED))
                    for array in arrays
                )
                return
            if not is_whole:
                detection.refuse_rotated(self.file, x, y, self._arrays())
        for view in views:
            detection.refuse_projected(view.array)

    def _detect_time(self) -> None:
        near = [*self._arrays(), self.lon.view.array, self.lat.view.array]
        self.times = _detected_time(self.job, self.file, near)
        self.grid = self._grid()
        view = self.times[0].view
        if math.prod(view.shape) < self.grid.size:
            self._refuse_reference_time(view.array, near)

    def _refuse_reference_time(self, time: Array, near: list[Array]) -> None:
        problem = f"{time.path} has one value for the whole swath, and may be only a reference time"
        if offset := detection.time_offset(self.file, time, near):
            parts = [offset.path] if has_epoch(offset) else [time.path, offset.path]
            raise MendableError(
                f"{problem}. {offset.path} looks like the offset: "
                f"set {as_lines({'time': parts})} under input",
                {"time": parts},
            )
        is_swath = set(self.lon.view.axes) & set(self.lat.view.axes)
        is_image = isinstance(self.lon.view.array, ProjectedArray)
        if is_swath and not is_image and math.prod(time.shape) == 1:
            line = as_lines({"time": time.path})
            raise MisfitError(f"{problem}. Set {line} if it is right for all")

    def _grid(self) -> Grid:
        times = [part.view for part in self.times]
        others = [bound.view for bound in self.variables.values()]
        if self.heights:
            views = [*others, self.lon.view, self.lat.view, *times]
            mark_level_axis(self.heights.view, [view for view in views if view.levels is not None])
            others.append(self.heights.view)
        try:
            return Grid(self.file, self.lon.view, self.lat.view, times, others)
        except MisfitError:
            self._refuse_finer_than_positions()
            raise

    def _refuse_finer_than_positions(self) -> None:
        for name, (view, _) in self.variables.items():
            keys = view.array.attrs.get(AT_POSITIONS)
            if isinstance(keys, dict) and not view.spec.dims:
                specs = {n: spec.long_form("") for n, spec in self.job.input.variables.items()}
                thinned = view.spec.long_form("", **keys)
                raise MendableError(
                    f"{view} is finer than {self.lon.view}. Read positions from the product's "
                    "geolocation file, or keep only the cells that have one here, with "
                    f"{as_lines({name: thinned})} under input.variables",
                    {"variables": specs | {name: thinned}},
                )

    @cached_property
    def coverage(self) -> Coverage | None:
        """The span that the granule states for its times, if it has times and states one."""
        return stated_coverage(self.file) if self.times else None

    def units(self) -> dict[str, str]:
        """Each variable's units, as written. The heights' are under their key."""
        named = self.variables | ({"input.level.in": self.heights} if self.heights else {})
        return {name: bound.decoder.units for name, bound in named.items()}


def _view(file: GranuleFile, key: str, spec: Variable) -> View:
    array = file.array(spec.name)
    if array is None:
        hint = nearest_names(spec.name, file.paths())
        raise MisfitError(f"has no variable {spec.name} ({key}). {hint}")
    return View(array, spec)


def _time_view(file: GranuleFile, part: TimePart, granule_name: str | None) -> View:
    if part.pattern:
        time = NO_TIME if granule_name is None else date_pattern(part.pattern).time_in(granule_name)
        if time is None:
            raise MisfitError(f"its name has no date like {part.pattern} (input.time)")
        return View(_Scalar("the granule's name", np.array(time).view("M8[ns]")), part)
    if not part.attribute:
        array = file.array(part.name)
        if array is not None and holds_text(array):
            return View(as_strings(file, array, part), part)
        return _view(file, "input.time", part)
    group, _, name = part.attribute.lstrip("/").rpartition("/")
    attributes = file.attributes(group)
    if name not in attributes:
        hint = nearest_names(name, attributes)
        raise MisfitError(f"has no attribute {part.attribute} (input.time). {hint}")
    found = numbers(attributes[name]) if part.units else []
    value = np.array(found[0] if found else text(attributes[name]))
    return View(_Scalar(f"the attribute {part.attribute}", value), part)


def _bound_time(file: GranuleFile, view: View) -> BoundTime:
    """Add the leap seconds of a time that is known to count them, unless the job sees to them."""
    spec = view.spec
    assert isinstance(spec, TimePart)
    clock = Clock(file, view.array, spec)
    is_seen_to = spec.leap_seconds or spec.offset is not None
    if is_seen_to or not clock.is_count or clock.epoch_ns is None:
        return BoundTime(view, clock)
    if counts_leap_seconds(view.array, clock.epoch_ns):
        corrections.note("times that count leap seconds")
        clock = Clock(file, view.array, spec.model_copy(update={"leap_seconds": True}))
    return BoundTime(view, clock)


def _given_times(job: Job, file: GranuleFile, granule_name: str | None) -> list[BoundTime]:
    """The parts of `input.time`, starting with the one that gives the epoch."""
    parts = []
    for part in job.input.time:
        view = _time_view(file, part, granule_name)
        parts.append(_bound_time(file, view))
    # An offset may count from the reference time and say so in its units. So only the part
    # with the earliest epoch is a date, and the others are durations.
    parts.sort(key=lambda part: (part.clock.epoch_ns is None, part.clock.epoch_ns or 0))
    if parts:
        check_parts([part.clock for part in parts])
    return parts


def _detected_time(job: Job, file: GranuleFile, near: list[Array]) -> list[BoundTime]:
    """The parts of the time that belongs with the arrays `near`: variables, then positions."""
    array = detection.detect(file, "time", near, bool(job.needs_time))
    if array is None:
        fields = detection.time_fields(file, near) if job.needs_time else {}
        if fields:
            fix = {"time": fields}
            raise MendableError(f"it is in separate variables: set {as_lines(fix)}", fix)
        raise MisfitError(
            "no variable is marked as time. Set input.time to a variable, an attribute, a date in "
            "the granule's name or a list of parts. The init command looks for them all"
        )
    parts = [array, *clock_columns(file, array)]
    return [_bound_time(file, View(part, _DETECTED)) for part in parts]
