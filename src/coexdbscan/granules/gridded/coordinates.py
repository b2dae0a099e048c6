"""Reading the time coordinate of a gridded file."""

import posixpath
import re
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.granules.cf.decoding import decoded
from coexdbscan.granules.cf.times import Clock, check_parts, decode_parts
from coexdbscan.granules.formats.granule_file import Array, GranuleFile, text, units_of
from coexdbscan.granules.misfits import MisfitError
from coexdbscan.job.input import TimePart
from coexdbscan.job.quantities import NO_TIME

_DATE_DIGITS = 1700_01_01, 2250_01_01  # the range of numbers that may be YYYYMMDD


class StepTimes(NamedTuple):
    """What a file says of when its steps are.

    `stamps` are "times" in nanoseconds, "dates" in nanoseconds that name a whole day or month, or
    "places" in the year, counted from 1. `bounds` has each step's start and end, shape (n, 2).
    """

    kind: Literal["times", "dates", "places"]
    stamps: NDArray[np.int64]
    bounds: NDArray[np.int64] | None = None

    def take(self, pick: range) -> "StepTimes":
        bounds = None if self.bounds is None else self.bounds[pick]
        return StepTimes(self.kind, self.stamps[pick], bounds)


def numbers_in(file: GranuleFile, array: Array) -> NDArray[np.float64]:
    """Return all of a coordinate's decoded values, flat."""
    return np.ravel(decoded(file, array, _whole(array)))


def holds_date_digits(array: Array) -> bool:
    """Return whether a coordinate has no units and holds YYYYMMDD, as monthly ERA5's does."""
    if array.dtype.kind not in "iuf" or units_of(array):
        return False
    values = _whole(array)
    return bool(values.size and ((values >= _DATE_DIGITS[0]) & (values < _DATE_DIGITS[1])).all())


def read_times(file: GranuleFile, coordinate: Array, variable: Array) -> StepTimes:
    """Return the times of the steps of `variable`, and their bounds if they stand for periods."""
    are_dates = holds_date_digits(coordinate)
    stamps = _times_in(file, coordinate, "YYYYMMDD" if are_dates else None)
    if (stamps == NO_TIME).any():
        raise MisfitError(f"{coordinate.path} has times that are missing, or not from 1685 to 2255")
    if are_dates:
        return StepTimes("dates", stamps)
    name, methods = posixpath.basename(coordinate.path), text(variable.attrs.get("cell_methods"))
    are_instants = re.search(rf"\b(time|{re.escape(name)}):\s*point\b", methods)
    return StepTimes("times", stamps, None if are_instants else _bounds(file, coordinate, stamps))


def _bounds(file: GranuleFile, coordinate: Array, stamps: NDArray) -> NDArray[np.int64] | None:
    """Subsetting often drops the bounds, or leaves them unwritten. Then the stamps must do."""
    name = text(coordinate.attrs.get("bounds"))
    array = name and file.array(posixpath.join(posixpath.dirname(coordinate.path), name))
    if not array or array.shape not in ((len(stamps), 2), (*coordinate.shape, 2)):
        return None
    bounds = _times_in(file, array, units_of(array) or units_of(coordinate) or None).reshape(-1, 2)
    if (bounds == NO_TIME).any():
        return None
    bounds.sort(axis=1)
    if (bounds[:, 0] == bounds[:, 1]).all():
        return None
    lengths = bounds[:, 1] - bounds[:, 0]
    is_stale = (stamps < bounds[:, 0] - lengths) | (stamps > bounds[:, 1] + lengths)
    return None if is_stale.any() else bounds  # as when a tool has shifted only the stamps


def _times_in(file: GranuleFile, array: Array, units: str | None) -> NDArray[np.int64]:
    clock = Clock(file, array, TimePart.model_construct(path="", units=units))
    check_parts([clock])
    return np.ravel(decode_parts([clock], [np.atleast_1d(_whole(array))]))


def _whole(array: Array) -> NDArray:
    return np.asarray(array.read(tuple(slice(0, length) for length in array.shape)))
