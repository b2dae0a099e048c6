"""A result's borders: the table, its lines, exports, maps and the report."""

import json

import geopandas
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from coexdbscan import CoExDBSCAN, SameFit, open_result, run
from coexdbscan.analysis import export_borders, extra, plot_map, write_report
from coexdbscan.analysis.plots.projections import choose_view
from coexdbscan.cli import main
from coexdbscan.errors import JobError, MissingExtraError, ResultError
from coexdbscan.store.integrity import count_files, verify
from tests.archives import ranked, run_job, write_archive

COLUMNS = ["window", "first", "second", "step", "evidence", "length"]
VIEW = (160, -160, -20, 20)


def strips(seed=0):
    """Three strips from south to north, across the antimeridian. `v` rises by 10 and falls by 4."""
    lat, lon = np.mgrid[-15:15, 165:195].reshape(2, -1) + 0.5
    v = np.select([lat < -5, lat < 5], [0, 10], 6) + np.random.default_rng(seed).normal(0, 0.3, 900)
    return pd.DataFrame({"lon": lon, "lat": lat, "v": v})


def fitted(table, **keys):
    constraints = [SameFit(y="v", **keys)]
    model = CoExDBSCAN(250, 4, metric="great_circle", spatial_dims=[0, 1], constraints=constraints)
    return model.fit(table)


def run_table(client, folder, table, tiles=None, **keys):
    source = write_archive(
        folder / "in", table[["lon", "lat"]], table.iloc[:, 2:].to_dict("series")
    )
    constraints = [{"type": "same_fit", "y": "v", **keys}]
    return run_job(client, folder / "out.zarr", source, 250, 4, tiles, constraints=constraints)


def run_days(client, folder, tiles):
    """Two days of strips, then a day of noise, and a day that is all set aside."""
    scattered = pd.DataFrame({"lon": [0.0, 50, 100], "lat": 0.0, "v": 1.0})
    days = strips(0), strips(1), scattered, scattered.assign(v=-5.0)
    table = pd.concat(each.assign(time=86400 * day) for day, each in enumerate(days))
    job = {
        "input": write_archive(
            folder / "in", table[["lon", "lat"]], table[["v", "time"]].to_dict("series")
        ),
        "window": "1d",
        "clustering": {
            "eps": "250 km",
            "min_samples": 4,
            "where": "v > -4",
            "constraints": {"type": "same_fit", "y": "v"},
        },
        "tiles": tiles,
        "output": str(folder / "out.zarr"),
    }
    return run(job, client, progress=False)


@pytest.fixture(scope="module")
def result(client, tmp_path_factory):
    return run_days(client, tmp_path_factory.mktemp("borders"), {})


@pytest.fixture
def no_geo(monkeypatch):
    find = extra.find_spec
    monkeypatch.setattr(extra, "find_spec", lambda name: None if name == "shapely" else find(name))


@pytest.mark.parametrize("tiles", [{}, {"size": 12}, {"size": 45}])
@pytest.mark.parametrize("keys", [{}, {"penalty": 1}, {"n_clusters": 6}])
def test_every_tiling_has_the_estimators_borders(tmp_path, client, tiles, keys):
    table = strips().sample(frac=1, random_state=0)
    result = run_table(client, tmp_path, table, tiles, **keys)
    found, expected = result.borders(lines=False), fitted(table, **keys).borders_
    assert (len(result.tiles()) > 1, list(found)) == (bool(tiles), COLUMNS)
    assert len(found) >= 2
    pd.testing.assert_frame_equal(found.drop(columns="window"), expected, rtol=1e-6)


@pytest.mark.parametrize("tiles", [{}, {"size": 30}])
def test_windows_without_regions_have_empty_tables(tmp_path, client, tiles):
    result = run_days(client, tmp_path, tiles)
    counts = [len(result.window(each.start).borders()) for each in result.records]
    assert (counts, result.windows.set_aside.tolist()) == ([2, 2, 0, 0], [0, 0, 0, 3])
    assert not verify(result.root).damage
    for record in result.records:
        assert record.files == count_files(result.root / record.group)


