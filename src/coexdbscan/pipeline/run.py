"""A run: lock, list, plan, execute and commit."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial

from coexdbscan.errors import ScratchError
from coexdbscan.execution.signals import Interruptions
from coexdbscan.execution.stages import Workers
from coexdbscan.job.model import Job
from coexdbscan.pipeline.commit import Committer
from coexdbscan.pipeline.execute import Assignment, execute
from coexdbscan.pipeline.listing import list_input, load_state, may_keep_draft, take_inventory
from coexdbscan.pipeline.recipe import Recipe
from coexdbscan.pipeline.request import Request
from coexdbscan.pipeline.scratch import clear_scratch, scratch_folder, scratch_parent, using_scratch
from coexdbscan.pipeline.session import Session, Where, open_session, placement_of
from coexdbscan.pipeline.spans import plan_with_times
from coexdbscan.pipeline.summary import HeldError, RunSummary
from coexdbscan.storage.disk import OnDisk
from coexdbscan.storage.locate import locate
from coexdbscan.store.commit import Store
from coexdbscan.store.format import Manifest
from coexdbscan.store.identity import identity_of
from coexdbscan.store.runs import Recorder, recording
from coexdbscan.store.work import WorkPlace


def run(job: Job, where: Where, request: Request) -> RunSummary:
    """Bring a job's result up to date, under its lock and on its record of runs."""
    started, output = time.monotonic(), locate(job.output)
    lease = placement_of(where).config.get("coexdbscan", {}).get("lease")
    scratch_parent(where.get("scratch"), output)  # so that a bad option is refused at once
    method = Recipe.of(job).method
    method.prepare()
    summary = RunSummary(output.path if isinstance(output, OnDisk) else str(output))
    try:
        work = WorkPlace(output, lease)
        with Interruptions(), work.writing():
            old = work.existing_manifest()
            with recording(work, is_result=old is not None) as recorder:
                request = request.for_result(job, old, time.time_ns())
                errors = _update(job, where, request, work, old, recorder, summary)
                summary.advice = method.advice(summary.windows)
                summary.seconds = time.monotonic() - started
                if errors:
                    raise HeldError(errors, summary)
                recorder.finished(summary.outcome, summary.counts())
    except OSError as error:
        file = error.filename or output
        raise ScratchError(f"{file}: {error.strerror or error}. Finished work is kept.") from error
    return summary


def _update(
    job: Job,
    where: Where,
    request: Request,
    work: WorkPlace,
    old: Manifest | None,
    recorder: Recorder,
    summary: RunSummary,
) -> list[str]:
    """Return what is wrong with the input, where windows were held for it."""
    with _session_on_demand(job, where, request, work) as session:

        def workers() -> Workers:
            return session().workers

        # List the input, and load the result or the draft that is to replace it.
        stock = list_input(job, work.output, old, request)
        draft = work.clear_up(old, partial(may_keep_draft, job, request))
        if request.overwrite and not draft:
            work.require_room_for_draft()
        stored, overwritten = (draft, old) if request.overwrite else (old, None)
        state = load_state(work.output, stored)
        inventory = take_inventory(job, stock, work.output, state, overwritten, request, workers)

        # Plan what goes, what is read, and what each window needs.
        plan, probed = plan_with_times(job, inventory, request, workers)
        ledger = inventory.ledger(job, plan.changes)

        # Execute the plan, and commit each window when it is written.
        store = Store(job, work, old, state, request.overwrite, recorder.created)
        if request.forget_history:
            store.forget_history()
        for start in plan.too_old:
            store.drop_window(start)
        committer = Committer(job, store, ledger, plan, probed.spans, summary)
        task = Assignment(request.reading_job(job), request, inventory, plan, ledger, probed.units)
        errors = execute(task, session(), committer).errors if plan.needs_workers else []

    # Commit what is left to say, and put a finished draft in place.
    committer.conclude(request, inventory, bool(errors))
    return errors


@contextmanager
def _session_on_demand(
    job: Job, where: Where, request: Request, work: WorkPlace
) -> Iterator[Callable[[], Session]]:
    """Yield a function that gives the run's session. No worker starts until it is first called."""
    with ExitStack() as stack:

        @cache
        def session() -> Session:
            parent = scratch_parent(where.get("scratch"), work.output)
            purpose = identity_of(job), request.forget_before  # all that decides what is spilled
            scratch = scratch_folder(work.lock, parent, purpose, placement_of(where).is_local)
            work.staging.make_folder()
            stack.enter_context(using_scratch(work.lock, scratch))
            return stack.enter_context(open_session(where, scratch, work.staging))

        yield session
    clear_scratch(work.lock)
