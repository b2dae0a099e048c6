"""Merge: the method joins the tiles' pieces into clusters, which are then numbered."""

from functools import partial
from typing import NamedTuple

from coexdbscan.execution.stages import Stages, once
from coexdbscan.pipeline.recipe import Recipe
from coexdbscan.pipeline.windows.numbering import number_borders, number_tiles
from coexdbscan.pipeline.windows.tiles import Tiled


class Merged(NamedTuple):
    clusters: int
    joins: int
    borders: int = 0


def merge(recipe: Recipe, tiled: Tiled) -> Stages[Merged]:
    assert recipe.tiling
    if not tiled.notes:  # every observation was set aside
        return Merged(0, 0)
    joins = yield from recipe.tiling.join(tiled)
    numbering = partial(
        number_tiles, tiled.files, list(tiled.notes), recipe.method.min_cluster_size
    )
    clusters = yield from once("merge", numbering)
    if not recipe.method.has_borders:
        return Merged(clusters, joins)
    borders = yield from once("merge", partial(number_borders, tiled.files, list(tiled.notes)))
    return Merged(clusters, joins, borders)
