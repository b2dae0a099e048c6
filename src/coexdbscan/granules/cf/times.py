"""Decode times and durations to int64 nanoseconds."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from coexdbscan.granules import corrections
from coexdbscan.granules.cf.decoding import Decoder
from coexdbscan.granules.cf.epochs import epoch_ns
from coexdbscan.granules.cf.leap_seconds import without_leap_seconds
from coexdbscan.granules.cf.time_clues import units_in_heading
from coexdbscan.granules.formats.granule_file import (
    DECODED_FROM,
    Array,
    GranuleFile,
    TimeEncoding,
    text,
    units_of,
)
from coexdbscan.granules.misfits import MisfitError
from coexdbscan.job import dates
from coexdbscan.job.hints import FILL_IN, as_yaml
from coexdbscan.job.input import TimePart
from coexdbscan.job.quantities import (
    DAY,
    NANOSECONDS,
    NO_TIME,
    SECOND,
    TIME_LIMIT,
)
from coexdbscan.job.time_formats import time_format

# Each with the format that reads the same digits from text.
DIGIT_UNITS = {
    "yyyymmddhhmmss": "%Y%m%d%H%M%S",
    "yyyymmdd": "%Y%m%d",
    "hhmmss": "%H%M%S",
    "hhmm": "%H%M",
}
_DATE_FIELDS = ("year", "month", "day of month", "day of year")
_WERE_MISSING = "written times that were taken as missing"
_FLOAT32_DIGITS = 7
_CALENDARS = ("standard", "gregorian", "proleptic_gregorian")
# Round lengths of time. From the microsecond up, each divides the next.
_TICKS = np.array(
    [1, *(10**power for power in range(3, 11)), *(60 * SECOND * n for n in (1, 5, 15, 60)), DAY]
)


def has_epoch(array: Array) -> bool:
    """Whether the array says that it holds points in time."""
    return array.dtype.kind == "M" or " since " in units_of(array).lower()


def is_duration(array: Array) -> bool:
    return array.dtype.kind == "m" or units_of(array).lower() in NANOSECONDS


def split_units(units: str) -> tuple[str, str]:
    """The unit in lower case, and the epoch, which may be empty."""
    unit, *epoch = re.split(r"(?i)\s+since\s+", units, maxsplit=1)
    return unit.lower(), "".join(epoch)


class Clock:
    """Decodes one part of the time. `epoch_ns` is None for a duration."""

    def __init__(self, file: GranuleFile, array: Array, spec: TimePart) -> None:
        self.path, self.spec, self.unit = array.path, spec, ""
        self.epoch_ns: int | None = None
        self.decoded_from = array.attrs.get(DECODED_FROM) if array.dtype.kind in "MO" else None
        self.decoder = Decoder(file, array, spec) if array.dtype.kind in "iuf" else None
        self.format = time_format(spec.format) if spec.format else None
        if self.decoder is None:
            self._from_first_value(array)
        elif self.format is None:
            self._from_units(array, self.decoder.units or units_in_heading(file, array))
        elif array.dtype == np.float32 and self.format.digits > _FLOAT32_DIGITS:
            raise MisfitError(f"{self.path} is float32, which cannot hold the digits {spec.format}")
        if self.format and array.dtype.kind not in "mM":
            self.epoch_ns = 0 if self.format.is_date else None
        if spec.leap_seconds and not (self.is_count and self.epoch_ns is not None):
            raise MisfitError(
                f"input.time: leap_seconds is for a count from an epoch, which {self.path} is not"
            )

    def _from_first_value(self, array: Array) -> None:
        first = array.read((0,) * len(array.shape)) if all(array.shape) else np.array("")
        self._calendar(getattr(first.item(), "calendar", ""))  # as cftime's dates have
        digits = DIGIT_UNITS.get((self.spec.units or "").lower())
        if digits and text(first).isdigit():
            self.format = time_format(digits)
        if array.dtype.kind != "m" and not dates.starts_with_time_of_day(text(first)):
            self.epoch_ns = 0

    def _from_units(self, array: Array, units: str) -> None:
        self.unit, epoch = split_units(units)
        if self.unit in (*DIGIT_UNITS, *_DATE_FIELDS) and not epoch:
            self.epoch_ns = 0 if self.unit.startswith("y") else None
            if self.unit.startswith("yyyymmdd") and array.dtype == np.float32:
                raise MisfitError(f"{self.path} is float32, which cannot hold the digits {units}")
        elif self.unit not in NANOSECONDS:
            raise MisfitError(
                f"{self.path} has {f'the units {units!r}' if units else 'no units'}. Give units "
                f"such as {self.with_epoch('seconds')}. Others are milliseconds, YYYYMMDD and "
                "hhmmss. "
                "A date in separate variables takes the keys year, month, day and so on. "
                "The init command tries these, and the usual epochs"
            )
        elif epoch:
            calendar = self._calendar(text(array.attrs.get("calendar")))
            try:
                self.epoch_ns = epoch_ns(epoch, calendar)
            except MisfitError as error:
                raise MisfitError(
                    f"cannot use the units {units!r} of {self.path}: {error}. "
                    f"Write {self.with_epoch(self.unit)}"
                ) from None

    def with_epoch(self, unit: str) -> str:
        keys = self.spec.long_form(self.path, units=f"{unit} since {FILL_IN}")
        return f"`{as_yaml(keys)}`, filling in the epoch from the product's guide"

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
    def is_count(self) -> bool:
        """Whether any number is a time, so that a fill would pass for one."""
        return self.unit in NANOSECONDS

    @property
    def is_written_date(self) -> bool:
        """Whether the values are calendar dates, which make no sense as durations."""
        return self.epoch_ns is not None and self.unit not in NANOSECONDS

    def decode(self, stored: NDArray, from_epoch: bool) -> NDArray[np.int64]:
        """Nanoseconds since 1970 if `from_epoch`, else as a duration. NO_TIME where missing.

        A year, a month or a day of the month stays the number that it is.
        """
        if self.decoder is None:
            return self._rounded(self._from_objects(stored))
        stored = self.decoder.native(stored)
        missing = self.decoder.missing(stored)
        counts = self.decoder.unpack(stored) if self.decoder.is_packed else stored
        if missing is not None:
            counts = np.where(missing, 0, counts)
        if self.format:
            present = np.ones(counts.shape, bool) if missing is None else ~missing
            times = np.full(counts.shape, NO_TIME)
            times[present] = self._from_texts(
                [str(count).removesuffix(".0") for count in counts[present].tolist()]
            )
        elif self.unit in DIGIT_UNITS:
            times = _from_digits(counts.astype(np.float64), self.unit)
            present = np.ones(counts.shape, bool) if missing is None else ~missing
            if present.any() and (times[present] == NO_TIME).all():
                example = counts[present][0]
                units = self.decoder.units or self.unit
                raise MisfitError(f"{self.path}: no value fits {units}, such as {example}")
        elif self.unit == "day of year":
            times = _round_times(_from_counts(counts, DAY, -DAY), self._doubt(stored, counts, DAY))
            times = np.where((counts >= 1) & (counts < 367), times, NO_TIME)
        elif self.unit in _DATE_FIELDS:
            most = {"year": 9999, "month": 12, "day of month": 31}[self.unit]
            times = np.where((counts >= 1) & (counts <= np.int64(most)), counts, 0).astype(np.int64)
        else:
            epoch = (self.epoch_ns or 0) if from_epoch else 0
            unit = NANOSECONDS[self.unit]
            times = _from_counts(counts, unit, epoch)
            times = _round_times(times, self._doubt(stored, counts, unit))
        return times if missing is None else np.where(missing, NO_TIME, times)

    def ends(self, stored: NDArray) -> NDArray | None:
        """The least and greatest stored value that is not missing, if the others lie between them.

        They need not where times are rounded, or are not counts.
        """
        if self.decoder is None or not self.is_count:
            return None
        present = self.decoder.native(stored)
        missing = self.decoder.missing(present)
        if missing is not None:
            present = present[~missing]
        if not present.size:
            return None
        ends = np.array([present.min(), present.max()])
        counts = self.decoder.unpack(ends) if self.decoder.is_packed else ends
        return ends if self._doubt(ends, counts, NANOSECONDS[self.unit]) is None else None

    def _doubt(self, stored: NDArray, counts: NDArray, unit: int) -> NDArray[np.float64] | None:
        assert self.decoder
        is_packed, (factor, _, divisor) = self.decoder.is_packed, self.decoder.packing
        if is_packed and self.decoder.array.dtype.kind == "f":
            return _rounding_error(stored, unit * abs(factor / divisor))
        return _rounding_error(counts, unit)

    def _rounded(self, times: NDArray[np.int64]) -> NDArray[np.int64]:
        """Round times that xarray has decoded from floats, as their file's would be."""
        if not isinstance(self.decoded_from, TimeEncoding):
            return times
        units, calendar, dtype = self.decoded_from
        name, epoch = split_units(units)
        with suppress(KeyError, MisfitError):  # xarray reads more spellings than these
            unit = NANOSECONDS[name]
            counts = (times - float(epoch_ns(epoch, calendar))) / unit
            return _round_times(times, _rounding_error(counts.astype(dtype), unit))
        return times

    def _from_objects(self, stored: NDArray) -> NDArray[np.int64]:
        if stored.dtype.kind in "mM":
            return as_nanoseconds(stored)
        items = [text(item) for item in stored.ravel().tolist()]
        return self._from_texts(items).reshape(stored.shape)

    def _from_texts(self, items: Sequence[str]) -> NDArray[np.int64]:
        distinct = [item for item in dict.fromkeys(items) if item]
        parsed = zip(distinct, self._parse(distinct), strict=True)
        times = {item: time for item, time in parsed if time is not None}  # and not, say, N/A
        if not times and any(items):
            example = next(filter(None, items))
            if self.format:
                raise MisfitError(
                    f"{self.path}: no value fits {self.format.text}, such as {example!r}"
                )
            raise MisfitError(
                f"{self.path}: no value is a time such as 2017-06-01T12:00:00Z. "
                f"One is {example!r}. Give its strptime format under input.time"
            )
        return np.array([times.get(item, NO_TIME) for item in items], np.int64)

    def _parse(self, texts: list[str]) -> list[int | None]:
        """Return each text's nanoseconds, or None where it gives no time."""
        if self.format:
            return list(map(self._parse_by_format, texts))
        is_date = self.epoch_ns is not None
        try:
            times = dates.parse_dates(texts) if is_date else [*map(dates.parse_time_of_day, texts)]
        except (dates.AmbiguousDateError, dates.OddDateError) as error:
            keys = as_yaml(self.spec.long_form(self.path, format="%d/%m/%Y %H:%M"))
            raise MisfitError(f"{self.path}: {error}. Give its format, as in `{keys}`") from None
        day = "" if is_date else "1970-01-01T"
        pairs = zip(texts, times, strict=True)
        if any(time is not None and not dates.is_plain_iso(day + each) for each, time in pairs):
            corrections.note(_WERE_MISSING)
        return times

    def _parse_by_format(self, written: str) -> int | None:
        assert self.format
        with suppress(ValueError):
            return self.format.nanoseconds(written)
        time = self.format.leap_second(written)
        if time is not None:
            corrections.note(_WERE_MISSING)
        return time


