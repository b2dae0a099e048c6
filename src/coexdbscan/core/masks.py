"""Masked arrays, which netCDF4 returns and whose masks scikit-learn silently drops."""

from typing import Any

import numpy as np


def unmasked(data: Any) -> Any:
    """`data`, with NaN in place of any masked values, so that they are refused and not used."""
    return np.ma.filled(data.astype(np.float64), np.nan) if np.ma.isMaskedArray(data) else data
