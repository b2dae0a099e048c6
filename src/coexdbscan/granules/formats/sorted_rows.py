"""Columns in the order of a key, though they may be larger than memory.

This is a merge sort. Each piece of a column is sorted alone and put in a temporary file. The keys
are cut into bands, and a band is merged from its part of every piece when it is read.
"""

import io
import tempfile
from collections.abc import Callable, Iterable, Sequence
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.errors import ScratchError

BAND_ROWS = 2**20
MEMORY_BYTES = 2**27  # of the temporary file, beyond which it goes to disk
_SAMPLES_PER_BAND = 2**12

Column = Callable[[int, int], NDArray]  # gives the stored rows from a start to a stop


class _Piece(NamedTuple):
    """An array in the temporary file."""

    offset: int
    dtype: np.dtype
    rows: int


class SortedRows:
    """`ranges` are the start and stop of each piece. No two rows have the same key."""

    def __init__(self, file: IO[bytes], ranges: Sequence[tuple[int, int]], keys: Column) -> None:
        self._file, self._ranges = file, ranges
        self._keys: list[_Piece] = []
        self._orders: list[_Piece] = []
        self._columns: dict[str, list[_Piece]] = {}
        self._merges: dict[int, NDArray[np.intp]] = {}  # of the bands that were last read
        step = max(1, BAND_ROWS // _SAMPLES_PER_BAND)
        samples = []
        for start, stop in ranges:
            piece = keys(start, stop)
            order = np.argsort(piece, kind="stable").astype(np.int32)
            self._orders.append(self._put(order))
            self._keys.append(self._put(piece[order]))
            samples.append(piece[order[::step]])
        edges = np.sort(np.concatenate(samples))[:: BAND_ROWS // step]
        # By piece, the row at which each band starts, and then the end.
        self._cuts = np.array(
            [[*np.searchsorted(self._get(piece), edges), piece.rows] for piece in self._keys]
        )
        self._starts = self._cuts.sum(axis=0)

    def read(self, name: str, column: Column, start: int, stop: int) -> NDArray:
        """These rows of the sorted column, of which there is at least one."""
        if name not in self._columns:
            self._columns[name] = [
                self._put(column(*rows)[self._get(order)])
                for rows, order in zip(self._ranges, self._orders, strict=True)
            ]
        first, last = np.searchsorted(self._starts, [start, stop - 1], side="right") - 1
        self._merges = {band: self._merge(band) for band in range(first, last + 1)}
        parts = []
        for band, merge in self._merges.items():
            before = self._starts[band]
            wanted = merge[max(start - before, 0) : stop - before]
            parts.append(self._band(self._columns[name], band)[wanted])
        return np.concatenate(parts)

    def _merge(self, band: int) -> NDArray[np.intp]:
        if band in self._merges:
            return self._merges[band]
        return np.argsort(self._band(self._keys, band), kind="stable")

    def _band(self, pieces: Iterable[_Piece], band: int) -> NDArray:
        cuts = self._cuts[:, band : band + 2].tolist()
        return np.concatenate([self._get(p, *rows) for p, rows in zip(pieces, cuts, strict=True)])

    def _put(self, values: NDArray) -> _Piece:
        try:
            offset = self._file.seek(0, io.SEEK_END)
            self._file.write(values.view(np.uint8).data)
            self._file.flush()
        except OSError as error:
            raise ScratchError(
                f"{tempfile.gettempdir()}: {error.strerror}. A large window of a result is "
                "sorted there. Set TMPDIR to a folder with more room"
            ) from None
        return _Piece(offset, values.dtype, len(values))

    def _get(self, piece: _Piece, start: int = 0, stop: int | None = None) -> NDArray:
        rows = (piece.rows if stop is None else stop) - start
        self._file.seek(piece.offset + start * piece.dtype.itemsize)
        return np.frombuffer(self._file.read(rows * piece.dtype.itemsize), piece.dtype)


def temporary_file() -> IO[bytes]:
    return tempfile.SpooledTemporaryFile(MEMORY_BYTES)
