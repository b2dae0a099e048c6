"""The piece of a stored window that is read at a time."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.storage.location import Location
from coexdbscan.store.arrays import open_array, open_column
from coexdbscan.store.metadata import read_attributes


class Chunk(NamedTuple):
    """Up to about a million observations of one window. Any process can read it."""

    group: Location
    window: int  # its start, in ns since 1970
    number: int  # among the chunks of `label`
    rows: int

    def read(self, name: str) -> NDArray:
        """One column, which is NaN if the window is older than it.

        `granule` counts within the window, in the order of `granules()`.
        """
        if name == "window":
            return np.full(self.rows, self.window, "datetime64[ns]")
        array = open_column(self.group, name)
        if array is None:
            return np.full(self.rows, np.nan)
        start = self.number * open_array(self.group / "label").chunk_shape[0] if self.number else 0
        values = array.read(start, start + self.rows)
        return values.view("datetime64[ns]") if name == "time" else values

    def granules(self) -> list[str]:
        return read_attributes(self.group)["granules"]

    def read_granules(self, numbers: Mapping[str, int]) -> NDArray[np.int32]:
        """The column `granule`, in the numbering of a result's `granule_numbers`."""
        return np.array([numbers[name] for name in self.granules()], np.int32)[self.read("granule")]
