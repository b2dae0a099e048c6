"""Sharing out islands for `tiles.exact`.

An island is a set of points connected by links from a core point to any neighbour. Growth never
leaves one, so growing each whole gives the labels of the sequential algorithm.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.dbscan.linking import NOISE
from coexdbscan.core.dbscan.neighbourhoods import Labels
from coexdbscan.partitioning.pieces import lowest_by_group


class Archipelago(NamedTuple):
    """Islands that cross tile edges and that one task grows."""

    keys: NDArray[np.int64]  # sorted
    tiles: list[int]
    size: int


def pack_islands(parts: Sequence[tuple[NDArray, NDArray]], max_points: int) -> list[Archipelago]:
    """Group shared islands, given each tile's keys and sizes. Only one alone may be too large."""
    tile = np.repeat(np.arange(len(parts)), [len(keys) for keys, _ in parts])
    part_keys, part_sizes = (np.concatenate(column) for column in zip(*parts, strict=True))
    keys, first_part, island = np.unique(part_keys, return_index=True, return_inverse=True)
    sizes = np.bincount(island, part_sizes, len(keys)).astype(np.int64)

    group = np.empty(len(keys), np.int64)
    totals: list[int] = []
    for each in np.argsort(first_part):  # in order of tile, so that a group reads few tiles
        if not totals or totals[-1] + sizes[each] > max_points:
            totals.append(0)
        group[each] = len(totals) - 1
        totals[-1] += int(sizes[each])
    return [
        Archipelago(keys[group == k], np.unique(tile[group[island] == k]).tolist(), total)
        for k, total in enumerate(totals)
    ]


def seed_ranks(grown: Labels, rank: NDArray) -> NDArray[np.int64]:
    """For each point, the rank of its cluster's seed, which names it in every tile, or NOISE."""
    seeds = lowest_by_group(grown.labels[grown.core], rank[grown.core], grown.labels.max() + 1)
    return np.append(seeds, NOISE)[grown.labels]
