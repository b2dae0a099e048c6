"""The k nearest points of a k-d tree, for many queries whose coordinates are whole numbers.

`LANES` queries go down the tree together, so those that follow each other in space are quickest.
A point's key is 1 + its squared distance, cut to 21 bits, and then its row. Keys order as floats
do, so keeping the k lowest takes no branch.
"""

from typing import NamedTuple

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from coexdbscan.core.compile.intrinsics import (
    LANES,
    Lanes,
    add,
    at_most,
    larger,
    load_lanes,
    lowest_bit,
    multiply,
    repeat,
    smaller,
    store_lanes,
    subtract,
    tagged,
)
from coexdbscan.core.compile.jit import in_chunks, kernel, room, step
from coexdbscan.core.index.kdtree import ROOT, Tree

NOWHERE = -1
_NO_ROW = 2**32 - 1  # NOWHERE, once it is an int32


class Nearest(NamedTuple):
    """For each query, nearest first. Distances within a millionth may tie: the lowest row wins."""

    row: NDArray[np.int32]  # (n, k) in the tree's input, or NOWHERE
    squared: NDArray[np.float64]  # (n, k), or (n, 0) if not asked for


class _Packet(NamedTuple):
    queries: NDArray[np.float64]  # (d, LANES)
    keys: NDArray[np.float64]  # (k, LANES), the lowest so far
    stack: NDArray[np.uint32]


@step
def _address(array: NDArray, row: int) -> np.int64:
    return np.int64(array.ctypes.data) + row * 8 * LANES


@step
def _to_box(tree: Tree, packet: _Packet, index: int) -> Lanes:
    """The lowest key that a point in a node could have."""
    total = repeat(1.0)
    for axis in range(len(tree.axes)):
        query = load_lanes(_address(packet.queries, axis))
        low, high = repeat(tree.boxes[index, 0, axis]), repeat(tree.boxes[index, 1, axis])
        gap = subtract(larger(smaller(query, high), low), query)
        total = add(total, multiply(gap, gap))
    return tagged(total, 0)


@step
def _offer(tree: Tree, packet: _Packet, slot: int) -> None:
    total = repeat(1.0)
    for axis in range(len(tree.axes)):
        gap = subtract(repeat(tree.points[slot, axis]), load_lanes(_address(packet.queries, axis)))
        total = add(total, multiply(gap, gap))
    key = tagged(total, np.int64(tree.rows[slot]))
    for place in range(len(packet.keys)):
        held = load_lanes(_address(packet.keys, place))
        store_lanes(_address(packet.keys, place), smaller(key, held))
        key = larger(key, held)


@step
def _descend(tree: Tree, packet: _Packet) -> None:
    """Visit each node that may serve some query, the nearer child first."""
    worst = _address(packet.keys, len(packet.keys) - 1)
    packet.stack[0], waiting = ROOT, 1
    while waiting:
        waiting -= 1
        index = uint64(packet.stack[waiting])
        served = at_most(_to_box(tree, packet, index), load_lanes(worst))
        node = tree.nodes[index]
        if served and node.left:
            guide = packet.queries[node.axis, lowest_bit(served)]
            nearer = node.left + uint64(guide >= node.pivot)
            packet.stack[waiting], packet.stack[waiting + 1] = nearer ^ uint64(1), nearer
            waiting += 2
        elif served:
            for slot in range(uint64(node.start), uint64(node.stop)):
                _offer(tree, packet, slot)


@kernel
def _search(
    tree: Tree,
    queries: NDArray,
    limit: float,
    packet: _Packet,
    found: Nearest,
    start: int,
    stop: int,
) -> None:
    for first in range(start, stop, LANES):
        count = min(LANES, stop - first)
        for lane in range(LANES):
            for axis in range(len(tree.axes)):
                packet.queries[axis, lane] = queries[uint64(first + min(lane, count - 1)), axis]
        for place in range(len(packet.keys)):
            store_lanes(_address(packet.keys, place), tagged(repeat(1 + limit), _NO_ROW))
        _descend(tree, packet)
        for lane in range(count):
            query = uint64(first + lane)
            for place in range(len(packet.keys)):
                found.row[query, place] = np.float64(packet.keys[place, lane]).view(np.int64)
            for place in range(found.squared.shape[1]):
                found.squared[query, place] = packet.keys[place, lane] - 1


def k_nearest(
    tree: Tree, queries: NDArray, k: int, within: float, threads: int = 1, distances: bool = True
) -> Nearest:
    """The k nearest points that are at most `within` from each of the queries, shape (n, d)."""
    count, dims = queries.shape
    found = Nearest(np.empty((count, k), np.int32), np.empty((count, k * distances)))

    def search(start: int, stop: int) -> None:
        stack = room(len(tree.nodes), np.uint32)
        packet = _Packet(np.empty((dims, LANES)), np.empty((k, LANES)), stack)
        _search(tree, queries, within * within, packet, found, start, stop)

    in_chunks(search, count, threads)
    return found
