"""A few separate air masses that follow a script: they drift, appear, end, merge and split."""

import math
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.synthetic.air import Lines, ripples
from coexdbscan.synthetic.orbit import directions

LEAST_WINDOWS = 6
_RADIUS_DEGREES = 10
_DRIFT_DEGREES = 3
_MASSES = 9


class Event(NamedTuple):
    """A change between `window - 1` and `window`, in terms of the `truth` of air masses."""

    kind: Literal["birth", "end", "merge", "split"]
    window: int
    before: tuple[int, ...]
    after: tuple[int, ...]


def scene_events(windows: int) -> list[Event]:
    """What happens in a scene of this many windows, in order.

    Air masses 0, 2, 3 and 5 are there from the start, as is 8, which ends. Half-way through, 0
    crosses the antimeridian, and 2 and 3 merge on it.
    """
    return [
        Event("birth", windows // 4, (), (1,)),
        Event("merge", windows // 2, (2, 3), (4,)),
        Event("split", 2 * windows // 3, (5,), (6, 7)),
        Event("end", 5 * windows // 6, (8,), ()),
    ]


class Scene:
    """The air masses of `scene_events`, among sparse observations that belong to none."""

    swath_km = 3200.0  # Wide enough that no gap between swaths cuts an air mass in two.
    clear_share = 0.025
    covered_share = 0.05

    def __init__(self, seed: int, windows: int) -> None:
        self._seed, self._windows = seed, windows
        centres = directions(np.arange(_MASSES) * 40.0, np.zeros(_MASSES))
        self.lines = Lines.draw(centres, np.random.default_rng([seed, 0]))

    def look(self, vectors: NDArray, window: int) -> tuple[NDArray[np.int16], NDArray]:
        """The air mass at each of the vectors (3, n), or -1, and the chance of an observation."""
        masses, lon, lat = np.array(self._discs(window)).T
        centres = directions(lon + _DRIFT_DEGREES * (window - self._windows // 2), lat)
        outline = ripples(vectors, 6, np.random.default_rng([self._seed, 1]))
        edge = np.cos(math.radians(_RADIUS_DEGREES) * (1 + 0.15 * np.tanh(outline)))
        truth = np.full(vectors.shape[1], -1, np.int16)
        for mass, centre in zip(masses, centres, strict=True):
            truth[centre @ vectors > edge] = mass
        return truth, np.where(truth < 0, np.float32(0.003), np.float32(1))

    def keep(self, chance: NDArray, count: int, random: np.random.Generator) -> NDArray[np.intp]:
        """Each pixel by its own chance, since a granule may pass over few air masses or many."""
        return np.flatnonzero(random.random(len(chance), np.float32) < 0.7 * chance)

    def _discs(self, window: int) -> list[tuple[int, float, float]]:
        """(air mass, lon, lat) of the discs that make up the air masses, before the drift."""
        birth, merge, split, end = (event.window for event in scene_events(self._windows))
        discs: list[tuple[int, float, float]] = [(0, 180, 48)]
        if window >= birth:
            discs.append((1, 60, -40))
        if window < end:
            discs.append((8, -70, 40))
        for side in (0, 1):
            sign = 2 * side - 1
            merging = _half_distance(merge - window)
            discs.append((4 if window >= merge else 2 + side, 180, -12 + sign * merging))
            splitting = _half_distance(window - split + 1)
            discs.append((6 + side if window >= split else 5, -10, sign * splitting))
        return discs


def _half_distance(steps: int) -> float:
    """Degrees from two discs to their midpoint. They overlap at step 0 and are apart from 1."""
    return min(14 + steps, 19) if steps > 0 else max(6 + steps, 2)
