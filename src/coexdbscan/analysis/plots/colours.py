"""A colour for each cluster, unlike those of the clusters near it."""

import numpy as np
from matplotlib.colors import to_rgba_array
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from coexdbscan.store.groups import SET_ASIDE

INK = "#222222"
# The largest clusters take the first colours, so those differ most. None is near grey.
_CLUSTERS = (
    *("#2f74c0", "#f28e2b", "#35a053", "#d93a3f", "#8f63c6", "#2fc0d0", "#e9c62d", "#ee7fbf"),
    *("#96603a", "#a3cf4a", "#1f3f8f", "#a82070", "#0f7a72", "#8fb8f5", "#ffb199", "#7f8418"),
)
PALETTE = to_rgba_array([*_CLUSTERS, "#b4b4b4", "#e6e6e6"])
NOISE = len(_CLUSTERS)
ASIDE = NOISE + 1
MOST_PLACED = 2000

_LIKENESS = np.exp(-((cdist(PALETTE[:NOISE], PALETTE[:NOISE]) / 0.25) ** 2))


def colour_clusters(count: int, largest: NDArray, centres: NDArray, radii: NDArray) -> NDArray:
    """The row of `PALETTE` for labels 0 to `count` - 1, then for the negative labels from the end.

    `largest` holds labels by falling size, with their centres (m, d) and radii (m,). Each in turn
    takes the colour that is least like the larger clusters' near it. The others cycle.
    """
    colours = np.resize(np.arange(NOISE, dtype=np.uint8), count - SET_ASIDE)
    apart = cdist(centres, centres) / np.maximum(radii[:, None] + radii, 1e-12)
    # Far clusters count a little too, as they may be neighbours in a value space.
    nearness = 1 / (1 + apart**4) + 0.02 / (1 + np.arange(len(largest)))
    clashes = np.empty((len(largest), NOISE))
    for rank, label in enumerate(largest):
        cost = nearness[rank, :rank] @ clashes[:rank] + 1e-3 * np.arange(NOISE)
        colours[label] = cost.argmin()
        clashes[rank] = _LIKENESS[colours[label]]
    colours[count:] = NOISE
    colours[SET_ASIDE] = ASIDE
    return colours
