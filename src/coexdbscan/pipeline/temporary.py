"""Reading and clustering a job's windows on scratch, for commands that keep no result."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from coexdbscan.execution.stages import Stages, Work, once
from coexdbscan.granules.listing import list_granules
from coexdbscan.job.model import Job
from coexdbscan.pipeline.ledger import Ledger
from coexdbscan.pipeline.read import GranuleSource
from coexdbscan.pipeline.recipe import Recipe
from coexdbscan.pipeline.run import get_ready, process
from coexdbscan.pipeline.session import Session, Where, temporary_session
from coexdbscan.pipeline.survey import survey
from coexdbscan.pipeline.tiles import TileFiles
from coexdbscan.pipeline.window import Window
from coexdbscan.pipeline.write import Destination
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
    ledger = Ledger(list_granules(job), {}, {}, prune=False)
    with temporary_session(where, job.output) as session:
        windows = GranuleSource(job, ledger, session.scratch, skip_unreadable).read(session)
        for why in ledger.skipped.values():
            session.workers.progress.note(f"Skipped {why}")
        recipe = get_ready(session, recipe, windows)
        surveys = (
            Work(each.title, survey(recipe, each, session.scratch / f"local-{each.start}"))
            for each in windows
        )
        yield session, recipe, sorted(session.workers.run(surveys), key=lambda each: each.start)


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
