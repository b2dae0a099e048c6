"""Where values fall between the nodes of a grid's axis."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

GAP = 1.5  # nodes that are more than this many usual steps apart have a hole between them
_ROUNDING_DEGREES = 1e-9
_SINGLE_DEGREES = 2.0**-14  # two units in the last place of a float32 near 360, or about 7 m
_EXACT_DEGREES = 2.0**-12  # float32 holds the multiples of this exactly
_LARGEST_SHARE = 0.05  # of a step, that rounding may account for


class Bracket(NamedTuple):
    """The nodes on either side of each value, and how far it is from the lower to the upper.

    A value on a node has that node twice. Only `inside` means anything for one outside the axis.
    """

    lower: NDArray[np.intp]
    upper: NDArray[np.intp]
    share: NDArray[np.float64]
    inside: NDArray[np.bool_]

    @classmethod
    def on_nodes(cls, nodes: NDArray[np.intp], inside: NDArray[np.bool_]) -> "Bracket":
        return cls(nodes, nodes, np.zeros(len(nodes)), inside)

    def nearest(self) -> "Bracket":
        return self.on_nodes(np.where(self.share > 0.5, self.upper, self.lower), self.inside)

    def take(self, rows: NDArray) -> "Bracket":
        return Bracket(*(array[rows] for array in self))


class Axis(NamedTuple):
    nodes: NDArray  # ascending
    positions: NDArray[np.intp]  # where each is stored
    joined: NDArray[np.bool_]  # whether values may lie between each and the next
    tolerance: float = 0  # a value that is this close to a node is on it

    @classmethod
    def of_latitudes(cls, degrees: NDArray[np.float64]) -> "Axis":
        nodes, positions = np.unique(degrees, return_index=True)
        return cls(nodes, positions, np.arange(len(nodes)) < len(nodes) - 1, _tolerance(nodes))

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
            _tolerance(nodes),
        )

    @classmethod
    def of_times(cls, times: NDArray[np.int64], max_gap: int | None) -> "Axis":
        """`times` ascend. The usual step is the lower median."""
        steps = np.diff(times)
        if max_gap is None:
            max_gap = int(GAP * np.sort(steps)[(len(steps) - 1) // 2]) if len(steps) else 0
        return cls(times, np.arange(len(times)), np.r_[steps <= max_gap, False])

    @property
    def allows_rounding(self) -> bool:
        """Whether a value that float32 has moved off a node counts as on it."""
        return self.tolerance > _ROUNDING_DEGREES

    def exact(self) -> "Axis":
        """Return the axis with no allowance for float32."""
        return self._replace(tolerance=_ROUNDING_DEGREES)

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


def _tolerance(nodes: NDArray[np.float64]) -> float:
    """Return how far a position may be from the node that it was meant to equal.

    Either may have been stored as float32, from -180 or from 0, and 359.9 rounds unlike -0.1.
    """
    if not (nodes % _EXACT_DEGREES).any():
        return _ROUNDING_DEGREES
    step = np.median(np.diff(nodes)) if len(nodes) > 1 else np.inf
    return min(_SINGLE_DEGREES, _LARGEST_SHARE * float(step))
