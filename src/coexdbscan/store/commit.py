"""Changing a result, so that a reader or a crash only ever sees whole windows.

Tasks write groups in a staging place. A commit moves them into the result, where nothing counts
until the manifest names it, and then replaces the manifest. An overwrite commits to the manifest
of a draft, which replaces the result's own when it is complete. Every commit of a run must first
pass the `audit`. The protocol is the same on a disk and in a bucket: see `locks` for what differs.
"""

import json
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from typing import TYPE_CHECKING, NamedTuple

from coexdbscan import __version__
from coexdbscan.errors import LockedError
from coexdbscan.storage.location import Location
from coexdbscan.store.audit import Audit
from coexdbscan.store.catalog import Catalog, write_spans
from coexdbscan.store.format import (
    FORMAT,
    Absence,
    EarlierState,
    Manifest,
    SpanRecord,
    WindowRecord,
)
from coexdbscan.store.history import History
from coexdbscan.store.identity import identity_of, reads_otherwise
from coexdbscan.store.integrity import measured
from coexdbscan.store.metadata import METADATA
from coexdbscan.store.work import WorkPlace
from coexdbscan.text import now, start_text

if TYPE_CHECKING:
    from coexdbscan.job.model import Job


class State(NamedTuple):
    """A result or a draft, in memory. Changing it changes nothing that is stored."""

    manifest: Manifest
    catalog: Catalog


class Gaps(NamedTuple):
    """What a result lacks at the time of a commit, as in its manifest."""

    pending: list[int]
    skipped: Mapping[str, str]
    missing: Mapping[str, Absence]


