"""The work folder of a result, and deleting only what runs have written."""

import errno
import os
import re
import secrets
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from coexdbscan.errors import JobError, ResultError
from coexdbscan.storage.disk import OnDisk
from coexdbscan.store.groups import GROUP_FILE
from coexdbscan.store.manifest import Manifest, read_manifest
from coexdbscan.store.metadata import METADATA
from coexdbscan.store.runs import RUNS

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
    harmless = {_INNER_WORK, "lost+found", *WorkFolder(output).recorded()}
    return all(
        path.name in harmless or _UNFINISHED.fullmatch(path.name) for path in output.iterdir()
    )


def existing_manifest(output: Path) -> Manifest | None:
    """The manifest of the result at `output`, or None if there is room for a new one."""
    if is_vacant(output):
        return None
    try:
        return read_manifest(OnDisk(output))
    except ResultError as error:
        raise JobError(
            f"output: {str(error).rstrip('.')}. It will not be overwritten: choose another."
        ) from None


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


class WorkFolder:
    """Where a run puts together what it will commit. Only the lock's holder may change it.

    A journal names the folders that a run is about to make, so that the next can clear up after
    a kill.

    Attributes
    ----------
    output : Location
        The result.
    draft : Location
        An unfinished overwrite of it.
    staging : Location
        Where this run's tasks write groups.
    """

    def __init__(self, output: Path) -> None:
        self._path = work_folder(output)
        self._journal = self._path / "coexdbscan.journal"
        self.output = OnDisk(output)
        self.draft = OnDisk(self._path / "draft")
        self.staging = OnDisk(self._path / f"staging-{secrets.token_hex(4)}")

    def read_draft(self) -> Manifest | None:
        """The manifest of the draft, if there is a sound one."""
        with suppress(ResultError):
            return read_manifest(self.draft)
        return None

    def remove_draft(self) -> None:
        if self.draft.path.is_dir():
            (self.draft / METADATA).remove()  # first, so that half a draft is never resumed
            _remove_group(self.draft.path)

    def remove_retired(self, group: str) -> None:
        _remove_group(self.output.path / group)

    def remove_unfinished(self, group: str) -> None:
        """Delete from a staged group what a worker that was killed had half written."""
        for unfinished in list((self.staging.path / group).rglob("*.part")):
            unfinished.unlink(missing_ok=True)

    def recorded(self) -> set[str]:
        with suppress(FileNotFoundError, NotADirectoryError):
            return set(self._journal.read_text(encoding="utf-8", errors="replace").split())
        return set()

    def record(self, names: Iterable[str]) -> None:
        with self._journal.open("a", encoding="utf-8") as file:
            file.write(f"\n{' '.join(names)}\n")
            file.flush()
            os.fsync(file.fileno())

    def undo(self, wanted: Collection[str]) -> None:
        """Delete what an earlier run staged, or moved into the output and did not commit."""
        names = self.recorded().difference(wanted)
        for path in list(self._path.iterdir()):
            if path.name in names:
                OnDisk(path).remove()
            elif re.fullmatch(r"staging-[0-9a-f]{8}", path.name) and _holds_only_ours(path):
                OnDisk(path).remove()  # the first release kept no journal
        for name in self.output.names():
            if name in names:
                _remove_group(self.output.path / name)
            elif _UNFINISHED.fullmatch(name):
                (self.output.path / name).unlink()
        for path in (self.output.path / RUNS).glob("*.part"):
            if _UNFINISHED.fullmatch(path.name):
                path.unlink()
        self.discard_journal()

    def discard_journal(self) -> None:
        self._journal.unlink(missing_ok=True)
