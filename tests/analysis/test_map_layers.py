"""Maps that are coloured by a variable, with outlines and numbers, read back from their pixels."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib import colormaps
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text

from coexdbscan import run
from coexdbscan.analysis import plot_map
from coexdbscan.analysis.plots.projections import choose_view
from coexdbscan.cli import main
from coexdbscan.errors import JobError
from tests.archives import write_archive


def numbers_of(ax):
    return [text for text in ax.texts if text.get_gid() == "number" and text.get_visible()]


@pytest.fixture(scope="module")
def result(client, tmp_path_factory):
    """A square across the antimeridian, amid observations that are set aside."""
    folder = tmp_path_factory.mktemp("layers")
    lon, lat = np.mgrid[176:184:0.1, 60:66:0.1].reshape(2, -1)
    v = 10.0 * ((np.abs(lon - 180) < 2.05) & (np.abs(lat - 63) < 1.05))
    source = write_archive(folder / "in", np.column_stack([lon, lat]), {"v": v})
    job = {
        "input": source | {"variables": {"v": {"path": "v", "units": "ppb"}}},
        "features": {"usual": {"local": "median", "of": "v", "within": "900 km"}, "e": "v - usual"},
        "clustering": {"eps": "20 km", "min_samples": 3, "where": "e > 5"},
        "output": str(folder / "out.zarr"),
    }
    return run(job, client, progress=False)


@pytest.mark.parametrize("name", ["auto", "global", "pacific", "north", (160, -160, 55, 85)])
def test_values_and_numbers_are_drawn_where_they_are(name):
    lon, lat = np.array([170.0, -170, 178, -165]), np.array([78.0, 66, 72, 75])
    table = pd.DataFrame({"lon": lon, "lat": lat, "v": [0, 1, 4, np.nan]})
    view = choose_view(name, [(lon, lat)])
    ax, _ = plot_map(table, [7, -1, -3, -1], view=name, colour="sqrt(v)", limits=(0, 2)).axes
    for coast in ax.lines:
        coast.set_visible(False)
    canvas = FigureCanvasAgg(ax.figure)
    canvas.draw()
    places = np.column_stack(view.project(lon, lat))
    column, row = ax.transData.transform(places).astype(int).T
    expected = [*colormaps["viridis"]([0, 0.5, 1.0]), (1, 1, 1, 1)]
    pixels = np.asarray(canvas.buffer_rgba())[::-1][row, column] / 255
    np.testing.assert_allclose(pixels, expected, atol=0.02)

    [number] = numbers_of(plot_map(table, [7, -1, -3, -1], view=name, numbers=True).axes[0])
    assert number.get_text() == "7"
    np.testing.assert_allclose(number.xy, places[0], atol=0.5)


def test_many_numbers_never_touch():
    positions = np.random.default_rng(0).normal(0, 10, (1000, 2))
    [ax] = plot_map(positions, np.arange(1000), view="global", numbers=True).axes
    FigureCanvasAgg(ax.figure).draw()
    boxes = [Text.get_window_extent(number) for number in numbers_of(ax)]
    assert 10 < len(boxes) < 150
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


def test_a_rings_number_is_on_the_ring():
    radius, angle = np.mgrid[4:5:0.02, 0:6.283:0.005].reshape(2, -1)
    ring = np.column_stack([radius * np.cos(angle), radius * np.sin(angle)])
    [number] = numbers_of(plot_map(ring, np.zeros(len(ring), int), numbers=True).axes[0])
    assert 4.3 < np.hypot(*number.xy) < 4.7


def test_the_colour_bar_has_units_only_where_they_follow(result):
    for colour, caption in [("e", "e = v - usual (ppb)"), ("v * v", "v · v")]:
        [image] = plot_map(result, colour=colour).axes[0].images
        assert image.colorbar.ax.get_ylabel() == caption


@pytest.mark.parametrize("name", ["auto", "global", "north"])
def test_an_outline_has_no_seam_at_the_antimeridian(result, name):
    pytest.importorskip("geopandas")
    [ax] = plot_map(result, view=name, outlines=True).axes
    [line] = (line.get_xydata() for line in ax.lines if line.get_gid() == "outlines")
    view = choose_view(name, [(np.array([176.0, -176.1]), np.array([60.0, 65.9]))])
    halves = [
        np.array([(near, 62), (far, 62), (far, 64), (near, 64)])
        for near, far in ((179.999, 178), (-179.999, -178))
    ]
    expected = np.nansum(np.hypot(*np.diff(view.trace(halves))))
    assert np.nansum(np.hypot(*np.diff(line.T))) == pytest.approx(expected, rel=0.15)


def test_outlines_take_a_given_pixel(result):
    pytest.importorskip("geopandas")
    heights = []
    for pixel_km in (50, "150 km"):
        [ax] = plot_map(result, view="global", outlines=True, pixel_km=pixel_km).axes
        [north] = (line.get_ydata() for line in ax.lines if line.get_gid() == "outlines")
        heights.append(np.nanmax(north) - np.nanmin(north))
    assert heights[1] / heights[0] == pytest.approx((211 + 150) / (211 + 50), rel=0.03)


def test_bad_layers(result):
    for arguments, words in [
        ({"colour": "w"}, "there is no w"),
        ({"colour": "log(-1 - v)"}, "no point in view"),
        ({"colour": "v", "limits": (2, 1)}, "the lower first"),
        ({"limits": (1, 2)}, "name a `colour`"),
        ({"pixel_km": 1}, "only to `outlines`"),
    ]:
        with pytest.raises(JobError, match=words):
            plot_map(result, **arguments)
    with pytest.raises(JobError, match="only a result"):
        plot_map([(0, 0)], [0], outlines=True)


def test_from_the_command_line(result, tmp_path):
    words = ["plot", result.path, "--colour", "e", "--numbers", "-o", tmp_path / "m.svg"]
    done = CliRunner().invoke(main, list(map(str, words)))
    assert done.exit_code == 0, done.output
    assert "e = v - usual (ppb)" in (tmp_path / "m.svg").read_text()
