"""Files that appear whole or not at all, and the array files in which tasks hand work on."""

import json
import math
import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np
from numpy.typing import NDArray

from coexdbscan.errors import ScratchError

Sync = Callable[[Path], None]
_END = b"coexdb\x00\x01"
_BLOCK_ROWS = 2**15
_SYNC_THREADS = 4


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


class ArrayWriter:
    """Appends named arrays to an open file. `finish` adds the table of contents."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._contents: dict[str, tuple[int, str, tuple[int, ...]]] = {}

    def add(self, **arrays: NDArray) -> None:
        for name, array in arrays.items():
            self._add(name, array, len(array), [np.ascontiguousarray(array)])

    def add_rows(self, name: str, array: NDArray, rows: NDArray) -> None:
        """Add `array[rows]` without holding all of it, which also keeps the copy in cache."""
        starts = range(0, len(rows), _BLOCK_ROWS)
        blocks = (array.take(rows[start : start + _BLOCK_ROWS], axis=0) for start in starts)
        self._add(name, array, len(rows), blocks)

    def _add(self, name: str, like: NDArray, rows: int, blocks: Iterable[NDArray]) -> None:
        self._file.write(bytes(-self._file.tell() % 8))
        self._contents[name] = self._file.tell(), like.dtype.str, (rows, *like.shape[1:])
        for block in blocks:
            self._file.write(block.reshape(-1).view(np.uint8).data)

    def finish(self, note: Any = None) -> None:
        """`note` is any JSON data."""
        text = json.dumps([self._contents, note]).encode()
        self._file.write(text + len(text).to_bytes(8, "little") + _END)


def save_arrays(path: Path, note: Any = None, /, **arrays: NDArray) -> None:
    with replacing(path) as file:
        writer = ArrayWriter(file)
        writer.add(**arrays)
        writer.finish(note)


@lru_cache(maxsize=32)
def _parsed(text: bytes) -> Any:
    """A spill with thousands of windows is opened once for each. Callers must not alter this."""
    return json.loads(text)


class ArrayFile:
    """Reads whole arrays, or ranges along their first axis."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = path.open("rb", buffering=0)
        try:
            size = self._file.seek(-16, os.SEEK_END)
            trailer = self._file.read(16)
            length = int.from_bytes(trailer[:8], "little")
            if trailer[8:] != _END or length > size:
                raise ValueError("no table of contents")
            self._contents, self.note = _parsed(
                os.pread(self._file.fileno(), length, size - length)
            )
        except (OSError, ValueError) as error:
            self._file.close()
            raise ScratchError(f"{path} is damaged ({error}): run again") from error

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
        self._file.seek(offset + start * out.itemsize * math.prod(shape[1:]))
        rest = out.reshape(-1).view(np.uint8).data
        while rest:
            if not (count := self._file.readinto(rest)):
                raise ScratchError(f"{self.path} ends early: run again")
            rest = rest[count:]

    def mapped(self, name: str) -> NDArray:
        """An array that is read only where it is touched, as a binary search wants."""
        offset, dtype, shape = self._contents[name]
        return np.asarray(np.memmap(self._file, dtype, "r", offset, tuple(shape)))


def note_of(path: Path) -> Any:
    """The note of a whole array file, or None. Scratch is not synced, so a crash may damage it."""
    try:
        with ArrayFile(path) as file:
            return file.note
    except (FileNotFoundError, ScratchError):
        return None
