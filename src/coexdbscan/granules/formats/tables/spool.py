"""Columns of any length in bounded memory: in pieces, of which the later ones wait on disk."""

import os
import pickle
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from functools import partial
from tempfile import TemporaryFile
from typing import IO, TypeAlias

import pyarrow as pa

Piece: TypeAlias = pa.ChunkedArray
Transform = Callable[[Piece], Piece]


class Spool:
    """Holds pieces in memory up to `memory_bytes`, and the rest in a temporary file."""

    def __init__(self, memory_bytes: int) -> None:
        self._free_bytes = memory_bytes
        self._file: IO[bytes] | None = None

    def keep(self, piece: Piece) -> Callable[[], Piece]:
        """Store a piece, and return a function that gives it back."""
        size = piece.get_total_buffer_size()
        if size <= self._free_bytes:
            self._free_bytes -= size
            return lambda: piece
        if self._file is None:
            self._file = TemporaryFile(prefix="coexdbscan-")  # noqa: SIM115
        start = self._file.seek(0, os.SEEK_END)
        pickle.dump(piece, self._file, pickle.HIGHEST_PROTOCOL)
        return partial(_load, self._file, start)

    def close(self) -> None:
        if self._file:
            self._file.close()


def _load(file: IO[bytes], start: int) -> Piece:
    file.seek(start)
    return pickle.load(file)


class SpooledColumn:
    """A column whose pieces are in a spool. Iterating gives the pieces, in order."""

    def __init__(self, spool: Spool) -> None:
        self.spool = spool
        self._loaders: list[Callable[[], Piece]] = []
        self._starts = [0]  # the first row of each piece, and then the length
        self.type: pa.DataType = pa.null()
        self.null_count = 0

    def append(self, piece: Piece) -> None:
        self._loaders.append(self.spool.keep(piece))
        self._starts.append(len(self) + len(piece))
        self.type = piece.type
        self.null_count += piece.null_count

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Piece]:
        return (load() for load in self._loaders)

    def map(self, transform: Transform, spool: Spool | None = None) -> "SpooledColumn":
        """Return a column of the transformed pieces, in `spool` or else in this column's."""
        column = SpooledColumn(spool or self.spool)
        for piece in self:
            column.append(transform(piece))
        return column

    def cast(self, kind: pa.DataType) -> "SpooledColumn":
        return self.map(lambda piece: piece.cast(kind))

    def first(self, test: Transform) -> str | None:
        """Return the first cell for which `test` gives true, or None."""
        for piece in self:
            found = piece.filter(test(piece))
            if len(found):
                return found[0].as_py()
        return None

    def slice(self, start: int, stop: int) -> Piece:
        first, end = bisect_right(self._starts, start) - 1, bisect_left(self._starts, stop)
        chunks = [chunk for load in self._loaders[first:end] for chunk in load().chunks]
        return pa.chunked_array(chunks, self.type).slice(start - self._starts[first], stop - start)
