"""The one parser of dates and times of day that are written as text, with no format given.

It reads ISO 8601, and what people and spreadsheets write, such as `13 Feb 2024 10:00 UTC` or
`2/13/2024 10:00 PM`. A time is in UTC unless it gives a zone. The order of day and month is never
guessed: in a column, one order must fit every value. Results are nanoseconds since 1970, and bad
text raises ValueError.
"""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime, timedelta

from coexdbscan.job.quantities import DAY, EPOCH, SECOND, TIME_LIMIT, instant_ns

ORDERS = ("dmy", "mdy", "ymd")

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_UTC = r"\s*(z|utc?|gmt|\(utc\))?"
_CLOCK = (
    r"(?P<hour>\d\d?):(?P<minute>[0-5]?\d)(:(?P<second>[0-5]?\d|60)([.,](?P<fraction>\d+))?)?"
    rf"\s*(?P<half>[ap]m)?{_UTC}\s*(?P<zone>[-+][01]\d(:?[0-5]\d)?)?"
)
_FIELD = rf"\d{{1,4}}|(?:{'|'.join(_MONTHS)})[a-z]*"
_TIME_OF_DAY = re.compile(_CLOCK, re.IGNORECASE)
_DATE = re.compile(
    rf"((mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?P<a>{_FIELD})(st|nd|rd|th)?(?P<mark>[-/. ]) ?"
    rf"(?P<b>{_FIELD})(st|nd|rd|th)?[-/., ] ?(?P<c>\d{{4}}|\d\d?)((t|_|,?\s+){_CLOCK})?{_UTC}",
    re.IGNORECASE,
)
_YEAR_AND_MONTH = re.compile(r"\d{4}-\d\d")
_BELOW_MICROSECONDS = re.compile(r"[.,]\d{6}(\d{1,3})")
_SIXTIETH_SECOND = re.compile(r"(?<=[T ]\d{4})60")


class AmbiguousDateError(ValueError):
    """A text gives another date in each of the `orders` that fit its column."""

    def __init__(self, text: str, orders: Sequence[str]) -> None:
        super().__init__(text, orders)
        self.text, self.orders = text, orders

    def __str__(self) -> str:
        return f"{self.text!r} can be read as more than one date"


class OddDateError(ValueError):
    """A text is a date, but not in the order of day and month that its column has."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.text = text

    def __str__(self) -> str:
        return f"{self.text!r} does not have the order of day and month that the other dates have"


class DateColumn:
    """Reads a column of dates, whole or in pieces. `order` is that of a date like 01/02/2024.

    Without `order`, each value narrows the `orders` that are possible. Once all values are read,
    `settled_order` tells which is meant.
    """

    def __init__(self, order: str | None = None) -> None:
        self.orders = [order] if order else list(ORDERS)
        self._is_given = order is not None
        self._disputed: dict[tuple[str, str], str] = {}  # a text on which two orders disagree

    def read(self, texts: Iterable[str]) -> dict[str, list[int | None]]:
        """Return the times in each order that is still possible. None stands for no date.

        That includes dates outside the years 1685 to 2255. Raises OddDateError.
        """
        rows = list(map(self._read_one, texts))
        return {
            order: [row.get(order) if isinstance(row, dict) else row for row in rows]
            for order in self.orders
        }

    def _read_one(self, text: str) -> int | dict[str, int] | None:
        """Return a text's time, or its times by order if that matters."""
        time = _from_iso(text)
        if time is not None:
            return time if abs(time) <= TIME_LIMIT else None
        readings = _readings(text, self.orders[0] if self._is_given else None)
        times = {order: time for order, time in readings.items() if abs(time) <= TIME_LIMIT}
        if not times:
            return None
        self.orders = [order for order in self.orders if order in times]
        if not self.orders:
            raise OddDateError(text)
        for first in self.orders:
            for second in self.orders:
                if times[first] != times[second]:
                    self._disputed.setdefault((first, second), text)
        return times

    def settled_order(self) -> str:
        """Return an order that reads every value as meant. Raises AmbiguousDateError."""
        for pair, text in self._disputed.items():
            if set(pair) <= set(self.orders):
                raise AmbiguousDateError(text, self.orders)
        return self.orders[0]


def parse_dates(texts: Iterable[str]) -> list[int | None]:
    """Return the times of a whole column, as `DateColumn` reads them."""
    column = DateColumn()
    return column.read(texts)[column.settled_order()]


def parse_date(text: str) -> int:
    """Return the time of one date, in any year."""
    time = _from_iso(text)
    if time is not None:
        return time
    times = set(_readings(text, None).values())
    if len(times) != 1:
        raise ValueError(f"{text!r} is not a date such as 2017-06-01 or 2017-06-01T12:00:00Z")
    return times.pop()


