"""The lock of a result on a file system. The kernel holds it, so it ends with its process.

Some cluster file systems keep an `flock` to one node, and honour `fcntl` locks across all. On Linux
this takes the kind that belongs to the open file and not to the process. So two runs in one process
exclude each other, and closing another descriptor does not release the lock. On macOS and the BSDs,
`flock` is such a lock.
"""

import errno
import fcntl
import os
import secrets
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from coexdbscan.errors import JobError, LockedError
from coexdbscan.storage.disk import OnDisk
from coexdbscan.storage.locate import locate
from coexdbscan.storage.location import Location
from coexdbscan.store.locks.lock import Lock, Writer, this_writer
from coexdbscan.store.markers import LOCK
from coexdbscan.store.metadata import METADATA

_INNER_FOLDER = "coexdbscan.work"
_F_OFD_GETLK, _F_OFD_SETLK = 36, 37  # Linux's numbers, which Python names only with new headers
_WHOLE_FILE = struct.pack("hhqqi0q", fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)


class FileLock(Lock):
    """It lies in the work folder, which is removed afterwards if it holds nothing else."""

    names_in_output = (_INNER_FOLDER,)

    def __init__(self, output: Path) -> None:
        self._output, self._work = output, _work_folder(output)
        self._file, self._link = self._work / LOCK, self._work / "scratch"
        self.folder = OnDisk(self._work)
        self.draft = self.folder / "draft"

    @contextmanager
    def holding(self) -> Iterator[None]:
        descriptor = None
        while descriptor is None:
            descriptor = self._claim()
        try:
            os.pwrite(descriptor, this_writer().encode().ljust(512), 0)
            yield
        finally:
            with suppress(OSError):
                if self.folder.names() == [LOCK]:
                    self._file.unlink()
                    self._work.rmdir()
                else:
                    os.ftruncate(descriptor, 0)
            os.close(descriptor)

    def _claim(self) -> int | None:
        """Return a descriptor that holds the lock, or None if its last holder was clearing up."""
        self._work.mkdir(parents=True, exist_ok=True)
        names = self.folder.names()
        if names and LOCK not in names:
            raise JobError(
                f"output: {self._work} is needed for work files, but holds something else"
            )
        try:
            descriptor = os.open(self._file, os.O_RDWR | os.O_CREAT, 0o666)
        except FileNotFoundError:
            return None
        try:
            if sys.platform == "linux":
                fcntl.fcntl(descriptor, _F_OFD_SETLK, _WHOLE_FILE)
            else:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(descriptor), self._file.stat()):
                    return descriptor
        except (BlockingIOError, PermissionError):  # POSIX allows either for a lock that is held
            os.close(descriptor)
            writer = self.writer()
            name = writer.name if writer else "another run"
            raise LockedError(f"{self._output} is being written by {name}") from None
        os.close(descriptor)
        return None

    def writer(self) -> Writer | None:
        with suppress(FileNotFoundError), self._file.open("rb") as file:
            is_alive = _is_locked(file.fileno())
            # A holder that is ending takes away its name or the file before it lets go.
            name = file.read().decode(errors="replace").strip()
            return Writer(name, is_alive) if name and self._file.exists() else None
        return None

    def has_been_used(self) -> bool:
        return self._work.exists()

    def replace_manifest(self, folder: Location, old: bytes | None, new: bytes) -> bool:
        return OnDisk(str(folder / METADATA)).replace_if_unchanged(old, new)

    def has_draft(self) -> bool:
        return (self.draft / METADATA).exists()

    def remove_draft(self) -> None:
        (self.draft / METADATA).unlink()

    def noted_scratch(self) -> list[Location]:
        if not self._link.is_symlink():
            return []
        noted = locate(os.readlink(self._link))  # noqa: PTH115 (it may be a URL)
        return [noted, self.folder / noted.name]  # the result may have moved

    def note_scratch(self, folder: Location | None) -> None:
        self._link.unlink(missing_ok=True)
        if folder:
            self._link.symlink_to(str(folder))


def _is_locked(descriptor: int) -> bool | None:
    """Ask the kernel, which only Linux answers without taking the lock."""
    if sys.platform == "linux":
        with suppress(OSError):  # as on a file system that is mounted without locks
            [kind] = struct.unpack_from("h", fcntl.fcntl(descriptor, _F_OFD_GETLK, _WHOLE_FILE))
            return kind != fcntl.F_UNLCK
    return None


def _work_folder(output: Path) -> Path:
    """Groups are renamed from the work folder into the output, so both must be on one mount."""
    inner = output / _INNER_FOLDER
    if output.is_dir() and (inner.exists() or _is_mount_point(output)):
        return inner
    return output.with_name(f"{output.name}.work")


def _is_mount_point(folder: Path) -> bool:
    """`is_mount` misses a bind mount within one file system. Linux tells of it in a rename."""
    absent = secrets.token_hex(16)
    try:
        (folder / absent).rename(folder.parent / absent)
    except OSError as error:
        if error.errno == errno.EXDEV:
            return True
    return folder.is_mount()
