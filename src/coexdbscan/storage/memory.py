"""A file in this process's memory, for a task that hands arrays on to itself."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import BinaryIO, NoReturn, Self, cast

import numpy as np
from numpy.typing import NDArray

from coexdbscan.storage.location import Location


class InMemory(Location):
    """It keeps what is written without a copy, so that must not change afterwards.

    It is its own writer and reader, and is no folder.
    """

    name = "a file in memory"

    def __init__(self) -> None:
        self.unlink()

    def __str__(self) -> str:
        return self.name

    @contextmanager
    def create(self, durable: bool = False) -> Iterator[BinaryIO]:
        self.unlink()
        yield cast(BinaryIO, self)

    def write(self, data: bytes) -> None:
        self._parts.append(np.frombuffer(data, np.uint8))
        self._starts.append(self.size)
        self.size += len(self._parts[-1])

    def get(self) -> bytes:
        return b"".join(part.data for part in self._parts)

    def open(self) -> Self:
        return self

    def prefetch(self, ranges: Sequence[tuple[int, int]]) -> None:
        pass

    def read_into(self, start: int, *buffers: NDArray[np.uint8]) -> None:
        for buffer in buffers:
            while len(buffer):
                number = bisect_right(self._starts, start) - 1
                piece = self._parts[number][start - self._starts[number] :][: len(buffer)]
                if not len(piece):
                    raise EOFError
                buffer[: len(piece)] = piece
                buffer, start = buffer[len(piece) :], start + len(piece)

    def close(self) -> None:
        pass

    def exists(self) -> bool:
        return self.size > 0

    def unlink(self) -> None:
        self._parts: list[NDArray[np.uint8]] = []
        self._starts: list[int] = []
        self.size = 0

    def _is_no_folder(self, *arguments: object, **options: object) -> NoReturn:
        raise NotADirectoryError(self.name)

    remove = unlink
    __truediv__ = writing = names = file_paths = _is_no_folder
    total_bytes = move_to = make_folder = _is_no_folder
