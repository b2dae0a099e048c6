"""The scatter about local fits, and how much each piece is to be believed."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.fits import fit_lines
from coexdbscan.core.regions.arrays import Edges, quantiles_by_group
from coexdbscan.core.regions.pieces import Pieces
from coexdbscan.core.regions.seeds import Seeds
from coexdbscan.core.regions.terms import Terms

LEAST_SCATTER = 1e-6  # of the values' spread: exact lines have this much, as float32 rounds them
_PRIOR_DEGREES = 4  # how many residuals the surroundings count for, beside a piece's own
_NOISIER_FROM = 1.5  # chance alone raises the variance around a patch by up to this factor ...
_OWN_NOISIER_FROM = 2  # ... and that of one piece by this
_LEAST_COHERENT = 5


class Noise(NamedTuple):
    """Variances have a column for each y."""

    variance: NDArray[np.float64]  # the window's typical one
    local: NDArray[np.float64]  # around each patch, and never below the typical one
    weight: NDArray[np.float64]  # of each point of a piece: 1 at most, and 0 for outliers


def fits_of(
    size: NDArray, mean: NDArray, comoment: NDArray, terms: Terms
) -> tuple[NDArray, NDArray, NDArray]:
    """Slopes (m, y, x), intercepts (m, y) and sums of squared residuals (m, y)."""
    fits = []
    for y in terms.y:
        dims = [*terms.x, y]
        slopes, intercept, mse = fit_lines(size, mean[:, dims], comoment[:, dims][:, :, dims])
        fits.append((slopes, intercept, mse * size))
    slopes, intercepts, squares = (np.stack(each, axis=1) for each in zip(*fits, strict=True))
    return slopes, intercepts, squares


def estimate_noise(pieces: Pieces, touching: Edges, seeds: Seeds, terms: Terms) -> Noise:
    patches = seeds.patches
    # Outliers that are most of their patch are a region in the making.
    patch_size = np.bincount(pieces.patch, pieces.size, patches)[pieces.patch]
    coherent = (2 * pieces.size > patch_size) & (pieces.size >= _LEAST_COHERENT)
    believed = (pieces.mark % 2 == 0) | coherent

    degrees = np.maximum(pieces.size - len(terms.x) - 1, 0) * believed
    squares = fits_of(pieces.size.astype(np.float64), pieces.mean, pieces.comoment, terms)[2]
    squares[degrees == 0] = 0
    patch_degrees = np.bincount(pieces.patch, degrees, patches)
    known = patch_degrees >= 1
    # The median of a chi-squared variable, after Wilson and Hilferty.
    expected = patch_degrees[known] * (1 - 2 / (9 * patch_degrees[known])) ** 3

    variance, local = np.empty(len(terms.y)), np.empty((patches, len(terms.y)))
    for k, y in enumerate(terms.y):
        spread = seeds.steps.spread[y]
        own = np.full(patches, np.nan)
        own[known] = np.bincount(pieces.patch, squares[:, k], patches)[known] / expected
        typical = np.median(own[known]) if known.any() else (spread / 100) ** 2
        variance[k] = max(typical, (LEAST_SCATTER * spread) ** 2)
        around = _median_around(_median_around(own / variance[k], touching), touching)
        local[:, k] = variance[k] * np.fmax(around / _NOISIER_FROM, 1)

    usual = local[pieces.patch]
    own = (squares + _PRIOR_DEGREES * usual) / (degrees + _PRIOR_DEGREES)[:, None]
    excess = (np.maximum(usual, own / _OWN_NOISIER_FROM) / variance).max(axis=1)
    return Noise(variance, local, believed / excess)


def _median_around(values: NDArray, touching: Edges) -> NDArray[np.float32]:
    """Of the non-negative values of each patch and of those that touch it. NaN is unknown."""
    itself = np.arange(len(values), dtype=np.int32)
    patch = np.concatenate([itself, touching.first, touching.second])
    found = values.astype(np.float32)[np.concatenate([itself, touching.second, touching.first])]
    known = ~np.isnan(found)
    [median] = quantiles_by_group(patch[known], found[known].view(np.uint32), len(values), [0.5])
    return median.astype(np.int32).view(np.float32)  # the bits of -1 are a NaN
