"""Delimited text, or some of its lines. A column is converted only when it is read.

The text is parsed a block at a time, and its cells are spooled, so a table of any length takes
bounded memory. A column's type, decimal mark and order of dates are still settled by all its cells.
"""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property, partial, reduce
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from coexdbscan.granules import corrections
from coexdbscan.granules.formats.tables import cells
from coexdbscan.granules.formats.tables.columns import TableFile
from coexdbscan.granules.formats.tables.csv_text import Block, CsvText
from coexdbscan.granules.formats.tables.spool import Spool, SpooledColumn
from coexdbscan.granules.granule import ColumnUses
from coexdbscan.granules.misfits import MisfitError, TableQuestionError
from coexdbscan.granules.table_layout import find_layout, spelled_as
from coexdbscan.job.hints import as_lines
from coexdbscan.job.tables import TableFormat

_MISSING = (
    *("", "-", "--", "na", "n/a", "n.a.", "<na>", "#n/a"),
    *("nan", "-nan", "nat", "null", "none"),
)
_TOTAL = re.compile(r"(?i)((grand )?totals?|sum|average|mean):?")
# Only a quote at the start of a cell opens one.
_SPACES_OUTSIDE_QUOTES = re.compile(r'(?<![^ \t\r\n])(?P<quoted>("[^"]*")+)|[ \t]+')
_SAMPLE_ROWS = 200
_SAMPLE_CHARACTERS = 200  # of each cell
_TABLE_MEMORY_BYTES = 192 * 2**20
_CONVERSION_MEMORY_BYTES = 64 * 2**20
# Of each kind of column but numbers. A code is text that looks like a number.
_TYPES = {
    "text": pa.string(),
    "code": pa.string(),
    "date": pa.timestamp("ns"),
    "time of day": pa.duration("ns"),
    "truth value": pa.bool_(),
}


def _under_input(keys: Mapping[str, object]) -> str:
    return f"{as_lines({'table': keys})} under input"


