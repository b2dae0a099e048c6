"""Seeds: a sample of the core points, drawn by a hash of position. Each starts a patch.

A patch is the points of a cluster that are nearest to one seed. So patches are equally full at any
density, and follow no grid that could show in a map.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.compile.jit import kernel, room
from coexdbscan.core.index.kdtree import Tree, build_tree
from coexdbscan.core.ordering import run_starts
from coexdbscan.core.regions.sites import CLUSTER_STEP, sites_of, stable_hashes
from coexdbscan.core.regions.terms import Part, Terms
from coexdbscan.errors import ConstraintError

LARGEST_STEP = 2**30 - 1
LEAF_SIZE = 16
_FARTHEST_OUT = 2000  # times the range of the middle 80% of the values


class Sample(NamedTuple):
    """Points that may become seeds."""

    hashed: NDArray[np.int64]
    cluster: NDArray[np.int32]
    points: NDArray[np.float64]
    values: NDArray[np.float64]
    drawn: NDArray[np.bool_]  # the others are needed only by a cluster that has no seed yet

    def take(self, rows: NDArray) -> "Sample":
        return Sample(*(array[rows] for array in self))

    def distinct(self) -> "Sample":
        """One point for each site, in an order that is not the rows'."""
        order = np.argsort(self.hashed)
        if len(run_starts(self.hashed[order])) == len(order):
            return self.take(order)
        ranked = self.take(np.lexsort((*self.values.T, self.hashed)))
        sites = np.column_stack([ranked.hashed, ranked.cluster])
        return ranked.take(np.sort(np.unique(sites, axis=0, return_index=True)[1]))


class Survey(NamedTuple):
    sample: Sample
    low: NDArray[np.float64]  # of each value
    high: NDArray[np.float64]


class Steps(NamedTuple):
    """Values as whole numbers, whose sums are exact and so depend on no order."""

    centre: NDArray[np.float64]
    per_unit: NDArray[np.float64]
    spread: NDArray[np.float64]  # of most values, and never 0
    error: int  # the position of the points' standard errors, or -1
    least_error: float  # from which down a point has the full weight of 1


class Seeds(NamedTuple):
    """A patch is known by its seed's slot in the tree, which is also its row."""

    tree: Tree  # of the seeds' sites
    cluster_number: NDArray[np.int32]  # of each cluster, as sites have it; the last is for noise
    values: NDArray[np.float64]  # (width, patches)
    steps: Steps

    @property
    def patches(self) -> int:
        return len(self.tree.rows)

    @property
    def cluster(self) -> NDArray[np.int32]:
        return (self.tree.points[:, -1] / CLUSTER_STEP).astype(np.int32)


def survey(part: Part, terms: Terms, threads: int) -> Survey:
    """Give each owned border point its leader's cluster, and draw from the owned core points."""
    part.state = np.append(part.state, np.int32(-1))[part.leader]
    hashed, repeats = stable_hashes(part.points, len(part.state), terms.lattice, threads)
    chance = 2.0**63 / terms.patch_size
    drawn = hashed <= chance
    # Each of the points at a site is a chance for it to be drawn.
    drawn[repeats.rows] = hashed[repeats.rows] <= chance * repeats.times
    lowest = np.full(part.state.max() + 1, np.iinfo(np.int64).max)
    rows = room(len(drawn), np.int64)
    rows = rows[: _choose(hashed, part.state, part.owned & part.core, drawn, lowest, rows)]
    points, values = part.points.take(rows, axis=1).T, part.values.take(rows, axis=1).T
    sample = Sample(hashed[rows], part.state[rows], points, values, drawn[rows])
    # The halo's values are other tiles' own, so they do not change the window's range.
    return Survey(sample.distinct(), part.values.min(axis=1), part.values.max(axis=1))


@kernel
def _choose(
    hashed: NDArray,
    cluster: NDArray,
    eligible: NDArray,
    drawn: NDArray,
    lowest: NDArray,
    rows: NDArray,
) -> int:
    """List the eligible rows that were drawn, or that have their cluster's lowest hash."""
    for row in range(len(hashed)):
        if eligible[row] and hashed[row] < lowest[cluster[row]]:
            lowest[cluster[row]] = hashed[row]
    count = 0
    for row in range(len(hashed)):
        if eligible[row] and (drawn[row] or hashed[row] == lowest[cluster[row]]):
            rows[count] = row
            count += 1
    return count


def choose_seeds(surveys: Sequence[Survey], terms: Terms) -> Seeds:
    """There is at least one core point."""
    samples = zip(*(each.sample for each in surveys), strict=True)
    sample = Sample(*map(np.concatenate, samples)).distinct()
    clusters, first_rows = np.unique(sample.cluster, return_index=True)
    # Clusters come numbered by rank. Numbering them by hash leaves no trace of the rows' order.
    number = np.full(clusters[-1] + 2, -1, np.int32)
    sample.drawn[first_rows] = True
    lowest, sample = sample.hashed[first_rows], sample.take(sample.drawn)
    is_shared = len(run_starts(sample.hashed)) < len(sample.hashed)
    digest = np.zeros(len(number), np.int64)
    if is_shared:  # clusters at the same positions are told apart by all their seeds' values
        bits = (sample.values + 0.0).view(np.int64).sum(axis=1)
        np.add.at(digest, sample.cluster, sample.hashed ^ bits)
    number[clusters[np.lexsort((digest[clusters], lowest))]] = np.arange(len(clusters))
    if is_shared:
        sample = sample.take(np.lexsort((number[sample.cluster], sample.hashed)))

    tree = build_tree(sites_of(sample.points.T, number[sample.cluster], terms.lattice), LEAF_SIZE)
    low = np.min([each.low for each in surveys], axis=0)
    high = np.max([each.high for each in surveys], axis=0)
    return Seeds(
        tree._replace(rows=np.arange(len(tree.rows), dtype=np.uint32)),
        number,
        np.ascontiguousarray(sample.values[tree.rows].T),
        _steps(sample.values, low, high, terms),
    )


def _steps(sample: NDArray, low: NDArray, high: NDArray, terms: Terms) -> Steps:
    """The steps are as fine as the range allows. Values absurdly far out count as less far."""
    shares = [0.01, 0.1, 0.5, 0.9, 0.99]
    lowest, bottom, centre, top, highest = np.quantile(sample[:10_000], shares, 0, method="nearest")
    reach = np.maximum(high - centre, centre - low)
    reach[reach == 0] = 1
    spread = np.select([top > bottom, highest > lowest], [top - bottom, highest - lowest], reach)
    per_unit = LARGEST_STEP / np.minimum(reach, _FARTHEST_OUT * spread)

    error = terms.constraint.error_dim()
    if error is None:
        return Steps(centre, per_unit, spread, -1, 1.0)
    if low[error] <= 0:
        raise ConstraintError(
            f"SameFit: error names {terms.constraint.dims()[error]!r}, which must be above 0 but "
            f"holds {low[error]:g}. Leave such observations out, or give their errors a floor"
        )
    return Steps(centre, per_unit, spread, error, float(lowest[error]))
