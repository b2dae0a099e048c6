"""How the clusters of two windows overlap, measured by tile so that no window is held whole."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.dbscan import Neighbourhoods
from coexdbscan.core.reach import reach_in_parts
from coexdbscan.core.settings import Settings
from coexdbscan.core.sphere import unit_vectors
from coexdbscan.errors import TooLargeError
from coexdbscan.partitioning.cells import GLOBE, Rectangle, cell_keys, cover
from coexdbscan.partitioning.halos import halo_for, owners
from coexdbscan.partitioning.tiles import plan_tiles
from coexdbscan.pipeline.files import save_arrays
from coexdbscan.pipeline.store.result import Chunk
from coexdbscan.pipeline.tasks.observations import INDEX_BITS, ascending
from coexdbscan.pipeline.tasks.spill import Source, count_below, load_records

TILE_POINTS = 1_000_000
_MOST_POINTS = 20_000_000  # in a tile that is too narrow to split
_MOST_PAIRS = 20_000_000  # of clusters, in one tile
_LABEL = 2**32 - 1


class Overlaps(NamedTuple):
    """One row for each earlier and later cluster that come within the distance of each other."""

    earlier: NDArray[np.int64]
    later: NDArray[np.int64]
    near: NDArray[np.int64]  # (2, m): how many observations of each are that close to the other


class Tile(NamedTuple):
    sources: list[Source]  # numbered 0 for the earlier window and 1 for the later
    box: Rectangle
    load: int
    settings: Settings


def spill_clustered(chunk: Chunk, path: Path) -> int:
    """Write the (label, lon, lat) of all but noise as a spill of one segment, and count them."""
    label, lon, lat = (chunk.read(name) for name in ("label", "lon", "lat"))
    rows, keys = np.flatnonzero(label >= 0), cell_keys(lon, lat)
    rows = rows[ascending(keys[rows], 32)]
    records = np.column_stack([label[rows], lon.view(np.int64)[rows], lat.view(np.int64)[rows]])
    if len(rows):
        save_arrays(path, records0=records, keys0=keys[rows])
    return len(rows)


def tiles_of(spills: Sequence[dict[Path, int]], settings: Settings) -> list[Tile]:
    """The tiles of two windows, from the paths and counts of each one's spills."""
    if not all(spills):
        return []
    sources = [Source(str(path), [0], [side]) for side in (0, 1) for path in spills[side]]
    if (count := sum(sum(each.values()) for each in spills)) <= TILE_POINTS:
        return [Tile(sources, GLOBE, count, settings)]
    halo = halo_for(settings, grows=False).width
    boxes, loads = plan_tiles(partial(count_below, sources), halo, TILE_POINTS, None)
    if loads.max() > _MOST_POINTS:
        raise _too_far(settings, f"{loads.max():,} observations")
    tiles = zip(boxes.tolist(), loads.tolist(), strict=True)
    return [Tile(sources, Rectangle(*box), load, settings) for box, load in tiles]


def _too_far(settings: Settings, what: str) -> TooLargeError:
    return TooLargeError(
        f"a distance of {settings.eps:g} km brings {what} into one tile: lower the distance"
    )


def measure(tile: Tile) -> list[tuple[int, NDArray, NDArray]]:
    """Count the observations that a tile owns and that are near a cluster of the other window.

    Each part has their window (0 or 1), pairs as `earlier << 32 | later`, and each pair's count.
    """
    ranges = cover(tile.box, halo_for(tile.settings, grows=False).width)
    records = load_records(tile.sources, ranges, tile.load, 3)
    lon, lat = records[:, 1:].view(np.float64).T.copy()
    around = Neighbourhoods(unit_vectors(lon, lat), tile.settings, {}.__getitem__)
    owned = (owners(np.array([tile.box]), lon, lat) == 0)[around.rank]
    tagged = records[:, 0][around.rank]
    del records, lon, lat
    is_later, label = tagged >> INDEX_BITS == 1, tagged.astype(np.int32)

    parts, total = [], 0
    for side, counted in enumerate([~is_later, is_later]):
        groups = np.where(counted, np.int32(-1), label)
        for other, point in reach_in_parts(around.index, around.pairs, groups, counted & owned):
            earlier, later = (other, label[point]) if side else (label[point], other)
            pairs, counts = np.unique(earlier.astype(np.int64) << 32 | later, return_counts=True)
            parts.append((side, pairs, counts))
            if (total := total + len(pairs)) > _MOST_PAIRS:
                raise _too_far(tile.settings, f"more than {_MOST_PAIRS:,} pairs of clusters")
    return parts


def combine(parts: Sequence[tuple[int, NDArray, NDArray]]) -> Overlaps:
    """Add up what `measure` found in all tiles of two windows."""
    found = np.concatenate([np.empty(0, np.int64), *(pairs for _, pairs, _ in parts)])
    pairs, position = np.unique(found, return_inverse=True)
    near, start = np.zeros((2, len(pairs)), np.int64), 0
    for side, _, counts in parts:
        near[side, position[start : (start := start + len(counts))]] += counts
    return Overlaps(pairs >> 32, pairs & _LABEL, near)
