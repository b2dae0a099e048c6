"""Reading and clustering a job's windows on scratch, for commands that keep no result."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from coexdbscan.execution.stages import Stages, Work, once
from coexdbscan.granules.listing import Stock, list_granules
from coexdbscan.job.model import Job
from coexdbscan.pipeline.execute import Assignment, execute
from coexdbscan.pipeline.listing import load_state, take_inventory
from coexdbscan.pipeline.plan import plan_run
from coexdbscan.pipeline.recipe import Recipe
from coexdbscan.pipeline.request import Request
from coexdbscan.pipeline.session import Session, Where, temporary_session
from coexdbscan.pipeline.stages.plan import refuse_if_too_large
from coexdbscan.pipeline.stages.process import process
from coexdbscan.pipeline.stages.survey import survey
from coexdbscan.pipeline.stages.write import Destination
from coexdbscan.pipeline.warmup import Warmer
from coexdbscan.pipeline.windows.tiles import TileFiles
from coexdbscan.pipeline.windows.window import Window
from coexdbscan.storage.location import Location
from coexdbscan.store import groups
from coexdbscan.store.chunk import Chunk

T = TypeVar("T")


@contextmanager
def read_once(
    job: Job, where: Where, skip_unreadable: bool
) -> Iterator[tuple[Session, Recipe, list[Window]]]:
    """All of a job's windows, on scratch that goes afterwards, and its recipe for the workers."""
    recipe = Recipe.of(job)
    recipe.method.prepare()
    stock, request = Stock(list_granules(job), []), Request(skip_unreadable=skip_unreadable)
    with temporary_session(where, job.output) as session:
        recipe = recipe.on_workers(session.workers.executor.task_memory)
        windows = _read_all(job, stock, request, session)
        warmer = Warmer(recipe, job, session.workers.progress)
        for window in windows:
            refuse_if_too_large(recipe, window)
        session.workers.run_one("the kernels", warmer.ready(max(each.size for each in windows)))
        surveys = (
            Work(each.title, survey(recipe, each, session.scratch / f"local-{each.start}"))
            for each in windows
        )
        yield session, recipe, sorted(session.workers.run(surveys), key=lambda each: each.start)


def _read_all(job: Job, stock: Stock, request: Request, session: Session) -> list[Window]:
    """Carry out the plan for an empty result, up to the point where windows are clustered."""
    empty = load_state(session.scratch, None)
    inventory = take_inventory(job, stock, session.scratch, empty, None, request)
    plan = plan_run(job, inventory.listing, inventory.result, request)
    ledger = inventory.ledger(job, plan.changes)
    task = Assignment(job, request, inventory, plan, ledger, Counter())
    windows = execute(task, session, committer=None).windows
    for why in ledger.skipped.values():
        session.workers.progress.note(f"Skipped {why}")
    ledger.require_observations()
    return windows


def cluster_and_score(
    recipe: Recipe, window: Window, folder: Location, score: Callable[[list[Chunk], int], T]
) -> Stages[T]:
    """Cluster a window as a run would, in a new `folder` that goes afterwards.

    A worker calls `score` with the window's chunks and its number of clusters.
    """
    folder.make_folder()
    group = folder / "group"
    outcome = yield from process(recipe, window, TileFiles(folder), Destination(group, {}))
    ranges = enumerate(groups.chunk_ranges(outcome.observations, groups.CHUNK_ROWS))
    chunks = [Chunk(group, 0, number, stop - start) for number, (start, stop) in ranges]
    found = yield from once("score", partial(score, chunks, outcome.clusters))
    folder.remove()
    return found
