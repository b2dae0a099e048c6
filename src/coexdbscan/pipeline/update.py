"""What surrounds a run: the lock, the store, the ledger, scratch, workers and repairs."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import cache

from coexdbscan.errors import NothingKeptError, ScratchError
from coexdbscan.execution.signals import Interruptions
from coexdbscan.job.model import Job
from coexdbscan.pipeline.books.mixing import old_values_text
from coexdbscan.pipeline.books.opening import Books, as_needed, open_books, take_input
from coexdbscan.pipeline.books.standing import Standing
from coexdbscan.pipeline.commit import Committer
from coexdbscan.pipeline.recipe import Recipe
from coexdbscan.pipeline.request import Request
from coexdbscan.pipeline.run import run
from coexdbscan.pipeline.scratch import clear_scratch, scratch_folder, scratch_parent, using_scratch
from coexdbscan.pipeline.session import Session, Where, open_session, placement_of
from coexdbscan.pipeline.stream.read import GranuleSource
from coexdbscan.pipeline.stream.spills import delete_damaged_spills
from coexdbscan.pipeline.stream.timetable import Spans, Timetable
from coexdbscan.pipeline.summary import HeldError, RunSummary
from coexdbscan.storage.arrays import DamagedScratchError
from coexdbscan.storage.disk import OnDisk
from coexdbscan.storage.locate import locate
from coexdbscan.store.catalog import read_spans
from coexdbscan.store.commits import Store
from coexdbscan.store.places import work_place
from coexdbscan.store.runs import recording
from coexdbscan.text import window_title

_MOST_REPAIRS = 3  # of scratch, with no window finished in between


def update(job: Job, where: Where, request: Request) -> RunSummary:
    """Bring a job's result up to date. No worker starts unless there may be work for one."""
    started = time.monotonic()
    placement = placement_of(where)  # which refuses bad options at once
    recipe, output = Recipe.of(job), locate(job.output)
    parent = scratch_parent(where.get("scratch"), output)
    recipe.method.prepare()
    summary = RunSummary(output.path if isinstance(output, OnDisk) else str(output))
    try:
        with ExitStack() as stack:
            work = work_place(output, placement.config.get("coexdbscan", {}).get("lease"))
            stack.enter_context(Interruptions())
            stack.enter_context(work.locked())
            old = work.existing_manifest()
            request = as_needed(request, job, old)
            recorder = stack.enter_context(recording(work, is_result=old is not None))
            stock = take_input(job, work.output, old, request)
            store = Store(job, work, old, request.overwrite, on_creation=recorder.created)
            stack.enter_context(closing(store))
            scratch = scratch_folder(work, parent, store.manifest.identity, placement.is_local)
            with ExitStack() as working:

                @cache
                def session() -> Session:
                    store.staging.make_folder()
                    working.enter_context(using_scratch(work, scratch))
                    return working.enter_context(open_session(where, scratch, store.staging))

                own = Standing(store.root, store.manifest, store.catalog)
                overwritten = (work.output, old) if old and request.overwrite else None
                books = open_books(job, stock, own, request, overwritten, lambda: session().workers)
                remembered = read_spans(store.root, store.manifest) if books.ledger.unread else {}
                spans = Spans(job, books.ledger, remembered)
                committer = Committer(job, store, books.ledger, spans, scratch, summary)
                pending, errors = _bring_up_to_date(session, books, committer, recipe, request)
            clear_scratch(work)
            if store.manifest.windows or store.manifest.held or not errors:
                _conclude(books, committer, request, pending)

            summary.advice = recipe.method.advice(summary.windows)
            summary.seconds = time.monotonic() - started
            if errors:
                raise HeldError(errors, summary)
            recorder.finished(summary.outcome, summary.counts())
    except OSError as error:
        file = error.filename or output
        raise ScratchError(f"{file}: {error.strerror or error}. Finished work is kept.") from error
    return summary


