"""Files that appear whole or not at all, and the array files in which tasks hand work on.

Scratch is not synced, so a node's crash may leave any part of a file zeroed or stale, and no byte
of an array file is used unchecked. One is its arrays, a table of checksums, a JSON table of
contents and a trailer. Entry k of the checksums is the CRC-32C of all that precedes block k, so
two entries check any run of blocks.
"""

import json
import math
import os
import secrets
import shutil
import struct
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO, Self

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from coexdbscan.errors import ScratchError

Sync = Callable[[Path], None]
_SYNC_THREADS = 4
_TRAILER = struct.Struct("<QI8s")  # the arrays' bytes, the checksum of both tables, and _END
_END = b"coexdb\x00\x02"  # it changes with the layout or meaning of any file on scratch
_BLOCK_BYTES = 2**14  # a read checks whole blocks, so they are small
_VERIFY_BYTES = 2**20
_GATHER_ROWS = 2**15


@contextmanager
def replacing(path: Path, durable: bool = False) -> Iterator[BinaryIO]:
    """Write a file under another name, and move it into place if the block succeeds.

    It creates no folder, so that a worker left over from a killed run cannot bring one back.
    """
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.part")
    try:
        with draft.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    except BaseException as error:
        draft.unlink(missing_ok=True)
        if isinstance(error, OSError) and error.filename in (None, str(draft)):
            error.filename = str(path)
        raise


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)  # a worker of a killed run may still be writing
    else:
        path.unlink(missing_ok=True)


def sync(path: Path) -> None:
    """Make a file, or the names in a folder, survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def syncing() -> Iterator[Sync]:
    """Yield a function that starts to sync a new file and its name. The block waits for all.

    Syncs that run together share the disk's delay, and work goes on meanwhile.
    """
    started: dict[Path, Future[None]] = {}
    with ThreadPoolExecutor(_SYNC_THREADS) as pool:
        yield lambda path: started.update({path: pool.submit(sync, path)})
        started |= {folder: pool.submit(sync, folder) for folder in {p.parent for p in started}}
    for each in started.values():
        each.result()


class DamagedError(ScratchError):
    """A file on scratch is missing, or is not what was written."""


def _bytes_of(array: NDArray) -> NDArray[np.uint8]:
    return array.reshape(-1).view(np.uint8)


def extend_checksum(checksum: int, array: NDArray) -> int:
    """The CRC-32C of some bytes and then the array's, given that of the first. Start from 0."""
    return google_crc32c.extend(checksum, _bytes_of(np.ascontiguousarray(array)))


