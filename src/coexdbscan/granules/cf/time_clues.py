"""What names and values tell of a time that has no units."""

import re
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from coexdbscan.granules.cf.decoding import decoded
from coexdbscan.granules.formats.granule_file import Array, GranuleFile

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
