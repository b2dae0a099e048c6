"""The first step of a run: list the input, load the result, and match the one to the other.

Granules may have moved, been compressed or been delivered again under an old name. Telling so may
need old globs to be listed and times to be read, which is why it comes before the plan.
"""

from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple

from coexdbscan.core.collector import without_collecting
from coexdbscan.errors import JobError
from coexdbscan.execution.stages import Workers
from coexdbscan.granules.gridded.series import Series, index_series
from coexdbscan.granules.gridded.stored_samples import StoredSamples
from coexdbscan.granules.listing import Stock, take_stock
from coexdbscan.granules.search import NoGranulesError
from coexdbscan.granules.store_parts import with_stores_in_parts
from coexdbscan.job.loading import load_reading_job
from coexdbscan.job.model import Job
from coexdbscan.pipeline.catalog.contents import inputs
from coexdbscan.pipeline.catalog.feeds import Feeds, follow_compression
from coexdbscan.pipeline.catalog.inheriting import changed_features, inherit
from coexdbscan.pipeline.catalog.ledger import Changes, Ledger, Listing
from coexdbscan.pipeline.catalog.renaming import Renaming, rename
from coexdbscan.pipeline.catalog.sampling import GriddedFiles
from coexdbscan.pipeline.catalog.stored_rows import StoredRows
from coexdbscan.pipeline.request import Request
from coexdbscan.storage.location import Location
from coexdbscan.store import migrate
from coexdbscan.store.catalog import Catalog, ranked, read_spans
from coexdbscan.store.commit import State
from coexdbscan.store.format import Manifest
from coexdbscan.store.identity import OTHER_REGIONS, changes_from
from coexdbscan.store.integrity import lost_windows
from coexdbscan.store.metadata import DamagedError


class Inventory(NamedTuple):
    """All that a plan is made from."""

    listing: Listing
    result: StoredRows
    must_keep: Collection[str]  # the granules without which an overwrite may not take place

    def ledger(self, job: Job, changes: Changes) -> Ledger:
        """Make a plan's changes to the catalogue, in memory, and return the ledger of the run."""
        ledger = Ledger(job, self.listing, self.result.own, self.result.overwritten)
        ledger.adopt(changes)
        return ledger


def list_input(job: Job, output: Location, old: Manifest | None, request: Request) -> Stock:
    """List a job's granules, and refuse the job if it does not fit the result."""
    # The listing comes first, as --overwrite is no remedy for an input that is wrong.
    try:
        with without_collecting():
            stock = take_stock(job)
    except NoGranulesError:
        # An archive that is not mounted must not pass for one with nothing new.
        if not old or request.prune or not (request.overwrite or request.forget):
            raise
        stock = Stock([], [])
    if old and not request.overwrite:
        _refuse_changes(output, changes_from(old, job))
    return stock


def may_keep_draft(job: Job, request: Request, draft: Manifest) -> bool:
    """Whether a run leaves an unfinished overwrite alone, or resumes it."""
    if not request.overwrite:
        return True
    limit = draft.forgotten_before
    lacks_windows = limit is not None and not request.is_too_old(limit - 1)
    is_same_job = draft.job["input"] == job.document()["input"] and not changes_from(draft, job)
    return is_same_job and not lacks_windows


def load_state(root: Location, stored: Manifest | None, is_thorough: bool = False) -> State:
    """Load a result or a draft. Windows that have lost a file are marked as out of date."""
    manifest = stored.copy() if stored else Manifest({}, {}, [], {})
    for start in lost_windows(root, manifest.windows.values(), is_thorough):
        manifest.windows[start] = manifest.windows[start]._replace(inputs="")
    catalog = Catalog(root, manifest)
    migrate.upgrade_manifest(manifest, catalog.records, catalog.members, inputs)
    return State(manifest, catalog)


