"""The observations of a chunk that are in clusters, arranged cluster by cluster."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.job.expressions import parse
from coexdbscan.store.chunk import Chunk
from coexdbscan.store.selection import as_numbers


def cluster_order(clusters: NDArray[np.integer]) -> NDArray[np.intp]:
    """The stable order. NumPy sorts integers of up to 16 bits in linear time."""
    narrow = clusters.astype(np.min_scalar_type(clusters.max(initial=0)))
    return np.argsort(narrow, kind="stable")


class Groups(NamedTuple):
    """The stretches of rows that belong to one cluster each. None is empty."""

    clusters: NDArray[np.int32]
    starts: NDArray[np.intp]
    sizes: NDArray[np.intp]

    @classmethod
    def of(cls, ascending: NDArray[np.int32]) -> "Groups":
        starts = np.flatnonzero(np.diff(ascending, prepend=np.int32(-1)))
        return cls(ascending[starts], starts, np.diff(starts, append=len(ascending)))

    def reduce(self, operation: np.ufunc, values: NDArray) -> NDArray:
        return operation.reduceat(values, self.starts)

    def total(self, values: NDArray) -> NDArray[np.float64]:
        """The sum of the values that are not NaN."""
        return self.reduce(np.add, np.where(np.isnan(values), 0.0, values))

    def known(self, values: NDArray) -> NDArray[np.int64]:
        """How many values are not NaN."""
        return np.add.reduceat(~np.isnan(values), self.starts, dtype=np.int64)

    def spread(self, by_cluster: NDArray) -> NDArray:
        """Give each row its cluster's value."""
        return np.repeat(by_cluster, self.sizes)


class Members:
    """Reads each column and evaluates each expression once, in the order of `groups`."""

    def __init__(self, chunk: Chunk) -> None:
        clusters = chunk.cluster_rows()
        rows = np.flatnonzero(clusters >= 0)
        self._chunk, self._rows = chunk, rows[cluster_order(clusters[rows])]
        self.groups = Groups.of(clusters[self._rows])
        self._columns: dict[str, NDArray] = {}
        self._values: dict[str, NDArray[np.float64]] = {}

    def __len__(self) -> int:
        return len(self._rows)

    def column(self, name: str) -> NDArray:
        if name not in self._columns:
            self._columns[name] = self._chunk.read(name)[self._rows]
        return self._columns[name]

    def pick(self, name: str, members: NDArray[np.intp]) -> NDArray:
        """A column's values for only a few members."""
        return self._chunk.read(name)[self._rows[members]]

    def values(self, source: str) -> NDArray[np.float64]:
        """An expression, which is NaN where it is not finite or uses a missing value."""
        if source not in self._values:
            expression = parse(source)
            columns = {name: as_numbers(self.column(name)) for name in expression.names}
            values = np.broadcast_to(expression.on_columns(columns), len(self))
            known = np.isfinite(values)
            for column in columns.values():
                known &= ~np.isnan(column)
            self._values[source] = np.where(known, values, np.nan)
        return self._values[source]
