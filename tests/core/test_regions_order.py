"""Under a merge constraint the promises hold, whatever the order of rows and the threads."""

import numpy as np
import pytest

from coexdbscan import CoExDBSCAN, LocalSlope, MaxDifference, SameFit
from tests import regions_scenes as scenes
from tests.reference import AboveMedian, distances
from tests.regions_reference import assert_promises, canonical, components, undivided

SCENES = {
    "blobs": (scenes.in_blobs, 1.0, "euclidean"),
    "lattice": (scenes.on_lattice, 1.5, "euclidean"),
    "manhattan": (scenes.on_lattice, 2, "manhattan"),
    "chebyshev": (scenes.on_lattice, 1, "chebyshev"),
    "layers": (scenes.in_layers, 1, "euclidean"),
    "whole_numbers": (scenes.in_whole_numbers, 1, "euclidean"),
    "sphere": (scenes.on_sphere, 700, "great_circle"),
    "globe_grid": (scenes.on_globe_grid, 1300, "great_circle"),
}
LINE = SameFit(x="a", y="b")
CASES = {
    "line": {"constraints": [LINE]},
    "even": {"constraints": [SameFit(y="c")]},
    "number": {"constraints": [SameFit(x="a", y=["b", "c"], n_clusters=25)]},
    "number_and_size": {"constraints": [SameFit(y="c", n_clusters=8)], "min_cluster_size": 20},
    "size": {"constraints": [SameFit(x="a", y="b", penalty=1)], "min_cluster_size": 30},
    "pair": {"constraints": [MaxDifference("c", 1.5), LINE]},
    "pair_and_number": {"constraints": [MaxDifference("a", 0.9), SameFit(y="c", n_clusters=60)]},
    "measure": {"constraints": [LocalSlope("a", "b", 2.1), LINE]},
    "subspace": {"constraints": [LINE], "subspace": {"c": 3}},
    "predicate": {"constraints": [LINE], "core": AboveMedian("a")},
    "weights": {"constraints": [LINE]},
    "own": {"constraints": [scenes.CloseMeans("c", 0.5)]},
}


def prepared(scene, case, seed, count=700):
    make, eps, metric = SCENES[scene]
    eps *= 1.5 if case == "subspace" else 1  # the feature takes its share of the distance
    rng = np.random.default_rng([seed, len(scene), len(case)])
    model = CoExDBSCAN(eps, 6, metric=metric, spatial_dims=[0, 1], n_jobs=1, **CASES[case])
    weights = rng.integers(1, 9, count) / 4 if case == "weights" else None
    return rng, model, make(rng, count), weights


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("scene", SCENES)
def test_no_order_of_rows_and_no_number_of_threads_changes_the_regions(scene, case):
    rng, model, table, weights = prepared(scene, case, 0)
    expected = canonical(model.fit_predict(table, sample_weight=weights))
    assert expected.max() > 0
    for threads, order in [(1, np.arange(len(table))[::-1]), (3, rng.permutation(len(table)))]:
        shuffled = None if weights is None else weights[order]
        model.set_params(n_jobs=threads).fit(table.iloc[order], sample_weight=shuffled)
        np.testing.assert_array_equal(canonical(model.labels_[np.argsort(order)]), expected)


@pytest.mark.parametrize("case", ["line", "number", "pair_and_number"])
@pytest.mark.parametrize("scene", ["layers", "whole_numbers", "globe_grid"])
def test_no_point_speaks_for_its_position_by_coming_first(scene, case):
    for seed in range(1, 9):
        rng, model, table, _ = prepared(scene, case, seed)
        expected, order = canonical(model.fit_predict(table)), rng.permutation(len(table))
        labels = model.fit_predict(table.iloc[order])
        np.testing.assert_array_equal(canonical(labels[np.argsort(order)]), expected)


def test_threads_change_nothing_where_they_share_the_costs_of_edges():
    rng = np.random.default_rng(0)
    table = scenes.on_lattice(rng, 120_000)
    model = CoExDBSCAN(2, 4, spatial_dims=[0, 1], constraints=[LINE], n_jobs=1)
    expected, order = canonical(model.fit_predict(table)), rng.permutation(len(table))
    labels = model.set_params(n_jobs=4).fit_predict(table.iloc[order])
    np.testing.assert_array_equal(canonical(labels[np.argsort(order)]), expected)


# On the sphere and in a subspace, rounding decides between core points that are equally near.
@pytest.mark.parametrize("case", [case for case in CASES if case not in ("subspace", "measure")])
@pytest.mark.parametrize("scene", [scene for scene in SCENES if scene != "globe_grid"])
def test_regions_divide_the_clusters_of_the_reference(scene, case):
    _, model, table, weights = prepared(scene, case, 1, 500)
    model.fit(table, sample_weight=weights)

    *pairs, merge = model.constraints
    keys = table[["lon", "lat", *(pair.dim for pair in pairs)]].to_numpy()
    columns = {name: table[name].to_numpy() for name in table}
    distance = distances(keys[:, :2], model.metric)
    plain = undivided(distance, model.eps, 6, pairs, columns, keys, weights, model.core)
    is_core = np.isin(np.arange(len(table)), model.core_sample_indices_)
    size = model.min_cluster_size
    assert_promises(model.labels_, is_core, plain, keys[:, :2], merge.n_clusters, size)

    _, links = components(plain.near, plain.core, plain.leader, model.labels_)
    adjacent = {(a, b) for a, b in model.labels_[links] if a < b}
    assert list(map(tuple, model.borders_[["first", "second"]].to_numpy())) == sorted(adjacent)
