"""Decode times and durations to int64 nanoseconds, and find each observation's window."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from coexdbscan.pipeline.granules.decoding import Decoder
from coexdbscan.pipeline.granules.formats.source import Array, Source, text, units_of
from coexdbscan.pipeline.hints import MisfitError, as_yaml
from coexdbscan.pipeline.job.input import TimePart, Window
from coexdbscan.pipeline.quantities import (
    DAY,
    NANOSECONDS,
    NO_TIME,
    SECOND,
    TIME_LIMIT,
    instant,
    instant_ns,
)

DIGIT_UNITS = ("yyyymmdd", "hhmmss", "yyyymmddhhmmss")
_DATE_FIELDS = ("year", "month", "day of month", "day of year")
_FIELDS_EXAMPLE = "`time: {year: ..., month: ..., day: ..., hour: ..., minute: ..., second: ...}`"
_CALENDARS = ("standard", "gregorian", "proleptic_gregorian")
_TIME_OF_DAY = re.compile(r"\d\d:\d\d(:\d\d(\.\d*)?)?Z?")


def has_epoch(array: Array) -> bool:
    """Whether the array says that it holds points in time."""
    return array.dtype.kind == "M" or " since " in units_of(array).lower()


def is_duration(array: Array) -> bool:
    return array.dtype.kind == "m" or units_of(array).lower() in NANOSECONDS


@lru_cache(maxsize=1024)
def _epoch_ns(epoch: str, calendar: str) -> int:
    import cftime

    return -1000 * int(
        cftime.date2num(datetime(1970, 1, 1), f"microseconds since {epoch}", calendar)
    )


class Clock:
    """Decodes one part of the time. `epoch_ns` is None for a duration."""

    def __init__(self, source: Source, array: Array, spec: TimePart) -> None:
        self.path, self.spec, self.unit = array.path, spec, ""
        self.epoch_ns: int | None = None
        self.decoder = Decoder(source, array, spec) if array.dtype.kind in "iuf" else None
        if self.decoder is None:
            first = array.read((0,) * len(array.shape)) if all(array.shape) else np.array("")
            self._calendar(getattr(first.item(), "calendar", ""))  # as cftime's dates have
            if array.dtype.kind != "m" and not _TIME_OF_DAY.fullmatch(text(first)):
                self.epoch_ns = 0
            return
        units = self.decoder.units
        self.unit, *epoch = re.split(r"(?i)\s+since\s+", units, maxsplit=1)
        self.unit = self.unit.lower()
        if self.unit in (*DIGIT_UNITS, *_DATE_FIELDS) and not epoch:
            self.epoch_ns = 0 if self.unit.startswith("y") else None
        elif self.unit not in NANOSECONDS:
            raise MisfitError(
                f"{self.path} has {f'the units {units!r}' if units else 'no units'}. Give units "
                f"such as {self.with_epoch('seconds')}, or milliseconds, YYYYMMDD or hhmmss. "
                f"For a date in separate variables, write {_FIELDS_EXAMPLE}"
            )
        elif epoch:
            calendar = self._calendar(text(array.attrs.get("calendar")))
            try:
                self.epoch_ns = _epoch_ns(epoch[0], calendar)
            except (ValueError, TypeError) as error:
                raise MisfitError(
                    f"cannot use the units {units!r} of {self.path}: {error}"
                ) from None

    def with_epoch(self, unit: str) -> str:
        keys = self.spec.long_form(self.path, units=f"{unit} since YYYY-MM-DD")
        return f"`{as_yaml(keys)}`, with the epoch from the product's guide"

    def _calendar(self, declared: str) -> str:
        calendar = self.spec.calendar or declared.lower() or "standard"
        if calendar not in _CALENDARS:
            keys = self.spec.long_form(self.path, calendar="standard")
            raise MisfitError(
                f"{self.path} has the calendar {calendar}, whose dates are not those in use. "
                f"If the product means the usual one, write `time: {as_yaml(keys)}`"
            )
        return calendar

    @property
    def is_written_date(self) -> bool:
        """Whether the values are calendar dates, which make no sense as durations."""
        return self.epoch_ns is not None and self.unit not in NANOSECONDS

    def decode(self, stored: NDArray, from_epoch: bool) -> NDArray[np.int64]:
        """Nanoseconds since 1970 if `from_epoch`, else as a duration. NO_TIME where missing.

        A year, a month or a day of the month stays the number that it is.
        """
        if self.decoder is None:
            return self._from_objects(stored)
        stored = self.decoder.native(stored)
        missing = self.decoder.missing(stored)
        counts = self.decoder.unpack(stored) if self.decoder.is_packed else stored
        if missing is not None:
            counts = np.where(missing, 0, counts)
        if self.unit in DIGIT_UNITS:
            times = _from_digits(counts.astype(np.float64), self.unit)
            present = np.ones(counts.shape, bool) if missing is None else ~missing
            if present.any() and (times[present] == NO_TIME).all():
                example = counts[present][0]
                raise MisfitError(
                    f"{self.path}: no value fits {self.decoder.units}, such as {example}"
                )
        elif self.unit == "day of year":
            times = np.where(
                (counts >= 1) & (counts < 367), _from_counts(counts, DAY, -DAY), NO_TIME
            )
        elif self.unit in _DATE_FIELDS:
            most = {"year": 9999, "month": 12, "day of month": 31}[self.unit]
            times = np.where((counts >= 1) & (counts <= np.int64(most)), counts, 0).astype(np.int64)
        else:
            epoch = (self.epoch_ns or 0) if from_epoch else 0
            times = _from_counts(counts, NANOSECONDS[self.unit], epoch)
        return times if missing is None else np.where(missing, NO_TIME, times)

    def _from_objects(self, stored: NDArray) -> NDArray[np.int64]:
        if stored.dtype.kind in "mM":
            return stored.astype(f"{stored.dtype.kind}8[ns]").view(np.int64)
        day = "1970-01-01T" if self.epoch_ns is None else ""
        items = [text(item) for item in stored.ravel().tolist()]
        times = {}
        for item in set(items):
            with suppress(ValueError):  # such as N/A
                times[item] = instant_ns(instant(day + item))
        if not times and (example := next(filter(None, items), None)):
            raise MisfitError(
                f"{self.path}: no value is a time such as 2017-06-01T12:00:00Z. One is {example!r}"
            )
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


def check_parts(clocks: Sequence[Clock]) -> None:
    """Raise MisfitError unless the parts, the earliest epoch first, add up to a time."""
    first, *others = clocks
    fields = sorted(clock.unit for clock in clocks if clock.unit in _DATE_FIELDS)
    counted_from_a_date = fields == ["day of year"] and first.epoch_ns is not None
    if counted_from_a_date or fields not in (
        [],
        ["day of month", "month", "year"],
        ["day of year", "year"],
    ):
        raise MisfitError("input.time: give year with either month and day, or day_of_year")
    if first.epoch_ns is None:
        raise MisfitError(
            f"input.time: {first.path} is a duration. Add the time that it counts from, as in "
            f"`time: [time, offset]`, or write {first.with_epoch(first.unit or 'seconds')}"
        )
    for clock in others:
        if clock.is_written_date or (clock.epoch_ns is not None and first.is_written_date):
            raise MisfitError(
                f"input.time: {first.path} and {clock.path} are both dates, "
                "which cannot be added. Give one the units of a duration, or leave it out"
            )


def decode_parts(clocks: Sequence[Clock], stored: Sequence[NDArray]) -> NDArray[np.int64]:
    """Nanoseconds since 1970, from the stored values of parts that passed `check_parts`."""
    parts, fields = [], {}
    for clock, values in zip(clocks, stored, strict=True):
        decoded = clock.decode(values, from_epoch=clock is clocks[0])
        if clock.unit in _DATE_FIELDS[:3]:
            fields[clock.unit] = np.maximum(decoded, 0)
        else:
            parts.append(decoded)
    if fields:
        year = fields["year"]
        if 0 < year.max() < 1700:
            raise MisfitError(
                f"{clocks[0].path} has the year {year.max()}. Give its century as `offset`"
            )
        digits = year * 10_000.0 + fields.get("month", 1) * 100 + fields.get("day of month", 1)
        parts.append(_from_digits(digits, "yyyymmdd"))
    return add_times(parts)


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
