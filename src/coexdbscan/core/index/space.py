"""Distances between points and boxes.

Distances stay in reduced form: squared for the Euclidean metric. Points and boxes use the same
operations in the same order, and rounding is monotonic, so a box's bound is never wrong by a bit.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.compile.intrinsics import (
    Lanes,
    absolute,
    add,
    at_most,
    larger,
    load_lanes,
    lowest_bit,
    multiply,
    repeat,
    subtract,
)
from coexdbscan.core.compile.jit import step

EUCLIDEAN, MANHATTAN, CHEBYSHEV = range(3)
LOW, HIGH = range(2)
FIRST, LAST, SPARE = range(3)


class Space(NamedTuple):
    """Points in index order, and what makes two of them close.

    The last s of the d dimensions are features, whose differences allow for rounding. The rows of
    `coordinates` are the dimensions, then k keys (see `limits`), then each feature's roundings.
    Boxes cover the dimensions and the keys, and in features have room for rounding to spare.
    """

    coordinates: NDArray[np.float64]  # (d + k + s, n + LANES), padded so that lanes may overrun
    scale: NDArray[np.float64]  # (d,), multiplies differences, and is 1 but for features
    metric: int
    reach: float  # eps, in reduced form
    plain_dims: int  # d if the metric is Euclidean and there is no feature, and otherwise 0
    features: int  # s
    limits: NDArray[np.float64]  # (k,)
    votes: NDArray[np.int64]  # as in `Keys`


@step
def _extend(space: Space, distance: float, dim: int, difference: float) -> float:
    """A reduced distance, extended by a non-negative difference in one more dimension."""
    difference *= space.scale[dim]
    if space.metric == EUCLIDEAN:
        return distance + difference * difference
    if space.metric == MANHATTAN:
        return distance + difference
    return max(distance, difference)


@step
def _row(space: Space, row: int, start: int) -> np.int64:
    """The address of a row's lanes."""
    return np.int64(space.coordinates.ctypes.data) + row * space.coordinates.strides[0] + 8 * start


@step
def _differences(space: Space, row: int, point: int, start: int) -> Lanes:
    """Those between lanes of points and one point, in one row."""
    own = repeat(space.coordinates[row, np.uint64(point)])
    return subtract(load_lanes(_row(space, row, start)), own)


@step
def _gaps(space: Space, row: int, point: int, start: int) -> Lanes:
    return absolute(_differences(space, row, point, start))


@step
def _extend_lanes(space: Space, distance: Lanes, size: Lanes) -> Lanes:
    """As `_extend`, for differences that are already scaled."""
    if space.metric == EUCLIDEAN:
        return add(distance, multiply(size, size))
    return add(distance, size) if space.metric == MANHATTAN else larger(distance, size)


@step
def within_limits(space: Space, point: int, start: int) -> int:
    """Which of the `LANES` points from `start` the keys do not plainly rule out, as bits."""
    close = -1
    for vote in range(len(space.votes)):
        every, some = -1, 0
        for key in range(space.votes[vote, FIRST], space.votes[vote, LAST]):
            gaps = _gaps(space, len(space.scale) + key, point, start)
            allowed = at_most(gaps, repeat(space.limits[key]))
            every &= allowed
            some |= allowed
        close &= some if space.votes[vote, SPARE] else every
    return close


@step
def within(space: Space, point: int, start: int) -> int:
    """Which of the `LANES` points from `start` are within eps of `point`, as bits."""
    if space.plain_dims == 3:  # with constant arguments, the compiler unrolls the loop
        return _within(space, point, start, 3, True)
    if space.plain_dims == 2:
        return _within(space, point, start, 2, True)
    if space.plain_dims:
        return _within(space, point, start, space.plain_dims, True)
    return _within(space, point, start, len(space.scale), False)


@step
def _within(space: Space, point: int, start: int, dims: int, plain: bool) -> int:
    distance = repeat(-0.0)  # adding to this zero costs no instruction
    spatial = dims if plain else dims - space.features
    for dim in range(spatial):  # whose scale is 1
        if plain or space.metric == EUCLIDEAN:
            difference = _differences(space, dim, point, start)
            distance = add(distance, multiply(difference, difference))
        else:
            distance = _extend_lanes(space, distance, _gaps(space, dim, point, start))
        if dim >= 7 and dim % 4 == 3 and not at_most(distance, repeat(space.reach)):
            return 0  # in many dimensions, the rest are rarely needed
    for dim in range(spatial, dims):
        row = len(space.coordinates) - dims + dim
        own = repeat(space.coordinates[row, np.uint64(point)])
        allowed = add(load_lanes(_row(space, row, start)), own)
        size = larger(subtract(_gaps(space, dim, point, start), allowed), repeat(0.0))
        distance = _extend_lanes(space, distance, multiply(size, repeat(space.scale[dim])))
    return at_most(distance, repeat(space.reach))


