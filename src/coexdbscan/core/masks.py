"""Masked arrays, which netCDF4 returns and whose masks scikit-learn silently drops."""

import numpy as np
from numpy.typing import ArrayLike


def unmasked(data: ArrayLike) -> ArrayLike:
    """`data`, with NaN in place of any masked values, so that they are refused and not used."""
    if isinstance(data, np.ma.MaskedArray):
        return np.ma.filled(data.astype(np.float64), np.nan)
    return data
