"""Changing a result, so that a reader or a crash only ever sees whole windows.

Tasks write groups in the work place. A commit moves them into the store, then replaces the
manifest. A new store moves into place with its first commit. One that overwrites a result is put
together as a draft, and moves into place when it is complete. In a bucket, all these places share
their groups' keys, and nothing needs to move. Every commit must first pass the `audit`.
"""

import json
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from functools import cache
from importlib.metadata import version
from typing import TYPE_CHECKING

from coexdbscan import __version__
from coexdbscan.errors import JobError, LockedError
from coexdbscan.storage.location import Location
from coexdbscan.store.audit import Audit, State
from coexdbscan.store.borders import REGIONS, has_merge_constraint
from coexdbscan.store.catalog import Catalog, SpanRecord, write_spans
from coexdbscan.store.integrity import count_files, lost_windows
from coexdbscan.store.manifest import FORMAT, Manifest, WindowRecord
from coexdbscan.store.metadata import METADATA
from coexdbscan.store.work import WorkPlace
from coexdbscan.text import now

if TYPE_CHECKING:
    from coexdbscan.job.model import Job

READER_GRACE_SECONDS = 3600  # a replaced group stays this long, for readers that had it open
OTHER_REGIONS = "clustering: this version finds regions in another way"


def differences(old: object, new: object, field: str = "") -> Iterator[str]:
    """How a job's identity differs from a recorded one."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            if (field, key) == ("clustering", REGIONS):
                # Gaining or losing a merge constraint shows in the constraints.
                if old.get(key) != new.get(key) and all(map(has_merge_constraint, (old, new))):
                    yield OTHER_REGIONS
            # Format 1 did not record what a user's constraint reaches, so that is adopted.
            elif key != "reaches" or key in old or "code" not in old:
                yield from differences(old.get(key), new.get(key), f"{field}.{key}".lstrip("."))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for position, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, f"{field}[{position}]")
    elif old != new:
        yield f"{field}: was {json.dumps(old)}, is now {json.dumps(new)}"


def _identity(job: "Job") -> dict[str, object]:
    """As it reads back from a manifest."""
    return json.loads(json.dumps(job.identity()))


def changes_from(manifest: Manifest, job: "Job") -> list[str]:
    return list(differences(manifest.identity, _identity(job)))


def reads_otherwise(manifest: Manifest, job: "Job") -> str:
    """The first change to the job that bears on how granules are read, or "" if there is none."""
    identity = _identity(job)
    for key in ("input", "window"):
        for change in differences(manifest.identity[key], identity[key], key):
            if not change.startswith("input.duplicates"):  # which applies after reading
                return change
    return ""


def is_draft_for(job: "Job", draft: Manifest) -> bool:
    return draft.job["input"] == job.document()["input"] and not changes_from(draft, job)


def note_losses(root: Location, manifest: Manifest) -> None:
    """Mark as out of date the windows that have lost a file."""
    lost = set(lost_windows(root, manifest.windows.values(), is_thorough=False))
    for start, record in manifest.windows.items():
        if start in lost:
            manifest.windows[start] = record._replace(inputs="")
        elif not record.files:
            manifest.windows[start] = record._replace(files=count_files(root / record.group))


class Store:
    """The result that a run is making. The caller holds the lock on `work`.

    With no `old` manifest it is new, and otherwise it is updated in place. But to `overwrite`
    the old result, it is a draft. `on_creation` is given a new result once it has a manifest.

    Attributes
    ----------
    root : Location
        Where commits go: the output, or a folder that will take its place.
    staging : Location
        Where tasks write groups.
    removed : Counter
        How many observations this run's commits have taken out of the result, by reason.
    """

    def __init__(
        self,
        job: "Job",
        work: WorkPlace,
        old: Manifest | None = None,
        overwrite: bool = False,
        on_creation: Callable[[Location], None] | None = None,
    ) -> None:
        self._on_creation = None if old else on_creation
        self._job, self._work = job, work
        self._overwritten = old if overwrite else None
        self.output, self._draft, self.staging = work.output, work.draft, work.staging
        resumed = self._recover_draft(old)  # first, or the sweep would take groups that it moved
        self._sweep(old)
        fresh = Manifest({}, _identity(job), [], {})
        if old is None:
            self.root, self.manifest = work.first_root(), fresh
        elif self._overwritten:
            self.root, self.manifest = self._draft, resumed or fresh
        else:
            self.root, self.manifest = self.output, old
        self._expected = [self.manifest.stored]  # what the file of the manifest may hold
        note_losses(self.root, self.manifest)
        self._as_committed = self.manifest.encode() if self.manifest.job else b""
        self._is_current = (self.manifest.format, self.manifest.identity) == (
            FORMAT,
            fresh.identity,
        )
        self.manifest.identity = fresh.identity
        self.catalog = Catalog(self.root, self.manifest)
        self._audit = Audit(self.catalog, bool(job.conditions.on_samples))
        self._committed, self.removed = State.of(self.root, self.manifest), Counter[str]()
        self._staged: list[str] = []
        self._unfinished_commits = 0
        self.new_name = work.new_name

    def _sweep(self, old: Manifest | None) -> None:
        """Delete what killed runs left, and the groups that no reader can still be using."""
        if old is None:
            return self._work.sweep((), ())
        expiry, retired = time.time() - READER_GRACE_SECONDS, old.retired
        old.retired = {group: at for group, at in retired.items() if at > expiry}
        self._work.sweep({*old.groups(), *old.retired}, retired)

    def _recover_draft(self, old: Manifest | None) -> Manifest | None:
        """The draft to resume, if any. One that is in this run's way, or is spent, is removed."""
        draft = self._work.read_draft()
        if draft and old and not draft.shares_groups(old):
            self._work.reclaim_draft(draft.groups())
            if not self._overwritten:
                return None
            if is_draft_for(self._job, draft):
                return draft
        if draft or not self._work.has_draft():
            self._work.remove_draft()
        elif self._overwritten:
            raise JobError(
                f"output: {self._draft} is needed for work files, but is damaged or holds "
                "something else. Move it away."
            )
        return None

    def next_revision(self, start: int) -> int:
        earlier = (each.windows.get(start) for each in (self.manifest, self._overwritten) if each)
        return 1 + max((record.revision for record in earlier if record), default=0)

    def add_window(self, record: WindowRecord) -> None:
        """Take a group from staging. Readers see it after the next commit."""
        self._take(record)
        self.drop_window(record.start)
        self.manifest.windows[record.start] = record

    def add_held(self, record: WindowRecord) -> None:
        """Take from staging the observations that wait for a window."""
        self._take(record)
        self.drop_held(record.start)
        self.manifest.held[record.start] = record

    def _take(self, record: WindowRecord) -> None:
        self._work.remove_unfinished(record.group)
        self._staged.append(record.group)

    def drop_window(self, start: int) -> None:
        self.drop_held(start)
        if start in self.manifest.windows:
            self._retire(self.manifest.windows.pop(start).group)

    def drop_held(self, start: int) -> None:
        if start in self.manifest.held:
            self._retire(self.manifest.held.pop(start).group)

    def _retire(self, group: str) -> None:
        if self.root == self.output:
            self.manifest.retired[group] = time.time()

    def is_behind(self) -> bool:
        """Whether a commit would record anything new."""
        recorded, job = self.manifest.job, self._job.document()
        return (
            not self._is_current
            or not self.catalog.is_saved
            or self.manifest.encode() != self._as_committed
            or any(job[key] != recorded.get(key) for key in ("input", "features"))
        )

    def forget_spans(self) -> None:
        while self.manifest.spans:
            self._retire(self.manifest.spans.pop())

    def commit(self, spans: Collection[SpanRecord] = ()) -> None:
        """`spans` are to be remembered, besides those that were before."""
        manifest = self.manifest
        self._unfinished_commits += 1
        self._work.record(self._staged)
        self.staging.make_folder()  # a new result starts in it
        self.root.make_folder()
        groups = self.catalog.save(self.root, self._new_group)
        for replaced in set(manifest.catalog).difference(groups):
            self._retire(replaced)
        manifest.catalog = groups
        if spans:
            group = self._new_group("spans")
            write_spans(self.root, group, spans)
            manifest.spans.append(group)
        self._describe()
        while self._staged:
            (self.staging / self._staged[-1]).move_to(self.root / self._staged[-1])
            self._staged.pop()
        removed = self._audit.removals(self._committed, State.of(self.root, manifest))
        self._write_manifest(self.root)
        if not self._overwritten:
            self.removed += removed
        if self._on_creation:
            self._on_creation(self.root)
            self._on_creation = None
        if self.root != self.output and self._overwritten is None:
            self.root.move_to(self.output, durable=True)
            self.root = self.output
        self._committed = State.of(self.root, manifest)
        self._unfinished_commits -= 1
        self._is_current = True

    def _new_group(self, stem: str) -> str:
        group = self.new_name(stem)
        self._work.record([group])
        return group

    def _describe(self) -> None:
        self.manifest.format, self.manifest.versions = FORMAT, _versions()
        self.manifest.job, self.manifest.columns = self._job.document(), list(self._job.columns)

    def _write_manifest(self, root: Location) -> None:
        self.manifest.updated = now()
        file, new = root / METADATA, self.manifest.encode()
        expected = self._expected.copy()
        self._expected.append(new)  # a write that is interrupted may have taken place
        if not any(self._work.replace_manifest(root, old, new) for old in expected):
            raise LockedError(f"{file} was changed by another writer during this run. Run again.")
        self._expected, self._as_committed = [new], new

    def finish(self, must_keep: Collection[str] = ()) -> bool:
        """Put a committed draft in place of the result that it overwrites, unless it has less.

        `must_keep` names the granules that it may not have skipped.
        """
        old, manifest = self._overwritten, self.manifest
        if old:
            if manifest.pending or any(name in must_keep for name in manifest.skipped):
                return False
            before, after = State.of(self.output, old), State.of(self._draft, manifest)
            if reads_otherwise(old, self._job):
                removed = self._audit.removals_in_all(before, after)
            else:
                removed = self._audit.removals(before, after)
            for group in manifest.groups():
                (self._draft / group).move_to(self.output / group)
            manifest.retired = old.retired | dict.fromkeys(old.groups(), time.time())
            manifest.base, self._expected = "", [old.stored]
            self._write_manifest(self.output)
            self.root, self._overwritten = self.output, None
            self._committed, self.removed = State.of(self.output, manifest), removed
            self._work.remove_draft()
        return True

    def close(self) -> None:
        self._work.close(is_tidy=not self._unfinished_commits)


@cache
def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("numpy", "numba", "dask", "h5py")}
    return {"coexdbscan": __version__, **libraries}
