"""Changing a result, so that a reader or a crash only ever sees whole windows.

Tasks write groups in the work folder. A commit moves them into the store, then replaces the
manifest. A new store moves into place with its first commit. One that overwrites a result is put
together as a draft in the work folder, and moves into place when it is complete.
"""

import json
import secrets
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from coexdbscan import __version__
from coexdbscan.errors import JobError, ResultError
from coexdbscan.storage.disk import OnDisk, sync
from coexdbscan.store.groups import write_group
from coexdbscan.store.integrity import count_files, lacks_files
from coexdbscan.store.manifest import (
    FORMAT,
    GranuleRecord,
    Manifest,
    WindowRecord,
    catalog_attributes,
    read_catalog,
    read_manifest,
)
from coexdbscan.store.metadata import METADATA
from coexdbscan.store.work import (
    DRAFT,
    Journal,
    is_vacant,
    read_draft,
    remove_draft,
    remove_group,
)
from coexdbscan.text import counted, now

if TYPE_CHECKING:
    from coexdbscan.job.model import Job

READER_GRACE_SECONDS = 3600  # a replaced group stays this long, for readers that had it open
_MOST_CATALOG_GROUPS = 16


def differences(old: Any, new: Any, field: str = "") -> Iterator[str]:
    """How a job's identity differs from a recorded one."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            # Format 1 did not record what a user's constraint reaches, so that is adopted.
            if key != "reaches" or key in old or "code" not in old:
                yield from differences(old.get(key), new.get(key), f"{field}.{key}".lstrip("."))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for position, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, f"{field}[{position}]")
    elif old != new:
        yield f"{field}: was {json.dumps(old)}, is now {json.dumps(new)}"


def _identity(job: "Job") -> dict[str, Any]:
    """As it reads back from a manifest."""
    return json.loads(json.dumps(job.identity()))


def existing_manifest(output: Path) -> Manifest | None:
    """The manifest of the result at `output`, or None if there is room for a new one."""
    if is_vacant(output):
        return None
    try:
        return read_manifest(output)
    except ResultError as error:
        raise JobError(
            f"output: {str(error).rstrip('.')}. It will not be overwritten: choose another."
        ) from None


def open_store(
    job: "Job", output: Path, work: Path, present: set[str], overwrite: bool, prune: bool
) -> "Store":
    """The result to update, or a draft to replace it. `present` names the job's granules."""
    old = existing_manifest(output)
    if old is None:
        return Store(job, output, work)
    changes = list(differences(old.identity, _identity(job)))
    other_input = old.job["input"]["granules"] != job.document()["input"]["granules"]
    kept: set[str] = set()
    if not prune and (overwrite or other_input):
        kept = {name for name, each in read_catalog(output, old).items() if each.kept}
    if vanished := sorted(kept - present):
        if not other_input:
            raise JobError(
                f"{counted(len(vanished), 'granule')} of {output} vanished from the input, "
                f"such as {vanished[0]}. To overwrite it without them, add --prune."
            )
        changes.append(f"input.granules: no longer includes {vanished[0]} (see --prune)")
    if changes and not overwrite:
        listed = "".join(f"\n  {change}" for change in changes)
        raise JobError(
            f"{output} was made by a different job:{listed}\n"
            "Choose another output, or replace this one with --overwrite."
        )
    return Store(job, output, work, old, must_keep=kept if overwrite else None)


