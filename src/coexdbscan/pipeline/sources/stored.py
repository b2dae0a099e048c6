"""The one way from a stored window to scratch: a task for each chunk spills some of its rows."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from coexdbscan.execution.stages import Stages, each
from coexdbscan.pipeline.windows.spill import Segments, spill_columns
from coexdbscan.storage.location import Location
from coexdbscan.store.chunk import Chunk
from coexdbscan.store.groups import ranks_of
from coexdbscan.store.integers import Traits

T = TypeVar("T")
PLACE = ("index", "time", "lon", "lat")
# It gives the columns of `Observations` to spill of a chunk, or none, and a note for the driver.
Extract: TypeAlias = Callable[[Chunk], tuple[list[np.ndarray], T]]


class Spilled(NamedTuple, Generic[T]):
    files: list[Location]  # those that have rows
    rows: int
    notes: list[T]  # one for each chunk

    def segments(self, numbers: list[int]) -> list[Segments]:
        """Return a window's parts. `numbers` has the new number of each stored granule."""
        return [Segments(file, [0], numbers) for file in self.files]


def spill_stored(
    stage: str,
    chunks: Sequence[Chunk],
    extract: Extract[T],
    files: Sequence[Location],
    by_cell: bool = True,
) -> Stages[Spilled[T]]:
    """Spill what `extract` takes from each chunk to that chunk's file."""
    pairs = zip(chunks, files, strict=True)
    found = yield from each(stage, [partial(_spill, *pair, extract, by_cell) for pair in pairs])
    filled = [file for file, (rows, _) in zip(files, found, strict=True) if rows]
    return Spilled(filled, sum(rows for rows, _ in found), [note for _, note in found])


def _spill(chunk: Chunk, file: Location, extract: Extract[T], by_cell: bool) -> tuple[int, T]:
    columns, note = extract(chunk)
    return spill_columns(file, columns, by_cell) if columns else 0, note


def stored_values(
    chunk: Chunk, is_kept: NDArray[np.bool_], names: Iterable[str], large: Mapping[str, Traits]
) -> dict[str, NDArray]:
    """Return some rows of `granule`, `PLACE` and these columns. The `large` ones stay integers."""
    rows = slice(None) if is_kept.all() else np.flatnonzero(is_kept)
    values = {}
    for name in ("granule", *PLACE, *names):
        column = (chunk.read_integers(name, large[name]) if name in large else chunk.read(name))[
            rows
        ]
        if column.dtype.kind == "f":
            column = column.astype(np.float64, copy=False)
        values[name] = column.view(np.int64) if name == "time" else column
    return values


def as_columns(values: Mapping[str, NDArray], names: Iterable[str]) -> list[NDArray]:
    """Return the columns of `Observations`. Those of `names` that have no values are NaN."""
    rank = ranks_of(values["granule"], values["index"])
    unknown = np.broadcast_to(np.nan, len(rank))
    return [rank, *(values.get(name, unknown) for name in (*PLACE[1:], *names))]
