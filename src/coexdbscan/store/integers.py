"""Which type holds a variable's whole numbers, and moving values between such types."""

import enum
import operator
from collections.abc import Iterable
from functools import reduce

import numpy as np
from numpy.typing import DTypeLike, NDArray

ATTRIBUTE = "integer_traits"
FLOAT = np.dtype(np.float64)
EXACT_BELOW = 2.0**53
# netCDF's default fills, which granules therefore cannot count on as data either.
FILLS = {"i": -(2**63) + 2, "u": 2**64 - 2}


class Traits(enum.IntFlag):
    """What some values need of a type. Those of several granules or windows are joined by `|`."""

    UNSIGNED = 1  # they were uint64
    NEGATIVE = 2
    LARGE = 4  # float64 may round them
    GAPS = 8
    FLOATS = 16

    @property
    def dtype(self) -> np.dtype:
        """The type to store them in. Gaps are NaN, unless floats would round the rest."""
        either_sign = Traits.UNSIGNED | Traits.NEGATIVE
        if Traits.FLOATS in self or either_sign | Traits.LARGE in self:
            return FLOAT
        if Traits.GAPS in self and Traits.LARGE not in self:
            return FLOAT
        return np.dtype(np.uint64 if self & either_sign == Traits.UNSIGNED else np.int64)

    @property
    def working_dtype(self) -> np.dtype:
        """Their type on scratch and in memory, which is float64 wherever that is exact."""
        return self.dtype if Traits.LARGE in self else FLOAT

    @property
    def fill(self) -> int | None:
        """The integer that stands for a missing value, if one must."""
        return FILLS.get(self.dtype.kind) if Traits.GAPS in self else None


def joined(traits: Iterable[int]) -> Traits:
    return Traits(reduce(operator.or_, set(traits), 0))


def traits_of(numbers: NDArray[np.float64], may_have_fractions: bool) -> Traits:
    least, most = np.fmin.reduce(numbers, initial=0), np.fmax.reduce(numbers, initial=0)
    gaps = np.isnan(numbers)
    has_fractions = may_have_fractions and not (gaps | (numbers == np.rint(numbers))).all()
    found = {
        Traits.FLOATS: has_fractions or least < -(2.0**63) or most > 2.0**64,
        Traits.NEGATIVE: least < 0,
        Traits.UNSIGNED: most > 2.0**63,
        Traits.LARGE: max(-least, most) >= EXACT_BELOW,
        Traits.GAPS: gaps.any(),
    }
    return joined(trait for trait, holds in found.items() if holds)


def converted(values: NDArray, dtype: DTypeLike) -> NDArray:
    """Floats or 64-bit integers in another such type, with missing values marked in its way."""
    dtype = np.dtype(dtype)
    if values.dtype.kind == dtype.kind:
        return values.astype(dtype, copy=False)
    missing = np.isnan(values) if values.dtype.kind == "f" else values == FILLS[values.dtype.kind]
    with np.errstate(invalid="ignore"):
        result = values.astype(dtype)
    result[missing] = FILLS.get(dtype.kind, np.nan)
    return result
