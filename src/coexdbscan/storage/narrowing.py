"""Telling which eight-byte columns can be stored in four bytes.

Most of a granule's values are float32, and scratch costs by the byte.
"""

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.compile.jit import kernel

_GLANCE = 64  # items that settle most columns that are not narrow


@kernel
def _holds_float32(values: NDArray, bits: NDArray) -> bool:
    """Below float32's normal range, a conversion depends on the processor's mode."""
    holds = True
    for at in range(len(values)):
        is_exact = np.float64(np.float32(values[at])) == values[at]
        holds &= is_exact & ((abs(values[at]) > 1e-37) | (bits[at] << 1 == 0))
    return holds


def is_narrow(column: NDArray) -> bool:
    """Whether eight-byte items, read as float64, come back from float32 with the same bits."""
    column = np.require(column, requirements=["C", "W"])
    return all(
        _holds_float32(part.view(np.float64), part.view(np.int64))
        for part in (column[:_GLANCE], column)
    )
