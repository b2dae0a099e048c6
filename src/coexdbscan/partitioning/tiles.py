"""Planning the tiles of a window. A plan depends on the positions and the job, and nothing else."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.partitioning.cells import CELL_DEGREES, GLOBE, Rectangle, cover

CountBelow = Callable[[NDArray[np.int64]], NDArray[np.int64]]
"""Says how many observations have a cell key below each of some keys."""

_WORTHWHILE = 0.9  # a split stands only if it takes the largest load below this share


class Plan(NamedTuple):
    """Disjoint rectangles that between them own every observation."""

    boxes: NDArray[np.float64]  # (tiles, 4): west, east, south, north
    loads: NDArray[np.int64]  # (tiles,): how many observations each reads, halo included


@dataclass
class _Node:
    box: Rectangle
    load: int = 0
    halves: list["_Node"] = field(default_factory=list)

    def leaves(self, keep_all: bool) -> list["_Node"]:
        below = [leaf for half in self.halves if half.load for leaf in half.leaves(keep_all)]
        if not self.halves:
            return [self]
        largest = max((leaf.load for leaf in below), default=0)
        return below if keep_all or largest < _WORTHWHILE * self.load else [self]


def _counts(covers: list[NDArray], count_below: CountBelow) -> list[int]:
    below = count_below(np.concatenate(covers).ravel()).reshape(-1, 2)
    starts = np.cumsum([0, *map(len, covers[:-1])])
    return np.add.reduceat(below[:, 1] - below[:, 0], starts).tolist()


def loads_of(boxes: NDArray[np.float64], halo: float, count_below: CountBelow) -> NDArray[np.int64]:
    """How many observations each of some tiles reads, halo included."""
    return np.array(_counts([cover(Rectangle(*box), halo) for box in boxes.tolist()], count_below))


def _halve(box: Rectangle, smallest: float) -> list[Rectangle]:
    """Cut the longer side, as measured on the ground, unless it is no longer than `smallest`."""
    width = (box.east - box.west) * math.cos(math.radians(max(box.south, -box.north, 0)))
    height = box.north - box.south
    if max(width, height) <= smallest:
        return []
    if width >= height:
        return _cut(box, "east", "west", (box.west + box.east) / 2)
    return _cut(box, "north", "south", (box.south + box.north) / 2)


def _halve_on_grid(box: Rectangle, size: float) -> list[Rectangle]:
    """Cut along a line of the grid that starts at (-180, -90), if any crosses the box."""
    columns = math.ceil((box.east - box.west) / size - 1e-6)
    rows = math.ceil((box.north - box.south) / size - 1e-6)
    if max(columns, rows) <= 1:
        return []
    if columns >= rows:
        line = round((box.west + 180) / size) + columns // 2
        return _cut(box, "east", "west", line * size - 180)
    return _cut(box, "north", "south", (round((box.south + 90) / size) + rows // 2) * size - 90)


def _cut(box: Rectangle, upper: str, lower: str, at: float) -> list[Rectangle]:
    return [box._replace(**{upper: at}), box._replace(**{lower: at})]


def plan_tiles(count_below: CountBelow, halo: float, max_points: int, size: float | None) -> Plan:
    """Halve the globe until each tile reads at most `max_points`, or to a grid of `size` degrees.

    Halving stops early where it no longer helps: at tiles about as narrow as their halo, and
    around spots too small to divide. Empty tiles are left out.
    """
    root = _Node(GLOBE)
    level = [root]
    while level:
        covers = [cover(node.box, width) for node in level for width in (0, halo)]
        counts = _counts(covers, count_below)
        for node, inside, load in zip(level, counts[::2], counts[1::2], strict=True):
            node.load = load if inside else 0
            if size and node.load:
                node.halves = [_Node(box) for box in _halve_on_grid(node.box, size)]
            elif node.load > max_points:
                smallest = 2 * max(halo, CELL_DEGREES)
                node.halves = [_Node(box) for box in _halve(node.box, smallest)]
        level = [half for node in level for half in node.halves]
    tiles = root.leaves(keep_all=size is not None)
    return Plan(np.array([tile.box for tile in tiles]), np.array([tile.load for tile in tiles]))
