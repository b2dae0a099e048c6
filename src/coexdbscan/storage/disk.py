"""Storage on a file system, local or shared."""

import os
import re
import secrets
import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from coexdbscan.storage.location import Location, Put, put_now

_SYNC_THREADS = 4
UNFINISHED = re.compile(r"\.(?P<name>.+)\.[0-9a-f]{8}\.part")  # a file while it is being written


def _sync(path: Path) -> None:
    """Make a file, or the names in a folder, survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class _Reader:
    def __init__(self, path: Path) -> None:
        self._file = path.open("rb", buffering=0)
        self.size = os.fstat(self._file.fileno()).st_size

    def prefetch(self, ranges: Sequence[tuple[int, int]]) -> None:
        pass

    def read_into(self, start: int, *buffers: NDArray[np.uint8]) -> None:
        done = os.preadv(self._file.fileno(), [each.data for each in buffers], start)
        for buffer in buffers:  # one call may stop short, as it does at 2 GB
            while done < len(buffer):
                count = os.preadv(self._file.fileno(), [buffer[done:].data], start + done)
                if not count:
                    raise EOFError
                done += count
            start, done = start + len(buffer), done - len(buffer)

    def close(self) -> None:
        self._file.close()


@dataclass(init=False, unsafe_hash=True)
class OnDisk(Location):
    _text: str  # and not a Path, which is slow to build for each of thousands of small files

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._text = os.fspath(path)

    def __str__(self) -> str:
        return self._text

    @property
    def path(self) -> Path:
        return Path(self._text)

    @property
    def name(self) -> str:
        return self.path.name

    def __truediv__(self, name: str) -> "OnDisk":
        return OnDisk(f"{self._text}/{name}")

    @contextmanager
    def create(self, durable: bool = False) -> Iterator[BinaryIO]:
        path = self.path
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
                error.filename = self._text
            raise
        if durable:
            _sync(path.parent)

    @contextmanager
    def writing(self) -> Iterator[Put]:
        """Syncs that run together share the disk's delay, and work goes on meanwhile."""
        started: dict[Path, Future[None]] = {}

        def put(file: Location, /, *parts: bytes) -> None:
            put_now(file, *parts)
            path = Path(str(file))
            started[path] = pool.submit(_sync, path)

        with ThreadPoolExecutor(_SYNC_THREADS) as pool:
            yield put
            folders = {path.parent for path in started}
            started |= {folder: pool.submit(_sync, folder) for folder in folders}
        for each in started.values():
            each.result()

    def replace_if_unchanged(self, old: bytes | None, new: bytes) -> bool:
        """Durably replace a file that still holds `old`, or is missing if that is None.

        Whatever was moved into its folder becomes durable first, so the file can commit that.
        The comparison and the write are two steps, so the caller holds a lock as well.
        """
        if (self.get() if self.exists() else None) != old:
            return False
        _sync(self.path.parent)
        self.put(new, durable=True)
        return True

    def get(self) -> bytes:
        with open(self._text, "rb", buffering=0) as file:  # noqa: PTH123
            return file.read()

    def open(self) -> _Reader:
        return _Reader(self.path)

    def exists(self) -> bool:
        return self.path.exists()

    def names(self) -> list[str]:
        try:
            return os.listdir(self.path)  # noqa: PTH208
        except (FileNotFoundError, NotADirectoryError):
            return []

    def file_paths(self) -> Iterator[str]:
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(self._text) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    yield from (f"{entry.name}/{path}" for path in OnDisk(entry.path).file_paths())
                else:
                    yield entry.name

    def total_bytes(self) -> int:
        total = 0
        for path in self.file_paths():
            with suppress(FileNotFoundError):  # an unfinished file may have been renamed
                total += os.lstat(f"{self._text}/{path}").st_size
        return total

    def move_to(self, target: "OnDisk", durable: bool = False) -> None:
        self.path.rename(target.path)
        if durable:
            _sync(target.path.parent)

    def make_folder(self, parents: bool = False) -> None:
        self.path.mkdir(parents=parents, exist_ok=True)

    def unlink(self) -> None:
        with suppress(FileNotFoundError, NotADirectoryError):
            self.path.unlink()

    def remove(self) -> None:
        if self.path.is_dir():
            # A worker of a killed run may still be writing.
            shutil.rmtree(self.path, ignore_errors=True)
        else:
            self.unlink()