class ArrayWriter:
    """Appends named arrays to an empty, open file. `finish` adds the tables."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._contents: dict[str, tuple[int, str, tuple[int, ...]]] = {}
        self._size = 0
        self._checksums = [0]  # the last one grows until its block is full

    def add(self, **arrays: NDArray) -> None:
        for name, array in arrays.items():
            self._add(name, array, len(array), [np.ascontiguousarray(array)])

    def add_rows(self, name: str, array: NDArray, rows: NDArray) -> None:
        """Add `array[rows]` without holding all of it, which also keeps the copy in cache."""
        starts = range(0, len(rows), _GATHER_ROWS)
        parts = (array.take(rows[start : start + _GATHER_ROWS], axis=0) for start in starts)
        self._add(name, array, len(rows), parts)

    def _add(self, name: str, like: NDArray, rows: int, parts: Iterable[NDArray]) -> None:
        self._write(np.zeros(-self._size % 8, np.uint8))
        self._contents[name] = self._size, like.dtype.str, (rows, *like.shape[1:])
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

    def finish(self, note: Any = None) -> None:
        """`note` is any JSON data."""
        tables = np.array(self._checksums, "<u4").tobytes()
        tables += json.dumps([self._contents, note]).encode()
        self._file.write(tables + _TRAILER.pack(self._size, google_crc32c.value(tables), _END))


def save_arrays(path: Path, note: Any = None, /, **arrays: NDArray) -> None:
    with replacing(path) as file:
        writer = ArrayWriter(file)
        writer.add(**arrays)
        writer.finish(note)


def _blocks_in(size: int) -> int:
    return -(-size // _BLOCK_BYTES)


@lru_cache(maxsize=32)
def _parsed(text: bytes) -> Any:
    """A spill with thousands of windows is opened once for each. Callers must not alter this."""
    return json.loads(text)


class ArrayFile:
    """Reads whole arrays, or ranges along their first axis. Damage raises DamagedError."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._file = path.open("rb", buffering=0)
        except FileNotFoundError:
            raise self._damaged("it is missing") from None
        try:
            self._size, tables = self._read_tables()
        except BaseException:
            self._file.close()
            raise
        self._checksums = np.frombuffer(tables, "<u4", _blocks_in(self._size) + 1)
        self._contents, self.note = _parsed(tables[self._checksums.nbytes :])

    def _read_tables(self) -> tuple[int, bytes]:
        descriptor = self._file.fileno()
        stop = os.fstat(descriptor).st_size - _TRAILER.size
        if stop < 0:
            raise self._damaged("it ends early")
        start, checksum, end = _TRAILER.unpack(os.pread(descriptor, _TRAILER.size, stop))
        if end != _END or start >= stop:
            raise self._damaged("it has no table of contents")
        tables = os.pread(descriptor, stop - start, start)
        if google_crc32c.value(tables) != checksum:
            raise self._damaged("its table of contents fails its checksum")
        return start, tables

    def _damaged(self, why: str) -> DamagedError:
        return DamagedError(f"{self.path} is damaged: {why}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(self._contents[name][2])

    def __getitem__(self, name: str) -> NDArray:
        return self.read(name, 0, self.shape(name)[0])

    def read(self, name: str, start: int, stop: int) -> NDArray:
        out = np.empty((stop - start, *self.shape(name)[1:]), self._contents[name][1])
        self.read_into(name, start, out)
        return out

    def read_into(self, name: str, start: int, out: NDArray) -> None:
        offset, _, shape = self._contents[name]
        self._read_bytes(offset + start * out.itemsize * math.prod(shape[1:]), _bytes_of(out))

    def _read_bytes(self, start: int, out: NDArray[np.uint8]) -> None:
        stop = start + len(out)
        first, last = start // _BLOCK_BYTES, _blocks_in(stop)
        before = np.empty(start - first * _BLOCK_BYTES, np.uint8)
        after = np.empty(min(last * _BLOCK_BYTES, self._size) - stop, np.uint8)
        self._file.seek(first * _BLOCK_BYTES)
        for part in (before, out, after):
            rest = part.data
            while rest:
                count = self._file.readinto(rest)
                if not count:
                    raise self._damaged("it ends early")
                rest = rest[count:]
        self._check(first, last, before, out, after)

    def _check(self, first: int, last: int, *parts: NDArray[np.uint8]) -> None:
        """The parts make up the blocks from `first` up to `last`."""
        checksum = int(self._checksums[first])
        for part in parts:
            checksum = google_crc32c.extend(checksum, part)
        if checksum != self._checksums[last]:
            raise self._damaged("it fails its checksum")

    def search(self, name: str, values: NDArray) -> NDArray[np.intp]:
        """How many items of a sorted array are below each of `values`, without reading it all.

        The search may pass through damage. But as the array that was written is sorted, an answer
        is right if the items on either side of it are sound and enclose the value.
        """
        offset, dtype, (length,) = self._contents[name]
        if length * np.dtype(dtype).itemsize <= 8 * _BLOCK_BYTES:  # quicker than mapping it
            return np.searchsorted(self[name], values)
        mapped = np.asarray(np.memmap(self._file, np.uint8, "r", 0, (self._size,)))
        items = np.frombuffer(mapped, dtype, length, offset)
        below = np.searchsorted(items, values)
        sides = np.clip([below - 1, below], 0, length - 1)
        for block in np.unique((offset + sides * items.itemsize) // _BLOCK_BYTES).tolist():
            self._check(block, block + 1, mapped[block * _BLOCK_BYTES :][:_BLOCK_BYTES])
        left, right = items[sides]
        if ((left >= values) & (below > 0) | (right < values) & (below < length)).any():
            raise self._damaged(f"{name} is out of order")
        return below

    def verify(self) -> None:
        """Check every byte."""
        buffer = np.empty(_VERIFY_BYTES, np.uint8)
        for start in range(0, self._size, _VERIFY_BYTES):
            self._read_bytes(start, buffer[: self._size - start])


def note_of(path: Path, verify: bool = False) -> Any:
    """An array file's note, or None if that is damaged. With `verify`, if any of the file is."""
    try:
        with ArrayFile(path) as file:
            if verify:
                file.verify()
            return file.note
    except DamagedError:
        return None
