"""A sampled variable in one open file: its axes, its steps, and boxes of its values."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from coexdbscan.errors import GranuleError, JobError
from coexdbscan.granules.cf import detection
from coexdbscan.granules.cf.decoding import Decoder, decoded
from coexdbscan.granules.cf.fills import as_written, may_hold_fill, undeclared_fills
from coexdbscan.granules.cf.times import Clock, check_parts, decode_parts, has_epoch
from coexdbscan.granules.formats.granule_file import Array, GranuleFile, units_of
from coexdbscan.granules.formats.opening import open_granule
from coexdbscan.granules.granule import Granule
from coexdbscan.granules.gridded.axes import Axis
from coexdbscan.granules.misfits import MendableError, MisfitError
from coexdbscan.granules.view import View
from coexdbscan.job.features import Sampled
from coexdbscan.job.hints import as_yaml, nearest_names
from coexdbscan.job.input import TimePart
from coexdbscan.job.quantities import NO_TIME

_PLAIN = TimePart.model_construct(path="")
_STEP, _LAT, _LON = range(3)
_CYCLE_NAMES = {"month": r"months?", "day_of_year": r"day_?of_?year|doy"}
_CYCLE_LENGTHS = {"month": (12,), "day_of_year": (365, 366)}


def place_in_year(times: NDArray[np.int64], climatology: str) -> NDArray[np.int64]:
    """Each time's month or day of the year, counted from 1."""
    dates = times.astype("M8[ns]").astype("M8[M]" if climatology == "month" else "M8[D]")
    return (dates - dates.astype("M8[Y]")).astype(np.int64) + 1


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

    `steps` has the time of each step in nanoseconds, or its place in the year for a climatology.
    It is None for a static field.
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
            if axis not in self._roles and len(pick) != 1:
                raise self._loose_axis(axis)
        self._view.axes = tuple(self._roles.get(axis) for axis in self._picks)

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
        except MendableError as error:
            raise MisfitError(str(error).replace(f"input.{role}", f"`{role}`")) from None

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

    def _numbers(self, array: Array) -> NDArray[np.float64]:
        return np.ravel(decoded(self._file, array, _whole(array)))

    def _degrees(self, array: Array, pick: range, limit: float) -> NDArray[np.float64]:
        degrees = self._numbers(array)[pick]
        if units_of(array).lower().startswith("rad"):
            degrees = np.degrees(degrees)
        if not len(degrees) or not (np.abs(degrees) <= limit).all():
            raise MisfitError(f"{array.path} has values that are missing or beyond ±{limit:g}°")
        return degrees

    def axes(self) -> tuple[Axis, Axis]:
        """Latitude and longitude."""
        lat, lon = self._degrees(*self._lat, 90.001), self._degrees(*self._lon, 720)
        return Axis.of_latitudes(lat), Axis.of_longitudes(lon)

    def _steps(self) -> NDArray[np.int64] | None:
        climatology = self._spec.climatology
        array = self._cycle_coordinate() or self._coordinate("time")
        if array is None:
            return self._counted_steps() if climatology else None
        axis = self._axis_of(array)
        if axis is None and math.prod(array.shape) != 1:
            if self._spec.time:
                raise MisfitError(f"{array.path} is not an axis of {self._view}")
            return None
        if axis is not None and axis not in self._picks:  # a subscript has chosen one step
            return None
        if climatology and not has_epoch(array):
            steps = self._places(array, climatology)
        else:
            steps = self._times(array)
            steps = place_in_year(steps, climatology) if climatology else steps
        if axis is None:
            return steps
        self._roles[axis] = _STEP
        return steps[self._picks[axis]]

    def _cycle_coordinate(self) -> Array | None:
        if not self._spec.climatology or self._spec.time:
            return None
        group = self._spec.name.rpartition("/")[0]
        for name in self._file.names(group):
            if re.fullmatch(_CYCLE_NAMES[self._spec.climatology], name.lower()):
                return self._file.array(f"{group}/{name}".lstrip("/"))
        return None

    def _places(self, array: Array, climatology: str) -> NDArray[np.int64]:
        places, most = self._numbers(array), max(_CYCLE_LENGTHS[climatology])
        if not np.isin(places, np.arange(1, most + 1)).all():
            raise MisfitError(f"{array.path} must hold dates, or whole numbers from 1 to {most}")
        return places.astype(np.int64)

    def _counted_steps(self) -> NDArray[np.int64] | None:
        """A whole year's steps, along an axis that has no coordinate."""
        lengths = _CYCLE_LENGTHS[self._spec.climatology or ""]
        for axis, pick in self._picks.items():
            if axis not in self._roles and len(pick) in lengths:
                self._roles[axis] = _STEP
                return np.arange(1, len(pick) + 1)
        return None

    def _times(self, array: Array) -> NDArray[np.int64]:
        clock = Clock(self._file, array, _PLAIN)
        check_parts([clock])
        times = np.ravel(decode_parts([clock], [np.atleast_1d(_whole(array))]))
        if (times == NO_TIME).any():
            raise MisfitError(f"{array.path} has times that are missing, or not from 1685 to 2255")
        return times

    def read(self, step: int, rows: range, columns: range) -> NDArray[np.float64]:
        """Values by latitude and longitude, in their stored order, and NaN where missing."""
        decoder = self.decoder
        stored = decoder.native(self._view.read((range(step, step + 1), rows, columns))[0])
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
        return values


def _whole(array: Array) -> NDArray:
    return np.asarray(array.read(tuple(slice(0, length) for length in array.shape)))
