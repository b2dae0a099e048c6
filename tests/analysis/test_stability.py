"""Stability under shuffles, against sets of rows."""

import numpy as np
import pandas as pd
import pytest
from distributed import get_task_stream
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

from coexdbscan import CoExDBSCAN, MSEChange, run
from coexdbscan.analysis import stability
from coexdbscan.errors import JobError, TooLargeError
from coexdbscan.synthetic import paper_data, write_archive
from tests.archives import command, ranked
from tests.granules.reading import job_dict, soundings


@pytest.fixture(scope="module")
def result(tmp_path_factory, client):
    job = write_archive(tmp_path_factory.mktemp("air"), 14, 1000, per_window=7)
    return run(job, client, progress=False)


def test_scores_equal_those_of_sets():
    points = paper_data()[0][::5]
    model = CoExDBSCAN(0.1, 8, constraints=[MSEChange(0, 2, 2e-5)])
    found, original = stability(model, points, shuffles=2, seed=3), model.fit_predict(points)

    def members(labels, label):
        return set(np.flatnonzero(labels == label))

    def jaccard(first, second):
        return len(first & second) / len(first | second)

    by_cluster, by_row = [], []
    for number in range(2):
        order = np.random.default_rng([3, number]).permutation(len(points))
        labels = model.fit_predict(points[order])[np.argsort(order)]
        rows = np.flatnonzero((original >= 0) | (labels >= 0))
        apart = ([v[row] if v[row] >= 0 else -1 - row for row in rows] for v in (original, labels))
        assert found.agreement[0, number + 1] == pytest.approx(adjusted_rand_score(*apart))
        ours, theirs = ([members(v, k) for k in range(v.max() + 1)] for v in (original, labels))
        by_cluster.append([max(jaccard(a, b) for b in theirs) for a in ours])
        pairs = zip(original, labels, strict=True)
        by_row.append([jaccard(ours[a], theirs[b]) if min(a, b) >= 0 else a == b for a, b in pairs])
    assert found.ari.max() < 0.95
    np.testing.assert_allclose(found.clusters.stability, np.mean(by_cluster, axis=0))
    np.testing.assert_allclose(found.clusters.worst, np.min(by_cluster, axis=0))
    np.testing.assert_allclose(found.observations.stability, np.mean(by_row, axis=0))


def test_only_the_point_between_two_clusters_wavers():
    x = np.array([0, 1, -1, 1.5, -1.5, 1.75, -1.75, 2, -2, 9])[:, None]
    weights = [1] * 9 + [4]
    plain = stability(CoExDBSCAN(1, 4), x, shuffles=10, sample_weight=weights)
    assert plain.observations.stability.argmin() == 0
    assert plain.clusters.stability[2] == 1
    graph = stability(
        CoExDBSCAN(1, 4, metric="precomputed"), cdist(x, x), shuffles=10, sample_weight=weights
    )
    pd.testing.assert_frame_equal(graph.observations, plain.observations)


def test_a_window_equals_the_estimator_on_its_rows(result):
    window = result.window("2017-06-01T12:00")
    found, rows, job = stability(window, shuffles=3), ranked(window), result.job.clustering
    names = ["granule", "index", "lon", "lat", "label"]
    np.testing.assert_array_equal(found.observations[names], rows[names])
    model = CoExDBSCAN(job.eps_km, job.min_samples, spatial_dims=["lon", "lat"])
    model.set_params(metric="great_circle", constraints=job.constraints)
    pd.testing.assert_frame_equal(found.clusters, stability(model, rows, shuffles=3).clusters)
    assert not stability(window, shuffles=3, seed=1).clusters.equals(found.clusters)


def test_a_window_too_large_is_refused_and_a_region_is_not(result, monkeypatch):
    monkeypatch.setattr("distributed.system.MEMORY_LIMIT", 2_000_000)
    with pytest.raises(TooLargeError, match="--region"):
        stability(result, window="2017-06-01")
    found = stability(result, window="2017-06-01", region="150,-150,-90,90")
    assert found.observations.lon.abs().min() >= 150
    assert found.clusters["size"].min() > 0
    with pytest.raises(JobError, match="region: "):
        stability(result, window="2017-06-01", region={"south": 100})


def test_from_the_command_line(result, tmp_path):
    options = "--window", "2017-06-01", "--shuffles", 2, "--clusters", tmp_path / "c.parquet"
    done = command("stability", result.path, *options)
    assert done.returncode == 0, done.stderr
    assert "2 shuffles agree" in done.stdout
    assert len(pd.read_parquet(tmp_path / "c.parquet")) == result.records[0].clusters


def test_noise_does_not_flatter_the_agreement():
    points = paper_data()[0][::5]
    far = np.arange(10.0, 3010).reshape(-1, 3)
    model = CoExDBSCAN(0.1, 8, constraints=[MSEChange(0, 2, 2e-5)])
    alone = stability(model, points, shuffles=4).ari.mean()
    noisy = stability(model, np.vstack([points, far]), shuffles=4).ari.mean()
    assert noisy == pytest.approx(alone, abs=0.15)
    assert "No run has a cluster" in repr(stability(model, far, shuffles=1))


def test_a_constraint_that_was_edited_is_refused(tmp_path):
    source = (
        "from coexdbscan import Dim, PairConstraint\n"
        "class Near(PairConstraint):\n"
        "    dim: Dim\n"
        "    def holds(self, p, q):\n"
        "        return abs(p[self.dim] - q[self.dim]) < LIMIT\n"
    )
    (tmp_path / "edited.py").write_text(source.replace("LIMIT", "5"))
    clustering = {"modules": tmp_path, "constraints": [{"type": "edited:Near", "dim": "x"}]}
    granule, output = soundings(tmp_path / "a.nc", x=np.zeros(20)), tmp_path / "out.zarr"
    run(job_dict(granule, variables=["x"], clustering=clustering, output=output), workers=1)
    assert stability(output, shuffles=1).ari.tolist() == [1]
    (tmp_path / "edited.py").write_text(source.replace("LIMIT", "0.25"))
    with pytest.raises(JobError, match="code of a constraint has changed"):
        stability(output, shuffles=1)


@pytest.mark.parametrize("region", [None, "0,120,-60,60"])
def test_dask_gives_the_scores_of_threads(result, client, capfd, region):
    options = {"window": "2017-06-01", "region": region, "shuffles": 3}
    here = stability(result, **options)
    assert capfd.readouterr() == ("", "")
    with get_task_stream(client) as stream:
        there = stability(result, client=client, progress=False, **options)
    assert stream.data
    np.testing.assert_array_equal(there.agreement, here.agreement)
    pd.testing.assert_frame_equal(there.clusters, here.clusters)
    pd.testing.assert_frame_equal(there.observations, here.observations)
