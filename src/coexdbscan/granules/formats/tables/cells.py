"""Turn a column of text into numbers or times, or say which cell prevents it."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import date
from functools import partial, reduce

import pyarrow as pa
import pyarrow.compute as pc

from coexdbscan.granules.formats.tables.spool import SpooledColumn
from coexdbscan.granules.table_layout import position_named
from coexdbscan.job.quantities import SECOND, TIME_LIMIT, instant, instant_ns

# For each decimal mark: the numbers that are written with it, and what may group their thousands.
_GROUPING = {".": "[,'\u2019 \u00a0\u202f]", ",": "[.'\u2019 \u00a0\u202f]"}
_NUMBERS = {
    mark: rf"^[-+−]?((\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)"
    rf"([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?$"
    rf"|^[-+]?(?i:inf|infinity)$"
    for mark, group in _GROUPING.items()
}
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_CLOCK = (
    r"(?P<hour>\d\d?):(?P<minute>[0-5]\d)(:(?P<second>[0-5]\d|60)([.,](?P<fraction>\d+))?)?"
    r"\s*(?P<half>[ap]m)?\s*(z|utc|gmt)?\s*(?P<zone>[-+]\d\d(:?\d\d)?)?"
)
_FIELD = rf"\d{{1,4}}|(?:{'|'.join(_MONTHS)})[a-z]*"
_TIME_OF_DAY = re.compile(_CLOCK, re.IGNORECASE)
_DATE = re.compile(
    rf"((mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?P<a>{_FIELD})(st|nd|rd|th)?(?P<mark>[-/. ]) ?"
    rf"(?P<b>{_FIELD})(st|nd|rd|th)?[-/., ] ?(?P<c>\d{{4}}|\d\d?)((t|,?\s+){_CLOCK})?",
    re.IGNORECASE,
)
_ORDERS = ("dmy", "mdy", "ymd")


class CellError(Exception):
    """What is wrong with a value, and the keys of `input.table` that may mend it, by when."""

    def __init__(self, value: str, problem: str, fixes: Mapping[str, Mapping[str, object]]) -> None:
        self.value, self.problem, self.fixes = value, problem, fixes


def kind_of(sample: Iterable[str]) -> str:
    """What half of some values are, if anything: number, date or time of day. Otherwise, text."""
    values = list(sample)
    tests = {
        "number": re.compile("|".join(_NUMBERS.values())).match,
        "date": _DATE.match,
        "time of day": _TIME_OF_DAY.match,
    }
    for kind, test in tests.items():
        if 2 * sum(1 for value in values if test(value)) >= len(values):
            return kind
    return "text"


def marks_proven(values: Iterable[str]) -> set[str]:
    """The decimal marks of those values that can be read in only one way."""
    found: set[str] = set()
    for value in values:
        marks = [mark for mark, pattern in _NUMBERS.items() if re.match(pattern, value)]
        found.update(marks if len(marks) == 1 else ())
    return found


def _matching(pattern: str, cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.match_substring_regex(cells, pattern)


def _not_matching(pattern: str, cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.invert(_matching(pattern, cells))


def _not_a(kind: str, value: str, name: str) -> CellError:
    fixes = {"If it means missing": {"missing": [value]}}
    if not position_named(name):
        fixes["If the column is text"] = {"text": [name]}
    return CellError(value, f"is not a {kind}", fixes)


def to_numbers(cells: SpooledColumn, name: str, given: str | None, usual: str) -> SpooledColumn:
    """`given` is the job's decimal mark. `usual` is that of the other columns, or ""."""
    # In degrees and minutes, -0 is south of the equator, and only a float keeps its sign.
    has_signed_zero = position_named(name) and cells.first(partial(_matching, "^[-−]0+$"))
    for kind in () if has_signed_zero else (pa.int64(), pa.uint64()):
        with suppress(pa.ArrowInvalid):
            return cells.cast(kind)
    if (given or usual) == ".":
        with suppress(pa.ArrowInvalid):
            return cells.cast(pa.float64())
    misfits = {mark: cells.first(partial(_not_matching, form)) for mark, form in _NUMBERS.items()}
    marks = [mark for mark in ([given] if given else misfits) if misfits[mark] is None]
    if not marks:
        odd = cells.first(partial(_not_matching, "|".join(_NUMBERS.values())))
        if odd is not None:
            raise _not_a("number", odd, name)
        mark = given or usual or "."
        problem = f"does not have the decimal mark {mark!r}. Write all numbers in one way"
        raise CellError(misfits[mark] or "", problem, {})
    mark = marks[0]
    if len(marks) > 1:
        mark = usual or "."
        doubtful = cells.first(partial(_matching, f"[^{usual}\\d+\\-−eE'\u2019 ]"))
        if doubtful is not None and re.search("[.,]", doubtful):
            fixes = {f"If the decimal mark is {m!r}": {"decimal": m} for m in marks}
            raise CellError(doubtful, "may have decimals or thousands", fixes)
    plain = cells.map(partial(_plain_numbers, mark))
    with suppress(pa.ArrowInvalid):
        return plain.cast(pa.float64() if has_signed_zero else pa.int64())
    return plain.cast(pa.float64())


