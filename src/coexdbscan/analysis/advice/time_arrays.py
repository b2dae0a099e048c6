"""The ways in which an array might hold a date, or a duration to add to one."""

import math
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.analysis.advice.ranking import words
from coexdbscan.analysis.advice.readings import whole_path
from coexdbscan.analysis.advice.spellings import spellings, written_clock, written_date
from coexdbscan.analysis.advice.stated_dates import OTHER_EVENT, Part, Stated
from coexdbscan.granules.cf.epochs import epoch_ns
from coexdbscan.granules.cf.leap_seconds import denies_leap_seconds
from coexdbscan.granules.cf.texts import as_strings, holds_text
from coexdbscan.granules.cf.time_clues import first_block, first_values, time_of_day_units
from coexdbscan.granules.cf.times import DIGIT_UNITS, has_epoch, split_units
from coexdbscan.granules.formats.granule_file import Array, GranuleFile, text, units_of
from coexdbscan.granules.layout import Layout
from coexdbscan.granules.misfits import MisfitError
from coexdbscan.job.input import TIME_FIELDS, Variable
from coexdbscan.job.quantities import DAY, NANOSECONDS, SECOND

_TIMELY = re.compile(
    r"\w*time\w*|date\w*|\w*date|t|utc?|tai\d*|gps|m?jd\w*|julian|hours?"
    r"|(days?|ms|m?sec(ond)?s?)(cnt|count)?"
)
_NOT_A_TIME = re.compile(
    r"(?i)bnds|bounds|flag|qual|error|integration|exposure|duration|_from_(?!ref)|index|idx|zone"
)
_DESCRIPTIONS = ("long_name", "description", "title", "comment", "standard_name", "format")
_UNITS = ("seconds", "days", "milliseconds", "microseconds", "nanoseconds", "hours", "minutes")
_MOST_ARRAYS = 12
# A later epoch may be this granule's own, and wrong for the next.
_LEAST_AGE = 200 * DAY
_JULIAN_DAY_OF_MJD = 2_400_000.5


class _Epoch(NamedTuple):
    """`date` is in UTC. `named` matches the words by which files refer to it."""

    date: str
    leap_seconds: bool = False
    named: str = "(?!)"

    @property
    def time(self) -> int:
        return epoch_ns(self.date, "standard")


_TAI93 = _Epoch("1993-01-01", True, r"tai ?(19)?93")
_GPS = _Epoch("1980-01-06", True, r"\bgps (seconds|time|epoch)")
_TAI2000 = _Epoch("1999-12-31 23:59:28", True)
_MJD = _Epoch("1858-11-17", named=r"\bmjd\b(?! 2000)|modified julian")
_KNOWN_EPOCHS = (
    _TAI93,
    _GPS,
    _Epoch("1970-01-01", named=r"unix|posix"),
    _Epoch("2000-01-01", named=r"mjd ?2000"),
    _Epoch("2000-01-01 11:58:55.816", True, r"\bj2000"),
    _Epoch("1958-01-01", True, r"tai ?(19)?58|\biet\b"),
    _MJD,
)


class Proposal(NamedTuple):
    """`why` explains a guess. One that is not `sure` needs another date to confirm it."""

    parts: list[Part]
    why: str = ""
    sure: bool = True


def timely_arrays(layout: Layout) -> list["TimeArray"]:
    """Those whose names or units speak of time: the nearest to the positions, then the largest."""
    lon = layout.lon.view.array
    lengths = {1, *layout.grid.shape, *lon.shape}
    found = []
    for array in filter(None, map(layout.file.array, layout.file.paths())):
        name = posixpath.basename(array.path)
        is_timely = has_epoch(array) or any(map(_TIMELY.fullmatch, words(name)))
        is_other = OTHER_EVENT.search(name) or _NOT_A_TIME.search(name)
        if is_timely and not is_other and set(array.shape[:1]) <= lengths and all(array.shape):
            found.append(array)

    def rank(array: Array) -> tuple[object, ...]:
        groups = posixpath.commonpath([posixpath.dirname(each.path) for each in (array, lon)])
        return math.prod(array.shape) == 1, -len(groups), len(array.path), array.path

    return [TimeArray(layout, array) for array in sorted(found, key=rank)[:_MOST_ARRAYS]]


