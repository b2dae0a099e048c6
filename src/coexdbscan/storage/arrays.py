"""The array files in which tasks hand work on.

Scratch is not synced, so a node's crash may leave any part of a file zeroed or stale, and no byte
of an array file is used unchecked. One is its arrays, a table of checksums, a JSON table of
contents and a trailer. Entry k of the checksums is the CRC-32C of all that precedes block k, so
two entries check any run of blocks.
"""

import json
import math
import pickle
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, BinaryIO, NamedTuple, Self, TypeVar

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from coexdbscan.errors import ScratchError
from coexdbscan.storage.location import Location
from coexdbscan.storage.narrowing import is_narrow

_TRAILER = struct.Struct("<QI8s")  # the arrays' bytes, the checksum of both tables, and _END
_END = b"coexdb\x00\x07"  # it changes with the layout or meaning of any file on scratch
_BLOCK_BYTES = 2**14  # a read checks whole blocks, so they are small
_VERIFY_BYTES = 2**23
_GATHER_ROWS = 2**13
_FENCE_ITEMS = 4096

_Arrays = TypeVar("_Arrays", bound=NamedTuple)


class DamagedScratchError(ScratchError):
    """A file on scratch is missing, or is not what was written."""


def _bytes_of(array: NDArray) -> NDArray[np.uint8]:
    return array.reshape(-1).view(np.uint8)


def _type_text(dtype: np.dtype) -> str:
    """Records keep their fields' types, and get NumPy's names for them: f0, f1 and so on."""
    return ",".join(dtype[name].str for name in dtype.names) if dtype.names else dtype.str


