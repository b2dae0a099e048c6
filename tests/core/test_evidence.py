"""`SameFit` keeps the borders that are there, finds none in noise, and says which is which."""

import numpy as np
import pytest
import xarray as xr
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from coexdbscan import CoExDBSCAN, SameFit
from coexdbscan.errors import ConstraintError
from coexdbscan.synthetic import SCENES_WITH_BORDERS, SCENES_WITHOUT_BORDERS, correlated_scene
from tests.regions_scenes import lattice

SEEDS = range(20_000, 20_005)


def fitted(points, x=None, eps=3.1, **keys):
    constraint = SameFit(x, points.shape[1] - 1, **keys)
    return CoExDBSCAN(eps, 5, spatial_dims=[0, 1], constraints=[constraint], n_jobs=1).fit(points)


def largest_share(labels):
    return np.bincount(labels[labels >= 0]).max() / len(labels)


@pytest.mark.parametrize("times", [1, 4])
@pytest.mark.parametrize("name", SCENES_WITHOUT_BORDERS)
def test_a_scene_without_borders_stays_whole(name, times):
    draws = (np.repeat(correlated_scene(name, seed)[0], times, axis=0) for seed in SEEDS)
    assert sum(largest_share(fitted(points).labels_) < 0.97 for points in draws) <= 1


@pytest.mark.parametrize("name", SCENES_WITH_BORDERS)
def test_true_regions_are_found_with_and_without_wild_outliers(name):
    x, clean, spoilt = 2 if "slopes" in name else None, [], []
    for seed in SEEDS:
        points, truth = correlated_scene(name, seed)
        model = fitted(points, x)
        assert (model.borders_.evidence > 1).all()
        clean.append(adjusted_rand_score(truth, model.labels_))

        rng = np.random.default_rng(seed)
        points[:, -1] += (rng.random(len(truth)) < 0.02) * rng.normal(0, 100, len(truth))
        spoilt.append(adjusted_rand_score(truth, fitted(points, x).labels_))
    assert np.mean(clean) >= 0.9
    assert np.mean(spoilt) >= 0.88


@pytest.mark.parametrize("stop", [{"n_clusters": 20}, {"penalty": 15}])
@pytest.mark.parametrize("name", ["noise blurred by 2", "smooth field", "ramp"])
def test_borders_that_were_asked_for_in_a_smooth_field_have_no_evidence(name, stop):
    model = fitted(correlated_scene(name, SEEDS[0])[0], **stop)
    assert model.labels_.max() + 1 >= 20
    assert len(model.borders_) >= 19
    assert model.borders_.evidence.max() <= 1


@pytest.mark.parametrize("stop", [{"n_clusters": 20}, {"penalty": 15}])
def test_among_borders_that_were_asked_for_only_the_front_has_evidence(stop):
    points, truth = correlated_scene("front on a ramp", SEEDS[0])
    model = fitted(points, **stop)
    side = np.bincount(model.labels_, truth) / np.bincount(model.labels_) > 0.5
    borders = model.borders_
    is_front = side[borders["first"]] != side[borders["second"]]
    assert (~is_front).sum() > 10
    np.testing.assert_array_equal(borders.evidence > 1, is_front)


