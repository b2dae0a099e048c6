"""Ordering by integer keys. Sorting plain words is far quicker than any indirect sort."""

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.compile.jit import in_chunks, kernel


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


def sort_in_threads(words: NDArray[np.int64], threads: int) -> None:
    """Sort in place, by halving at the median until each thread has a part."""
    parts = [words]

    def halve(start: int, stop: int) -> None:
        for part in parts[start:stop]:
            part.partition(len(part) // 2)

    def sort(start: int, stop: int) -> None:
        for part in parts[start:stop]:
            part.sort()

    while len(parts) < threads:
        in_chunks(halve, len(parts), threads)
        parts = [half for part in parts for half in np.split(part, [len(part) // 2])]
    in_chunks(sort, len(parts), threads)


def take_rows(values: NDArray, rows: NDArray, threads: int) -> NDArray:
    """`values[rows]`, for rows that are known to exist."""
    values = np.ascontiguousarray(values)  # or else each call of `take` would copy it
    taken = np.empty((len(rows), *values.shape[1:]), values.dtype)

    def take(start: int, stop: int) -> None:  # in any other mode, NumPy fills a buffer first
        values.take(rows[start:stop], axis=0, out=taken[start:stop], mode="clip")

    if taken.size:
        in_chunks(take, len(rows), threads)
    return taken


def run_starts(keys: NDArray) -> NDArray[np.intp]:
    """Where each run of equal keys begins."""
    is_first = np.ones(len(keys), np.bool_)
    np.not_equal(keys[1:], keys[:-1], out=is_first[1:])
    return np.flatnonzero(is_first)
