"""Thinning points level by level, and each point's nearest among those that come before it.

Each level keeps about three points in seven of the level below, evenly spread: it goes through
them in their given order, and keeps a point unless it and a kept point are within each other's two
nearest. The points are then arranged from the coarsest level to the finest. So the first rows of
the arrangement are always a thinned copy of the whole.
"""

from typing import NamedTuple

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from coexdbscan.core.compile.jit import kernel
from coexdbscan.core.index.kdtree import build_tree
from coexdbscan.core.index.knn import NOWHERE, k_nearest
from coexdbscan.core.regions.seeds import LEAF_SIZE
from coexdbscan.core.regions.sites import SAME_CLUSTER

PREDICTORS = 10  # the earlier points from which a point is predicted
LEVELS = 6  # the last takes in all coarser ones
_SEARCHED = 15
_EXCLUDED = 2
_LINKS = 8


class Thinning(NamedTuple):
    """Rows are points in the arrangement. Within a level, nearby points are close in order."""

    order: NDArray[np.intp]  # the given row of each
    counts: list[int]  # of the points at each level or coarser, and then 0
    earlier: NDArray[np.int32]  # (m, PREDICTORS), nearest first, and then NOWHERE
    links: list[NDArray[np.int32]]  # for each level, (count, 8): the nearest there, or NOWHERE

    def rows_of(self, level: int) -> slice:
        """The points that are at this level and at no coarser one."""
        return slice(self.counts[level + 1], self.counts[level])


@kernel
def _without_self(found: NDArray, queried: NDArray, near: NDArray) -> None:
    """Copy the points found for each query to its own row of `near`, but for itself."""
    for query in range(len(found)):
        row, count = uint64(queried[query]), 0
        for other in found[query]:
            if other != queried[query] and count < near.shape[1]:
                near[row, count] = other
                count += 1


@kernel
def _choose(near: NDArray, is_kept: NDArray, is_excluded: NDArray) -> None:
    for row in range(len(near)):
        is_free = not is_excluded[row] and near[row, 0] != NOWHERE
        for other in near[row, :_EXCLUDED]:
            is_free &= other == NOWHERE or not is_kept[other]
        if is_free:
            is_kept[row] = True
            for other in near[row, :_EXCLUDED]:
                if other != NOWHERE:
                    is_excluded[other] = True


@kernel
def _list_earlier(near: NDArray, is_kept: NDArray, rows: NDArray, earlier: NDArray) -> None:
    """For each point that is not kept, its nearest that are kept or come before it."""
    for row in range(len(near)):
        count = 0
        for other in near[row]:
            if is_kept[row] or other == NOWHERE or count == PREDICTORS:
                break
            if is_kept[other] or other < row:
                earlier[rows[row], count] = rows[other]
                count += 1


def thin(sites: NDArray[np.float64], threads: int) -> Thinning:
    """Arrange one site or more. Neighbours are always of one cluster."""
    earlier = np.full((len(sites), PREDICTORS), NOWHERE, np.int32)
    rows = np.arange(len(sites), dtype=np.int32)
    dropped: list[NDArray] = []
    neighbourhoods = []
    while len(rows) or len(dropped) < LEVELS:
        near = np.full((len(rows), _SEARCHED), NOWHERE, np.int32)
        is_kept, by_place = np.zeros(len(rows), np.bool_), np.empty(0, np.uint32)
        if len(rows):
            tree = build_tree(sites[rows], LEAF_SIZE)
            found = k_nearest(tree, tree.points, _SEARCHED + 1, SAME_CLUSTER, threads, False)
            by_place = tree.rows
            _without_self(found.row, by_place, near)
        if len(rows) > _SEARCHED:
            _choose(near, is_kept, np.zeros_like(is_kept))
        _list_earlier(near, is_kept, rows, earlier)
        dropped.append(rows[by_place[~is_kept[by_place]]])
        neighbourhoods.append((rows, near[:, :_LINKS]))
        rows = rows[is_kept]

    order = np.concatenate(dropped[::-1])
    place = np.full(len(order) + 1, NOWHERE, np.int32)  # the last is for NOWHERE
    place[order] = np.arange(len(order))
    links = []
    for rows, near in neighbourhoods[:LEVELS]:
        places = np.append(place[rows], np.int32(NOWHERE))
        links.append(np.empty_like(near))
        links[-1][places[:-1]] = places[near]
    return Thinning(order, [*map(len, links), 0], place[earlier[order]], links)