def instant(value: object) -> datetime:
    """Return a date or its text as a time in UTC, between the years 1685 and 2255."""
    text = value.isoformat() if isinstance(value, date) else str(value)
    time = parse_date(text)
    if abs(time) > TIME_LIMIT:
        raise ValueError(f"{text} is not between the years 1685 and 2255")
    return EPOCH + timedelta(microseconds=time // 1000)


def parse_time_of_day(text: str) -> int | None:
    """Return the nanoseconds from midnight in UTC. None if the text is no time of day."""
    match = _TIME_OF_DAY.fullmatch(text.strip())
    return _since_midnight(match) if match else _from_iso(f"1970-01-01T{text.strip()}")


def starts_with_date(text: str) -> bool:
    return bool(_DATE.match(text))


def starts_with_time_of_day(text: str) -> bool:
    return bool(_TIME_OF_DAY.match(text))


def is_plain_iso(text: str) -> bool:
    """Whether a text is ISO 8601 with no leap second."""
    return _iso_datetime(text) is not None


def in_sixtieth_second(minute: int, fraction: int = 0) -> int:
    """Return the time that is written as second 60 of the minute that starts at `minute`.

    At the end of a day in UTC it is a leap second, and becomes the day's last microsecond, so that
    order is kept. Anywhere else it comes of rounding, and belongs to the next minute.
    """
    end = minute + 60 * SECOND
    return end + fraction if end % DAY else end - 1000


def _iso_datetime(text: str) -> datetime | None:
    text = text.strip().removesuffix("UTC").strip()
    if len(text) > 8 and text[:9].isdigit():  # Python would take the ninth digit for a `T`
        return None
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        return None


def _from_iso(text: str) -> int | None:
    moment = _iso_datetime(text)
    if moment is not None:
        rest = _BELOW_MICROSECONDS.search(text)
        time = instant_ns(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
        return time + (int(rest[1].ljust(3, "0")) if rest else 0)
    if _YEAR_AND_MONTH.fullmatch(text):
        return _from_iso(f"{text}-01")
    if _SIXTIETH_SECOND.search(text):  # as in 20161231T235960Z
        earlier = _from_iso(_SIXTIETH_SECOND.sub("00", text))
        if earlier is not None:
            return in_sixtieth_second(earlier - earlier % SECOND, earlier % SECOND)
    return None


def _readings(text: str, given: str | None) -> dict[str, int]:
    """Return a text's time in each order of day and month that fits it, or in the `given` one."""
    match = _DATE.fullmatch(text.strip())
    clock = _since_midnight(match) if match and match["hour"] else 0
    if match is None or clock is None:
        return {}
    days = {order: _day(match, order, bool(given)) for order in ([given] if given else ORDERS)}
    return {order: day * DAY + clock for order, day in days.items() if day is not None}


def _day(match: re.Match[str], order: str, is_given: bool) -> int | None:
    """Return the days since 1970. `order` decides only what the spelling leaves open."""
    a, b, c = match["a"], match["b"], match["c"]
    if a.isalpha():
        order = "mdy"
    elif len(a) == 4:
        order = "ymd"
    elif len(c) == 4 and (b.isalpha() or (match["mark"] == "." and not is_given)):
        order = "dmy"
    fields = dict(zip(order, (a, b, c), strict=True))
    month = _MONTHS.index(fields["m"][:3].lower()) + 1 if fields["m"].isalpha() else fields["m"]
    try:
        year = int(fields["y"])
        if len(fields["y"]) == 2:
            year += 1900 if year >= 69 else 2000  # as POSIX has it
        return (date(year, int(month), int(fields["d"])) - EPOCH.date()).days
    except ValueError:
        return None


def _since_midnight(match: re.Match[str]) -> int | None:
    """Return the nanoseconds from midnight in UTC. None for an hour that no day has."""
    hour = int(match["hour"])
    if hour > (12 if match["half"] else 24):
        return None
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"].lower() == "pm")
    minutes = hour * 60 + int(match["minute"])
    if match["zone"]:
        digits = match["zone"][1:].replace(":", "").ljust(4, "0")
        ahead = int(digits[:2]) * 60 + int(digits[2:])
        minutes -= ahead if match["zone"][0] == "+" else -ahead
    second = int(match["second"] or 0)
    fraction = int((match["fraction"] or "")[:9].ljust(9, "0"))
    if second == 60:
        return in_sixtieth_second(minutes * 60 * SECOND, fraction)
    return (minutes * 60 + second) * SECOND + fraction
