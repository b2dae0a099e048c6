"""What every format offers: named arrays with attributes, read in parts and never decoded."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

# The attribute in which a format names a value that may be a fill or data, when it cannot tell.
DOUBTFUL_FILL = "_DoubtfulFillValue"

# The attribute of an array that is finer than its swath's positions. It holds the variable of a job
# that takes the cells which have one.
AT_POSITIONS = "_at_positions"
# An attribute by which a format vouches that `add_offset` has CF's meaning.
FOLLOWS_CF = "_follows_cf"
# Attributes of an array that the table of products has corrected: the array as the file has it,
# and whether it is a time that counts leap seconds.
UNCORRECTED = "_uncorrected"
COUNTS_LEAP_SECONDS = "_counts_leap_seconds"
# The attribute that holds the heading of a table's column, which may give its units too.
HEADING = "_heading"

Key = tuple[int | slice, ...]  # one item an axis, within bounds and never negative

# An attribute of times that were floats before xarray decoded them. It holds a TimeEncoding.
DECODED_FROM = "_decoded_from"
# An attribute of any times that xarray has decoded. It holds the attributes that xarray applied.
TIME_ATTRIBUTES = "_time_attributes"
# What netCDF leaves in unwritten cells. Bytes have too few values to spare one.
DEFAULT_FILLS = {
    "i2": -32767,
    "u2": 65535,
    "i4": -2147483647,
    "u4": 4294967295,
    "i8": -9223372036854775806,
    "u8": 18446744073709551614,
    "f4": 9.969209968386869e36,
    "f8": 9.969209968386869e36,
}


class TimeEncoding(NamedTuple):
    units: str
    calendar: str
    dtype: np.dtype


class Array(Protocol):
    """A stored array. `dims` has None for an axis with no name, and may be slow to find.

    An array of integers may be read as floats, with NaN for missing values.
    """

    path: str
    shape: tuple[int, ...]
    dtype: np.dtype
    attrs: Mapping[str, object]

    @property
    def dims(self) -> tuple[str | None, ...]: ...

    def read(self, key: Key) -> NDArray: ...


class GranuleFile(ABC):
    """An open granule. Paths have no leading slash, and the root group is ""."""

    @abstractmethod
    def array(self, path: str) -> Array | None:
        """None where there is no such array."""

    @abstractmethod
    def names(self, group: str) -> list[str]:
        """The members of a group, found cheaply, so that some may not be arrays."""

    @abstractmethod
    def attributes(self, group: str) -> Mapping[str, object]: ...

    def axis_keys(self, array: Array) -> tuple[Hashable, ...]:
        """A key for each axis, found cheaply. Axes with equal keys have the same name in `dims`."""
        return array.dims

    def expect(self, paths: Iterable[str]) -> None:  # noqa: B027
        """Hear that these arrays will be read whole, so that they can be fetched together."""

    def paths(self) -> list[str]:
        """Every array in the granule."""
        return self.names("")


def units_of(array: Array) -> str:
    for name in ("units", "Units", "UNITS", "unit", "Unit", "UNIT"):
        if name in array.attrs:
            return text(array.attrs[name])
    return ""


def text(value: object) -> str:
    """An attribute as a string. None gives an empty one."""
    if isinstance(value, np.ndarray | list):
        return " ".join(map(text, np.ravel(value)))
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    return "" if value is None else str(value).strip(" \n\0")
