"""Distances and durations as people write them. Bad text raises ValueError."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from decimal import Decimal

NO_TIME = -(2**63)  # in int64 nanoseconds, as NumPy stores NaT
SECOND = 10**9
DAY = 86_400 * SECOND
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# Nanoseconds in 64 bits reach the years 1678 to 2262. This leaves room for a window's length.
TIME_LIMIT = 9 * 10**18

NANOSECONDS = {
    spelling: length
    for length, spellings in {
        1: "ns nanosecond nanoseconds",
        10**3: "us microsecond microseconds",
        10**6: "ms msec msecs millisec millisecond milliseconds",
        SECOND: "s sec secs second seconds",
        60 * SECOND: "min mins minute minutes",
        3600 * SECOND: "h hr hrs hour hours",
        DAY: "d day days",
        7 * DAY: "week weeks",
    }.items()
    for spelling in spellings.split()
}
_METRES = {
    prefix + name: length
    for prefix, length in (("", 1), ("kilo", 1000))
    for name in ("metre", "metres", "meter", "meters")
} | {"m": 1, "km": 1000}
_QUANTITY = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,2})?)\s*([a-z]+)")


def _quantity(value: object, units: Mapping[str, int], wanted: str) -> Decimal:
    match = _QUANTITY.fullmatch(str(value).strip().lower())
    if not match or match[2] not in units:
        raise ValueError(f"{value!r} is not {wanted}")
    if Decimal(match[1]) <= 0:
        raise ValueError(f"must be above 0, not {value}")
    return Decimal(match[1]) * units[match[2]]


def distance_km(value: object) -> float:
    """A positive distance such as `556 km` or `300 m`."""
    wanted = "a distance with its unit, m or km, such as '25 km' or '1.5 km'"
    return float(_quantity(value, _METRES, wanted) / 1000)


def duration_ns(value: object) -> int:
    """A positive duration such as `90 min` or `12h`."""
    if isinstance(value, timedelta):
        value = f"{value.total_seconds()} s"
    wanted = "a duration with its unit, s, min, h or d, such as '90 min'"
    length = round(_quantity(value, NANOSECONDS, wanted))
    if not 1 <= length <= 36_525 * DAY:
        raise ValueError(f"{value} is not between a nanosecond and 100 years")
    return length


def duration_text(length_ns: int) -> str:
    """The inverse of `duration_ns`, in the largest unit that divides the length."""
    unit = next(u for u in ("d", "h", "min", "s", "ms", "ns") if length_ns % NANOSECONDS[u] == 0)
    return f"{length_ns // NANOSECONDS[unit]}{unit}"


def instant_ns(moment: datetime) -> int:
    """Nanoseconds since 1970."""
    return (moment - EPOCH) // timedelta(microseconds=1) * 1000
