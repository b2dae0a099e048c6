"""Where values fall between the nodes of a grid's axis."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

GAP = 1.5  # nodes that are more than this many usual steps apart have a hole between them
_ROUNDING_DEGREES = 1e-9


class Bracket(NamedTuple):
    """The nodes on either side of each value, and how far it is from the lower to the upper.

    A value on a node has that node twice. Only `inside` means anything for one outside the axis.
    """

    lower: NDArray[np.intp]
    upper: NDArray[np.intp]
    share: NDArray[np.float64]
    inside: NDArray[np.bool_]

    def nearest(self) -> "Bracket":
        node = np.where(self.share > 0.5, self.upper, self.lower)
        return Bracket(node, node, np.zeros(len(node)), self.inside)

    def take(self, rows: NDArray) -> "Bracket":
        return Bracket(*(array[rows] for array in self))


class Axis(NamedTuple):
    nodes: NDArray  # ascending
    positions: NDArray[np.intp]  # where each is stored
    joined: NDArray[np.bool_]  # whether values may lie between each and the next
    tolerance: float = 0

    @classmethod
    def of_latitudes(cls, degrees: NDArray[np.float64]) -> "Axis":
        nodes, positions = np.unique(degrees, return_index=True)
        return cls(nodes, positions, np.arange(len(nodes)) < len(nodes) - 1, _ROUNDING_DEGREES)

    @classmethod
    def of_longitudes(cls, degrees: NDArray[np.float64]) -> "Axis":
        """An axis for values from 0 to 360. A regional grid's outside is its one wide step."""
        nodes, positions = np.unique(degrees % 360, return_index=True)
        steps = np.diff(nodes, append=nodes[0] + 360)
        joined = steps <= GAP * np.sort(steps)[:-1].max(initial=0)
        return cls(
            np.r_[nodes[-1] - 360, nodes, nodes[0] + 360],
            np.r_[positions[-1], positions, positions[0]],
            np.r_[joined[-1], joined, False],
            _ROUNDING_DEGREES,
        )

    @classmethod
    def of_times(cls, times: NDArray[np.int64], max_gap: int | None) -> "Axis":
        """`times` ascend. The usual step is the lower median."""
        steps = np.diff(times)
        if max_gap is None:
            max_gap = int(GAP * np.sort(steps)[(len(steps) - 1) // 2]) if len(steps) else 0
        return cls(times, np.arange(len(times)), np.r_[steps <= max_gap, False])

    def bracket(self, values: NDArray) -> Bracket:
        lower = np.searchsorted(self.nodes, values + self.tolerance, "right") - 1
        reached = lower >= 0
        lower[~reached] = 0
        past = values - self.nodes[lower]
        on_node = reached & (past <= self.tolerance)
        between = reached & ~on_node & self.joined[lower]
        upper = lower + between
        share = np.zeros(len(values))
        np.divide(past, self.nodes[upper] - self.nodes[lower], out=share, where=between)
        return Bracket(self.positions[lower], self.positions[upper], share, on_node | between)