def _bring_up_to_date(
    session: Callable[[], Session],
    books: Books,
    committer: Committer,
    recipe: Recipe,
    request: Request,
) -> tuple[set[int], list[str]]:
    """Return the windows that are still pending, and what is wrong with the input."""
    job, ledger = committer.job, books.ledger
    timetable = Timetable(job, ledger, committer.spans, request.chosen)
    pending = {*ledger.outdated(), *timetable.expected()}
    if not timetable and not any(map(ledger.members, filter(request.chooses, pending))):
        return pending, []
    source = _run_and_repair(session(), books, committer, recipe, request)
    committer.summary.held = {window_title(k, bool(job.window)): v for k, v in source.held.items()}
    return set(source.pending()), source.errors


def _run_and_repair(
    session: Session, books: Books, committer: Committer, recipe: Recipe, request: Request
) -> GranuleSource:
    """On finding damage, resume as a new run would, with whatever on scratch is sound."""
    repairs = Counter[int]()  # by how many windows were finished
    while True:
        source = GranuleSource(committer.job, books, committer.spans, request, session)
        try:
            run(session, source, recipe, committer)
            source.note_absent_variables()
            return source
        except DamagedScratchError as error:
            finished = len(committer.summary.windows)
            repairs[finished] += 1
            if repairs[finished] > _MOST_REPAIRS:
                raise ScratchError(
                    f"{error}. Scratch is damaged again each time that it is redone: "
                    "check its disk, or choose another with --scratch."
                ) from None
            session.workers.progress.note(f"{error}. Redoing what is damaged.")
        session.workers.drain(DamagedScratchError)
        delete_damaged_spills(session)


def _conclude(books: Books, committer: Committer, request: Request, pending: set[int]) -> None:
    """Drop the windows that have no input left, record what is still missing, and sum up."""
    ledger, store, summary = books.ledger, committer.store, committer.summary
    manifest = store.manifest
    if not manifest.windows and not manifest.held and ledger.unread:
        raise NothingKeptError("no granule has observations in the windows from --from to --until")
    if not ledger.faults:
        ledger.require_observations()
    for start in sorted(filter(request.chooses, pending)):
        is_held = window_title(start, bool(committer.job.window)) in summary.held
        if not ledger.members(start) and not is_held:
            summary.windows_removed += start in manifest.windows
            store.drop_window(start)
            pending.remove(start)
    for start in manifest.held.keys() - pending:
        store.drop_held(start)
    if not ledger.unread:
        store.forget_spans()
    manifest.pending, manifest.skipped = sorted(pending), ledger.skipped | ledger.faults
    tried = [*ledger.read, *manifest.skipped]
    ledger.absences.tidy(ledger.live(), tried, committer.job.input.versions)
    if store.is_behind() or committer.spans.has_learned:
        committer.commit(manifest.pending)
    summary.postponed = not store.finish({*books.must_keep, *ledger.faults})
    if not pending and not summary.postponed:
        ledger.drop_pruned()  # only now, as the audit of each commit has needed their reasons
        if not store.catalog.is_saved:
            committer.commit([])

    summary.removed, summary.lost = store.removed, ledger.absences.lost(request)
    summary.skipped, summary.forgotten = ledger.skipped, books.forgotten
    summary.vanished, summary.arriving = ledger.vanished(), sorted(ledger.arriving)
    summary.passed_over = dict(books.passed_over)
    summary.forgot_none = bool(request.forget) and not books.forgotten
    summary.never_stored = ledger.never_stored
    summary.not_chosen = sum(not request.chooses(start) for start in pending)
    summary.old_values = "" if summary.postponed else old_values_text(ledger.records.values())
    summary.granules_read = len(ledger.read)
    summary.windows_in_result = len(manifest.windows)
    for name in filter(ledger.records.__contains__, ledger.read):
        summary.dropped.update(ledger.records[name].dropped)
        if ledger.records[name].outside_coverage:
            summary.outside_coverage[name] = ledger.records[name].outside_coverage
