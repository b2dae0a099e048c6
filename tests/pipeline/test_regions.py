"""Under a merge constraint, who is with whom depends on neither the tiling nor the rows' order."""

import numpy as np
import pytest

from coexdbscan import CoExDBSCAN, MaxDifference, SameFit
from tests import regions_scenes as scenes
from tests.archives import ranked, run_job, write_archive
from tests.reference import AboveMedian, great_circle
from tests.regions_reference import assert_promises, canonical, undivided

pytestmark = pytest.mark.slow

TILINGS = [{}, {"size": 30}, {"max_points": 400}, {"size": 11}, {"size": 180}]
LINE = SameFit(x="a", y="b")
CASES = {
    "line": {"constraints": [LINE]},
    "even": {"constraints": [SameFit(y="c")]},
    "several": {"constraints": [SameFit(x="a", y=["b", "c"], n_clusters=25)]},
    "pair": {"constraints": [MaxDifference("a", 2), SameFit(x=["a", "c"], y="b")]},
    "subspace": {"constraints": [LINE], "subspace": {"c": 3}},
    "large": {"constraints": [SameFit(x="a", y="b", penalty=3)], "min_cluster_size": 40},
}


def assert_job_is_estimator(folder, client, table, eps, tiles, **keys):
    """Return the rows as the job got them, which is shuffled, and its observations."""
    order = np.random.default_rng(0).permutation(len(table))
    rows = table.iloc[order]
    source = write_archive(folder, rows[["lon", "lat"]], rows[["a", "b", "c"]].to_dict("series"))
    found = ranked(run_job(client, folder.with_suffix(".zarr"), source, eps, 4, tiles, **keys))

    model = CoExDBSCAN(eps, min_samples=4, metric="great_circle", spatial_dims=[0, 1], **keys)
    np.testing.assert_array_equal(found.label, model.fit_predict(rows))
    np.testing.assert_array_equal(np.flatnonzero(found.is_core), model.core_sample_indices_)
    np.testing.assert_array_equal(
        canonical(found.label), canonical(model.fit_predict(table)[order])
    )
    assert model.labels_.max() > 5
    return rows, found


@pytest.mark.parametrize("name", CASES)
def test_every_tiling_gives_the_estimators_regions(tmp_path, client, name):
    """The cases share out the tilings, as many small tiles take seconds."""
    for k, tiles in list(enumerate(TILINGS))[list(CASES).index(name) % 3 :: 3]:
        table = scenes.on_sphere(np.random.default_rng(k + len(name)), 3000)
        eps = [300, 500, 900][k % 3] + 0.5
        assert_job_is_estimator(tmp_path / str(k), client, table, eps, tiles, **CASES[name])


@pytest.mark.parametrize("make", [scenes.on_lattice, scenes.in_layers, scenes.in_whole_numbers])
def test_tiles_agree_where_links_are_nearly_eps_long(tmp_path, client, make):
    """So borders reach farthest into the halo. Points also lie on the tiles' edges."""
    table = make(np.random.default_rng(0), 3000)
    table[["lon", "lat"]] -= 20
    table["b"] += np.random.default_rng(1).normal(0, 1.5, len(table))
    constraints = [SameFit(x="a", y="b", n_clusters=40)]
    assert_job_is_estimator(
        tmp_path / "job", client, table, 160, {"size": 15}, constraints=constraints
    )


def test_tiles_agree_on_a_grid_that_repeats_the_poles_and_the_antimeridian(tmp_path, client):
    table = scenes.on_globe_grid(np.random.default_rng(0), 2000)
    assert_job_is_estimator(tmp_path / "job", client, table, 1300, {"size": 60}, constraints=[LINE])


@pytest.mark.parametrize("core", [None, AboveMedian("b")])
def test_a_tiled_job_divides_the_clusters_of_the_reference(tmp_path, client, core):
    table = scenes.on_sphere(np.random.default_rng(0), 1200)
    pair, merge = MaxDifference("a", 1.5), SameFit(y="c", n_clusters=40)
    keys = {"constraints": [pair, merge], "min_cluster_size": 5} | ({"core": core} if core else {})
    rows, found = assert_job_is_estimator(
        tmp_path / "job", client, table, 600, {"size": 45}, **keys
    )

    columns, order = {name: rows[name].to_numpy() for name in rows}, rows.to_numpy()
    distance = great_circle(columns["lon"], columns["lat"])
    plain = undivided(distance, 600, 4, [pair], columns, order, core=core)
    assert_promises(found.label.to_numpy(), found.is_core, plain, order[:, :2], 40, 5)
