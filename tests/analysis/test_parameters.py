"""k-distances against the definition, and suggestions against real runs."""

import json

import numpy as np
import pytest
from sklearn.neighbors import NearestNeighbors

from coexdbscan import CoExDBSCAN, LocalSlope, MaxDifference, run
from coexdbscan.analysis import k_distances, parameters, plot_k_distances, suggest_eps
from coexdbscan.errors import JobError
from coexdbscan.pipeline.methods.registry import load_job
from coexdbscan.synthetic import paper_data, write_archive
from tests.archives import command


def noise_of_run(job, eps, client):
    job = job | {"clustering": job["clustering"] | {"eps": f"{eps} km"}}
    windows = run(job, client, progress=False).windows
    return windows.noise.sum() / windows.observations.sum()


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev"])
def test_plain_k_distances_equal_scikit_learns(metric):
    points, _ = paper_data()
    expected = NearestNeighbors(n_neighbors=12, metric=metric).fit(points).kneighbors(points)[0]
    found = k_distances(CoExDBSCAN(min_samples=12, metric=metric), points)
    np.testing.assert_allclose(found.distances, np.sort(expected[:, -1]))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev", "great_circle"])
def test_a_k_distance_is_the_eps_that_makes_one_more_core_point(metric):
    random = np.random.default_rng(0)
    X, weights = random.normal(size=(500, 4)), random.uniform(0, 2, 500)
    X[:, 0] += 180
    model = CoExDBSCAN(1, 8, spatial_dims=[0, 1], subspace={2: 1.5}, metric=metric)
    model.set_params(constraints=[MaxDifference(3, 0.7)])
    distances = k_distances(model, X, sample_weight=weights).distances
    assert np.isinf(distances[-1])
    for eps in distances[[0, 100, 300, 450]] * (1 + 1e-9):
        model.set_params(eps=eps).fit(X, sample_weight=weights)
        assert len(model.core_sample_indices_) == (distances <= eps).sum()


def test_slopes_are_measured_at_the_eps_given():
    points, _ = paper_data()
    model = CoExDBSCAN(0.05, 5, constraints=[LocalSlope([0, 1], 2, 0.1)])
    within = k_distances(model, points).distances <= 0.05
    assert within.sum() == len(model.fit(points).core_sample_indices_)
    eps = suggest_eps(model, points, noise=0.3).eps
    assert np.mean(model.set_params(eps=eps).fit_predict(points) < 0) == pytest.approx(
        0.3, abs=0.02
    )


def test_the_knee_parts_blobs_from_their_background():
    random = np.random.default_rng(0)
    blobs = random.random((2000, 2)) + 5 * random.integers(2, size=(2000, 1))
    points = np.vstack([blobs, random.uniform(-5, 10, (200, 2))])
    found = suggest_eps(CoExDBSCAN(min_samples=10), points)
    labels = CoExDBSCAN(found.eps, 10).fit_predict(points)
    assert labels.max() == 1
    assert found.noise == np.mean(labels < 0) == pytest.approx(200 / 2200, abs=0.01)
    assert len(plot_k_distances(found).axes[0].lines) == 3


def test_what_no_eps_can_do():
    with pytest.raises(JobError, match="raise min_samples"):
        suggest_eps(CoExDBSCAN(), np.zeros((100_000, 2)))
    with pytest.raises(JobError, match="no eps gives 5 neighbours"):
        suggest_eps(CoExDBSCAN(), np.eye(3))
    lonely = np.column_stack([np.arange(100.0), np.maximum(np.arange(100), 50)])
    model = CoExDBSCAN(constraints=[MaxDifference(1, 0)])
    with pytest.raises(JobError, match=r"still 49\.0%"):
        suggest_eps(model, lonely, noise=0.1)
    with pytest.raises(JobError, match="between 0 and 1"):
        suggest_eps(model, lonely, noise=10)
    with pytest.raises(JobError, match="an estimator and then X"):
        suggest_eps(model)


@pytest.mark.parametrize("per_window", [14, 7])
@pytest.mark.slow
def test_a_sample_of_tiles_stands_for_the_archive(tmp_path, client, monkeypatch, per_window):
    job = load_job(write_archive(tmp_path, 14, 8000, per_window=per_window)).document()
    whole = k_distances(job, client=client, progress=False).distances
    monkeypatch.setattr(parameters, "SAMPLE_POINTS", 20_000)
    monkeypatch.setattr(parameters, "_SAMPLE_TILES", 60)
    found = suggest_eps(job, noise=0.1, client=client, progress=False)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["granules", "job.yaml"]
    assert np.median(found.k_distances.distances) == pytest.approx(np.median(whole), rel=0.06)
    assert 0.07 <= noise_of_run(job, found.eps, client) <= 0.13


@pytest.mark.parametrize(
    "product", ["ascat_wind", "ghrsst_amsr2", "ghrsst_modis", "s5p_ch4_orbit", "tempo_no2", "iasi"]
)
def test_ten_percent_on_real_products(data, client, tmp_path, product):
    if product == "iasi":
        path, variable = data / "iasi" / "granules", "h2o"
    else:
        index = json.loads((data / "granules/index.json").read_text())["granules"]
        [entry] = [each for each in index if each["path"].startswith(product)]
        path, variable = data / "granules" / entry["path"], entry["science"][0]
    job = {
        "input": {"granules": str(path), "variables": {"x": variable}},
        "clustering": {"eps": "1 km", "min_samples": 20},
        "output": str(tmp_path / "out.zarr"),
    }
    found = suggest_eps(job, noise=0.1, client=client, progress=False)
    print(product, found)
    assert noise_of_run(job, found.eps, client) == pytest.approx(found.noise)
    assert 0.08 <= found.noise <= 0.12


def test_from_the_command_line(tmp_path):
    job = write_archive(tmp_path, 7, 500)
    done = command("suggest", job, "--noise", "20%", "--workers", 1, "--plot", tmp_path / "k.png")
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("eps: ")
    assert float(done.stdout.split()[-2].rstrip("%")) == pytest.approx(20, abs=2)
    assert (tmp_path / "k.png").read_bytes().startswith(b"\x89PNG")
