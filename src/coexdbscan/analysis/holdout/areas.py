"""The windows, or parts of windows, in which held-out error is measured."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.analysis.holdout.draws import Draw
from coexdbscan.analysis.holdout.split import Fits, Splits
from coexdbscan.analysis.samples import draw_windows
from coexdbscan.core.clustering import Problem
from coexdbscan.core.dbscan.settings import Settings
from coexdbscan.errors import TooLargeError
from coexdbscan.partitioning.cells import GLOBE, Rectangle, cell_keys
from coexdbscan.partitioning.halos import Halo, owners
from coexdbscan.partitioning.tiles import CountBelow, loads_of
from coexdbscan.pipeline.methods.coexdbscan import CoExDBSCANMethod
from coexdbscan.pipeline.recipe import Recipe
from coexdbscan.pipeline.windows.window import Window
from coexdbscan.store.chunk import Chunk

SAMPLE_POINTS = 400_000  # an input with more is sampled ...
_FEWEST_DRAWS, _MOST_DRAWS = 4, 48  # ... in this many windows or parts of them
MOST_WHOLE = 2_000_000  # in a window that cannot be cut
_COUNTED = 200_000  # positions that show how dense a stored window is where
_SPREADING = np.uint64(0x9E3779B97F4A7C15)


class Choice(NamedTuple):
    """A window, by its number, of which to take `most` boxes of about `points`."""

    window: int
    weight: float
    points: int
    most: int


class Area(NamedTuple):
    window: Window
    box: Rectangle
    weight: float  # how many like it it stands for


def choose_windows(sizes: Sequence[int], recipe: Recipe, settings: Settings) -> list[Choice]:
    """All of a small input. Of a large one, windows that are spread over it."""
    counts, budget = np.array(sizes), SAMPLE_POINTS
    if counts.sum() <= budget:
        chosen, draws = np.arange(len(counts)), np.ones(len(counts), int)
        weights, room = np.ones(len(counts)), np.full(len(counts), budget)
    else:
        total = int(np.clip(budget // counts.mean(), _FEWEST_DRAWS, _MOST_DRAWS))
        chosen, draws = draw_windows(counts, total)
        weights = draws * counts.sum() / total / counts[chosen]
        room = np.maximum(budget * draws // total, budget // _FEWEST_DRAWS)
    if settings.merge and settings.merge.n_clusters:
        largest, limit = counts[chosen].max(), int(min(MOST_WHOLE, recipe.most_points))
        if largest > limit:
            raise TooLargeError(
                "n_clusters applies to a whole window, so its held-out error cannot be measured "
                f"on a part, and {largest:,} observations are more than the limit of {limit:,}. "
                "Use a penalty, or a smaller `window` or `input.region`"
            )
        room[:] = limit
    room = np.minimum(room, recipe.most_points).astype(int)
    points = np.where(counts[chosen] <= room, room, np.minimum(room, budget // _FEWEST_DRAWS))
    columns = (each.tolist() for each in (chosen, weights, points, draws))
    return [Choice(*row) for row in zip(*columns, strict=True)]


def stored_density(chunks: Sequence[Chunk]) -> CountBelow:
    """An estimate of a stored window's `count_below`, from positions that a hash of them picks."""
    stride = max(sum(chunk.rows for chunk in chunks) // _COUNTED, 1)
    keys = []
    for chunk in chunks:
        lon, lat, index = (chunk.read(name) for name in ("lon", "lat", "index"))
        mixed = (index.astype(np.uint64) + lon.view(np.uint64)) * _SPREADING >> np.uint64(32)
        picked = mixed % np.uint64(stride) == 0
        keys.append(cell_keys(lon[picked], lat[picked]))
    return partial(_count_below, np.sort(np.concatenate(keys)).astype(np.int64), stride)


def _count_below(known: NDArray[np.int64], stride: int, keys: NDArray) -> NDArray[np.int64]:
    return np.searchsorted(known, keys) * stride


def lies_in(boxes: Sequence[Rectangle], chunk: Chunk) -> NDArray[np.bool_]:
    return owners(np.array(boxes, np.float64), chunk.read("lon"), chunk.read("lat")) >= 0


def score_area(
    area: Area, recipe: Recipe, grid: Sequence[Settings], fits: Fits, draw: Draw
) -> NDArray[np.float64] | None:
    """Score one draw of an area alone, under each of some settings. None if it is empty."""
    window, method = area.window, recipe.method
    assert isinstance(method, CoExDBSCANMethod)
    [count] = loads_of(np.array([area.box]), 0.0, window.count_below).tolist()
    recipe.require_room(count, f"a part of {window.title}", "shorten `window`")
    if area.box == GLOBE:
        found = window.load().observations
    else:
        found = window.load_tile(area.box, Halo(0.0, 0.0), count).observations
    if not len(found):
        return None
    method.neighbourhoods(found.between(0, 1))  # refuses a worker with other code than ours
    problem = Problem(method.points(found), method.settings, found.numbers, method.weights(found))
    splits = Splits(problem, fits, draw)
    return np.array([splits.score(settings) for settings in grid])
