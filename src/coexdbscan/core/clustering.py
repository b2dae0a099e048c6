"""CoExDBSCAN from start to end, on arrays that are all in memory."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.dbscan.linking import NOISE
from coexdbscan.core.dbscan.neighbourhoods import Columns, Labels, Neighbourhoods
from coexdbscan.core.dbscan.settings import Settings
from coexdbscan.core.regions.dividing import divide


class Problem(NamedTuple):
    """The arguments of `cluster`."""

    points: Any
    settings: Settings
    columns: Columns
    weights: NDArray | None


def cluster(
    points: Any,
    settings: Settings,
    columns: Columns | None = None,
    weights: NDArray | None = None,
    threads: int = 1,
) -> Labels:
    """Cluster finite points of shape (n, d), whose rank is their row.

    By default, constraints name columns of `points`.
    """
    if points.shape[0] == 0:
        return Labels(np.empty(0, np.int64), np.empty(0, np.bool_))
    around = Neighbourhoods(points, settings, columns or (lambda dim: points[:, dim]), threads)
    core = around.find_core(weights)
    if settings.merge:
        regions, borders = divide(around, core)
        return around.in_row_order(regions, core)._replace(borders=borders)
    labels, core, _ = around.label(core)
    return Labels(drop_small(labels, settings.min_cluster_size), core)


def drop_small(labels: NDArray[np.int64], least: int) -> NDArray[np.int64]:
    """Make noise of the clusters with fewer points than this. The others keep their order."""
    if least == 1:
        return labels
    kept = np.bincount(labels + 1)[1:] >= least
    return np.append(np.where(kept, np.cumsum(kept) - 1, NOISE), NOISE)[labels]
