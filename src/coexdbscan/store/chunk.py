"""The piece of a stored window that is read at a time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain, groupby

import numpy as np
from numpy.typing import NDArray

from coexdbscan.storage.location import Location
from coexdbscan.store.ahead import ahead, batches
from coexdbscan.store.arrays import StoredArray, open_array, open_column
from coexdbscan.store.groups import CHUNK_ROWS, FIXED
from coexdbscan.store.integers import ATTRIBUTE, Traits, converted, joined, traits_of
from coexdbscan.store.kept import Kept
from coexdbscan.store.metadata import read_attributes


@dataclass(frozen=True)
class Chunk:
    """Up to about a million observations of one window. Any process can read it."""

    group: Location
    window: int  # its start, in ns since 1970
    number: int  # among the chunks of `label`
    rows: int
    kept: Kept | None = None  # under a selection, whose other clusters read as noise
    # The window's arrays that have been opened, by name. A window is never modified.
    opened: dict[str, StoredArray] = field(default_factory=dict, compare=False, repr=False)

    def read(self, name: str) -> NDArray:
        """One column, which is NaN if the window is older than it.

        `granule` counts within the window, in the order of `granules()`. Variables are floats.
        """
        values = self._stored(name)
        if values.dtype.kind in "iu" and name not in FIXED:
            return converted(values, np.float64)
        if self.kept and name == "label":
            return np.where(self.kept.hides(values), np.int32(-1), values)
        if self.kept and name == "is_core":
            return values & ~self.kept.hides(self._stored("label"))
        return values

    def read_integers(self, name: str, traits: Traits) -> NDArray:
        """A variable without rounding, in the type that `traits` give."""
        return converted(self._stored(name), traits.dtype)

    def traits(self, name: str) -> Traits:
        """Those of a variable in the whole window."""
        array = self._array(name)
        return Traits(array.attributes.get(ATTRIBUTE, Traits.FLOATS) if array else Traits.FLOATS)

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
        array = self._array(name)
        if array is None:
            return np.full(self.rows, np.nan)
        labels = self._array("label") if self.number else None
        start = self.number * labels.chunk_shape[0] if labels else 0
        values = array.read(start, start + self.rows)
        return values.view("datetime64[ns]") if name == "time" else values

    def _array(self, name: str) -> StoredArray | None:
        array = self.opened.get(name) or open_column(self.group, name)
        if array and self.group.is_remote:
            self.opened[name] = array
        return array

    def granules(self) -> list[str]:
        """The keys of the window's granules, which are their names when they were first read."""
        return read_attributes(self.group)["granules"]

    def read_granules(self, numbers: Mapping[str, int]) -> NDArray[np.int32]:
        """The column `granule`, in the numbering of a result's `granule_numbers`."""
        return np.array([numbers[name] for name in self.granules()], np.int32)[self.read("granule")]


def as_numbers(values: NDArray) -> NDArray[np.float64]:
    """A column as expressions see it, with times in seconds since 1970."""
    if values.dtype.kind == "M":
        return (values - np.datetime64(0, "ns")) / np.timedelta64(1, "s")
    return values.astype(np.float64, copy=False)


def chunks_of(group: Location, window: int, kept: Kept | None = None) -> list[Chunk]:
    labels = open_array(group / "label")
    opened = {"label": labels} if group.is_remote else {}
    return [
        Chunk(group, window, number, stop - start, kept, dict(opened))
        for number, (start, stop) in enumerate(labels.ranges())
    ]


def integer_columns(chunks: Sequence[Chunk], names: Iterable[str]) -> dict[str, Traits]:
    """The variables that one integer type holds in all these chunks."""
    found = {}
    firsts = [chunk for chunk in chunks if chunk.number == 0]
    for name in names if chunks else ():
        own = list(ahead(chunks[0].group, partial(Chunk.traits, name=name), firsts))
        traits = joined(own)
        if Traits.LARGE | Traits.FLOATS in traits:
            # Floats would round the large ones, so see whether the other windows' are whole.
            floats = {c.group for c, each in zip(firsts, own, strict=True) if Traits.FLOATS in each}
            seen = [traits_of(c.read(name), True) for c in together(chunks) if c.group in floats]
            traits = joined([traits & ~Traits.FLOATS, *seen])
        if traits.dtype.kind != "f":
            found[name] = traits
    return found


class _Batch:
    """Chunks that fetch a column for all of them when one is asked for it."""

    def __init__(self, chunks: list[Chunk]) -> None:
        self._chunks, self._storage = chunks, chunks[0].group
        self._columns: dict[str, list[NDArray]] = {}

    def column(self, name: str) -> list[NDArray]:
        if name not in self._columns:
            values = ahead(self._storage, lambda chunk: chunk._stored(name), self._chunks)
            self._columns[name] = list(values)
        return self._columns[name]

    @cached_property
    def granules(self) -> list[list[str]]:
        return list(ahead(self._storage, Chunk.granules, self._chunks))


@dataclass(frozen=True, kw_only=True)
class _InBatch(Chunk):
    batch: _Batch
    position: int

    def _stored(self, name: str) -> NDArray:
        return self.batch.column(name)[self.position].copy()

    def granules(self) -> list[str]:
        return self.batch.granules[self.position]


def together(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """The same chunks, for a loop in this process that reads the same columns of each.

    Small remote chunks then share their round trips, and hold as much as one full chunk would.
    """
    for is_remote, some in groupby(chunks, lambda chunk: chunk.group.is_remote):
        if is_remote:
            runs = batches(some, lambda chunk: chunk.rows / CHUNK_ROWS)
            yield from chain.from_iterable(map(_sharing, runs))
        else:
            yield from some


def _sharing(chunks: list[Chunk]) -> list[Chunk]:
    batch = _Batch(chunks)
    return [_InBatch(**vars(chunk), batch=batch, position=k) for k, chunk in enumerate(chunks)]
