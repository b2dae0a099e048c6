"""Where an HDF5 dataset's values lie in its file, so that they can be fetched ahead."""

import math
from collections.abc import Sequence

import numpy as np
from h5py import h5d


class Extents:
    """Reads the chunk index once. A wrong answer would cost requests, and change no value."""

    def __init__(self, dataset: h5d.DatasetID) -> None:
        self.shape, self.item_bytes = dataset.shape, dataset.get_type().get_size()
        creation = dataset.get_create_plist()
        self.offset = dataset.get_offset()
        self.chunk = creation.get_chunk() if creation.get_layout() == h5d.CHUNKED else ()
        rows: list[tuple[int, ...]] = []
        if self.chunk and hasattr(dataset, "chunk_iter"):  # which needs HDF5 1.12.3
            dataset.chunk_iter(lambda c: rows.append((c.byte_offset, c.size, *c.chunk_offset)))
        self.chunks = np.array(rows, np.int64).reshape(-1, 2 + len(self.chunk))

    def of(self, ranges: Sequence[range]) -> list[tuple[int, int]]:
        """The (start, stop) in bytes of what holds these indices of each axis."""
        if not all(ranges):
            return []
        if not self.chunk:
            return self._contiguous(ranges)
        chunks = self.chunks
        for axis, (indices, length) in enumerate(zip(ranges, self.chunk, strict=True)):
            corners = chunks[:, 2 + axis]
            chunks = chunks[(corners <= indices[-1]) & (corners + length > indices[0])]
        return [(start, start + size) for start, size in chunks[:, :2].tolist()]

    def _contiguous(self, ranges: Sequence[range]) -> list[tuple[int, int]]:
        if self.offset is None:  # it is unwritten, or lies in its header
            return []
        strides = [self.item_bytes * math.prod(self.shape[a + 1 :]) for a in range(len(ranges))]
        first, last = (
            self.offset + sum(r[end] * stride for r, stride in zip(ranges, strides, strict=True))
            for end in (0, -1)
        )
        # A level of each of a few large planes is a small part of the span between them.
        is_sparse = any(
            len(inner) * stride + 2**18 < outer
            for inner, stride, outer in zip(ranges[1:], strides[1:], strides, strict=False)
        )
        return [] if is_sparse and len(ranges[0]) > 1 else [(first, last + self.item_bytes)]