class CsvTable(TableFile):
    """With a `part`, the granule has the lines that start in that range of the file's bytes.

    `stack` closes what the table keeps on disk. `offer` says how the user can give some `keys`.
    """

    def __init__(
        self,
        stream: BinaryIO,
        keys: TableFormat,
        uses: ColumnUses,
        part: range | None,
        stack: ExitStack,
        offer: Callable[[Mapping[str, object]], str] = _under_input,
    ) -> None:
        self._keys, self._uses, self._wording = keys, uses, offer
        self._text = CsvText(stream, keys.encoding, part, self._offer)
        layout = find_layout(self._text.head)
        if layout is None:
            raise MisfitError(
                "has no row of column names above its numbers. Add one, such as lon,lat,value"
            )
        self._layout = layout
        blocks: Iterable[Block] = self._text.blocks(layout)
        if part:
            blocks = list(blocks)
            if sum(block.text.count('"') for block in blocks) % 2:
                line = self._offer({"split": False})
                raise MisfitError(f"may have a quoted line break where it is split. Set {line}")
        self._spool = stack.enter_context(closing(Spool(_TABLE_MEMORY_BYTES)))
        self._cells = [SpooledColumn(self._spool) for _ in layout.headings]
        for block in blocks:
            for column, piece in zip(self._cells, self._parse(block).columns, strict=True):
                column.append(piece)
        self._refuse_doubtful_comment()
        self._refuse_total()
        self._kinds: dict[int, str] = {}
        self._converted: dict[int, SpooledColumn] = {}
        self._corrections: dict[int, set[str]] = {}  # that converting each column noted
        headings = spelled_as({*uses.named, *keys.text}, layout.headings)
        super().__init__(headings, len(self._cells[0]))

    def as_written(self) -> list[tuple[str, pa.ChunkedArray]]:
        """Return each column's heading and cells, all as text."""
        columns = (column.slice(0, self.rows) for column in self._cells)
        return list(zip(self._layout.headings, columns, strict=True))

    def _parse(self, block: Block) -> pa.Table:
        """Every cell as text, without empty rows, comments and repeats of the headings."""
        headings, delimiter, body = self._layout.headings, self._layout.delimiter, block.text
        if delimiter == " ":
            body = _SPACES_OUTSIDE_QUOTES.sub(lambda match: match["quoted"] or " ", body)
            body = re.sub(r"(?<![^\r\n]) | (?![^\r\n])", "", body)  # at the ends of lines
        elif f'{delimiter} "' in body:
            body = body.replace(f'{delimiter} "', f'{delimiter}"')
        uneven: list[str] = []

        def judge(row: pyarrow.csv.InvalidRow) -> str:
            if not self._is_blank(row.text):
                uneven.append(row.text)
            return "error" if uneven else "skip"

        names = [str(number) for number in range(len(headings))]
        content = body.encode() + b"\n"
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(content),
                pyarrow.csv.ReadOptions(
                    column_names=names, use_threads=False, block_size=len(content) + 1
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=delimiter, newlines_in_values=True, invalid_row_handler=judge
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
        except pa.ArrowInvalid:
            if not uneven:
                raise
            raise self._uneven(block, uneven[0]) from None
        if '"' in body:
            self._refuse_open_quotes(block, table)
        return self._without_blanks(table)

    def _is_blank(self, line: str) -> bool:
        is_comment = line.lstrip().startswith("#") and not line.startswith("#N/A")
        return is_comment or not line.strip(f'{self._layout.delimiter} \t"\x1a')

    def _refuse_open_quotes(self, block: Block, table: pa.Table) -> None:
        """A quote that is not closed takes the following rows into its cell."""
        delimiter = re.escape(self._layout.delimiter)
        row = rf"[\r\n]([^\r\n]*{delimiter}){{{table.num_columns - 1}}}"
        for column in table.columns:
            for cell in column.filter(pc.match_substring_regex(column, row))[:1].to_pylist():
                opening = '"' + cell.partition('"')[0].rstrip()
                before = block.text[: block.text.find(opening)]
                line = self._lines_above(block) + before.count("\n") + 1
                raise MisfitError(f"line {line} opens a quote that takes in other rows. Close it")

    def _without_blanks(self, table: pa.Table) -> pa.Table:
        first = pc.utf8_trim_whitespace(table.column(0))
        for row in [""] * table.num_columns, self._layout.headings:
            if pc.any(pc.equal(first, row[0])).as_py():
                pairs = zip(map(pc.utf8_trim_whitespace, table.columns), row, strict=True)
                differs = reduce(pc.or_, (pc.not_equal(*pair) for pair in pairs))
                table, first = table.filter(differs), first.filter(differs)
        return table

    def _refuse_doubtful_comment(self) -> None:
        """A # in front of every row is part of its first cell. In front of some, it may not be."""

        def is_commented(piece: pa.ChunkedArray) -> pa.ChunkedArray:
            return pc.match_substring_regex(pc.utf8_trim_whitespace(piece), "^#([^A-Z]|$)")

        column = self._cells[0]
        value = column.first(is_commented)
        if value and column.first(lambda piece: pc.invert(is_commented(piece))) is not None:
            raise MisfitError(
                f"{self._line_of(0, value.strip())} starts with {value.strip()!r:.40} and has "
                "every column, so it may be a comment or a row. Delete the line, or its #"
            )

    def _refuse_total(self) -> None:
        """A spreadsheet's sums may pass for a position."""
        rows = len(self._cells[0])
        last = self._cells[0].slice(rows - 1, rows)[0].as_py().strip() if rows else ""
        if _TOTAL.fullmatch(last):
            raise MisfitError(
                f"{self._line_of(0, last)} starts with {last!r}, so it is probably not an "
                "observation. Delete the line"
            )

    @contextmanager
    def _present(self, number: int) -> Iterator[SpooledColumn]:
        """Yield a column's cells, with nulls for the words that mean missing.

        They, and all columns that are made from them, last until the end of the block.
        """
        words = pa.array([*_MISSING, *(word.lower() for word in self._keys.missing)])

        def with_nulls(piece: pa.ChunkedArray) -> pa.ChunkedArray:
            piece = pc.utf8_trim_whitespace(piece)
            return pc.if_else(pc.is_in(pc.utf8_lower(piece), words), None, piece)

        with closing(Spool(_CONVERSION_MEMORY_BYTES)) as spool:
            yield self._cells[number].map(with_nulls, spool)

    def _kind(self, number: int, present: SpooledColumn) -> str:
        name = self.name_of(number)
        if name in self._keys.text:
            return "text"
        sample = _spread_sample(present)
        if not sample and re.search("date|time", name.lower()):  # as on a day with no observation
            headings = "".join(self._layout.headings).lower()
            return "time of day" if "date" not in name.lower() and "date" in headings else "date"
        kind, texts = cells.kind_of(sample), self._compared_with(name)
        if texts and kind == "number":
            return "code" if cells.are_codes(present, texts) else kind
        if texts:
            return "text"
        # Its words would be stored as NaN, so converting it must say which cell is in the way.
        return "number" if kind == "text" and name in self._uses.numeric else kind

    def _compared_with(self, name: str) -> set[str]:
        return {text for column, text in self._uses.compared if column == name}

    @cached_property
    def _usual_mark(self) -> str:
        """The decimal mark that the first rows prove, or that the delimiter implies, or ""."""
        rows = min(_SAMPLE_ROWS, self.rows)
        sample = {cell.strip() for column in self._cells for cell in _heads(column.slice(0, rows))}
        marks = cells.marks_proven(sample)
        if not marks and self._layout.delimiter != ";":
            return "."
        return marks.pop() if len(marks) == 1 else ""

    def type_of(self, number: int) -> pa.DataType:
        if number not in self._converted:
            with self._present(number) as present:
                kind = self._kinds[number] = self._kind(number, present)
                if kind != "number":
                    return _TYPES[kind]
                # A fault is reported if the column is read, and not when it is only looked at.
                with suppress(cells.CellError):
                    self._convert(number, present)
        return self._converted[number].type if number in self._converted else pa.float64()

    def column_attributes(self, number: int) -> Mapping[str, object]:
        units = "".join(self._layout.units[number : number + 1])
        return {"units": units} if units else {}

    def values(self, number: int, start: int, stop: int) -> pa.ChunkedArray:
        if self._kinds[number] == "text":
            return pc.utf8_trim_whitespace(self._cells[number].slice(start, stop))
        if number not in self._converted:
            try:
                with self._present(number) as present:
                    self._convert(number, present)
            except cells.CellError as error:
                raise self._explained(number, error) from None
        for name in self._corrections[number]:
            corrections.note(name)
        return self._converted[number].slice(start, stop)

    def _convert(self, number: int, present: SpooledColumn) -> None:
        with corrections.noting() as noted:  # they count only if the column is read
            values = self._values_of(self._kinds[number], self.name_of(number), present)
        self._converted[number] = values.map(lambda piece: piece, self._spool)
        self._corrections[number] = noted

    def _values_of(self, kind: str, name: str, present: SpooledColumn) -> SpooledColumn:
        keys = self._keys
        if kind == "number":
            if keys.percent:
                present = present.map(partial(cells.without_percent, keys.percent))
            return cells.to_numbers(present, name, keys.decimal, self._usual_mark)
        if kind == "date":
            return cells.to_dates(present, name, keys.date_order)
        if kind == "code":
            for piece in present:
                cells.note_codes(piece, self._compared_with(name))
            return present
        convert = cells.to_truth_values if kind == "truth value" else cells.to_times_of_day
        return present.map(lambda piece: convert(piece, name))

    # Messages

    def _explained(self, number: int, error: cells.CellError) -> MisfitError:
        where = f"{self._line_of(number, error.value)}, column {self.name_of(number)}"
        message = f"{where}: {error.value!r:.60} {error.problem}"
        for when, keys in error.fixes.items():
            message += f". {when}, set {self._offer(keys)}"
        if error.fixes:
            return TableQuestionError(message, list(error.fixes.values()))
        return MisfitError(message)

    def _offer(self, keys: Mapping[str, object]) -> str:
        """The job's keys with these added, so that pasting them loses none."""
        merged = self._keys.model_dump(mode="json", exclude_defaults=True)
        for key, value in keys.items():
            merged[key] = merged.get(key, []) + value if isinstance(value, list) else value
        return self._wording(merged)

    def _uneven(self, block: Block, text: str) -> MisfitError:
        width = len(self._layout.headings)
        for line, row in self._rows(block):
            if len(row) != width and not self._is_blank(self._layout.delimiter.join(row)):
                return MisfitError(
                    f"line {line} has {len(row)} columns where the headings have {width}: "
                    f"{text!r:.80}. Correct the line, or delete it if it is not an observation"
                )
        return MisfitError(
            f"the row {text!r:.80} does not have the {width} columns of the headings"
        )

    def _line_of(self, number: int, value: str) -> str:
        unquoted = value.partition('"')[0]
        for block in self._text.blocks(self._layout):
            for line, row in self._rows(block) if unquoted in block.text else ():
                if len(row) > number and row[number].strip() == value:
                    return f"line {line}"
        return "a line"

    def _rows(self, block: Block) -> Iterator[tuple[int, list[str]]]:
        """Each row after its line number, which Arrow does not keep."""
        lines = io.StringIO(block.text, newline=None)
        reader = csv.reader(lines, delimiter=self._layout.delimiter, skipinitialspace=True)
        above = self._lines_above(block)
        with suppress(csv.Error):
            yield from ((above + reader.line_num, row) for row in reader)

    def _lines_above(self, block: Block) -> int:
        return self._text.lines_before_part + block.lines_above


def _spread_sample(present: SpooledColumn) -> list[str]:
    """Return up to _SAMPLE_ROWS of the cells that are not null, evenly spaced."""
    step = (len(present) - present.null_count) // _SAMPLE_ROWS + 1
    sample: list[str] = []
    passed = 0
    for piece in map(pc.drop_null, present):
        rows = range(-passed % step, len(piece), step)
        sample += _heads(piece.take(pa.array(rows, pa.int64())))
        passed += len(piece)
    return sample


def _heads(texts: pa.ChunkedArray) -> list[str]:
    return pc.utf8_slice_codeunits(texts, 0, _SAMPLE_CHARACTERS).to_pylist()
