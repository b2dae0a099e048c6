"""The track of each observation, from its window and label."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from coexdbscan.errors import JobError
from coexdbscan.store.chunk import Chunk
from coexdbscan.store.groups import Column
from coexdbscan.store.result import StoredResult

if TYPE_CHECKING:
    import xarray as xr

TRACK = Column("int32", None, {"long_name": "track of the cluster, or negative outside any"})


class WindowTracks(NamedTuple):
    """One window's tracked labels, in rising order, and their tracks."""

    labels: NDArray[np.int64]
    tracks: NDArray[np.int64]

    def of(self, labels: NDArray) -> NDArray[np.int32]:
        """A negative label stays as it is, and a cluster that was not tracked gives -1."""
        table = np.full(self.labels.max(initial=-1) + 2, -1, np.int32)
        table[self.labels] = self.tracks
        return np.where(labels < 0, labels, table.take(labels, mode="clip")).astype(np.int32)


class TrackNumbers:
    """The `paths` that were found in `tracked`, for the observations of `result`."""

    def __init__(self, paths: pd.DataFrame, tracked: StoredResult, result: StoredResult) -> None:
        if "track" in result.manifest.columns:
            raise JobError(f"{result.root} stores a variable named track: rename it in the job")
        groups = {record.start: record.group for record in tracked.records}
        rewritten = any(groups.get(each.start, each.group) != each.group for each in result.records)
        if str(tracked.root) != str(result.root) or rewritten:
            raise JobError(f"tracks: they are not those of {result.root} as it is now. Track it")
        table = paths[["window", "label", "track"]].sort_values(["window", "label"])
        self._starts, self._labels, self._tracks = table.astype("int64").to_numpy().T.copy()
        self._result = result

    def window(self, start: int) -> WindowTracks:
        rows = slice(*np.searchsorted(self._starts, [start, start + 1]))
        return WindowTracks(self._labels[rows], self._tracks[rows])

    def read(self, chunk: Chunk) -> NDArray[np.int32]:
        return self.window(chunk.window).of(chunk.read("label"))

    def observations(self) -> "xr.Dataset":
        """Each task takes only its own window's tracks."""
        import dask.array

        observations = self._result.observations
        labels = observations["label"].data
        parts = [
            labels.blocks[number].map_blocks(
                self.window(chunk.window).of, meta=np.empty(0, np.int32)
            )
            for number, chunk in enumerate(self._result.chunks())
        ]
        tracks = dask.array.concatenate(parts) if parts else np.empty(0, np.int32)
        return observations.assign(track=("observation", tracks, TRACK.attributes))
