"""The sampled values that a result has stored, which outlast the gridded files they came from.

A sample depends only on a time and a position. So when a granule is read again after its gridded
files have been purged, its values are looked up among the stored rows of the same windows.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from coexdbscan.errors import ResultError
from coexdbscan.granules.slab import window_starts
from coexdbscan.job.input import Windowing
from coexdbscan.storage.location import Location
from coexdbscan.store.chunk import Chunk, chunks_of
from coexdbscan.store.format import Manifest
from coexdbscan.store.manifest import read_manifest


@dataclass(frozen=True)
class StoredSamples:
    """One feature of the result at `root`, whose job has the windows `windowing`."""

    root: Location
    name: str
    windowing: Windowing | None

    def __getstate__(self) -> dict[str, object]:
        return {key: value for key, value in vars(self).items() if key != "_manifest"}

    @cached_property
    def _manifest(self) -> Manifest:
        """Read by the task that needs it, as most never do."""
        return read_manifest(self.root)

    def at(self, lon: NDArray, lat: NDArray, time: NDArray[np.int64]) -> NDArray[np.float64]:
        """The stored value for each of these observations, or NaN."""
        values = np.full(len(time), np.nan)
        starts = window_starts(time, lon, self.windowing) if self.windowing else np.zeros_like(time)
        for start in np.unique(starts).tolist():
            rows = np.flatnonzero(starts == start)
            with suppress(ResultError):  # a damaged window has nothing to give
                for chunk in self._chunks(start):
                    found = self._look_up(chunk, lon[rows], lat[rows], time[rows])
                    values[rows] = np.where(np.isnan(found), values[rows], found)
        return values

    def _chunks(self, start: int) -> Iterator[Chunk]:
        for records in (self._manifest.windows, self._manifest.held):
            if start in records:
                yield from chunks_of(self.root / records[start].group, start)

    def _look_up(self, chunk: Chunk, lon: NDArray, lat: NDArray, time: NDArray) -> NDArray:
        import pandas as pd

        stored_time = chunk.read("time").view(np.int64)
        rows = np.flatnonzero((stored_time >= time.min()) & (stored_time <= time.max()))
        if not len(rows):
            return np.full(len(time), np.nan)
        stored = pd.DataFrame({name: chunk.read(name)[rows] for name in ("lon", "lat", self.name)})
        stored["time"] = stored_time[rows]
        stored = stored.dropna().drop_duplicates(["lon", "lat", "time"])
        wanted = pd.DataFrame({"lon": lon, "lat": lat, "time": time})
        return wanted.merge(stored, how="left")[self.name].to_numpy()
