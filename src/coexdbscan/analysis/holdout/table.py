"""The columns that held-out scores give, and the table that shows them."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from coexdbscan.analysis.holdout import split
from coexdbscan.analysis.holdout.split import Fits

GAIN_NOTE = (
    "A gain is no evidence of borders: a smooth field with none gains too, though less on blocks.\n"
    "For that, use SameFit and see `evidence` in result.borders() or in an estimator's borders_."
)
_COLUMNS = {
    split.POINTS: ("held_out_mse", "position_mse", "gain"),
    split.BLOCKS: ("block_mse", "block_position_mse", "block_gain"),
}


class HeldOutTable(pd.DataFrame):
    """A DataFrame that prints with a note on what its gains do not show."""

    def __repr__(self) -> str:
        return f"{self.to_string()}\n{GAIN_NOTE}"

    def _repr_html_(self) -> str:
        return f"{self.to_html()}<p>{GAIN_NOTE}</p>"


def mean_errors(totals: NDArray[np.float64]) -> dict[str, NDArray[np.float64]]:
    """Columns from scores of shape (2, rows, SCORES). They are NaN if nothing was held out."""
    columns: dict[str, NDArray[np.float64]] = {}
    for held, names in _COLUMNS.items():
        scores = totals[held].T
        with np.errstate(invalid="ignore", divide="ignore"):
            ours = scores[split.SQUARED_ERRORS] / scores[split.HELD_WEIGHT]
            theirs = scores[split.SQUARED_ERRORS_BY_POSITION] / scores[split.HELD_WEIGHT]
            columns.update(zip(names, (ours, theirs, theirs / ours), strict=True))
    return columns


def table_of(fits: Fits, totals: NDArray[np.float64], splits: int) -> HeldOutTable:
    """A row for each fit, from scores of shape (2, fits, SCORES) that are summed over splits."""
    observations = totals[split.POINTS, :, split.OBSERVATIONS]
    return HeldOutTable(
        {
            "x": [", ".join(map(str, x)) for x, _ in fits],
            "y": [y for _, y in fits],
            "observations": observations.astype(int) // splits,
            "clusters": totals[split.POINTS, :, split.CLUSTERS] / splits,
            **mean_errors(totals),
            "block_size": totals[split.BLOCKS, :, split.BLOCK_SIZE] / observations.clip(1),
        }
    )
