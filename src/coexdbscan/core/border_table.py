"""The table of borders between regions."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Borders(NamedTuple):
    """A row for each pair of regions that have neighbouring core points."""

    first: NDArray[np.integer]
    second: NDArray[np.integer]
    step: NDArray[np.float64]  # how much y rises from the first region to the second
    evidence: NDArray[np.float64]  # above 1, it is more than noise would give
    length: NDArray[np.float64]  # in the unit of eps

    @classmethod
    def none(cls) -> "Borders":
        return cls(*np.empty((2, 0), np.int64), *np.empty((3, 0)))

    def renumbered(self, number: NDArray) -> "Borders":
        """With region r as `number[r]`, in order of `first` and then of the larger `second`."""
        a, b = number[self.first].astype(np.int64), number[self.second].astype(np.int64)
        step = np.where(a < b, self.step, -self.step)
        columns = Borders(np.minimum(a, b), np.maximum(a, b), step, self.evidence, self.length)
        order = np.lexsort((columns.second, columns.first))
        return Borders._make(column[order] for column in columns)
