"""A local statistic at each point, at a cost that does not grow with its radius.

Values are summed up in `cells`. The statistic is found in `discs` around the nodes of a lattice
whose step is a quarter of the radius, and each point interpolates between its four nodes. Both
lattices are fixed, so a point's answer needs only the cells within `reach` of it.
"""

import math

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from coexdbscan.core.circular import in_range, unwrapped
from coexdbscan.core.compile.jit import kernel, room, step
from coexdbscan.core.local.cells import Cells, Statistic
from coexdbscan.core.local.discs import Discs, statistic_at
from coexdbscan.core.local.rings import Rings, ring_latitude
from coexdbscan.core.ordering import ascending
from coexdbscan.core.sphere import KM_PER_DEGREE

# The nodes of two rings. A ring's number is stored plus 1, so that zeros are no ring's.
_NODE = np.dtype([("ring", "i8"), ("value", "f8"), ("is_direction", "?")], align=True)


def reach(statistic: Statistic) -> float:
    """How many degrees from a point the centre of a cell that bears on it may be."""
    return statistic.km / KM_PER_DEGREE + 3 * statistic.nodes.height


@step
def _node(nodes: Rings, discs: Discs, known: NDArray, ring: int, column: int) -> tuple[float, bool]:
    node = known[ring & 1, uint64(column)]
    if node.ring != ring + 1:
        lon = (column + 0.5) / nodes.columns[ring] * 360 - 180
        lat = ring_latitude(nodes, ring)
        node.value, node.is_direction = statistic_at(discs, lon, lat, ring & 1)
        node.ring = ring + 1
    return node.value, node.is_direction


@kernel
def _interpolate(
    nodes: Rings,
    discs: Discs,
    known: NDArray,
    lon: NDArray,
    height: NDArray,
    order: NDArray,
    out: NDArray,
) -> None:
    """`height` counts rings from the first one's nodes, and `order` goes along each in turn."""
    for row in order:
        south = int(height[row])
        first, offset, total = np.nan, 0.0, 0.0
        low, goes_round = np.inf, False
        for corner in range(4):
            ring = min(south + corner // 2, len(nodes.columns) - 1)
            columns = nodes.columns[uint64(ring)]
            across = (lon[row] + 180) / 360 * columns - 0.5
            west = math.floor(across)
            weight = height[row] - south if corner // 2 else south + 1 - height[row]
            weight *= across - west if corner % 2 else west + 1 - across
            column = west + corner % 2
            column += columns * ((column < 0) - (column >= columns))
            value, is_direction = _node(nodes, discs, known, ring, column)
            if not np.isnan(value):
                first = value if np.isnan(first) else first  # so that equal nodes give their value
                near = unwrapped(value, first, discs.turn) if is_direction else value
                low, goes_round = min(low, value), goes_round | (near != value)
                offset += weight * (near - first)
                total += weight
        found = first + offset / total if total > 0 else first
        out[row] = in_range(found, low, discs.turn) if goes_round else found


def field(statistic: Statistic, cells: Cells, lon: NDArray, lat: NDArray) -> NDArray[np.float64]:
    """The statistic around each position. It is NaN where there is nothing to tell it from."""
    nodes, out = statistic.nodes, np.empty(len(lon))
    height = np.clip((lat + 90) / nodes.height - 0.5, 0, len(nodes.columns) - 1)
    column = ((lon + 180) * (nodes.stride / 360)).astype(np.int64).clip(0, nodes.stride - 1)
    order = ascending(height.astype(np.int64) * nodes.stride + column, nodes.id_bits)
    known = room((2, nodes.stride), _NODE)
    _interpolate(nodes, Discs.of(statistic, cells), known, lon, height, order, out)
    return out
