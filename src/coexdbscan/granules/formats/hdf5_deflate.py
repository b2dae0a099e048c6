"""Read deflated HDF5 chunks with libdeflate, which is several times as fast as HDF5's zlib.

Only the usual case is read here. HDF5 reads all else, and reports whatever is damaged.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import product
from typing import NamedTuple

import deflate
import numpy as np
from h5py import h5d, h5t, h5z
from numpy.typing import NDArray

from coexdbscan.core.compile.jit import kernel, step

_MOST_CACHED_BYTES = 256 * 2**20
_LEAST_CACHED_BYTES = 32 * 2**20  # so that the levels of a small array share their chunks
_LEAST_CHUNK_BYTES = 2**14  # for smaller ones, a loop in Python costs more than it gains
_PIPELINES = [h5z.FILTER_DEFLATE], [h5z.FILTER_SHUFFLE, h5z.FILTER_DEFLATE]


@step
def _interleave(planes: NDArray, out: NDArray, size: int) -> None:
    count = len(out) // size
    for item in range(count):
        for byte in range(size):
            out[np.uint64(item * size + byte)] = planes[np.uint64(byte * count + item)]


@kernel
def _unshuffle(planes: NDArray, out: NDArray, size: int) -> None:
    """A size that the compiler knows lets it use vector instructions."""
    if size == 2:
        _interleave(planes, out, 2)
    elif size == 4:
        _interleave(planes, out, 4)
    else:
        _interleave(planes, out, 8)


@cache
def _standard_type(dtype: np.dtype) -> h5t.TypeID | None:
    return h5t.py_create(dtype) if dtype.kind in "iuf" and dtype.itemsize <= 8 else None


class _Overlap(NamedTuple):
    """Where a chunk meets the wanted indices, on one axis."""

    corner: int
    in_chunk: slice
    in_output: slice


def _overlaps(wanted: range, length: int) -> Iterator[_Overlap]:
    done = 0
    while done < len(wanted):
        corner = wanted[done] // length * length
        inside = range(wanted[done], min(wanted.stop, corner + length), wanted.step)
        in_chunk = slice(inside.start - corner, inside.stop - corner, inside.step)
        yield _Overlap(corner, in_chunk, slice(done, done + len(inside)))
        done += len(inside)


def cache_bytes(dataset: h5d.DatasetID, chunk: tuple[int, ...], counts: Sequence[int]) -> int:
    """Room for one row of chunks, so that the next slab of this shape need not inflate them again.

    The first axis that is cut is the one along which slabs advance.
    """
    shape = dataset.shape
    axis = next((a for a, count in enumerate(counts) if count < shape[a]), len(shape))
    across = [-(-n // c) for n, c in zip(shape, chunk, strict=True)][axis + 1 :]
    return min(math.prod(across) * math.prod(chunk) * dataset.dtype.itemsize, _MOST_CACHED_BYTES)


class DeflatedChunks:
    """Keeps the last chunks that a read used only in part, as the next slab starts in them."""

    def __init__(
        self, dataset: h5d.DatasetID, dtype: np.dtype, chunk: tuple[int, ...], is_shuffled: bool
    ) -> None:
        self._dataset, self._dtype, self._chunk = dataset, dtype, chunk
        self._bytes = math.prod(chunk) * dtype.itemsize
        self._is_shuffled = is_shuffled and dtype.itemsize > 1
        self._kept: dict[tuple[int, ...], NDArray] = {}

    @classmethod
    def of(cls, dataset: h5d.DatasetID) -> "DeflatedChunks | None":
        creation, dtype = dataset.get_create_plist(), dataset.dtype
        filters = [creation.get_filter(k)[0] for k in range(creation.get_nfilters())]
        standard = _standard_type(dtype) if filters in _PIPELINES else None
        if standard is None or not dataset.get_type().equal(standard):
            return None
        chunks = cls(dataset, dtype, creation.get_chunk(), is_shuffled=len(filters) == 2)
        return chunks if _LEAST_CHUNK_BYTES <= chunks._bytes <= _MOST_CACHED_BYTES else None

    def read(self, ranges: Sequence[range], out: NDArray) -> bool:
        """Fill `out` with these indices of each axis. False if HDF5 must do it after all."""
        before, self._kept = self._kept, {}
        room = max(cache_bytes(self._dataset, self._chunk, out.shape), _LEAST_CACHED_BYTES)
        for overlaps in product(*map(_overlaps, ranges, self._chunk)):
            corner, in_chunk, in_output = zip(*overlaps, strict=True)
            values = before.pop(corner) if corner in before else self._inflate(corner)
            if values is None:
                return False
            out[in_output] = part = values[in_chunk]
            if part.size < values.size:
                self._kept[corner] = values
            if len(self._kept) * self._bytes > room:
                del self._kept[next(iter(self._kept))]
        return True

    def _inflate(self, corner: tuple[int, ...]) -> NDArray | None:
        try:
            skipped_filters, packed = self._dataset.read_direct_chunk(corner)
            if skipped_filters:
                return None
            raw = np.frombuffer(deflate.zlib_decompress(packed, self._bytes), np.uint8)
        except (OSError, RuntimeError, deflate.DeflateError):  # it is unwritten or damaged
            return None
        if len(raw) != self._bytes:
            return None
        if self._is_shuffled:
            planes, raw = raw, np.empty_like(raw)
            _unshuffle(planes, raw, self._dtype.itemsize)
        return raw.view(self._dtype).reshape(self._chunk)
