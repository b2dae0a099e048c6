import subprocess
import sys
import tracemalloc
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import BaseEstimator
from sklearn.cluster import DBSCAN, AgglomerativeClustering, KMeans
from sklearn.datasets import make_blobs, make_circles, make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import coexdbscan
from coexdbscan import BacteriaFarm
from coexdbscan.core.farm.colonies import default_base, farm_labels, sample_rows
from coexdbscan.core.farm.front_runners import grow
from coexdbscan.core.sphere import unit_vectors
from coexdbscan.pipeline.methods.bacteria_farm import PEAK_BYTES_PER_POINT

seeded = settings(max_examples=150, deadline=None, derandomize=True, database=None)


def squared_distances(points, position):
    return sum((column - value) ** 2 for column, value in zip(points.T, position, strict=True))


def slow_grow(points, starts, quotas, n_front_runners):
    """Algorithm 3, measuring from every front-runner to every point at every step."""
    labels = np.full(len(points), -1)
    for label, (start, quota) in enumerate(zip(starts, quotas, strict=True)):
        runners = [start]
        for _ in range(quota):
            distances = np.array([squared_distances(points, runner) for runner in runners])
            distances[:, labels >= 0] = np.inf
            runner, row = np.unravel_index(distances.argmin(), distances.shape)
            labels[row] = label
            if len(runners) < n_front_runners:
                runners.append(points[row])
            else:
                runners[runner] = points[row]
    return labels


def slow_farm(points, sample, sample_labels, noise, n_front_runners):
    """Algorithm 2 and the rules in the docs, one cluster at a time."""
    names = [name for name in dict.fromkeys(sample_labels) if name >= 0]
    groups = sorted([sample[sample_labels == name] for name in names], key=len) or [sample]
    clustered = np.concatenate(groups)
    total = len(points) - round(noise * len(points))
    shares = [Fraction(total * len(group), len(clustered)) for group in groups]
    quotas = [int(share) for share in shares]
    for index in sorted(range(len(groups)), key=lambda i: -(shares[i] % 1))[: total - sum(quotas)]:
        quotas[index] += 1
    starts = []
    for group, quota in zip(groups, quotas, strict=True):
        centroid = sum(group) / len(group)
        own = squared_distances(group, centroid)
        astray = squared_distances(clustered, centroid).min() < own.min()
        if quota:
            starts.append(group[own.argmin()] if astray else centroid)
    return slow_grow(points, starts, [quota for quota in quotas if quota], n_front_runners)


