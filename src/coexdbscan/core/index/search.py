"""Finding the neighbours of one point among a set of points."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.compile.intrinsics import LANES, lowest_bit
from coexdbscan.core.compile.jit import room, step
from coexdbscan.core.constraints.rules import Rules, pairs_holding
from coexdbscan.core.index.bits import Bits, first, members
from coexdbscan.core.index.forest import START, STOP
from coexdbscan.core.index.space import point_misses, within, within_limits
from coexdbscan.core.index.walk import Index, walks

ALL = 2**62


class Search(NamedTuple):
    point: int
    among: Bits
    pairs: Rules
    found: NDArray[np.int32]  # receives the neighbours
    enough: int
    stop: int


@step
def _may_hold(index: Index, search: Search, node: int) -> bool:
    nodes = index.forest.nodes
    start, stop = nodes[np.uint64(node), START], nodes[np.uint64(node), STOP]
    return first(search.among, start, stop) < stop and not point_misses(
        index.space, search.point, index.forest.boxes, node
    )


@step
def allowed(index: Index, pairs: Rules, point: int, start: int, close: int) -> int:
    """Those of the `close` lanes from `start` that the pair constraints leave to `point`."""
    if len(pairs.table) == 0 or close == 0:
        return close
    close &= within_limits(index.space, point, start)
    return pairs_holding(pairs, index.rank, point, start, close)


@step
def _collect(index: Index, search: Search, _: int, start: int, stop: int, total: int) -> int:
    while start < stop and total < search.enough:
        close = members(search.among, start, stop)
        if close:
            close &= within(index.space, search.point, start)
            close = allowed(index, search.pairs, search.point, start, close)
        while close and total < search.enough:
            search.found[np.uint64(total)] = start + lowest_bit(close)
            close &= close - 1
            total += 1
        start += LANES
    return total


_search_around = walks(_may_hold, _collect)


@step
def neighbours(
    index: Index, pairs: Rules, point: int, among: Bits, found: NDArray, enough: int
) -> int:
    """Put a point's neighbours in `found`, in no order, and count them. Stop at `enough`."""
    return _search_around(index, Search(point, among, pairs, found, enough, ALL))


def room_for_neighbours(index: Index) -> NDArray[np.int32]:
    """One thread's `found`, with room for lanes to overrun."""
    return room(len(index.rank) + LANES, np.int32)
