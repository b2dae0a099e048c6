import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import DBSCAN
from sklearn.neighbors import radius_neighbors_graph

from coexdbscan import CoExDBSCAN, LocalSlope, MaxDifference, MSEChange
from tests.reference import (
    CONSTRAINTS,
    RADIUS_KM,
    AboveMedian,
    blobs,
    distances,
    features,
    reference,
    sky,
)


def assert_same(model, labels, core):
    np.testing.assert_array_equal(model.core_sample_indices_, np.flatnonzero(core))
    np.testing.assert_array_equal(model.labels_, labels)


def assert_like_sklearn(points, eps, min_samples, metric="euclidean", weights=None):
    theirs = DBSCAN(eps, min_samples=min_samples, metric=metric, algorithm="kd_tree")
    theirs.fit(points, sample_weight=weights)
    ours = CoExDBSCAN(eps, min_samples, metric=metric, n_jobs=3).fit(points, sample_weight=weights)
    np.testing.assert_array_equal(ours.core_sample_indices_, theirs.core_sample_indices_)
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev"])
@pytest.mark.parametrize("dims", [1, 2, 3, 4, 9])
def test_labels_equal_scikit_learns(dims, metric):
    rng = np.random.default_rng(dims)
    for _ in range(8):
        points = blobs(rng, rng.integers(2, 2500), dims)
        eps = 10 ** rng.uniform(-1.7, 0) * dims**0.7
        assert_like_sklearn(points, eps, int(2 ** rng.uniform(0, 7)), metric)


@pytest.mark.parametrize("seed", range(4))
def test_threads_do_not_change_labels(seed):
    rng = np.random.default_rng(seed)
    points = np.vstack([blobs(rng, 2000, 2) + rng.uniform(0, 40, 2) for _ in range(15)])
    assert_like_sklearn(rng.permutation(points), rng.uniform(0.03, 0.4), rng.integers(2, 30))


@pytest.mark.parametrize("dims", [2, 3])
def test_dense_clumps_that_touch_in_few_pairs(dims):
    rng = np.random.default_rng(dims)
    for _ in range(5):
        centres = rng.uniform(0, 25 ** (1 / dims) * 1.5, (25, dims))
        points = np.repeat(centres, 200, axis=0) + rng.normal(0, 0.06, (5000, dims))
        assert_like_sklearn(points, 1, 5)


@pytest.mark.parametrize("name", ["mse_change", "residual_ratio", "every_kind"])
@pytest.mark.parametrize("eps", [0.05, 0.3, 1])
def test_threads_do_not_change_how_clusters_grow(name, eps):
    rng = np.random.default_rng(0)
    points = np.vstack([blobs(rng, 1500, 2) + rng.uniform(0, 40, 2) for _ in range(15)])
    columns = pd.DataFrame(features(rng, len(points)))
    points = rng.permutation(points)
    model = CoExDBSCAN(eps, 8, constraints=CONSTRAINTS[name], n_jobs=1)
    alone = model.fit(points, features=columns).labels_
    assert alone.max() > 1
    model.set_params(n_jobs=3).fit(points, features=columns)
    np.testing.assert_array_equal(model.labels_, alone)


@pytest.mark.parametrize("eps", [1, 2, 5, 13])
def test_ties_at_eps_on_a_lattice(eps):
    points = np.random.default_rng(eps).integers(0, 20 * eps, (1000, 2)) + 1e6
    assert_like_sklearn(points, eps, 7)


@pytest.mark.parametrize("lowest", [0, -1])
def test_weights(lowest):
    rng = np.random.default_rng(1)
    for _ in range(6):
        weights = rng.integers(4 * lowest, 9, 1500) / 4
        assert_like_sklearn(blobs(rng, 1500, 2), 0.3, rng.integers(2, 40), weights=weights)


def test_ten_weights_of_a_tenth_make_one():
    model = CoExDBSCAN(1, 1).fit(np.zeros((10, 1)), sample_weight=np.full(10, 0.1))
    assert model.labels_.tolist() == [0] * 10


@pytest.mark.parametrize("seed", range(8))
def test_great_circle(seed):
    rng = np.random.default_rng(seed)
    points, eps = sky(rng, 1200), 10 ** rng.uniform(1.8, 3.3)
    model = CoExDBSCAN(eps, 6, metric="great_circle").fit(points)
    assert_same(model, *reference(distances(points, "great_circle") <= eps, 6))


