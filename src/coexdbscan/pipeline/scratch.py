"""The scratch folder of a run. It outlives a failure, so that the next run can resume."""

import os
import re
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from coexdbscan import __version__
from coexdbscan.errors import JobError, LockedError, NothingKeptError
from coexdbscan.pipeline.limits import TooManyWindowsError
from coexdbscan.storage.disk import OnDisk
from coexdbscan.storage.locate import Place, locate
from coexdbscan.storage.location import Location
from coexdbscan.store.digest import digest
from coexdbscan.store.locks.lock import SCRATCH_PREFIX, Lock
from coexdbscan.store.metadata import METADATA

_PRIVATE = "_private_"


def scratch_parent(scratch: Place | None, output: Location) -> Location | None:
    """The folder that a `scratch` option names, if any. Raises JobError if it cannot serve."""
    if not scratch:
        return None
    parent = locate(scratch, "scratch", to_write=True)
    if f"{parent}/".startswith(f"{output}/") and not (output / METADATA).exists():
        raise JobError(
            f"scratch: {parent} is inside the output, which must be empty until it has a window. "
            "Choose a folder outside it."
        )
    return parent


def scratch_folder(
    lock: Lock, parent: Location | None, purpose: object, is_local: bool
) -> Location:
    """Return a folder for this result, `purpose` and version alone: in `parent`, or by the lock.

    Workers that are local need not go to a bucket for it. They get a private temporary folder.
    """
    name = SCRATCH_PREFIX + digest([str(lock.folder), purpose, __version__])
    if parent or not (is_local and lock.folder.is_remote):
        return (parent or lock.folder) / name
    for noted in lock.noted_scratch():
        is_here = isinstance(noted, OnDisk) and noted.name.startswith(name) and noted.exists()
        if is_here and Path(str(noted)).lstat().st_uid == os.getuid():
            return noted
    return OnDisk(tempfile.gettempdir()) / f"{name}{_PRIVATE}{secrets.token_hex(8)}"


@contextmanager
def using_scratch(lock: Lock, folder: Location) -> Iterator[None]:
    """The lock notes it, so that a later run can clear it whatever its own options are."""
    if [folder] != lock.noted_scratch()[:1]:
        clear_scratch(lock)
        lock.note_scratch(folder)
    try:
        if _PRIVATE in folder.name:
            Path(str(folder)).mkdir(0o700, exist_ok=True)
        folder.make_folder(parents=True)
        yield
    except BaseException as error:
        with suppress(OSError, LockedError):  # spills are of no use to a job that has to change
            must_change = isinstance(error, NothingKeptError | TooManyWindowsError)
            if must_change or not any(map(_is_reusable, folder.names())):
                clear_scratch(lock)
        raise
    clear_scratch(lock)


def _is_reusable(name: str) -> bool:
    """Whether an entry on scratch is a spill, or the folder of a window's tiles."""
    return bool(re.match(r"spill-|-?\d+-", name))


def clear_scratch(lock: Lock) -> None:
    """A run that has lost its lock leaves the folder to the one that has it now."""
    noted = lock.noted_scratch() if lock.is_held() else []
    for folder in noted:
        if folder.name.startswith(SCRATCH_PREFIX):
            folder.remove()
    if noted:
        lock.note_scratch(None)
