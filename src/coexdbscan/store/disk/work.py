"""The work folder of a result, and deleting only what runs have written."""

import errno
import os
import re
import secrets
from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from coexdbscan.storage.disk import OnDisk
from coexdbscan.storage.locate import locate
from coexdbscan.storage.location import Location
from coexdbscan.store.disk.lock import holder, locked
from coexdbscan.store.groups import GROUP_FILE
from coexdbscan.store.metadata import METADATA
from coexdbscan.store.runs import RUNS
from coexdbscan.store.work import WorkPlace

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


def _remove_group(folder: Path) -> None:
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


class WorkFolder(WorkPlace):
    """A journal names the folders that a run is about to make, for the next to clear up."""

    def __init__(self, output: Path) -> None:
        self._path, self._output = work_folder(output), output
        self._journal, self._link = self._path / "coexdbscan.journal", self._path / "scratch"
        self.output, self.folder = OnDisk(output), OnDisk(self._path)
        self.draft = self.folder / "draft"
        self.staging = self.folder / self.new_name("staging")

    def locked(self) -> AbstractContextManager[None]:
        return locked(self._output, self._path)

    def holder(self) -> str:
        return holder(self._path)

    def is_vacant(self) -> bool:
        if not self._output.is_dir():
            return not self._output.exists()
        harmless = {_INNER_WORK, "lost+found", *self.recorded()}
        return all(name in harmless or _UNFINISHED.fullmatch(name) for name in self.output.names())

    def has_been_used(self) -> bool:
        return self._path.exists()

    def first_root(self) -> Location:
        """A folder that exists is kept, as it may be a mount point or have its own permissions."""
        return self.output if self.output.exists() else self.staging / "new"

    def new_name(self, stem: str) -> str:
        return f"{stem}-{secrets.token_hex(4)}"

    def replace_manifest(self, root: Location, old: bytes | None, new: bytes) -> bool:
        return OnDisk(str(root / METADATA)).replace_if_unchanged(old, new)

    def has_draft(self) -> bool:
        return (self.draft / METADATA).exists()

    def reclaim_draft(self, groups: Iterable[str]) -> None:
        for group in groups:
            if (self.output / group).exists():
                (self.output / group).move_to(self.draft / group)

    def remove_draft(self) -> None:
        if (self._path / "draft").is_dir():
            (self.draft / METADATA).remove()  # first, so that half a draft is never resumed
            _remove_group(self._path / "draft")

    def remove_unfinished(self, group: str) -> None:
        for path in list((self.staging / group).file_paths()):
            if path.endswith(".part"):
                (self.staging / group / path).unlink()

    def recorded(self) -> set[str]:
        with suppress(FileNotFoundError, NotADirectoryError):
            return set(self._journal.read_text(encoding="utf-8", errors="replace").split())
        return set()

    def record(self, names: Iterable[str]) -> None:
        with self._journal.open("a", encoding="utf-8") as file:
            file.write(f"\n{' '.join(names)}\n")
            file.flush()
            os.fsync(file.fileno())

    def sweep(self, wanted: Collection[str], retired: Collection[str]) -> None:
        names = self.recorded().difference(wanted)
        for path in list(self._path.iterdir()):
            if path.name in names:
                OnDisk(path).remove()
            elif re.fullmatch(r"staging-[0-9a-f]{8}", path.name) and _holds_only_ours(path):
                OnDisk(path).remove()  # the first release kept no journal
        for name in self.output.names():
            if name in names or (name in retired and name not in wanted):
                _remove_group(self._output / name)
            elif _UNFINISHED.fullmatch(name):
                (self.output / name).unlink()
        for path in (self._output / RUNS).glob("*.part"):
            if _UNFINISHED.fullmatch(path.name):
                path.unlink()
        self._journal.unlink(missing_ok=True)
        self.record([self.staging.name])

    def close(self, is_tidy: bool) -> None:
        self.staging.remove()
        if is_tidy:  # or else the next run needs it, to clear up
            self._journal.unlink(missing_ok=True)

    def noted_scratch(self) -> list[Location]:
        if not self._link.is_symlink():
            return []
        noted = locate(os.readlink(self._link))  # noqa: PTH115 (it may be a URL)
        return [noted, self.folder / noted.name]  # the result may have moved

    def note_scratch(self, folder: Location | None) -> None:
        self._link.unlink(missing_ok=True)
        if folder:
            self._link.symlink_to(str(folder))
