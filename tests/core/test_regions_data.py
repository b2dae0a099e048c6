"""`SameFit` finds known regions, and awkward data does not break it."""

import numpy as np
import pytest
import xarray as xr
from sklearn.metrics import adjusted_rand_score

from coexdbscan import CoExDBSCAN, SameFit
from coexdbscan.synthetic.regimes import LAYOUTS, grid_regimes, touching_masses
from tests.regions_scenes import lattice

LINE, EVEN = SameFit(x=0, y=1), SameFit(y=1)
SLOPES, OFFSETS = np.array([1, -1, 0.3, 2]), np.array([0, 1, 3, -2])


def regions(positions, x, y, constraint=LINE, eps=3, min_samples=4, **options):
    model = CoExDBSCAN(eps, min_samples, constraints=[constraint], n_jobs=1, **options)
    return model.fit(positions, features=np.column_stack([x, y])).labels_


def quarters(seed, positions=None):
    """Positions in a square of side 40, x, y on a line for each quarter, and the quarter."""
    rng = np.random.default_rng(seed)
    positions = rng.uniform(0, 40, (2500, 2)) if positions is None else positions
    truth = (positions[:, 0] > 18.5) * 2 + (positions[:, 1] > 22.5)
    x = rng.normal(size=len(truth))
    return rng, positions, x, SLOPES[truth] * x + OFFSETS[truth], truth


def assert_found(labels, truth, score=0.95, spare=0):
    assert adjusted_rand_score(truth, labels) >= score
    assert labels.max() + 1 <= len(set(truth)) + spare


@pytest.mark.parametrize(("noise", "least"), [(0.1, 0.97), (0.2, 0.94), (0.3, 0.89)])
def test_regimes_on_a_grid_are_found_with_the_defaults(noise, least):
    model = CoExDBSCAN(1.5, 3, spatial_dims=[0, 1], constraints=[SameFit(x=[2, 3], y=4)], n_jobs=1)
    grids = [grid_regimes(layout, noise, seed) for layout in LAYOUTS for seed in range(6)]
    scores = [adjusted_rand_score(truth, model.fit_predict(points)) for points, truth in grids]
    assert np.mean(scores) >= least


def test_touching_air_masses_are_found_with_the_defaults(data):
    model = CoExDBSCAN(556, 50, metric="great_circle", spatial_dims=[0, 1], n_jobs=1)
    model.set_params(constraints=[SameFit(x=2, y=3)])
    granules = map(xr.load_dataset, sorted((data / "iasi" / "granules").glob("*.nc")))
    positions = np.vstack([np.column_stack([each.lon, each.lat]) for each in granules])
    scenes = [touching_masses(positions, seed=seed) for seed in range(3)]
    scores = [adjusted_rand_score(truth, model.fit_predict(points)) for points, truth in scenes]
    assert np.mean(scores) >= 0.9


def spiked(rng, values, share, size):
    return values + size * (rng.random(len(values)) < share) * rng.normal(size=len(values))


NOISES = {
    "normal": lambda rng, at: 0.3 * rng.normal(size=len(at)),
    "none": lambda rng, at: 0,
    "heavy_tails": lambda rng, at: 0.2 * rng.standard_t(2, len(at)),
    "cauchy": lambda rng, at: 0.1 * rng.standard_cauchy(len(at)),
    "outliers": lambda rng, at: spiked(rng, 0.2 * rng.normal(size=len(at)), 0.03, 50),
    "fill_values": lambda rng, at: spiked(rng, 0.2 * rng.normal(size=len(at)), 0.002, 1e36),
    "rising": lambda rng, at: 0.05 * 10 ** (at[:, 0] / 40) * rng.normal(size=len(at)),
    "noisy_strip": lambda rng, at: np.where(at[:, 1] < 10, 0.5, 0.1) * rng.normal(size=len(at)),
    "exact_in_places": lambda rng, at: 0.2 * (at[:, 1] < 15) * rng.normal(size=len(at)),
}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("noise", NOISES)
def test_regions_are_found_in_any_noise(noise, seed):
    rng, positions, x, y, truth = quarters(seed)
    assert_found(regions(positions, x, y + NOISES[noise](rng, positions)), truth, 0.93, 2)