def _plain_numbers(mark: str, cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Respell numbers that have this decimal mark as Arrow reads them."""
    ungrouped = pc.replace_substring_regex(cells, rf"{_GROUPING[mark]}|^\+", "")
    return pc.replace_substring(pc.replace_substring(ungrouped, ",", "."), "−", "-")


def to_times_of_day(cells: pa.ChunkedArray, name: str) -> pa.ChunkedArray:
    distinct = pc.unique(cells).drop_null()
    lengths = []
    for value in distinct.to_pylist():
        match = _TIME_OF_DAY.fullmatch(value)
        length = _since_midnight(match) if match else None
        if length is None:
            raise _not_a("time of day", value, name)
        lengths.append(length)
    return pc.take(pa.array(lengths, pa.duration("ns")), pc.index_in(cells, distinct))


def to_dates(cells: SpooledColumn, name: str, order: str | None) -> SpooledColumn:
    """In UTC, unless a value gives its zone. One order of day and month must fit every value."""
    for kind in pa.timestamp("ns"), pa.timestamp("ns", "UTC"):
        with suppress(pa.ArrowInvalid):
            return cells.cast(kind).cast(pa.timestamp("ns"))
    readings = {each: SpooledColumn(cells.spool) for each in ([order] if order else _ORDERS)}
    for piece in cells:
        instants = _instants_by_order(piece, name, list(readings), bool(order))
        readings = {each: readings[each] for each in instants}
        for each, column in readings.items():
            column.append(instants[each])
    chosen, *others = readings.values()
    for piece, first, *alternatives in zip(cells, chosen, *others, strict=True) if others else ():
        doubtful = piece.filter(reduce(pc.or_, (pc.not_equal(first, a) for a in alternatives)))
        if len(doubtful):
            words = {"d": "day", "m": "month", "y": "year"}
            fixes = {f"If the {words[o[0]]} is first": {"date_order": o} for o in readings}
            raise CellError(doubtful[0].as_py(), "can be read as more than one date", fixes)
    return chosen


def _instants_by_order(
    cells: pa.ChunkedArray, name: str, orders: list[str], is_given: bool
) -> dict[str, pa.ChunkedArray]:
    """Return the cells' times in each of these orders that fits them all. At least one must."""
    distinct = pc.unique(cells).drop_null()
    readings: dict[str, list[int]] = {order: [] for order in orders}
    for value in distinct.to_pylist():
        times = {order: _instant(value, order, is_given) for order in readings}
        readings = {order: readings[order] for order, time in times.items() if time is not None}
        if not readings:
            raise _not_a("date, written as the others are", value, name)
        for order, found in readings.items():
            found.append(times[order] or 0)
    positions = pc.index_in(cells, distinct)
    return {
        order: pc.take(pa.array(found, pa.timestamp("ns")), positions)
        for order, found in readings.items()
    }


def _instant(value: str, order: str, is_given: bool) -> int | None:
    """Nanoseconds since 1970. `order` decides only what the spelling leaves open."""
    match = _DATE.fullmatch(value)
    try:
        if match:
            day = _day(match, order, is_given)
            clock = _since_midnight(match) if match["hour"] else 0
            days = (day - date(1970, 1, 1)).days
            time = None if clock is None else days * 86_400 * SECOND + clock
        else:
            time = instant_ns(instant(value))
    except ValueError:
        return None
    return time if time is not None and abs(time) < TIME_LIMIT else None


def _day(match: re.Match[str], order: str, is_given: bool) -> date:
    a, b, c = match["a"], match["b"], match["c"]
    if a.isalpha():
        order = "mdy"
    elif len(a) == 4:
        order = "ymd"
    elif len(c) == 4 and (b.isalpha() or (match["mark"] == "." and not is_given)):
        order = "dmy"
    fields = dict(zip(order, (a, b, c), strict=True))
    month = _MONTHS.index(fields["m"][:3].lower()) + 1 if fields["m"].isalpha() else fields["m"]
    year = int(fields["y"])
    if len(fields["y"]) == 2:
        year += 1900 if year >= 69 else 2000  # as POSIX has it
    return date(year, int(month), int(fields["d"]))


def _since_midnight(match: re.Match[str]) -> int | None:
    """Nanoseconds from midnight in UTC. None for an hour that no day has."""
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
    fraction = int((match["fraction"] or "")[:9].ljust(9, "0"))
    return (minutes * 60 + int(match["second"] or 0)) * SECOND + fraction
