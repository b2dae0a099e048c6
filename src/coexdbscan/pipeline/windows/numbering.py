"""Giving the clusters of a tiled window their labels."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.border_table import Borders
from coexdbscan.core.dbscan.linking import NOISE
from coexdbscan.partitioning.merge import Roster, number_clusters
from coexdbscan.pipeline.windows.tiles import TileFiles
from coexdbscan.storage.arrays import save_arrays, writing_arrays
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


def number_borders(files: TileFiles, tiles: list[int]) -> int:
    """Put the borders in terms of the labels that `number_tiles` gave, and count them."""

    def keys_and_labels(tile: int) -> tuple[NDArray, NDArray]:
        with files.open("clusters", tile) as roster, files.open("labels", "clusters") as labels:
            return roster["key"], labels[str(tile)][:-1]

    found = ahead(files.folder, keys_and_labels, tiles, share=lambda _: 1 / 16)
    keys, labels = map(np.concatenate, zip(*found, strict=True))
    label_of_key = np.full(keys.max(initial=-1) + 1, NOISE, np.int32)
    label_of_key[keys] = labels
    with files.open("borders") as file:
        borders = file.load(Borders).renumbered(label_of_key)
    save_arrays(files.file("borders", "labelled"), **borders._asdict())
    return len(borders.first)
