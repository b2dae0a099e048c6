"""From a job, its input and the result as it stands to a run's ledger, or to a refusal."""

from collections.abc import Callable, Collection, Iterable, Mapping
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
from coexdbscan.pipeline.books.contents import inputs
from coexdbscan.pipeline.books.feeds import Feeds, follow_compression
from coexdbscan.pipeline.books.inheriting import inherit
from coexdbscan.pipeline.books.ledger import Ledger, names_by_window
from coexdbscan.pipeline.books.memory import Supplier
from coexdbscan.pipeline.books.renaming import Renaming, rename
from coexdbscan.pipeline.books.restore import Rewrite, changed_features
from coexdbscan.pipeline.books.standing import Standing
from coexdbscan.pipeline.digest import digest
from coexdbscan.pipeline.request import ALWAYS, Request
from coexdbscan.storage.location import Location
from coexdbscan.store.catalog import Catalog, GranuleRecord, ranked
from coexdbscan.store.commits import OTHER_REGIONS, changes_from
from coexdbscan.store.manifest import Absence, Manifest
from coexdbscan.store.metadata import DamagedError
from coexdbscan.text import window_title


class Books(NamedTuple):
    ledger: Ledger
    supplier: Supplier
    forgotten: list[str]
    must_keep: Collection[str]  # the granules without which an overwrite may not take place
    unreadable: Mapping[str, str]  # why the times of some replaced granules cannot be read
    passed_over: Mapping[str, str]


def take_input(job: Job, output: Location, old: Manifest | None, request: Request) -> Stock:
    """List a job's granules, and refuse it if it does not fit the result."""
    if request.chosen != ALWAYS and not job.window:
        raise JobError("--from and --until choose windows, and the job has no `window`")
    # First, as --overwrite is no remedy for an input that is wrong, such as the output itself.
    stock = _stock(job, old, request)
    if old and not request.overwrite:
        _refuse_changes(output, changes_from(old, job))
    return stock


def as_needed(request: Request, job: Job, old: Manifest | None) -> Request:
    """A result that has only held observations, and no window yet, may change its job freely."""
    is_free = old is not None and not old.windows and bool(changes_from(old, job))
    return request._replace(overwrite=True) if is_free else request


def _stock(job: Job, old: Manifest | None, request: Request) -> Stock:
    try:
        with without_collecting():
            return take_stock(job)
    except NoGranulesError:
        # Otherwise an archive that is not mounted would pass for one with nothing new.
        if old and not request.prune and (request.overwrite or request.forget):
            return Stock([], [])
        raise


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


@without_collecting()
def open_books(
    job: Job,
    stock: Stock,
    own: Standing,
    request: Request,
    overwritten: tuple[Location, Manifest] | None = None,
    workers: Callable[[], Workers] | None = None,
) -> Books:
    """`own` is what the run adds to: the result, or a draft that is to replace `overwritten`.

    Without `workers` no granule is opened, and every replaced one counts as a correction.
    """
    earlier = Standing(*overwritten, _old_catalog(*overwritten, request)) if overwritten else None
    results = [own, earlier] if earlier else [own]
    stock = _in_parts(job, stock, own.catalog, earlier.catalog.records.values() if earlier else ())
    renaming = Renaming(set(), set(), set())
    if earlier and _globs(earlier.manifest.job) != _globs(job.document()):
        renaming = rename(earlier.catalog, job, stock.granules, _globs(earlier.manifest.job))
    elif not earlier and own.manifest.job:
        _bring_up_to_date(job, stock, own, request)

    unreadable: dict[str, str] = {}
    for result in results:
        follow_compression(stock.granules, result.catalog)
        if workers:
            feeds = Feeds(job, stock.granules, request, workers)
            unreadable |= feeds.follow(result.catalog, partial(_groups_in, results))
    must_keep = inherit(job, stock, own, earlier, renaming, request) if earlier else set()

    stored_job = load_reading_job(earlier.manifest.job) if earlier else job
    series = _gridded_files(job, stock, own, earlier or own, stored_job)
    memories = own.memories(Rewrite.of(job, job, series))
    if earlier:
        memories += earlier.memories(Rewrite.of(job, stored_job, series))
    overwritten_records = earlier.catalog.records if earlier else None
    ledger = Ledger(job, stock, own.catalog, own.manifest, series, overwritten_records)
    supplier = Supplier(ledger, memories, prefers_stored=earlier is not None)

    forgotten, touched = _forget(ledger, supplier, request)
    books = Books(ledger, supplier, forgotten, must_keep, unreadable, stock.passed_over)
    _refuse_what_was_never_stored(job, books, ledger.outdated() if earlier else touched)
    return books