@without_collecting()
def take_inventory(
    job: Job,
    stock: Stock,
    root: Location,
    own: State,
    overwritten: Manifest | None,
    request: Request,
    workers: Callable[[], Workers] | None = None,
) -> Inventory:
    """Match the granules to `own`: the result, or a draft that is to replace `overwritten`.

    Without `workers` no granule is opened, and every replaced one counts as a correction.
    """
    earlier = State(overwritten, _old_catalog(root, overwritten, request)) if overwritten else None
    states = [own, earlier] if earlier else [own]
    known = earlier.catalog.records.values() if earlier else ()
    granules = with_stores_in_parts(job, stock.granules, own.catalog.records, known)
    stock = stock._replace(granules=granules)
    renaming = Renaming(set(), set(), set())
    if earlier and _has_other_globs(job, earlier):
        renaming = rename(earlier.catalog, job, granules, _globs(earlier.manifest.job))
    elif not earlier and own.manifest.job and _has_other_globs(job, own):
        _follow_globs(job, stock, root, own, request)

    unreadable: dict[str, str] = {}
    for state in states:
        follow_compression(granules, state.catalog)
        if workers:
            feeds = Feeds(job, granules, request, workers)
            unreadable |= feeds.follow(state.catalog, partial(_groups_at, root, states))
    must_keep = inherit(job, stock, root, own, earlier, renaming, request) if earlier else set()
    own.manifest.forgotten_before = request.forget_before

    present = {granule.name: granule for granule in granules}
    for record in migrate.with_stamps(own.catalog.records.values(), present):
        own.catalog.put(record)
    gridded = GriddedFiles(_gridded_files(job, stock, root, own, earlier))
    spans = read_spans(root, own.manifest)
    listing = Listing(present, stock.arriving, gridded, spans, unreadable, stock.passed_over)
    result = StoredRows(root, own, earlier)
    result.read_ahead()
    return Inventory(listing, result, must_keep)


def _refuse_changes(output: Location, changes: list[str]) -> None:
    if changes == [OTHER_REGIONS]:
        raise JobError(
            f"This version finds regions in another way than the one that made {output}, and a "
            "result never mixes old and new regions. Add --overwrite to find them anew in every "
            "window. The observations of purged granules are kept."
        )
    if changes:
        listed = "".join(f"\n  {change}" for change in changes)
        raise JobError(
            f"{output} was made by a different job:{listed}\n"
            "Choose another output, or replace this one with --overwrite."
        )


def _old_catalog(root: Location, old: Manifest, request: Request) -> Catalog:
    try:
        return Catalog(root, old)
    except DamagedError:
        if not request.prune:
            raise
        return Catalog()


def _groups_at(root: Location, states: list[State], start: int) -> list[Location]:
    return [root / group for state in states for group in state.manifest.groups_at(start)]


def _gridded_files(
    job: Job, stock: Stock, root: Location, own: State, earlier: State | None
) -> dict[str, Series]:
    """Return the series of each sampled feature, which knows the values that are stored."""
    stored = (earlier or own).manifest
    stored_job = load_reading_job(stored.job) if earlier else job
    changed = changed_features(job, stored_job)
    try:
        series = index_series(job)
    except JobError:
        if stock.granules or not job.sampled.keys().isdisjoint(changed):
            raise
        return {}  # with no granule to read, the stored values will do
    for name, each in series.items():
        is_stored = name not in changed and stored.records()
        seen = stored.sampled_files.get(name, ()) if is_stored else ()
        own.manifest.sampled_files[name] = each.remember(seen)
        each.stored = StoredSamples(root, name, stored_job.window) if is_stored else None
    return series


def _globs(job: dict) -> list[str]:
    return job["input"]["granules"]


def _has_other_globs(job: Job, state: State) -> bool:
    return _globs(state.manifest.job) != _globs(job.document())


def _follow_globs(job: Job, stock: Stock, root: Location, state: State, request: Request) -> None:
    """Rename the result's granules, and refuse new globs that leave some of them out."""
    windows, catalog = state.manifest.windows, state.catalog
    current = [k for k, window in windows.items() if window.inputs == inputs(catalog.members(k), k)]
    renaming = rename(catalog, job, stock.granules, _globs(state.manifest.job))
    for start in current:
        members = catalog.members(start)
        if any(record.name in renaming.unplaced for record in members):
            # Their order is no better known now, so the window stays up to date.
            windows[start] = windows[start]._replace(inputs=inputs(members, start))
    for name in ranked(renaming.left_out | renaming.strangers):
        if not request.forgets(name, catalog.records[name].folder):
            change = f"input.granules: no longer includes {name} (see --forget)"
            if name in renaming.strangers:
                change += ". If the archive has moved, list its old and new globs for one run"
            _refuse_changes(root, [change])
