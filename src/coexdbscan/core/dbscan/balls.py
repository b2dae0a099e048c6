"""Summarising each point's ball, all the points within eps of it, for constraints that measure it.

A large ball is whole nodes of the trees, whose sums are remembered, and the points on its rim. The
trees differ from tile to tile, yet no bit of a summary may. So its terms are rounded to integers,
which add up exactly, in a **frame**: an origin and a scale for each dimension, which follow from
the ball's own extremes so coarsely that nearby balls share them.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.compile.intrinsics import LANES
from coexdbscan.core.compile.jit import in_chunks, kernel, room, step
from coexdbscan.core.compile.lanes import list_lanes
from coexdbscan.core.constraints.rules import COLUMN, WIDTH, Rules, address, run
from coexdbscan.core.index.bits import lanes_of
from coexdbscan.core.index.forest import NO_NODE, SKIP, START, STOP
from coexdbscan.core.index.search import ALL, room_for_neighbours
from coexdbscan.core.index.space import HIGH, LOW, coincide, point_covers, point_misses, within
from coexdbscan.core.index.walk import Index, walks
from coexdbscan.core.summary import set_comoment, set_mean, summarise, summary_size
from coexdbscan.errors import TooLargeError

MOST_TERMS = 2 * 10**11  # points on rims, and nodes, over all balls: about an hour of one core
_PROBES = 200  # balls from which that number is estimated
_LARGE = 1024  # points; a ball with no more is summarised point by point
_HUGE = 1e150  # and so is one with a value beyond this, whose square could overflow
_BITS = 30  # of a value in its frame, before the point. So a product fits in 64.
_ORIGIN, _SCALE = range(2)


class _Ball(NamedTuple):
    point: int
    rim: NDArray[np.int32]  # receives the points that are not in a whole node
    whole: NDArray[np.int32]  # receives the number of whole nodes, and then those
    enough: int
    stop: int


class _Sums(NamedTuple):
    """One thread's means of summing. A sum is two integers, of its terms' high and low halves."""

    values: NDArray[np.float64]  # (n, w)
    first_key: int  # where the boxes hold the ranges of `values`
    frame: NDArray[np.float64]  # (2, w)
    frame_bits: NDArray[np.int64]  # (2w,), the same memory
    total: NDArray[np.int64]  # the w sums of values, and then those of products
    work: NDArray[np.float64]  # (w + 1, n + w + LANES)
    members: NDArray[np.int32]  # room for a node's points
    shift: NDArray[np.int64]  # (cells,), added to a cell's nodes to number all without gaps
    known_for: NDArray[np.int64]  # (slots, 1 + 2w): a node plus 1, and the bits of a frame
    known: NDArray[np.int64]  # (slots, len(total)): that node's sums in that frame


@step
def _is_on_rim(index: Index, ball: _Ball, node: int) -> bool:
    """Whether a node lies partly in the ball. One that lies wholly in it is noted."""
    if point_misses(index.space, ball.point, index.forest.boxes, node):
        return False
    if not point_covers(index.space, ball.point, index.forest.boxes, node):
        return True
    ball.whole[0] += 1
    ball.whole[ball.whole[0]] = node
    return False


@step
def _add_to_rim(index: Index, ball: _Ball, _: int, start: int, stop: int, total: int) -> int:
    while start < stop:
        close = within(index.space, ball.point, start) & lanes_of(start, stop)
        total = list_lanes(close, start, ball.rim, total)
        start += LANES
    return total


_walk_ball = walks(_is_on_rim, _add_to_rim)


@step
def _find_ball(index: Index, point: int, rim: NDArray, whole: NDArray) -> tuple[int, int]:
    """Fill `rim` and `whole`, and count the points on the rim and the whole nodes."""
    whole[0] = 0
    on_rim = _walk_ball(index, _Ball(point, rim, whole, ALL, ALL))
    return on_rim, whole[0]


@step
def _list_members(index: Index, node: int, points: NDArray, count: int) -> int:
    """Append a node's points to the first `count` of `points`, and return the new count."""
    for point in range(index.forest.nodes[node, START], index.forest.nodes[node, STOP]):
        points[np.uint64(count)] = point
        count += 1
    return count


