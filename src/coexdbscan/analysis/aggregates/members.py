"""The observations of a chunk that are in clusters, arranged cluster by cluster."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.analysis.columns import Columns
from coexdbscan.store.chunk import Chunk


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


class Members(Columns):
    """Its columns are in the order of `groups`."""

    def __init__(self, chunk: Chunk) -> None:
        clusters = chunk.cluster_rows()
        rows = np.flatnonzero(clusters >= 0)
        self._order = rows[cluster_order(clusters[rows])]
        self.groups = Groups.of(clusters[self._order])
        super().__init__(chunk, self._order)

    def pick(self, name: str, members: NDArray[np.intp]) -> NDArray:
        """A column's values for only a few members."""
        return self._chunk.read(name)[self._order[members]]