@step
def positions_from(space: Space, start: int) -> tuple[Lanes, Lanes, Lanes]:
    """The lanes of x, y and z, where `plain_dims` is 2 or 3. With 2, z means nothing."""
    x, y = load_lanes(_row(space, 0, start)), load_lanes(_row(space, 1, start))
    return x, y, load_lanes(_row(space, space.plain_dims - 1, start))


@step
def within_positions(space: Space, point: int, positions: tuple[Lanes, Lanes, Lanes]) -> int:
    """As `within`, on lanes that stay in registers while many points are compared with them."""
    distance = repeat(-0.0)
    for dim in range(3):
        if dim < 2 or space.plain_dims == 3:
            difference = subtract(positions[dim], repeat(space.coordinates[dim, np.uint64(point)]))
            distance = add(distance, multiply(difference, difference))
    return at_most(distance, repeat(space.reach))


@step
def coincide(space: Space, point: int, other: int) -> bool:
    """Whether two points have coordinates, and the same ones."""
    for dim in range(len(space.scale)):
        if space.coordinates[dim, point] != space.coordinates[dim, other]:
            return False
    return len(space.scale) > 0


@step
def _gap_to(space: Space, point: int, boxes: NDArray, box: int, row: int) -> float:
    """How far a point lies outside a box in one row. It is negative inside."""
    value, at = space.coordinates[row, np.uint64(point)], np.uint64(box)
    return max(boxes[at, LOW, row] - value, value - boxes[at, HIGH, row])


@step
def _keys_miss(space: Space, point: int, boxes: NDArray, box: int) -> bool:
    for vote in range(len(space.votes)):
        missed = 0
        for key in range(space.votes[vote, FIRST], space.votes[vote, LAST]):
            missed += _gap_to(space, point, boxes, box, len(space.scale) + key) > space.limits[key]
            if missed > space.votes[vote, SPARE]:
                return True
    return False


@step
def point_misses(space: Space, point: int, boxes: NDArray, box: int) -> bool:
    """Whether eps or the keys rule out all of a box. `boxes` has shape (m, 2, d + k)."""
    if _keys_miss(space, point, boxes, box):
        return True
    distance = 0.0
    for dim in range(len(space.scale)):
        gap = _gap_to(space, point, boxes, box, dim)
        distance = _extend(space, distance, dim, max(gap, 0.0))
    return distance > space.reach


@step
def point_covers(space: Space, point: int, boxes: NDArray, box: int) -> bool:
    """Whether all of a box is surely within eps of a point."""
    distance = 0.0
    at = np.uint64(box)
    for dim in range(len(space.scale)):
        value = space.coordinates[dim, np.uint64(point)]
        farthest = max(value - boxes[at, LOW, dim], boxes[at, HIGH, dim] - value)
        distance = _extend(space, distance, dim, farthest)
    return distance <= space.reach


@step
def near_box(space: Space, start: int, points: int, boxes: NDArray, box: int) -> int:
    """Those of `points`, which are bits for the `LANES` from `start`, that do not miss a box."""
    distance, at = repeat(0.0), np.uint64(box)
    for dim in range(len(space.scale)):
        values = load_lanes(_row(space, dim, start))
        below = subtract(repeat(boxes[at, LOW, dim]), values)
        above = subtract(values, repeat(boxes[at, HIGH, dim]))
        gaps = larger(larger(below, above), repeat(0.0))
        distance = _extend_lanes(space, distance, multiply(gaps, repeat(space.scale[dim])))
    near = points & at_most(distance, repeat(space.reach))
    unjudged = near if len(space.votes) else 0
    while unjudged:
        lane = lowest_bit(unjudged)
        unjudged &= unjudged - 1
        near ^= _keys_miss(space, start + lane, boxes, box) << lane
    return near


@step
def is_tight(space: Space, boxes: NDArray, box: int) -> bool:
    """Whether all points of a box are within eps of each other."""
    distance = 0.0
    for dim in range(len(space.scale)):
        distance = _extend(space, distance, dim, boxes[box, HIGH, dim] - boxes[box, LOW, dim])
    return distance <= space.reach


@step
def reduced_distance(space: Space, point: int, other: int) -> float:
    distance = 0.0
    for dim in range(len(space.scale)):
        difference = abs(space.coordinates[dim, point] - space.coordinates[dim, other])
        distance = _extend(space, distance, dim, difference)
    return distance
