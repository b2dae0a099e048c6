"""Changing a result, so that a reader or a crash only ever sees whole windows.

Tasks write groups in the work folder. A commit moves them into the store, then replaces the
manifest. A new store is put together as a draft in the work folder. It moves into place with its
first commit or, if it overwrites a result, when it is complete.
"""

import json
import os
import re
import secrets
import time
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from coexdbscan import __version__
from coexdbscan.errors import JobError, ResultError
from coexdbscan.pipeline.files import remove, sync
from coexdbscan.pipeline.store.groups import write_group
from coexdbscan.pipeline.store.manifest import (
    METADATA,
    GranuleRecord,
    Manifest,
    WindowRecord,
    now,
    read_catalog,
    read_manifest,
)
from coexdbscan.pipeline.store.summary import counted

if TYPE_CHECKING:
    from coexdbscan.pipeline.job import Job

READER_GRACE_SECONDS = 3600  # a replaced group stays this long, for readers that had it open
_OUR_GROUP = re.compile(r"(granules|all|\d{8}T\d{6})-(r\d+-)?[0-9a-f]{8}|\.zarr\.json\.\w+\.part")


def differences(old: Any, new: Any, field: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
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
    if not output.exists() or (output.is_dir() and not any(output.iterdir())):
        return None
    try:
        return read_manifest(output)
    except ResultError as error:
        raise JobError(f"output: {error}. It will not be overwritten: choose another.") from None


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
        root: Where commits go: the output, or the draft.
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
        self._draft, self.staging = work / "draft", work / f"staging-{secrets.token_hex(4)}"
        for leftover in work.glob("staging-*"):
            remove(leftover)
        resumed = self._overwritten and self._resumable(self._overwritten)
        if not resumed:
            remove(self._draft)
        if old:
            self._sweep(old)
        if old and not self._overwritten:
            self.root, self.manifest = output, old
        else:
            self.root, self.manifest = self._draft, resumed or Manifest({}, _identity(job), [], {})
        self.catalog = read_catalog(self.root, self.manifest) if self.manifest.catalog else {}
        self._saved_catalog = dict(self.catalog)
        self._staged: list[str] = []

    def _resumable(self, old: Manifest) -> Manifest | None:
        """The draft of an interrupted overwrite by the same job, with any moved groups put back."""
        if not (self._draft / METADATA).exists():
            return None
        draft = read_manifest(self._draft)
        same_input = draft.job["input"] == self._job.document()["input"]
        if draft.identity != _identity(self._job) or not same_input or draft.catalog == old.catalog:
            return None
        for group in _groups(draft):
            if (self.output / group).exists():
                (self.output / group).rename(self._draft / group)
        return draft

    def _sweep(self, manifest: Manifest) -> None:
        """Delete the groups that no reader can still be using, and note any that are lost."""
        expiry = time.time() - READER_GRACE_SECONDS
        manifest.retired = {group: at for group, at in manifest.retired.items() if at > expiry}
        wanted = {*_groups(manifest), *manifest.retired}
        present = {path.name for path in self.output.iterdir()}
        for name in filter(_OUR_GROUP.fullmatch, present - wanted):
            remove(self.output / name)
        for start, record in manifest.windows.items():
            if record.group not in present:
                manifest.windows[start] = record._replace(inputs="")  # so it is out of date

    def next_revision(self, start: int) -> int:
        earlier = (each.windows.get(start) for each in (self.manifest, self._overwritten) if each)
        return 1 + max((record.revision for record in earlier if record), default=0)

    def add_window(self, record: WindowRecord) -> None:
        """Take a group from staging. Readers see it after the next commit."""
        self.drop_window(record.start)
        self.manifest.windows[record.start] = record
        self._staged.append(record.group)

    def drop_window(self, start: int) -> None:
        if start in self.manifest.windows:
            self._retire(self.manifest.windows.pop(start).group)

    def _retire(self, group: str) -> None:
        if group and self.root == self.output:
            self.manifest.retired[group] = time.time()

    def is_behind(self, catalog: Mapping[str, GranuleRecord]) -> bool:
        """Whether the catalog has changed since the last commit, or the input has moved."""
        granules = self._job.document()["input"]["granules"]
        return catalog != self._saved_catalog or granules != self.manifest.job["input"]["granules"]

    def commit(self, catalog: Mapping[str, GranuleRecord]) -> None:
        manifest = self.manifest
        self.root.mkdir(exist_ok=True)
        if catalog != self._saved_catalog:
            group = f"granules-{secrets.token_hex(4)}"
            ranked = (catalog[name]._asdict() for name in sorted(catalog, key=os.fsencode))
            write_group(self.root / group, {"granules": list(ranked)})
            self._retire(manifest.catalog)
            manifest.catalog, self._saved_catalog = group, dict(catalog)
        self._describe()
        while self._staged:
            staged = self.staging / self._staged[-1]
            for unfinished in list(staged.rglob("*.part")):  # left by a worker that was killed
                unfinished.unlink(missing_ok=True)
            staged.rename(self.root / staged.name)
            self._staged.pop()
        self._write_manifest(self.root)
        if self.root != self.output and self._overwritten is None:
            self.root = self._draft.rename(self.output)
            sync(self.output.parent)

    def _describe(self) -> None:
        self.manifest.versions = _versions()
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
            for group in _groups(manifest):
                (self._draft / group).rename(self.output / group)
            manifest.retired = old.retired | dict.fromkeys(_groups(old), time.time())
            self._write_manifest(self.output)
            self.root, self._overwritten = self.output, None
        return True

    def close(self) -> None:
        remove(self.staging)
        if self._overwritten is None:
            remove(self._draft)


@cache
def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("numpy", "numba", "dask", "h5py")}
    return {"coexdbscan": __version__, **libraries}


def _groups(manifest: Manifest) -> list[str]:
    return [manifest.catalog, *(record.group for record in manifest.windows.values())]
