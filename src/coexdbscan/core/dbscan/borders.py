"""Without gates, a point that is not core takes the lowest label among its core neighbours."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.compile.intrinsics import LANES, lowest_bit
from coexdbscan.core.compile.jit import in_chunks, kernel, step
from coexdbscan.core.constraints.rules import Rules
from coexdbscan.core.dbscan.linking import NOISE
from coexdbscan.core.index.bits import Bits, first, lanes_of, members
from coexdbscan.core.index.forest import START, STOP
from coexdbscan.core.index.groups import group_end, unlike
from coexdbscan.core.index.search import ALL, allowed
from coexdbscan.core.index.space import near_box, within
from coexdbscan.core.index.walk import Index, walks


class _Borders(NamedTuple):
    """The points of a group that are not core."""

    point: int  # the group's first
    points: int  # as bits
    core: Bits
    pairs: Rules
    labels: NDArray[np.int32]  # with room after it for lanes to overrun
    enough: int
    stop: int


@step
def _may_border(index: Index, borders: _Borders, node: int) -> int:
    nodes = index.forest.nodes
    start, stop = nodes[np.uint64(node), START], nodes[np.uint64(node), STOP]
    if first(borders.core, start, stop) == stop:
        return 0
    return near_box(index.space, borders.point, borders.points, index.forest.boxes, node)


@step
def _lower_labels(
    index: Index, borders: _Borders, near: int, start: int, stop: int, total: int
) -> int:
    labels = borders.labels
    while start < stop:
        cores = members(borders.core, start, stop)
        waiting = borders.points & near if cores else 0
        while waiting:
            point = borders.point + lowest_bit(waiting)
            waiting &= waiting - 1
            close = cores & unlike(labels, start, labels[np.uint64(point)])
            if close:
                close &= within(index.space, point, start)
                close = allowed(index, borders.pairs, point, start, close)
            while close:
                label, own = labels[np.uint64(start + lowest_bit(close))], labels[np.uint64(point)]
                labels[np.uint64(point)] = label if own == NOISE else min(label, own)
                close &= unlike(labels, start, label)
        start += LANES
    return total


_label_around = walks(_may_border, _lower_labels)


@kernel
def _label_groups(
    index: Index, pairs: Rules, core: Bits, labels: NDArray, start: int, stop: int
) -> None:
    while start < stop:
        end = group_end(index, start, stop)
        points = lanes_of(start, end) & ~members(core, start, end)
        if points:
            _label_around(index, _Borders(start, points, core, pairs, labels, ALL, ALL))
        start = end


def label_borders(index: Index, pairs: Rules, core: Bits, labels: NDArray, threads: int) -> None:
    """Complete the `labels` of `link_core_points`."""
    in_chunks(lambda *ends: _label_groups(index, pairs, core, labels, *ends), len(labels), threads)
