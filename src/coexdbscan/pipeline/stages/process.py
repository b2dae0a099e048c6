"""One window's way from scratch to its group."""

from coexdbscan.execution.stages import Stages
from coexdbscan.pipeline.recipe import Recipe
from coexdbscan.pipeline.stages.cluster import cluster
from coexdbscan.pipeline.stages.merge import merge
from coexdbscan.pipeline.stages.plan import plan
from coexdbscan.pipeline.stages.survey import survey
from coexdbscan.pipeline.stages.write import Destination, Outcome, cluster_and_write, write
from coexdbscan.pipeline.windows.tiles import TileFiles
from coexdbscan.pipeline.windows.window import Window


def process(
    recipe: Recipe, window: Window, files: TileFiles, destination: Destination
) -> Stages[Outcome]:
    """Cluster a window and write its group. Many windows go this way at once."""
    if not recipe.is_one_tile(window.size):
        window = yield from survey(recipe, window, files.folder)
        loads = yield from plan(recipe, window, files)
        tiled = yield from cluster(recipe, window, files, loads)
        if tiled:
            merged = yield from merge(recipe, tiled)
            return (yield from write(recipe, tiled, merged, destination))
    return (yield from cluster_and_write(recipe, window, destination))
