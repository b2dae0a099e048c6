"""Simple kriging of each point from its predictors, `LANES` points at a time.

The covariance at a distance d is that of a rough field, a smooth field and white noise:

    rough × (1 + d / 4a)^-4  +  smooth × (1 + d² / 8b²)^-4  +  nugget × [it is the same point]

The first two are close to an exponential and a Gaussian, and need no `exp`. The nugget is 1 over a
point's weight, so variances come in units of the white noise of a point of weight 1.
"""

from typing import NamedTuple

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from coexdbscan.core.compile.intrinsics import (
    LANES,
    Lanes,
    add,
    divide,
    load_lanes,
    multiply,
    repeat,
    store_lanes,
    subtract,
)
from coexdbscan.core.compile.jit import kernel, step
from coexdbscan.core.index.knn import NOWHERE
from coexdbscan.core.regions.evidence.thinning import PREDICTORS

_SIZE = PREDICTORS + 1  # the point itself comes last
_FAR = 1e9  # a distance at which nothing is correlated, and nothing overflows


class Stencils(NamedTuple):
    """Points with their predictors, in groups of `LANES`."""

    members: NDArray[np.int32]  # (groups, PREDICTORS + 1, LANES): rows, or NOWHERE
    distance: NDArray[np.float64]  # (groups, pairs of members, LANES)
    nugget: NDArray[np.float64]  # as `members`


class Kriged(NamedTuple):
    weights: NDArray[np.float64]  # (covariances, groups, PREDICTORS, LANES)
    variance: NDArray[np.float64]  # (covariances, groups, LANES), of the prediction's error


@kernel
def _fill_distances(places: NDArray, members: NDArray, unit: float, distance: NDArray) -> None:
    """`places` holds the members' coordinates, with shape (d, groups, members, LANES)."""
    for group in range(len(members)):
        pair = 0
        for i in range(_SIZE):
            for j in range(i):
                out = distance[group, pair]
                out[:] = 0.0
                for axis in range(len(places)):
                    first, second = places[axis, group, i], places[axis, group, j]
                    for lane in range(uint64(LANES)):
                        out[lane] += (first[lane] - second[lane]) ** 2
                for lane in range(uint64(LANES)):
                    is_missing = min(members[group, i, lane], members[group, j, lane]) == NOWHERE
                    out[lane] = _FAR if is_missing else min(np.sqrt(out[lane]) / unit, _FAR)
                pair += 1


def stencils_of(
    coordinates: NDArray, weight: NDArray, earlier: NDArray, rows: NDArray, unit: float
) -> Stencils:
    """The stencils of some rows. The last row is repeated until the last group is full."""
    rows = rows.take(np.arange(-(-len(rows) // LANES) * LANES), mode="clip")
    members = np.column_stack([earlier[rows], rows]).astype(np.int32)
    members = np.ascontiguousarray(members.reshape(-1, LANES, _SIZE).transpose(0, 2, 1))
    distance = np.empty((len(members), _SIZE * PREDICTORS // 2, LANES))
    _fill_distances(coordinates.take(members, axis=1), members, unit, distance)
    return Stencils(members, distance, 1 / weight.take(members))


@step
def _at(array: NDArray, row: int) -> np.int64:
    """The address of a row of lanes in a contiguous array, counting over all its other axes."""
    return np.int64(array.ctypes.data) + row * 8 * LANES


@step
def _fourth_power(values: Lanes) -> Lanes:
    squares = multiply(values, values)
    return multiply(squares, squares)


@step
def _fill_matrix(stencils: Stencils, group: int, covariance: NDArray, matrix: NDArray) -> None:
    """The lower triangle of the covariances among a stencil's members."""
    rough, smooth = repeat(covariance[0]), repeat(covariance[1])
    per_rough, per_smooth = repeat(1 / (4 * covariance[2])), repeat(1 / (8 * covariance[3] ** 2))
    pair = group * stencils.distance.shape[1]
    for i in range(_SIZE):
        for j in range(i):
            distance = load_lanes(_at(stencils.distance, pair))
            u = _fourth_power(add(repeat(1.0), multiply(distance, per_rough)))
            v = _fourth_power(add(repeat(1.0), multiply(multiply(distance, distance), per_smooth)))
            both = divide(add(multiply(rough, v), multiply(smooth, u)), multiply(u, v))
            store_lanes(_at(matrix, i * _SIZE + j), both)
            pair += 1
        nugget = load_lanes(_at(stencils.nugget, group * _SIZE + i))
        store_lanes(_at(matrix, i * _SIZE + i), add(add(rough, smooth), nugget))


@step
def _factorise(matrix: NDArray) -> None:
    """LDLᵀ in place: D on the diagonal, Lᵀ above it, and LD below it."""
    for i in range(_SIZE):
        for j in range(i + 1):
            entry = load_lanes(_at(matrix, i * _SIZE + j))
            for k in range(j):
                scaled = load_lanes(_at(matrix, i * _SIZE + k))
                entry = subtract(entry, multiply(scaled, load_lanes(_at(matrix, k * _SIZE + j))))
            store_lanes(_at(matrix, i * _SIZE + j), entry)
            if j < i:
                pivot = load_lanes(_at(matrix, j * _SIZE + j))
                store_lanes(_at(matrix, j * _SIZE + i), divide(entry, pivot))


@kernel
def _krige(stencils: Stencils, covariances: NDArray, matrix: NDArray, out: Kriged) -> None:
    groups = len(stencils.members)
    for number in range(len(covariances)):
        for group in range(groups):
            _fill_matrix(stencils, group, covariances[number], matrix)
            _factorise(matrix)
            done = number * groups + group
            store_lanes(_at(out.variance, done), load_lanes(_at(matrix, _SIZE * _SIZE - 1)))
            for i in range(PREDICTORS - 1, -1, -1):
                weight = load_lanes(_at(matrix, i * _SIZE + PREDICTORS))
                for j in range(i + 1, PREDICTORS):
                    later = load_lanes(_at(out.weights, done * PREDICTORS + j))
                    weight = subtract(
                        weight, multiply(later, load_lanes(_at(matrix, i * _SIZE + j)))
                    )
                store_lanes(_at(out.weights, done * PREDICTORS + i), weight)


def krige(stencils: Stencils, covariances: NDArray[np.float64]) -> Kriged:
    """Krige under each row of `covariances`, which holds rough, smooth, a and b."""
    shape = len(covariances), len(stencils.members)
    out = Kriged(np.empty((*shape, PREDICTORS, LANES)), np.empty((*shape, LANES)))
    _krige(stencils, covariances, np.empty((_SIZE, _SIZE, LANES)), out)
    return out
