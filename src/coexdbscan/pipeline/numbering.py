"""Giving the clusters of a tiled window their labels."""

import numpy as np

from coexdbscan.core.dbscan.linking import NOISE
from coexdbscan.partitioning.merge import Roster, number_clusters
from coexdbscan.pipeline.tiles import TileFiles
from coexdbscan.storage.arrays import writing_arrays


def number_tiles(files: TileFiles, tiles: list[int], min_size: int, kind: str = "clusters") -> int:
    """Number the clusters by their first core point, and count them."""

    def roster(tile: int) -> Roster:
        with files.open(kind, tile) as file:
            return file.load(Roster)

    count, labels = number_clusters(lambda: files.folder.map_lazily(roster, tiles), min_size)
    with writing_arrays(files.file("labels", kind)) as writer:
        for tile, numbers in zip(tiles, labels, strict=True):
            writer.add(**{str(tile): np.append(numbers, np.int32(NOISE))})
    return count
