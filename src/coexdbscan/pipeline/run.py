"""A run: as each window is read, plan, cluster, merge and write it, and commit it."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from coexdbscan.errors import GranuleError, ResultError, TaskKilledWorkerError
from coexdbscan.execution.stages import Stages, Work, once
from coexdbscan.pipeline.commit import Committer, Written
from coexdbscan.pipeline.recipe import Recipe
from coexdbscan.pipeline.session import Session
from coexdbscan.pipeline.stages.cluster import cluster
from coexdbscan.pipeline.stages.merge import merge
from coexdbscan.pipeline.stages.plan import plan, refuse_if_too_large
from coexdbscan.pipeline.stages.survey import survey
from coexdbscan.pipeline.stages.write import Destination, Outcome, cluster_and_write, write
from coexdbscan.pipeline.stream.read import Due, GranuleSource
from coexdbscan.pipeline.stream.shortcut import Shortcut, Taken, take_all
from coexdbscan.pipeline.warmup import Warmer
from coexdbscan.pipeline.windows.tiles import TileFiles
from coexdbscan.pipeline.windows.window import Window


def run(session: Session, source: GranuleSource, recipe: Recipe, committer: Committer) -> None:
    workers = session.workers
    recipe = recipe.on_workers(workers.executor.task_memory)
    warmer = Warmer(recipe, committer.job, process, workers.progress)

    def make(due: Due) -> Stages[list[Written]]:
        assembled = yield from due.assemble
        if assembled is None:
            source.release(due.start)
            return []
        refuse_if_too_large(recipe, assembled.window)
        files, destination = committer.places_for(recipe, assembled)
        try:
            outcome = yield from process(recipe, assembled.window, files, destination)
        except GranuleError as error:  # its granules contradict each other
            files.folder.remove()
            source.release(due.start, error)
            return []
        tiles = None if recipe.is_one_tile(assembled.window.size) else files
        return [Written(assembled, destination.group, outcome, tiles, due.is_held)]

    def cut_short(shortcuts: list[Shortcut]) -> Stages[list[Written]]:
        groups = [committer.new_group(each.start) for each in shortcuts]
        given = committer.job, recipe, committer.ledger.series, shortcuts, groups
        made: list[Taken | None] = [None] * len(shortcuts)
        with suppress(TaskKilledWorkerError):  # the usual way will find the cause
            made = yield from once("cluster", partial(take_all, *given), len(shortcuts))
        return [
            Written(taken.assembled, group, taken.outcome)
            for shortcut, group, taken in zip(shortcuts, groups, made, strict=True)
            if source.note_taken(shortcut, taken) and taken
        ]

    def work() -> Iterator[Work | None]:
        yield from warmer.begin()
        for step in source.stream(recipe):
            if isinstance(step, Due):
                yield from warmer.before(step.size)
                yield Work(step.title, make(step), handles=(GranuleError, ResultError))
            elif isinstance(step, list):
                yield from warmer.before(0)
                others = f" or one of the next {len(step) - 1}" if len(step) > 1 else ""
                yield Work(step[0].title + others, cut_short(step), (TaskKilledWorkerError,))
            else:
                yield step

    steps = work()
    with committer.committing(source, workers) as commits:
        while not source.is_finished:  # it may wait for the room that a commit frees
            for written in workers.run(steps):
                commits.take(written or [])
            commits.flush()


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
