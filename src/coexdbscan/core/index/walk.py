"""The spatial index, and the one way to walk it.

Points are sorted so that every cell and every node of a tree is a range of them. Kernels know a
point by its place in that order, and `rank` leads back to its row in the input.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.compile.intrinsics import LANES
from coexdbscan.core.compile.jit import step
from coexdbscan.core.constraints.limits import Keys
from coexdbscan.core.index.forest import (
    NO_NODE,
    SKIP,
    START,
    STOP,
    Cuts,
    Forest,
    Leaves,
    bare_forest,
    is_leaf,
    plant,
)
from coexdbscan.core.index.grid import CellTable, sort_into_grid
from coexdbscan.core.index.space import EUCLIDEAN, Space
from coexdbscan.core.rounding import roundings

_SHORT_RUN = 12 * LANES  # scanning this many points is quicker than looking at their boxes


class Index(NamedTuple):
    space: Space
    grid: CellTable
    forest: Forest
    rank: NDArray[np.int32]  # with room after it for lanes to overrun


class Ruler(NamedTuple):
    """What makes two points close."""

    eps: float  # in coordinates
    scale: NDArray[np.float64]  # (d,), multiplies differences
    metric: int
    radii: Sequence[float]  # of the features, which are the last dimensions


class Query(Protocol):
    """What a walk reads of the record that it hands to its two steps."""

    point: int
    enough: int
    stop: int


def index_points(points: NDArray, ruler: Ruler, keys: Keys, leaves: Leaves, threads: int) -> Index:
    """Index float64 points of shape (n, d), in O(n log n) time and O(n) memory."""
    eps, scale, metric, radii = ruler
    count, dims = points.shape
    features = range(dims - len(radii), dims)
    rounded = [roundings(points[:, dim], r) for dim, r in zip(features, radii, strict=True)]
    slack = np.zeros(dims)
    slack[features] = [2 * each.max() for each in rounded]

    extra = [*keys.values, *rounded]
    grid, rank, coordinates = sort_into_grid(points, eps / scale + slack, len(extra), threads)
    for row, column in zip(coordinates[dims:], extra, strict=True):
        column.take(rank, out=row[:count], mode="clip")
    space = Space(
        coordinates=coordinates,
        scale=scale,
        metric=metric,
        reach=eps * eps if metric == EUCLIDEAN else eps,
        plain_dims=dims if metric == EUCLIDEAN and not radii else 0,
        features=len(radii),
        limits=keys.limits,
        votes=keys.votes,
    )
    with np.errstate(over="ignore"):
        cuts = Cuts(leaves, np.concatenate([scale, eps / keys.limits]), dims + keys.lead, slack)
    return Index(space, grid, plant(space, rank, grid, cuts, threads), rank)


def index_graph(starts: NDArray, targets: NDArray) -> Index:
    """Index a symmetric CSR graph with loops: each point is a cell, and each edge a run."""
    count = len(starts) - 1
    cells = np.arange(count + LANES, dtype=np.int32)[: count + 1]
    cell_runs = np.column_stack([starts[:-1], starts[1:]]).astype(np.int64)
    runs = np.column_stack([targets, targets + 1]).astype(np.int32)
    none, no_votes = np.empty(0), np.empty((0, 3), np.int64)
    space = Space(np.empty((0, count + LANES)), none, EUCLIDEAN, 0.0, 0, 0, none, no_votes)
    grid = CellTable(cells[:-1], cells, cell_runs, runs)
    return Index(space, grid, bare_forest(count, count, 0), cells[:-1])


def walks(enter: Callable[..., int], visit: Callable[..., int]) -> Callable[..., int]:
    """A step that calls `visit` on the points around `query.point` and below `query.stop`.

    `enter(index, query, node)` says which of the query's points need to look into a node, as bits.
    `visit(index, query, entered, start, stop, total)` gets those bits and a range of points, and
    returns the new total. The walk ends once that reaches `query.enough`.
    """

    def walk_tree(index: Index, query: Query, node: int, total: int) -> int:
        nodes = index.forest.nodes
        end = nodes[np.uint64(node), SKIP]
        while node < end and total < query.enough:
            start, stop = nodes[np.uint64(node), START], nodes[np.uint64(node), STOP]
            if start >= query.stop:
                break
            entered = np.int64(enter(index, query, node))
            if not entered:
                node = nodes[np.uint64(node), SKIP]
                continue
            if is_leaf(index.forest, node):
                total = visit(index, query, entered, start, min(stop, query.stop), total)
            node += 1
        return total

    def walk_around(index: Index, query: Query) -> int:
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
                    total = visit(index, query, -1, start, end, total)
                else:
                    total = tree_step(index, query, root, total)
                if total >= query.enough:
                    return total
                start = np.int64(end)
        return total

    for walk in (walk_tree, walk_around):  # compiled code is linked by name
        walk.__qualname__ = f"{visit.__name__}_{walk.__name__}"
    tree_step = step(walk_tree)
    return step(walk_around)
