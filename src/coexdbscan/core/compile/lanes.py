"""Loops that several kernels need, written with vector instructions."""

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.compile.intrinsics import (
    LANES,
    count_bits,
    larger,
    largest_lane,
    load_lanes,
    repeat,
    smaller,
    store_bytes_plus,
    subtract,
)
from coexdbscan.core.compile.jit import step

# For each byte, a word whose bytes are the positions of its set bits.
_POSITIONS = np.array(
    [int.from_bytes([bit for bit in range(8) if byte >> bit & 1], "little") for byte in range(256)]
)


@step
def list_lanes(lanes: int, start: int, items: NDArray, count: int) -> int:
    """Append `start` plus each set bit's position to `count` int32 items. Return the new count.

    It has no branch to mispredict, and may overwrite eight more items.
    """
    for shift in range(0, LANES, 8):
        byte = lanes >> shift & 255
        end = np.int64(items.ctypes.data) + 4 * count
        store_bytes_plus(end, _POSITIONS[np.uint64(byte)], start + shift)
        count += count_bits(byte)
    return count


@step
def range_of(values: NDArray) -> tuple[float, float]:
    """The lowest and the highest of some contiguous float64 values."""
    low = high = values[0]
    if len(values) < LANES:
        for value in values:
            low, high = min(low, value), max(high, value)
        return low, high
    lows = highs = repeat(low)
    for start in range(0, len(values), LANES):  # the last load overlaps the one before
        lanes = load_lanes(np.int64(values.ctypes.data) + 8 * min(start, len(values) - LANES))
        lows, highs = smaller(lows, lanes), larger(highs, lanes)
    return -largest_lane(subtract(repeat(0.0), lows)), largest_lane(highs)
