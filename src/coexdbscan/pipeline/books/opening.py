"""From a job, its input and the result as it stands to a run's ledger, or to a refusal."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from coexdbscan.core.collector import without_collecting
from coexdbscan.errors import JobError
from coexdbscan.granules.gridded.series import index_series
from coexdbscan.granules.listing import Stock, take_stock
from coexdbscan.granules.parts import whole_name
from coexdbscan.granules.search import NoGranulesError
from coexdbscan.granules.store_parts import with_stores_in_parts
from coexdbscan.granules.versions import superseded
from coexdbscan.job import expressions
from coexdbscan.job.features import expression_of
from coexdbscan.job.loading import load_reading_job
from coexdbscan.job.model import Job
from coexdbscan.pipeline.books.contents import inputs
from coexdbscan.pipeline.books.ledger import Ledger, names_by_window
from coexdbscan.pipeline.books.memory import Memory, Supplier
from coexdbscan.pipeline.books.renaming import Renaming, rename
from coexdbscan.pipeline.books.restore import Rewrite, changed_features
from coexdbscan.pipeline.digest import digest
from coexdbscan.pipeline.request import ALWAYS, Request
from coexdbscan.storage.location import Location
from coexdbscan.store.catalog import Catalog, GranuleRecord, ranked
from coexdbscan.store.commits import changes_from, differences
from coexdbscan.store.manifest import Manifest
from coexdbscan.store.metadata import DamagedError
from coexdbscan.text import counted, window_title


class Standing(NamedTuple):
    """A result, or the draft of one, as a run finds it."""

    root: Location
    manifest: Manifest
    catalog: Catalog


class Books(NamedTuple):
    ledger: Ledger
    supplier: Supplier
    forgotten: list[str]
    must_keep: Collection[str]  # the granules without which an overwrite may not take place


def take_input(job: Job, output: Location, old: Manifest | None, request: Request) -> Stock:
    """List a job's granules, and refuse it if it does not fit the result."""
    if request.chosen != ALWAYS and not job.window:
        raise JobError("--from and --until choose windows, and the job has no `window`")
    # First, as --overwrite is no remedy for an input that is wrong, such as the output itself.
    stock = _stock(job, old, request)
    if old and not request.overwrite:
        _refuse_changes(output, changes_from(old, job))
    return stock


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
) -> Books:
    """`own` is what the run adds to: the result, or a draft that is to replace `overwritten`."""
    memories = [Memory(own.root, own.manifest.windows, Rewrite.of(job, job))]
    must_keep: Collection[str] = ()
    if overwritten:
        root, old = overwritten
        memories.append(Memory(root, old.windows, Rewrite.of(job, load_reading_job(old.job))))
        earlier = Standing(root, old, _old_catalog(root, old, request))
        stock = _in_parts(job, stock, own.catalog, earlier.catalog.records.values())
        must_keep = _inherit(job, stock, own.catalog, earlier, request)
    else:
        stock = _in_parts(job, stock, own.catalog)
        if own.manifest.job:
            _bring_up_to_date(job, stock, own, request)
    series = index_series(job) if stock.granules else {}
    ledger = Ledger(job, stock, own.catalog, own.manifest.windows, series)
    supplier = Supplier(ledger, memories, prefers_stored=overwritten is not None)

    vanished = ledger.vanished() if request.prune or request.forget else []
    forgotten = [name for name in vanished if request.forgets(ledger.records[name])]
    touched = {start for name in forgotten for start in ledger.records[name].windows}
    for name in forgotten:
        ledger.forget(name)
    books = Books(ledger, supplier, forgotten, must_keep)
    _refuse_what_was_never_stored(job, books, ledger.outdated() if overwritten else touched)
    return books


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
        if not request.forgets(records[name]):
            _refuse_changes(result.root, [_no_longer_included(name, renaming)])


def _no_longer_included(name: str, renaming: Renaming) -> str:
    change = f"input.granules: no longer includes {name} (see --forget and --prune)"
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


