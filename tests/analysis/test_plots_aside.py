"""Plots and reports of observations that were set aside, or that lack a value."""

import numpy as np
import pytest

from coexdbscan import run
from coexdbscan.analysis import plot_map, plot_panels, plot_values, write_report
from coexdbscan.analysis.plots.colours import ASIDE, NOISE
from coexdbscan.analysis.plots.projections import choose_view
from tests.analysis.test_plots import colours_at
from tests.archives import write_archive

LON = np.array([10, 10.01, 10.02, 12, 14, 14.01, 14.02, 14.03])
V = np.array([5, 6, 7, 8, -100, -100, -100, -100.0])


def clustered(folder, client, where):
    job = {
        "input": write_archive(folder / "in", np.column_stack([LON, 0 * LON]), {"v": V}, 1),
        "features": {"around": {"local": "mean", "of": "v", "within": "50 km"}},
        "clustering": {"eps": "5 km", "min_samples": 2, "where": where},
        "output": str(folder / "out.zarr"),
    }
    return run(job, client, progress=False)


def test_what_was_set_aside_is_faint_and_not_counted(tmp_path, client):
    result = clustered(tmp_path, client, "v > 0")
    table = result.observations.to_dataframe()[["lon", "lat", "label"]]
    view = choose_view("auto", [(LON, 0 * LON)])
    for figure in (plot_map(result), plot_map(table, table["label"])):
        [ax] = figure.axes
        found = colours_at(ax, *view.project(LON[[0, 3, 5]], np.zeros(3)))
        assert found.tolist() == [0, NOISE, ASIDE]
        assert ax.get_title().endswith("1 cluster, 25.0% noise; 4 more set aside")
    [ax] = plot_values(result, x="lon", y="sqrt(v - 6) + v").axes
    assert ax.get_xlim() == pytest.approx((10.01, 12), abs=0.1)
    assert plot_values(result, x="around", y="v").axes[0].get_ylim()[0] > 4
    write_report(result, tmp_path / "report.html")
    assert "1 (25.0%)" in (tmp_path / "report.html").read_text()


def test_a_window_that_was_all_set_aside(tmp_path, client):
    result = clustered(tmp_path, client, "v > 100")
    assert "0 clusters, 0.0% noise; 8 more set aside" in plot_panels(result).get_suptitle()
    write_report(result, tmp_path / "report.html")
    assert "There are no values of" in (tmp_path / "report.html").read_text()
