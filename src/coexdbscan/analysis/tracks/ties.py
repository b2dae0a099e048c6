"""Choosing among links that are equally good by their overlap.

Clusters that are narrower than the distance all lie wholly near each other, so such ties are common
where small clusters move fast. Taking the nearest pairs first would leave the ends of a moving row
unpaired. So each tangle of tied links is solved as an assignment: as many pairs as it allows, and
among such choices the least total cost.
"""

import numpy as np
from numpy.typing import NDArray

_LARGEST_TANGLE = 2000  # clusters. Beyond this the assignment is slow, and the cheapest go first.


def best_pairing(
    earlier: NDArray, later: NDArray, merit: NDArray, cost: NDArray
) -> NDArray[np.bool_]:
    """Return which links an assignment chooses among those that tie in `merit` for a cluster."""
    chosen = np.zeros(len(merit), np.bool_)
    level = np.unique(merit, return_inverse=True)[1].astype(np.int64)
    # A cluster counts as another node at each level of merit, so that only ties are connected.
    first, second = (
        np.unique(level << 32 | side, return_inverse=True)[1] for side in (earlier, later)
    )
    is_contested = (np.bincount(first)[first] > 1) & (np.bincount(second)[second] > 1)
    if not is_contested.any():
        return chosen  # taking the cheapest links first is then as good
    from scipy.optimize import linear_sum_assignment
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    second = second + first.max() + 1
    graph = coo_array((np.ones(len(merit)), (first, second)), shape=(second.max() + 1,) * 2)
    tangle_of_node = connected_components(graph, directed=False)[1]
    tangle = tangle_of_node[first]
    is_small = np.bincount(tangle_of_node)[tangle] <= _LARGEST_TANGLE
    links = np.flatnonzero(np.isin(tangle, tangle[is_contested & is_small]))
    links = links[np.argsort(tangle[links], kind="stable")]
    for own in np.split(links, np.flatnonzero(np.diff(tangle[links])) + 1) if len(links) else ():
        rows, columns = (np.unique(side[own], return_inverse=True)[1] for side in (first, second))
        # Leaving a cluster unpaired costs more than all links together.
        costs = np.full((rows.max() + 1, columns.max() + 1), cost[own].sum() + 1)
        costs[rows, columns] = cost[own]
        is_paired = np.zeros(costs.shape, np.bool_)
        is_paired[linear_sum_assignment(costs)] = True
        chosen[own] = is_paired[rows, columns]
    return chosen
