"""The table that a user gives to `fit`, whose columns are checked as they are taken."""

import difflib
import math
from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray
from sklearn.utils.validation import check_array

from coexdbscan.core.masks import unmasked

_MOST_DENSIFIED = 2**27  # values of a sparse X, which take 1 GB


class InputTable:
    """An array or DataFrame. Only the columns in use must be finite numbers."""

    def __init__(self, data: Any, name: str) -> None:
        self.name = name
        self.names = list(getattr(data, "columns", []))
        if scipy.sparse.issparse(data):
            if math.prod(data.shape) > _MOST_DENSIFIED:
                raise ValueError(
                    f"a sparse {name} is made dense, so may have at most {_MOST_DENSIFIED:,} "
                    "values. Give a sparse matrix of distances, with metric='precomputed'"
                )
            data = data.toarray()
        if not hasattr(data, "iloc") or not self.names or not len(data):
            data = check_array(unmasked(data), ensure_all_finite=False, input_name=name)
        self.data = data

    def position(self, dim: object) -> int:
        width = self.data.shape[1]
        if isinstance(dim, Integral) and not isinstance(dim, bool) and -width <= int(dim) < width:
            return int(dim) % width
        if isinstance(dim, str) and self.names.count(dim) == 1:
            return self.names.index(dim)
        if isinstance(dim, str) and dim in self.names:
            raise ValueError(f"{self.name} has more than one column {dim!r}")
        nearest = difflib.get_close_matches(str(dim), list(map(str, self.names)))
        hint = f"did you mean {nearest[0]!r}?" if nearest else f"it has {self.names or width}"
        raise ValueError(f"{self.name} has no column {dim!r}: {hint}")

    def column(self, dim: object) -> NDArray[np.float64]:
        return self.select([self.position(dim)])[:, 0]

    def select(self, positions: list[int]) -> NDArray[np.float64]:
        if hasattr(self.data, "iloc"):
            frame = self.data.iloc[:, positions]
            for name, dtype in frame.dtypes.items():
                if dtype.kind in "mM":  # as numbers, their unit would be a guess
                    raise ValueError(f"{self.name}: give the times in {name!r} as numbers")
            values = check_array(frame, dtype=np.float64, ensure_all_finite=False)
        elif positions == list(range(positions[0], positions[-1] + 1)):
            values = np.asarray(self.data[:, positions[0] : positions[-1] + 1], np.float64)
        else:
            values = np.asarray(self.data.take(positions, axis=1), np.float64)
        values = np.ascontiguousarray(values)
        if not np.isfinite(values).all():
            row, k = np.argwhere(~np.isfinite(values))[0]
            column = self.names[positions[k]] if self.names else positions[k]
            cause = "NaN" if np.isnan(values[row, k]) else "infinity"
            raise ValueError(f"{self.name} contains {cause} in row {row}, column {column!r}")
        return values
