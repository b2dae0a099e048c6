"""Read the epoch in units such as `hours since 2010-03-01 06:00`, whole or not at all.

The grammar is that of UDUNITS, without the forms that it reads in a way nobody could mean.
"""

import re
from datetime import date
from decimal import Decimal
from functools import lru_cache

from coexdbscan.granules.misfits import MisfitError
from coexdbscan.job.quantities import DAY, SECOND

_DATE = r"(\d{1,4})-(\d\d?)(?:-(\d\d?))?|(\d{4})(?:(\d\d)(\d\d))?"
_CLOCK = r"(\d\d?)(?::(\d\d?)(?::(\d\d?(?:\.\d*)?))?)?|(\d\d)(\d\d)(\d\d(?:\.\d*)?)?"
_ZONE = r"(\d\d?)(?::(\d\d?))?|(\d\d?)(\d\d)"
_EPOCH = re.compile(
    rf"(?P<date>{_DATE})"
    rf"(?:(?:T|\s+)(?P<clock>{_CLOCK}))?"
    rf"(?:(?P<sign>\s*[-+]|\s+)(?P<zone>{_ZONE}))?"
    r"(?:\s*(?P<utc>Z|UTC|GMT))?",
    re.IGNORECASE | re.ASCII,
)
_LAST_JULIAN, _FIRST_GREGORIAN = (1582, 10, 4), (1582, 10, 15)
_DAYS_IN_400_YEARS = 146_097


@lru_cache(maxsize=1024)
def epoch_ns(epoch: str, calendar: str) -> int:
    """Nanoseconds from 1970 to the epoch, which may be beyond the range of int64."""
    parts = _EPOCH.fullmatch(epoch.strip())
    if not parts:
        raise MisfitError("the epoch is not year-month-day, with or without a time and a zone")
    year, month, day = map(int, _fields(_DATE, parts["date"], 1, 3))
    hour, minute, second = _fields(_CLOCK, parts["clock"], 0, 3)
    if hour >= 24 or minute >= 60 or second >= 61:
        raise MisfitError(f"{parts['clock']} is not a time of day")
    seconds = hour * 3600 + minute * 60 + second - _zone_seconds(parts)
    return _days(year, month, day, calendar) * DAY + round(seconds * SECOND)


def _fields(pattern: str, text: str | None, default: int, count: int) -> list[Decimal]:
    """The numbers in a date, a time or a zone, with the default for those that are left out."""
    match = re.fullmatch(pattern, text or "")
    given = [Decimal(group) for group in match.groups() if group] if match else []
    return given + [Decimal(default)] * (count - len(given))


def _zone_seconds(parts: re.Match[str]) -> Decimal:
    hours, minutes = _fields(_ZONE, parts["zone"], 0, 2)
    if hours > 14 or minutes >= 60:
        raise MisfitError(f"{parts['zone']} is not a time zone")
    seconds = hours * 3600 + minutes * 60
    if seconds and not parts["clock"]:  # UDUNITS would take the zone for the time
        raise MisfitError("a time zone must follow a time of day")
    if seconds and parts["utc"]:
        raise MisfitError("the epoch has two time zones")
    return -seconds if "-" in (parts["sign"] or "") else seconds


def _days(year: int, month: int, day: int, calendar: str) -> int:
    """Days from 1970. The standard calendar is Julian until 1582, and has no year 0."""
    is_julian = calendar != "proleptic_gregorian" and (year, month, day) < _FIRST_GREGORIAN
    problem = f"the calendar has no day {day} in month {month} of the year {year}"
    if is_julian and (year == 0 or (year, month, day) > _LAST_JULIAN):
        raise MisfitError(problem)
    cycles, rest = divmod(year, 400)
    try:
        days = (date(2000 + rest, month, day) - date(1970, 1, 1)).days
    except ValueError:
        raise MisfitError(problem) from None
    days += (cycles - 5) * _DAYS_IN_400_YEARS
    centuries = (year - (month < 3)) // 100
    return days + (centuries - centuries // 4 - 2 if is_julian else 0)
