"""Expressions over some of the observations of a stored chunk."""

import numpy as np
from numpy.typing import NDArray

from coexdbscan.job.expressions import parse
from coexdbscan.store.chunk import Chunk, as_numbers
from coexdbscan.store.integers import Traits


def would_round(traits: Traits) -> bool:
    """Whether a column is stored as whole numbers that float64 cannot hold."""
    return traits.working_dtype.kind != "f"


class Columns:
    """Reads each column and evaluates each expression once, for these rows and in their order."""

    def __init__(self, chunk: Chunk, rows: NDArray[np.intp] | slice) -> None:
        self._chunk, self._rows = chunk, rows
        self._columns: dict[str, NDArray[np.float64]] = {}
        self._values: dict[str, NDArray[np.float64]] = {}

    def __len__(self) -> int:
        rows = self._rows
        return len(range(self._chunk.rows)[rows] if isinstance(rows, slice) else rows)

    def integers(self, name: str, traits: Traits) -> NDArray[np.integer]:
        """A column without rounding, in the type that `traits` give."""
        return self._chunk.read_integers(name, traits)[self._rows]

    def values(self, source: str) -> NDArray[np.float64]:
        """An expression, which is NaN where it is not finite or uses a missing value."""
        if source not in self._values:
            expression = parse(source)
            columns = {name: self._numbers(name) for name in expression.names}
            exact = expression.names if expression.compares else expression.bit_fields
            traits = {name: self._chunk.traits(name) for name in exact & expression.names}
            integers = {n: self.integers(n, own) for n, own in traits.items() if would_round(own)}
            values = np.broadcast_to(expression.on_columns(columns, integers), len(self))
            known = np.isfinite(values)
            for column in columns.values():  # or a condition would count a missing value as false
                known &= ~np.isnan(column)
            self._values[source] = np.where(known, values, np.nan)
        return self._values[source]

    def _numbers(self, name: str) -> NDArray[np.float64]:
        if name not in self._columns:
            self._columns[name] = as_numbers(self._chunk.read(name)[self._rows])
        return self._columns[name]
