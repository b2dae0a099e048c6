"""What surrounds a run: the lock, the store, the ledger, scratch, workers and repairs."""

import time
from collections import Counter
from contextlib import ExitStack, closing

from coexdbscan.errors import ScratchError
from coexdbscan.granules.gridded.series import index_series
from coexdbscan.granules.listing import list_granules
from coexdbscan.job.model import Job
from coexdbscan.pipeline.commit import Committer
from coexdbscan.pipeline.ledger import Ledger
from coexdbscan.pipeline.read import GranuleSource, delete_damaged_spills
from coexdbscan.pipeline.recipe import Recipe
from coexdbscan.pipeline.run import run
from coexdbscan.pipeline.scratch import scratch_folder, scratch_parent
from coexdbscan.pipeline.session import Session, Where, open_session, placement_of
from coexdbscan.pipeline.summary import RunSummary
from coexdbscan.storage.arrays import DamagedScratchError
from coexdbscan.storage.disk import OnDisk
from coexdbscan.store.commits import open_store
from coexdbscan.store.disk.lock import locked
from coexdbscan.store.disk.work import WorkFolder, existing_manifest

_MOST_REPAIRS = 3  # of scratch, with no window finished in between


def update(
    job: Job, where: Where, *, overwrite: bool, prune: bool, skip_unreadable: bool
) -> RunSummary:
    """Bring a job's result up to date. No worker starts unless there is work for one."""
    started = time.monotonic()
    placement_of(where)  # to refuse bad options at once
    recipe, output = Recipe.of(job), job.output.resolve()
    parent = scratch_parent(where.get("scratch"), output)
    recipe.method.prepare()
    summary = RunSummary(output)
    try:
        with ExitStack() as stack:
            work = stack.enter_context(locked(output))
            granules, series = list_granules(job), index_series(job)
            present = {granule.name for granule in granules}
            old = existing_manifest(output)
            store = open_store(job, WorkFolder(output), old, present, overwrite, prune)
            stack.enter_context(closing(store))
            scratch = OnDisk(
                stack.enter_context(scratch_folder(work, parent, store.manifest.identity))
            )
            ledger = Ledger(
                granules, store.catalog, store.manifest.windows, prune, store.root, series
            )
            committer = Committer(job, store, ledger, scratch, summary)

            source = GranuleSource(job, ledger, scratch, skip_unreadable)
            if ledger.to_read() or ledger.to_checksum() or ledger.computable():
                store.staging.make_folder()
                with open_session(where, scratch, store.staging) as session:
                    _run_and_repair(session, source, recipe, committer)
            committer.conclude()
    except OSError as error:
        file = error.filename or output
        raise ScratchError(f"{file}: {error.strerror or error}. Finished work is kept.") from error
    summary.advice = recipe.method.advice(summary.windows)
    summary.seconds = time.monotonic() - started
    return summary


def _run_and_repair(
    session: Session, source: GranuleSource, recipe: Recipe, committer: Committer
) -> None:
    """On finding damage, resume as a new run would, with whatever on scratch is sound."""
    repairs = Counter[int]()  # by how many windows were finished
    while True:
        try:
            return run(session, source, recipe, committer)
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
        source = source.resumed()