class Store:
    """The result that a run is making. The caller holds the lock on `work`.

    With no `old` manifest it is new, and otherwise it is updated in place. But given `must_keep`,
    the granules that may not go missing, it is a draft that overwrites the old result.

    Attributes:
        root: Where commits go: the output, or a folder that will take its place.
        staging: Where tasks write groups.
    """

    def __init__(
        self,
        job: "Job",
        output: Path,
        work: Path,
        old: Manifest | None = None,
        must_keep: set[str] | None = None,
    ) -> None:
        self._job, self.output, self._must_keep = job, output, must_keep or set()
        self._overwritten = None if must_keep is None else old
        self._draft, self.staging = work / DRAFT, work / f"staging-{secrets.token_hex(4)}"
        self._journal = Journal(work)
        resumed = self._recover_draft(old)  # first, or the sweep would take groups that it moved
        self._sweep(old)
        fresh = Manifest({}, _identity(job), [], {})
        if old is None:
            # A folder that exists is kept, as it may be a mount point or have its own permissions.
            self.root, self.manifest = output if output.exists() else self.staging / "new", fresh
        elif self._overwritten:
            self.root, self.manifest = self._draft, resumed or fresh
        else:
            self.root, self.manifest = output, old
        self._note_losses()
        self._is_current = (self.manifest.format, self.manifest.identity) == (
            FORMAT,
            fresh.identity,
        )
        self.manifest.identity = fresh.identity
        self.catalog = read_catalog(self.root, self.manifest)
        self._saved_catalog = dict(self.catalog)
        self._staged: list[str] = []
        self._unfinished_commits = 0
        self._journal.add([self.staging.name])

    def _sweep(self, old: Manifest | None) -> None:
        """Delete what killed runs left, and the groups that no reader can still be using."""
        wanted = set()
        if old:
            expiry = time.time() - READER_GRACE_SECONDS
            wanted = {*old.groups(), *(group for group, at in old.retired.items() if at > expiry)}
            for path in self.output.iterdir():
                if path.name in old.retired and path.name not in wanted:
                    remove_group(path)
            old.retired = {group: at for group, at in old.retired.items() if at > expiry}
        self._journal.undo(self.output, wanted)

    def _recover_draft(self, old: Manifest | None) -> Manifest | None:
        """The draft to resume, if any. One that is in this run's way, or is spent, is removed."""
        draft = read_draft(self._draft)
        if draft and old and not draft.shares_groups(old):
            for group in draft.groups():  # it may have been stopped while moving into place
                if (self.output / group).exists():
                    (self.output / group).rename(self._draft / group)
            if not self._overwritten:
                return None
            same_input = draft.job["input"] == self._job.document()["input"]
            if same_input and not any(differences(draft.identity, _identity(self._job))):
                return draft
        if draft or not (self._draft / METADATA).exists():
            remove_draft(self._draft)
        elif self._overwritten:
            raise JobError(
                f"output: {self._draft} is needed for work files, but is damaged or holds "
                "something else. Move it away."
            )
        return None

    def _note_losses(self) -> None:
        """Mark as out of date the windows that have lost a file."""
        for start, record in self.manifest.windows.items():
            if lacks_files(self.root, record):
                self.manifest.windows[start] = record._replace(inputs="")
            elif not record.files:
                files = count_files(self.root / record.group)
                self.manifest.windows[start] = record._replace(files=files)

    def next_revision(self, start: int) -> int:
        earlier = (each.windows.get(start) for each in (self.manifest, self._overwritten) if each)
        return 1 + max((record.revision for record in earlier if record), default=0)

    def add_window(self, record: WindowRecord) -> None:
        """Take a group from staging. Readers see it after the next commit."""
        self.drop_window(record.start)
        staged = self.staging / record.group
        for unfinished in list(staged.rglob("*.part")):  # left by a worker that was killed
            unfinished.unlink(missing_ok=True)
        self.manifest.windows[record.start] = record._replace(files=count_files(staged))
        self._staged.append(record.group)

    def drop_window(self, start: int) -> None:
        if start in self.manifest.windows:
            self._retire(self.manifest.windows.pop(start).group)

    def _retire(self, group: str) -> None:
        if self.root == self.output:
            self.manifest.retired[group] = time.time()

    def is_behind(self, catalog: Mapping[str, GranuleRecord]) -> bool:
        """Whether a commit would record another catalog, format, identity or input."""
        granules = self._job.document()["input"]["granules"]
        return (
            not self._is_current
            or catalog != self._saved_catalog
            or granules != self.manifest.job["input"]["granules"]
        )

    def commit(self, catalog: Mapping[str, GranuleRecord]) -> None:
        catalog_group = f"granules-{secrets.token_hex(4)}"
        self._unfinished_commits += 1
        self._journal.add([catalog_group, *self._staged])
        self.root.mkdir(parents=True, exist_ok=True)
        if catalog != self._saved_catalog or self.manifest.format != FORMAT:
            self._write_catalog(catalog_group, catalog)
        self._describe()
        while self._staged:
            (self.staging / self._staged[-1]).rename(self.root / self._staged[-1])
            self._staged.pop()
        self._write_manifest(self.root)
        if self.root != self.output and self._overwritten is None:
            self.root = self.root.rename(self.output)
            sync(self.output.parent)
        self._unfinished_commits -= 1
        self._is_current = True

    def _write_catalog(self, group: str, catalog: Mapping[str, GranuleRecord]) -> None:
        """Add a group with what has changed. Many such are merged, and a large one takes all."""
        manifest = self.manifest
        kept, before = manifest.catalog, self._saved_catalog
        if len(kept) >= _MOST_CATALOG_GROUPS:
            kept = kept[:1]
            before = read_catalog(self.root, replace(manifest, catalog=kept))
        records = [record for name, record in catalog.items() if before.get(name) != record]
        removed = before.keys() - catalog.keys()
        if len(records) + len(removed) > len(catalog) / 2 or manifest.format != FORMAT:
            kept, records, removed = [], list(catalog.values()), set()
        write_group(self.root / group, catalog_attributes(records, removed))
        for replaced in manifest.catalog[len(kept) :]:
            self._retire(replaced)
        manifest.catalog, self._saved_catalog = [*kept, group], dict(catalog)

    def _describe(self) -> None:
        self.manifest.format, self.manifest.versions = FORMAT, _versions()
        self.manifest.job, self.manifest.columns = self._job.document(), list(self._job.columns)

    def _write_manifest(self, root: Path) -> None:
        sync(root)
        self.manifest.updated = now()
        write_group(root, self.manifest.attributes())

    def finish(self) -> bool:
        """Put a committed draft in place of the result that it overwrites, unless it has less."""
        old, manifest = self._overwritten, self.manifest
        if old:
            if manifest.pending or self._must_keep & manifest.skipped.keys():
                return False
            for group in manifest.groups():
                (self._draft / group).rename(self.output / group)
            manifest.retired = old.retired | dict.fromkeys(old.groups(), time.time())
            self._write_manifest(self.output)
            self.root, self._overwritten = self.output, None
            remove_draft(self._draft)
        return True

    def close(self) -> None:
        OnDisk(self.staging).remove()
        if not self._unfinished_commits:  # otherwise the next run needs it, to clear up
            self._journal.discard()


@cache
def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("numpy", "numba", "dask", "h5py")}
    return {"coexdbscan": __version__, **libraries}
