"""Scenes with spatially correlated noise: some with true borders, and some with none to find."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.ndimage import gaussian_filter

from coexdbscan.errors import JobError

_SIDE = 120
_ROW, _COLUMN = np.indices((_SIDE, _SIDE)).reshape(2, -1)
_CELLS = np.column_stack([_ROW, _COLUMN]).astype(np.float64)
_WAVES = 200  # in a smooth random field

Random = np.random.Generator
Scene = tuple[NDArray[np.float64], NDArray[np.int64]]


def smooth_field(positions: ArrayLike, scale: float, seed: int = 0) -> NDArray[np.float64]:
    """A Gaussian random field of variance 1 at positions of shape (n, d).

    Its correlation at a distance r is exp(-r² / (2 scale²)). It is a sum of random waves.
    """
    places, random = np.asarray(positions, np.float64), np.random.default_rng(seed)
    field = np.zeros(len(places))
    for wavenumber in random.normal(0, 1 / scale, (_WAVES, places.shape[1])):
        field += np.cos(places @ wavenumber + random.uniform(0, 2 * np.pi))
    return field * np.sqrt(2 / _WAVES)


def _white(random: Random) -> NDArray:
    return random.normal(size=len(_CELLS))


def _blurred(random: Random, cells: float | tuple[float, float]) -> NDArray:
    """White noise under a Gaussian blur, scaled back to variance 1."""
    field = gaussian_filter(random.normal(size=(_SIDE, _SIDE)), cells, mode="wrap").ravel()
    return field / field.std()


def _smooth(random: Random, scale: float = 15) -> NDArray:
    return smooth_field(_CELLS, scale, int(random.integers(2**31)))


def _many_scales(random: Random) -> NDArray:
    return np.sum([2**k * _blurred(random, 3**k / 2) for k in range(4)], axis=0)


def _ramp(random: Random) -> NDArray:
    angle = random.uniform(0, 2 * np.pi)
    return (_ROW * np.cos(angle) + _COLUMN * np.sin(angle)) / 12


def _halves(random: Random, along: NDArray, across: NDArray) -> NDArray[np.int64]:
    """0 or 1, on either side of a wavy line."""
    wave = random.uniform(0, 6) * np.sin(along / random.uniform(8, 20) + random.uniform(0, 7))
    return (across > random.uniform(45, 75) + wave).astype(np.int64)


def _quarters(random: Random) -> NDArray[np.int64]:
    return 2 * _halves(random, _ROW, _COLUMN) + _halves(random, _COLUMN, _ROW)


_WITHOUT_BORDERS: dict[str, Callable[[Random], NDArray]] = {
    "white noise": _white,
    "noise blurred by 1": lambda random: _blurred(random, 1),
    "noise blurred by 2": lambda random: _blurred(random, 2),
    "noise blurred by 4": lambda random: _blurred(random, 4),
    "smooth field": lambda random: _smooth(random) + 0.2 * _white(random),
    "faint smooth field": lambda random: 0.5 * _smooth(random) + _white(random),
    "field of many scales": _many_scales,
    "ramp": lambda random: _ramp(random) + 0.3 * _white(random),
    "skewed field": lambda random: np.exp(0.7 * _smooth(random, 8)) + 0.1 * _white(random),
    "striped field": lambda random: _blurred(random, (10, 1.5)) + 0.3 * _white(random),
    "uneven noise": lambda random: (1 + 2 * _COLUMN / _SIDE) * _blurred(random, 1.5),
}
_WITH_BORDERS = (
    "four levels, blurred by 1",
    "four levels, blurred by 2",
    "four levels on a smooth field",
    "front on a ramp",
    "four slopes, blurred by 2",
)
SCENES_WITHOUT_BORDERS, SCENES_WITH_BORDERS = tuple(_WITHOUT_BORDERS), _WITH_BORDERS


def correlated_scene(name: str, seed: int = 0) -> Scene:
    """A grid of 120 × 120 cells, for which an eps of 3.1 suits.

    Parameters
    ----------
    name : str
        One of `SCENES_WITHOUT_BORDERS` or `SCENES_WITH_BORDERS`. Adjacent levels differ by at
        least twice the standard deviation of the noise.

    Returns
    -------
    points : array of shape (14400, 4)
        The columns are row, column, x and y. Only in "four slopes" does y depend on x.
    truth : array of shape (14400,)
    """
    random = np.random.default_rng([seed, *name.encode()])
    x, truth = _white(random), _quarters(random)
    levels = 2.0 * random.permutation(4)[truth]
    match name:
        case "four levels, blurred by 1":
            y = levels + _blurred(random, 1)
        case "four levels, blurred by 2":
            y = levels + _blurred(random, 2)
        case "four levels on a smooth field":
            y = levels + _smooth(random) + 0.3 * _white(random)
        case "front on a ramp":
            truth //= 2
            y = 2 * truth + _ramp(random) + 0.3 * _white(random)
        case "four slopes, blurred by 2":
            y = (levels / 2 - 1.5) * x + _blurred(random, 2)
        case _ if name in _WITHOUT_BORDERS:
            truth, y = 0 * truth, _WITHOUT_BORDERS[name](random)
        case _:
            raise JobError(
                f"name must be one of {[*_WITHOUT_BORDERS, *_WITH_BORDERS]}, not {name!r}"
            )
    return np.column_stack([_CELLS, x, y]), truth
