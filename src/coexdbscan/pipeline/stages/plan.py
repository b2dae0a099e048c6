"""Plan: cut a window into tiles that each fit a worker with their halo."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from coexdbscan.execution.stages import Stages, once
from coexdbscan.partitioning.tiles import Plan, loads_of, plan_tiles
from coexdbscan.pipeline.recipe import Recipe
from coexdbscan.pipeline.windows.tiles import Tiled, TileFiles
from coexdbscan.pipeline.windows.window import Window


def refuse_if_too_large(recipe: Recipe, window: Window) -> None:
    """Refuse a window that must be one tile and cannot. This needs no task."""
    if recipe.tiling is None:
        ways = "shorten `window`, narrow input.region, or use CoExDBSCAN, which can be tiled"
        what = f"{window.title}, which {recipe.method.title} needs whole,"
        recipe.require_room(window.size, what, ways)
    elif recipe.is_one_tile(window.size):
        recipe.require_room(window.size, window.title, "lower tiles.max_points")


def plan(recipe: Recipe, window: Window, files: TileFiles) -> Stages[list[int]]:
    """Choose the tiles, and return their loads."""
    loads = yield from once("plan", partial(_plan, recipe, window, files))
    _require_room(recipe, window, loads)
    return loads


def plan_again(recipe: Recipe, tiled: Tiled, files: TileFiles) -> Stages[list[int]]:
    """Plan again, in other files, without the duplicates and undefined rows that the tiles found.

    Return the loads, which include those rows, or none if the tiles are the same as before.
    """
    tiles = [tile for tile, note in tiled.all_notes.items() if note.has_uncounted]
    loads = yield from once("plan", partial(_replan, recipe, tiled.files, tiles, files))
    if loads:
        _require_room(recipe, tiled.window, loads)
    return loads


def _plan(recipe: Recipe, window: Window, files: TileFiles) -> list[int]:
    assert recipe.tiling
    halo = recipe.tiling.halo.width
    found = plan_tiles(window.count_below, halo, recipe.max_points, recipe.tiles.size)
    files.save_plan(window, found)
    return found.loads.tolist()


def _replan(recipe: Recipe, old: TileFiles, tiles: list[int], new: TileFiles) -> list[int]:
    assert recipe.tiling
    halo = recipe.tiling.halo.width
    window, before = old.planned

    def count_kept_below(keys: NDArray[np.int64]) -> NDArray[np.int64]:
        counts = window.count_below(keys)
        for tile in tiles:
            with old.open("tile", tile) as file:
                counts -= file.search("uncounted_keys", keys)
        return counts

    boxes = plan_tiles(count_kept_below, halo, recipe.max_points, recipe.tiles.size).boxes
    if np.array_equal(boxes, before.boxes):
        return []
    loads = loads_of(boxes, halo, window.count_below)
    new.save_plan(window, Plan(boxes, loads))
    return loads.tolist()


def _require_room(recipe: Recipe, window: Window, loads: list[int]) -> None:
    if recipe.tiles.size is not None:
        ways = "lower tiles.size, or leave it out"
    elif max(loads) <= recipe.max_points:
        ways = "lower tiles.max_points"
    else:
        ways = "lower eps or shorten `window`, as tiles cannot be narrower than their halo"
    recipe.require_room(max(loads), f"a tile of {window.title}, with its halo,", ways)
