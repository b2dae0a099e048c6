"""Cutting a tile into patches: who is in which, which patches touch, and the first outliers."""

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from coexdbscan.core.compile.jit import in_chunks, kernel
from coexdbscan.core.index.knn import NOWHERE, k_nearest
from coexdbscan.core.regions.arrays import Edges, quantiles_by_group
from coexdbscan.core.regions.pieces import Report, as_steps, sum_up
from coexdbscan.core.regions.seeds import LARGEST_STEP, Seeds
from coexdbscan.core.regions.sites import SAME_CLUSTER, sites_of
from coexdbscan.core.regions.terms import HALO_IN_EPS, Part, Terms

_BLOCK = 2**14  # points whose sites stay in cache
_FENCE = 4  # interquartile ranges from the median
_LEAST_FOR_FENCES = 6


def cut_into_patches(part: Part, seeds: Seeds, terms: Terms, threads: int) -> Report:
    """Turn `part.state` from clusters into marks. The report's edges join patches, not pieces.

    A point says that its patch touches that of its second nearest seed, if it is close to the line
    half-way between the two seeds. So a longer border has more witnesses.
    """
    count, eps = len(part.state), terms.lattice.eps
    part.patch, across = np.empty((2, count), np.int32)
    distance = np.empty(count)

    def assign(first: int, last: int) -> None:
        for start in range(first, last, _BLOCK):
            rows = slice(start, min(start + _BLOCK, last))
            cluster = seeds.cluster_number[part.state[rows]]
            sites = sites_of(part.points, cluster, terms.lattice, start)
            slots, squared = k_nearest(seeds.tree, sites, 2, SAME_CLUSTER)
            nearest, second = np.sqrt(squared).T
            part.patch[rows], distance[rows] = slots[:, 0], nearest
            is_witness = (second - nearest <= eps) & part.owned[rows]
            across[rows] = np.where(is_witness, slots[:, 1], NOWHERE)

    in_chunks(assign, count, threads)
    # Points this close to their seed see each other in every tile that owns one of them.
    central = (part.patch != NOWHERE) & (distance <= eps * HALO_IN_EPS / 2)
    part.state = _outliers(part, central, seeds, threads).astype(np.int32)

    report, piece = sum_up(part, seeds)
    radius = np.zeros(len(report.keys))
    _farthest(piece, part.owned, distance, radius)
    witnesses = across != NOWHERE
    edges = Edges.counted(part.patch[witnesses], across[witnesses])
    return report._replace(edges=edges, radius=radius)


@kernel
def _farthest(piece: NDArray, owned: NDArray, distance: NDArray, radius: NDArray) -> None:
    for row in range(len(piece)):
        if piece[row] >= 0 and owned[row]:
            radius[uint64(piece[row])] = max(radius[uint64(piece[row])], distance[row])


def _outliers(part: Part, central: NDArray, seeds: Seeds, threads: int) -> NDArray[np.bool_]:
    """Before there is any fit: the points far outside their patch's quartiles, or not central."""
    patch, count = part.patch[central], seeds.patches
    steps = as_steps(seeds.steps, part.values)
    has_fences = np.bincount(patch, minlength=count) >= _LEAST_FOR_FENCES
    is_outlier = ~central

    def screen(first: int, last: int) -> None:
        for column in range(first, last):
            shifted = (steps[column][central] + LARGEST_STEP).view(np.uint32)
            low, median, high = quantiles_by_group(patch, shifted, count, [0.25, 0.5, 0.75])
            reach = np.where(has_fences & (high > low), _FENCE * (high - low), np.inf)
            _flag_beyond(part.patch, steps[column], median - LARGEST_STEP, reach, is_outlier)

    in_chunks(screen, len(steps), threads)
    return is_outlier


@kernel
def _flag_beyond(
    patch: NDArray, steps: NDArray, median: NDArray, reach: NDArray, flags: NDArray
) -> None:
    for row in range(len(patch)):
        if abs(steps[row] - median[patch[row]]) > reach[patch[row]]:
            flags[row] = True
