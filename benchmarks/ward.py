"""scikit-learn's Ward on a graph of nearest neighbours, the usual way to find connected regions."""

import warnings
from typing import NamedTuple

import numpy as np
from sklearn.cluster import AgglomerativeClustering
from sklearn.neighbors import kneighbors_graph
from sklearn.preprocessing import scale

from coexdbscan.core.sphere import unit_vectors

NEIGHBOURS = (4, 10)  # a grid does best with few, and scattered positions may need more


def _pooled_residual(x, y):
    design = np.column_stack([np.ones(len(y)), x])
    return y - design @ np.linalg.lstsq(design, y)[0]


# What Ward may be given, from x of shape (n, k) and y.
INPUTS = {
    "y": lambda x, y: y,
    "x and y, standardised": lambda x, y: scale(np.column_stack([x, y])),
    "the residual of one line": _pooled_residual,
}


class Ward(NamedTuple):
    """One way to run it: on one of `INPUTS`, with each point linked to this many others."""

    values: str
    neighbours: int

    def __str__(self):
        return f"Ward on {self.values}, {self.neighbours} neighbours"

    def labels(self, positions, x, y, count, on_sphere=False):
        """Of `count` regions. On the sphere, positions are longitude and latitude."""
        places = unit_vectors(*positions.T) if on_sphere else positions
        graph = kneighbors_graph(places, self.neighbours)
        model = AgglomerativeClustering(count, connectivity=graph)
        with warnings.catch_warnings():
            # It links the separate pieces of a graph by itself.
            warnings.filterwarnings("ignore", "the number of connected components")
            return model.fit_predict(INPUTS[self.values](x, y).reshape(len(y), -1))


def wards(has_x=True):
    """Every way to try. Without an x, the inputs are all alike."""
    return [Ward(values, count) for values in (INPUTS if has_x else ["y"]) for count in NEIGHBOURS]
