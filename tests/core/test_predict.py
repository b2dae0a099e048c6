"""`predict` against all pairs, and what scikit-learn's tests expect of a DBSCAN."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist
from sklearn.cluster import DBSCAN
from sklearn.metrics.pairwise import haversine_distances

from coexdbscan import CoExDBSCAN, MaxDifference
from tests.reference import RADIUS_KM, sky


def by_all_pairs(distances, model, eps):
    labels = []
    for row in distances:
        near = [k for k in model.core_sample_indices_ if row[k] <= eps]
        best = min(((row[k], model.labels_[k] < 0, model.labels_[k]) for k in near), default=[-1])
        labels.append(best[-1])
    return labels


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "chebyshev"])
def test_a_lattice_full_of_ties_and_copies(metric, seed):
    random = np.random.default_rng(seed)
    X, new = random.integers(0, [40, 40, 3], (400, 3)), random.integers(-3, 44, (300, 2))
    options = {"constraints": [MaxDifference(2, 0)], "min_cluster_size": 1 + 2 * seed}
    model = CoExDBSCAN(3, 3, metric=metric, spatial_dims=[0, 1], **options).fit(X)
    distances = cdist(new, X[:, :2], metric)
    expected = by_all_pairs(distances, model, 3)
    assert len(set(expected)) > 2
    assert model.predict(np.column_stack([new, np.full(300, np.nan)])).tolist() == expected

    given = CoExDBSCAN(3, 3, metric="precomputed", **options)
    given.fit(cdist(X[:, :2], X[:, :2], metric), features=X)
    rows, columns = np.nonzero(distances < 5)
    sparse = scipy.sparse.csr_array((distances[rows, columns], (rows, columns)), distances.shape)
    assert given.predict(distances).tolist() == given.predict(sparse).tolist() == expected


@pytest.mark.parametrize("seed", range(3))
def test_the_globe_with_a_subspace_by_name(seed):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(sky(random, 900), columns=["lon", "lat"])
    table = table.assign(z=random.normal(size=900), note="text")
    old, new = table[:600], table[600:]
    model = CoExDBSCAN(
        500, 4, metric="great_circle", spatial_dims=["lon", "lat"], subspace={"z": 1.5}
    ).fit(old)
    angles = haversine_distances(*(np.radians(each[["lat", "lon"]]) for each in (new, old)))
    chords = np.sin(angles / 2) / np.sin(250 / RADIUS_KM)
    expected = by_all_pairs(np.hypot(chords, cdist(new[["z"]], old[["z"]]) / 1.5), model, 1)
    assert len(set(expected)) > 2
    assert pickle.loads(pickle.dumps(model)).predict(new[["z", "lat", "lon"]]).tolist() == expected
    cores = model.core_sample_indices_
    np.testing.assert_array_equal(model.components_, old.to_numpy()[cores])
    np.testing.assert_array_equal(model.predict(old)[cores], model.labels_[cores])
    with pytest.raises(ValueError, match="no column 'z'"):
        model.predict(new[["lon", "lat"]])


@pytest.mark.parametrize("options", [{"metric": "infinity"}, {"metric": "p", "p": np.inf}], ids=str)
def test_other_names_of_chebyshev(options):
    assert CoExDBSCAN(1, 2, **options).fit_predict([[0, 0], [1, 1], [3, 1]]).tolist() == [0, 0, -1]


def test_a_radius_is_inclusive_as_in_fit():
    model = CoExDBSCAN(1, 1, subspace={1: 0.33}).fit([[0, 1.6e9 + 0.1]])
    times = 1.6e9 + np.array([0.43, -0.23, 0.431])
    assert model.predict(np.column_stack([np.zeros(3), times])).tolist() == [0, 0, -1]


def test_predictions_outlive_changes_to_the_input():
    X = np.array([[0.0], [5.0]])
    model = CoExDBSCAN(1, 1).fit(X)
    X[:] = 99
    assert model.predict([[5.5], [99]]).tolist() == [1, -1]
    assert model.components_.tolist() == [[0], [5]]


@pytest.mark.parametrize(
    "options",
    [
        *({"metric": name} for name in ["l1", "l2", "cityblock", "haversine"]),
        *({"metric": "minkowski", "p": p} for p in [1, 2]),
        {"metric": "minkowski", "metric_params": {"p": 1}},
        {"p": 1, "leaf_size": 20},
        {"min_samples": 999},
    ],
    ids=str,
)
def test_calls_of_scikit_learn_give_its_answers(options):
    X = np.random.default_rng(0).random((300, 2)) * [1.5, 1]
    options = {"eps": 0.07, "algorithm": "ball_tree", **options}
    theirs = DBSCAN(**options).fit(X)
    for given in (X, scipy.sparse.lil_matrix(X)):
        ours = CoExDBSCAN(**options).fit(given)
        np.testing.assert_array_equal(ours.labels_, theirs.labels_)
        components = scipy.sparse.csr_array(ours.components_).toarray()
        np.testing.assert_array_equal(components, theirs.components_)


@pytest.mark.parametrize(
    ("options", "X", "message"),
    [
        ({"metric": "minkowski", "p": 3}, [[0, 0]], "1, 2 or infinity"),
        ({"metric_params": {"w": 1}}, [[0, 0]], "only p"),
        ({"metric": "haversine"}, [[48, 8]], "in radians"),
        ({"metric": "haversine"}, pd.DataFrame({"lon": [0.1], "lat": [0.2]}), "latitude and then"),
        ({}, scipy.sparse.csr_array((10**5, 10**5)), "made dense"),
    ],
)
def test_refusals(options, X, message):
    with pytest.raises(ValueError, match=message):
        CoExDBSCAN(**options).fit(X)
