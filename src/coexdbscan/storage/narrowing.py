"""Rows of eight-byte items, stored in four bytes wherever a column holds float32 values.

Most of a granule's values are float32, and scratch costs by the byte.
"""

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.compile.jit import kernel

_BLOCK = 512  # rows that stay in cache while each column is done


@kernel
def _find_narrow(values: NDArray, bits: NDArray, width: int, is_narrow: NDArray) -> None:
    """Below float32's normal range, a conversion depends on the processor's mode."""
    for start in range(0, len(values), _BLOCK * width):
        for column in range(width):
            holds = is_narrow[column]
            for at in range(
                start + column, min(start + _BLOCK * width, len(values)) * holds, width
            ):
                size = abs(values[at])
                is_exact = np.float64(np.float32(values[at])) == values[at]
                holds &= is_exact & ((size > 1e-37) | (bits[at] << 1 == 0))
            is_narrow[column] = holds


def narrow_columns(array: NDArray) -> list[bool]:
    """Which columns of an array of eight-byte items, as float64, are the same in float32."""
    flat, is_narrow = array.reshape(-1), np.ones(np.prod(array.shape[1:], dtype=int), np.bool_)
    _find_narrow(flat.view(np.float64), flat.view(np.int64), len(is_narrow), is_narrow)
    return is_narrow.tolist()


def packed_row(is_narrow: list[bool]) -> np.dtype:
    return np.dtype([(str(k), "<f4" if each else "<i8") for k, each in enumerate(is_narrow)])


def _columns(array: NDArray, row: np.dtype) -> list[tuple[str, NDArray]]:
    names = row.names or ()
    columns = array.reshape(len(array), len(names)).T
    return [
        (name, column.view(np.float64 if row[name].itemsize == 4 else np.int64))
        for name, column in zip(names, columns, strict=True)
    ]


def pack(array: NDArray, row: np.dtype) -> NDArray:
    packed = np.empty(len(array), row)
    for name, column in _columns(array, row):
        packed[name] = column
    return packed


def unpack(packed: NDArray, out: NDArray) -> None:
    for start in range(0, len(out), 16 * _BLOCK):
        rows = slice(start, start + 16 * _BLOCK)
        for name, column in _columns(out[rows], packed.dtype):
            column[:] = packed[name][rows]
