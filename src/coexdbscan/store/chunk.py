"""The piece of a stored window that is read at a time."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.storage.location import Location
from coexdbscan.store.arrays import open_array, open_column
from coexdbscan.store.kept import Kept
from coexdbscan.store.metadata import read_attributes


class Chunk(NamedTuple):
    """Up to about a million observations of one window. Any process can read it."""

    group: Location
    window: int  # its start, in ns since 1970
    number: int  # among the chunks of `label`
    rows: int
    kept: Kept | None = None  # under a selection, whose other clusters read as noise

    def read(self, name: str) -> NDArray:
        """One column, which is NaN if the window is older than it.

        `granule` counts within the window, in the order of `granules()`.
        """
        values = self._stored(name)
        if self.kept and name == "label":
            return np.where(self.kept.hides(values), np.int32(-1), values)
        if self.kept and name == "is_core":
            return values & ~self.kept.hides(self._stored("label"))
        return values

    def cluster_rows(self) -> NDArray[np.int32]:
        """Each observation's row among its window's clusters, or a negative number for none.

        This is the label, unless a selection has left gaps. It is below the record's `clusters`.
        """
        labels = self._stored("label")
        if not self.kept:
            return labels
        mask = self.kept.mask()
        rows = np.append(-1, np.where(mask, np.cumsum(mask) - 1, -1)).astype(np.int32)
        return rows.take(labels + 1, mode="clip")

    def _stored(self, name: str) -> NDArray:
        if name == "window":
            return np.full(self.rows, self.window, "datetime64[ns]")
        array = open_column(self.group, name)
        if array is None:
            return np.full(self.rows, np.nan)
        start = self.number * open_array(self.group / "label").chunk_shape[0] if self.number else 0
        values = array.read(start, start + self.rows)
        return values.view("datetime64[ns]") if name == "time" else values

    def granules(self) -> list[str]:
        """The keys of the window's granules, which are their names when they were first read."""
        return read_attributes(self.group)["granules"]

    def read_granules(self, numbers: Mapping[str, int]) -> NDArray[np.int32]:
        """The column `granule`, in the numbering of a result's `granule_numbers`."""
        return np.array([numbers[name] for name in self.granules()], np.int32)[self.read("granule")]


def chunks_of(group: Location, window: int, kept: Kept | None = None) -> list[Chunk]:
    ranges = enumerate(open_array(group / "label").ranges())
    return [Chunk(group, window, number, stop - start, kept) for number, (start, stop) in ranges]
