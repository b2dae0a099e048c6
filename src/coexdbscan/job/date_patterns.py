"""Find a date in a granule's name, by a pattern such as `%Y%m%dT%H%M%S`."""

import re
from datetime import date
from functools import lru_cache

from coexdbscan.job.quantities import DAY, SECOND

_FIELDS = {
    "Y": r"(?:1[7-9]|2[01])\d\d",
    "y": r"\d\d",
    "m": r"0[1-9]|1[0-2]",
    "d": r"0[1-9]|[12]\d|3[01]",
    "j": r"00[1-9]|0[1-9]\d|[12]\d\d|3[0-5]\d|36[0-6]",
    "H": r"[01]\d|2[0-3]",
    "M": r"[0-5]\d",
    "S": r"[0-5]\d|60",
}
_CLOCK = {"H": 3600 * SECOND, "M": 60 * SECOND, "S": SECOND}
# The fields that can make up a date, with the longest that it can last.
_DATES = {"Y": 366 * DAY, "Ym": 31 * DAY, "Ymd": DAY, "Yj": DAY, "Ymdj": DAY}
_EPOCH_DAY = date(1970, 1, 1).toordinal()
_MOST_STARS = 3  # each multiplies the time that a failing search takes


class DatePattern:
    """`step_ns` is the length of the pattern's smallest field. A bad pattern raises ValueError."""

    def __init__(self, text: str) -> None:
        fields: list[str] = []
        pieces = []
        for token in re.findall(r"(?s)%.?|\*+|.", text.strip("*")):
            field = token[1:]
            if token.startswith("*"):
                pieces.append(".*?")
            elif token == "%%" or not token.startswith("%"):
                pieces.append(re.escape(token[0]))
            elif field not in _FIELDS:
                known = " ".join(f"%{name}" for name in _FIELDS)
                raise ValueError(f"{text!r} has {token}, which is not one of {known}")
            else:
                if not pieces or pieces[-1] == ".*?":
                    pieces.append(r"(?<!\d)")  # never start in the middle of a number
                is_new = field not in fields
                pieces.append(f"(?P<{field}>{_FIELDS[field]})" if is_new else f"(?P={field})")
                fields.append(field)
        if pieces.count(".*?") > _MOST_STARS:
            raise ValueError(f"{text!r} has more than {_MOST_STARS} of *")
        self.step_ns = _step(text, {"Y" if field == "y" else field for field in fields})
        self._search = re.compile("".join(pieces), re.ASCII).search
        self._date_fields = [field for field in "Yymdj" if field in fields]
        self._clock = [(field, unit) for field, unit in _CLOCK.items() if field in fields]
        self._midnights: dict[str | tuple[str, ...], int | None] = {}

    def time_in(self, name: str) -> int | None:
        """Nanoseconds since 1970 at the first match. None if there is none, or no such day."""
        match = self._search(name)
        if not match:
            return None
        day = match.group(*self._date_fields)
        if day not in self._midnights:
            self._midnights[day] = _midnight({f: int(match[f]) for f in self._date_fields})
        time = self._midnights[day]
        if time is not None:
            for field, unit in self._clock:
                time += int(match[field]) * unit
        return time


@lru_cache(maxsize=64)
def date_pattern(text: str) -> DatePattern:
    return DatePattern(text)


def _step(text: str, fields: set[str]) -> int:
    day = "".join(field for field in "Ymdj" if field in fields)
    clock = "".join(field for field in _CLOCK if field in fields)
    if day not in _DATES or (clock and (_DATES[day] != DAY or not "HMS".startswith(clock))):
        raise ValueError(
            f"{text!r} must give the year, and every field down to its smallest, "
            "as in %Y%m%d, %Y%j or %Y%m%dT%H%M%S"
        )
    return _CLOCK[clock[-1]] if clock else _DATES[day]


def _midnight(fields: dict[str, int]) -> int | None:
    year = fields["Y"] if "Y" in fields else 1969 + (fields["y"] - 69) % 100
    try:
        day = date(year, fields.get("m", 1), fields.get("d", 1)).toordinal()
    except ValueError:
        return None
    if "j" in fields:
        day = date(year, 1, 1).toordinal() + fields["j"] - 1
    return (day - _EPOCH_DAY) * DAY if date.fromordinal(day).year == year else None
