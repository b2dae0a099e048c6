"""The scratch space and the inodes that a run is likely to take."""

import math
from typing import NamedTuple

from coexdbscan.execution.stages import TASKS_PER_SLOT
from coexdbscan.pipeline.recipe import Recipe
from coexdbscan.pipeline.sources.reader import BATCH_BYTES, BATCH_GRANULES, BATCHES_PER_SLOT
from coexdbscan.pipeline.windows.spill import bytes_per_observation, spill_bytes, tile_bytes
from coexdbscan.store.groups import CHUNK_ROWS, FIXED

_FINDINGS_BYTES = 16  # what a method adds to each observation in the files of its tile
_MARGIN = 1.4  # for shared batches, and for granules that are fuller than those sampled
_ROOT_INODES = 9  # for the manifest, the runs and one part of the catalogue


class Workload(NamedTuple):
    granules: int
    archive_bytes: int
    observations: int
    windows: int
    largest_window: int
    tiles: int  # of the largest window
    windows_per_granule: float = 1.0  # on average over the observations
    busiest_share: float = 0.0  # of the archive's bytes that one window may need, or 0 if unknown


class Footprint(NamedTuple):
    """`least_scratch` is the lowest `--scratch-limit` that will do. Peaks are for `workers`."""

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

    row_in_spill = bytes_per_observation(len(recipe.columns))
    row_in_tile = tile_inodes = 0
    if not recipe.is_one_tile(largest):
        row_in_tile = 8 * len(recipe.names) + _FINDINGS_BYTES
        # A folder, the plan and the labels, two files for a tile and one for a chunk.
        tile_inodes = 3 + 2 * load.tiles + math.ceil(largest / CHUNK_ROWS)
    least = _least_limit(recipe, load)
    peak = spilled * row_in_spill + min(spilled, windows * largest) * row_in_tile
    return Footprint(
        workers,
        least_scratch=least,
        peak_scratch=peak,
        scratch_inodes=1 + math.ceil(spilled / batch) + windows * tile_inodes,
        result_inodes=_ROOT_INODES + load.windows * _window_inodes(recipe, load),
    )


def _least_limit(recipe: Recipe, load: Workload) -> int:
    """The room that a run sets aside for its largest window, counted as the run counts it.

    The window's granules are spilled whole, with their rows for other windows, and with any other
    granules of their batches.
    """
    columns, spread = len(recipe.columns), load.windows_per_granule
    full_windows = max(1, load.windows - spread)  # the first and last are only part full
    needed = spread * max(load.largest_window, load.observations / full_windows)
    needed = max(needed, load.busiest_share * load.observations)
    rows = math.ceil(min(load.observations, _MARGIN * needed))
    granules = math.ceil(rows / load.observations * load.granules)
    pieces = math.ceil(granules * (1 + spread))
    spills = spill_bytes(rows, columns, pieces) + granules * spill_bytes(0, columns, 0)
    largest = math.ceil(min(load.observations, _MARGIN * needed / spread))
    return spills if recipe.is_one_tile(largest) else spills + tile_bytes(largest, columns)


def _batch_granules(load: Workload, workers: int) -> int:
    by_size = math.ceil(BATCH_BYTES * load.granules / max(load.archive_bytes, 1))
    by_workers = math.ceil(load.granules / (BATCHES_PER_SLOT * workers))
    return min(BATCH_GRANULES, by_size, by_workers)


def _window_inodes(recipe: Recipe, load: Workload) -> int:
    """Each group and array is a folder with a file of metadata, and an array has its chunks."""
    chunks = math.ceil(load.observations / load.windows / CHUNK_ROWS)
    groups, table = 2 * 2, 3
    return groups + table + (len(FIXED) + len(recipe.columns)) * (2 + chunks)