def _inherit(
    job: Job, stock: Stock, draft: Catalog, earlier: Standing, request: Request
) -> set[str]:
    """Give a draft the records whose stored rows it will use. Return what it must not skip."""
    root, old, catalog = earlier
    renaming = Renaming(set(), set(), set())
    if _globs(old.job) != _globs(job.document()):
        renaming = rename(catalog, job, stock.granules, _globs(old.job))
    present = {granule.name for granule in stock.granules}
    wholes = set(map(whole_name, present))
    records = {name: each for name, each in catalog.records.items() if not each.is_pruned}
    is_same_job = not changes_from(old, job)
    obstacles = _Obstacles(job, old)
    newer = superseded(job.input.versions, {*records, *present}) if job.input.versions else {}

    for name in draft.records.keys() - present - records.keys():
        draft.put(draft.records[name].pruned())  # the result has forgotten it since, or never knew
    lost = {}
    for name, record in records.items():
        obstacle, is_split_anew = obstacles.to(record), whole_name(name) in wholes
        if name in present:
            if not obstacle and not is_same_job and name not in draft.records:
                draft.put(record)
        elif is_split_anew or name in renaming.left_out or (obstacle and name in newer):
            continue
        elif obstacle or name in renaming.strangers:
            if record.kept + sum(record.dropped.values()) and not _goes(record, stock, request):
                lost[name] = obstacle or "input.granules has no granule in common with the result"
        elif name not in draft.records or draft.records[name].fingerprint != record.fingerprint:
            draft.put(record)
    if lost:
        name = ranked(lost)[0]
        raise JobError(
            f"{counted(len(lost), 'granule')} of {root} left the input, such as {name}, and what "
            f"was stored cannot stand in: {lost[name]}. Restore them, or add --forget or --prune "
            "to overwrite it without them, or make this result the input of a job with another "
            "output."
        )
    needed = {whole_name(name) for name, record in records.items() if record.kept}
    return set() if request.prune else {n for n in (*records, *present) if whole_name(n) in needed}


def _goes(record: GranuleRecord, stock: Stock, request: Request) -> bool:
    return request.forgets(record) and whole_name(record.name) not in stock.arriving


class _Obstacles:
    """Why the rows that an older job stored may not be all that a job needs of a granule."""

    def __init__(self, job: Job, old: Manifest) -> None:
        stored = load_reading_job(old.job)
        changed = changed_features(job, stored)
        self._to_all = _obstacle_to_all(job, stored, old, changed)
        self._numbers = job.numbers
        self._reasons = {f"missing {name}" for name in changed_features(stored, job)}
        if not job.needs_time:
            self._reasons.add("missing time")
        # If a new feature drops the last of some duplicates, an earlier one takes its place.
        self._may_unseat = job.input.duplicates == "last" and {*changed} - job.may_be_missing

    def to(self, record: GranuleRecord) -> str:
        if self._to_all:
            return self._to_all
        for reason in sorted(self._reasons & record.dropped.keys()):
            return f"the old job dropped some of its observations for {reason}"
        for name in sorted(self._numbers.intersection(record.words)):
            return f"{name} is used as a number, and holds text"
        if self._may_unseat and record.lost:
            return "some of its observations were dropped as duplicates"
        return ""


def _obstacle_to_all(job: Job, stored: Job, old: Manifest, changed: list[str]) -> str:
    identity = job.identity()
    for key in ("input", "window"):
        for change in differences(old.identity[key], identity[key], key):
            return f"the granules are read in another way ({change})"
    filtered = expressions.parse(job.input.where).names if job.input.where else frozenset()
    for name in (name for name in changed if name not in job.late_features):
        expression = expression_of(job.features[name])
        if name in job.sampled or expression.flagged or expression.texts or expression.bit_fields:
            return f"features.{name} is computed while a granule is read"
        if name in filtered:
            return f"input.where uses features.{name}, which has changed"
    for name in sorted((job.bit_fields ^ stored.bit_fields) & job.input.variables.keys()):
        if name in job.bit_fields or name not in _bit_fields_of_clustering(old):
            return f"{name} is decoded in another way when its bits are used"
    return ""


def _bit_fields_of_clustering(old: Manifest) -> frozenset[str]:
    where = old.job["clustering"].get("where")
    return expressions.parse(where).bit_fields if where else frozenset()
