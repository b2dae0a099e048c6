"""Cluster: each tile loads its observations and its halo, and the method finds its pieces."""

from functools import partial

import numpy as np

from coexdbscan.execution.stages import Stages, each
from coexdbscan.partitioning.cells import Rectangle, cell_keys
from coexdbscan.partitioning.halos import OWNED
from coexdbscan.pipeline.methods.method import Tiling
from coexdbscan.pipeline.recipe import Recipe
from coexdbscan.pipeline.stages.plan import plan_again
from coexdbscan.pipeline.windows.duplicates import Loss
from coexdbscan.pipeline.windows.observations import RANK
from coexdbscan.pipeline.windows.tiles import Span, Tiled, TileFiles, TileNote, column
from coexdbscan.pipeline.windows.window import Window
from coexdbscan.storage.arrays import note_of, writing_arrays


def cluster(
    recipe: Recipe, window: Window, files: TileFiles, loads: list[int]
) -> Stages[Tiled | None]:
    """Cluster the planned tiles. None says that the window is to be one tile after all."""
    assert recipe.tiling
    tiled = yield from _cluster_tiles(recipe, window, files, loads)
    notes = tiled.all_notes.values()
    if not (recipe.tiling.changes_labels and any(note.has_uncounted for note in notes)):
        return tiled

    # Where the tiling is part of the result, duplicates and rows with an undefined feature must
    # have no say in it. Only tiles can find them, so a window with some may start again.
    if recipe.is_one_tile(tiled.size - sum(note.undefined for note in notes)):
        what = f"{window.title}, with its duplicates and undefined values,"
        recipe.require_room(window.size, what, "lower tiles.max_points")
        return None
    files = TileFiles(files.folder / "recounted")
    loads = yield from plan_again(recipe, tiled, files)
    if loads:
        tiled = yield from _cluster_tiles(recipe, window, files, loads)
    return tiled


def _cluster_tiles(
    recipe: Recipe, window: Window, files: TileFiles, loads: list[int]
) -> Stages[Tiled]:
    assert recipe.tiling
    calls = [partial(_cluster_tile, recipe.tiling, files, tile) for tile in range(len(loads))]
    found = yield from each("cluster", calls, loads)
    all_notes = {tile: note for tile, note in enumerate(found) if note.owned or note.set_aside}
    limits = recipe.max_points, recipe.task_memory, recipe.require_room
    return Tiled(window, files, all_notes, *limits)


def _cluster_tile(tiling: Tiling, files: TileFiles, number: int) -> TileNote:
    finished = note_of(files.file("tile", number), verify=True)  # by an interrupted run
    if finished:
        count, aside, duplicates, undefined, outbox = finished
        if not aside or note_of(files.file("aside", number), verify=True):
            lost = [Loss(*loss) for loss in duplicates]
            return TileNote(count, aside, lost, undefined, [Span(*span) for span in outbox])

    window, plan = files.planned
    box = Rectangle(*plan.boxes[number].tolist())
    tile = window.load_tile(box, tiling.halo, plan.loads[number])
    owned = np.flatnonzero(tile.zone == OWNED)
    aside = len(tile.set_aside)
    if not len(owned) and not aside:
        return TileNote(0, 0, [], 0, [])
    if aside:
        columns = enumerate(tile.set_aside.columns)
        with writing_arrays(files.file("aside", number)) as writer:
            writer.add(**{column(position): values for position, values in columns})
            writer.note = aside

    with writing_arrays(files.file("tile", number)) as writer:
        outbox = tiling.cluster(tile, plan, writer) if len(owned) else []
        for position in range(RANK + 1, len(window.names)):
            writer.add_rows(column(position), tile.observations.columns[position], owned)
        undefined = tile.set_aside.take(np.flatnonzero(window.derivation.undefined(tile.set_aside)))
        keys = [cell_keys(each["lon"], each["lat"]) for each in (tile.duplicates, undefined)]
        writer.add_sorted("uncounted_keys", np.sort(np.concatenate(keys)).astype(np.int64))
        writer.note = note = TileNote(len(owned), aside, tile.losses, len(undefined), outbox)
    return note
