"""What rounding may have done to a value, which a limit on differences allows for.

Steps of 0.1 differ by a little more or less than 0.1. The allowance for a pair is the sum of its
two values' own, so it is symmetric, and no other point or tile has a say in it.
"""

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.compile.internals import jitable
from coexdbscan.core.compile.jit import kernel

ARITHMETIC = 2.0**-36  # of a limit, for values that are what is left of larger ones
LARGEST_SHARE = 1 / 8  # of a limit, so that a limit of 0 still means equal
_DOUBLE = 2.0**-52  # two roundings in float64, as of a scale and an offset
_SINGLE = 2.0**-24  # one in float32


@jitable(forceinline=True)
def rounding(value: float, limit: float) -> float:
    """A fraction that float32 holds exactly is taken to have been stored in it."""
    was_single = (np.float64(np.float32(value)) == value) & (np.rint(value) != value)
    error = abs(value) * (_SINGLE if was_single else _DOUBLE)
    return min(error + limit * (ARITHMETIC / 2), limit * LARGEST_SHARE)


@kernel
def _fill_roundings(values: NDArray, limit: float, out: NDArray) -> None:
    for row in range(len(values)):
        out[row] = rounding(values[row], limit)


def roundings(values: NDArray[np.float64], limit: float) -> NDArray[np.float64]:
    """The `rounding` of each of some values."""
    out = np.empty(len(values))
    _fill_roundings(np.require(values, np.float64, ["C", "W"]), float(limit), out)
    return out
