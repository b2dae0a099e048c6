"""A Parquet file, or some of its row groups. A column is decoded only when it is read.

A row group may be of any size, so it is decoded in batches. Only a page must be unpacked whole.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import accumulate
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from coexdbscan.granules.formats import compressed_blocks
from coexdbscan.granules.formats.tables.columns import TableFile
from coexdbscan.granules.misfits import MisfitError

_BATCH_ROWS = 2**18
_BUFFER_BYTES = 2**24  # for each column. Without one, its bytes in a row group are read at once.
_PAGE_HEADER_BYTES = 8  # enough for its first two fields
_REWRITE = "pyarrow.parquet.write_table(pyarrow.parquet.read_table(OLD), NEW)"


def _first_byte(group: pq.RowGroupMetaData) -> int:
    return group.column(0).data_page_offset


def _page_bytes(header: bytes) -> int:
    """Return the unpacked size of a page, which pyarrow does not tell.

    In Thrift's compact protocol, the header starts with a tag, the page's type, a tag, and then the
    size: doubled, in groups of 7 bits, of which all but the last have the eighth bit set.
    """
    doubled = 0
    for place, byte in enumerate(header[3:]):
        doubled |= (byte & 0x7F) << (7 * place)
        if byte < 0x80:
            break
    return doubled // 2


class _Cursor:
    """Decodes a column forwards from the row `start`, and keeps the batches of the last request."""

    def __init__(self, start: int, batches: Iterator[pa.Array]) -> None:
        self._batches = batches
        self._kept: list[pa.Array] = []
        self.start = self.stop = start  # of the rows that are kept

    def rows(self, start: int, stop: int) -> pa.ChunkedArray:
        """`start` may not be less than that of the last request."""
        while True:
            while self._kept and self.start + len(self._kept[0]) <= start:
                self.start += len(self._kept.pop(0))
            if self.stop >= stop:
                return pa.chunked_array(self._kept).slice(start - self.start, stop - start)
            batch = next(self._batches, None)
            if batch is None:
                raise MisfitError("is damaged: a column has fewer rows than the file states")
            self._kept.append(batch)
            self.stop += len(batch)


class ParquetTable(TableFile):
    """With a `part`, the granule has the row groups that start in that range of bytes.

    `path` is that of `stream` if the file is local, for pyarrow to read by itself.
    """

    def __init__(self, stream: BinaryIO, path: str | None, part: range | None) -> None:
        self._stream = stream
        self._file = pq.ParquetFile(path or stream, pre_buffer=False, buffer_size=_BUFFER_BYTES)
        self._schema = self._file.schema_arrow
        groups = [self._file.metadata.row_group(k) for k in range(self._file.num_row_groups)]
        self._starts = list(accumulate((group.num_rows for group in groups), initial=0))
        self._part = range(self._starts[-1])
        if part:
            # They only rise, so the parts hold each row once and in order, even past empty groups.
            places = list(accumulate(map(_first_byte, groups), max))
            first, stop = (self._starts[bisect_left(places, at)] for at in (part.start, part.stop))
            self._part = range(first, stop)
        self._cursors: dict[int, _Cursor] = {}
        super().__init__(self._schema.names, len(self._part))

    def close(self) -> None:
        self._cursors.clear()
        self._file.close()

    def type_of(self, number: int) -> pa.DataType:
        return self._schema.field(number).type

    def column_attributes(self, number: int) -> Mapping[str, object]:
        metadata = self._schema.field(number).metadata or {}
        return {key.decode(errors="replace"): value for key, value in metadata.items()}

    def values(self, number: int, start: int, stop: int) -> pa.ChunkedArray:
        start, stop = start + self._part.start, stop + self._part.start
        group = bisect_right(self._starts, start) - 1
        cursor = self._cursors.get(number)
        if cursor is None or start < cursor.start or cursor.stop < self._starts[group]:
            cursor = _Cursor(self._starts[group], self._batches(number, group))
            self._cursors[number] = cursor
        return cursor.rows(start, stop)

    def _batches(self, number: int, first_group: int) -> Iterator[pa.Array]:
        name = self._schema.names[number]
        for group in range(first_group, self._file.num_row_groups):
            self._refuse_large_pages(name, group)
            for batch in self._file.iter_batches(_BATCH_ROWS, [group], [name], use_threads=False):
                yield batch.column(name)

    @cached_property
    def _leaves(self) -> dict[str, int]:
        """The number of each stored column, by its path. Nested fields have several."""
        return {leaf.path: number for number, leaf in enumerate(self._file.schema)}

    def _refuse_large_pages(self, name: str, group: int) -> None:
        """Some writers put all of a column's row group in one page. The first pages tell."""
        if name not in self._leaves:
            return
        chunk = self._file.metadata.row_group(group).column(self._leaves[name])
        if chunk.total_uncompressed_size > compressed_blocks.MOST_BLOCK_BYTES:
            for start in filter(None, (chunk.dictionary_page_offset, chunk.data_page_offset)):
                self._stream.seek(start)
                size = _page_bytes(self._stream.read(_PAGE_HEADER_BYTES))
                compressed_blocks.refuse_large_block(f"the column {name}", size, "page", _REWRITE)
