"""Natural Earth's 1:50m coastlines, which ship in the package. See land-50m.LICENSE."""

import gzip
import json
from functools import cache
from importlib.resources import files

import numpy as np
from numpy.typing import NDArray


@cache
def _shores() -> list[NDArray]:
    """The arcs of the TopoJSON file, which stores each as steps on an integer grid."""
    land = json.loads(gzip.decompress((files(__package__) / "land-50m.json.gz").read_bytes()))
    scale, origin = land["transform"]["scale"], land["transform"]["translate"]
    arcs = (np.cumsum(arc, axis=0) * scale + origin for arc in land["arcs"])
    return [arc for arc in arcs if arc[:, 1].min() > -89]  # one ring only closes Antarctica


def coastlines(smallest: float = 0) -> list[NDArray]:
    """Lines of (lon, lat), without islands that are less than `smallest` degrees across."""
    return [shore for shore in _shores() if np.ptp(shore, axis=0).max() >= smallest]
