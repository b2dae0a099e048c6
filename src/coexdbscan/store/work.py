"""Where a run puts together what it will commit, and what keeps other writers out meanwhile."""

import getpass
import os
import socket
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager, suppress

from coexdbscan.errors import JobError, ResultError
from coexdbscan.storage.location import Location
from coexdbscan.store.manifest import Manifest, NoResultError, read_manifest
from coexdbscan.text import now

SCRATCH_PREFIX = "coexdbscan-scratch-"


class WorkPlace(ABC):
    """Only the lock's holder may change anything here.

    Attributes
    ----------
    output : Location
        The result.
    draft : Location
        An unfinished overwrite of it.
    staging : Location
        Where this run's tasks write groups.
    folder : Location
        Where scratch goes by default.
    """

    output: Location
    draft: Location
    staging: Location
    folder: Location

    @abstractmethod
    def locked(self) -> AbstractContextManager[object]:
        """Be the only writer, or raise LockedError."""

    def is_held(self) -> bool:
        """False once the lock is lost, or may be."""
        return True

    @abstractmethod
    def holder(self) -> str:
        """Who has not given the lock back, being still at work or killed. This does not try it."""

    @abstractmethod
    def is_vacant(self) -> bool:
        """Whether the output is absent, or holds no more than a run leaves before it commits."""

    @abstractmethod
    def has_been_used(self) -> bool: ...

    def existing_manifest(self) -> Manifest | None:
        """The manifest of the result, or None if there is room for a new one."""
        try:
            return read_manifest(self.output)
        except ResultError as error:
            if isinstance(error, NoResultError) and self.is_vacant():
                return None
            raise JobError(
                f"output: {str(error).rstrip('.')}. It will not be overwritten: choose another."
            ) from None

    @abstractmethod
    def first_root(self) -> Location:
        """Where a new result is put together. It moves to the output with its first commit."""

    @abstractmethod
    def new_name(self, stem: str) -> str:
        """For a group, so that no other has it."""

    @abstractmethod
    def replace_manifest(self, root: Location, old: bytes | None, new: bytes) -> bool:
        """Commit, unless the manifest is no longer `old`, which is None for none."""

    @abstractmethod
    def has_draft(self) -> bool:
        """Whether something is where the draft's manifest belongs."""

    def read_draft(self) -> Manifest | None:
        """The manifest of the draft, if there is a sound one."""
        with suppress(ResultError):
            return read_manifest(self.draft) if self.has_draft() else None
        return None

    def reclaim_draft(self, groups: Iterable[str]) -> None:  # noqa: B027
        """Take back the groups of a draft that was stopped while it moved into place."""

    @abstractmethod
    def remove_draft(self) -> None: ...

    @abstractmethod
    def sweep(self, wanted: Collection[str], retired: Collection[str]) -> None:
        """Delete what earlier runs left, and the `retired` groups. Keep the draft and `wanted`."""

    def record(self, names: Iterable[str]) -> None:  # noqa: B027
        """Announce groups that are about to enter the result, so that a kill can be cleared up."""

    def remove_unfinished(self, group: str) -> None:  # noqa: B027
        """Delete from a staged group what a worker that was killed had half written."""

    @abstractmethod
    def close(self, is_tidy: bool) -> None:
        """Delete what was staged and not committed. It is not tidy if a commit broke off."""

    @abstractmethod
    def noted_scratch(self) -> list[Location]:
        """Where an earlier run may have left its scratch folder."""

    @abstractmethod
    def note_scratch(self, folder: Location | None) -> None: ...


def this_writer() -> str:
    user = f"user {os.getuid()}"
    with suppress(KeyError, OSError):  # a container's user may have no name
        user = getpass.getuser()
    return f"process {os.getpid()} of {user} on {socket.gethostname()}, since {now()}"
