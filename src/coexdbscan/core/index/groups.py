"""Groups: up to `LANES` consecutive points of one cell, which walk the index together.

They have the same surroundings, so one walk serves all. Bit k of a word stands for point k of the
group, or of any other `LANES` consecutive points.
"""

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.compile.intrinsics import LANES, differing, lowest_bit
from coexdbscan.core.compile.jit import step
from coexdbscan.core.constraints.rules import Rules
from coexdbscan.core.index.forest import NO_NODE
from coexdbscan.core.index.walk import Index


@step
def unlike(values: NDArray[np.int32], start: int, value: int) -> int:
    """Which of the `LANES` values from `start` differ from `value`, as bits."""
    return differing(np.int64(values.ctypes.data) + 4 * start, value)


@step
def clique_at(index: Index, pairs: Rules, point: int) -> int:
    """The point's clique, if that makes all its points neighbours, or NO_NODE."""
    return index.forest.clique_of[point] if len(pairs.table) == 0 else NO_NODE


@step
def group_end(index: Index, start: int, stop: int) -> int:
    """Where the group from `start` ends. It lies wholly in one clique, or wholly in none."""
    cell = np.uint64(index.grid.cell_of[np.uint64(start)])
    cliques = index.forest.clique_of
    others = unlike(cliques, start, cliques[np.uint64(start)])
    end = start + lowest_bit(others | 1 << LANES)
    return min(end, index.grid.cell_start[cell + np.uint64(1)], stop)
