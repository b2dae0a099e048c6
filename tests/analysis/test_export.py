"""Exports, read back by other libraries."""

import json
import shutil
from itertools import pairwise

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner

from coexdbscan import open_result, run
from coexdbscan.analysis import export_clusters, export_observations, export_tracks, geojson, track
from coexdbscan.cli import main
from coexdbscan.errors import JobError, ResultError
from coexdbscan.synthetic import write_archive as write_synthetic
from tests.archives import ranked, run_job, write_archive


@pytest.fixture(scope="module")
def result(client, tmp_path_factory):
    """Six windows of air masses, some of which cross the antimeridian."""
    job = write_synthetic(tmp_path_factory.mktemp("scene"), 42, 500, per_window=7, scene=True)
    return run(job, client, progress=False)


@pytest.fixture(scope="module")
def tracks(result):
    return track(result)


def features(path):
    collection = json.loads(path.read_bytes(), parse_constant=pytest.fail)
    assert collection["type"] == "FeatureCollection"
    return collection["features"]


def parts(feature):
    geometry = feature["geometry"]
    return geometry["coordinates"] if "Multi" in geometry["type"] else [geometry["coordinates"]]


def test_cluster_tables_keep_every_value(result, tmp_path):
    expected = result.clusters()
    export_clusters(result, tmp_path / "a.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "a.parquet"), expected)
    export_clusters(result, tmp_path / "a.csv")
    times = ["window", "first_time", "last_time"]
    found = pd.read_csv(tmp_path / "a.csv", parse_dates=times)
    pd.testing.assert_frame_equal(found.astype(expected.dtypes), expected, rtol=1e-12, atol=0)


def test_extents_hold_their_observations_and_are_cut(result, tmp_path):
    export_clusters(result, tmp_path / "a.geojson")
    found, observations = features(tmp_path / "a.geojson"), ranked(result)
    assert len(found) == len(result.clusters())
    assert {feature["geometry"]["type"] for feature in found} == {"Polygon", "MultiPolygon"}
    for feature in found:
        row = feature["properties"]
        mine = (observations.window == row["window"]) & (observations.label == row["label"])
        positions, held = observations.loc[mine, ["lon", "lat"]].to_numpy(), 0
        for [ring] in parts(feature):
            (x, y), low, high = np.transpose(ring), np.min(ring, axis=0), np.max(ring, axis=0)
            assert ring[0] == ring[-1]
            assert x[:-1] @ y[1:] > x[1:] @ y[:-1]  # counterclockwise
            assert -180 <= low[0] < high[0] <= min(low[0] + 90, 180)
            held += ((low <= positions) & (positions <= high)).all(axis=1).sum()
        assert held == row["size"]


@pytest.mark.parametrize(
    ("geometry", "kind", "coordinates"),
    [
        (geojson.box(1, 1, 2, 2), "Point", [1, 2]),
        (geojson.box(1, 1, 2, 3), "LineString", [[1, 2], [1, 3]]),
        (geojson.box(179, -180, 2, 2), "LineString", [[179, 2], [180, 2]]),
        (geojson.path([(1, 2), (1, 2)]), "Point", [1, 2]),
        (geojson.path([(-180, 0), (170, 4)]), "LineString", [[180, 0], [170, 4]]),
        (geojson.path([(170, 0), (-180, 4)]), "LineString", [[170, 0], [180, 4]]),
        (
            geojson.path([(-179, 0), (177, 4)]),
            "MultiLineString",
            [[[-179, 0], [-180, 1]], [[180, 1], [177, 4]]],
        ),
    ],
)
def test_awkward_geometries(geometry, kind, coordinates):
    assert geometry == {"type": kind, "coordinates": coordinates}


def test_tracks(tracks, tmp_path):
    for table in ("tracks", "paths", "events"):
        export_tracks(tracks, tmp_path / f"{table}.parquet", table)
        found = pd.read_parquet(tmp_path / f"{table}.parquet")
        pd.testing.assert_frame_equal(found, getattr(tracks, table))
    export_tracks(tracks, tmp_path / "a.csv")
    found = pd.read_csv(tmp_path / "a.csv")
    assert found.lifetime_hours.tolist() == (12 * tracks.tracks.windows).tolist()
    assert found.ended.tolist() == tracks.tracks.ended.tolist()

    export_tracks(tracks, tmp_path / "a.geojson")
    lines = [
        each for each in features(tmp_path / "a.geojson") if each["geometry"]["type"] != "Point"
    ]
    assert any(len(parts(feature)) > 1 for feature in lines)
    for feature in lines:
        assert all(abs(a[0] - b[0]) < 90 for part in parts(feature) for a, b in pairwise(part))
        path = tracks.paths[tracks.paths.track == feature["properties"]["track"]]
        uncut = [position for part in parts(feature) for position in part if abs(position[0]) < 180]
        assert uncut == path[["lon", "lat"]].to_numpy().tolist()


def test_observations_as_a_table(result, tmp_path):
    expected = result.observations.to_dataframe().reset_index(drop=True)
    export_observations(result, tmp_path / "a.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "a.parquet"), expected)
    export_observations(result, tmp_path / "a.csv")
    assert pd.read_csv(tmp_path / "a.csv").label.tolist() == expected.label.tolist()


def test_observations(result, tmp_path):
    export_observations(result, tmp_path / "a.nc")
    found, expected = xr.load_dataset(tmp_path / "a.nc"), result.observations.compute()
    assert set(found.coords) == {"time", "lat", "lon"}
    for name in expected:
        np.testing.assert_array_equal(found[name], expected[name], name)
    assert found.granule_name.values.tolist() == result.granules.name.tolist()
    assert (found.featureType, found.h2o.units) == ("point", "ppmv")
    with netCDF4.Dataset(tmp_path / "a.nc") as file:
        first = netCDF4.num2date(file["time"][0], file["time"].units, file["time"].calendar)
    assert np.datetime64(first.isoformat()) == expected.time.values[0]


@pytest.mark.parametrize("min_samples", [2, 9])
def test_no_time_and_perhaps_no_cluster(client, tmp_path, min_samples):
    source = write_archive(tmp_path / "in", [(1, 2)] * 3, {"granule_name": [7, 8, 9]})
    result = run_job(client, tmp_path / "out.zarr", source, 5, min_samples)
    for suffix in ("csv", "parquet", "geojson"):
        export_clusters(result, tmp_path / f"a.{suffix}")
    count = int(min_samples == 2)
    assert pd.read_csv(tmp_path / "a.csv").first_time.isna().tolist() == [True] * count
    assert len(pd.read_parquet(tmp_path / "a.parquet")) == count
    found = features(tmp_path / "a.geojson")
    assert [feature["properties"]["first_time"] for feature in found] == [None] * count
    export_observations(result, tmp_path / "a.nc")
    observations = xr.load_dataset(tmp_path / "a.nc")
    assert "time" not in observations.variables
    assert sorted(observations.granule_name.values) == [7, 8, 9]


@pytest.mark.parametrize("name", ["=1+1", "+a", "-a", "@a", "\ta"])
def test_no_name_that_is_a_formula_can_reach_a_heading(client, tmp_path, name):
    source = write_archive(tmp_path / "in", [(1, 2)] * 3, {"v": [7, 8, 9]})
    with pytest.raises(JobError, match="cannot be a name"):
        run_job(client, tmp_path / "out.zarr", source | {"variables": {name: "v"}}, 5, 2)


@pytest.mark.parametrize(
    ("export", "name"), [(export_clusters, "a.csv"), (export_observations, "a.nc")]
)
def test_an_earlier_file_survives(result, tmp_path, export, name):
    damaged = open_result(shutil.copytree(result.path, tmp_path / "copy.zarr"))
    for chunk in (damaged.path / damaged.records[-1].group).rglob("c.*"):
        chunk.unlink()
    (path := tmp_path / name).write_text("earlier")
    with pytest.raises(JobError, match="--overwrite"):
        export(result, path)
    with pytest.raises(ResultError, match="missing"):
        export(damaged, path, overwrite=True)
    assert path.read_text() == "earlier"
    assert {each.name for each in tmp_path.iterdir()} == {name, "copy.zarr"}


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("paths a.csv --distance 300km --from 2017-06-02 --until 2017-06-03", 0, "Wrote a.csv"),
        ("clusters a.xlsx", 2, "must end in .csv or"),
        ("observations a.xlsx", 2, "must end in .nc"),
        ("clusters missing/a.csv", 2, "no folder missing"),
        ("clusters a.csv --distance 5km", 2, "--distance applies only to tracks"),
        ("tracks a.csv --distance 5", 2, "--distance: "),
        ("clusters a.csv --from soon", 2, "--from: "),
        ("clusters a.csv --from 2030-01-01", 2, "no window in that period"),
    ],
)
def test_the_command(result, tmp_path, monkeypatch, arguments, code, message):
    monkeypatch.chdir(tmp_path)
    done = CliRunner().invoke(main, ["export", str(result.path), *arguments.split()])
    assert (done.exit_code, message in done.output) == (code, True), done.output
    if not code:
        assert set(pd.read_csv("a.csv").window) == {"2017-06-02T00:00:00", "2017-06-02T12:00:00"}
