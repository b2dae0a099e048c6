"""A Parquet file, or some of its row groups. A column is decoded only when it is read.

A row group may be of any size, so it is decoded in batches. Only a page must be unpacked whole.

Besides its own columns, a file has the two coordinates of its points if it is GeoParquet, and a
column for each folder above it that is named as Hive does, such as `satellite=1`.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import accumulate
from typing import BinaryIO
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from coexdbscan.granules import corrections
from coexdbscan.granules.failures import library_call
from coexdbscan.granules.formats import compressed_blocks
from coexdbscan.granules.formats.tables.columns import TableFile
from coexdbscan.granules.formats.tables.points import point_column
from coexdbscan.granules.misfits import MisfitError
from coexdbscan.granules.table_layout import position_named
from coexdbscan.job.paths import is_url, without_secrets

_BATCH_ROWS = 2**18
_BUFFER_BYTES = 2**24  # for each column. Without one, its bytes in a row group are read at once.
_PAGE_HEADER_BYTES = 8  # enough for its first two fields
_REWRITE = "pyarrow.parquet.write_table(pyarrow.parquet.read_table(OLD), NEW)"
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_MOST_MICROSECONDS = 2**63 // 1000  # that nanoseconds can hold


def _partitions(location: str) -> dict[str, pa.Scalar]:
    """Return the values that the folders of a file's location give, by the name of their column."""
    found = {}
    for folder in without_secrets(location).partition("::")[0].split("/")[:-1]:
        name, is_partition, value = unquote(folder).partition("=")
        if is_partition:
            typed = int(value) if re.fullmatch(r"-?[0-9]{1,18}", value) else value
            found[name] = pa.scalar(None if value == _NULL_PARTITION else typed)
    return found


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
    """With a `part`, the granule has the row groups that start in that range of bytes."""

    def __init__(self, stream: BinaryIO, location: str, part: range | None) -> None:
        self._stream = stream
        with library_call():
            self._file = pq.ParquetFile(
                stream if is_url(location) else location,
                pre_buffer=False,
                buffer_size=_BUFFER_BYTES,
                coerce_int96_timestamp_unit="us",  # in nanoseconds, the year 9999 would be 1816
                page_checksum_verification=True,
            )
            self._schema = self._file.schema_arrow
            groups = [self._file.metadata.row_group(k) for k in range(self._file.num_row_groups)]
            first_bytes = list(map(_first_byte, groups)) if part else []
        self._starts = list(accumulate((group.num_rows for group in groups), initial=0))
        self._part = range(self._starts[-1])
        if part:
            # They only rise, so the parts hold each row once and in order, even past empty groups.
            places = list(accumulate(first_bytes, max))
            first, stop = (self._starts[bisect_left(places, at)] for at in (part.start, part.stop))
            self._part = range(first, stop)
        self._cursors: dict[int, _Cursor] = {}
        self._points = point_column(self._schema)
        names = self._schema.names
        self._axes = [f"{self._points.name}_{axis}" for axis in "xy"] if self._points else []
        self._own_positions = set(map(position_named, names)) - {""}
        self._partitions = {
            name: value
            for name, value in _partitions(location).items()
            if name not in names and position_named(name) not in self._own_positions
        }
        self._axes = [] if set(self._axes) & set(names) else self._axes
        self._stored = len(names)  # the columns with higher numbers are made from other things
        self._names = [*names, *self._axes, *self._partitions]
        super().__init__(self._names, len(self._part))

    def close(self) -> None:
        self._cursors.clear()
        self._file.close()

    def type_of(self, number: int) -> pa.DataType:
        name = self._names[number]
        if number < self._stored:
            return self._schema.field(number).type
        return pa.float64() if name in self._axes else self._partitions[name].type

    def column_attributes(self, number: int) -> Mapping[str, object]:
        name = self._names[number]
        if number < self._stored:
            metadata = self._schema.field(number).metadata or {}
            return {key.decode(errors="replace"): value for key, value in metadata.items()}
        if name not in self._axes:
            return {}
        if len(self._own_positions) < 2:
            return {"standard_name": ("longitude", "latitude")[self._axes.index(name)]}
        return {"coverage_content_type": "coordinate"}

    def values(self, number: int, start: int, stop: int) -> pa.ChunkedArray:
        name = self._names[number]
        if number < self._stored:
            return self._stored_values(number, start, stop)
        if self._points and name in self._axes:
            points = self._stored_values(self._names.index(self._points.name), start, stop)
            return self._points.coordinate(points, self._axes.index(name))
        corrections.note("columns that a Parquet file's folders give")
        return pa.chunked_array([pa.repeat(self._partitions[name], stop - start)])

    def _stored_values(self, number: int, start: int, stop: int) -> pa.ChunkedArray:
        start, stop = start + self._part.start, stop + self._part.start
        group = bisect_right(self._starts, start) - 1
        cursor = self._cursors.get(number)
        if cursor is None or start < cursor.start or cursor.stop < self._starts[group]:
            cursor = _Cursor(self._starts[group], self._batches(number, group))
            self._cursors[number] = cursor
        values = cursor.rows(start, stop)
        self._note_far_dates(self._names[number], values)
        return values

    def _batches(self, number: int, first_group: int) -> Iterator[pa.Array]:
        name = self._names[number]
        for group in range(first_group, self._file.num_row_groups):
            self._refuse_large_pages(name, group)
            with library_call():
                batches = self._file.iter_batches(_BATCH_ROWS, [group], [name], use_threads=False)
                yield from (batch.column(name) for batch in batches)

    def _note_far_dates(self, name: str, values: pa.ChunkedArray) -> None:
        if pa.types.is_timestamp(values.type) and name in self._leaves:
            is_int96 = self._file.schema.column(self._leaves[name]).physical_type == "INT96"
            furthest = pc.max(pc.abs(values.cast(pa.int64()))).as_py() if is_int96 else 0
            if (furthest or 0) > _MOST_MICROSECONDS:
                corrections.note("Parquet's int96 dates outside the years 1678 to 2262")

    @cached_property
    def _leaves(self) -> dict[str, int]:
        """The number of each stored column, by its path. Nested fields have several."""
        return {leaf.path: number for number, leaf in enumerate(self._file.schema)}

    def _refuse_large_pages(self, name: str, group: int) -> None:
        """Some writers put all of a column's row group in one page. The first pages tell."""
        if name not in self._leaves:
            return
        with library_call():
            chunk = self._file.metadata.row_group(group).column(self._leaves[name])
        if chunk.total_uncompressed_size > compressed_blocks.MOST_BLOCK_BYTES:
            for start in filter(None, (chunk.dictionary_page_offset, chunk.data_page_offset)):
                self._stream.seek(start)
                size = _page_bytes(self._stream.read(_PAGE_HEADER_BYTES))
                compressed_blocks.refuse_large_block(f"the column {name}", size, "page", _REWRITE)
