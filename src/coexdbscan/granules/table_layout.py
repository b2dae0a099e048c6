"""Find the table in the first lines of a text: its delimiter, its headings and its first row."""

import csv
import io
import re
from collections.abc import Callable, Set
from functools import cached_property
from itertools import islice
from typing import NamedTuple

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
CSV_SUFFIXES = tuple(
    suffix + packing for suffix in (".csv", ".tsv") for packing in ("", ".gz", ".bz2")
)
NUMBER = re.compile(r"[-+−]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+|[dD][-+]\d+)?")
_DELIMITERS = ",;\t| "
# How many characters and lines are searched. The second and third are for long notes or wide rows.
_SEARCHES = (2**17, 1000), (2**20, 8000), (2**23, 64_000)
_POSITION = re.compile(
    r"(decimal|center|centre)?_?((?P<lon>longitude|long?|lng)|latitude|lat)"
    r"(_(dd|deg\w*|[ewns]|east|west|north|south|wgs_?84))*"
)


class TextLayout(NamedTuple):
    """`lines` and `characters` come before the first row. `units` is empty with no row of them."""

    delimiter: str
    headings: list[str]
    units: list[str]
    lines: int
    characters: int
    is_table: bool  # and not, say, a list of files with spaces in their names


class _Score(NamedTuple):
    """Reasons to take a row for the headings, strongest first."""

    names_positions: bool
    fits_data: bool
    has_delimiter: bool  # other than spaces
    is_words: bool  # with at most one number
    width: int


class _Row:
    def __init__(self, fields: list[str], last_line: int) -> None:
        self.fields, self.last_line = fields, last_line
        self.width = sum(map(bool, fields))

    @cached_property
    def is_number(self) -> list[bool]:
        return [bool(NUMBER.fullmatch(field)) for field in self.fields]

    @cached_property
    def numbers(self) -> int:
        return sum(self.is_number)

    def names_positions(self) -> bool:
        words = (field for field in self.fields if "l" in field or "L" in field)
        return len(set(map(position_named, words)) - {""}) == 2

    def heads(self, below: "_Row") -> bool:
        """Whether it has words above two numbers of the next row, as `x,y,440,675` may."""
        cells = zip(self.fields, self.is_number, below.is_number, strict=False)
        return sum(bool(text) and not ours and theirs for text, ours, theirs in cells) >= 2


def is_named_as_text(path: str) -> bool:
    plain = path.lower().removesuffix(".gz").removesuffix(".bz2")
    return plain.endswith(TEXT_SUFFIXES)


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


def find_layout(head: Callable[[int], str]) -> TextLayout | None:
    """Return None if no delimiter gives a row of headings. `head` gives the text's start."""
    best, searched = None, 0
    for most_characters, most_lines in _SEARCHES:
        text = head(most_characters)
        lines = list(islice(io.StringIO(text, newline=""), most_lines))
        is_whole = len(text) < most_characters and len(lines) < most_lines
        lines = lines if is_whole else lines[:-1]  # the last may be cut short
        added, searched = "".join(lines[searched:]), len(lines)
        found = filter(None, (_layout_with(each, lines) for each in _DELIMITERS if each in added))
        best = max(found, key=lambda each: each[0], default=best)
        if is_whole or (best and best[0].fits_data):
            break
    return best[1] if best else None


def _layout_with(delimiter: str, lines: list[str]) -> tuple[_Score, TextLayout] | None:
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
    named = {k for k, row in enumerate(rows) if row.names_positions()}

    def may_be_headings(k: int) -> bool:
        return rows[k].numbers < 2 or any(map(rows[k].heads, rows[k + 1 : k + 2]))

    def is_data(k: int) -> bool:
        if rows[k].fields[0].startswith("#"):
            return False
        return rows[k].numbers >= 2 if named else not may_be_headings(k)

    first = next(filter(is_data, range(min(named, default=0) + 1, len(rows))), None)
    data = None if first is None else rows[first]

    def score(k: int) -> _Score:
        row = _uncommented(rows[k])
        fits = data is not None and data.width <= len(row.fields) <= len(data.fields) + 1
        return _Score(k in named, fits, delimiter != " ", rows[k].numbers < 2, row.width)

    candidates = [k for k in range(first or len(rows)) if k in named or may_be_headings(k)]
    best = max(candidates, key=score, default=None)
    if best is None or rows[best].width < 2 or not (best in named or score(best).fits_data):
        return None
    header, after = _uncommented(rows[best]), rows[best + 1 : best + 2]
    units = [
        row for row in after if not row.numbers and re.search("(?i)deg|°", "".join(row.fields))
    ]
    headings = header.fields[1:] if delimiter == " " and not header.fields[0] else header.fields
    if data and not data.fields[-1] and len(data.fields) == len(headings) + 1:
        headings = [*headings, ""]  # each row ends in a delimiter
    elif data and not headings[-1] and len(data.fields) == len(headings) - 1:
        headings = headings[:-1]
    is_table = (best in named and not rows[best].fields[0].startswith("#")) or bool(
        data and 2 * data.numbers > data.width and (best in named or delimiter != " ")
    )
    last_line = (units or [header])[0].last_line
    characters, unit_names = sum(map(len, lines[:last_line])), units[0].fields if units else []
    return score(best), TextLayout(delimiter, headings, unit_names, last_line, characters, is_table)


def _uncommented(row: _Row) -> _Row:
    first, *others = row.fields
    return _Row([first.lstrip("# "), *others], row.last_line)
