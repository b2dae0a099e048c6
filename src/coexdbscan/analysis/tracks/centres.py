"""The centre of each cluster's area.

The cluster table averages the observations, which crowd wherever pixels are small: towards the
pole on a lon/lat grid, and towards the middle of a swath.
"""

import numpy as np
from numpy.typing import NDArray

from coexdbscan.analysis.outlines.blocks import Ground
from coexdbscan.analysis.outlines.corners import area_and_moment
from coexdbscan.analysis.outlines.tracing import trace_tiles
from coexdbscan.core.sphere import lon_lat, unit_vectors
from coexdbscan.execution.stages import Stages
from coexdbscan.pipeline.windows.window import Window

_RASTER_ERROR = 0.25  # the most that drawing moves a one-pixel cluster, in pixels


def area_centres(
    members: Window, eps_km: float | None, labels: NDArray, sizes: NDArray, means: NDArray
) -> Stages[NDArray[np.float64]]:
    """Return the longitudes and latitudes of some clusters' centres of area, with shape (2, n).

    `members` is a window of `stored_members`. `labels` ascend, and `means` has the mean position of
    each cluster's observations. A mean is kept if the drawn outline cannot tell it from the centre.
    """
    sums = np.zeros((len(labels), 4))
    for tile_labels, tile_sums in (yield from trace_tiles(members, eps_km, None, _integrals)):
        sums[np.searchsorted(labels, tile_labels)] += tile_sums
    centres = np.array(lon_lat(sums[:, 1:]))
    shift = np.linalg.norm(unit_vectors(*centres) - unit_vectors(*means), axis=1)
    # The errors of a larger cluster's pixels average out.
    pixel = np.sqrt(np.maximum(sums[:, 0], 0) / sizes)
    is_shifted = (pixel > 0) & (shift > _RASTER_ERROR * pixel / np.sqrt(sizes))
    return np.where(is_shifted, centres, means)


def _integrals(ground: Ground) -> tuple[NDArray[np.int32], NDArray[np.float64]]:
    """Return the labels in a tile, and the `area_and_moment` of each."""
    labels, numbers = np.unique(ground.corners.label, return_inverse=True)
    corners = ground.corners._replace(label=numbers.astype(np.int32))
    return labels, area_and_moment(corners, len(labels))
