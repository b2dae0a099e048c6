"""Delimited text, or some of its lines. A column is converted only when it is read."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from functools import cached_property, reduce
from itertools import islice
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from coexdbscan.granules.formats.tables import cells
from coexdbscan.granules.formats.tables.columns import TableFile
from coexdbscan.granules.misfits import MisfitError
from coexdbscan.granules.table_layout import HEAD_CHARACTERS, find_layout, spelled_as
from coexdbscan.job.hints import as_lines
from coexdbscan.job.tables import TableFormat

_MISSING = (
    *("", "-", "--", "na", "n/a", "n.a.", "<na>", "#n/a"),
    *("nan", "-nan", "nat", "null", "none"),
)
_TOTAL = re.compile(r"(?i)((grand )?totals?|sum|average|mean):?")
_SAMPLE_ROWS = 200
_BLOCK_BYTES = 2**24
_TYPES = {"text": pa.string(), "date": pa.timestamp("ns"), "time of day": pa.duration("ns")}


class CsvTable(TableFile):
    """With a `part`, the granule has the lines that start in that range of the file's bytes.

    `named` are the columns that the job names.
    """

    def __init__(
        self, stream: BinaryIO, keys: TableFormat, named: Set[str], part: range | None
    ) -> None:
        self._stream, self._keys, self._start = stream, keys, 0
        first = self._decoded(self._lines(range(HEAD_CHARACTERS) if part else None))
        layout = find_layout(first)
        if layout is None:
            raise MisfitError(
                "has no row of column names above its numbers. Add one, such as lon,lat,value"
            )
        self._layout = layout
        self._text = self._decoded(self._lines(part)) if part else first
        self._skipped = 0 if self._start else layout.lines
        if part and self._text.count('"') % 2:
            offer = self._offer({"split": False})
            raise MisfitError(f"may have a quoted line break where it is split. Set {offer}")
        self._cells = self._parse()
        self._kinds: dict[int, str] = {}
        self._converted: dict[int, pa.ChunkedArray] = {}
        super().__init__(spelled_as({*named, *keys.text}, layout.headings), self._cells.num_rows)

    def _lines(self, part: range | None) -> bytes:
        if part is None:
            self._stream.seek(0)
            return self._stream.read()
        self._start = self._line_start(part.start)
        stop = self._line_start(part.stop)
        self._stream.seek(self._start)
        return self._stream.read(stop - self._start)

    def _line_start(self, position: int) -> int:
        """That of the first line that starts at `position` or later."""
        if not position:
            return 0
        self._stream.seek(position - 1)
        ahead = self._stream.read(HEAD_CHARACTERS)
        end = re.search(rb"\r\n|\r|\n", ahead)
        return position - 1 + (end.end() if end else len(ahead))

    def _decoded(self, content: bytes) -> str:
        try:
            return content.decode(self._keys.encoding)
        except UnicodeDecodeError as error:
            line = self._lines_before() + error.object.count(b"\n", 0, error.start) + 1
            raise MisfitError(
                f"line {line} is not {error.encoding} text. Save the file as UTF-8, or name its "
                f"encoding under input, as in {as_lines({'table': {'encoding': 'cp1252'}})} "
                "(or utf-16, for Excel's Unicode text)"
            ) from None

    def _parse(self) -> pa.Table:
        """Every cell as text, without empty rows, comments and repeats of the headings."""
        headings, delimiter = self._layout.headings, self._layout.delimiter
        above = re.match(rf"([^\r\n]*(\r\n|\r|\n|$)){{{self._skipped}}}", self._text)
        body = self._text[above.end() if above else 0 :]
        if delimiter == " ":
            body = re.sub(r'("[^"]*")|[ \t]+', lambda match: match[1] or " ", body)
            body = re.sub(r"(?m)^ | (?=\r?$)", "", body)
        elif f'{delimiter} "' in body:
            body = body.replace(f'{delimiter} "', f'{delimiter}"')
        uneven: list[str] = []

        def judge(row: pyarrow.csv.InvalidRow) -> str:
            if not self._is_blank(row.text):
                uneven.append(row.text)
            return "error" if uneven else "skip"

        names = [str(number) for number in range(len(headings))]
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(body.encode() + b"\n"),
                pyarrow.csv.ReadOptions(
                    column_names=names, use_threads=False, block_size=_BLOCK_BYTES
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=delimiter, newlines_in_values=True, invalid_row_handler=judge
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
        except pa.ArrowInvalid:
            if not uneven:
                raise
            raise self._uneven(uneven[0]) from None
        if '"' in body:
            self._refuse_open_quotes(table)
        table = self._without_blanks(table)
        self._refuse_total(table)
        return table

    def _is_blank(self, line: str) -> bool:
        is_comment = line.lstrip().startswith("#") and not line.startswith("#N/A")
        return is_comment or not line.strip(f'{self._layout.delimiter} \t"\x1a')

    def _refuse_open_quotes(self, table: pa.Table) -> None:
        """A quote that is not closed takes the following rows into its cell."""
        delimiter = re.escape(self._layout.delimiter)
        row = rf"[\r\n]([^\r\n]*{delimiter}){{{table.num_columns - 1}}}"
        for column in table.columns:
            for cell in column.filter(pc.match_substring_regex(column, row))[:1].to_pylist():
                before = self._text[: self._text.find('"' + cell.partition('"')[0])]
                line = self._lines_before() + before.count("\n") + 1
                raise MisfitError(f"line {line} opens a quote that takes in other rows. Close it")

    def _without_blanks(self, table: pa.Table) -> pa.Table:
        first = pc.utf8_trim_whitespace(table.column(0))
        commented = pc.match_substring_regex(first, "^#([^A-Z]|$)")
        if pc.any(commented).as_py() and not pc.all(commented).as_py():
            value = first.filter(commented)[0].as_py()
            raise MisfitError(
                f"{self._line_of(0, value)} starts with {value!r:.40} and has every column, so it "
                "may be a comment or a row. Delete the line, or its #"
            )
        for row in [""] * table.num_columns, self._layout.headings:
            if pc.any(pc.equal(first, row[0])).as_py():
                pairs = zip(map(pc.utf8_trim_whitespace, table.columns), row, strict=True)
                differs = reduce(pc.or_, (pc.not_equal(*pair) for pair in pairs))
                table, first = table.filter(differs), first.filter(differs)
        return table

    def _refuse_total(self, table: pa.Table) -> None:
        """A spreadsheet's sums may pass for a position."""
        last = table.column(0)[-1].as_py().strip() if table.num_rows else ""
        if _TOTAL.fullmatch(last):
            raise MisfitError(
                f"{self._line_of(0, last)} starts with {last!r}, so it is probably not an "
                "observation. Delete the line"
            )

    def _present(self, number: int) -> pa.ChunkedArray:
        """A column's cells, with nulls for the words that mean missing."""
        column = pc.utf8_trim_whitespace(self._cells.column(number))
        words = pa.array([*_MISSING, *(word.lower() for word in self._keys.missing)])
        return pc.if_else(pc.is_in(pc.utf8_lower(column), words), None, column)

    def _kind(self, number: int) -> str:
        if self.name_of(number) in self._keys.text:
            return "text"
        present = self._present(number).drop_null()
        name = self.name_of(number).lower()
        if not len(present) and re.search("date|time", name):  # as on a day with no observation
            has_day = "date" not in name and "date" in "".join(self._layout.headings).lower()
            return "time of day" if has_day else "date"
        spread = range(0, len(present), len(present) // _SAMPLE_ROWS + 1)
        return cells.kind_of(present.take(pa.array(spread, pa.int64())).to_pylist())

    @cached_property
    def _usual_mark(self) -> str:
        """The decimal mark that the first rows prove, or that the delimiter implies, or ""."""
        columns = self._cells.slice(0, _SAMPLE_ROWS).columns
        marks = cells.marks_proven({c.strip() for column in columns for c in column.to_pylist()})
        if not marks and self._layout.delimiter != ";":
            return "."
        return marks.pop() if len(marks) == 1 else ""

    def type_of(self, number: int) -> pa.DataType:
        if number not in self._converted:
            kind = self._kinds[number] = self._kind(number)
            if kind != "number":
                return _TYPES[kind]
            # A fault is reported if the column is read, and not when it is only looked at.
            with suppress(cells.CellError):
                self._converted[number] = self._convert(number)
        return self._converted[number].type if number in self._converted else pa.float64()

    def column_attributes(self, number: int) -> Mapping[str, object]:
        units = "".join(self._layout.units[number : number + 1])
        return {"units": units} if units else {}

    def values(self, number: int, start: int, stop: int) -> pa.ChunkedArray:
        if number not in self._converted:
            try:
                self._converted[number] = self._convert(number)
            except cells.CellError as error:
                raise self._explained(number, error) from None
        return self._converted[number].slice(start, stop - start)

    def _convert(self, number: int) -> pa.ChunkedArray:
        kind, name = self._kinds[number], self.name_of(number)
        if kind == "text":
            return pc.utf8_trim_whitespace(self._cells.column(number))
        present = self._present(number)
        if kind == "number":
            return cells.to_numbers(present, name, self._keys.decimal, self._usual_mark)
        if kind == "date":
            return cells.to_dates(present, name, self._keys.date_order)
        return cells.to_times_of_day(present, name)

    # Messages

    def _explained(self, number: int, error: cells.CellError) -> MisfitError:
        where = f"{self._line_of(number, error.value)}, column {self.name_of(number)}"
        message = f"{where}: {error.value!r:.60} {error.problem}"
        for when, keys in error.fixes.items():
            message += f". {when}, set {self._offer(keys)} under input"
        return MisfitError(message)

    def _offer(self, keys: Mapping[str, object]) -> str:
        """The job's keys with these added, so that pasting them loses none."""
        merged = self._keys.model_dump(mode="json", exclude_defaults=True)
        for key, value in keys.items():
            merged[key] = merged.get(key, []) + value if isinstance(value, list) else value
        return as_lines({"table": merged})

    def _uneven(self, text: str) -> MisfitError:
        width = len(self._layout.headings)
        for line, row in self._rows():
            if len(row) != width and not self._is_blank(self._layout.delimiter.join(row)):
                return MisfitError(
                    f"line {line} has {len(row)} columns where the headings have {width}: "
                    f"{text!r:.80}. Correct the line, or delete it if it is not an observation"
                )
        return MisfitError(
            f"the row {text!r:.80} does not have the {width} columns of the headings"
        )

    def _line_of(self, number: int, value: str) -> str:
        for line, row in self._rows():
            if len(row) > number and row[number].strip() == value:
                return f"line {line}"
        return "a line"

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row after its line number, which Arrow does not keep."""
        lines = islice(io.StringIO(self._text, newline=None), self._skipped, None)
        reader = csv.reader(lines, delimiter=self._layout.delimiter, skipinitialspace=True)
        above = self._lines_before() + self._skipped
        with suppress(csv.Error):
            yield from ((above + reader.line_num, row) for row in reader)

    def _lines_before(self) -> int:
        self._stream.seek(0)
        sizes = (min(_BLOCK_BYTES, self._start - at) for at in range(0, self._start, _BLOCK_BYTES))
        return sum(self._stream.read(size).count(b"\n") for size in sizes)
