"""Distances between points and boxes.

Distances stay in reduced form: squared for the Euclidean metric. Points and boxes use the same
operations in the same order, and rounding is monotonic, so a box's bound is never wrong by a bit.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.jit import step
from coexdbscan.core.machine import (
    add,
    at_most,
    larger,
    load_lanes,
    multiply,
    repeat,
    subtract,
)

EUCLIDEAN, MANHATTAN, CHEBYSHEV = range(3)
LOW, HIGH = range(2)


class Space(NamedTuple):
    """Points in index order, and what makes two of them close."""

    coordinates: NDArray[np.float64]  # (d, n + LANES), padded so that lanes may overrun
    scale: NDArray[np.float64]  # (d,), multiplies differences
    metric: int
    reach: float  # eps, in reduced form
    plain_dims: int  # d if the metric is Euclidean and every scale is 1, and otherwise 0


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
    coordinates = space.coordinates
    address = np.int64(coordinates.ctypes.data) + 8 * start
    distance = repeat(0.0)
    for dim in range(dims):
        others = load_lanes(address + dim * coordinates.strides[0])
        difference = subtract(others, repeat(coordinates[dim, np.uint64(point)]))
        if not plain:
            difference = multiply(difference, repeat(space.scale[dim]))
        if plain or space.metric == EUCLIDEAN:
            distance = add(distance, multiply(difference, difference))
        else:
            size = larger(difference, subtract(repeat(0.0), difference))
            distance = add(distance, size) if space.metric == MANHATTAN else larger(distance, size)
        if dim >= 7 and dim % 4 == 3 and not at_most(distance, repeat(space.reach)):
            return 0  # in many dimensions, the rest are rarely needed
    return at_most(distance, repeat(space.reach))


@step
def coincide(space: Space, point: int, other: int) -> bool:
    """Whether two points have coordinates, and the same ones."""
    for dim in range(len(space.scale)):
        if space.coordinates[dim, point] != space.coordinates[dim, other]:
            return False
    return len(space.scale) > 0


@step
def point_misses(space: Space, point: int, boxes: NDArray, box: int) -> bool:
    """Whether all of a box is beyond eps of a point. `boxes` has shape (m, 2, d)."""
    distance = 0.0
    at = np.uint64(box)
    for dim in range(len(space.scale)):
        value = space.coordinates[dim, np.uint64(point)]
        gap = max(boxes[at, LOW, dim] - value, value - boxes[at, HIGH, dim], 0.0)
        distance = _extend(space, distance, dim, gap)
    return distance > space.reach


@step
def box_misses(space: Space, boxes: NDArray, box: int, other: int) -> bool:
    """Whether all of one box is beyond eps of all of another."""
    distance = 0.0
    a, b = np.uint64(box), np.uint64(other)
    for dim in range(len(space.scale)):
        gap = max(
            boxes[a, LOW, dim] - boxes[b, HIGH, dim], boxes[b, LOW, dim] - boxes[a, HIGH, dim], 0.0
        )
        distance = _extend(space, distance, dim, gap)
    return distance > space.reach


@step
def is_tight(space: Space, boxes: NDArray, box: int) -> bool:
    """Whether all points of a box are within eps of each other."""
    distance = 0.0
    for dim in range(len(space.scale)):
        distance = _extend(space, distance, dim, boxes[box, HIGH, dim] - boxes[box, LOW, dim])
    return distance <= space.reach
