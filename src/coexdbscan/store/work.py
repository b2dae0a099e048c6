"""The work folder of a result, and deleting only what runs have written."""

import errno
import os
import re
import secrets
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from coexdbscan.errors import ResultError
from coexdbscan.storage.disk import OnDisk
from coexdbscan.store.manifest import Manifest, read_manifest
from coexdbscan.store.metadata import METADATA

DRAFT = "draft"
GROUP_FILE = re.compile(r"zarr\.json|c(\.\d+)+")
_UNFINISHED = re.compile(rf"\.({GROUP_FILE.pattern})\.[0-9a-f]{{8}}\.part")
_INNER_WORK = "coexdbscan.work"


def work_folder(output: Path) -> Path:
    """Where a run keeps its lock and whatever it has not committed yet.

    Groups are renamed from there into the output, so both must be on one mount.
    """
    inner = output / _INNER_WORK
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


def is_vacant(output: Path) -> bool:
    """Whether `output` is absent, or holds no more than a first run leaves before it commits."""
    if not output.is_dir():
        return not output.exists()
    if (output / METADATA).exists():
        return False
    harmless = {_INNER_WORK, "lost+found", *Journal(work_folder(output)).names()}
    return all(
        path.name in harmless or _UNFINISHED.fullmatch(path.name) for path in output.iterdir()
    )


def remove_group(folder: Path) -> None:
    """Delete a group of ours, but for any folder in which somebody has put something else."""
    if folder.is_symlink() or not folder.is_dir():
        return
    with suppress(OSError):  # a worker of a killed run may still be writing
        for path in list(folder.iterdir()):
            if _holds_only_ours(path) and path.is_dir():
                OnDisk(path).remove()
        if _holds_only_ours(folder):
            OnDisk(folder).remove()


def _holds_only_ours(path: Path) -> bool:
    if path.is_symlink():
        return False
    if path.is_dir():
        return all(map(_holds_only_ours, path.iterdir()))
    return bool(GROUP_FILE.fullmatch(path.name) or _UNFINISHED.fullmatch(path.name))


def read_draft(folder: Path) -> Manifest | None:
    """The manifest of an unfinished overwrite, if there is a sound one."""
    with suppress(ResultError):
        return read_manifest(folder)
    return None


def remove_draft(folder: Path) -> None:
    if folder.is_dir():
        (folder / METADATA).unlink(missing_ok=True)  # first, so that half a draft is never resumed
        remove_group(folder)


class Journal:
    """The folders that a run is about to make, so that the next can clear up after a kill."""

    def __init__(self, work: Path) -> None:
        self._work, self._path = work, work / "coexdbscan.journal"

    def names(self) -> set[str]:
        with suppress(FileNotFoundError, NotADirectoryError):
            return set(self._path.read_text(encoding="utf-8", errors="replace").split())
        return set()

    def add(self, names: Iterable[str]) -> None:
        with self._path.open("a", encoding="utf-8") as file:
            file.write(f"\n{' '.join(names)}\n")
            file.flush()
            os.fsync(file.fileno())

    def undo(self, output: Path, wanted: Collection[str]) -> None:
        """Delete what an earlier run staged, or moved into `output` and did not commit."""
        names = self.names().difference(wanted)
        for path in list(self._work.iterdir()):
            if path.name in names:
                OnDisk(path).remove()
            elif re.fullmatch(r"staging-[0-9a-f]{8}", path.name) and _holds_only_ours(path):
                OnDisk(path).remove()  # the first release kept no journal
        for path in list(output.iterdir()) if output.exists() else ():
            if path.name in names:
                remove_group(path)
            elif _UNFINISHED.fullmatch(path.name):
                path.unlink()
        self.discard()

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)
