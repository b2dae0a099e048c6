"""The text of a CSV file, or of a part of it, in blocks that end where rows do."""

import codecs
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import BinaryIO, NamedTuple, cast

from coexdbscan.granules.misfits import MisfitError, TableQuestionError
from coexdbscan.granules.table_layout import TextLayout

BLOCK_BYTES = 2**22
_LONGEST_ROW = 2**24  # in characters
_MOST_CHARACTER_BYTES = 4
_LINE_BYTES = 2**17  # read at a time, in search of the end of a line


class Block(NamedTuple):
    """Whole rows. `lines_above` counts from the start of the part."""

    text: str
    lines_above: int


class CsvText:
    """With a `part`, the text is the lines that start in that range of the file's bytes.

    `offer` says how the user can give some keys of the table's format.
    """

    def __init__(
        self,
        stream: BinaryIO,
        encoding: str,
        part: range | None,
        offer: Callable[[Mapping[str, object]], str],
    ) -> None:
        self._stream, self._encoding, self._offer = stream, encoding, offer
        self._start = self._line_start(part.start) if part else 0
        self._stop = self._line_start(part.stop) if part else None

    def head(self, characters: int) -> str:
        """Return the first characters of the whole file."""
        pieces = self._decoded(0, _MOST_CHARACTER_BYTES * characters, is_whole=False)
        return "".join(pieces)[:characters]

    def blocks(self, layout: TextLayout) -> Iterator[Block]:
        """Yield the text below the headings, as at least one block."""
        lines_above, to_skip = (0, 0) if self._start else (layout.lines, layout.characters)
        pending = ""
        for text in self._decoded(self._start, self._stop):
            # Rows are cut off only when more text follows, so a small file is never searched.
            end = _end_of_rows(pending, layout.delimiter)
            if end:
                yield Block(pending[:end], lines_above)
                lines_above += _line_count(pending[:end])
            elif len(pending) > _LONGEST_ROW:
                raise MisfitError(
                    f"line {self.lines_before_part + lines_above + 1} starts a row of over "
                    f"{_LONGEST_ROW:,} characters. It may open a quote that is never closed"
                )
            pending = pending[end:] + text[to_skip:]
            to_skip = max(0, to_skip - len(text))
        yield Block(pending, lines_above)

    @cached_property
    def lines_before_part(self) -> int:
        """The number of lines above the part. Counting reads them, so it is for messages alone."""
        return self._lines_before(self._start)

    def _lines_before(self, position: int) -> int:
        return sum(content.count(b"\n") for content in self._pieces(0, position))

    def _pieces(self, start: int, stop: int | None) -> Iterator[bytes]:
        while stop is None or start < stop:
            self._stream.seek(start)
            size = BLOCK_BYTES if stop is None else min(BLOCK_BYTES, stop - start)
            content = self._stream.read(size)
            if not content:
                return
            yield content
            start += len(content)

    def _decoded(self, start: int, stop: int | None, is_whole: bool = True) -> Iterator[str]:
        """Yield the text of these bytes. Unless `is_whole`, they may end within a character."""
        decoder = codecs.getincrementaldecoder(self._encoding)()
        position = start
        try:
            for content in self._pieces(start, stop):
                yield decoder.decode(content)
                position += len(content)
            decoder.decode(b"", final=is_whole)
        except UnicodeError as error:
            line = self._lines_before(position) + 1
            if isinstance(error, UnicodeDecodeError):
                line += error.object.count(b"\n", 0, error.start)
            raise TableQuestionError(
                f"line {line} is not {self._encoding.removesuffix('-sig')} text. Save the file as "
                f"UTF-8, or name its encoding, as in {self._offer({'encoding': 'cp1252'})} "
                "(or utf-16, for Excel's Unicode text)",
                [{"encoding": "cp1252"}],
            ) from None

    def _line_start(self, position: int) -> int:
        """Return where the first line starts that does so at `position` or later."""
        if not position:
            return 0
        position -= 1
        self._stream.seek(position)
        while ahead := self._stream.read(_LINE_BYTES):
            end = re.search(rb"\r\n|\r|\n", ahead)
            if end:
                return position + end.end()
            position += len(ahead)
        return position


def _line_count(text: str) -> int:
    return text.count("\n") or text.count("\r")


def _end_of_rows(text: str, delimiter: str) -> int:
    """Return the length of the whole rows at the start of a text. A quoted line break ends none."""
    stop = len(text) - text.endswith("\r")  # a \n may follow
    if '"' not in text:
        return max(text.rfind("\n", 0, stop), text.rfind("\r", 0, stop)) + 1
    # A quote opens only at the start of a cell, or after one space there. Elsewhere it is text.
    marks = " \t" if delimiter == " " else re.escape(delimiter)
    opens = rf"(?:(?<![^{marks}\r\n])|(?<=[{marks}] ))"
    quoted, stray = rf'{opens}(?:"[^"]*+")++', rf'(?!{opens})"'
    rows = re.compile(rf'(?:(?:[^"\r\n]++|{quoted}|{stray})*+[\r\n])*+')
    return cast(re.Match[str], rows.match(text, 0, stop)).end()