def test_features_in_the_subspace():
    rng = np.random.default_rng(0)
    points, extra = sky(rng, 1200), rng.normal(size=1200)
    chords = np.sin(distances(points, "great_circle") / RADIUS_KM / 2) / np.sin(300 / RADIUS_KM)
    close = chords**2 + ((extra[:, None] - extra) / 0.4) ** 2 <= 1
    model = CoExDBSCAN(600, 4, metric="great_circle", subspace={2: 0.4})
    assert_same(model.fit(np.column_stack([points, extra])), *reference(close, 4))


@pytest.mark.parametrize("name", CONSTRAINTS)
def test_constraints_follow_the_reference(name):
    changed = name == "none"
    for seed in range(4):
        rng = np.random.default_rng(seed)
        points, columns = blobs(rng, 500, 2), features(rng, 500)
        eps, least = rng.uniform(0.2, 1), int(rng.integers(2, 10))
        model = CoExDBSCAN(eps, least, spatial_dims=["u", "v"], constraints=CONSTRAINTS[name])
        model.fit(pd.DataFrame({"u": points[:, 0], **columns, "v": points[:, 1]}))
        close = distances(points) <= eps
        assert_same(model, *reference(close, least, CONSTRAINTS[name], columns))
        changed |= (model.labels_ != reference(close, least)[0]).any()
    assert changed


@pytest.mark.parametrize("name", ["none", "max_difference", "every_kind"])
def test_core_predicate(name):
    rng = np.random.default_rng(5)
    points, columns = blobs(rng, 400, 2), features(rng, 400)
    core, constraints = AboveMedian("b"), CONSTRAINTS[name]
    model = CoExDBSCAN(0.5, 4, constraints=constraints, core=core)
    model.fit(points, features=pd.DataFrame(columns))
    assert_same(model, *reference(distances(points) <= 0.5, 4, constraints, columns, core=core))


@pytest.mark.parametrize("name", ["none", "local_slope", "every_kind"])
@pytest.mark.parametrize("form", ["sparse", "upper triangle", "dense"])
def test_precomputed_distances(name, form):
    rng = np.random.default_rng(2)
    points, columns = blobs(rng, 400, 2), features(rng, 400)
    graph = radius_neighbors_graph(points, 0.8, mode="distance").tocoo()
    if form == "upper triangle":
        upper = graph.row < graph.col
        graph = type(graph)((graph.data[upper], (graph.row[upper], graph.col[upper])), graph.shape)
    model = CoExDBSCAN(0.5, 5, metric="precomputed", constraints=CONSTRAINTS[name])
    model.fit(distances(points) if form == "dense" else graph, features=pd.DataFrame(columns))
    assert_same(model, *reference(distances(points) <= 0.5, 5, CONSTRAINTS[name], columns))


@pytest.mark.parametrize("constraints", [[], [MaxDifference(0, 1)], [MSEChange(0, 1, 1)]])
@pytest.mark.parametrize("spread", [0, 0.7])
def test_a_million_points_within_one_eps(spread, constraints):
    points = np.random.default_rng(0).uniform(0, spread, (1_000_000, 2))
    assert not CoExDBSCAN(1, 5, constraints=constraints).fit_predict(points).any()


def test_local_slopes_of_a_million_points_in_one_place():
    data = np.random.default_rng(0).normal(size=(1_000_000, 3)) * [0, 1, 1]
    model = CoExDBSCAN(1, 5, spatial_dims=[0], constraints=[LocalSlope(1, 2, 0)])
    assert not model.fit_predict(data).any()


@pytest.mark.parametrize("gap", [2.0**32, 1e300])
def test_groups_far_apart(gap):
    points = np.repeat([[-gap, 0, gap], [gap, gap, 0]], 100, axis=0)
    assert CoExDBSCAN(1, 3).fit_predict(points).tolist() == [0] * 100 + [1] * 100


def test_points_that_crowd_geometrically():
    points = np.concatenate([2.0 ** -np.arange(1000), np.zeros(100)])[:, None]
    assert_like_sklearn(points, 1e-100, 3)