def test_a_table_may_have_several_chunks_and_a_variable_its_name(tmp_path, monkeypatch):
    from distributed import Client

    monkeypatch.setattr("coexdbscan.pipeline.stages.writer.TABLE_CHUNK_ROWS", 3)
    table = strips().assign(borders=1.0)
    with Client(processes=False, dashboard_address=None, set_as_default=False) as in_process:
        result = run_table(in_process, tmp_path, table, n_clusters=7)
    assert (result.path / result.records[0].group / "clusters/borders/c.1.0").exists()
    found = result.borders(lines=False).drop(columns="window")
    pd.testing.assert_frame_equal(found, fitted(table, n_clusters=7).borders_)
    assert (ranked(result).borders == 1).all()


def test_the_table_and_its_lines_are_those_of_the_scene(result):
    table = result.borders()
    assert (list(table), table.crs) == ([*COLUMNS, "geometry"], "EPSG:4326")
    assert table[["first", "second"]].to_numpy().tolist() == [[0, 1], [1, 2]] * 2
    np.testing.assert_allclose(table.step, [10, -4] * 2, atol=0.5)
    np.testing.assert_allclose(table["length"], 30 * 111, rtol=0.25)
    assert (table.evidence > 1).all()
    for shape, lat in zip(table.geometry, [-5, 5] * 2, strict=True):
        boxes = sorted(part.bounds for part in shape.geoms)
        expected = [(-180, lat, -165.5, lat), (165.5, lat, 180, lat)]
        np.testing.assert_allclose(boxes, expected, atol=0.01)


@pytest.mark.parametrize("lines", [False, True])
def test_borders_follow_windows_periods_and_selections(result, lines):
    whole = result.borders(lines=lines)
    for part, rows in [
        (result.window("2020-01-02"), [2, 3]),
        (result.period(until="2020-01-02"), [0, 1]),
        (result.period("2030"), []),
        (result.select("v_mean > 3"), [1, 3]),
        (result.select("v_mean > 3").window("2020-01-02"), [3]),
        (result.select("v_mean < 8"), []),
    ]:
        expected = whole.iloc[rows].reset_index(drop=True)
        pd.testing.assert_frame_equal(part.borders(lines=lines), expected)


