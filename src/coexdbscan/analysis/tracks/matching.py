"""Deciding, from their overlaps, which clusters continue, merge and split."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.analysis.tracks.overlaps import Overlaps
from coexdbscan.core.compile.jit import kernel

NONE = -1


class Earlier(NamedTuple):
    """The clusters that those of a window are matched with."""

    sizes: NDArray[np.int64]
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


def match(overlaps: Overlaps, before: Earlier, after: NDArray, min_overlap: float) -> Matches:
    """Match earlier clusters with those of a window, whose sizes are `after`.

    Two are linked if `min_overlap` of either is near the other. Their likeness is the share of
    both together that is near the other. It counts half across a gap, so a cluster that
    was hidden displaces only a much poorer link. Ties go to the lower positions.
    """
    earlier, later, near = overlaps
    sizes = np.stack([before.sizes[earlier], after[later]])
    links = np.flatnonzero((near / sizes >= min_overlap).any(axis=0))
    likeness = near.sum(axis=0) / sizes.sum(axis=0)
    # Clusters narrower than the distance are all wholly near each other: prefer like sizes.
    likeness_of_sizes = sizes.min(axis=0) / sizes.max(axis=0)
    merit = np.where(before.recent[earlier], likeness, likeness / 2)
    links = links[np.lexsort((-likeness_of_sizes[links], -merit[links]))]
    matches = Matches(
        np.full(len(after), NONE),
        np.full(len(after), np.nan),
        np.full(len(after), NONE),
        np.full(len(before.sizes), NONE),
    )
    _pair_off(earlier[links], later[links], likeness[links], ~before.loose, matches)
    return matches
