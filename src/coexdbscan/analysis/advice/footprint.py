"""The scratch space and the inodes that a run is likely to take."""

import math
from typing import NamedTuple

from coexdbscan.execution.stages import TASKS_PER_SLOT
from coexdbscan.pipeline.recipe import Recipe
from coexdbscan.pipeline.stream.room import BATCH_BYTES, BATCH_GRANULES, BATCHES_PER_SLOT
from coexdbscan.pipeline.windows.spill import bytes_per_observation
from coexdbscan.store.groups import CHUNK_ROWS, FIXED

_FINDINGS_BYTES = 16  # what a method adds to each observation in the files of its tile
_ROOT_INODES = 9  # for the manifest, the runs and one part of the catalogue


class Workload(NamedTuple):
    granules: int
    archive_bytes: int
    observations: int
    windows: int
    largest_window: int
    tiles: int  # of the largest window


class Footprint(NamedTuple):
    """`least_scratch` is the bytes of the largest window, and the peaks are for `workers`."""

    workers: int
    least_scratch: int
    peak_scratch: int
    scratch_inodes: int
    result_inodes: int


def footprint(recipe: Recipe, load: Workload, workers: int) -> Footprint:
    """Scratch holds the spills of the windows and batches in flight, and the files of tiles.

    Every value counts as eight bytes, as a granule that was not sampled may need them.
    """
    tasks, largest = TASKS_PER_SLOT * workers, load.largest_window
    batch = load.observations * _batch_granules(load, workers) / load.granules
    windows = min(load.windows, 1 + math.ceil(tasks / load.tiles))
    spilled = min(load.observations, max(windows * largest, largest + round(tasks * batch)))

    spill_bytes = bytes_per_observation(len(recipe.columns))
    tile_bytes = tile_inodes = 0
    if not recipe.is_one_tile(largest):
        tile_bytes = 8 * len(recipe.names) + _FINDINGS_BYTES
        # A folder, the plan and the labels, two files for a tile and one for a chunk.
        tile_inodes = 3 + 2 * load.tiles + math.ceil(largest / CHUNK_ROWS)
    return Footprint(
        workers,
        least_scratch=largest * (spill_bytes + tile_bytes),
        peak_scratch=spilled * spill_bytes + min(spilled, windows * largest) * tile_bytes,
        scratch_inodes=1 + math.ceil(spilled / batch) + windows * tile_inodes,
        result_inodes=_ROOT_INODES + load.windows * _window_inodes(recipe, load),
    )


def _batch_granules(load: Workload, workers: int) -> int:
    by_size = math.ceil(BATCH_BYTES * load.granules / max(load.archive_bytes, 1))
    by_workers = math.ceil(load.granules / (BATCHES_PER_SLOT * workers))
    return min(BATCH_GRANULES, by_size, by_workers)


def _window_inodes(recipe: Recipe, load: Workload) -> int:
    """Each group and array is a folder with a file of metadata, and an array has its chunks."""
    chunks = math.ceil(load.observations / load.windows / CHUNK_ROWS)
    groups, table = 2 * 2, 3
    return groups + table + (len(FIXED) + len(recipe.columns)) * (2 + chunks)
