"""What a writer needs of a lock. This is all that differs between a disk and a bucket."""

import getpass
import os
import socket
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, suppress
from typing import NamedTuple

from coexdbscan.storage.location import Location
from coexdbscan.text import now

SCRATCH_PREFIX = "coexdbscan-scratch-"


class Writer(NamedTuple):
    """Who has taken a lock, and not given it back."""

    name: str
    is_alive: bool | None  # None if that could not be told


class Lock(ABC):
    """It guards a result's manifest and that of its draft, and notes the holder's scratch.

    Attributes
    ----------
    folder : Location
        Where scratch goes by default.
    draft : Location
        The folder of the draft's manifest.
    names_in_output : tuple
        What the lock may keep in the output.
    """

    folder: Location
    draft: Location
    names_in_output: tuple[str, ...]

    @abstractmethod
    def holding(self) -> AbstractContextManager[None]:
        """Be the only writer, or raise LockedError."""

    def is_held(self) -> bool:
        """False once the lock is lost, or may be."""
        return True

    def confirm(self) -> None:  # noqa: B027
        """Raise LockedError if the lock has been lost."""

    @abstractmethod
    def writer(self) -> Writer | None:
        """Look at the lock without trying it, which could turn away a run that is starting."""

    @abstractmethod
    def has_been_used(self) -> bool: ...

    @abstractmethod
    def replace_manifest(self, folder: Location, old: bytes | None, new: bytes) -> bool:
        """Replace the manifest in a folder, unless it is no longer `old`."""

    @abstractmethod
    def has_draft(self) -> bool:
        """Whether something is where the draft's manifest belongs."""

    @abstractmethod
    def remove_draft(self) -> None: ...

    @abstractmethod
    def noted_scratch(self) -> list[Location]:
        """Return where an earlier run may have left its scratch folder."""

    @abstractmethod
    def note_scratch(self, folder: Location | None) -> None: ...


def this_writer() -> str:
    user = f"user {os.getuid()}"
    with suppress(KeyError, OSError):  # a container's user may have no name
        user = getpass.getuser()
    return f"process {os.getpid()} of {user} on {socket.gethostname()}, since {now()}"