def as_nanoseconds(stored: NDArray) -> NDArray[np.int64]:
    """Return NumPy's times or durations, with NO_TIME where its own cast would wrap round."""
    nanoseconds = np.dtype(f"{stored.dtype.kind}8[ns]")
    times = stored.astype(nanoseconds)
    is_coarser = np.can_cast(stored.dtype, nanoseconds)
    values = stored if is_coarser else times
    low, high = np.array([-TIME_LIMIT, TIME_LIMIT]).view(nanoseconds).astype(values.dtype)
    return np.where((values > low) & (values <= high), times.view(np.int64), NO_TIME)


def _rounding_error(counts: NDArray, unit: float) -> NDArray[np.float64] | None:
    """How many nanoseconds each count may lie from the time that was meant. None if under 1 µs.

    A float32 was rounded once, on being stored. A float64 has its maker's arithmetic in it too.
    """
    if counts.dtype.kind != "f" or not counts.size:
        return None
    per_spacing = unit * (2.0 if counts.itemsize >= 8 else 0.5)
    with np.errstate(over="ignore", invalid="ignore"):
        if float(np.spacing(max(abs(counts.min()), abs(counts.max())))) * per_spacing < 500:
            return None
        return np.multiply(np.spacing(np.abs(counts)), per_spacing, dtype=np.float64)