def test_a_mosaic_in_white_noise_does_not_pass_for_a_random_field():
    cells, rng = lattice(120, 120), np.random.default_rng(0)
    truth = (cells[:, 0] // 15 * 8 + cells[:, 1] // 15).astype(int)
    points = np.column_stack([cells, rng.normal(0, 3, 64)[truth] + rng.normal(size=len(truth))])
    untested = fitted(points, penalty=12.5).labels_
    assert untested.max() > 40
    assert adjusted_rand_score(untested, fitted(points).labels_) > 0.95


@pytest.mark.parametrize("scattered", [False, True])
def test_the_table_gives_a_borders_step_and_length(scattered):
    rng = np.random.default_rng(0)
    places = rng.uniform(0, 100, (10_000, 2)) if scattered else lattice(100, 100)
    inside = np.linalg.norm(places - 50, axis=1) < 30
    model = fitted(np.column_stack([places, 7 * inside + rng.normal(size=10_000)]))

    [border] = model.borders_.itertuples()
    second_is_inside = inside[model.labels_ == border.second].mean() > 0.5
    assert border.step == pytest.approx(7 if second_is_inside else -7, abs=0.2)
    assert border.length == pytest.approx(2 * np.pi * 30, rel=0.1)
    assert border.evidence > 10


def test_there_are_borders_only_under_a_merge_constraint():
    points = correlated_scene("white noise")[0]
    assert list(fitted(points).borders_) == ["first", "second", "step", "evidence", "length"]
    assert fitted(points, eps=0.5).borders_.empty
    assert not hasattr(CoExDBSCAN(3.1, spatial_dims=[0, 1]).fit(points), "borders_")


@pytest.mark.parametrize(("gap", "wanted", "found"), [(10, 2, 3), (0, 1000, 300)])
def test_an_n_clusters_that_cannot_be_met_warns(gap, wanted, found):
    cells = lattice(30, 10)
    cells[:, 0] += gap * (cells[:, 0] // 10)
    points = np.column_stack([cells, np.random.default_rng(0).normal(size=300)])
    with pytest.warns(ConvergenceWarning, match=f"is {wanted}, but there are {found} regions"):
        fitted(points, n_clusters=wanted)


def unevenly_measured(seed):
    """Two halves 0.6 apart. Three in four observations are 20 times as uncertain as the rest."""
    cells, rng = lattice(80, 80), np.random.default_rng(seed)
    truth, error = cells[:, 0] >= 40, rng.choice([0.3, 6, 6, 6], len(cells))
    return np.column_stack([cells, error, 0.6 * truth + rng.normal(0, error)]), truth


def test_stated_errors_reveal_a_border_that_the_poor_observations_hide():
    draws = [unevenly_measured(seed) for seed in range(3)]
    for keys, low, high in [({"error": 2}, 0.85, 1), ({}, -0.1, 0.3)]:
        scores = [adjusted_rand_score(truth, fitted(X, **keys).labels_) for X, truth in draws]
        assert low <= np.mean(scores) <= high


def test_errors_count_only_up_to_a_common_factor():
    points, _ = unevenly_measured(0)
    scaled, even = points * [1, 1, 1024, 1], points * [1, 1, 0, 1] + [0, 0, 5, 0]
    np.testing.assert_array_equal(fitted(scaled, error=2).labels_, fitted(points, error=2).labels_)
    even[:, 3] += 20 * (even[:, 1] > 30)
    assert adjusted_rand_score(fitted(even).labels_, fitted(even, error=2).labels_) == 1


@pytest.mark.parametrize("value", [0, -1])
def test_an_error_must_be_above_zero(value):
    points, _ = unevenly_measured(0)
    points[17, 2] = value
    with pytest.raises(ConstraintError, match=f"must be above 0 but holds {value}"):
        fitted(points, error=2)


def test_a_shift_of_one_metre_keeps_the_map_of_iasi(data):
    granules = map(xr.load_dataset, sorted((data / "iasi" / "granules").glob("*.nc")))
    columns = [[each.lon, each.lat, np.log(each.h2o), each.delta_d] for each in granules]
    points = np.hstack(columns, dtype=float).T
    model = CoExDBSCAN(250, 10, metric="great_circle", spatial_dims=[0, 1], min_cluster_size=100)
    model.set_params(constraints=[SameFit(2, 3, n_clusters=30)], n_jobs=1)
    labels = model.fit_predict(points)
    points[:, 0] += 1 / 111_195 / np.cos(np.radians(points[:, 1]))
    assert adjusted_rand_score(labels, model.fit_predict(points)) >= 0.9


@pytest.mark.parametrize("eps", [45, 80])
def test_the_gulf_stream_parts_the_sargasso_sea_from_the_water_to_its_north(data, eps):
    [path] = (data / "products" / "oisst").iterdir()
    box = xr.load_dataset(path).analysed_sst.sel(lon=slice(-80, -35), lat=slice(25, 52))
    table = box.to_dataframe().dropna().reset_index()[["lon", "lat", "analysed_sst"]]
    model = CoExDBSCAN(eps, 5, metric="great_circle", spatial_dims=["lon", "lat"], n_jobs=1)
    labels = model.set_params(constraints=[SameFit(y="analysed_sst")]).fit_predict(table)

    sargasso = labels[table.lon.between(-72, -40) & table.lat.between(25, 35)]
    north = labels[table.lon.between(-70, -50) & table.lat.between(43, 47)]
    assert len(set(sargasso)) == 1
    assert sargasso[0] not in north
    assert (np.bincount(labels[labels >= 0]) >= 50).sum() <= 20
