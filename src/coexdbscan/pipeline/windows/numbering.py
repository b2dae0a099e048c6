"""Giving the clusters of a tiled window their labels."""

from functools import partial

import numpy as np

from coexdbscan.core.dbscan.linking import NOISE
from coexdbscan.partitioning.merge import Roster, number_clusters
from coexdbscan.pipeline.windows.tiles import TileFiles
from coexdbscan.storage.arrays import writing_arrays
from coexdbscan.store.ahead import ahead


def number_tiles(files: TileFiles, tiles: list[int], min_size: int, kind: str = "clusters") -> int:
    """Number the clusters by their first core point, and count them."""

    def roster(tile: int) -> Roster:
        with files.open(kind, tile) as file:
            return file.load(Roster)

    rosters = partial(ahead, files.folder, roster, tiles, share=lambda _: 1 / 16)
    count, labels = number_clusters(rosters, min_size)
    with writing_arrays(files.file("labels", kind)) as writer:
        for tile, numbers in zip(tiles, labels, strict=True):
            writer.add(**{str(tile): np.append(numbers, np.int32(NOISE))})
    return count
