"""Merge: the method joins the tiles' pieces into clusters, which are then numbered."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from coexdbscan.core.dbscan.linking import NOISE
from coexdbscan.execution.stages import Stages, once
from coexdbscan.partitioning.merge import Roster, number_clusters
from coexdbscan.pipeline.recipe import Recipe
from coexdbscan.pipeline.tiles import Tiled, TileFiles
from coexdbscan.storage.arrays import writing_arrays


class Merged(NamedTuple):
    clusters: int
    joins: int


def merge(recipe: Recipe, tiled: Tiled) -> Stages[Merged]:
    assert recipe.tiling
    joins = yield from recipe.tiling.join(tiled)
    clusters = yield from once("merge", partial(number_tiles, tiled.files, list(tiled.notes)))
    return Merged(clusters, joins)


def number_tiles(files: TileFiles, tiles: list[int]) -> int:
    """Number the clusters by their first core point, and count them."""

    def rosters() -> Iterator[Roster]:
        for tile in tiles:
            with files.open("clusters", tile) as file:
                yield file.load(Roster)

    count, labels = number_clusters(rosters)
    with writing_arrays(files.file("labels")) as writer:
        for tile, numbers in zip(tiles, labels, strict=True):
            writer.add(**{str(tile): np.append(numbers, np.int32(NOISE))})
    return count
