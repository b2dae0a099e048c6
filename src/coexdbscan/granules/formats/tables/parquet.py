"""A Parquet file, or some of its row groups. A column is decoded only when it is read."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from itertools import accumulate
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from coexdbscan.granules.formats.tables.columns import TableFile


def _first_byte(group: pq.RowGroupMetaData) -> int:
    return group.column(0).data_page_offset


class ParquetTable(TableFile):
    """With a `part`, the granule has the row groups that start in that range of bytes."""

    def __init__(self, source: str | BinaryIO, part: range | None = None) -> None:
        self._file = pq.ParquetFile(source, pre_buffer=False)
        self._schema = self._file.schema_arrow
        groups = [self._file.metadata.row_group(k) for k in range(self._file.num_row_groups)]
        self._starts = list(accumulate((group.num_rows for group in groups), initial=0))
        self._part = range(self._starts[-1])
        if part:
            # They only rise, so the parts hold each row once and in order, even past empty groups.
            places = list(accumulate(map(_first_byte, groups), max))
            first, stop = (self._starts[bisect_left(places, at)] for at in (part.start, part.stop))
            self._part = range(first, stop)
        # Slabs need not end where row groups do, so each column keeps the last that it decoded.
        self._decoded: dict[int, dict[int, pa.ChunkedArray]] = {}
        super().__init__(self._schema.names, len(self._part))

    def close(self) -> None:
        self._file.close()

    def type_of(self, number: int) -> pa.DataType:
        return self._schema.field(number).type

    def column_attributes(self, number: int) -> Mapping[str, object]:
        metadata = self._schema.field(number).metadata or {}
        return {key.decode(errors="replace"): value for key, value in metadata.items()}

    def values(self, number: int, start: int, stop: int) -> pa.ChunkedArray:
        start, stop = start + self._part.start, stop + self._part.start
        groups = range(bisect_right(self._starts, start) - 1, bisect_left(self._starts, stop))
        known = self._decoded.get(number, {})
        pieces = [known[k] if k in known else self._decode(number, k) for k in groups]
        self._decoded[number] = {groups[-1]: pieces[-1]}
        whole = pa.chunked_array(
            [chunk for piece in pieces for chunk in piece.chunks], pieces[0].type
        )
        return whole.slice(start - self._starts[groups[0]], stop - start)

    def _decode(self, number: int, group: int) -> pa.ChunkedArray:
        name = self._schema.names[number]
        return self._file.read_row_group(group, [name], use_threads=False).column(name)
