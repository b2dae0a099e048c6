"""An earlier result as the source of windows, so that no granule is opened."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from coexdbscan.execution.stages import Stages, Work, each
from coexdbscan.pipeline.observations import INDEX_BITS
from coexdbscan.pipeline.session import Session
from coexdbscan.pipeline.spill import Segments, Spiller
from coexdbscan.pipeline.window import Window
from coexdbscan.storage.arrays import writing_arrays
from coexdbscan.storage.location import Location
from coexdbscan.store.chunk import Chunk
from coexdbscan.store.manifest import WindowRecord
from coexdbscan.store.result import StoredResult
from coexdbscan.text import window_title


@dataclass(frozen=True)
class ResultSource:
    """The stored `columns`, which may include `label`, of the observations that `keep` chooses."""

    result: StoredResult
    columns: tuple[str, ...]
    keep: Callable[[Chunk], NDArray[np.bool_]]

    def read(self, session: Session) -> list[Window]:
        work = (self._work(record, session.scratch) for record in self.result.records)
        return sorted(session.workers.run(work), key=lambda window: window.start)

    def release(self, window: Window) -> None:
        for spill in window.spills:
            spill.file.remove()

    def _work(self, record: WindowRecord, scratch: Location) -> Work[Window]:
        title = window_title(record.start, bool(self.result.manifest.job["window"]))
        return Work(title, self._spill_window(record, title, scratch))

    def _spill_window(self, record: WindowRecord, title: str, scratch: Location) -> Stages[Window]:
        chunks = list(self.result.window(record.start).chunks())
        files = [scratch / f"stored-{record.start}-{chunk.number}" for chunk in chunks]
        calls = [
            partial(_spill_chunk, chunk, self.columns, self.keep, file)
            for chunk, file in zip(chunks, files, strict=True)
        ]
        counts = yield from each("load", calls)

        granules = chunks[0].granules()
        numbers = list(range(len(granules)))
        spills = [Segments(f, [0], numbers) for f, n in zip(files, counts, strict=True) if n]
        return Window(record.start, title, sum(counts), self.columns, {}, granules, spills, None)


def _spill_chunk(
    chunk: Chunk, columns: tuple[str, ...], keep: Callable[[Chunk], NDArray], file: Location
) -> int:
    rows = np.flatnonzero(keep(chunk))
    if len(rows):
        rank = (
            chunk.read("granule")[rows].astype(np.int64) << INDEX_BITS | chunk.read("index")[rows]
        )
        values = [chunk.read(name)[rows].astype(np.float64, copy=False) for name in columns]
        with writing_arrays(file) as writer:
            spiller = Spiller(writer)
            spiller.add([rank, *(chunk.read(n)[rows] for n in ("time", "lon", "lat")), *values])
            spiller.flush()
    return len(rows)
