"""Observations as records, in which a region of a spill is a few ranges of bytes.

A record has a field for each column of `Observations`. It is float32 where that loses nothing.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from coexdbscan.pipeline.windows.observations import RANK
from coexdbscan.storage.narrowing import is_narrow

_BLOCK = 8192  # records that stay in cache while each column is copied


def field(records: NDArray, position: int) -> NDArray:
    return records[f"f{position}"]


def _as_field(column: NDArray, like: NDArray) -> NDArray:
    """A view of an eight-byte column that converts to and from a field without loss."""
    return column.view(np.float64 if like.dtype.kind == "f" else np.int64)


def floats(records: NDArray, position: int) -> NDArray[np.float64]:
    values = field(records, position)
    return values.astype(np.float64) if values.dtype.kind == "f" else values.copy().view(np.float64)


def pack(parts: list[Sequence[NDArray]]) -> NDArray:
    """The records of some parts, each a list of columns. They are used up, to bound memory."""
    kinds = ["<f4" if all(map(is_narrow, pieces)) else "<i8" for pieces in zip(*parts, strict=True)]
    kinds[RANK] = "<i8"  # a lone rank of 0 has the bits of a narrow float
    stop = sum(len(columns[0]) for columns in parts)
    records = np.empty(stop, ",".join(kinds))
    while parts:
        columns = parts.pop()
        own = records[stop - len(columns[0]) : stop]
        stop -= len(own)
        for start in range(0, len(own), _BLOCK):
            rows = slice(start, start + _BLOCK)
            for position, column in enumerate(columns):
                target = field(own[rows], position)
                target[:] = _as_field(column[rows], target)
    return records


def unpack(records: NDArray, rows: NDArray[np.int64], out: NDArray[np.int64]) -> None:
    """Fill `out`, of shape (columns, rows), with these rows of the records."""
    for start in range(0, len(rows), _BLOCK):
        block = slice(start, start + _BLOCK)
        chosen = records.take(rows[block])
        for position, column in enumerate(out):
            source = field(chosen, position)
            _as_field(column[block], source)[:] = source