@step
def _choose_frame(index: Index, sums: _Sums, rim: NDArray, nodes: NDArray) -> bool:
    """Set the frame of a ball, and say whether it has one."""
    for i in range(sums.values.shape[1]):
        low, high, ordinary = np.inf, -np.inf, True
        for point in rim:
            value = sums.values[np.uint64(point), i]
            low, high = min(low, value), max(high, value)
            ordinary &= value == value
        for node in nodes:
            low = min(low, index.forest.boxes[node, LOW, sums.first_key + i])
            high = max(high, index.forest.boxes[node, HIGH, sums.first_key + i])
        if not (ordinary and low > -_HUGE and high < _HUGE):
            return False
        unit = math.ldexp(1.0, math.frexp(max(high - low, 1 / _HUGE))[1])
        origin = np.rint((low + high) / 2 / unit) * unit if high > low else low
        sums.frame[_ORIGIN, i] = origin + 0.0  # never -0.0
        sums.frame[_SCALE, i] = 2.0**_BITS / unit
    return True


@step
def _add_products(a: NDArray, b: NDArray, total: NDArray, at: int) -> None:
    high = low = np.int64(0)
    for k in range(len(a)):
        term = np.int64(a[k] * b[k])
        high += term >> 32
        low += term & 0xFFFFFFFF
    total[2 * at] += high
    total[2 * at + 1] += low


@step
def _product_at(width: int, i: int, j: int) -> int:
    """Where the sum of products of dimensions i and j is, for j <= i."""
    return width + i * (i + 1) // 2 + j


@step
def _add_points(sums: _Sums, points: NDArray, total: NDArray) -> None:
    width, count, work = sums.values.shape[1], len(points), sums.work
    for k in range(count):
        work[width, k] = 2.0**_BITS  # a value's own sum is that of its products with one unit
    for i in range(width):
        origin, scale = sums.frame[_ORIGIN, i], sums.frame[_SCALE, i]
        for k in range(count):
            work[i, k] = (sums.values[np.uint64(points[k]), i] - origin) * scale
        _add_products(work[i, :count], work[width, :count], total, i)
        for j in range(i + 1):
            _add_products(work[i, :count], work[j, :count], total, _product_at(width, i, j))


@step
def _add_node(index: Index, sums: _Sums, node: int, first_slot: int) -> None:
    """Add a node's sums, which are worked out only if its slot does not hold them."""
    number = node + sums.shift[index.grid.cell_of[index.forest.nodes[node, START]]]
    slot = (first_slot + number) % len(sums.known)
    known_for, known = sums.known_for[slot], sums.known[slot]
    is_known = known_for[0] == node + 1
    known_for[0] = node + 1
    for k in range(len(sums.frame_bits)):
        is_known &= known_for[1 + k] == sums.frame_bits[k]
        known_for[1 + k] = sums.frame_bits[k]
    if not is_known:
        for k in range(len(known)):
            known[k] = 0
        count = _list_members(index, node, sums.members, 0)
        _add_points(sums, sums.members[:count], known)
    for k in range(len(known)):
        sums.total[k] += known[k]


@step
def _sum_at(total: NDArray, at: int) -> float:
    return total[2 * at] * 2.0**32 + total[2 * at + 1]


@step
def _summarise_in_frame(
    index: Index, sums: _Sums, rim: NDArray, nodes: NDArray, count: int, state: NDArray
) -> None:
    width, total, frame = sums.values.shape[1], sums.total, sums.frame
    for k in range(len(total)):
        total[k] = 0
    _add_points(sums, rim, total)
    mixed = 0
    for bits in sums.frame_bits:  # frames that take turns should not evict each other's sums
        mixed = (mixed * 1_000_003 + bits % 2_147_483_647) % 2_147_483_647
    for node in nodes:
        _add_node(index, sums, node, mixed)

    state[0] = count
    for i in range(width):
        mean = _sum_at(total, i) / 2.0**_BITS / count
        set_mean(state, width, i, frame[_ORIGIN, i], mean / frame[_SCALE, i])
        for j in range(i + 1):
            centred = _sum_at(total, _product_at(width, i, j))
            centred -= mean * _sum_at(total, j) / 2.0**_BITS
            set_comoment(state, width, i, j, centred / frame[_SCALE, i] / frame[_SCALE, j])


