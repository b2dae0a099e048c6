"""Regions that touch and differ only in how one quantity depends on others."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial import KDTree

from coexdbscan.errors import JobError

_SIDE = 25
_CELLS = np.indices((_SIDE, _SIDE)).reshape(2, -1).T
_COEFFICIENTS = np.arange(-2, 3)
_REGIMES = len(_COEFFICIENTS)
_FEWEST_CELLS = 10

_WAVE_HEIGHT = 0.15  # of the masses' borders, as a share of a mass's typical width
_WAVE_LENGTHS = (1, 2)  # in the same unit


def _rectangles(random: np.random.Generator) -> NDArray[np.int64]:
    return _CELLS[:, 0] // (_SIDE // _REGIMES)


def _voronoi_cells(random: np.random.Generator) -> NDArray[np.int64]:
    return KDTree(random.choice(_CELLS, _REGIMES, replace=False)).query(_CELLS)[1]


def _grown_at_random(random: np.random.Generator) -> NDArray[np.int64]:
    """From one cell each, regions claim free cells beside them, in a random order."""
    owner = np.full((_SIDE, _SIDE), -1)
    starts = random.choice(_CELLS, _REGIMES, replace=False).tolist()
    claims = [(row, column, region) for region, (row, column) in enumerate(starts)]
    while claims:
        row, column, region = claims.pop(random.integers(len(claims)))
        if 0 <= row < _SIDE and 0 <= column < _SIDE and owner[row, column] < 0:
            owner[row, column] = region
            claims += [(row + step, column, region) for step in (-1, 1)]
            claims += [(row, column + step, region) for step in (-1, 1)]
    return owner.ravel()


LAYOUTS: dict[str, Callable[[np.random.Generator], NDArray[np.int64]]] = {
    "rectangular": _rectangles,
    "voronoi": _voronoi_cells,
    "irregular": _grown_at_random,
}


def grid_regimes(
    layout: str = "voronoi", noise: float = 0.1, seed: int = 0
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Five regions of a 25 × 25 grid, each with its own y = b₁x₁ + b₂x₂ + noise.

    The x are uniform from 0 to 1, and b₁ and b₂ are each a shuffle of -2 to 2 over the regions.
    After the experiment of Guo, Python and Liu (IJGIS 2023); these are not their own grids.

    Parameters
    ----------
    layout : {"rectangular", "voronoi", "irregular"}
        The shape of the regions, each of which has at least 10 cells.
    noise : float
        The standard deviation of y about its fit.

    Returns
    -------
    points : array of shape (625, 5)
        The columns are row, column, x₁, x₂ and y.
    truth : array of shape (625,)
    """
    if layout not in LAYOUTS:
        raise JobError(f"layout must be one of {list(LAYOUTS)}, not {layout!r}")
    random = np.random.default_rng(seed)
    truth = LAYOUTS[layout](random)
    while np.bincount(truth, minlength=_REGIMES).min() < _FEWEST_CELLS:
        truth = LAYOUTS[layout](random)

    x = random.random((len(_CELLS), 2))
    slopes = np.column_stack([random.permutation(_COEFFICIENTS) for _ in range(2)])
    y = (slopes[truth] * x).sum(axis=1) + random.normal(0, noise, len(x))
    return np.column_stack([_CELLS, x, y]), truth


def touching_masses(
    positions: ArrayLike, masses: int = 15, seed: int = 0
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Air masses with wavy borders and no gap between them, each with its own line of y on x.

    x has a standard deviation of 2 everywhere. The slopes are uniform from 0.2 to 1, the offsets
    have a standard deviation of 2, and the scatter is 1. So two masses may be alike by chance.

    Parameters
    ----------
    positions : array of shape (n, 2)
        Such as longitude and latitude. The masses are drawn as if on a flat map.

    Returns
    -------
    points : array of shape (n, 4)
        The columns are the two of `positions`, x and y.
    truth : array of shape (n,)
    """
    places = np.asarray(positions, np.float64)
    if places.ndim != 2 or places.shape[1] != 2 or not 1 <= masses <= len(places):
        raise JobError(
            f"{masses} masses need positions of shape (n, 2), with at least one for each mass, "
            f"not {places.shape}"
        )
    random = np.random.default_rng(seed)
    width = np.ptp(places, axis=0).mean() / np.sqrt(masses) or 1.0
    waves = places[:, ::-1] / (width * random.uniform(*_WAVE_LENGTHS, 2)) + random.random(2)
    warped = places + _WAVE_HEIGHT * width * np.sin(2 * np.pi * waves)
    truth = KDTree(random.choice(warped, masses, replace=False)).query(warped)[1]

    slope, offset = random.uniform(0.2, 1, masses), random.normal(0, 2, masses)
    x = random.normal(0, 2, len(places))
    y = slope[truth] * x + offset[truth] + random.normal(0, 1, len(places))
    return np.column_stack([places, x, y]), truth
