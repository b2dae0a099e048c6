"""Statistics of directions, such as winds, for which 350° and 10° are 20° apart.

`turn` is a full turn in the values' own units. A set of angles is treated as circular only if it
*wraps*: its values span more than half a turn, and at most a whole one. Directions on both sides of
north do, and zenith angles cannot. Angles that span more have been unwrapped, and are ordinary
numbers. The mean and the deviation are those of the mean unit vector. For a quantile or a slope,
the circle is cut opposite that vector.

The `jitable` functions take arrays in Python, and single numbers in a kernel.
"""

from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.compile.internals import jitable
from coexdbscan.core.sphere import unit_vectors

_Angles = TypeVar("_Angles", float, NDArray[np.float64])
_SLACK = 1e-6  # of a turn, since float32 rounds π up
_ROUNDING = 1e-12
_SHORTEST = np.finfo(float).eps  # the length of a mean vector, so that its logarithm is finite


@jitable(forceinline=True)
def within_a_turn(low: _Angles, high: _Angles, turn: float) -> bool | NDArray[np.bool_]:
    """Return whether angles from `low` to `high` span no more than a turn."""
    return high - low < turn * (1 + _SLACK)


@jitable(forceinline=True)
def wraps(low: _Angles, high: _Angles, turn: float) -> bool | NDArray[np.bool_]:
    """Return whether angles from `low` to `high` need circular statistics."""
    return (high - low > turn * (0.5 + _SLACK)) & within_a_turn(low, high, turn)


@jitable(forceinline=True)
def unwrapped(angle: _Angles, centre: _Angles, turn: float) -> _Angles:
    """Return the same direction as `angle`, within half a turn of `centre`."""
    return angle - turn * np.rint((angle - centre) / turn)


@jitable(forceinline=True)
def in_range(angle: _Angles, low: _Angles, turn: float) -> _Angles:
    """Return the same direction as `angle`, in the range of data whose least value is `low`.

    That is within half a turn of 0 if `low` is negative, and otherwise from 0 to a turn.
    """
    start = (low < 0) * (-turn / 2) + 0.0  # adding 0 avoids a negative zero
    turns = np.floor((angle - start) / turn + _ROUNDING)  # north must not round to a full turn
    return np.maximum(angle - turns * turn, start)


@jitable(forceinline=True)
def direction_of(sine: _Angles, cosine: _Angles, turn: float) -> _Angles:
    """Return the direction of a vector, within half a turn of 0."""
    return np.arctan2(sine, cosine) / (2 * np.pi) * turn


@jitable(forceinline=True)
def deviation(sine: _Angles, cosine: _Angles, turn: float) -> _Angles:
    """Return the circular standard deviation, √(−2 ln R), of a mean vector of length R."""
    length = np.minimum(np.maximum(np.hypot(sine, cosine), _SHORTEST), 1.0)
    return np.sqrt(2 * np.log(1 / length)) * turn / (2 * np.pi)


def sines_and_cosines(angles: NDArray, turn: float) -> tuple[NDArray, NDArray]:
    """Return the sines and the cosines, with the same bits on every machine. NaN stays NaN."""
    cosines, sines, _ = unit_vectors(angles * (360 / turn), np.zeros(len(angles))).T
    return sines, cosines


def interpolated(start: NDArray, end: NDArray, share: NDArray, turn: float) -> NDArray:
    """Return the directions a `share` of the way from `start` to `end`, going the short way."""
    low, high = np.minimum(start, end), np.maximum(start, end)
    short_way = start + (unwrapped(end, start, turn) - start) * share
    ordinary = start + (end - start) * share
    return np.where(wraps(low, high, turn), in_range(short_way, low, turn), ordinary)


class Directions(NamedTuple):
    """Sets of angles, each summarised by its mean sine and cosine, and its extremes."""

    sine: NDArray[np.float64]
    cosine: NDArray[np.float64]
    low: NDArray[np.float64]
    high: NDArray[np.float64]
    turn: float

    def circular_mean(self) -> NDArray[np.float64]:
        """Return each set's mean direction, or NaN where its directions cancel."""
        mean = in_range(direction_of(self.sine, self.cosine, self.turn), self.low, self.turn)
        return np.where(np.hypot(self.sine, self.cosine) > _ROUNDING, mean, np.nan)

    def mean(self, ordinary: NDArray | float) -> NDArray[np.float64]:
        """Return the circular mean of the sets that wrap, and `ordinary` for the others."""
        return np.where(wraps(self.low, self.high, self.turn), self.circular_mean(), ordinary)

    def std(self, ordinary: NDArray) -> NDArray[np.float64]:
        """Return the circular deviation of the sets that wrap, and `ordinary` for the others."""
        circular = deviation(self.sine, self.cosine, self.turn)
        return np.where(wraps(self.low, self.high, self.turn), circular, ordinary)
