"""Ordering by integer keys. Sorting plain words is far quicker than any indirect sort."""

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.compile.jit import kernel


@kernel
def _pack_with_rows(keys: NDArray, row_bits: int, words: NDArray) -> None:
    for row in range(len(keys)):
        words[row] = np.int64(keys[row]) << row_bits | row


def ascending(keys: NDArray, bits: int) -> NDArray[np.int64]:
    """A stable argsort of non-negative keys below 2^bits.

    Where each key and its row fit in one word, a plain sort of those words is much quicker.
    """
    row_bits = len(keys).bit_length()
    if bits + row_bits > 63:
        return np.argsort(keys, kind="stable")
    words = np.empty(len(keys), np.int64)
    _pack_with_rows(keys, row_bits, words)
    words.sort()
    words &= (1 << row_bits) - 1
    return words


def run_starts(keys: NDArray) -> NDArray[np.intp]:
    """Where each run of equal keys begins."""
    is_first = np.ones(len(keys), np.bool_)
    np.not_equal(keys[1:], keys[:-1], out=is_first[1:])
    return np.flatnonzero(is_first)
