"""Find the table in the first lines of a text: its delimiter, its headings and its first row."""

import csv
import io
import re
from collections.abc import Set
from itertools import islice
from typing import NamedTuple

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
CSV_SUFFIXES = tuple(
    suffix + packing for suffix in (".csv", ".tsv") for packing in ("", ".gz", ".bz2")
)
HEAD_CHARACTERS = 2**17
NUMBER = re.compile(r"[-+−]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")
_DELIMITERS = ",;\t| "
_MOST_LINES = 1000
_POSITION = re.compile(
    r"(decimal|center|centre)?_?((?P<lon>longitude|long?|lng)|latitude|lat)"
    r"(_(dd|deg\w*|[ewns]|east|west|north|south|wgs_?84))*"
)


class TextLayout(NamedTuple):
    """`lines` counts those before the first row. `units` is empty without a row of units."""

    delimiter: str
    headings: list[str]
    units: list[str]
    lines: int
    is_table: bool  # and not, say, a list of files with spaces in their names


class _Row(NamedTuple):
    fields: list[str]
    last_line: int

    @property
    def numbers(self) -> int:
        return sum(bool(NUMBER.fullmatch(field)) for field in self.fields)

    @property
    def positions(self) -> int:
        return len({position_named(field) for field in self.fields} - {""})

    @property
    def width(self) -> int:
        return sum(map(bool, self.fields))


def is_named_as_text(path: str) -> bool:
    plain = path.lower().removesuffix(".gz").removesuffix(".bz2")
    return plain.endswith((".csv", ".tsv", ".tab", ".txt"))


def column_name(heading: str) -> str:
    """A heading as a job names it. There, square brackets hold subscripts."""
    return heading.strip().lstrip("/").replace("[", "(").replace("]", ")")


def spelled_as(named: Set[str], headings: list[str]) -> list[str]:
    """The headings, each in the case of the job's name for it, if nothing else could be meant."""
    columns = list(map(column_name, headings))
    spelled = list(headings)
    for name in named - set(columns):
        alike = [k for k, column in enumerate(columns) if column.casefold() == name.casefold()]
        rivals = [other for other in named if other.casefold() == name.casefold()]
        if len(alike) == len(rivals) == 1:
            spelled[alike[0]] = name
    return spelled


def position_named(heading: str) -> str:
    """Either longitude or latitude, if the heading is a usual name for it, and else ""."""
    match = _POSITION.fullmatch("_".join(re.findall(r"[a-z0-9]+", heading.lower())))
    if not match:
        return ""
    return "longitude" if match["lon"] else "latitude"


def find_layout(head: str) -> TextLayout | None:
    """None if no delimiter gives a row of headings."""
    lines = list(islice(io.StringIO(head[:HEAD_CHARACTERS], newline=None), _MOST_LINES))
    found = list(filter(None, (_layout_with(delimiter, lines) for delimiter in _DELIMITERS)))
    return max(found, key=lambda each: each[0])[1] if found else None


def _layout_with(delimiter: str, lines: list[str]) -> tuple[tuple[int, ...], TextLayout] | None:
    """The layout, after a score by which to choose among delimiters."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [_Row([field.strip() for field in row], reader.line_num) for row in reader]
    except csv.Error:
        return None
    rows = [row for row in rows if row.width]
    if not rows:
        return None
    # Titles and notes may hold numbers too, so headings that name both positions come first.
    named = [k for k, row in enumerate(rows) if _uncommented(row).positions == 2]
    is_data = [row.numbers >= 2 and not row.fields[0].startswith("#") for row in rows]
    first = next((k for k in range(min(named, default=0) + 1, len(rows)) if is_data[k]), None)
    data = None if first is None else rows[first]

    def score(k: int) -> tuple[int, ...]:
        row = _uncommented(rows[k])
        fits = data is not None and data.width <= len(row.fields) <= len(data.fields) + 1
        return k in named, fits, delimiter != " ", row.width

    candidates = [k for k in range(first or len(rows)) if k in named or rows[k].numbers < 2]
    best = max(candidates, key=score, default=None)
    if best is None or rows[best].width < 2 or not any(score(best)[:2]):
        return None
    header, after = _uncommented(rows[best]), rows[best + 1 : best + 2]
    units = [row for row in after if not row.numbers and "deg" in "".join(row.fields).lower()]
    headings = header.fields[1:] if delimiter == " " and not header.fields[0] else header.fields
    if data and not data.fields[-1] and len(data.fields) == len(headings) + 1:
        headings = [*headings, ""]  # each row ends in a delimiter
    elif data and not headings[-1] and len(data.fields) == len(headings) - 1:
        headings = headings[:-1]
    is_table = (best in named and not rows[best].fields[0].startswith("#")) or bool(
        data and 2 * data.numbers > data.width and (best in named or delimiter != " ")
    )
    last_line = (units or [header])[0].last_line
    layout = TextLayout(delimiter, headings, units[0].fields if units else [], last_line, is_table)
    return score(best), layout


def _uncommented(row: _Row) -> _Row:
    first, *others = row.fields
    return row._replace(fields=[first.lstrip("# "), *others])
