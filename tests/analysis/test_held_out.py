"""Held-out error, against a plain computation and against scikit-learn's k-means."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner
from scipy.spatial.distance import cdist, pdist
from sklearn.cluster import KMeans

from coexdbscan import CoExDBSCAN, MaxDifference, MSEChange, SameFit, open_result, run
from coexdbscan.analysis import held_out_error, sweep, write_report
from coexdbscan.analysis.holdout import areas
from coexdbscan.analysis.holdout.draws import Blocks, Draw
from coexdbscan.analysis.holdout.kmeans import kmeans
from coexdbscan.cli import main
from coexdbscan.core.sphere import arc_km, unit_vectors
from coexdbscan.errors import JobError, TooLargeError
from coexdbscan.synthetic import correlated_scene
from tests.analysis.stripes import ERRORS, model, stripes, stripes_job
from tests.archives import ranked


@pytest.fixture(scope="module")
def result(tmp_path_factory, client):
    return run(stripes_job(tmp_path_factory.mktemp("stripes")), client, progress=False)


def test_it_equals_a_plain_computation_with_noise_and_single_points():
    table = stripes(500)
    settings = {"spatial_dims": ["lon", "lat"], "constraints": [MaxDifference("y", 0.5)]}
    order = np.random.default_rng((3, 0)).permutation(500)
    kept, held = table.iloc[np.sort(order[:400])], table.iloc[order[400:]]
    for min_samples, thinned in ((1, 1), (6, 5)):
        labels = CoExDBSCAN(1, thinned, **settings).fit_predict(kept)
        assert (labels < 0).sum() > 50 or (np.bincount(labels) == 1).any()
        members = kept.assign(label=labels)[labels >= 0]
        nearest = cdist(held[["lon", "lat"]], members[["lon", "lat"]]).argmin(axis=1)
        errors = []
        for row, label in zip(held.itertuples(), members.label.iloc[nearest], strict=True):
            own = members[members.label == label]
            line = np.polyfit(own.x, own.y, min(len(own) - 1, 1))
            errors.append(row.y - np.polyval(line, row.x))
        found = held_out_error(
            CoExDBSCAN(1, min_samples, **settings), table, fit=("x", "y"), seed=3
        )
        assert found.held_out_mse[0] == pytest.approx(np.mean(np.square(errors)))
        assert found.clusters[0] == labels.max() + 1


def test_blocks_and_errors_equal_a_plain_computation():
    table = stripes(2000).assign(error=lambda table: np.exp(table.w))
    regions = CoExDBSCAN(0.6, 4, spatial_dims=["lon", "lat"])
    regions.set_params(constraints=[SameFit("x", "y", error="error", n_clusters=3)])
    is_held = Blocks(table[["lon", "lat"]].to_numpy(), False, 3).held(Draw(seed=1))
    kept, held = table[~is_held], table[is_held]
    members = kept.assign(label=regions.fit_predict(kept)).query("label >= 0")
    distances = cdist(held[["lon", "lat"]], members[["lon", "lat"]])
    assert (distances.min(axis=1) > regions.eps).mean() > 0.2
    lines = {k: np.polyfit(own.x, own.y, 1, w=1 / own.error) for k, own in members.groupby("label")}
    slope, intercept = np.array([lines[k] for k in members.label.iloc[distances.argmin(axis=1)]]).T
    expected = np.average((held.y - slope * held.x - intercept) ** 2, weights=held.error**-2)
    found = held_out_error(regions, table, seed=1, block_size=3)
    assert found.block_mse[0] == pytest.approx(expected)
    assert found.block_size[0] == 3


def test_uncertain_observations_hardly_count():
    table = stripes()
    error = np.where(table.w > 1, 100, 1)
    table = table.assign(error=error, y=table.y + 0.2 * (error - 1) * table.w)
    weighted = model(SameFit("x", "y", error="error", n_clusters=3))
    assert held_out_error(weighted, table).held_out_mse[0] < 0.2
    other_y = held_out_error(weighted, table.assign(z=table.y), fit=("x", "z"))
    assert other_y.held_out_mse[0] > 50


def test_five_splits_hold_out_every_block_once():
    positions = np.random.default_rng(0).random((5000, 2))
    held = np.array([Blocks(positions, False).held(Draw(number=k)) for k in range(5)])
    assert (held.sum(axis=0) == 1).all()
    np.testing.assert_allclose(held.mean(axis=1), 0.2, atol=0.03)


def test_far_outliers_and_repeated_rows_leave_the_size_of_blocks():
    positions = np.random.default_rng(0).uniform(0, 70, (5000, 2))
    for more in positions[:0], [[1e4, 1e4]], positions:
        assert Blocks(np.vstack([positions, more]), False).size == pytest.approx(10, rel=0.2)


@pytest.mark.parametrize("lat", [0, 70])
def test_blocks_on_the_sphere_have_their_size_in_km(lat):
    lon, north = np.random.default_rng(0).uniform(-10, 10, (2, 40_000))
    vectors = unit_vectors(lon + 180, lat + north)
    held = Blocks(vectors, True, 200).held(Draw())
    # A grid of 200 km parts 30% of the pairs that are 50 km apart, and the rest stay together.
    sample = slice(3000)
    km, differ = arc_km(pdist(vectors[sample])), pdist(held[sample, None], "hamming")
    by_chance = 2 * held.mean() * (1 - held.mean())
    assert 0.15 < differ[(km > 40) & (km < 60)].mean() / by_chance < 0.45


def test_a_smooth_field_gains_too_but_loses_more_on_blocks_than_true_regions():
    def mean_gains(scene, **stop):
        regions = CoExDBSCAN(3.1, 5, spatial_dims=[0, 1], constraints=[SameFit(y=3, **stop)])
        draws = (correlated_scene(scene, seed)[0] for seed in range(4))
        tables = [held_out_error(regions, points, splits=5) for points in draws]
        return pd.concat(tables)[["held_out_mse", "block_mse", "gain", "block_gain"]].mean()

    smooth = mean_gains("smooth field", n_clusters=20)
    true = mean_gains("four levels, blurred by 1")
    print(pd.DataFrame({"smooth field": smooth, "true regions": true}).T)
    assert smooth.gain > 3
    assert 1.5 < smooth.block_gain < 0.65 * smooth.gain
    assert true.gain > 1.5
    assert true.block_gain > 0.8 * true.gain


def test_what_is_printed_says_that_gain_is_no_evidence(result, tmp_path):
    found = result.held_out_error(block_size="300 km")
    assert found.block_size.tolist() == [300, 300]
    (tmp_path / "job.yaml").write_text(json.dumps(stripes_job(tmp_path)))
    options = ["--block-size", "300km", "--workers", "1"]
    swept = CliRunner().invoke(main, ["sweep", str(tmp_path / "job.yaml"), *options]).output
    assert f"{found.block_mse[0]:.5g}" in swept
    write_report(result, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "<th>block_gain</th>" in page
    for text in str(found), found._repr_html_(), swept, page:
        assert "no evidence of borders" in text and "result.borders()" in text


def test_no_clusters_and_scrambled_values_gain_nothing():
    table = stripes()
    nothing = held_out_error(model(SameFit("x", "y")).set_params(eps=1e-3), table)
    assert (nothing.clusters[0], nothing.gain[0]) == (0, 1)
    table[["x", "y"]] = np.random.default_rng(0).permutation(table[["x", "y"]])
    assert held_out_error(model(SameFit("x", "y", n_clusters=8)), table).gain[0] < 1.05


def test_y_is_no_part_of_the_position():
    values = np.random.default_rng(0).random((2000, 3))
    found = held_out_error(
        CoExDBSCAN(0.04, 1, constraints=[MSEChange(0, 2, 1)]), values, fit=([], 2)
    )
    assert found.position_mse[0] > values[:, 2].var()


@pytest.mark.parametrize("count", [1, 20, 600])
def test_kmeans_is_nearly_as_tight_as_scikit_learns(count):
    points = np.random.default_rng(0).random((3000, 2))
    labels = kmeans(points, count, np.random.default_rng(0))
    centres = pd.DataFrame(points).groupby(labels).transform("mean").to_numpy()
    allowed = 1.05 if count < 500 else 1.5
    assert (
        np.square(points - centres).sum()
        < allowed * KMeans(count, random_state=0).fit(points).inertia_
    )


def test_a_result_a_job_a_sweep_and_an_estimator_agree(result, client):
    where = {"client": client, "progress": False}
    found = result.held_out_error()
    assert found.y.tolist() == ["y", "z"]
    assert found.gain.min() > 2
    pd.testing.assert_frame_equal(found, held_out_error(result.job, **where))
    same = model(*result.job.clustering.constraints)
    pd.testing.assert_frame_equal(found, held_out_error(same, ranked(result)))
    for table in sweep(result, **where), sweep(same, ranked(result)):
        columns = [*ERRORS, *(f"{name}_2" for name in ERRORS)]
        np.testing.assert_allclose(table[columns].iloc[0], found[ERRORS].to_numpy().ravel())


def test_a_result_and_a_job_weigh_by_the_error_as_an_estimator_does(client, tmp_path):
    job = stripes_job(tmp_path, {"type": "same_fit", "x": "x", "y": "y", "error": "error"})
    job["features"] = {"error": "exp(w)"}
    stored = run(job, client, progress=False)
    found, table = stored.held_out_error(), ranked(stored)
    pd.testing.assert_frame_equal(found, held_out_error(job, client=client, progress=False))
    weighted = held_out_error(model(SameFit("x", "y", error="error")), table)
    pd.testing.assert_frame_equal(found, weighted)
    unweighted = held_out_error(model(SameFit("x", "y")), table)
    assert found.position_mse[0] != pytest.approx(unweighted.position_mse[0], rel=0.01)


def test_the_tiling_does_not_matter_to_a_sample(result, client, tmp_path, monkeypatch):
    monkeypatch.setattr(areas, "SAMPLE_POINTS", 2000)
    monkeypatch.setattr(areas, "_COUNTED", 1000)
    tiled = run(stripes_job(tmp_path) | {"tiles": {"size": 5}}, client, progress=False)
    found = tiled.held_out_error()
    assert 500 < found.observations[0] < 2400
    pd.testing.assert_frame_equal(found, result.held_out_error())
    write_report(tiled, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert f"{found.held_out_mse[1]:.5g}" in page
    assert "estimate from a sample" in page


def test_n_clusters_is_never_tried_on_part_of_a_window(result, client, monkeypatch):
    monkeypatch.setattr(areas, "SAMPLE_POINTS", 2000)
    arguments = {"thresholds": {"n_clusters": [3]}, "client": client, "progress": False}
    assert sweep(result, **arguments).gain[0] > 2
    monkeypatch.setattr(areas, "MOST_WHOLE", 3000)
    assert "gain" not in sweep(result, **arguments)
    with pytest.raises(TooLargeError, match="whole window"):
        sweep(result, held_out=True, **arguments)


def test_the_report_says_why_there_is_none(tmp_path):
    (tmp_path / "gone.py").write_text(
        "from coexdbscan import Dim, PairConstraint\n"
        "class Near(PairConstraint):\n"
        "    x: Dim\n"
        "    y: Dim\n"
        "    def holds(self, p, q):\n"
        "        return True\n"
    )
    job = stripes_job(tmp_path, {"type": "gone:Near", "x": "x", "y": "y"})
    job["clustering"]["modules"] = tmp_path
    run(job, workers=1, progress=False)
    (tmp_path / "gone.py").unlink()
    write_report(open_result(job["output"]), tmp_path / "report.html")
    assert "could not be measured" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "needs a fit"),
        ({"splits": 0}, "splits must"),
        ({"fit": "y"}, r"expected \(x, y\)"),
        ({"fit": ("x", "y"), "block_size": 0}, "block_size must"),
        ({"fit": ("x", "y"), "block_size": np.nan}, "block_size must"),
        ({"fit": ("x", "y"), "block_size": "wide"}, "block_size: "),
        ({"fit": ("x", "y"), "block_size": 1e9}, "covers all the observations"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(JobError, match=message):
        held_out_error(model(), stripes(50), **arguments)


def test_regions_of_iasi_beat_position_alone(data):
    files = sorted((data / "iasi" / "granules").iterdir())
    table = pd.concat(xr.load_dataset(path).to_dataframe() for path in files).astype(float)
    table = table.assign(x=np.log(table.h2o), y=table.delta_d / 20)
    regions = model(SameFit("x", "y", n_clusters=20)).set_params(eps=556, min_samples=50)
    found = held_out_error(regions, table, splits=5)
    print(found)
    assert found.position_mse[0] == pytest.approx(1.53, rel=0.1)
    assert found.gain[0] >= 2.1
