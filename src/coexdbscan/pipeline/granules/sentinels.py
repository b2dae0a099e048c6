"""Recognise fill values that a granule does not declare. They are reported, never dropped."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_MOST = 8


def looks_like_fill(stored: NDArray) -> NDArray[np.bool_]:
    """The likes of -999.3, 9999, 1e30, and the last few values of an integer type."""
    size = np.abs(stored.astype(np.float64))
    likely = (size >= 1e29) | np.isclose(size, 1e20, atol=0) | ((stored <= -99) & (stored > -100))
    likely |= np.isin(np.floor(size), [10**digits - 1 for digits in range(3, 10)])
    if stored.dtype.kind in "iu" and stored.itemsize > 1:
        limits = np.iinfo(stored.dtype)
        likely |= stored > limits.max - _MOST
        if limits.min:
            likely |= stored < limits.min + _MOST
    return likely


def as_written(stored: NDArray) -> list[Any]:
    """The first few distinct values, with the fewest digits that give each back in its type."""
    kind = float if stored.dtype.kind == "f" else int
    return [kind(str(value)) for value in np.unique(stored)[:_MOST]]


def undeclared_fills(stored: NDArray) -> list[Any]:
    """Those of the stored values that look like fills and lie far from all the others."""
    likely = looks_like_fill(stored)
    suspects, others = np.unique(stored[likely]), stored[~likely]
    if not len(others):
        return as_written(suspects[suspects < 0]) if len(suspects) <= _MOST else []
    values, low, high = suspects.astype(np.float64), float(others.min()), float(others.max())
    gap = np.maximum(low - values, values - high)
    # A negative one among positive values needs no wider gap than its own size.
    far = (gap > np.maximum(high - low, np.abs(values) / 4)) | ((values < 0) & (low >= 0))
    return as_written(suspects[far])
