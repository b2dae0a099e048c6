"""One writer for each result. The kernel holds the lock, so it ends with its process."""

import fcntl
import os
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from coexdbscan.errors import JobError, LockedError
from coexdbscan.store.markers import LOCK
from coexdbscan.store.work import this_writer

_F_OFD_SETLK = 37  # Linux's number, which a Python built with old headers does not name


def _lock(descriptor: int) -> None:
    """Lock the file, or raise BlockingIOError.

    Some cluster file systems keep an `flock` to one node, and honour `fcntl` locks across all.
    This kind belongs to the open file and not to the process, so two runs in one process exclude
    each other, and closing another descriptor of the file does not release it.
    """
    # The first release locks by `flock`. On macOS and the BSDs that is the same lock as `fcntl`'s.
    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    if sys.platform == "linux":
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # on NFS it might conflict with our own lock
        whole_file = struct.pack("hhqqi0q", fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)
        fcntl.fcntl(descriptor, _F_OFD_SETLK, whole_file)


def _claim(output: Path, work: Path) -> int | None:
    """A descriptor that holds the lock, or None if its last holder was just clearing up."""
    work.mkdir(parents=True, exist_ok=True)
    try:
        names = os.listdir(work)  # noqa: PTH208
        if names and LOCK not in names:
            raise JobError(f"output: {work} is needed for work files, but holds something else")
        descriptor = os.open(work / LOCK, os.O_RDWR | os.O_CREAT, 0o666)
    except FileNotFoundError:
        return None
    try:
        _lock(descriptor)
        with suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(descriptor), (work / LOCK).stat()):
                return descriptor
    except (BlockingIOError, PermissionError):  # POSIX allows either for a lock that is held
        os.close(descriptor)
        raise LockedError(f"{output} is being written by {holder(work) or 'another run'}") from None
    os.close(descriptor)
    return None


@contextmanager
def locked(output: Path, work: Path) -> Iterator[None]:
    """Hold the lock in the work folder, which is removed afterwards if it is empty."""
    descriptor = None
    while descriptor is None:
        descriptor = _claim(output, work)
    try:
        os.pwrite(descriptor, this_writer().encode().ljust(512), 0)
        yield
    finally:
        with suppress(OSError):
            if [each.name for each in work.iterdir()] == [LOCK]:
                (work / LOCK).unlink()
                work.rmdir()
            else:
                os.ftruncate(descriptor, 0)
        os.close(descriptor)


def holder(work: Path) -> str:
    """Who last took the lock and has not given it back, because it is still running or was killed.

    This does not try the lock, as that could turn away a run that is starting.
    """
    with suppress(FileNotFoundError):
        return (work / LOCK).read_text(encoding="utf-8", errors="replace").strip()
    return ""
