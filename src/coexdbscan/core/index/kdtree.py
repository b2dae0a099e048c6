"""A k-d tree that finds the nearest point not yet removed.

A search starts in the leaf that holds the query and climbs only until its best ball fits in a
cell, and emptied branches are never entered. So a short step costs the same however many points
are gone (Bentley's semidynamic tree). Distances are squared, and ties go to the lowest row.

Indices are unsigned, which spares Numba a test for negative ones at every access.
"""

from collections.abc import Sized
from typing import NamedTuple

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from coexdbscan.core.compile.intrinsics import lowest_bit
from coexdbscan.core.compile.jit import kernel, step

ROOT = 1  # Node 0 is unused, so that siblings differ in their last bit.
_LEAF_SIZE = 48  # Under 64: one word says which of a leaf's points remain.
_PROBES = 9  # Points that choose each split.
_LOW, _HIGH = 0, 1
_FARTHEST = np.finfo(np.float64).max  # Beyond every point, yet nearer than an empty box.
_NODE = np.dtype(
    [
        ("live", "u8"),  # In a leaf, bit i is set while slot start + i remains.
        ("pivot", "f8"),  # The left child's points are below this on `axis`, and no others.
        ("axis", "u4"),
        ("parent", "u4"),
        ("left", "u4"),  # 0 in a leaf. The right child is the next node.
        ("start", "u4"),
        ("stop", "u4"),
        ("pile", "?"),  # A leaf of any number of equal points. Only its first is ever live.
    ],
    align=True,
)


class Tree(NamedTuple):
    """Points in *slots*, ordered by leaf and then by row. Removal moves none of them."""

    points: NDArray[np.float64]  # (n, d)
    rows: NDArray[np.uint32]  # (n,) the input row in each slot
    nodes: NDArray
    cells: NDArray[np.float64]  # (nodes, 2, d) the space that belongs to a node
    boxes: NDArray[np.float64]  # (nodes, 2, d) bounds on what remains; inside out when empty
    stack: NDArray[np.uint32]
    axes: Sized  # Of length d. As a tuple it makes d a constant, and loops over it unroll.


def build_tree(points: NDArray[np.float64], leaf_size: int = _LEAF_SIZE) -> Tree:
    """Index a copy of `points`, shape (n, d) with n >= 1, in expected O(n log n) time."""
    count, dims = points.shape
    capacity = 5 * count // leaf_size + 16
    while True:
        tree = Tree(
            points=np.array(points, dtype=np.float64, order="C"),
            rows=np.arange(count, dtype=np.uint32),
            nodes=np.zeros(capacity, _NODE),
            cells=np.empty((capacity, 2, dims)),
            boxes=np.empty((capacity, 2, dims)),
            stack=np.empty(capacity, np.uint32),
            axes=(0,) * dims if dims in (2, 3, 4) else np.empty(dims),
        )
        if _build(
            tree, leaf_size, np.empty_like(tree.points), np.empty_like(tree.rows), np.empty(_PROBES)
        ):
            return tree
        capacity *= 2  # Rare: it takes many splits that shed only a few points.


@kernel
def _build(
    tree: Tree, leaf_size: int, spare_points: NDArray, spare_rows: NDArray, probes: NDArray
) -> bool:
    """Split nodes depth first, then bound them from the leaves up. False if nodes run out."""
    nodes = tree.nodes
    nodes[ROOT].stop = len(tree.rows)
    for axis in range(len(tree.axes)):
        tree.cells[ROOT, _LOW, axis], tree.cells[ROOT, _HIGH, axis] = -np.inf, np.inf
    tree.stack[0], waiting, used = ROOT, 1, ROOT + 1
    while waiting:
        waiting -= 1
        index = tree.stack[waiting]
        node = nodes[index]
        if node.stop - node.start <= leaf_size:
            node.live = (1 << (node.stop - node.start)) - 1
            _bound_points(tree, index)
        elif not (_choose_median(tree, index, probes) or _choose_repeated(tree, index)):
            node.live, node.pile = 1, True
        elif used + 2 > len(nodes):
            return False
        else:
            _add_children(tree, index, used, _partition(tree, index, spare_points, spare_rows))
            tree.stack[waiting], tree.stack[waiting + 1] = used + 1, used
            waiting, used = waiting + 2, used + 2
    for parent in range(used - 1, 0, -1):
        if nodes[parent].left:
            _bound_children(tree, parent)
    return True


