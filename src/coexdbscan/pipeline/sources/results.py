"""An earlier result as the source of windows, so that no granule is opened."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.execution.stages import Stages, Work
from coexdbscan.pipeline.session import Session
from coexdbscan.pipeline.sources.stored import as_columns, spill_stored, stored_values
from coexdbscan.pipeline.windows.spill import load_cells
from coexdbscan.pipeline.windows.window import Window
from coexdbscan.storage.location import Location
from coexdbscan.store.ahead import ahead
from coexdbscan.store.chunk import Chunk
from coexdbscan.store.format import WindowRecord
from coexdbscan.store.groups import INDEX_BITS, SET_ASIDE
from coexdbscan.store.result import StoredResult
from coexdbscan.text import window_title

_BATCH_OBSERVATIONS = 8_000_000


@dataclass(frozen=True)
class ResultSource:
    """`extract` gives the eight-byte columns to spill of a chunk: four fixed, then `columns`."""

    result: StoredResult
    columns: tuple[str, ...]
    extract: Callable[[Chunk], list[NDArray]]

    def read(self, session: Session) -> list[Window]:
        return read_together([self], session)

    def batches(self, session: Session) -> Iterator[list[Window]]:
        """The windows in order, each batch read when it is asked for. The caller releases them.

        Small windows share a batch, to keep the workers busy.
        """
        records = self.result.records
        first = held = 0
        for number, record in enumerate(records):
            held += record.observations
            if held >= _BATCH_OBSERVATIONS or record is records[-1]:
                part = self.result.period(records[first].start, record.start + 1)
                yield replace(self, result=part).read(session)
                first, held = number + 1, 0

    def release(self, window: Window) -> None:
        for spill in window.spills:
            spill.file.unlink()

    def work(self, record: WindowRecord, scratch: Location) -> Work[Window]:
        """This opens the window, so that its stages make no request from the driver."""
        chunks = self.result.window_chunks(record)
        granules = chunks[0].granules()
        title = window_title(record.start, bool(self.result.manifest.job["window"]))
        return Work(title, self._spill_window(chunks, granules, title, scratch))

    def _spill_window(
        self, chunks: list[Chunk], granules: list[str], title: str, scratch: Location
    ) -> Stages[Window]:
        start = chunks[0].window
        files = [scratch / f"stored-{start}-{chunk.number}" for chunk in chunks]
        found = yield from spill_stored("load", chunks, partial(_alone, self.extract), files)
        spills = found.segments(list(range(len(granules))))
        return Window(start, title, found.rows, self.columns, {}, granules, spills, None)


def read_together(sources: Sequence[ResultSource], session: Session) -> list[Window]:
    """The windows of sources that have different parts of one result, in order of time."""
    calls = [
        partial(source.work, record, session.scratch)
        for source in sources
        for record in source.result.records
    ]
    work = ahead(sources[0].result.root, lambda call: call(), calls)
    return sorted(session.workers.run(work), key=lambda window: window.start)


def _alone(extract: Callable[[Chunk], list[NDArray]], chunk: Chunk) -> tuple[list[NDArray], None]:
    return extract(chunk), None


def stored_observations(
    result: StoredResult, columns: tuple[str, ...], keep: Callable[[Chunk], NDArray[np.bool_]]
) -> ResultSource:
    """The clustered observations that `keep` chooses, in windows like those of a run."""
    return ResultSource(result, columns, partial(_observations, columns, keep))


def _observations(
    columns: tuple[str, ...], keep: Callable[[Chunk], NDArray[np.bool_]], chunk: Chunk
) -> list[NDArray]:
    is_kept = keep(chunk) & (chunk.read("label") != SET_ASIDE)
    return as_columns(stored_values(chunk, is_kept, columns, {}), columns)


class Members(NamedTuple):
    """Observations in clusters, from several windows."""

    window: NDArray[np.int32]  # its position among those that were paired
    label: NDArray[np.int32]
    lon: NDArray[np.float64]
    lat: NDArray[np.float64]


def stored_members(result: StoredResult) -> ResultSource:
    """Only the label and position of all but noise, in windows for `paired`."""
    return ResultSource(result, (), _members)


def _members(chunk: Chunk) -> list[NDArray]:
    """In place of rank and time come the window's number in a pair, still 0, and the label."""
    label = chunk.read("label")
    rows = np.flatnonzero(label >= 0)
    lon, lat = chunk.read("lon")[rows], chunk.read("lat")[rows]
    return [np.zeros(len(rows), np.int64), label[rows].astype(np.int64), lon, lat]


def paired(*windows: Window) -> Window:
    """Windows of `stored_members` as one, whose granules are those windows."""
    spills = [
        spill._replace(numbers=[side])
        for side, window in enumerate(windows)
        for spill in window.spills
    ]
    return windows[-1]._replace(size=sum(window.size for window in windows), spills=spills)


def load_members(pair: Window, cover: NDArray, count: int) -> Members:
    """The `count` members of a pair whose cells lie in the ranges of `cover`."""
    side, label, lon, lat = load_cells(pair.spills, cover, count, len(pair.names))
    lon, lat = lon.view(np.float64).copy(), lat.view(np.float64).copy()
    return Members((side >> INDEX_BITS).astype(np.int32), label.astype(np.int32), lon, lat)
