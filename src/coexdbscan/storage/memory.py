"""A file in this process's memory, for a task that hands arrays on to itself."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import BinaryIO, NoReturn, Self, cast

import numpy as np
from numpy.typing import NDArray

from coexdbscan.storage.location import Location


class InMemory(Location):
    """It holds at most `capacity` bytes, of which only those written cost memory.

    It is its own writer and reader, and is no folder.
    """

    name = "a file in memory"

    def __init__(self, capacity: int) -> None:
        self._bytes, self.size = np.empty(capacity, np.uint8), 0

    def __str__(self) -> str:
        return self.name

    @contextmanager
    def create(self, durable: bool = False) -> Iterator[BinaryIO]:
        self.size = 0
        yield cast(BinaryIO, self)

    def write(self, data: bytes) -> None:
        part = np.frombuffer(data, np.uint8)
        self._bytes[self.size : self.size + len(part)] = part
        self.size += len(part)

    def get(self) -> bytes:
        return self._bytes[: self.size].tobytes()

    def open(self) -> Self:
        return self

    def prefetch(self, ranges: Sequence[tuple[int, int]]) -> None:
        pass

    def read_into(self, start: int, *buffers: NDArray[np.uint8]) -> None:
        for buffer in buffers:
            buffer[:], start = self._bytes[start : start + len(buffer)], start + len(buffer)

    def close(self) -> None:
        pass

    def exists(self) -> bool:
        return self.size > 0

    def unlink(self) -> None:
        self.size = 0

    def _is_no_folder(self, *arguments: object, **options: object) -> NoReturn:
        raise NotADirectoryError(self.name)

    remove = unlink
    __truediv__ = writing = names = file_paths = move_to = make_folder = _is_no_folder
