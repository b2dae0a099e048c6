"""Turn a column of text into numbers or times, or say which cell prevents it."""

import re
from collections.abc import Callable, Iterable, Mapping, Set
from contextlib import suppress
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from coexdbscan.granules import corrections
from coexdbscan.granules.formats.tables.spool import SpooledColumn
from coexdbscan.granules.table_layout import position_named
from coexdbscan.job import dates
from coexdbscan.job.expressions import spelled_number

# For each decimal mark: the numbers that are written with it, and what may group their thousands.
_GROUPING = {".": "[,'\u2019 \u00a0\u202f]", ",": "[.'\u2019 \u00a0\u202f]"}
_NUMBERS = {
    mark: rf"^[-+−]?((\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)"
    rf"([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+|[dD][-+]\d+)?$"
    rf"|^[-+]?(?i:inf|infinity)$"
    for mark, group in _GROUPING.items()
}
_WERE_NAN = "numbers and truth values in CSV that were stored as NaN"


class CellError(Exception):
    """What is wrong with a value, and the keys of `input.table` that may mend it, by when."""

    def __init__(self, value: str, problem: str, fixes: Mapping[str, Mapping[str, object]]) -> None:
        self.value, self.problem, self.fixes = value, problem, fixes


def kind_of(sample: Iterable[str]) -> str:
    """Return what half of the values are: number, date, time of day, truth value or else text."""
    values = list(sample)
    tests: dict[str, Callable[[str], object]] = {
        "number": re.compile("|".join(_NUMBERS.values())).match,
        "date": dates.starts_with_date,
        "time of day": dates.starts_with_time_of_day,
        "truth value": lambda value: value.lower() in ("true", "false"),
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
    if kind == "number" and value.endswith("%"):
        meanings = {"number": "If 12% is 12", "fraction": "If it is 0.12"}
        return CellError(value, "is in percent", {v: {"percent": k} for k, v in meanings.items()})
    fixes = {"If it means missing": {"missing": [value]}}
    if not position_named(name):
        fixes["If the column is text, and may be stored as NaN"] = {"text": [name]}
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
        doubtful = cells.first(partial(_matching, f"[^{usual}\\d+\\-−eEdD'\u2019 ]"))
        if doubtful is not None and re.search("[.,]", doubtful):
            fixes = {f"If the decimal mark is {m!r}": {"decimal": m} for m in marks}
            raise CellError(doubtful, "may have decimals or thousands", fixes)
    if cells.first(partial(_matching, "[dD]")):
        corrections.note(_WERE_NAN)
    plain = cells.map(partial(_plain_numbers, mark))
    with suppress(pa.ArrowInvalid):
        return plain.cast(pa.float64() if has_signed_zero else pa.int64())
    return plain.cast(pa.float64())


def _plain_numbers(mark: str, cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Respell numbers that have this decimal mark as Arrow reads them."""
    ungrouped = pc.replace_substring_regex(cells, rf"{_GROUPING[mark]}|^\+", "")
    plain = pc.replace_substring(pc.replace_substring(ungrouped, ",", "."), "−", "-")
    return pc.replace_substring_regex(plain, "[dD]", "e")  # Fortran's exponent


def without_percent(meaning: str, cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Respell `12%` as `12`, or as `12e-2` if it means a fraction."""
    return pc.replace_substring_regex(cells, r"[\s\pZ]*%$", "e-2" if meaning == "fraction" else "")


def to_truth_values(cells: pa.ChunkedArray, name: str) -> pa.ChunkedArray:
    odd = cells.filter(_not_matching("^(?i:true|false|0|1)$", cells))
    if len(odd):
        raise _not_a("truth value", odd[0].as_py(), name)
    corrections.note(_WERE_NAN)
    return pc.utf8_lower(cells).cast(pa.bool_())


def are_codes(cells: SpooledColumn, texts: Set[str]) -> bool:
    """Whether comparing numbers with these texts could differ from comparing the cells with them.

    So `'01'` is not `1` or `001`, while `'1'` is still the `1.0` that a table of floats has.
    """
    are_plain = all(re.fullmatch("0|-?[1-9][0-9]*", text) for text in texts)
    return not are_plain or cells.first(partial(_matching, r"^(0\d|\+|.*[^-−\d.,])")) is not None


def note_codes(cells: pa.ChunkedArray, texts: Set[str]) -> None:
    """Note a correction if some code has the number of one of these texts, but not its spelling."""
    numbers = set(map(spelled_number, texts)) - {None}
    codes = pc.unique(cells).drop_null().to_pylist()
    if any(code not in texts and spelled_number(code) in numbers for code in codes):
        corrections.note("codes in CSV that were compared as numbers")


def to_times_of_day(cells: pa.ChunkedArray, name: str) -> pa.ChunkedArray:
    distinct = pc.unique(cells).drop_null()
    texts = distinct.to_pylist()
    lengths = [dates.parse_time_of_day(text) if ":" in text else None for text in texts]
    if None in lengths:
        raise _not_a("time of day", texts[lengths.index(None)], name)
    _note_leap_seconds(texts)
    return pc.take(pa.array(lengths, pa.duration("ns")), pc.index_in(cells, distinct))


def plain_iso_times(cells: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Return the times of a column that Arrow can read, which is far faster. Otherwise None."""
    for kind in pa.timestamp("ns"), pa.timestamp("ns", "UTC"):
        with suppress(pa.ArrowInvalid):
            return cells.cast(kind).cast(pa.timestamp("ns"))
    return None


def to_dates(cells: SpooledColumn, name: str, order: str | None) -> SpooledColumn:
    """In UTC, unless a value gives its zone. One order of day and month must fit every value."""
    parser = dates.DateColumn(order)
    readings = {each: SpooledColumn(cells.spool) for each in parser.orders}
    try:
        for piece in cells:
            for each, times in _times_by_order(piece, name, parser).items():
                readings[each].append(times)
        return readings[parser.settled_order()]
    except dates.OddDateError as error:
        raise _not_a("date, written as the others are", error.text, name) from None
    except dates.AmbiguousDateError as error:
        words = {"d": "day", "m": "month", "y": "year"}
        fixes = {f"If the {words[o[0]]} is first": {"date_order": o} for o in error.orders}
        raise CellError(error.text, "can be read as more than one date", fixes) from None


def _times_by_order(
    cells: pa.ChunkedArray, name: str, parser: dates.DateColumn
) -> dict[str, pa.ChunkedArray]:
    """Return the cells' times in each order of day and month that is still possible."""
    plain = plain_iso_times(cells)
    if plain is not None:
        return dict.fromkeys(parser.orders, plain)
    distinct = pc.unique(cells).drop_null()
    texts, positions = distinct.to_pylist(), pc.index_in(cells, distinct)
    readings = parser.read(texts)
    times = readings[parser.orders[0]]
    if None in times:
        raise _not_a("date, written as the others are", texts[times.index(None)], name)
    _note_leap_seconds(texts)
    return {
        order: pc.take(pa.array(found, pa.timestamp("ns")), positions)
        for order, found in readings.items()
    }


def _note_leap_seconds(texts: list[str]) -> None:
    if any(":59:60" in text for text in texts):
        corrections.note("leap seconds that were put on the next day")
