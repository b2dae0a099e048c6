"""Sets of points, as bits. Adding, removing and finding the next member take constant time."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.compile.intrinsics import LANES, lowest_bit, straddle
from coexdbscan.core.compile.jit import step


class Bits(NamedTuple):
    """Each level has one bit per word of the level below, set while that word is not zero."""

    words: NDArray[np.int64]
    middle: NDArray[np.int64]
    top: NDArray[np.int64]


def _pack(flags: NDArray[np.bool_]) -> NDArray[np.int64]:
    words = np.zeros(len(flags) // 64 + 2, np.int64)  # a spare word lets reads run past the end
    packed = np.packbits(flags, bitorder="little")
    words.view(np.uint8)[: len(packed)] = packed
    return words


def bits_of(flags: NDArray[np.bool_]) -> Bits:
    words = _pack(flags)
    middle = _pack(words != 0)
    return Bits(words, middle, _pack(middle != 0))


@step
def contains(bits: Bits, item: int) -> bool:
    return bits.words[np.uint64(item >> 6)] >> (item & 63) & 1 != 0


@step
def _set(level: NDArray, item: int) -> None:
    level[np.uint64(item >> 6)] |= 1 << (item & 63)


@step
def _clear(level: NDArray, item: int) -> bool:
    """Clear a bit, and say whether that emptied its word."""
    level[np.uint64(item >> 6)] &= ~(1 << (item & 63))
    return level[np.uint64(item >> 6)] == 0


@step
def insert(bits: Bits, item: int) -> None:
    _set(bits.words, item)
    _set(bits.middle, item >> 6)
    _set(bits.top, item >> 12)


@step
def remove(bits: Bits, item: int) -> None:
    if _clear(bits.words, item) and _clear(bits.middle, item >> 6):
        _clear(bits.top, item >> 12)


@step
def lanes_of(start: int, stop: int) -> int:
    """A word with one bit for each of the first `LANES` items of [start, stop)."""
    return (1 << min(stop - start, LANES)) - 1


@step
def members(bits: Bits, start: int, stop: int) -> int:
    """The first `LANES` items of [start, stop) as a word: bit k says if start + k is a member."""
    at = np.uint64(start >> 6)
    word = straddle(bits.words[at + np.uint64(1)], bits.words[at], start)
    return word & lanes_of(start, stop)


@step
def _bits_from(level: NDArray, item: int) -> int:
    return level[np.uint64(item >> 6)] & (-1 << (item & 63))


@step
def first(bits: Bits, start: int, stop: int) -> int:
    """The lowest member of [start, stop), or `stop` if there is none."""
    at = start >> 6
    word = _bits_from(bits.words, start)
    if word == 0:
        if (at + 1) << 6 >= stop:
            return stop
        middle_at = (at + 1) >> 6
        word = _bits_from(bits.middle, at + 1)
        if word == 0:
            top_at = (middle_at + 1) >> 6
            word = _bits_from(bits.top, middle_at + 1)
            while word == 0:
                top_at += 1
                if top_at << 18 >= stop:
                    return stop
                word = bits.top[top_at]
            middle_at = (top_at << 6) + lowest_bit(word)
            word = bits.middle[middle_at]
        at = (middle_at << 6) + lowest_bit(word)
        word = bits.words[at]
    return min((at << 6) + lowest_bit(word), stop)
