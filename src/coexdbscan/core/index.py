"""The spatial index, and the one way to walk it.

Points are sorted so that every cell and every node of a tree is a range of them. Kernels know a
point by its place in that order, and `rank` leads back to its row in the input.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.forest import (
    NO_NODE,
    SKIP,
    START,
    STOP,
    Forest,
    Leaves,
    bare_forest,
    is_leaf,
    plant,
)
from coexdbscan.core.grid import Grid, sort_into_grid
from coexdbscan.core.jit import step
from coexdbscan.core.machine import LANES
from coexdbscan.core.space import EUCLIDEAN, Space

_SHORT_RUN = 12 * LANES  # scanning this many points is quicker than looking at their boxes


class Index(NamedTuple):
    space: Space
    grid: Grid
    forest: Forest
    rank: NDArray[np.int32]


def index_points(
    points: NDArray, eps: float, scale: NDArray, metric: int, leaves: Leaves, threads: int
) -> Index:
    """Index float64 points of shape (n, d), in O(n log n) time and O(n) memory."""
    grid, rank, coordinates = sort_into_grid(points, eps / scale, threads)
    plain_dims = len(scale) if metric == EUCLIDEAN and (scale == 1).all() else 0
    space = Space(coordinates, scale, metric, eps * eps if metric == EUCLIDEAN else eps, plain_dims)
    return Index(space, grid, plant(space, rank, grid, leaves, threads), rank)


def index_graph(starts: NDArray, targets: NDArray) -> Index:
    """Index a symmetric CSR graph with loops: each point is a cell, and each edge a run."""
    count = len(starts) - 1
    cells = np.arange(count + 1, dtype=np.int32)
    cell_runs = np.column_stack([starts[:-1], starts[1:]]).astype(np.int64)
    runs = np.column_stack([targets, targets + 1]).astype(np.int32)
    space = Space(np.empty((0, count + LANES)), np.empty(0), EUCLIDEAN, 0.0, 0)
    grid = Grid(cells[:-1], cells, cell_runs, runs)
    return Index(space, grid, bare_forest(count, count, 0), cells[:-1])


def walks(prune: Any, visit: Any) -> tuple[Any, Any]:
    """Two steps that call `visit` on the ranges of points that `prune` cannot rule out.

    `prune(index, query, node)` says whether to pass over a node. `visit(index, query, start,
    stop, total)` returns the new total, and a walk ends once that reaches `query.enough`.
    The first step walks one tree. The second walks all around `query.point`, below `query.stop`.
    """

    def walk_tree(index: Index, query: Any, node: int, total: int) -> int:
        nodes = index.forest.nodes
        end = nodes[np.uint64(node), SKIP]
        while node < end and total < query.enough:
            start, stop = nodes[np.uint64(node), START], nodes[np.uint64(node), STOP]
            if start >= query.stop:
                break
            if prune(index, query, node):
                node = nodes[np.uint64(node), SKIP]
                continue
            if is_leaf(index.forest, node):
                total = visit(index, query, start, min(stop, query.stop), total)
            node += 1
        return total

    def walk_around(index: Index, query: Any) -> int:
        grid, total = index.grid, 0
        home = np.uint64(grid.cell_of[np.uint64(query.point)])
        for run in range(np.uint64(grid.cell_runs[home, 0]), np.uint64(grid.cell_runs[home, 1])):
            start, stop = np.int64(grid.runs[run, 0]), min(grid.runs[run, 1], query.stop)
            while start < stop:
                root, end = NO_NODE, stop
                if stop - start > _SHORT_RUN:
                    cell = np.uint64(grid.cell_of[np.uint64(start)])
                    root = index.forest.root[cell]
                    end = min(grid.cell_start[cell + np.uint64(1)], stop)
                if root == NO_NODE:
                    total = visit(index, query, start, end, total)
                else:
                    total = tree_step(index, query, root, total)
                if total >= query.enough:
                    return total
                start = end
        return total

    for walk in (walk_tree, walk_around):  # compiled code is linked by name
        walk.__qualname__ = f"{visit.__name__}_{walk.__name__}"
    tree_step = step(walk_tree)
    return tree_step, step(walk_around)
