"""The thinning, kriging and generalised least squares of the evidence, against dense algebra."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from coexdbscan.core.index.knn import NOWHERE
from coexdbscan.core.regions.evidence import equations
from coexdbscan.core.regions.evidence.equations import Equations, whitened_layer
from coexdbscan.core.regions.evidence.kriging import krige, stencils_of
from coexdbscan.core.regions.evidence.thinning import PREDICTORS, thin
from coexdbscan.core.regions.evidence.whitening import Filter, Whitener
from coexdbscan.core.regions.sites import CLUSTER_STEP
from coexdbscan.synthetic import smooth_field

SIDE = 1e6


def arranged(rng, count, clusters=1):
    """Random sites in the order of their thinning, and the thinning."""
    places = np.rint(rng.uniform(0, SIDE, (count, 2)))
    sites = np.column_stack([places, CLUSTER_STEP * rng.integers(clusters, size=count)])
    thinning = thin(sites, 1)
    return sites[thinning.order], thinning


@pytest.mark.parametrize(("count", "clusters"), [(1, 1), (12, 1), (900, 1), (900, 40)])
def test_thinning_links_each_level_to_its_nearest_in_the_same_cluster(count, clusters):
    sites, thinning = arranged(np.random.default_rng(count), count, clusters)
    assert sorted(thinning.order) == list(range(count))
    distance = cdist(sites, sites)
    distance[(distance > 2 * SIDE) | np.eye(count, dtype=bool)] = np.inf

    for links in filter(len, thinning.links):
        level = np.pad(
            distance[: len(links), : len(links)], [(0, 0), (0, 8)], constant_values=np.inf
        )
        found = np.take_along_axis(level, links, axis=1)
        np.testing.assert_allclose(found, np.sort(level, axis=1)[:, :8], rtol=1e-5)

    # No point is predicted from itself by way of others, so the filter can be inverted.
    predicts = np.zeros((count, count + 1))
    np.put_along_axis(predicts, thinning.earlier, 1, axis=1)
    assert not np.linalg.matrix_power(predicts[:, :-1].astype(bool), count).any()
    assert np.isfinite(distance[predicts[:, :-1] > 0]).all()


@pytest.mark.parametrize("seed", range(3))
def test_kriging_solves_each_points_own_system(seed):
    rng = np.random.default_rng(seed)
    sites, thinning = arranged(rng, 301)
    weight, unit = rng.uniform(0.1, 1, len(sites)), SIDE / 17
    covariances = np.exp(rng.uniform(-2, 3, (2, 4)))
    stencils = stencils_of(sites.T[:2].copy(), weight, thinning.earlier, np.arange(301), unit)

    for (rough, smooth, a, b), weights, variance in zip(
        covariances, *krige(stencils, covariances), strict=True
    ):
        d = cdist(sites, sites) / unit
        full = rough / (1 + d / (4 * a)) ** 4 + smooth / (1 + d**2 / (8 * b**2)) ** 4
        full += np.diag(1 / weight)
        weights = weights.transpose(0, 2, 1).reshape(-1, PREDICTORS)
        for point, earlier in enumerate(thinning.earlier):
            known = earlier[earlier != NOWHERE]
            expected = np.linalg.solve(full[np.ix_(known, known)], full[known, point])
            np.testing.assert_allclose(weights[point, : len(known)], expected, atol=1e-9)
            left = full[point, point] - expected @ full[known, point]
            assert variance.ravel()[point] == pytest.approx(left)


@pytest.mark.parametrize("strength", [0, 3])
def test_whitened_noise_has_unit_variance_and_no_correlation(strength):
    rng = np.random.default_rng(0)
    sites, thinning = arranged(rng, 8000)
    weight = rng.choice([0.1, 1], len(sites))
    noise = strength * smooth_field(sites[:, :2], SIDE / 20) + rng.normal(0, weight**-0.5)

    white = Whitener(sites, weight, thinning, 1e-12).filter_for(noise).whiten(noise)
    for each in (0.1, 1):
        assert white[weight == each].std() == pytest.approx(1, abs=0.1)
    assert abs(np.corrcoef(white, white[thinning.links[0][:, 0]])[0, 1]) < 0.06


def half_squares(design, y):
    return np.sum((y - design @ np.linalg.lstsq(design, y)[0]) ** 2) / 2


@pytest.mark.parametrize("width", [1, 2, 3])
def test_fits_and_gains_are_those_of_dense_least_squares(width):
    rng, count, regions = np.random.default_rng(width), 400, 5
    region = np.arange(count, dtype=np.int32) * regions // count
    design = np.column_stack([np.ones(count), rng.normal(size=(count, width - 1))])
    y = (design * rng.normal(size=(regions, width))[region]).sum(axis=1) + rng.normal(size=count)
    members = np.maximum(np.arange(count)[:, None] - [30, 7, 1, 0], 0).astype(np.int32)
    white = Filter(members, np.column_stack([rng.uniform(-0.3, 0, (count, 3)), np.ones(count)]))

    y = white.whiten(y)
    columns = [white.whiten(x * (region == r)) for r in range(regions) for x in design.T]
    whitened = np.column_stack(columns).reshape(count, regions, width)
    found = Equations.of([whitened_layer(white, design, y, region, regions)])
    best = half_squares(whitened.reshape(count, -1), y)
    left = y - np.einsum("mrp,rp->m", whitened, found.fit[:, 0])
    assert left @ left / 2 == pytest.approx(best, abs=equations._SETTLED)

    first = np.array([0, 1, 3, 0])
    second = np.array([1, 2, 4, 4])
    for a, b, gains in zip(first, second, found.gains(first, second)[:, 0], strict=True):
        pair = whitened[:, [a, b]]
        own = left + np.einsum("mrp,rp->m", pair, found.fit[[a, b], 0])
        apart = half_squares(pair.reshape(count, -1), own)
        one_fit, one_slope = pair.sum(axis=1), np.hstack([pair.sum(axis=1), pair[:, 0, :1]])
        expected = [half_squares(one_fit, own) - apart, half_squares(one_slope, own) - apart]
        np.testing.assert_allclose(gains, expected, atol=1e-7)

    number = np.array([0, 0, 1, 2, 2], np.int32)
    joined = found.joined(number, np.array([0, 2, 3]))
    anew = Equations.of([whitened_layer(white, design, y, number[region], 3)])
    np.testing.assert_array_equal(joined.keys, anew.keys)
    np.testing.assert_allclose(joined.blocks, anew.blocks, atol=1e-9)
    np.testing.assert_allclose(joined.right, anew.right, atol=1e-9)
