"""The places where a writer works, and deleting only what writers have left there.

The name of every folder that a run makes ends in a checksum of the rest. So a later run knows what
is ours, and deletes whatever of that no manifest needs, however the earlier run ended.
"""

import secrets
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress

import google_crc32c

from coexdbscan.errors import JobError, LockedError, ResultError
from coexdbscan.storage.bucket import InBucket
from coexdbscan.storage.disk import UNFINISHED, OnDisk
from coexdbscan.storage.location import Location
from coexdbscan.store.format import FORMAT, Manifest
from coexdbscan.store.groups import GROUP_FILE, RUNS
from coexdbscan.store.history import needed_groups
from coexdbscan.store.locks.bucket import BucketLock
from coexdbscan.store.locks.file import FileLock
from coexdbscan.store.locks.lock import Lock
from coexdbscan.store.manifest import NoResultError, read_manifest
from coexdbscan.store.markers import WORKER_MARKER
from coexdbscan.store.metadata import METADATA


class WorkPlace:
    """A result and its lock. Only the lock's holder may change anything here.

    `lease` is how long a lock in a bucket lasts, if not as Dask's configuration says.

    Attributes
    ----------
    draft : Location
        The folder of the manifest of an unfinished overwrite. Its groups lie in the output.
    staging : Location
        Where this run's tasks write groups.
    """

    def __init__(self, output: Location, lease: str | None = None) -> None:
        self.output = output
        self.lock: Lock
        if isinstance(output, InBucket):
            self.lock = BucketLock(output, lease, check=self.existing_manifest)
        else:
            assert isinstance(output, OnDisk)
            self.lock = FileLock(output.path)
        self.draft = self.lock.draft
        # Nothing can be moved in a bucket, so tasks write each group at its final key.
        self.staging = output if output.is_remote else self.lock.folder / _checked_name("staging")
        self._has_written = self._is_committing = False

    def existing_manifest(self) -> Manifest | None:
        """Return the manifest of the result, or None if there is room for a new one."""
        try:
            return read_manifest(self.output)
        except ResultError as error:
            if isinstance(error, NoResultError) and self.is_vacant():
                return None
            raise JobError(
                f"output: {str(error).rstrip('.')}. It will not be overwritten: choose another."
            ) from None

    def is_vacant(self) -> bool:
        """Whether the output is absent, or holds no more than a run leaves before it commits."""
        output = self.output
        if output.is_read_only or (isinstance(output, OnDisk) and output.path.is_file()):
            return False
        others = set(output.names()) - {"lost+found", *self.lock.names_in_output}
        if METADATA in others and (output / METADATA).get().isspace():
            others.remove(METADATA)
        # Some servers go on listing a folder after its last object is deleted.
        return not any(not _is_ours(name) and (output / name).exists() for name in others)

    def read_draft(self, result: Manifest | None) -> Manifest | None:
        """Return the manifest of an unfinished overwrite of `result`, if there is a sound one."""
        draft = self._read_draft()
        return draft if draft and _is_unfinished(draft, result) else None

    def _read_draft(self) -> Manifest | None:
        with suppress(ResultError):
            return read_manifest(self.draft) if self.lock.has_draft() else None
        return None

    def require_room_for_draft(self) -> None:
        if self.lock.has_draft():
            raise JobError(
                f"output: {self.draft} is needed for work files, but is damaged or holds "
                "something else. Move it away."
            )

    def new_name(self, stem: str) -> str:
        """Return a name for a group, which no other has."""
        self._has_written = True
        return _checked_name(stem)

    @contextmanager
    def receiving(self, groups: Iterable[str]) -> Iterator[Location]:
        """Move staged groups into the result, and yield its folder, for the rest of a commit.

        A new result is put together out of sight. But a folder that exists is kept, as it may be a
        mount point or have its own permissions.
        """
        is_new = not self.output.is_remote and not self.output.exists()
        root = self.staging / "new" if is_new else self.output
        root.make_folder(parents=True)
        for group in groups if self.staging != root else ():
            _remove_unfinished(self.staging / group)  # as a worker that was killed may have left
            (self.staging / group).move_to(root / group)
        yield root
        if is_new:
            root.move_to(self.output, durable=True)

    def replace_manifest(self, folder: Location, old: bytes | None, new: bytes) -> bool:
        """Commit, unless the manifest is no longer `old`, which is None for none."""
        self._has_written = self._is_committing = True
        folder.make_folder()
        is_replaced = self.lock.replace_manifest(folder, old, new)
        self._is_committing = False
        return is_replaced

    def clear_up(
        self, result: Manifest | None, keeps: Callable[[Manifest], bool] = lambda draft: True
    ) -> Manifest | None:
        """Delete what earlier runs left, and the replaced groups that nobody needs any more.

        An unfinished overwrite stays if the caller `keeps` it. Return its manifest.
        """
        draft = self._read_draft()
        if draft and not (_is_unfinished(draft, result) and keeps(draft)):
            self.lock.remove_draft()
            draft = None
        wanted = {*(needed_groups(result) if result else ()), *(draft.groups() if draft else ())}
        retired = result.retired if result else {}
        names = (name for name in self.output.names() if name in retired or _is_ours(name))
        self.remove_groups([name for name in names if name not in wanted])
        if not self.output.is_remote:
            for name in filter(_is_ours, self.lock.folder.names()):
                _remove_group(self.lock.folder / name)
            if not self.lock.has_draft():
                _remove_group(self.draft)
            _remove_unfinished(self.output / RUNS)
        return draft

    def remove_groups(self, names: Collection[str]) -> None:
        if names:
            self.lock.confirm()  # they were found before this, so none is a later holder's
            self.output.map(_remove_group, [self.output / name for name in names])

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Hold the lock, and in the end delete what was written or replaced and is not needed."""
        with self.lock.holding():
            try:
                yield
            finally:
                # A commit that broke off may still take effect, so the next run must clear up.
                if not self._is_committing and (self._has_written or not self.output.is_remote):
                    with suppress(JobError, LockedError, OSError):
                        self.clear_up(self.existing_manifest())


def _is_unfinished(draft: Manifest, result: Manifest | None) -> bool:
    """Whether this version can resume a draft, which has not yet become the result."""
    if result is None or draft.format != FORMAT:
        return False
    return set(draft.groups()).isdisjoint(result.groups())


def _check_digits(text: str) -> str:
    return f"{google_crc32c.value(text.encode(errors='replace')):08x}"


def _checked_name(stem: str) -> str:
    name = f"{stem}-{secrets.token_hex(4)}"
    return name + _check_digits(name)


def _is_ours(name: str) -> bool:
    is_checked = len(name) > 8 and name[-8:] == _check_digits(name[:-8])
    return is_checked or _is_temporary(name)


def _is_temporary(name: str) -> bool:
    unfinished = UNFINISHED.fullmatch(name)
    original = unfinished["name"] if unfinished else name
    return bool(
        WORKER_MARKER.fullmatch(original) or (unfinished and GROUP_FILE.fullmatch(original))
    )


def _remove_unfinished(folder: Location) -> None:
    for path in list(folder.file_paths()):
        if _is_temporary(path.rpartition("/")[2]):
            (folder / path).unlink()


def _remove_group(group: Location) -> None:
    """Delete a group of ours, but for any part in which somebody has put something else."""
    files = ((path, path.rpartition("/")[2]) for path in group.file_paths())
    others = (
        path for path, name in files if not (GROUP_FILE.fullmatch(name) or _is_temporary(name))
    )
    foreign = {path.partition("/")[0] for path in others}
    for part in [group / n for n in group.names() if n not in foreign] if foreign else [group]:
        part.remove()
