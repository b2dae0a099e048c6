"""A sampled variable in one open file: its axes, its steps, and boxes of its values."""

import math
import posixpath
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from coexdbscan.errors import GranuleError, JobError
from coexdbscan.granules.cf import detection
from coexdbscan.granules.cf.decoding import Decoder
from coexdbscan.granules.cf.fills import as_written, may_hold_fill, undeclared_fills
from coexdbscan.granules.cf.times import has_epoch
from coexdbscan.granules.formats.granule_file import Array, GranuleFile, units_of
from coexdbscan.granules.formats.opening import open_granule
from coexdbscan.granules.granule import Granule
from coexdbscan.granules.gridded.axes import Axis
from coexdbscan.granules.gridded.coordinates import (
    StepTimes,
    holds_date_digits,
    numbers_in,
    read_times,
)
from coexdbscan.granules.misfits import AmbiguousCoordinateError, MisfitError
from coexdbscan.granules.positions import signed_degrees
from coexdbscan.granules.view import View
from coexdbscan.job.features import Sampled
from coexdbscan.job.hints import as_yaml, nearest_names
from coexdbscan.job.input import Variable

_DETECTED = Variable.model_construct(path="")
_STEP, _LAT, _LON, _VERSION = range(4)
# ERA5's axis for its final and its preliminary values. Each time has values in only one of them.
_VERSION_DIM = "expver"
_CYCLE_NAMES = {"month": r"months?", "day_of_year": r"day_?of_?year|doy"}
_CYCLE_LENGTHS = {"month": (12,), "day_of_year": (365, 366)}


@contextmanager
def open_field(
    name: str, spec: Sampled, file: Granule, options: Mapping[str, object]
) -> Iterator["Field"]:
    """Any fault is a JobError, because skipping the granule that met it would be no cure."""
    try:
        with open_granule(file, options) as opened:
            yield Field(spec, opened)
    except GranuleError as error:
        raise JobError(f"features.{name}: {error}") from None