class Store:
    """Commits a run's changes to `state`. The caller holds the lock, and has cleared up.

    `old` is the result's manifest as it was read, if there is one. To `overwrite` that result,
    `state` is a draft. `on_creation` is given a new result once it has a manifest.

    Attributes
    ----------
    removed : Counter
        How many observations this run's commits have taken out of the result, by reason.
    """

    def __init__(
        self,
        job: "Job",
        work: WorkPlace,
        old: Manifest | None,
        state: State,
        overwrite: bool = False,
        on_creation: Callable[[Location], None] | None = None,
    ) -> None:
        self._job, self._work, self._old = job, work, old
        self._manifest, self._catalog = state
        self._is_draft = overwrite and old is not None
        self._on_creation = None if old else on_creation
        self._states_found = set(old.history if old else ())
        for record in measured(work.output, self._manifest.windows.values()):
            self._manifest.windows[record.start] = record
        self._committed = old if old and not self._is_draft else self._manifest.copy()
        self._history = History(work.output, old or self._committed, work.new_name)
        self._audit = Audit(work.output, self._catalog, bool(job.conditions.on_samples))
        self._staged: list[str] = []
        self.removed = Counter[str]()

    def forget_history(self) -> None:
        """Free the room of the earlier states now, and keep none for this run."""
        old, work = self._old, self._work
        if old and old.history:
            groups = [*old.retired, *(state.group for state in old.history)]
            old.history, old.retired = [], dict.fromkeys(groups, 0.0)
            _write_manifest(work, work.output, old)
            work.remove_groups(groups)
            if not self._is_draft:
                self._manifest.stored, self._manifest.updated = old.stored, old.updated
        if old:
            self._history = History(work.output, old, work.new_name, keeps_states=False)

    @property
    def is_empty(self) -> bool:
        return not self._manifest.records()

    @property
    def states_freed(self) -> int:
        """How many of the earlier states that the run found are gone."""
        manifest = self._old if self._is_draft and self._old else self._manifest
        return len(self._states_found.difference(manifest.history))

    def next_revision(self, start: int) -> int:
        earlier = (each.windows.get(start) for each in (self._manifest, self._old) if each)
        return 1 + max((record.revision for record in earlier if record), default=0)

    def new_group(self, start: int) -> Location:
        """Return a place in which tasks may write the next revision of a window."""
        stem = start_text(start, "%Y%m%dT%H%M%S") if self._job.window else "all"
        return self._work.staging / self._work.new_name(f"{stem}-r{self.next_revision(start)}")

    def add_window(self, record: WindowRecord, is_held: bool = False) -> None:
        """Take a group from staging. Readers see it after the next commit."""
        self._staged.append(record.group)
        self._manifest.held.pop(record.start, None)
        (self._manifest.held if is_held else self._manifest.windows)[record.start] = record

    def drop_window(self, start: int) -> None:
        self._manifest.held.pop(start, None)
        self._manifest.windows.pop(start, None)

    def keep_held(self, pending: Collection[int]) -> None:
        """Drop the held observations of every window that is no longer pending."""
        for start in self._manifest.held.keys() - pending:
            del self._manifest.held[start]

    def forget_spans(self) -> None:
        self._manifest.spans.clear()

    def commit(self, gaps: Gaps, spans: Collection[SpanRecord] = ()) -> None:
        """Store whatever has changed. `spans` are remembered besides the earlier ones."""
        manifest, work = self._manifest, self._work
        manifest.pending = gaps.pending
        manifest.skipped, manifest.missing = dict(gaps.skipped), dict(gaps.missing)
        manifest.identity = identity_of(self._job)
        manifest.job = json.loads(json.dumps(self._job.document()))
        manifest.columns = list(self._job.columns)
        with work.receiving(self._staged) as root:
            manifest.catalog = self._catalog.save(root, work.new_name)
            if spans:
                manifest.spans.append(work.new_name("spans"))
                write_spans(root, manifest.spans[-1], spans)
            removed = self._audit.removals(self._committed, manifest)
            if not self._is_draft:
                self._history.note_run(manifest)
                self.removed += removed
            if self._has_news():
                _write_manifest(work, work.draft if self._is_draft else root, manifest)
            if self._on_creation:
                self._on_creation(root)
        self._committed, self._staged, self._on_creation = manifest.copy(), [], None

    def _has_news(self) -> bool:
        """Deleting retired groups is no news, so that a run with nothing to do writes nothing."""
        manifest, committed = self._manifest, self._committed
        is_stored = committed.stored is not None and committed.format == FORMAT
        return not is_stored or replace(manifest, retired=committed.retired) != committed

    def finish(self, must_keep: Collection[str] = ()) -> bool:
        """Put a committed draft in place of the result that it overwrites, unless it has less.

        `must_keep` names the granules that it may not have skipped.
        """
        old, manifest = self._old, self._manifest
        if not (self._is_draft and old):
            return True
        if manifest.pending or any(name in must_keep for name in manifest.skipped):
            return False
        if reads_otherwise(old, self._job):
            removed = self._audit.removals_in_all(old, manifest)
        else:
            removed = self._audit.removals(old, manifest)
        manifest.base, manifest.stored = "", old.stored
        self._history.note_run(manifest)
        _write_manifest(self._work, self._work.output, manifest)
        self._is_draft, self._committed, self.removed = False, manifest.copy(), removed
        self._work.lock.remove_draft()
        return True


def return_to(work: WorkPlace, current: Manifest, earlier: EarlierState, state: State) -> None:
    """Make an earlier state the result again. `state` is its content."""
    manifest, catalog = state
    history = History(work.output, current, work.new_name)
    manifest.catalog = catalog.save(work.output, work.new_name)
    history.note_return(manifest, earlier)
    manifest.stored = current.stored
    _write_manifest(work, work.output, manifest)


def _write_manifest(work: WorkPlace, folder: Location, manifest: Manifest) -> None:
    """Replace the file that was read as `manifest.stored`, or raise LockedError."""
    manifest.format, manifest.versions, manifest.updated = FORMAT, _versions(), now()
    encoded = manifest.encode()
    if not work.replace_manifest(folder, manifest.stored, encoded):
        file = folder / METADATA
        raise LockedError(f"{file} was changed by another writer during this run. Run again.")
    manifest.stored = encoded


@cache
def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("numpy", "numba", "dask", "h5py")}
    return {"coexdbscan": __version__, **libraries}