@kernel
def _measure_balls(
    index: Index,
    pairs: Rules,
    rule: int,
    function: int,
    sums: _Sums,
    state: NDArray,
    rim: NDArray,
    whole: NDArray,
    start: int,
    stop: int,
) -> None:
    column, width = pairs.table[rule, COLUMN], pairs.table[rule, WIDTH]
    for point in range(start, stop):
        if point == start or not coincide(index.space, point, point - 1):
            on_rim, whole_nodes = _find_ball(index, point, rim, whole)
            nodes, count = whole[1 : 1 + whole_nodes], on_rim
            for node in nodes:
                count += index.forest.nodes[node, STOP] - index.forest.nodes[node, START]
            if count > _LARGE and _choose_frame(index, sums, rim[:on_rim], nodes):
                _summarise_in_frame(index, sums, rim[:on_rim], nodes, count, state)
            else:
                for node in nodes:
                    on_rim = _list_members(index, node, rim, on_rim)
                summarise(state, sums.values, rim[:count], sums.work)
        pairs.values[point, column : column + width] = np.float64(0)
        out = address(pairs.values, point) + 8 * column
        run(pairs, rule, function, address(state, 0), out, 0, 0)


@kernel
def _count_terms(index: Index, points: NDArray, rim: NDArray, whole: NDArray) -> int:
    terms = 0
    for point in points:
        if not coincide(index.space, point, point - 1):
            on_rim, whole_nodes = _find_ball(index, point, rim, whole)
            terms += on_rim + whole_nodes
    return terms


def terms_per_ball(index: Index) -> float:
    """An estimate of how many points and nodes a summary adds up, for two points or more."""
    probes = np.linspace(1, len(index.rank) - 1, _PROBES).astype(np.int64)
    rim, whole = room_for_neighbours(index), room_for_neighbours(index)
    return _count_terms(index, probes, rim, whole) / _PROBES


def require_time(index: Index, name: str) -> None:
    """Raise TooLargeError if measuring every ball for the constraint `name` would take hours."""
    count = len(index.rank)
    if count**2 <= MOST_TERMS:
        return
    terms = terms_per_ball(index)
    if count * terms > MOST_TERMS:
        raise TooLargeError(
            f"{name} would take hours: it measures all that lies within eps of each of {count:,} "
            f"points, and they are so crowded that each needs a sum of about {terms:,.0f} terms. "
            f"The limit is {MOST_TERMS:,} in all. Use a smaller eps, a shorter window, or fewer "
            "points."
        )


def measure_balls(index: Index, pairs: Rules, rule: int, function: int, threads: int) -> None:
    """Replace a pair rule's columns by what `function` makes of each point's ball of them.

    The index has all the pair values as its keys, without limits.
    """
    column, width = pairs.table[rule, [COLUMN, WIDTH]].tolist()
    values = pairs.values[:, column : column + width].copy()
    roots = index.forest.root
    sizes = np.zeros(len(roots), np.int64)
    planted = roots != NO_NODE
    sizes[planted] = index.forest.nodes[roots[planted], SKIP] - roots[planted]
    shift = np.cumsum(sizes) - sizes - roots
    slots, halves = 2 * int(sizes.sum()) + 1021, width * (width + 3)

    def measure(start: int, stop: int) -> None:
        frame = np.empty((2, width))
        sums = _Sums(
            values=values,
            first_key=len(index.space.scale) + column,
            frame=frame,
            frame_bits=frame.reshape(-1).view(np.int64),
            total=np.empty(halves, np.int64),
            work=room((width + 1, len(values) + width + LANES), np.float64),
            members=room_for_neighbours(index),
            shift=shift,
            known_for=room((slots, 1 + 2 * width), np.int64),
            known=room((slots, halves), np.int64),
        )
        state = np.zeros(summary_size(width))
        rim, whole = room_for_neighbours(index), room_for_neighbours(index)
        _measure_balls(index, pairs, rule, function, sums, state, rim, whole, start, stop)

    in_chunks(measure, len(values), threads)
