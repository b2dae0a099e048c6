"""Sweeps, against separate fits and runs."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.metrics import adjusted_rand_score

from coexdbscan import AtLeast, CoExDBSCAN, Dim, MaxDifference, MSEChange, PairConstraint, run
from coexdbscan.analysis import accuracy, plot_sweep, sweep
from coexdbscan.cli import main
from coexdbscan.errors import JobError
from coexdbscan.pipeline.methods.registry import load_job
from coexdbscan.synthetic import paper_data, write_archive
from tests.archives import command, ranked


@pytest.fixture
def job(tmp_path):
    return load_job(write_archive(tmp_path, 14, 800, per_window=7)).document()


def expected_row(table, x, y):
    """From observations with their window, label and truth."""
    windows = [each for _, each in table.groupby("window")]
    clusters = table[table.label >= 0].groupby(["window", "label"])
    fits = ((np.vander(each[x], 2), each[y]) for _, each in clusters)
    residuals = np.concatenate([b - a @ np.linalg.lstsq(a, b)[0] for a, b in fits])
    return {
        "clusters": len(clusters),
        "noise": np.mean(table.label < 0),
        "largest": clusters.size().groupby("window").max().sum() / len(table),
        "mse": np.mean(residuals**2),
        "ari": sum(adjusted_rand_score(w.truth, w.label) * len(w) for w in windows) / len(table),
        "accuracy": sum(accuracy(w.truth, w.label) * len(w) for w in windows) / len(table),
    }


def test_the_papers_grid():
    points, truth = paper_data()
    grid = {"eps": np.arange(1, 21) / 100, "min_samples": range(3, 101)}
    table = sweep(CoExDBSCAN(), points, truth=truth, **grid)
    assert len(table) == 20 * 98
    assert round(table.ari.max(), 3) == 0.562
    assert plot_sweep(table, "ari").axes[0].images[0].get_array().shape == (98, 20)


def test_rows_equal_separate_fits():
    points, truth = paper_data()
    frame = pd.DataFrame(points, columns=list("xyz")).assign(truth=truth)
    model = CoExDBSCAN(0.1, 20, constraints=[MSEChange("x", "z", 1)])
    table = sweep(model, frame, thresholds={"delta": [2e-6, 9e-6, 1e-4]}, truth="truth")
    for row in table.to_dict("records"):
        fit = CoExDBSCAN(row.pop("eps"), row.pop("min_samples"))
        fit.set_params(constraints=[MSEChange(0, 2, row.pop("delta"))])
        labelled = frame.assign(window=0, label=fit.fit_predict(points))
        assert row == pytest.approx(expected_row(labelled, "x", "z"))
    assert model.spatial_dims is None and model.constraints[0].delta == 1
    assert len(plot_sweep(table).axes) == 6


@pytest.mark.parametrize("tiles", [{}, {"max_points": 3000}])
def test_rows_equal_separate_runs(job, client, tmp_path, tiles):
    job["tiles"] = tiles
    grid = {"eps": ["400 km", 600], "thresholds": {"delta": [2e-4, 1e-2]}}
    table = sweep(job, truth="truth", client=client, progress=False, **grid)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["granules", "job.yaml"]
    for row in table.drop(columns="min_samples").to_dict("records"):
        job["clustering"]["eps"] = f"{row.pop('eps')} km"
        job["clustering"]["constraints"][0]["delta"] = row.pop("delta")
        result = run(job, client, overwrite=True, progress=False)
        assert (result.windows.tiles.min() > 1) == bool(tiles)
        assert row == pytest.approx(expected_row(ranked(result), "log_h2o", "scaled_d"))


def test_tasks_import_no_heavy_library():
    code = "import sys, coexdbscan.analysis.tally, coexdbscan.analysis.holdout.areas"
    code += "; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"sklearn", "matplotlib", "pandas"} & set(loaded)


def test_a_users_constraint_on_workers(job, client):
    class Alike(PairConstraint):
        dim: Dim
        within: float

        def holds(self, p, q):
            return abs(p[self.dim] - q[self.dim]) <= self.within

    tables = []
    for kind, name in ((Alike, "within"), (MaxDifference, "limit")):
        job["clustering"]["constraints"] = [kind("scaled_d", 1)]
        tables.append(sweep(job, thresholds={name: [0.2, 2]}, client=client, progress=False))
    np.testing.assert_array_equal(*tables)
    assert tables[0].noise[0] > tables[0].noise[1]


def test_choosing_among_constraints():
    points = [[0, 0, 0], [0, 1, 5]]
    both = AtLeast(2, [MaxDifference(1, 2), MaxDifference(2, 2)])
    model = CoExDBSCAN(1, 2, spatial_dims=[0], constraints=[both])
    table = sweep(model, points, thresholds={"1.limit": [4, 5]}, fit=(1, 2))
    assert table.clusters.tolist() == [0, 1]
    assert table.mse.isna().tolist() == [True, False]
    with pytest.raises(JobError, match=r"choose 0\.limit or 1\.limit"):
        sweep(model, points, thresholds={"limit": [1]})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"eps": [100, -1]}, "eps must be"),
        ({"eps": ["100"]}, "with its unit"),
        ({"min_samples": []}, "no values"),
        ({"min_samples": range(1, 10**12)}, "at most 100,000"),
        ({"thresholds": {"detla": [1]}}, "Did you mean delta"),
        ({"thresholds": {"delta": [-1]}}, "delta must be"),
        ({"truth": "thruth"}, "Did you mean truth"),
        ({"truth": "h2o"}, "class numbers"),
        ({"fit": "h2o"}, r"expected \(x, y\)"),
    ],
)
def test_bad_arguments(job, client, tmp_path, arguments, message):
    with pytest.raises(JobError, match=message):
        sweep(job, client=client, progress=False, **arguments)
    assert not list(tmp_path.glob("coexdbscan-*"))


def test_from_the_command_line(job, tmp_path):
    values = "--eps", "300km:500km:100km", "--threshold", "delta=1e-4,1e-3", "--truth", "truth"
    files = "-o", "sweep.csv", "--plot", "sweep.png"
    done = command("sweep", "job.yaml", *values, *files, "--workers", 1, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert len(done.stdout.splitlines()) == 7
    assert pd.read_csv(tmp_path / "sweep.csv").eps.tolist() == [300, 300, 400, 400, 500, 500]
    assert (tmp_path / "sweep.png").exists()


@pytest.mark.parametrize(
    "option", ["--eps=5", "--min-samples=9:1:1", "--min-samples=1:9", "--threshold=delta"]
)
def test_bad_values_on_the_command_line(option):
    done = CliRunner().invoke(main, ["sweep", "job.yaml", option])
    assert done.exit_code == 2
    assert option.partition("=")[0] in done.output


def test_values_may_be_written_as_on_the_command_line():
    model = CoExDBSCAN(constraints=[MaxDifference(0, 1)])
    points = np.arange(10.0)[:, None]
    text = sweep(model, points, eps="1:2:1", min_samples="2,3", thresholds={"limit": ["1min"]})
    assert text.equals(
        sweep(model, points, eps=[1.0, 2], min_samples=[2, 3], thresholds={"limit": 60.0})
    )
