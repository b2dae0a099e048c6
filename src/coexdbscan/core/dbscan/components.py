"""Parts of the points that no cluster can cross, so that threads may grow clusters at once.

A **component** is a set of cells of the grid, in which each cell that has a core point is joined
with all cells around it. That is coarser than the clusters, and takes time by the cell.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.compile.jit import in_chunks, kernel
from coexdbscan.core.index.bits import Bits, first
from coexdbscan.core.index.grid import CellTable
from coexdbscan.core.index.walk import Index
from coexdbscan.core.unionfind import find, union

_LARGEST_SHARE = 0.8  # of the points; sorting them by component costs about the rest


class Components(NamedTuple):
    """The largest comes first, so that it does not keep one thread busy after the others end."""

    ranks: NDArray[np.int32]  # (n,), rising within each component
    starts: NDArray[np.int64]  # (m + 1,), where each begins in `ranks`


@kernel
def _join_cells(grid: CellTable, core: Bits, parent: NDArray, start: int, stop: int) -> None:
    for cell in range(start, stop):
        end = grid.cell_start[cell + 1]
        if first(core, grid.cell_start[cell], end) == end:
            continue
        root = find(parent, cell)
        for run in range(grid.cell_runs[cell, 0], grid.cell_runs[cell, 1]):
            low, high = grid.cell_of[grid.runs[run, 0]], grid.cell_of[grid.runs[run, 1] - 1]
            for other in range(np.uint64(low), np.uint64(high + 1)):
                if parent[other] != root:
                    root = union(parent, root, np.int64(other))


@kernel
def _measure_sets(cell_start: NDArray, parent: NDArray, sizes: NDArray) -> None:
    """Point each cell at its root, and count the points of each root."""
    for cell in range(len(parent)):
        parent[cell] = parent[parent[cell]]
        sizes[parent[cell]] += cell_start[cell + 1] - cell_start[cell]


@kernel
def _deal(roots: NDArray, filled: NDArray, ranks: NDArray) -> None:
    """Append each rank to the component of its root."""
    for rank in range(len(ranks)):
        root = np.uint64(roots[rank])
        ranks[np.uint64(filled[root])] = rank
        filled[root] += 1


def components_of(index: Index, core: Bits, threads: int) -> Components | None:
    """The components, or None if one is so large that threads would gain nothing."""
    grid = index.grid
    cells = len(grid.cell_runs)
    root, sizes = np.arange(cells, dtype=np.int32), np.zeros(cells, np.int64)
    in_chunks(lambda *ends: _join_cells(grid, core, root, *ends), cells, threads)
    _measure_sets(grid.cell_start, root, sizes)
    count = len(index.rank)
    if sizes.max() > _LARGEST_SHARE * count:
        return None

    roots = np.flatnonzero(sizes)
    roots = roots[np.argsort(-sizes[roots])]
    starts = np.append(0, np.cumsum(sizes[roots]))
    filled = np.empty(cells, np.int64)
    filled[roots] = starts[:-1]
    root_by_rank, ranks = np.empty((2, count), np.int32)

    def scatter(start: int, stop: int) -> None:
        root_by_rank[index.rank[start:stop]] = root.take(grid.cell_of[start:stop])

    in_chunks(scatter, count, threads)
    _deal(root_by_rank, filled, ranks)
    return Components(ranks, starts)