class TimeArray:
    """Proposes from metadata and the first values. Only a trial tells whether a proposal fits."""

    def __init__(self, layout: Layout, array: Array) -> None:
        self.file: GranuleFile = layout.file
        self.array, lon = array, layout.lon.view
        # Positions may be the middle of three, and the time then is too.
        subscripts = lon.spec.path.removeprefix(lon.spec.name) * (array.shape == lon.array.shape)
        self.path = array.path + subscripts if subscripts else whole_path(array.path)
        self.name = " ".join(words(posixpath.basename(array.path)))
        said = [text(array.attrs[key]) for key in array.attrs if key.lower() in _DESCRIPTIONS]
        self.about = " ".join([units_of(array), posixpath.basename(array.path), *said])
        self.said = self.about.lower().replace("_", " ")

    @cached_property
    def values(self) -> NDArray[np.float64]:
        with suppress(MisfitError):
            if self.array.dtype.kind in "iuf":
                return first_values(self.file, self.array)
        return np.empty(0)

    @cached_property
    def example(self) -> str:
        """One of its texts."""
        if not holds_text(self.array):
            return ""
        strings = as_strings(self.file, self.array, Variable(path=self.path))
        texts = map(text, first_block(strings).ravel().tolist())
        return next((each for each in texts if re.search(r"[1-9]", each)), "")

    def _part(self, **keys: object) -> list[Part]:
        return [{"path": self.path, **keys}]

    def _declared_unit(self) -> str:
        """From its units, or else from the first word for a unit in its name or description."""
        first = next(iter(words(units_of(self.array))), "")
        said = (word for word in words(self.about) if word.endswith("s") and len(word) > 3)
        unit = next((word for word in (first, *said) if word in NANOSECONDS), "")
        return next((each for each in _UNITS if NANOSECONDS[each] == NANOSECONDS.get(unit)), "")

    def _declared_digits(self) -> str:
        return next((units for units in DIGIT_UNITS if re.search(rf"\b{units}\b", self.said)), "")

    def dates(self, stated: Sequence[Stated]) -> Iterator[Proposal]:
        """The likeliest first."""
        if has_epoch(self.array):
            yield self.as_declared()
        written = written_date(self.example)
        if written:
            yield Proposal(self._part(**written.keys))
        if self.values.size:
            yield from self._digits()
            yield from self._counts(stated)

    def as_declared(self) -> Proposal:
        """In its own units, which may differ between granules."""
        unit, date = split_units(units_of(self.array))
        with suppress(MisfitError):
            declared = _Epoch(date)
            epoch = self._on_its_clock(declared) if NANOSECONDS.get(unit, DAY) <= SECOND else None
            if epoch and epoch.leap_seconds:
                keys = (
                    {} if epoch.time == declared.time else {"units": f"{unit} since {epoch.date}"}
                )
                return Proposal(self._part(**keys, leap_seconds=True))
        return Proposal(self._part())

    def _on_its_clock(self, epoch: _Epoch) -> _Epoch:
        is_atomic = bool(re.search(r"\b(tai\d*|gps|atomic)\b", self.said))
        if denies_leap_seconds(self.said):
            return epoch
        if re.search(r"\btai\b", self.said) and epoch.time == _Epoch("2000-01-01").time:
            return _TAI2000
        is_usual = epoch.time in (_TAI93.time, _GPS.time) and not re.search(r"\butc\b", self.name)
        return epoch._replace(leap_seconds=is_atomic or is_usual)

    def _digits(self) -> Iterator[Proposal]:
        """Dates such as 20160625, and rows such as 2016, 6, 25, 0, 14, 52."""
        if len(self.array.shape) > 1 and 6 <= self.array.shape[-1] <= 8:
            keys = [key for key in TIME_FIELDS if key != "day_of_year"][: self.array.shape[-1]]
            rows: list[Part] = [
                {"path": f"{self.array.path}[..., {column}]", "units": TIME_FIELDS[key]}
                for column, key in enumerate(keys)
            ]
            if 1950 < self.values[0] < 2100:
                yield Proposal(rows, "its columns look like the year, the month and so on")
        written = written_date(str(self.values.max()).removesuffix(".0"))
        if written and not has_epoch(self.array):
            form = written.keys.get("format", "%Y%m%d")
            units = next((units for units, same in DIGIT_UNITS.items() if same == form), "")
            part = self._part(units=units) if units else self._part(format=form)
            is_sure = "yyyy" in self.said or "date" in self.name
            yield Proposal(part, "its digits spell a date", is_sure)

    def _counts(self, stated: Sequence[Stated]) -> Iterator[Proposal]:
        declared = self._declared_unit()
        middle = float(np.median(self.values[self.values > 0])) if self.values.any() else 0
        for unit in [declared] if declared else _UNITS:
            offset = -_JULIAN_DAY_OF_MJD if unit == "days" and middle > _JULIAN_DAY_OF_MJD else 0
            age = (middle + offset) * NANOSECONDS[unit]
            if not _LEAST_AGE < age < 2200 * 366 * DAY:
                continue
            for epoch, why, is_sure in self._epochs(age, stated):
                time = epoch.time + age
                is_near = any(d.start - DAY <= time <= d.latest + DAY for d in stated)
                if (is_sure or is_near) and (epoch == _MJD or not offset):
                    keys: Part = {"units": f"{unit} since {epoch.date}"}
                    keys |= {"offset": offset} if offset else {}
                    if epoch.leap_seconds and NANOSECONDS[unit] <= SECOND:
                        keys["leap_seconds"] = True
                    yield Proposal(self._part(**keys), why, is_sure)

    def _epochs(self, age: float, stated: Sequence[Stated]) -> Iterator[tuple[_Epoch, str, bool]]:
        """Each with the reason for it, and whether that is enough."""
        described = _described_epoch(self.about)
        if described:
            yield self._on_its_clock(described), "its description gives the epoch", True
        for epoch in _KNOWN_EPOCHS:
            if re.search(epoch.named, self.said):
                yield epoch, "its description names the epoch", True
        guessed = list(_KNOWN_EPOCHS)
        for date in stated[:1]:
            year = 1970 + round((date.start - age) / (365.2425 * DAY))
            guessed += [self._on_its_clock(_Epoch(f"{year}-01-01"))] if year >= 1600 else []
        for epoch in guessed:
            yield epoch, "the file gives no epoch, and this one fits its dates", False

    def durations(self, after_clock: bool) -> Iterator[Part]:
        """As an offset or a time of day. `after_clock` says that the date has a time of its own."""
        is_of_day = re.search(r"(of|in) ?(the )?day|midnight|\butc?\b", self.said)
        for part in self._durations():
            is_clock = holds_text(self.array) or part.get("units") in DIGIT_UNITS
            variants = [part | {"of_day": True}, part] if after_clock else [part]
            yield from variants if is_of_day or is_clock else reversed(variants)

    def _durations(self) -> Iterator[Part]:
        clock = written_clock(self.example)
        if clock or self.array.dtype.kind == "m":
            yield from self._part(**(clock.keys if clock else {}))
        if not self.values.size:
            return
        declared = self._declared_digits() or self._declared_unit()
        for units in [declared] if declared else time_of_day_units(self.values):
            is_own = NANOSECONDS.get(units_of(self.array).lower(), 0) == NANOSECONDS.get(units)
            if not units.startswith("y"):
                yield from self._part() if is_own else self._part(units=units)


def _described_epoch(about: str) -> _Epoch | None:
    """The date in words such as "seconds since Jan 1 00:00 2018" or "days_since_01-01-2000"."""
    match = re.search(r"(?i)(?:since|from|after|relative to)[ _](.{4,50})", about)
    if not match:
        return None
    year = re.search(r"(?<!\d)(1[6-9]|20)\d\d(?!\d)", match[1])
    if year and re.search(
        r"(?i)jan\w*\.? 0?1(st)?\b|\b0?1(st)? jan|(?<!\d)0?1[-/.]0?1\b", match[1]
    ):
        is_noon = re.search(r"(?i)noon|(?<![\d:])12:00(?!.{0,4}a\.?m)", match[1])
        is_j2000 = "j2000" in about.lower()
        return None if is_j2000 else _Epoch(f"{year[0]}-01-01" + " 12:00" * bool(is_noon))
    for found in spellings(match[1])[:1]:
        date = str(np.datetime64(found.time, "ns").astype("M8[s]"))
        return _Epoch(date.removesuffix("T00:00:00"))
    return None
