"""Deciding, from their overlaps, which clusters continue, merge and split."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.analysis.tracks.overlaps import Overlaps
from coexdbscan.analysis.tracks.ties import best_pairing
from coexdbscan.core.compile.jit import kernel
from coexdbscan.core.sphere import chord, unit_vectors

NONE = -1
_DECIMALS = 7  # of a degree. The later ones depend on the order in which positions were summed.


class Rules(NamedTuple):
    """Two clusters are linked if `min_overlap` of either is within `distance_km` of the other."""

    distance_km: float
    min_overlap: float


class Later(NamedTuple):
    """The clusters of a window."""

    sizes: NDArray[np.int64]
    centres: NDArray[np.float64]  # (2, n): longitudes and latitudes


class Earlier(NamedTuple):
    """The clusters that those of a window are matched with."""

    sizes: NDArray[np.int64]
    centres: NDArray[np.float64]
    recent: NDArray[np.bool_]  # of the window before, and not of an older one
    loose: NDArray[np.bool_]  # no cluster has continued it


class Matches(NamedTuple):
    """Positions on the other side, or NONE. Merges and splits are of clusters left unpaired."""

    continues: NDArray[np.int64]  # for each later cluster, the earlier one that it is paired with
    likeness: NDArray[np.float64]  # of that pair, or NaN
    split_from: NDArray[np.int64]  # for each later cluster
    merges_into: NDArray[np.int64]  # for each earlier cluster


@kernel
def _pair_off(
    earlier: NDArray, later: NDArray, likeness: NDArray, paired: NDArray, matches: Matches
) -> None:
    """Links come best first."""
    for link in range(len(earlier)):
        a, b = earlier[link], later[link]
        if not paired[a] and matches.continues[b] == NONE:
            paired[a], matches.continues[b], matches.likeness[b] = True, a, likeness[link]
    for link in range(len(earlier)):
        a, b = earlier[link], later[link]
        if not paired[a] and matches.merges_into[a] == NONE:
            matches.merges_into[a] = b
        if matches.continues[b] == NONE and matches.split_from[b] == NONE:
            matches.split_from[b] = a


def match(overlaps: Overlaps, before: Earlier, after: Later, rules: Rules) -> Matches:
    """Match earlier clusters with those of a window. No label has a say, and so no order of rows.

    The likeness of two linked clusters is the share of both together that is near the other. It
    counts half across a gap, so a cluster that was hidden displaces only a much poorer link. Ties
    go to short steps and like sizes, and at last to the western and southern clusters.
    """
    sizes = np.stack([before.sizes[overlaps.earlier], after.sizes[overlaps.later]])
    links = np.flatnonzero((overlaps.near / sizes >= rules.min_overlap).any(axis=0))
    earlier, later, sizes = overlaps.earlier[links], overlaps.later[links], sizes[:, links]
    likeness = overlaps.near[:, links].sum(axis=0) / sizes.sum(axis=0)
    merit = np.where(before.recent[earlier], likeness, likeness / 2)

    starts, ends = before.centres.round(_DECIMALS), after.centres.round(_DECIMALS)
    steps = unit_vectors(*starts)[earlier] - unit_vectors(*ends)[later]
    cost = (steps**2).sum(axis=1) / chord(rules.distance_km) ** 2 + np.log(sizes[0] / sizes[1]) ** 2
    first, second = _ranks_by_position(starts)[earlier], _ranks_by_position(ends)[later]
    order = np.lexsort((second, first, cost, ~best_pairing(first, second, merit, cost), -merit))
    matches = Matches(
        np.full(len(after.sizes), NONE),
        np.full(len(after.sizes), np.nan),
        np.full(len(after.sizes), NONE),
        np.full(len(before.sizes), NONE),
    )
    _pair_off(earlier[order], later[order], likeness[order], ~before.loose, matches)
    return matches


def _ranks_by_position(centres: NDArray[np.float64]) -> NDArray[np.intp]:
    """Return each centre's place in the order from west to east, and then from south to north."""
    return np.argsort(np.lexsort(centres[::-1]))