@pytest.mark.parametrize("noise", NOISES)
def test_noise_about_one_line_parts_off_at_most_a_speck(noise):
    rng, positions, x, _, _ = quarters(2)
    labels = regions(positions, x, 2 * x + NOISES[noise](rng, positions))
    assert np.bincount(labels).max() >= 0.99 * len(labels)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("constraint", [LINE, EVEN, SameFit(y=[0, 1])])
def test_scrambled_values_divide_nothing(constraint, seed):
    rng, positions, x, y, _ = quarters(seed)
    y += 0.3 * rng.normal(size=len(y))
    assert regions(rng.permutation(positions), x, y, constraint).max() == 0


def test_outliers_in_x_do_not_tilt_the_fits():
    scores = []
    for rng, positions, x, y, truth in map(quarters, range(20)):
        y += 0.3 * rng.normal(size=len(y))
        scores.append(adjusted_rand_score(truth, regions(positions, spiked(rng, x, 0.02, 100), y)))
    assert np.mean(scores) >= 0.94


POSITIONS = {
    "lattice": lambda rng: lattice(40, 40),
    "repeated": lambda rng: np.repeat(rng.uniform(0, 40, (800, 2)), 4, axis=0),
    "stations": lambda rng: np.repeat(lattice(14, 14) * 3, 30, axis=0),
    "hundredfold": lambda rng: np.vstack(
        [rng.uniform(0, 40, (1600, 2)), rng.uniform(16, 24, (6400, 2))]
    ),
    "space": lambda rng: rng.uniform(0, [40, 40, 6], (4000, 3)),
}


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev"])
@pytest.mark.parametrize("layout", POSITIONS)
def test_regions_are_found_however_the_points_lie(layout, metric):
    rng, positions, x, y, truth = quarters(0, POSITIONS[layout](np.random.default_rng(1)))
    y += 0.2 * rng.normal(size=len(y))
    assert_found(regions(positions, x, y, eps=4, metric=metric), truth)


def test_a_series_is_cut_where_its_line_changes():
    rng, truth = np.random.default_rng(0), np.arange(1000) // 250
    x = rng.normal(size=1000)
    y = SLOPES[truth] * x + OFFSETS[truth] + 0.2 * rng.normal(size=1000)
    assert_found(regions(np.arange(1000)[:, None], x, y), truth, 0.98)


@pytest.mark.parametrize("noise", [0, 0.2])
def test_with_a_constant_x_regions_have_an_even_y(noise):
    rng, positions, x, _, truth = quarters(0)
    y = OFFSETS[truth] + noise * rng.normal(size=len(x))
    assert_found(regions(positions, np.full(len(x), 7.7), y), truth)
    assert_found(regions(positions, x, y, EVEN), truth)


@pytest.mark.parametrize("value", [0, 0.1, -1e30])
def test_a_constant_y_divides_nothing(value):
    _, positions, x, _, _ = quarters(0)
    y = np.full(len(x), value)
    for constraint in (LINE, EVEN):
        assert regions(positions, x, y, constraint).max() == 0
        assert regions(positions, y, y, constraint).max() == 0


@pytest.mark.parametrize(
    ("scale", "offset"), [(1, 1e9), (1000, 0), (1 / 3, 273.15), (1e-30, 0), (1e30, 0), (-1, 0)]
)
def test_units_and_offsets_change_only_what_rounding_decides(scale, offset):
    rng, positions, x, y, truth = quarters(0)
    y += 0.3 * rng.normal(size=len(y))
    expected = regions(positions, x, y)
    assert_found(regions(positions, x * scale + offset, y / scale - offset), expected, 0.995)
    assert_found(regions(positions * scale + offset, x, y, eps=3 * abs(scale)), truth, spare=1)