@st.composite
def scenes(draw):
    """Points with what troubles a tree: ties, piles of one point, and wildly uneven density."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    count = draw(st.integers(1, 30) | st.integers(200, 600))
    points = rng.normal(size=(count, draw(st.integers(1, 5))))
    match draw(st.sampled_from(["smooth", "lattice", "piles", "one pile", "uneven"])):
        case "lattice":
            points = np.round(points * draw(st.sampled_from([0.5, 2, 5])))
        case "piles":
            points = points[rng.integers(min(count, 4), size=count)]
        case "one pile":
            points[rng.random(count) < 0.9] = points[0]
        case "uneven":
            points *= 10.0 ** rng.integers(-8, 8, size=(count, 1))
    return points, rng


class Given(BaseEstimator):
    """A base whose answer the test dictates."""

    def __init__(self, labels):
        self.labels = labels

    def fit_predict(self, X):
        return self.labels


def three_blobs(count=1500):
    return make_blobs(count, centers=[[0, 0], [20, 0], [8, 20]], random_state=0)


@seeded
@given(scenes(), st.integers(1, 6), st.sampled_from([1, 2, 5, 8, 13]))
def test_growth_matches_the_reference(scene, clusters, n_front_runners):
    points, rng = scene
    quotas = rng.multinomial(len(points), [0.95 / clusters] * clusters + [0.05])[:-1]
    starts = np.round(rng.normal(size=(clusters, points.shape[1])) * 2)
    np.testing.assert_array_equal(
        grow(points, starts, quotas, n_front_runners),
        slow_grow(points, starts, quotas, n_front_runners),
    )


@seeded
@given(scenes(), st.floats(0, 0.99), st.floats(0.01, 1), st.integers(0, 9), st.integers(1, 7))
def test_estimator_matches_the_reference(scene, noise, fraction, clusters, n_front_runners):
    points, rng = scene
    sample = points[sample_rows(len(points), fraction, 7)]
    sample_labels = 3 * rng.integers(-2, clusters, len(sample))
    model = BacteriaFarm(noise, n_front_runners, Given(sample_labels), fraction, random_state=7)
    np.testing.assert_array_equal(
        model.fit_predict(points), slow_farm(points, sample, sample_labels, noise, n_front_runners)
    )


@seeded
@given(scenes(), st.floats(0, 0.99))
def test_noise_is_the_share_asked_for_and_labels_have_no_gaps(scene, noise):
    points, _ = scene
    model = BacteriaFarm(noise, random_state=1).fit(points)
    assert abs((model.labels_ == -1).sum() - noise * len(points)) <= 0.5
    assert set(model.labels_) - {-1} == set(range(len(model.cluster_centers_)))
    np.testing.assert_array_equal(model.labels_, farm_labels(points, noise, 5, 0.2, 1, False))


@parametrize_with_checks([BacteriaFarm(), BacteriaFarm(base_estimator=DBSCAN())])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_a_second_front_runner_keeps_the_other_side_open():
    line = np.array([[1.0], [3], [7], [-2.5]])
    start, quota = np.zeros((1, 1)), np.array([3])
    assert grow(line, start, quota, 1).tolist() == [0, 0, 0, -1]
    assert grow(line, start, quota, 2).tolist() == [0, 0, -1, 0]
    assert grow(line, start, quota, 10**30).tolist() == [0, 0, -1, 0]


def test_the_papers_shares():
    points = np.r_[np.arange(60), 1000 + np.arange(40)][:, None]
    labels = BacteriaFarm(0.1, base_estimator=KMeans(2), sample_fraction=1).fit_predict(points)
    assert np.bincount(labels + 1).tolist() == [10, 36, 54]


def test_a_tree_of_mostly_tiny_leaves():
    """Strays on both sides of a pile, on every axis, need more nodes than are first set aside."""
    points = np.vstack([np.zeros((2000, 200)), np.eye(200), -np.eye(200)])
    labels = grow(points, np.zeros((1, 200)), np.array([2003]), 5)
    assert np.flatnonzero(labels == 0).tolist() == list(range(2003))


def test_repeated_rows_are_taken_in_row_order_without_rescanning():
    labels = farm_labels(np.ones((1_000_000, 2)), 0.25, 5, 0.01, 0, on_sphere=False)
    np.testing.assert_array_equal(labels, np.repeat([0, -1], [750_000, 250_000]))


@pytest.mark.parametrize(
    "points, truth",
    [
        three_blobs(),
        (np.round(three_blobs(20_000)[0]), three_blobs(20_000)[1]),
        (np.repeat(np.arange(10.0), 50)[:, None], np.repeat(np.arange(10), 50)),
        make_blobs([1400, 600], centers=[[0, 0], [30, 0]], cluster_std=[0.1, 3], random_state=0),
        make_moons(2000, noise=0.05, random_state=0),
        make_circles(2000, noise=0.03, factor=0.5, random_state=0),
    ],
    ids=["blobs", "rounded", "piles", "dense and sparse", "moons", "rings"],
)
def test_the_default_base_finds_the_clusters(points, truth):
    labels = default_base(points)
    assert (labels >= 0).mean() > 0.8
    assert adjusted_rand_score(truth[labels >= 0], labels[labels >= 0]) > 0.95


def test_a_crescent_does_not_start_in_its_neighbour():
    points, truth = make_moons(400, noise=0.02, random_state=0)
    model = BacteriaFarm(0.9, base_estimator=Given(truth), sample_fraction=1).fit(points)
    assert set(truth[model.labels_ == 0]) == {truth[0]}
    assert set(truth[model.labels_ == 1]) == {1 - truth[0]}


@pytest.mark.parametrize(
    "base",
    [
        None,
        KMeans(3),
        DBSCAN(2),
        AgglomerativeClustering(3),
        GaussianMixture(3),
        make_pipeline(StandardScaler(), KMeans(3)),
        BacteriaFarm(sample_fraction=1),
    ],
    ids=lambda base: type(base).__name__,
)
def test_any_clusterer_is_a_base(base):
    points, truth = three_blobs()
    labels = BacteriaFarm(0.02, base_estimator=base, random_state=0).fit_predict(points)
    assert adjusted_rand_score(truth, labels) > 0.85


def test_our_own_estimator_is_a_base_that_names_columns():
    points, truth = three_blobs()
    frame = pd.DataFrame(points, columns=["lon", "lat"])[::-1]
    base = coexdbscan.CoExDBSCAN(
        eps=200, min_samples=5, spatial_dims=["lon", "lat"], metric="great_circle"
    )
    model = BacteriaFarm(0.02, base_estimator=base, random_state=0, metric="great_circle")
    assert adjusted_rand_score(truth[::-1], model.fit_predict(frame)) > 0.85


def test_the_seed_reaches_the_base_and_leaves_the_original_alone():
    points = np.random.default_rng(0).random((500, 2))
    base = make_pipeline(KMeans(9))
    first, again, other = (
        BacteriaFarm(base_estimator=base, random_state=seed).fit_predict(points)
        for seed in (1, 1, 2)
    )
    assert (first == again).all() and (first != other).any()
    assert base[0].random_state is None and not hasattr(base[0], "labels_")


def test_clusters_cross_the_antimeridian_and_the_pole():
    rng = np.random.default_rng(0)
    lon = np.r_[(rng.normal(180, 2, 300) + 180) % 360 - 180, rng.uniform(-180, 180, 600)]
    lat = np.r_[rng.normal(0, 2, 300), 90 - rng.rayleigh(2, 600)]
    model = BacteriaFarm(0, sample_fraction=1, random_state=0, metric="great_circle")
    labels = model.fit_predict(np.c_[lon, lat])
    assert adjusted_rand_score(lat > 45, labels) > 0.95
    assert abs(model.cluster_centers_[0, 0]) > 179 and model.cluster_centers_[1, 1] > 89
    np.testing.assert_array_equal(labels, farm_labels(unit_vectors(lon, lat), 0, 5, 1, 0, True))


def test_a_centroid_at_the_centre_of_the_earth():
    poles = np.array([[0.0, 0, 1], [0, 0, -1]])
    assert farm_labels(poles, 0, 5, 0.2, 0, on_sphere=True).tolist() == [0, 0]


def test_no_points():
    assert farm_labels(np.empty((0, 3)), 0.05, 5, 0.2, 0, on_sphere=True).shape == (0,)


def test_the_papers_example(data):
    table = pd.read_csv(data / "alcohol.csv")[["year", "alcohol"]].dropna()
    assert (BacteriaFarm(0.0124, random_state=0).fit_predict(table) == -1).sum() == 5


@pytest.mark.parametrize(
    "parameters, points, message",
    [
        ({"noise": 5}, [[0, 0]], "'noise'"),
        ({"noise": np.nan}, [[0, 0]], "'noise'"),
        ({"n_front_runners": 0}, [[0, 0]], "'n_front_runners'"),
        ({"sample_fraction": 0}, [[0, 0]], "'sample_fraction'"),
        ({"base_estimator": StandardScaler()}, [[0, 0]], "'base_estimator'"),
        ({"metric": "cosine"}, [[0, 0]], "'metric'"),
        ({"metric": "great_circle"}, [[0, 0, 0]], "two columns"),
        ({"metric": "great_circle"}, [[0, 120]], "swapped"),
        ({}, [[0, -1e200]], "rescale"),
        ({}, [[0, 1e-200]], "rescale"),
    ],
)
def test_bad_input_is_named(parameters, points, message):
    with pytest.raises(ValueError, match=message):
        BacteriaFarm(**parameters).fit(points)


@pytest.mark.parametrize("sample_fraction", [0.2, 1])
def test_memory_stays_under_the_projection(sample_fraction):
    points = unit_vectors(*np.random.default_rng(0).uniform(-60, 60, (2, 100_000)))
    farm_labels(points[:1000], 0.05, 5, sample_fraction, 0, on_sphere=True)
    tracemalloc.start()
    farm_labels(points, 0.05, 5, sample_fraction, 0, on_sphere=True)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < PEAK_BYTES_PER_POINT * len(points)


def test_a_worker_does_not_import_scikit_learn():
    script = "import sys, coexdbscan.core.farm.colonies; sys.exit('sklearn' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