def _groups_in(results: Iterable[Standing], start: int) -> list[Location]:
    return [group for result in results for group in result.groups(start)]


def _gridded_files(
    job: Job, stock: Stock, own: Standing, result: Standing, stored_job: Job
) -> dict[str, Series]:
    """The series of each sampled feature, which knows the values that `result` has stored."""
    changed = changed_features(job, stored_job)
    try:
        series = index_series(job)
    except JobError:
        if stock.granules or not job.sampled.keys().isdisjoint(changed):
            raise
        return {}  # with no granule to read, the stored values will do
    for name, each in series.items():
        is_stored = name not in changed and (result.manifest.windows or result.manifest.held)
        seen = result.manifest.sampled_files.get(name, ()) if is_stored else ()
        own.manifest.sampled_files[name] = each.remember(seen)
        each.stored = StoredSamples(result.root, name, stored_job.window) if is_stored else None
    return series


def _forget(ledger: Ledger, supplier: Supplier, request: Request) -> tuple[list[str], set[int]]:
    """Take the granules that the user names out of the chosen windows. Return both."""
    forgotten, touched = ledger.absences.forget(request), set[int]()
    for name in ledger.vanished() if request.prune or request.forget else ():
        record = ledger.records[name]
        if request.forgets(name, record.folder) and request.reaches(record.windows):
            starts = list(filter(request.chooses, record.windows))
            is_whole = starts == record.windows
            ledger.forget(name, None if is_whole else {k: supplier.rows(record, k) for k in starts})
            forgotten.append(name)
            touched.update(starts)
    return ranked(forgotten), touched


def _in_parts(job: Job, stock: Stock, own: Catalog, earlier: Iterable[GranuleRecord] = ()) -> Stock:
    return stock._replace(granules=with_stores_in_parts(job, stock.granules, own.records, earlier))


def _refuse_what_was_never_stored(job: Job, books: Books, starts: Collection[int]) -> None:
    ledger = books.ledger
    if not starts or ledger.records.keys() <= ledger.present.keys():
        return
    going = {*ledger.outgoing(), *books.supplier.never_stored(ledger.outdated())}
    at_hand = ledger.present.keys() | going
    for start in sorted(starts):
        lacking = books.supplier.supply(start, ledger.members(start), at_hand).lacking
        if lacking:
            title = window_title(start, job.window is not None)
            raise JobError(f"Nothing was changed, as {title} could not be rebuilt: {lacking}.")


def _globs(job: dict) -> list[str]:
    return job["input"]["granules"]


def _bring_up_to_date(job: Job, stock: Stock, result: Standing, request: Request) -> None:
    """Migrate the digests of format 1, and follow the granules if the globs have changed."""
    manifest, records = result.manifest, result.catalog.records
    for name, why in manifest.skipped.items() if manifest.format < 3 else ():
        if name not in records:
            manifest.missing[name] = Absence([], why)
    if manifest.format == 1:
        for start, members in _windows_of(result).items():
            named = sorted((record.name, record.fingerprint) for record in members)
            if manifest.windows[start].inputs == digest(named):
                _declare_current(manifest, start, members)
    if _globs(manifest.job) == _globs(job.document()):
        return
    current = {
        start
        for start, members in _windows_of(result).items()
        if manifest.windows[start].inputs == inputs(members, start)
    }
    renaming = rename(result.catalog, job, stock.granules, _globs(manifest.job))
    for start, members in _windows_of(result).items():
        if start in current and any(record.name in renaming.unplaced for record in members):
            _declare_current(manifest, start, members)  # their order is no better known now
    for name in ranked(renaming.left_out | renaming.strangers):
        if not request.forgets(name, records[name].folder):
            _refuse_changes(result.root, [_no_longer_included(name, renaming)])


def _no_longer_included(name: str, renaming: Renaming) -> str:
    change = f"input.granules: no longer includes {name} (see --forget)"
    if name in renaming.strangers:
        return f"{change}. If the archive has moved, list its old and new globs for one run"
    return change


def _windows_of(result: Standing) -> dict[int, list[GranuleRecord]]:
    records = result.catalog.records
    names = names_by_window(records.values())
    return {start: [records[n] for n in ranked(names[start])] for start in result.manifest.windows}


def _declare_current(manifest: Manifest, start: int, members: list[GranuleRecord]) -> None:
    manifest.windows[start] = manifest.windows[start]._replace(inputs=inputs(members, start))


def _old_catalog(root: Location, old: Manifest, request: Request) -> Catalog:
    try:
        return Catalog(root, old)
    except DamagedError:
        if not request.prune:
            raise
        return Catalog()
