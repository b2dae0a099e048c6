"""The storage interface. A file appears whole or not at all, and is read in ranges."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import BinaryIO, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
V = TypeVar("V")


class Reader(Protocol):
    """An open file."""

    size: int

    def prefetch(self, ranges: Sequence[tuple[int, int]]) -> None:
        """Say which bytes will be read next, so that slow storage can fetch them together."""

    def read_into(self, start: int, *buffers: NDArray[np.uint8]) -> None:
        """Fill the buffers, one after another, from byte `start`. Raises EOFError past the end."""

    def close(self) -> None: ...


class Put(Protocol):
    """Writes a file that is made of these parts."""

    def __call__(self, file: "Location", /, *parts: bytes) -> None: ...


class Location(ABC):
    """A file or a folder, which need not exist. It can be pickled, and `str` shows it to users.

    What is missing raises FileNotFoundError, and any other failure an OSError that names the file.
    """

    is_remote = False  # if so, each request takes a while, and many can be made at once

    @property
    def is_read_only(self) -> bool:
        """If so, folders cannot be listed either."""
        return False

    @property
    @abstractmethod
    def name(self) -> str: ...

    @abstractmethod
    def __truediv__(self, name: str) -> Self: ...

    @abstractmethod
    def create(self, durable: bool = False) -> AbstractContextManager[BinaryIO]:
        """Write a file, which replaces any other when the block succeeds.

        Its folder must exist, so that a worker left over from a killed run cannot bring one back.
        A `durable` file survives a power cut.
        """

    @abstractmethod
    def writing(self) -> AbstractContextManager[Put]:
        """Yield a function that starts to write a file. After the block, all are durable."""

    @abstractmethod
    def get(self) -> bytes: ...

    @abstractmethod
    def open(self) -> Reader: ...

    @abstractmethod
    def exists(self) -> bool: ...

    @abstractmethod
    def names(self) -> list[str]:
        """What a folder holds, in no order. A missing folder holds nothing."""

    @abstractmethod
    def file_paths(self) -> Iterator[str]:
        """The path from a folder to each file in it, at any depth. This opens none of them."""

    @abstractmethod
    def total_bytes(self) -> int:
        """The bytes of all the files in a folder."""

    @abstractmethod
    def move_to(self, target: Self, durable: bool = False) -> None:
        """Move a folder to a place in the same storage where there is nothing yet, if it can."""

    @abstractmethod
    def make_folder(self, parents: bool = False) -> None:
        """Make a folder, unless it exists. Its parent must, unless `parents` are made too."""

    @abstractmethod
    def unlink(self) -> None:
        """Remove a file, if it exists."""

    @abstractmethod
    def remove(self) -> None:
        """Remove a file, or a folder with all in it, if it exists."""

    def put(self, data: bytes, durable: bool = False) -> None:
        with self.create(durable) as file:
            file.write(data)

    def map(self, function: Callable[[V], T], items: Iterable[V]) -> list[T]:
        """Apply a function that uses this storage, to as many items at once as is worthwhile."""
        return [function(item) for item in items]


def put_now(file: Location, /, *parts: bytes) -> None:
    """A `Put` that neither hurries nor makes the file durable."""
    with file.create() as stream:
        for part in parts:
            stream.write(part)
