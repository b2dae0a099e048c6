"""The storage interface. A file appears whole or not at all, and is read in ranges."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import BinaryIO, Protocol, Self

import numpy as np
from numpy.typing import NDArray


class Reader(Protocol):
    """An open file."""

    size: int

    def read_into(self, start: int, *buffers: NDArray[np.uint8]) -> None:
        """Fill the buffers, one after another, from byte `start`. Raises EOFError past the end."""

    def close(self) -> None: ...


class Location(ABC):
    """A file or a folder, which need not exist. It can be pickled, and `str` shows it to users.

    What is missing raises FileNotFoundError, and any other failure an OSError that names the file.
    """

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
    def syncing(self) -> AbstractContextManager[Callable[[Self], None]]:
        """Yield a function that starts to make a new file durable. The block waits for all."""

    @abstractmethod
    def replace_if_unchanged(self, old: bytes | None, new: bytes) -> bool:
        """Durably replace a file that still holds `old`, or is missing if that is None.

        Whatever was moved into its folder becomes durable first, so the file can commit that.
        """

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
    def file_names(self) -> Iterator[str]:
        """The name of each file in a folder, at any depth. This opens none of them."""

    @abstractmethod
    def move_to(self, target: Self, durable: bool = False) -> None:
        """Move a folder to a place in the same storage where there is nothing yet."""

    @abstractmethod
    def make_folder(self) -> None:
        """Make a folder, unless it exists. Its parent must."""

    @abstractmethod
    def remove(self) -> None:
        """Remove a file, or a folder with all in it, if it exists."""

    def put(self, data: bytes, durable: bool = False) -> None:
        with self.create(durable) as file:
            file.write(data)
