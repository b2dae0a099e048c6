"""How the clusters of two windows overlap, measured by tile so that no window is held whole."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.dbscan.neighbourhoods import Neighbourhoods
from coexdbscan.core.dbscan.settings import Settings
from coexdbscan.core.index.reach import reach_in_parts
from coexdbscan.core.sphere import unit_vectors
from coexdbscan.errors import TooLargeError
from coexdbscan.execution.stages import Stages, each, once
from coexdbscan.partitioning.cells import GLOBE, Rectangle, cover
from coexdbscan.partitioning.halos import halo_for, owners
from coexdbscan.partitioning.tiles import Plan, plan_tiles
from coexdbscan.pipeline.sources.results import load_members, paired
from coexdbscan.pipeline.windows.window import Window

TILE_POINTS = 1_000_000
_MOST_POINTS = 20_000_000  # in a tile that is too narrow to split
_MOST_PAIRS = 20_000_000  # of clusters, in one tile
_LABEL = 2**32 - 1


class Overlaps(NamedTuple):
    """One row for each earlier and later cluster that come within the distance of each other."""

    earlier: NDArray[np.int64]
    later: NDArray[np.int64]
    near: NDArray[np.int64]  # (2, m): how many observations of each are that close to the other


class Clusters(NamedTuple):
    """A window of `stored_members`, and the labels that it holds, in rising order."""

    window: Window
    labels: NDArray[np.int64]


class Part(NamedTuple):
    """How many observations of one window, in one tile, are near clusters of the other."""

    side: int  # 0 for the earlier window, and 1 for the later
    pairs: NDArray[np.int64]  # earlier << 32 | later
    counts: NDArray[np.int64]


def overlaps_of(
    earlier: Sequence[Clusters], later: Clusters, settings: Settings
) -> Stages[Overlaps]:
    """Clusters are named by position: in the labels of `later`, or of all `earlier` end to end."""
    both = paired(*(each.window for each in earlier), later.window)
    if later.window.size in (0, both.size):
        return combine([])
    # Each earlier window's labels are shifted past those of the last, so that all differ.
    shifts = np.cumsum([0, *(each.labels.max(initial=-1) + 1 for each in earlier)], dtype=np.int32)
    shifts[-1] = 0
    plan = Plan(np.array([GLOBE]), np.array([both.size]))
    if both.size > TILE_POINTS:
        halo = halo_for(settings, grows=False).width
        plan = yield from once(
            "plan", partial(plan_tiles, both.count_below, halo, TILE_POINTS, None)
        )
    if plan.loads.max() > _MOST_POINTS:
        raise _too_far(settings, f"{plan.loads.max():,} observations")

    tiles = zip(plan.boxes.tolist(), plan.loads.tolist(), strict=True)
    calls = [partial(measure, both, shifts, Rectangle(*box), load, settings) for box, load in tiles]
    found = yield from each("overlap", calls)
    before, after, near = combine([part for parts in found for part in parts])
    shifted = np.concatenate([side.labels + shifts[k] for k, side in enumerate(earlier)])
    return Overlaps(np.searchsorted(shifted, before), np.searchsorted(later.labels, after), near)


def _too_far(settings: Settings, what: str) -> TooLargeError:
    return TooLargeError(
        f"a distance of {settings.eps:g} km brings {what} into one tile: lower the distance"
    )


def measure(
    both: Window, shifts: NDArray, box: Rectangle, load: int, settings: Settings
) -> list[Part]:
    """Count the observations that a tile owns and that are near a cluster of the other window."""
    ranges = cover(box, halo_for(settings, grows=False).width)
    window, label, lon, lat = load_members(both, ranges, load)
    is_later, label = window == len(shifts) - 1, label + shifts[window]
    around = Neighbourhoods(unit_vectors(lon, lat), settings, {}.__getitem__)
    owned = (owners(np.array([box]), lon, lat) == 0)[around.rank]
    is_later, label = is_later[around.rank], label[around.rank]
    del window, lon, lat
    parts, total = [], 0
    for side, counted in enumerate([~is_later, is_later]):
        groups = np.where(counted, np.int32(-1), label)
        for other, point in reach_in_parts(around.index, around.pairs, groups, counted & owned):
            earlier, later = (other, label[point]) if side else (label[point], other)
            pairs, counts = np.unique(earlier.astype(np.int64) << 32 | later, return_counts=True)
            parts.append(Part(side, pairs, counts))
            total += len(pairs)
            if total > _MOST_PAIRS:
                raise _too_far(settings, f"more than {_MOST_PAIRS:,} pairs of clusters")
    return parts


def combine(parts: Sequence[Part]) -> Overlaps:
    """Add up what `measure` found in all tiles of two windows."""
    found = np.concatenate([np.empty(0, np.int64), *(pairs for _, pairs, _ in parts)])
    pairs, position = np.unique(found, return_inverse=True)
    near, start = np.zeros((2, len(pairs)), np.int64), 0
    for side, _, counts in parts:
        near[side, position[start : start + len(counts)]] += counts
        start += len(counts)
    return Overlaps(pairs >> 32, pairs & _LABEL, near)