@step
def _probe(node: np.record, number: int) -> int:
    """A slot in the `number`th stretch of a node, scattered so that no period in the rows fits."""
    size = uint64(node.stop - node.start)
    scatter = (uint64(node.start + number) + size) * uint64(0x9E3779B97F4A7C15) >> uint64(32)
    return node.start + (uint64(number) * size + (scatter * size >> uint64(32))) // uint64(_PROBES)


@step
def _choose_median(tree: Tree, index: int, probes: NDArray) -> bool:
    """Split at the median of a few points, on their widest axis. False if they are all equal."""
    node, widest = tree.nodes[index], 0.0
    for axis in range(len(tree.axes)):
        low, high = np.inf, -np.inf
        for number in range(_PROBES):
            value = tree.points[_probe(node, number), axis]
            low, high = min(low, value), max(high, value)
        if high - low > widest:
            node.axis, widest = axis, high - low
    if widest == 0:
        return False
    for number in range(_PROBES):
        value = tree.points[_probe(node, number), node.axis]
        for place in range(number):
            probes[place], value = min(probes[place], value), max(probes[place], value)
        probes[number] = value
    median = probes[_PROBES // 2]
    node.pivot = median if median > probes[0] else np.nextafter(median, np.inf)
    return True


@step
def _choose_repeated(tree: Tree, index: int) -> bool:
    """Split a node that is mostly one repeated point close to that point. False if it is all."""
    node = tree.nodes[index]
    _bound_points(tree, index)
    for axis in range(len(tree.axes)):
        low, high = tree.boxes[index, _LOW, axis], tree.boxes[index, _HIGH, axis]
        if low < high:
            repeated = tree.points[_probe(node, 0), axis]
            node.axis = axis
            node.pivot = repeated if repeated > low else np.nextafter(repeated, np.inf)
            return True
    return False


@step
def _partition(tree: Tree, index: int, spare_points: NDArray, spare_rows: NDArray) -> int:
    """Move the points below the pivot to the front, keeping row order, and return where they end.

    Each point is written to both sides, as a branch here would be mispredicted half the time.
    """
    node, points, rows = tree.nodes[index], tree.points, tree.rows
    split_axis, pivot = node.axis, node.pivot
    below, above = uint64(node.start), uint64(0)
    for slot in range(uint64(node.start), uint64(node.stop)):
        is_below = points[slot, split_axis] < pivot
        for axis in range(len(tree.axes)):
            points[below, axis] = spare_points[above, axis] = points[slot, axis]
        rows[below] = spare_rows[above] = rows[slot]
        below += uint64(is_below)
        above += uint64(not is_below)
    for spare in range(above):
        for axis in range(len(tree.axes)):
            points[below + spare, axis] = spare_points[spare, axis]
        rows[below + spare] = spare_rows[spare]
    return below


@step
def _add_children(tree: Tree, index: int, first: int, middle: int) -> None:
    node, left, right = tree.nodes[index], tree.nodes[first], tree.nodes[first + 1]
    node.left = first
    left.parent, left.start, left.stop = index, node.start, middle
    right.parent, right.start, right.stop = index, middle, node.stop
    for side in range(2):
        for axis in range(len(tree.axes)):
            wall = tree.cells[index, side, axis]
            tree.cells[first, side, axis] = tree.cells[first + 1, side, axis] = wall
    tree.cells[first, _HIGH, node.axis] = tree.cells[first + 1, _LOW, node.axis] = node.pivot


@step
def _bound_points(tree: Tree, index: int) -> None:
    node = tree.nodes[index]
    for axis in range(len(tree.axes)):
        low, high = np.inf, -np.inf
        for slot in range(uint64(node.start), uint64(node.stop)):
            low, high = min(low, tree.points[slot, axis]), max(high, tree.points[slot, axis])
        tree.boxes[index, _LOW, axis], tree.boxes[index, _HIGH, axis] = low, high


@step
def _bound_children(tree: Tree, index: int) -> bool:
    """Fit a node's box to those of its children, and say whether it changed."""
    boxes, left, changed = tree.boxes, tree.nodes[index].left, False
    right = left + uint64(1)
    for axis in range(len(tree.axes)):
        low = min(boxes[left, _LOW, axis], boxes[right, _LOW, axis])
        high = max(boxes[left, _HIGH, axis], boxes[right, _HIGH, axis])
        changed |= (low != boxes[index, _LOW, axis]) | (high != boxes[index, _HIGH, axis])
        boxes[index, _LOW, axis], boxes[index, _HIGH, axis] = low, high
    return changed


@step
def remove(tree: Tree, leaf: int, slot: int) -> None:
    """Remove a point that `nearest` found."""
    node = tree.nodes[leaf]
    if node.pile and slot + uint64(1) < node.stop:
        node.start += 1
        return
    node.live ^= uint64(1) << uint64(slot - node.start)
    if node.live == 0:
        for axis in range(len(tree.axes)):
            tree.boxes[leaf, _LOW, axis], tree.boxes[leaf, _HIGH, axis] = np.inf, -np.inf
        above = node.parent
        while above and _bound_children(tree, above):
            above = tree.nodes[above].parent


@step
def nearest(tree: Tree, query: NDArray, home: int) -> tuple[float, np.uint64, np.uint64]:
    """The squared distance, slot and leaf of the nearest remaining point. One must remain.

    `home` is any node whose cell holds `query`: ROOT will do, and a leaf is fastest.
    """
    best, best_slot, best_leaf = _FARTHEST, uint64(0), uint64(0)
    searched = index = uint64(home)
    waiting = uint64(0)
    while True:
        node = tree.nodes[index]
        if to_box(tree, query, index) <= best:
            if node.left:
                index = node.left + uint64(query[node.axis] >= node.pivot)
                tree.stack[waiting] = index ^ uint64(1)
                waiting += uint64(1)
                continue
            distance, slot = _nearest_in_leaf(tree, query, node)
            if distance < best or (distance == best and tree.rows[slot] < tree.rows[best_slot]):
                best, best_slot, best_leaf = distance, slot, index
        if waiting:
            waiting -= uint64(1)
            index = uint64(tree.stack[waiting])
        elif to_wall(tree, query, searched) ** 2 > best:
            return best, best_slot, best_leaf
        else:
            index, searched = searched ^ uint64(1), uint64(tree.nodes[searched].parent)


@step
def _nearest_in_leaf(tree: Tree, query: NDArray, leaf: np.record) -> tuple[float, np.uint64]:
    best, best_slot, live = np.inf, uint64(0), leaf.live
    while live:
        slot = leaf.start + uint64(lowest_bit(live))
        live &= live - uint64(1)
        distance = (tree.points[slot, 0] - query[0]) ** 2
        for axis in range(1, len(tree.axes)):
            distance += (tree.points[slot, axis] - query[axis]) ** 2
        best_slot = slot if distance < best else best_slot
        best = distance if distance < best else best
    return best, best_slot


@step
def to_box(tree: Tree, query: NDArray, index: int) -> float:
    distance = 0.0
    for axis in range(len(tree.axes)):
        inside = max(
            min(query[axis], tree.boxes[index, _HIGH, axis]), tree.boxes[index, _LOW, axis]
        )
        distance += (inside - query[axis]) ** 2
    return distance


@step
def to_wall(tree: Tree, query: NDArray, index: int) -> float:
    """How far a point is inside a node's cell: negative outside it, and infinite for ROOT."""
    gap = np.inf
    for axis in range(len(tree.axes)):
        low, high = tree.cells[index, _LOW, axis], tree.cells[index, _HIGH, axis]
        gap = min(gap, min(query[axis] - low, high - query[axis]))
    return gap
