"""Recognise a date in a name or a text, and give the format that reads others like it."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from coexdbscan.job.dates import instant, starts_with_time_of_day
from coexdbscan.job.quantities import DAY, SECOND, instant_ns
from coexdbscan.job.time_formats import time_format

_YEAR = r"(?P<Y>19[5-9]\d|20\d\d)"
_DATES = (
    rf"{_YEAR}[-/._m]?(?P<m>\d\d)[-/._]?(?P<d>\d\d)",
    rf"{_YEAR}[-._d]?(?P<j>\d\d\d)",
    rf"(?P<d>\d\d?)[- ]?(?P<b>[A-Za-z]{{3}})[- ]?{_YEAR}",
    rf"(?P<b>[A-Za-z]{{3}}) (?P<d>\d\d?),? {_YEAR}",
    rf"(?P<d>\d\d)\.(?P<m>\d\d)\.{_YEAR}",
)
_CLOCKS = (
    # A last digit may give tenths of a second. A year may start the second date of a range.
    r"[-_.: ]?[TtS]?(?!\d{4}-\d\d-\d\d)(?P<H>\d\d)[-:]?(?P<M>\d\d)(?:[-:]?(?P<S>\d\d)\d?)?",
    r"[Tt]?(?P<H>\d\d)",
    "",
)
_PATTERNS = [re.compile(rf"(?<!\d){day}{clock}(?!\d)") for day in _DATES for clock in _CLOCKS]
_STEPS = {"S": SECOND, "M": 60 * SECOND, "H": 3600 * SECOND}


class Spelling(NamedTuple):
    """A date at `start:stop` of a text. `step` is the length of its smallest field, in ns."""

    start: int
    stop: int
    format: str
    time: int
    step: int


class Written(NamedTuple):
    """A text that is a date. `keys` are those that a part of `input.time` needs to read it."""

    keys: dict[str, object]
    time: int
    step: int


def spellings(text: str) -> list[Spelling]:
    """The readings of the first date in a text. The usual order of fields comes first."""
    found = [each for pattern in _PATTERNS for each in _matches(pattern, text)]
    first = min((each.start for each in found), default=0)
    return [each for each in found if each.start == first]


def _matches(pattern: re.Pattern[str], text: str) -> Iterator[Spelling]:
    for match in pattern.finditer(text):
        fields = sorted((f for f, value in match.groupdict().items() if value), key=match.start)
        form, stop = "", match.start()
        for field in fields:
            form += f"{text[stop : match.start(field)]}%{field}"
            stop = match.end(field)
        with suppress(ValueError):
            time = time_format(form).nanoseconds(text[match.start() : stop])
            yield Spelling(match.start(), stop, form, time, _STEPS.get(fields[-1], DAY))


def written_date(text: str) -> Written | None:
    """None unless the text has one date, and no other digits."""
    for found in spellings(text) if len(text) < 50 else ():
        with suppress(ValueError):
            time = instant_ns(instant(text))
            if not text.isdigit() or time == found.time:
                return Written({}, time, found.step)
        before, after = (
            part.replace("%", "%%") for part in (text[: found.start], text[found.stop :])
        )
        after = re.sub(r"^\.\d{1,6}", ".%f", after) if found.step == SECOND else after
        after = re.sub(r"[-+]\d\d:?\d\d$", "%z", after) if found.step < DAY else after
        if not re.search(r"\d", before + after):
            form = before + found.format + after
            with suppress(ValueError):
                return Written({"format": form}, time_format(form).nanoseconds(text), found.step)
    return None


def written_clock(text: str) -> Written | None:
    """None unless the text is a time of day. Its `time` counts from midnight."""
    match = re.fullmatch(r"\d\d?(:?)\d\d(\1\d\d(\.\d{1,6})?)?( ?(?:Z|UTC))?", text)
    if not match:
        return None
    colon, seconds, fraction, zone = match.groups("")
    form = f"%H{colon}%M" + f"{colon}%S" * bool(seconds) + ".%f" * bool(fraction) + zone
    keys: dict[str, object] = {} if starts_with_time_of_day(text) else {"format": form}
    try:
        return Written(keys, time_format(form).nanoseconds(text), _STEPS["S" if seconds else "M"])
    except ValueError:
        return None
