"""Groups: up to `LANES` consecutive points of one cell, which walk the index together.

They have the same surroundings, so one walk serves all. Bit k of a word stands for point k of the
group, or of any other `LANES` consecutive points.
"""

import numpy as np

from coexdbscan.core.compile.intrinsics import LANES, differing, lowest_bit
from coexdbscan.core.compile.jit import step
from coexdbscan.core.index.walk import Index


@step
def group_end(index: Index, start: int, stop: int) -> int:
    """Where the group from `start` ends. It lies wholly in one clique, or wholly in none."""
    cell = np.uint64(index.grid.cell_of[np.uint64(start)])
    cliques = index.forest.clique_of
    others = differing(np.int64(cliques.ctypes.data) + 4 * start, cliques[np.uint64(start)])
    end = start + lowest_bit(others | 1 << LANES)
    return min(end, index.grid.cell_start[cell + np.uint64(1)], stop)