def _round_times(times: NDArray[np.int64], error: NDArray[np.float64] | None) -> NDArray[np.int64]:
    """Move each time to a round one, such as a whole hour, if one lies within its error."""
    if error is None:
        return times
    tick = _TICKS[np.searchsorted(_TICKS[:-1], np.where(error < 500, 0, 2 * error))]
    past = times % tick
    change = np.where(2 * past > tick, tick - past, -past)
    # The times have been rounded to microseconds already.
    return np.where((np.abs(change) <= error + 500) & (times != NO_TIME), times + change, times)


def _from_counts(counts: NDArray, unit: int, epoch: int) -> NDArray[np.int64]:
    """Nanoseconds since 1970. NO_TIME for an undeclared fill, or a date that no satellite saw."""
    shift = epoch // unit
    low = max(-TIME_LIMIT // unit - shift, -TIME_LIMIT)
    high = min(TIME_LIMIT // unit - shift, TIME_LIMIT)
    if counts.size and low <= counts.min().item() <= counts.max().item() <= high:
        return _scale_counts(counts, unit, epoch)
    possible = (counts >= np.float64(low)) & (counts <= np.float64(high))
    times = np.full(counts.shape, NO_TIME)
    if possible.any():
        times[possible] = _scale_counts(counts[possible], unit, epoch)
    return times


def _scale_counts(counts: NDArray, unit: int, epoch: int) -> NDArray[np.int64]:
    """Whole units and fractions are scaled apart, since float64 cannot hold the nanoseconds."""
    shift, remainder = divmod(epoch, unit)
    times = counts.astype(np.int64)
    if counts.dtype.kind == "f":
        tick = 1000 if unit > 1000 else 1
        remainder = remainder + np.rint((counts - times) * (unit // tick)).astype(np.int64) * tick
    # An epoch may be too far away for int64, though the times that count from it are not.
    times += shift // 2
    times += shift - shift // 2
    times *= unit
    times += remainder
    return times


def _from_digits(digits: NDArray[np.float64], unit: str) -> NDArray[np.int64]:
    """Dates and times of day that are written as decimal digits, such as 20160625."""
    if unit == "hhmm":
        return _from_digits(np.where(digits % 1 == 0, digits * 100, -1), "hhmmss")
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
            f"input.time: {first.path} is a duration. List it after the time that it "
            f"counts from, or write {first.with_epoch(first.unit or 'seconds')}"
        )
    of_day = [clock for clock in clocks if clock.spec.of_day]
    if of_day[1:] or any(clock.epoch_ns is not None for clock in of_day):
        raise MisfitError("input.time: of_day is for one part, which must be a time of day")
    for clock in others:
        if clock.is_written_date or (clock.epoch_ns is not None and first.is_written_date):
            raise MisfitError(
                f"input.time: {first.path} and {clock.path} are both dates, "
                "which cannot be added. Give one the units of a duration, or leave it out"
            )


def decode_parts(clocks: Sequence[Clock], stored: Sequence[NDArray]) -> NDArray[np.int64]:
    """Nanoseconds since 1970, from the stored values of parts that passed `check_parts`."""
    parts, fields = [], {}
    of_day = None
    for clock, values in zip(clocks, stored, strict=True):
        decoded = clock.decode(values, from_epoch=clock is clocks[0])
        if clock.unit in _DATE_FIELDS[:3]:
            fields[clock.unit] = np.maximum(decoded, 0)
        elif clock.spec.of_day:
            of_day = decoded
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
    total = add_times(parts)
    if any(clock.spec.leap_seconds for clock in clocks):
        total = without_leap_seconds(total, clocks[0].epoch_ns or 0)
    return total if of_day is None else _at_time_of_day(total, of_day)


def _at_time_of_day(start: NDArray[np.int64], of_day: NDArray[np.int64]) -> NDArray[np.int64]:
    past_midnight = start % DAY
    is_next_day = of_day < past_midnight - 3600 * SECOND
    return add_times([start, -past_midnight, of_day, is_next_day * DAY])


def add_times(parts: Sequence[NDArray[np.int64]]) -> NDArray[np.int64]:
    """The sum of arrays that broadcast, missing wherever a part is or the sum is out of range."""
    total = parts[0]
    for part in parts[1:]:
        is_possible = np.abs(np.add(total, part, dtype=np.float64)) <= TIME_LIMIT
        is_known = (total != NO_TIME) & (part != NO_TIME)
        total = np.where(is_possible & is_known, np.add(total, part), NO_TIME)
    return total
