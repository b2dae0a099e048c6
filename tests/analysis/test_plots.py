"""Plots are checked by reading back what was drawn, down to the pixels."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.image import imread
from scipy.spatial import KDTree

from coexdbscan import CoExDBSCAN, run
from coexdbscan.analysis import plot_map, plot_panels, plot_values, plot_windows
from coexdbscan.analysis.plots.basemap import halo_outline
from coexdbscan.analysis.plots.coastlines import coastlines
from coexdbscan.analysis.plots.colours import NOISE, PALETTE
from coexdbscan.analysis.plots.points import ResultPoints
from coexdbscan.analysis.plots.projections import (
    Equirectangular,
    Globe,
    Pole,
    choose_view,
    rectangle,
)
from coexdbscan.cli import main
from coexdbscan.core.sphere import arc_km, chord, unit_vectors
from coexdbscan.errors import JobError, ResultError
from coexdbscan.partitioning.cells import Rectangle
from coexdbscan.synthetic import write_archive as write_synthetic
from tests.archives import ranked, run_job, write_archive


@pytest.fixture(scope="module")
def result(client, tmp_path_factory):
    """Two global windows in several tiles. The first is the fuller."""
    folder, tiles = tmp_path_factory.mktemp("globe"), {"tiles": {"size": 90}}
    return run(write_synthetic(folder, 13, 2500, per_window=7, job=tiles), client, progress=False)


def colours_at(ax, x, y):
    """The rows of the palette that the rendered figure is nearest to, and -1 for white."""
    canvas = FigureCanvasAgg(ax.figure)
    canvas.draw()
    image = np.asarray(canvas.buffer_rgba())[::-1] / 255
    column, row = ax.transData.transform(np.column_stack([x, y])).astype(int).T
    return KDTree([(1, 1, 1, 1), *PALETTE]).query(image[row, column])[1] - 1


@pytest.mark.parametrize(
    ("lon", "lat", "kind"),
    [
        ([171, 178, -179, -172], [-5, 3, -2, 5], Equirectangular),
        ([171, 178, 181, 188], [-5, 3, -2, 5], Equirectangular),
        ([10, 100, -170, -80], [87, 86, 88, 89], Pole),
        ([10, 100, -160, -80], [-87, -88, -89, -88], Pole),
        ([-150, -30, 80, 165], [5, -35, -20, 25], Globe),
    ],
)
def test_points_are_drawn_where_they_are(lon, lat, kind):
    lon, lat = np.array(lon, float), np.array(lat, float)
    view = choose_view("auto", [(lon, lat)])
    assert isinstance(view, kind)
    [ax] = plot_map(np.column_stack([lon, lat]), [0, 1, 2, -1]).axes
    found = colours_at(ax, *view.project(lon, lat))
    assert found[3] == NOISE
    assert len(set(found) - {-1}) == 4


def test_a_region_across_the_antimeridian_is_one_piece():
    lon, lat = np.array([170, 179.9, -179.9, -170]), np.zeros(4)
    view = choose_view("auto", [(lon[:2], lat[:2]), (lon[2:], lat[2:])])
    assert view.east - view.west < 25
    np.testing.assert_allclose(np.diff(view.project(lon, lat)[0]), [9.9, 0.2, 9.9])


@pytest.mark.parametrize("name", ["global", "pacific", "north", "south", (150, -120, -20, 70)])
def test_no_view_is_mirrored_and_no_coast_crosses_the_page(name):
    view = choose_view(name, [(np.zeros(1), np.zeros(1))])
    lat = -60 if name == "south" else 60
    x, y = view.project(np.array([160.0, 161, 160]), np.array([lat, lat, lat + 1.0]))
    assert (x[1] - x[0]) * (y[2] - y[0]) - (y[1] - y[0]) * (x[2] - x[0]) > 0
    assert np.nanmax(np.hypot(*np.diff(view.trace(coastlines())))) < 30


def test_coastlines_pass_known_capes():
    capes = unit_vectors([20.0, 77.54, -169.65, -9.5], [-34.83, 8.08, 66.08, 38.78])
    shore = KDTree(unit_vectors(*np.concatenate(coastlines()).T))
    assert arc_km(shore.query(capes)[0]).max() < 25


@pytest.mark.parametrize(
    "box", [(0, 30, 10, 40), (90, 180, 45, 90), (-180, -170, -86, -80), (-180, 175, 0, 20)]
)
def test_a_halo_is_a_true_distance(box):
    outline = halo_outline(Rectangle(*map(float, box)), 8.0)
    outline = unit_vectors(*outline[np.isfinite(outline[:, 0])].T)
    edge = KDTree(unit_vectors(*rectangle(*box, steps=5000).T))
    np.testing.assert_allclose(edge.query(outline)[0], chord(8 * 111.195), rtol=2e-3)
    # And it is whole: every position at that distance is near the line.
    grid = np.mgrid[-180:180:0.5, -90:90:0.5].reshape(2, -1)
    inside = (grid[0] >= box[0]) & (grid[0] <= box[1]) & (grid[1] >= box[2]) & (grid[1] <= box[3])
    around = unit_vectors(*grid[:, ~inside])
    coarse = KDTree(unit_vectors(*rectangle(*box, steps=300).T))
    distance = arc_km(coarse.query(around, distance_upper_bound=0.2)[0])
    on_line = around[np.abs(distance - 8 * 111.195) < 30]
    assert arc_km(KDTree(outline).query(on_line)[0]).max() < 300


def test_touching_clusters_differ_in_colour(result):
    [batch] = ResultPoints(result).batches()
    vectors = unit_vectors(batch.read("lon"), batch.read("lat"))
    a, b = KDTree(vectors).query_pairs(chord(300), output_type="ndarray").T
    apart = batch.labels[a] != batch.labels[b]
    assert apart.sum() > 100
    assert (batch.colours[a] != batch.colours[b])[apart].all()
    np.testing.assert_array_equal(batch.colours == NOISE, batch.labels == -1)


def test_lines_are_each_clusters_fit_in_its_colour_on_the_map(result):
    figure = plot_panels(result, lines=5)
    world, first, second = figure.axes
    assert first.get_xlabel() == "log_h2o = log(h2o) / 0.2"
    assert (second.get_xlabel(), second.get_ylabel()) == ("h2o (ppmv)", "h2o · delta_d")
    table = ranked(result.window("2017-06-01"))
    sizes = table.label[table.label >= 0].value_counts()
    [lines] = second.collections
    assert len(lines.get_segments()) == 2 * 5  # each has an outline
    drawn = zip(lines.get_segments()[::-2], lines.get_colors()[::-2], strict=True)
    for label, (ends, colour) in zip(sizes.index, drawn, strict=False):
        rows = table[table.label == label]
        fit = np.polyfit(rows.h2o, rows.h2o * rows.delta_d, 1)
        np.testing.assert_allclose(ends[:, 1], np.polyval(fit, ends[:, 0]))
        positions = Globe(-180, 180, -90, 90).project(rows.lon.to_numpy(), rows.lat.to_numpy())
        found = colours_at(world, *positions)
        np.testing.assert_array_equal(PALETTE[np.bincount(found + 1).argmax() - 1], colour)


def test_overlapping_clusters_show_in_proportion_whatever_their_order():
    points = np.random.default_rng(0).random((1_200_000, 2)) ** 8
    labels = (np.arange(len(points)) >= 900_000).astype(int)
    image = plot_values(points, labels, lines=0).axes[0].images[0].get_array()
    dense = np.asarray(image)[30:60, 40:80].reshape(-1, 4)
    counts = np.unique(dense, axis=0, return_counts=True)[1]
    assert counts.min() / counts.sum() == pytest.approx(0.25, abs=0.08)


def test_which_windows_are_shown(result):
    def title(**options):
        return plot_map(result, **options).axes[0].get_title()

    assert title().startswith("2017-06-01 00:00 UTC (fullest of 2 windows): 17,500 observations")
    assert title(window="2017-06-01T12").startswith("2017-06-01 12:00 UTC: 15,000 observations")
    assert title(window="all").startswith("2 windows overlaid: 32,500 observations")
    assert len(plot_windows(result).axes) == 2
    assert plot_windows(result, most=1).get_suptitle() == "1 of 2 windows"
    with pytest.raises(ResultError, match="no window to plot"):
        plot_map(result.period("2030-01-01"))


def test_an_estimator_on_a_table_and_given_axes():
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.random((300, 3)), columns=["$\\nonsense$", "lat", "lon"])
    model = CoExDBSCAN(0.2, 5).fit(table)
    figure = Figure()
    left, right = figure.subplots(1, 2)
    assert plot_map(table, model, ax=left) is figure
    plot_values(table, model, x="$\\nonsense$", y="log(lat - 0.5)", ax=right)  # half are NaN
    FigureCanvasAgg(figure).draw()
    assert right.get_xlabel() == "$\\nonsense$"
    assert np.isfinite(right.get_ylim()).all()
    assert plot_panels(table.to_numpy(), model.labels_)._repr_png_().startswith(b"\x89PNG")


def test_one_observation_that_is_noise(client, tmp_path):
    source = write_archive(tmp_path / "in", [(0, 90)], {"v": [1.0]}, granules=1)
    figure = plot_panels(run_job(client, tmp_path / "out.zarr", source, 5, 2), tiles=True)
    FigureCanvasAgg(figure).draw()
    assert figure.get_suptitle() == "1 observation, 0 clusters, 100.0% noise"


@pytest.mark.parametrize(
    ("data", "labels", "message"),
    [
        ([(10, 120)], [0], "swapped"),
        ([(10, np.nan)], [0], "row 0 has no position"),
        ([(10, 10)], [0, 1], "an integer for each of 1 row"),
        ([(10, 10)], CoExDBSCAN(), "a fitted estimator"),
        ("clusters.zarr", None, "open_result"),
    ],
)
def test_bad_arrays(data, labels, message):
    with pytest.raises(JobError, match=message):
        plot_map(data, labels)


@pytest.mark.parametrize(
    "options",
    [
        "--tiles",
        "--kind map --view 150,-120,-20,70",
        "--kind values --values lat h2o",
        "--kind windows",
    ],
)
def test_the_command(result, tmp_path, options):
    arguments = ["plot", str(result.path), "-o", str(tmp_path / "a.png"), "--dpi", "40"]
    done = CliRunner().invoke(main, arguments + options.split())
    assert done.exit_code == 0, done.output
    assert np.ptp(imread(tmp_path / "a.png")[..., :3], axis=-1).max() > 0.4  # it has colour


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--values h20 lat", "Did you mean h2o?"),
        ("--values log(-h2o) lat", "no point has a finite value"),
        ("--values open(h2o) lat", "cannot plot 'open(h2o)'"),
        ("--window soon", "window: expected a date"),
        ("--window 2020-01-01", "no window holds"),
        ("--view mars", "view: expected"),
        ("--view 0,10,50,40", "south must be below north"),
        ("--kind values --tiles", "--tiles does not apply"),
        ("-o a.doc", "must end in"),
        ("-o missing/a.png", "missing/a.png: there is no folder"),
    ],
)
def test_bad_options(result, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    done = CliRunner().invoke(main, ["plot", str(result.path), *options.split()])
    assert done.exit_code
    assert message in done.output
    assert not list(tmp_path.iterdir())


def test_options_may_be_written_as_on_the_command_line():
    assert choose_view("44,48,-70,-66", []) == choose_view((44, 48, -70, -66), [])
    with pytest.raises(JobError, match="view: expected four numbers"):
        choose_view("44,48,south", [])
    points = np.array([[45.0, -68], [46, -67]])
    assert len(plot_panels(points, [0, 0], values=(0, 1), view="44,48,-70,-66").axes) == 2