def test_without_the_geo_extra_there_is_a_plain_table_and_still_a_map(result, no_geo, tmp_path):
    assert type(result.borders()) is pd.DataFrame
    with pytest.raises(MissingExtraError, match="lines of borders need shapely"):
        result.borders(lines=True)
    export_borders(result, tmp_path / "a.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "a.parquet"), result.borders())
    export_borders(result, tmp_path / "a.geojson")
    assert len(json.loads((tmp_path / "a.geojson").read_text())["features"]) == 4
    assert drawn(plot_map(result, borders=True))


def test_a_result_without_a_merge_constraint_says_so(tmp_path, client):
    source = write_archive(tmp_path / "in", strips()[["lon", "lat"]])
    result = run_job(client, tmp_path / "out.zarr", source, 250, 4)
    for ask in (
        result.borders,
        lambda: plot_map(result, borders=True),
        lambda: export_borders(result, tmp_path / "a.geojson"),
    ):
        with pytest.raises(ResultError, match="merge constraint, such as same_fit"):
            ask()
    assert not (tmp_path / "a.geojson").exists()
    write_report(result, tmp_path / "a.html")
    assert 'class="lead"' not in (tmp_path / "a.html").read_text()


@pytest.mark.parametrize("suffix", ["csv", "parquet", "geojson"])
def test_exports_read_back(result, tmp_path, suffix):
    def export(*options):
        file = tmp_path / f"{len(options)}.{suffix}"
        done = CliRunner().invoke(
            main, ["export", str(result.path), "borders", str(file), *options]
        )
        assert done.exit_code == 0, done.output
        read = {"csv": pd.read_csv, "parquet": geopandas.read_parquet}
        return read.get(suffix, geopandas.read_file)(file)

    found, expected = export(), result.borders()
    np.testing.assert_allclose(found[COLUMNS[1:]], expected[COLUMNS[1:]])
    assert (pd.to_datetime(found.window) == expected.window).all()
    if suffix != "csv":
        assert found.to_crs(4326).geom_equals_exact(expected.geometry, 1e-9).all()
    assert len(export("--from", "2020-01-03")) == 0


def drawn(figure):
    """By its entry in the legend: the width of a kind of border, and its points on the page."""
    ax = figure.axes[0]
    lines = {line.get_label(): line for line in ax.lines if line.get_gid() == "borders"}
    assert set(lines) <= {text.get_text() for text in ax.get_legend().get_texts()}
    points = {name: line.get_xydata() for name, line in lines.items()}
    return {
        name: (lines[name].get_linewidth(), xy[np.isfinite(xy).all(axis=1)])
        for name, xy in points.items()
        if np.isfinite(xy).any()
    }


def test_a_map_draws_borders_without_evidence_weaker(tmp_path, client):
    table = strips()
    result, model = run_table(client, tmp_path, table, n_clusters=5), fitted(table, n_clusters=5)
    ours = drawn(plot_map(result, view=VIEW, borders=True, tiles=True))
    theirs = drawn(plot_map(table, model, view=VIEW, borders=True, colour="v"))
    assert list(ours) == list(theirs)
    for name in ours:
        np.testing.assert_allclose(ours[name][1], theirs[name][1], atol=1e-6)

    weak_width, weak = ours.pop("no evidence (≤ 1)")
    assert min(width for width, _ in ours.values()) > 1.5 * weak_width
    strong = np.vstack([points for _, points in ours.values()])
    assert np.median(abs(abs(strong[:, 1]) - 5)) < 0.01 < np.median(abs(abs(weak[:, 1]) - 5))

    write_report(result, tmp_path / "a.html")
    every, real = model.borders_, model.borders_.query("evidence > 1")
    share = real.length.sum() / every.length.sum()
    lead = f"{len(real)} of {len(every)} borders have evidence: {share:.0%} by length."
    assert f'</h1>\n<p class="lead">{lead}</p>' in (tmp_path / "a.html").read_text()


def test_an_estimator_in_other_units_draws_its_borders_too():
    table = strips().assign(x=lambda rows: 1e5 * rows.lon, y=lambda rows: 1e5 * rows.lat)
    model = CoExDBSCAN(2.3e5, 4, spatial_dims=["x", "y"], constraints=[SameFit(y="v")]).fit(table)
    found = drawn(plot_map(table, model, view=VIEW, borders=True))
    x, y = np.vstack([points for _, points in found.values()]).T
    np.testing.assert_allclose(abs(y), 5, atol=0.01)
    east, _ = choose_view(VIEW, []).project(np.array([194.5]), np.zeros(1))
    np.testing.assert_allclose([-x.min(), x.max()], east[0], atol=0.01)
    for labels in (model.labels_, CoExDBSCAN(3).fit(table[["lon", "lat"]])):
        with pytest.raises(JobError, match="fitted with a merge constraint"):
            plot_map(table, labels, borders=True)


def test_the_command_draws_borders(result, tmp_path):
    def plot(*options):
        file = tmp_path / "a.svg"
        done = CliRunner().invoke(main, ["plot", str(result.path), "-o", str(file), *options])
        return file.read_text() if done.exit_code == 0 else done.output

    assert 'id="borders"' in plot("--borders", "--window", "all")
    assert 'id="borders"' not in plot("--kind", "map")
    assert "--borders does not apply" in plot("--borders", "--kind", "values")


def test_a_report_says_if_there_is_no_border(result, tmp_path):
    write_report(open_result(result.path).select("v_mean < 8"), tmp_path / "a.html")
    assert "no two selected regions are adjacent" in (tmp_path / "a.html").read_text()
