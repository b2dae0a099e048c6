"""What names and values tell of a time that has no units."""

import re
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from coexdbscan.granules import corrections
from coexdbscan.granules.cf.decoding import decoded
from coexdbscan.granules.formats.granule_file import HEADING, Array, GranuleFile, text, units_of
from coexdbscan.granules.misfits import MendableError
from coexdbscan.job.hints import as_lines

_MOST_VALUES = 2**16
_YEAR = re.compile(r"(.*)(?:years?|yr|yyyy)([^/]*)")
_FIELD_NAMES = {
    "month": "month months mon",
    "day": "dayofmonth dom day days",
    "day_of_year": "dayofyear doy jday julianday day",
    "hour": "hour hours hr hourofday",
    "minute": "minute minutes min",
    "second": "second seconds sec secondofday secondsofday secondsinday sod",
    "millisecond": "millisecond milliseconds msec millisecondofday",
}
# The headings of columns that divide a day, without what they share with that of the date.
_CLOCK_HEADINGS = {"hours": r"hour|hr|hh", "minutes": r"minute|min", "seconds": r"second|sec"}
_HHMM_HEADING = re.compile(r"acq ?time|.*\bhhmm")  # the former is that of NASA's FIRMS
_ABOUT_TIME = re.compile(r"time|zeit|hour|hora|heure|clock|hhmm|utc|gmt")


def calendar_fields(paths: Iterable[str]) -> Iterator[dict[str, str]]:
    """Each set of paths that differ as scan_year does from scan_day, under the keys of a job."""
    plain = {re.sub(r"[_ ]", "", path.lower()): path for path in paths}
    for year in filter(None, map(_YEAR.fullmatch, plain)):
        fields = {"year": plain[year[0]]}
        for key, spellings in _FIELD_NAMES.items():
            names = (year[1] + spelling + year[2] for spelling in spellings.split())
            found = next(filter(None, map(plain.get, names)), "")
            # Seconds of the day would count the hours again.
            if found and not ("hour" in fields and re.search(r"(?i)day$|sod$", found)):
                fields[key] = found
        unwanted = ["day_of_year"] if {"month", "day"} <= fields.keys() else ["month", "day"]
        fields = {key: path for key, path in fields.items() if key not in unwanted}
        if fields.keys() & {"day", "day_of_year"}:
            yield fields


def first_block(array: Array) -> NDArray:
    """The stored values of an array's first rows."""
    key, room = [], _MOST_VALUES
    for length in reversed(array.shape):
        key.append(slice(0, min(length, room), 1))
        room = max(1, room // max(1, length))
    return array.read(tuple(reversed(key)))


def first_values(file: GranuleFile, array: Array) -> NDArray[np.float64]:
    """The numbers in an array's first rows, but for those that are missing or negative."""
    values = decoded(file, array, first_block(array).ravel())
    return values[np.isfinite(values) & (values >= 0)]


def time_of_day_units(values: NDArray[np.float64]) -> list[str]:
    """The units in which all the values are times of day, likeliest first."""
    most = values.max(initial=0)
    is_whole = bool((values % 1 == 0).all())
    is_sexagesimal = is_whole and bool((values % 100 < 60).all())
    possible = {
        "hhmm": is_sexagesimal and most <= 2400,
        "hhmmss": is_sexagesimal and most <= 240_000 and (values // 100 % 100 < 60).all(),
        "hours": most <= 24,
        "seconds": most <= 86_401,
        "milliseconds": 86_401 < most <= 86_401_000,
    }
    return [units for units, fits in possible.items() if fits]


def _words(heading: str) -> str:
    """Return a heading's words in lower case, less a zone: `Hour (UTC)` gives `hour`."""
    words = re.findall(r"[a-z0-9]+", heading.lower())
    return " ".join(word for word in words if word not in ("utc", "gmt"))


def units_in_heading(file: GranuleFile, column: Array) -> str:
    """Return the units of a table's time of day, if its heading names them. Otherwise ""."""
    heading = _words(text(column.attrs.get(HEADING)))
    if _HHMM_HEADING.fullmatch(heading):
        return "hhmm" if "hhmm" in time_of_day_units(first_values(file, column)) else ""
    for units, pattern in _CLOCK_HEADINGS.items():
        if re.fullmatch(pattern, heading.rpartition(" ")[2]):
            most = first_values(file, column).max(initial=0)
            return units if most <= (24 if units == "hours" else 60) else ""
    return ""


def clock_columns(file: GranuleFile, date: Array) -> list[Array]:
    """Return the columns of hours, minutes and seconds that go with a table's column of days.

    Raises MendableError if the time of day seems to be in a column of some other kind.
    """
    if HEADING not in date.attrs or date.dtype.kind != "M":
        return []
    names = {_words(name): name for name in file.names("") if name != date.path}
    prefix = re.escape(_words(date.path).rpartition(" ")[0])
    columns = []
    for units, pattern in _CLOCK_HEADINGS.items():
        found = [names[words] for words in names if re.fullmatch(f"({prefix} )?({pattern})", words)]
        column = file.array(found[0]) if len(found) == 1 else None
        if column is None or column.dtype.kind not in "iuf" or not _holds_only_days(date):
            break
        is_minimum = _words(column.path) == "min" and "max" in names
        if is_minimum or units_in_heading(file, column) != units:
            break
        columns.append(column)
    if columns:
        corrections.note("the hour beside a table's date")
    else:
        _refuse_day_alone(file, date)
    return columns


def _holds_only_days(date: Array) -> bool:
    times = first_block(date)
    times = times[~np.isnat(times)]
    return bool((times == times.astype("M8[D]")).all())


def _refuse_day_alone(file: GranuleFile, date: Array) -> None:
    partner = date.path.lower().replace("date", "time")
    for name in file.names(""):
        clock = file.array(name) if name != date.path and _ABOUT_TIME.search(name.lower()) else None
        if clock is None or clock.dtype.kind == "M":
            continue
        is_bare = clock.dtype.kind in "iuf" and not units_of(clock)
        is_clock = clock.dtype.kind == "m" or (
            is_bare and re.fullmatch(r"(time|hour|hhmm|hhmmss| )*", _words(name))
        )
        if name.lower() == partner or (is_clock and _holds_only_days(date)):
            needs_units = is_bare and not units_in_heading(file, clock)
            units = time_of_day_units(first_values(file, clock)) if needs_units else []
            fix = {"time": [date.path, {"path": name, "units": units[0]} if units else name]}
            raise MendableError(
                f"{date.path} may be only the day. If {name} is the time of day, "
                f"set {as_lines(fix)} under input",
                fix,
            )
