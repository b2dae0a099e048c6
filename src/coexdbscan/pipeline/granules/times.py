"""Decode times and durations to int64 nanoseconds, and find each observation's window."""

import re
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from coexdbscan.pipeline.granules.decoding import Decoder
from coexdbscan.pipeline.granules.formats.source import Array, text
from coexdbscan.pipeline.job_input import Variable, Window
from coexdbscan.pipeline.quantities import (
    DAY,
    NANOSECONDS,
    SECOND,
    TIME_LIMIT,
    instant,
    instant_ns,
)

NO_TIME = np.iinfo(np.int64).min
DIGIT_UNITS = ("yyyymmdd", "hhmmss", "yyyymmddhhmmss")
_CALENDARS = ("standard", "gregorian", "proleptic_gregorian")
_TIME_OF_DAY = re.compile(r"\d\d:\d\d(:\d\d(\.\d*)?)?Z?")


def has_epoch(array: Array) -> bool:
    """Whether the array says that it holds points in time."""
    return array.dtype.kind == "M" or " since " in text(array.attrs.get("units")).lower()


def is_duration(array: Array) -> bool:
    return array.dtype.kind == "m" or text(array.attrs.get("units")).lower() in NANOSECONDS


@lru_cache(maxsize=1024)
def _epoch_ns(epoch: str, calendar: str) -> int:
    import cftime

    if calendar not in _CALENDARS:
        raise ValueError(f"the calendar {calendar} has no real dates")
    return -1000 * int(
        cftime.date2num(datetime(1970, 1, 1), f"microseconds since {epoch}", calendar)
    )


class Clock:
    """Decodes one part of the time. `epoch_ns` is None for a duration."""

    def __init__(self, array: Array, spec: Variable) -> None:
        self.path = array.path
        self.epoch_ns: int | None = None
        self.decoder = Decoder(array, spec) if array.dtype.kind in "iuf" else None
        if self.decoder is None:
            first = array.read((0,) * len(array.shape)) if all(array.shape) else ""
            if array.dtype.kind != "m" and not _TIME_OF_DAY.fullmatch(text(first)):
                self.epoch_ns = 0
            return
        units = self.decoder.units
        self.unit, *epoch = re.split(r"(?i)\s+since\s+", units, maxsplit=1)
        self.unit = self.unit.lower()
        if self.unit in DIGIT_UNITS:
            self.epoch_ns = None if self.unit == "hhmmss" else 0
        elif self.unit not in NANOSECONDS:
            raise ValueError(
                f"{self.path} has {f'the units {units!r}' if units else 'no units'}. Give units "
                f"such as `{{path: {self.path}, units: seconds since 2000-01-01}}`, "
                "or milliseconds, YYYYMMDD or hhmmss"
            )
        elif epoch:
            calendar = text(array.attrs.get("calendar")).lower() or "standard"
            try:
                self.epoch_ns = _epoch_ns(epoch[0], calendar)
            except (ValueError, TypeError) as error:
                raise ValueError(
                    f"cannot use the units {units!r} of {self.path}: {error}"
                ) from None

    @property
    def is_written_date(self) -> bool:
        """Whether the values are calendar dates, which make no sense as durations."""
        return self.epoch_ns is not None and (self.decoder is None or self.unit in DIGIT_UNITS)

    def decode(self, stored: NDArray, from_epoch: bool) -> NDArray[np.int64]:
        """Nanoseconds since 1970 if `from_epoch`, else as a duration. NO_TIME where missing."""
        if self.decoder is None:
            return self._from_objects(stored)
        stored = self.decoder.native(stored)
        missing = self.decoder.missing(stored)
        counts = self.decoder.unpack(stored) if self.decoder.is_packed else stored
        if missing is not None:
            counts = np.where(missing, 0, counts)
        if self.unit in DIGIT_UNITS:
            times = _from_digits(counts.astype(np.float64), self.unit)
        else:
            epoch = (self.epoch_ns or 0) if from_epoch else 0
            times = _from_counts(counts, NANOSECONDS[self.unit], epoch)
        return times if missing is None else np.where(missing, NO_TIME, times)

    def _from_objects(self, stored: NDArray) -> NDArray[np.int64]:
        if stored.dtype.kind in "mM":
            return stored.astype(f"{stored.dtype.kind}8[ns]").view(np.int64)
        day = "1970-01-01T" if self.epoch_ns is None else ""
        items = [text(item) for item in stored.ravel().tolist()]
        try:
            times = {item: instant_ns(instant(day + item)) for item in set(items) if item}
        except ValueError as error:
            raise ValueError(f"{self.path}: {error}") from None
        return np.array([times.get(i, NO_TIME) for i in items], np.int64).reshape(stored.shape)


def _from_counts(counts: NDArray, unit: int, epoch: int) -> NDArray[np.int64]:
    """Whole units and fractions are scaled apart, since float64 cannot hold the nanoseconds."""
    shift, remainder = divmod(epoch, unit)
    low, high = -TIME_LIMIT // unit - shift, TIME_LIMIT // unit - shift
    if counts.size and not low <= counts.min().item() <= counts.max().item() <= high:
        # An undeclared fill, or a date that no satellite saw.
        possible = (counts >= np.float64(low)) & (counts <= np.float64(high))
        times = np.full(counts.shape, NO_TIME)
        times[possible] = _from_counts(counts[possible], unit, epoch)
        return times
    times = counts.astype(np.int64)
    if counts.dtype.kind == "f":
        # Rounding to microseconds keeps 1/24 of a day from falling just short of the hour.
        tick = 1000 if unit > 1000 else 1
        remainder = remainder + np.rint((counts - times) * (unit // tick)).astype(np.int64) * tick
    times += shift
    times *= unit
    times += remainder
    return times


def _from_digits(digits: NDArray[np.float64], unit: str) -> NDArray[np.int64]:
    """Dates and times of day that are written as decimal digits, such as 20160625."""
    if unit == "hhmmss":
        hours, minutes, seconds = digits // 10_000, digits // 100 % 100, digits % 100
        real = (digits >= 0) & (hours <= 24) & (minutes < 60) & (seconds < 61)
        total = np.where(real, hours * 3600 + minutes * 60 + seconds, 0)
        return np.where(real, _from_counts(total, SECOND, 0), NO_TIME)
    if unit == "yyyymmddhhmmss":
        parts = _from_digits(digits // 10**6, "yyyymmdd"), _from_digits(digits % 10**6, "hhmmss")
        return add_times(parts)
    real = (digits >= 1700_01_01) & (digits < 2250_01_01)
    date = np.where(real, digits, 1970_01_01).astype(np.int64)
    month = date // 100 % 100
    months = ((date // 10_000 - 1970) * 12 + month - 1).astype("M8[M]")
    days = months.astype("M8[D]") + (date % 100 - 1)
    real &= (month >= 1) & (month <= 12) & (days.astype("M8[M]") == months)
    return np.where(real, days.astype(np.int64) * DAY, NO_TIME)


def add_times(parts: Sequence[NDArray[np.int64]]) -> NDArray[np.int64]:
    """The sum of arrays that broadcast, missing wherever a part is."""
    total = parts[0]
    for part in parts[1:]:
        total = np.where((total == NO_TIME) | (part == NO_TIME), NO_TIME, total + part)
    return total


def window_starts(time: NDArray[np.int64], lon: NDArray, window: Window) -> NDArray[np.int64]:
    """In nanoseconds on the window's own clock. `lon` is in [-180, 180)."""
    if window.solar:
        time = time + np.rint(lon * (DAY / 360)).astype(np.int64)
    return time // window.length_ns * window.length_ns
