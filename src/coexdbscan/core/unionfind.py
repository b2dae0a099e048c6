"""A union-find in one int32 array, which threads may share.

A parent is never above its child, so each set's root is its lowest member, whatever the order
of the unions.
"""

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.compile.intrinsics import compare_and_swap
from coexdbscan.core.compile.jit import kernel, step


@step
def find(parent: NDArray, item: int) -> int:
    above = parent[np.uint64(item)]
    while parent[np.uint64(above)] != above:
        grandparent = parent[np.uint64(above)]
        parent[np.uint64(item)] = grandparent
        item, above = above, grandparent
    return above


@step
def union(parent: NDArray, a: int, b: int) -> int:
    """Join two sets and return the root."""
    while True:
        a, b = find(parent, a), find(parent, b)
        low, high = min(a, b), max(a, b)
        if low == high or compare_and_swap(np.int64(parent.ctypes.data) + 4 * high, high, low):
            return low


@kernel
def _join(parent: NDArray, links: NDArray) -> None:
    for link in range(len(links)):
        union(parent, links[link, 0], links[link, 1])
    for item in range(len(parent)):
        parent[item] = parent[parent[item]]


def lowest_of_sets(count: int, links: NDArray[np.int64]) -> NDArray[np.int32]:
    """The lowest item that `links`, shape (m, 2), connect each of `count` items to."""
    parent = np.arange(count, dtype=np.int32)
    _join(parent, links)
    return parent


def lowest_linked(links: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The sorted ids in `links`, shape (m, 2), and the lowest id that each is connected to."""
    ids, positions = np.unique(links, return_inverse=True)
    return ids, ids[lowest_of_sets(len(ids), positions.reshape(-1, 2))]


def links_through(rows: NDArray, ids: NDArray) -> NDArray[np.int64]:
    """Links, shape (m, 2), that connect all the ids that are given with any one row."""
    order = np.argsort(rows)
    rows, ids = rows[order], ids[order]
    return np.column_stack([ids[:-1], ids[1:]])[(rows[:-1] == rows[1:]) & (ids[:-1] != ids[1:])]