class Field:
    """Raises MisfitError unless the variable is on a rectilinear grid of longitude and latitude.

    `steps` says when each step is. It is None for a static field.
    """

    def __init__(self, spec: Sampled, file: GranuleFile) -> None:
        self._spec, self._file = spec, file
        self._view = View(self._array(spec.name), spec)
        self.decoder = Decoder(file, self._view.array, spec)
        if self.decoder.is_flag and spec.method == "linear":
            raise MisfitError(f"{spec.name} holds flags, which need `method: nearest`")
        picks = enumerate(self._view.picks)
        self._picks = {axis: pick for axis, pick in picks if isinstance(pick, range)}
        self._roles: dict[int, int] = {}  # by stored axis
        self._lat, self._lon = self._position("lat", _LAT), self._position("lon", _LON)
        detection.refuse_rotated(file, self._lon[0], self._lat[0], [self._view.array])
        self.steps = None if spec.static else self._steps()
        for axis, pick in self._picks.items():
            if axis not in self._roles and self._dim_name(axis) == _VERSION_DIM:
                self._roles[axis] = _VERSION
            elif axis not in self._roles and len(pick) != 1:
                raise self._loose_axis(axis)
        self._view.axes = tuple(self._roles.get(axis) for axis in self._picks)

    def _dim_name(self, axis: int) -> str:
        return posixpath.basename(self._view.stored_dims[axis] or "")

    def _loose_axis(self, axis: int) -> MisfitError:
        subscripts = ", ".join(
            "0" if each == axis else str(pick) if isinstance(pick, int) else ":"
            for each, pick in enumerate(self._view.picks)
        )
        return MisfitError(
            f"{self._view} has an axis besides longitude, latitude and time. Choose from it, as in "
            f"`path: '{self._spec.name}[{subscripts}]'`, or set `time` or `climatology`"
        )

    def _array(self, path: str) -> Array:
        array = self._file.array(path)
        if array is None:
            raise MisfitError(f"has no variable {path}. {nearest_names(path, self._file.paths())}")
        return array

    def _coordinate(self, role: str) -> Array | None:
        given = getattr(self._spec, role)
        if given:
            return self._array(given)
        try:
            return detection.detect(self._file, role, [self._view.array])
        except AmbiguousCoordinateError as error:
            raise MisfitError(error.advice(f"`{role}`")) from None

    def _axis_of(self, coordinate: Array) -> int | None:
        """The stored axis along which a coordinate runs: by name, or by length if one has none."""
        if len(coordinate.shape) != 1:
            return None
        dim, view = coordinate.dims[0], self._view
        axes = [
            axis
            for axis, own in enumerate(view.stored_dims)
            if view.array.shape[axis] == coordinate.shape[0] and axis not in self._roles
            if own == dim or not (own and dim) or self._spec.dims
        ]
        if len(axes) > 1:
            names = {dim, coordinate.path.rpartition("/")[2]} - {None}
            axes = [axis for axis in axes if view.stored_dims[axis] in names]
            if len(axes) != 1:
                raise MisfitError(f"{coordinate.path} fits several axes of {view}: set `dims`")
        return axes[0] if axes else None

    def _position(self, role: str, place: int) -> tuple[Array, range]:
        array = self._coordinate(role)
        if array is None:
            raise MisfitError(
                f"no variable is marked as {detection.STANDARD_NAMES[role]}: set `{role}`"
            )
        detection.refuse_projected(array)
        axis = self._axis_of(array)
        if axis is None or axis not in self._picks:
            raise MisfitError(
                f"{array.path} is not an axis of {self._view}. "
                "Only a rectilinear grid of longitude and latitude can be sampled"
            )
        self._roles[axis] = place
        return array, self._picks[axis]

    def _degrees(self, role: str, array: Array, pick: range, limit: float) -> NDArray[np.float64]:
        array = signed_degrees(self._file, role, Decoder(self._file, array, _DETECTED)) or array
        degrees = numbers_in(self._file, array)[pick]
        if units_of(array).lower().startswith("rad"):
            degrees = np.degrees(degrees)
        if not len(degrees) or not (np.abs(degrees) <= limit).all():
            raise MisfitError(f"{array.path} has values that are missing or beyond ±{limit:g}°")
        return degrees

    def axes(self) -> tuple[Axis, Axis]:
        """Latitude and longitude."""
        lat, lon = self._degrees("lat", *self._lat, 90.001), self._degrees("lon", *self._lon, 720)
        return Axis.of_latitudes(lat), Axis.of_longitudes(lon)

    def _steps(self) -> StepTimes | None:
        climatology = self._spec.climatology
        array = self._cycle_coordinate() or self._coordinate("time") or self._date_coordinate()
        if array is None:
            return self._counted_steps() if climatology else None
        axis = self._axis_of(array)
        if axis is None and math.prod(array.shape) != 1:
            if self._spec.time:
                raise MisfitError(f"{array.path} is not an axis of {self._view}")
            return None
        if axis is not None and axis not in self._picks:  # a subscript has chosen one step
            return None
        if climatology and not (has_epoch(array) or holds_date_digits(array)):
            steps = self._places(array, climatology)
        else:
            steps = read_times(self._file, array, self._view.array)
        if axis is None:
            return steps
        self._roles[axis] = _STEP
        return steps.take(self._picks[axis])

    def _date_coordinate(self) -> Array | None:
        """Return the coordinate of one of the variable's axes, if it holds YYYYMMDD."""
        group = posixpath.dirname(self._spec.name)
        for name in filter(None, map(self._dim_name, sorted(self._picks.keys() - self._roles))):
            array = self._file.array(posixpath.join(group, name))
            if array and holds_date_digits(array):
                return array
        return None

    def _cycle_coordinate(self) -> Array | None:
        if not self._spec.climatology or self._spec.time:
            return None
        group = self._spec.name.rpartition("/")[0]
        for name in self._file.names(group):
            if re.fullmatch(_CYCLE_NAMES[self._spec.climatology], name.lower()):
                return self._file.array(f"{group}/{name}".lstrip("/"))
        return None

    def _places(self, array: Array, climatology: str) -> StepTimes:
        places, most = numbers_in(self._file, array), max(_CYCLE_LENGTHS[climatology])
        if not np.isin(places, np.arange(1, most + 1)).all():
            raise MisfitError(f"{array.path} must hold dates, or whole numbers from 1 to {most}")
        return StepTimes("places", places.astype(np.int64))

    def _counted_steps(self) -> StepTimes | None:
        """A whole year's steps, along an axis that has no coordinate."""
        lengths = _CYCLE_LENGTHS[self._spec.climatology or ""]
        for axis, pick in self._picks.items():
            if axis not in self._roles and len(pick) in lengths:
                self._roles[axis] = _STEP
                return StepTimes("places", np.arange(1, len(pick) + 1))
        return None

    def read(self, step: int, rows: range, columns: range) -> NDArray[np.float64]:
        """Values by latitude and longitude, in their stored order, and NaN where missing."""
        decoder = self.decoder
        block = range(step, step + 1), rows, columns, range(max(self._view.shape))
        stored = decoder.native(self._view.read(block)[0])  # its last axis has any versions
        values = decoder.decode(stored)
        present = stored[~np.isnan(values)]
        fills = [value for value in decoder.doubtful if value in present]
        if not fills and not decoder.is_flag and may_hold_fill(present):
            fills = as_written(undeclared_fills(present, decoder.not_fills))
        if fills:
            raise MisfitError(
                f"{self._spec.name} has {as_yaml(fills)}, like a fill that is not declared. If "
                f"that means missing, add `fill: {as_yaml(fills)}` to the feature. "
                f"If it is data, add `not_fill: {as_yaml(fills)}`"
            )
        merged, *later_versions = np.moveaxis(values, -1, 0)
        for version in later_versions:
            merged = np.where(np.isnan(merged), version, merged)
        return merged
