"""A run: read, then plan, cluster, merge and write each window, and commit it."""

from collections.abc import Sequence

from coexdbscan.execution.stages import Stages, Work
from coexdbscan.pipeline.cluster import cluster
from coexdbscan.pipeline.commit import Committer, Written
from coexdbscan.pipeline.merge import merge
from coexdbscan.pipeline.plan import plan, refuse_if_too_large
from coexdbscan.pipeline.recipe import Recipe
from coexdbscan.pipeline.session import Session, Source
from coexdbscan.pipeline.survey import survey
from coexdbscan.pipeline.tiles import TileFiles
from coexdbscan.pipeline.warmup import warm_up
from coexdbscan.pipeline.window import Window
from coexdbscan.pipeline.write import Destination, Outcome, cluster_and_write, write


def run(session: Session, source: Source, recipe: Recipe, committer: Committer) -> None:
    windows = source.read(session)
    recipe = get_ready(session, recipe, windows)

    def work(window: Window) -> Stages[Written]:
        files, destination = committer.places_for(recipe, window)
        outcome = yield from process(recipe, window, files, destination)
        return Written(window, files, destination, outcome)

    with committer.committing(windows, source, session.workers.progress) as commit:
        for written in session.workers.run(Work(each.title, work(each)) for each in windows):
            commit(written)


def process(
    recipe: Recipe, window: Window, files: TileFiles, destination: Destination
) -> Stages[Outcome]:
    """One window's way from scratch to its group. Many windows go this way at once."""
    if not recipe.is_one_tile(window.size):
        window = yield from survey(recipe, window, files.folder)
        loads = yield from plan(recipe, window, files)
        tiled = yield from cluster(recipe, window, files, loads)
        if tiled:
            merged = yield from merge(recipe, tiled)
            return (yield from write(recipe, tiled, merged, destination))
    return (yield from cluster_and_write(recipe, window, destination))


def get_ready(session: Session, recipe: Recipe, windows: Sequence[Window]) -> Recipe:
    """Fit the recipe to the workers, refuse what cannot fit, and compile its kernels."""
    recipe = recipe.on_workers(session.workers.executor.task_memory)
    for window in windows:
        refuse_if_too_large(recipe, window)
    if windows:
        warm_up(session.workers, recipe, windows, process)
    return recipe
