"""Choosing parameters for regions, and looking at them."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from coexdbscan import MSEChange, SameFit, analysis, run
from coexdbscan.cli import main
from coexdbscan.errors import JobError
from tests.analysis.stripes import model, stripes, stripes_job
from tests.archives import ranked


@pytest.mark.parametrize(
    ("grid", "clusters"),
    [
        ({"thresholds": {"n_clusters": "2:4:1"}}, [2, 3, 4]),
        ({"thresholds": {"penalty": [50, 1e9]}}, [3, 1]),
        ({"min_cluster_size": [100, 3000, 5000]}, [3, 1, 0]),
    ],
)
def test_sweeps(tmp_path, client, grid, clusters):
    table = analysis.sweep(model(SameFit("x", ["y", "z"])), stripes(), **grid)
    assert table.clusters.tolist() == clusters
    job = stripes_job(tmp_path) | {"tiles": {"size": 10}}
    pd.testing.assert_frame_equal(analysis.sweep(job, client=client, progress=False, **grid), table)
    assert "Held-out MSE, fit 2" in [ax.get_title() for ax in analysis.plot_sweep(table).axes]


def test_gates_get_a_held_out_error_when_asked():
    gated = model(MSEChange("x", "y", 1e-3))
    assert "gain" not in analysis.sweep(gated, stripes())
    asked = analysis.sweep(gated, stripes(), held_out=True)
    assert asked.gain[0] == analysis.held_out_error(gated, stripes()).gain[0]


def test_the_suggested_eps_leaves_its_share_of_noise():
    regions = model(SameFit("x", "y", n_clusters=3)).set_params(min_cluster_size=30)
    found = analysis.suggest_eps(regions, stripes(), noise=0.2)
    labels = regions.set_params(eps=found.eps).fit_predict(stripes())
    assert np.mean(labels < 0) == pytest.approx(found.noise, abs=0.005)


def test_halves_equal_separate_fits():
    table, regions = stripes(), model(SameFit("x", "y", penalty=40)).set_params(min_cluster_size=21)
    found, original = analysis.stability(regions, table), regions.fit_predict(table)
    assert "10 reruns on a random half" in repr(found)
    assert "no evidence of a border" in repr(found)
    rows = np.sort(np.random.default_rng([0, 0]).permutation(4000)[:2000])
    halved = model(SameFit("x", "y", penalty=20)).set_params(min_samples=3, min_cluster_size=11)
    ari = adjusted_rand_score(original[rows], halved.fit_predict(table.iloc[rows]))
    assert found.agreement[0, 1] == pytest.approx(ari, abs=0.002)
    assert 0.85 < found.clusters.worst.min() < 1
    assert analysis.stability(regions, table, halves=1).observations.stability.isna().sum() == 2000
    assert analysis.stability(regions, table, shuffles=1).ari.tolist() == [1]
    with pytest.raises(JobError, match="not both"):
        analysis.stability(regions, table, shuffles=1, halves=1)


def test_halves_weigh_each_observation_by_its_own_error():
    table = stripes().assign(error=lambda table: np.exp(table.w))
    regions = model(SameFit("x", "y", error="error", penalty=40))
    rows = np.sort(np.random.default_rng([0, 0]).permutation(4000)[:2000])
    halved = model(SameFit("x", "y", error="error", penalty=20)).set_params(min_samples=3)
    labels = regions.fit_predict(table)[rows], halved.fit_predict(table.iloc[rows])
    found = analysis.stability(regions, table, halves=1)
    assert found.ari[0] == pytest.approx(adjusted_rand_score(*labels), abs=0.002)


@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
def test_an_unmet_n_clusters_warns_at_most_once():
    unmet = model(SameFit("x", "y", n_clusters=50)).set_params(min_cluster_size=500)
    with pytest.warns(ConvergenceWarning) as warned:
        analysis.stability(unmet, stripes(), halves=3)
    assert len(warned) == 1
    assert analysis.sweep(unmet, stripes(), eps=[100, 120]).clusters.max() < 50
    assert analysis.held_out_error(unmet, stripes(), splits=2).clusters[0] < 50


def test_halves_tell_borders_that_noise_drew():
    forced = model(SameFit(y="w", n_clusters=6))
    assert analysis.stability(forced, stripes(), halves=4).clusters.stability.median() < 0.6


@pytest.mark.parametrize(
    ("fit", "axes", "columns"),
    [
        ({"y": "z"}, [("lat", "z")], ["intercept", "mse"]),
        ({"x": ["x", "w"], "y": "y"}, [("x", "y")], ["slope_on_x", "slope_on_w", "mse"]),
        ({"x": "x", "y": ["y", "z"]}, [("x", "y"), ("x", "z")], ["slope", "slope_2", "mse_2"]),
    ],
)
def test_every_view_of_a_result(tmp_path, client, fit, axes, columns):
    result = run(stripes_job(tmp_path, {"type": "same_fit", **fit}, 2), client, progress=False)
    panels = analysis.plot_panels(result).axes[1:]
    assert [(ax.get_xlabel().split()[0], ax.get_ylabel().split()[0]) for ax in panels] == axes
    analysis.export_clusters(result, tmp_path / "clusters.csv")
    exported = pd.read_csv(tmp_path / "clusters.csv")[columns]
    assert len(exported) == 6 and exported.notna().all(axis=None)
    assert analysis.track(result).tracks.windows.tolist() == [2, 2, 2]
    assert result.held_out_error().gain.min() > 2

    first = result.window(result.records[0].start)
    same = analysis.stability(model(SameFit(**fit)), ranked(first), halves=2)
    np.testing.assert_array_equal(analysis.stability(first, halves=2).agreement, same.agreement)
    start = str(np.datetime64(first.records[0].start, "ns").astype("datetime64[D]"))
    done = CliRunner().invoke(
        main,
        ["stability", str(result.path), "--window", start, "--halves", "2"],
    )
    assert repr(same) in done.output
