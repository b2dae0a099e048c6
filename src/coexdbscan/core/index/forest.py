"""A k-d tree in each crowded cell of the grid, which keeps hot spots and many dimensions cheap."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.compile.intrinsics import (
    LANES,
)
from coexdbscan.core.compile.jit import in_chunks, kernel, room, step
from coexdbscan.core.compile.lanes import range_of
from coexdbscan.core.index.grid import CellTable
from coexdbscan.core.index.space import HIGH, LOW, Space, is_tight

NO_NODE = -1
START, STOP, SKIP = range(3)
_MAX_DEPTH = 256
_THINNESS = 256  # of a clique in its leading key, before it is cut in any other way


class Forest(NamedTuple):
    """Nodes in preorder: a first child follows its parent, and SKIP leads past a whole subtree.

    A clique is a largest node whose points are all within eps of each other.
    """

    root: NDArray[np.int32]  # (cells,), or NO_NODE where the cell is too small for a tree
    clique_of: NDArray[np.int32]  # (n,), or NO_NODE; with room after it for lanes to overrun
    nodes: NDArray[np.int32]  # (m, 3): START and STOP among the points, and SKIP
    boxes: NDArray[np.float64]  # (m, 2, d + k)
    tight: NDArray[np.bool_]  # (m,), for cliques and the nodes below them


class Leaves(NamedTuple):
    """The most points in a leaf that is not tight, and in one that is."""

    loose: int
    tight: int


class Cuts(NamedTuple):
    """How nodes are divided, and their boxes drawn."""

    leaves: Leaves
    scale: NDArray[np.float64]  # (d + k,), makes a width of eps count as much as one of a limit
    lead: int  # the row of the leading key, if there are keys
    slack: NDArray[np.float64]  # (d,), the most that rounding takes off any difference


@step
def is_leaf(forest: Forest, node: int) -> bool:
    return forest.nodes[np.uint64(node), SKIP] == node + 1


@step
def _fit_box(space: Space, boxes: NDArray, node: int, start: int, stop: int) -> None:
    for row in range(boxes.shape[2]):
        low, high = range_of(space.coordinates[row, start:stop])
        boxes[node, LOW, row], boxes[node, HIGH, row] = low, high


@step
def _row_to_cut(space: Space, cuts: Cuts, box: NDArray, tight: bool) -> int:
    """The widest, unless all of the box are neighbours. Then the leading key is preferred.

    A cluster that grows in order of rank has its front across that key. Every search meets the
    front, which should therefore cross few leaves.
    """
    for key in range(len(space.limits)):
        row = len(space.scale) + key
        tight &= box[HIGH, row] - box[LOW, row] <= space.limits[key]
    widest, most = 0, -1.0
    for row in range(len(cuts.scale)):
        width = (box[HIGH, row] - box[LOW, row]) * cuts.scale[row]
        if tight and row == cuts.lead:
            width *= _THINNESS
        if width > most:
            widest, most = row, width
    return widest


@step
def _move_to_front(values: NDArray, keys: NDArray, cut: float) -> np.int64:
    """Move the values whose keys are below `cut` to the front, without a branch, and count them."""
    front = np.uint64(0)
    for k in range(len(values)):
        below = keys[k] < cut
        values[k], values[front] = values[front], values[k]
        front += np.uint64(below)
    return np.int64(front)


@step
def _partition(space: Space, rank: NDArray, start: int, stop: int, along: int, cut: float) -> int:
    """Reorder points so that those below `cut` come first, and return where they end."""
    keys = space.coordinates[along, start:stop]
    _move_to_front(rank[start:stop], keys, cut)
    for row in range(len(space.coordinates)):
        if row != along:
            _move_to_front(space.coordinates[row, start:stop], keys, cut)
    return start + _move_to_front(keys, keys, cut)


@step
def _plant(
    space: Space, rank: NDArray, forest: Forest, cuts: Cuts, root: int, path: NDArray
) -> int:
    """Split `root`, whose range is set, at midpoints. Return the first node left unused."""
    nodes = forest.nodes
    node, depth = root, 0
    start, stop = nodes[root, START], nodes[root, STOP]
    while True:
        nodes[node, START], nodes[node, STOP] = start, stop
        _fit_box(space, forest.boxes, node, start, stop)
        forest.tight[node] = tight = is_tight(space, forest.boxes, node)
        if tight and forest.clique_of[start] == NO_NODE:
            forest.clique_of[start:stop] = node
        path[depth] = node
        node += 1
        if stop - start > (cuts.leaves.tight if tight else cuts.leaves.loose):
            middle = start
            if depth < _MAX_DEPTH - 32:  # beyond that, halving by count bounds the depth
                box = forest.boxes[node - 1]
                along = _row_to_cut(space, cuts, box, tight)
                cut = box[LOW, along] / 2 + box[HIGH, along] / 2
                middle = _partition(space, rank, start, stop, along, cut)
            stop = middle if start < middle < stop else (start + stop) // 2
            depth += 1
            continue
        while nodes[path[depth], STOP] == stop:  # this leaf closes these subtrees
            nodes[path[depth], SKIP] = node
            depth -= 1
            if depth < 0:
                return node
        start, stop = stop, nodes[path[depth], STOP]
        depth += 1


@step
def _widen(space: Space, boxes: NDArray, slack: NDArray) -> None:
    """Leave room in the features for their slack, and for the rounding of this step too."""
    for dim in range(len(slack) - space.features, len(slack)):
        for box in boxes:
            box[LOW, dim] -= 2 * slack[dim] + abs(box[LOW, dim]) * 2.0**-51
            box[HIGH, dim] += 2 * slack[dim] + abs(box[HIGH, dim]) * 2.0**-51


@kernel
def _plant_cells(
    space: Space,
    rank: NDArray,
    grid: CellTable,
    forest: Forest,
    cuts: Cuts,
    path: NDArray,
    first: int,
    last: int,
) -> None:
    """Plant trees in the cells that start in [first, last)."""
    node = 2 * first  # k points need fewer than 2k nodes, so threads never meet
    for cell in range(grid.cell_of[first], grid.cell_of[last - 1] + 1):
        start, stop = grid.cell_start[cell], grid.cell_start[cell + 1]
        if start < first:
            node = 2 * stop
        elif stop - start <= cuts.leaves.loose:
            forest.root[cell] = NO_NODE
        else:
            forest.root[cell] = node
            forest.nodes[node, START], forest.nodes[node, STOP] = start, stop
            node = _plant(space, rank, forest, cuts, node, path)
            _widen(space, forest.boxes[forest.root[cell] : node], cuts.slack)


def bare_forest(cells: int, count: int, dims: int) -> Forest:
    """Room for any forest over `count` points."""
    return Forest(
        np.full(cells, NO_NODE, np.int32),
        np.full(count + LANES, NO_NODE, np.int32)[:count],
        room((2 * count, 3), np.int32),
        room((2 * count, 2, dims), np.float64),
        room(2 * count, np.bool_),
    )


def plant(space: Space, rank: NDArray, grid: CellTable, cuts: Cuts, threads: int) -> Forest:
    """Build the trees, which reorders `space` and `rank` within each cell."""
    forest = bare_forest(len(grid.cell_runs), len(rank), len(cuts.scale))

    def plant_cells(first: int, last: int) -> None:
        path = np.empty(_MAX_DEPTH, np.int64)
        _plant_cells(space, rank, grid, forest, cuts, path, first, last)

    in_chunks(plant_cells, len(rank), threads)
    return forest