def test_single_precision_is_no_scatter_to_divide_by():
    _, positions, x, y, truth = quarters(0)
    single = (each.astype(np.float32) for each in (positions, x + 5, y + 280))
    assert_found(regions(*single), truth, 0.98)


@pytest.mark.parametrize("constraint", [LINE, EVEN, SameFit(x=0, y=1, n_clusters=5)])
class TestFewPlaces:
    def test_points_at_one_position_stay_together(self, constraint):
        _, positions, x, y, _ = quarters(0)
        assert set(regions(0 * positions + 3, x, y, constraint)) == {0}

    @pytest.mark.parametrize("count", [1, 2, 3])
    def test_a_few_points_have_regions(self, constraint, count):
        x = np.arange(count) * 1.0
        labels = regions(x[:, None], x, x**2, constraint, min_samples=1)
        assert list(labels) == (list(range(count)) if constraint.n_clusters else [0] * count)

    def test_everything_may_be_noise(self, constraint):
        _, positions, x, y, _ = quarters(0)
        assert set(regions(positions, x, y, constraint, eps=1e-3)) == {-1}

    def test_every_point_may_be_its_own_cluster(self, constraint):
        _, positions, x, y, _ = quarters(0)
        labels = regions(positions, x, y, constraint, eps=1e-9, min_samples=1)
        np.testing.assert_array_equal(labels, np.arange(len(x)))


@pytest.mark.parametrize("wanted", [1, 2, 4, 9, 50, 300])
@pytest.mark.parametrize("values", ["lines", "exact", "scrambled", "constant"])
def test_n_clusters_is_met_whatever_the_values(values, wanted):
    rng, positions, x, y, _ = quarters(0)
    noisy = y + 0.3 * rng.normal(size=len(y))
    y = {"lines": noisy, "exact": y, "scrambled": rng.permutation(y), "constant": 0 * y}[values]
    assert regions(positions, x, y, SameFit(x=0, y=1, n_clusters=wanted)).max() + 1 == wanted


@pytest.mark.parametrize(("wanted", "size"), [(4, 300), (10, 100), (30, 30)])
def test_n_clusters_counts_regions_that_are_large_enough(wanted, size):
    rng, positions, x, y, _ = quarters(0)
    y += 0.3 * rng.normal(size=len(y))
    labels = regions(positions, x, y, SameFit(x=0, y=1, n_clusters=wanted), min_cluster_size=size)
    assert labels.max() + 1 == wanted
    assert np.bincount(labels).min() >= size


def test_a_larger_penalty_gives_fewer_regions():
    rng, positions, x, y, _ = quarters(0)
    y += 0.3 * rng.normal(size=len(y)) + np.sin(positions[:, 0] / 3)
    found = [regions(positions, x, y, SameFit(0, 1, penalty=p)) for p in (0, 50, 2000, np.inf)]
    counts = [labels.max() + 1 for labels in found]
    assert counts[0] > counts[1] > counts[2] > counts[3] == 1


def test_a_huge_eps_still_gives_regions():
    rng, positions, x, y, truth = quarters(0)
    assert_found(regions(positions, x, y + 0.2 * rng.normal(size=len(y)), eps=1e12), truth)


def test_n_clusters_is_met_when_most_points_are_noise():
    rng = np.random.default_rng(0)
    positions = np.vstack([rng.random((400, 2)), 10 + 3000 * rng.random((20_000, 2))])
    data = np.column_stack([positions, rng.normal(size=len(positions))])
    model = CoExDBSCAN(0.3, 5, spatial_dims=[0, 1], constraints=[SameFit(y=2, n_clusters=100)])
    assert model.fit(data).labels_.max() + 1 == 100
