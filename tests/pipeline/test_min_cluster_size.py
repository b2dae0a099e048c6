"""`min_cluster_size` without a merge constraint: the same clusters, less the small ones."""

import numpy as np
import pandas as pd
import pytest

from coexdbscan import BacteriaFarm, CoExDBSCAN, MSEChange, ResidualRatio, run
from coexdbscan.errors import JobError
from coexdbscan.pipeline.methods.registry import load_job
from tests.archives import ranked, run_job, write_archive
from tests.reference import features, sky

RNG = np.random.default_rng(0)
POSITIONS, COLUMNS = sky(RNG, 1200), features(RNG, 1200)
CONSTRAINTS = {
    "plain": [],
    "expand": [MSEChange("a", "c", 0.01)],
    "admit": [ResidualRatio("a", "c", 3)],
}
METHODS = [{"eps": "300 km", "min_samples": 4}, {"method": "bacteria_farm"}]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_archive(tmp_path_factory.mktemp("granules"), POSITIONS, COLUMNS)


def middle_size(labels):
    """Some cluster has just this size, and some have less."""
    sizes = np.unique(np.bincount(labels[labels >= 0]))
    assert len(sizes) > 1
    return int(sizes[len(sizes) // 2])


def without_small(labels, least):
    kept = [label for label in range(labels.max() + 1) if (labels == label).sum() >= least]
    return [kept.index(label) if label in kept else -1 for label in labels]


@pytest.mark.parametrize("name", CONSTRAINTS)
def test_the_estimator_makes_noise_of_small_clusters(name):
    table = pd.DataFrame(COLUMNS).assign(lon=POSITIONS[:, 0], lat=POSITIONS[:, 1])
    model = CoExDBSCAN(300, 4, metric="great_circle", spatial_dims=["lon", "lat"])
    model.set_params(constraints=CONSTRAINTS[name]).fit(table)
    labels, core = model.labels_, model.core_sample_indices_
    for least in (middle_size(labels), 10**6):
        model.set_params(min_cluster_size=least).fit(table)
        np.testing.assert_array_equal(model.labels_, without_small(labels, least))
        np.testing.assert_array_equal(model.core_sample_indices_, core)


def test_bacteria_farm_keeps_the_centres_of_the_clusters_that_are_left():
    model = BacteriaFarm(metric="great_circle", random_state=0).fit(POSITIONS)
    labels, centres = model.labels_, model.cluster_centers_
    for least in (middle_size(labels), 10**6):
        model.set_params(min_cluster_size=least).fit(POSITIONS)
        np.testing.assert_array_equal(model.labels_, without_small(labels, least))
        kept = np.unique(labels[model.labels_ >= 0])
        np.testing.assert_array_equal(model.cluster_centers_, centres[kept])


def assert_drops_small(run_with):
    whole = ranked(run_with("all", 1))
    least = middle_size(whole.label.to_numpy())
    result = run_with("large", least)
    found = ranked(result)
    np.testing.assert_array_equal(found.label, without_small(whole.label.to_numpy(), least))
    np.testing.assert_array_equal(found.is_core, whole.is_core)
    assert list(result.clusters()["size"]) == list(np.bincount(found.label + 1)[1:])
    assert result.records[0].noise == (found.label == -1).sum()
    assert result.job.clustering.min_cluster_size == least


@pytest.mark.parametrize(
    ("name", "tiles"),
    [
        ("plain", {}),
        ("plain", {"size": 30}),
        ("plain", {"max_points": 200}),
        ("expand", {"size": 30}),
        ("expand", {"size": 30, "exact": True}),
        ("admit", {"max_points": 200}),
    ],
)
def test_a_job_counts_a_clusters_points_in_all_tiles(tmp_path, client, source, name, tiles):
    def run_with(output, least):
        keys = {"constraints": CONSTRAINTS[name], "min_cluster_size": least}
        return run_job(client, tmp_path / f"{output}.zarr", source, 300, 4, tiles, **keys)

    assert_drops_small(run_with)


def test_a_bacteria_farm_job_makes_noise_of_small_clusters(tmp_path, client, source):
    def run_with(output, least):
        clustering = {"method": "bacteria_farm", "min_cluster_size": least}
        job = {"input": source, "clustering": clustering, "output": f"{tmp_path}/{output}.zarr"}
        return run(job, client=client, progress=False)

    assert_drops_small(run_with)


def job_with(source, **clustering):
    return load_job({"input": source, "clustering": clustering, "output": "out.zarr"})


@pytest.mark.parametrize("method", METHODS)
def test_only_a_size_that_drops_something_is_in_a_jobs_identity(source, method):
    plain = job_with(source, **method).identity()
    assert "min_cluster_size" not in str(plain)
    assert job_with(source, **method, min_cluster_size=1).identity() == plain
    assert job_with(source, **method, min_cluster_size=2).identity() != plain


@pytest.mark.parametrize("size", [0, -1, 2.5, "many"])
def test_a_bad_size_is_refused(source, size):
    for estimator in (CoExDBSCAN, BacteriaFarm):
        with pytest.raises(ValueError, match=r"min_cluster_size.* must be an int"):
            estimator(min_cluster_size=size).fit(POSITIONS)
    for method in METHODS:
        with pytest.raises(JobError, match=r"clustering\.min_cluster_size"):
            job_with(source, **method, min_cluster_size=size)