class ArrayWriter:
    """Appends named arrays to an empty, open file. `note` is any JSON data to keep with them."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._contents: dict[str, tuple[int, str, tuple[int, ...], bool]] = {}
        self._size = 0
        self.note: object = None
        self._fences: dict[str, NDArray] = {}
        self._checksums = [0]  # the last one grows until its block is full

    def add(self, **arrays: NDArray) -> None:
        for name, array in arrays.items():
            self._add(name, array, len(array), [np.ascontiguousarray(array)])

    def add_sorted(self, name: str, array: NDArray) -> None:
        """Add an array for `search`, with the first item of each stretch as its fences."""
        self.add(**{name: array})
        if len(array) > _FENCE_ITEMS:
            self._fences[f"{name}.fences"] = array[::_FENCE_ITEMS].copy()

    def add_rows(self, name: str, array: NDArray, rows: NDArray) -> None:
        """Add `array[rows]` without holding all of it, which also keeps the copy in cache.

        A column of float32 values takes half the space.
        """
        starts = range(0, len(rows), _GATHER_ROWS)
        parts = (array.take(rows[start : start + _GATHER_ROWS], axis=0) for start in starts)
        is_halved = array.ndim == 1 and array.dtype in (np.int64, np.float64) and is_narrow(array)
        if is_halved:
            parts = (part.view(np.float64).astype(np.float32) for part in parts)
        self._add(name, array, len(rows), parts, is_halved)

    def add_parts(self, name: str, parts: Sequence[NDArray]) -> None:
        """Add the concatenation of some arrays without making it."""
        self._add(name, parts[0], sum(map(len, parts)), map(np.ascontiguousarray, parts))

    def _add(
        self, name: str, like: NDArray, rows: int, parts: Iterable[NDArray], is_halved: bool = False
    ) -> None:
        self._write(np.zeros(-self._size % 8, np.uint8))
        shape = (rows, *like.shape[1:])
        self._contents[name] = self._size, _type_text(like.dtype), shape, is_halved
        for part in parts:
            self._write(_bytes_of(part))

    def _write(self, data: NDArray[np.uint8]) -> None:
        self._file.write(data.data)
        room = -self._size % _BLOCK_BYTES  # in the last block
        checksums = self._checksums
        checksums[-1] = google_crc32c.extend(checksums[-1], data[:room])
        for start in range(room, len(data), _BLOCK_BYTES):
            block = data[start : start + _BLOCK_BYTES]
            checksums.append(google_crc32c.extend(checksums[-1], block))
        self._size += len(data)

    def finish(self) -> None:
        self.add(**self._fences)  # last, where a bucket serves them with the table of contents
        tables = np.array(self._checksums, "<u4").tobytes()
        tables += json.dumps([self._contents, self.note]).encode()
        self._file.write(tables + _TRAILER.pack(self._size, google_crc32c.value(tables), _END))


@contextmanager
def writing_arrays(location: Location) -> Iterator[ArrayWriter]:
    with location.create() as file:
        writer = ArrayWriter(file)
        yield writer
        writer.finish()


def save_arrays(location: Location, /, **arrays: NDArray) -> None:
    with writing_arrays(location) as writer:
        writer.add(**arrays)


def save_object(location: Location, value: object) -> None:
    """Pickle a value into an array file, so that it is checked like any other."""
    buffers: list[pickle.PickleBuffer] = []
    pickled = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    parts = [memoryview(pickled), *(buffer.raw() for buffer in buffers)]
    arrays = [np.frombuffer(part, np.uint8) for part in parts]
    with writing_arrays(location) as writer:
        writer.add(**{str(k): array for k, array in enumerate(arrays)})
        writer.note = len(arrays)


def load_object(location: Location) -> Any:
    with ArrayFile(location) as file:
        names = [str(k) for k in range(file.note)]
        file.prefetch((name, 0, file.shape(name)[0]) for name in names)
        pickled, *buffers = (file[name] for name in names)
    return pickle.loads(pickled.data, buffers=buffers)


def joined(ranges: NDArray) -> list[list[int]]:
    """Ranges, without the empty ones, and as one where they touch."""
    ends = ranges[ranges[:, 0] < ranges[:, 1]].ravel()
    touching = np.flatnonzero(ends[1:] == ends[:-1])
    return np.delete(ends, np.append(touching, touching + 1)).reshape(-1, 2).tolist()


def _blocks_in(size: int) -> int:
    return -(-size // _BLOCK_BYTES)


@lru_cache(maxsize=32)
def _parsed(text: bytes) -> Any:
    """A spill with thousands of windows is opened once for each. Callers must not alter this."""
    return json.loads(text)


@lru_cache(maxsize=64)
def _parsed_type(text: str) -> np.dtype:
    return np.dtype(text)


class ArrayFile:
    """Reads whole arrays, or ranges along their first axis. Damage raises DamagedScratchError."""

    def __init__(self, location: Location) -> None:
        self.location = location
        try:
            self._file = location.open()
        except FileNotFoundError:
            raise self._damaged("it is missing") from None
        try:
            self._size, tables = self._read_tables()
        except BaseException:
            self._file.close()
            raise
        self._checksums = np.frombuffer(tables, "<u4", _blocks_in(self._size) + 1)
        self._before, self._after = np.empty((2, _BLOCK_BYTES), np.uint8)  # the rest of a block
        self._contents, self.note = _parsed(tables[self._checksums.nbytes :])

    def _read_tables(self) -> tuple[int, bytes]:
        stop = self._file.size - _TRAILER.size
        if stop < 0:
            raise self._damaged("it ends early")
        start, checksum, end = _TRAILER.unpack(self._get(stop, _TRAILER.size))
        if end != _END or start >= stop:
            raise self._damaged("it has no table of contents")
        tables = self._get(start, stop - start)
        if google_crc32c.value(tables) != checksum:
            raise self._damaged("its table of contents fails its checksum")
        return start, tables

    def _get(self, start: int, size: int) -> bytes:
        data = np.empty(size, np.uint8)
        self._file.read_into(start, data)
        return data.tobytes()

    def _damaged(self, why: str) -> DamagedScratchError:
        return DamagedScratchError(f"{self.location} is damaged: {why}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()

    def __contains__(self, name: str) -> bool:
        return name in self._contents

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(self._contents[name][2])

    def dtype(self, name: str) -> np.dtype:
        return _parsed_type(self._contents[name][1])

    def __getitem__(self, name: str) -> NDArray:
        return self.read(name, 0, self.shape(name)[0])

    def load(self, kind: type[_Arrays]) -> _Arrays:
        """The arrays that are named as a record's fields."""
        self.prefetch((name, 0, self.shape(name)[0]) for name in kind._fields)
        return kind._make(self[name] for name in kind._fields)

    def prefetch(self, spans: Iterable[tuple[str, int, int]]) -> None:
        """Say which rows of which arrays will be read next, so that a bucket sends all at once."""
        if self.location.is_remote:
            ranges = [(self._byte_of(name, a), self._byte_of(name, b)) for name, a, b in spans]
            self._file.prefetch([self._whole_blocks(*each) for each in ranges])

    def _byte_of(self, name: str, row: int) -> int:
        offset, _, shape, is_halved = self._contents[name]
        row_bytes = 4 if is_halved else self.dtype(name).itemsize * math.prod(shape[1:])
        return offset + int(row) * row_bytes

    def _whole_blocks(self, start: int, stop: int) -> tuple[int, int]:
        return start - start % _BLOCK_BYTES, min(_blocks_in(stop) * _BLOCK_BYTES, self._size)

    def read(self, name: str, start: int, stop: int) -> NDArray:
        out = np.empty((stop - start, *self.shape(name)[1:]), self.dtype(name))
        self.read_into(name, start, out)
        return out

    def read_into(self, name: str, start: int, out: NDArray) -> None:
        self.read_ranges(name, [(start, start + len(out))], out)

    def read_ranges(self, name: str, ranges: Sequence[Sequence[int]], out: NDArray) -> None:
        """Fill `out` with the rows of each range in turn."""
        self.prefetch((name, start, stop) for start, stop in ranges)
        is_halved = self._contents[name][3]
        stored = np.empty(len(out), np.float32) if is_halved else out
        offset, rest = self._byte_of(name, 0), _bytes_of(stored)
        row_bytes = self._byte_of(name, 1) - offset
        for start, stop in ranges:
            size = (stop - start) * row_bytes
            self._read_bytes(offset + start * row_bytes, rest[:size])
            rest = rest[size:]
        if is_halved:
            out.view(np.float64)[:] = stored

    def _read_bytes(self, start: int, out: NDArray[np.uint8]) -> None:
        stop = start + len(out)
        first, last = self._whole_blocks(start, stop)
        before, after = self._before[: start - first], self._after[: last - stop]
        try:
            self._file.read_into(first, before, out, after)
        except EOFError:
            raise self._damaged("it ends early") from None
        checksum = int(self._checksums[first // _BLOCK_BYTES])
        for part in (before, out, after):
            checksum = google_crc32c.extend(checksum, part)
        if checksum != self._checksums[_blocks_in(last)]:
            raise self._damaged("it fails its checksum")

    def search(self, name: str, values: NDArray) -> NDArray[np.intp]:
        """How many items of a sorted array are below each of `values`, without reading it all."""
        [length] = self.shape(name)
        if length <= _FENCE_ITEMS or not values.size:
            return np.searchsorted(self[name], values)
        stretch = np.maximum(np.searchsorted(self[f"{name}.fences"], values) - 1, 0)
        wanted = np.unique(stretch)
        ranges = joined(np.minimum(np.column_stack([wanted, wanted + 1]) * _FENCE_ITEMS, length))
        items = np.empty(sum(stop - start for start, stop in ranges), self.dtype(name))
        self.read_ranges(name, ranges, items)
        skipped = stretch - np.searchsorted(wanted, stretch)
        return np.searchsorted(items, values) + skipped * _FENCE_ITEMS

    def verify(self) -> None:
        """Check every byte."""
        buffer = np.empty(_VERIFY_BYTES, np.uint8)
        for start in range(0, self._size, _VERIFY_BYTES):
            self._read_bytes(start, buffer[: self._size - start])


def note_of(location: Location, verify: bool = False) -> Any:
    """An array file's note, or None if that is damaged. With `verify`, if any of the file is."""
    try:
        with ArrayFile(location) as file:
            if verify:
                file.verify()
            return file.note
    except DamagedScratchError:
        return None
