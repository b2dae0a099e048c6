"""Frequency maps and predictions from stored results, against pandas and all pairs."""

import tarfile
from pathlib import Path

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner
from distributed import Client
from sklearn.metrics.pairwise import haversine_distances

from coexdbscan import open_result, run
from coexdbscan.analysis import predict
from coexdbscan.cli import main
from coexdbscan.errors import JobError, TooLargeError
from coexdbscan.pipeline.stages import writer
from tests.archives import ranked, write_archive
from tests.reference import RADIUS_KM, sky

DAYS = [10, 11, 70, 350, 380]  # after 2020-01-01, so two are in one winter and in two years
JOBS = {
    "one tile": ("1d", {}, {}),
    "solar": ("1d solar", {"size": 90}, {}),
    "subspace": ("1d", {"max_points": 200}, {"subspace": {"a": 2, "time": "20 h"}}),
}


def scene():
    """Observations, and other points from the same patches."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(sky(random, 4000), columns=["lon", "lat"])
    edges = [[-180, 10], [180, 10], [0, 90], [77, -90], [0, 0], [30, 60], [-170, 20], [170, 0]]
    table.iloc[:8] = table.iloc[-8:] = edges
    table["seconds"] = random.choice(DAYS, 4000) * 86400 + random.integers(0, 86400, 4000)
    table["time"] = pd.Timestamp("2020") + pd.to_timedelta(table["seconds"], "s")
    table["a"] = random.normal(size=4000)
    return table[:3400], table[3400:].sample(frac=1, random_state=0)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Each window has several chunks, which takes workers in this process."""
    folder, table = tmp_path_factory.mktemp("grid"), scene()[0]
    columns = {"time": table["seconds"], "a": table["a"]}
    source = write_archive(folder / "in", table[["lon", "lat"]], columns)
    options = {"processes": False, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    options["protocol"] = "tcp://"
    found = {}
    with pytest.MonkeyPatch.context() as patch, Client(set_as_default=False, **options) as client:
        patch.setattr(writer, "CHUNK_ROWS", 150)
        for name, (window, tiles, keys) in JOBS.items():
            clustering = {"eps": "500 km", "min_samples": 4, "where": "a > -1", **keys}
            job = {"input": source, "window": window, "tiles": tiles, "clustering": clustering}
            found[name] = run(job | {"output": str(folder / name)}, client=client, progress=False)
            assert len(list(found[name].chunks())) > 2 * len(found[name].records)
    return found


def check_maps(maps, rows):
    """Compare every cell with the rows that its bounds hold."""
    west, east = maps.lon_bounds.values[[0, -1], [0, 1]]
    south, north = maps.lat_bounds.values[[0, -1], [0, 1]]
    rows = rows.assign(lon=rows.lon.where(rows.lon >= west, rows.lon + 360))
    rows = rows[rows.lon.between(west, east) & rows.lat.between(south, north)]
    for name in ("lat", "lon"):
        lows = maps[f"{name}_bounds"].values[:, 0]
        rows[name] = maps[name].values[np.searchsorted(lows, rows[name], "right") - 1]
    rows["v"] = 1e6 + np.sqrt(rows.a.where(rows.a >= 0))
    everywhere = pd.MultiIndex.from_product([maps.lat.values, maps.lon.values])
    for subset, some in {"seen": rows, "in_cluster": rows[rows.label >= 0]}.items():
        assert len(some)
        cells = some.groupby(["lat", "lon"])
        counts = {"windows": cells.window.nunique(), "observations": cells.size()}
        for name, count in (counts | {"v_count": cells.v.count()}).items():
            expected = count.reindex(everywhere, fill_value=0)
            np.testing.assert_array_equal(maps[f"{name}_{subset}"].values.ravel(), expected)
        for name, values in {"v_mean": cells.v.mean(), "v_std": cells.v.std(ddof=0)}.items():
            found = maps[f"{name}_{subset}"].values.ravel()
            np.testing.assert_allclose(found, values.reindex(everywhere), rtol=0, atol=1e-7)
    for ratio, noun in ("frequency", "windows"), ("observation_frequency", "observations"):
        np.testing.assert_array_equal(
            maps[ratio], maps[f"{noun}_in_cluster"] / maps[f"{noun}_seen"]
        )


COMPOSITES = {"v": "1e6 + sqrt(a)"}


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize(
    ("degrees", "region"),
    [(30, None), (7, None), (0.7, (170, -170, 0, 20)), (10, "0,360,60,90"), (5, (-20, 30, -9, 60))],
)
def test_maps_match_pandas(results, job, degrees, region):
    rows = ranked(results[job])
    assert (rows.label == -3).any()
    check_maps(results[job].grid(degrees, region=region, composites=COMPOSITES), rows)


def test_decimal_edges_and_missing_values(tmp_path, client):
    lon = np.arange(-1799, -1779) / 10
    source = write_archive(tmp_path / "in", np.column_stack([lon, np.full(20, 0.3)]))
    job = {
        "input": source,
        "features": {"m": {"local": "mean", "of": "lat", "within": "50 km"}, "b": "log(-m)"},
        "clustering": {"eps": "20 km", "min_samples": 2},
        "output": str(tmp_path / "out"),
    }
    result = run(job, client=client, progress=False)
    maps = result.grid(0.1, region=(179.9, -177, 0, 1), composites={"high": "b > 0"})
    assert maps.observations_seen.sel(lat=0.35).values.tolist() == [0] * 2 + [1] * 20 + [0] * 9
    assert maps.high_count_seen.sum() == 0
    with pytest.raises(JobError, match="is one window"):
        result.grid(by="month")


def test_a_region_across_the_antimeridian_has_rising_longitudes(results):
    maps = results["solar"].grid(8, region=(170, -170, 0, 20))
    assert maps.lon_bounds.values.tolist() == [[170, 178], [178, 186], [186, 190]]


@pytest.mark.parametrize(
    ("by", "dim", "size", "key", "days"),
    [
        ("month", "month", 3, 1, [10, 11, 380]),
        ("season", "season", 2, "DJF", [10, 11, 350, 380]),
        ("monthly", "time", 13, "2020-01-01", [10, 11]),
        ("yearly", "time", 2, "2020-01-01", [10, 11, 70, 350]),
    ],
)
def test_periods(results, by, dim, size, key, days):
    maps, rows = (
        results["one tile"].grid(20, by=by, composites=COMPOSITES),
        ranked(results["one tile"]),
    )
    assert maps.sizes[dim] == size
    assert maps.observations_seen.sum() == len(rows)
    check_maps(maps.sel({dim: key}), rows[(rows.window - pd.Timestamp("2020")).dt.days.isin(days)])


def by_all_pairs(rows, points, job):
    solar = pd.to_timedelta(((points.lon + 180) % 360 - 180) / 15 * (job == "solar"), "h")
    cores = rows[rows.is_core]
    angles = haversine_distances(*(np.radians(each[["lat", "lon"]]) for each in (points, cores)))
    squared = (np.sin(angles / 2) / np.sin(250 / RADIUS_KM)) ** 2
    if job == "subspace":
        squared += (np.subtract.outer(points.a.values, cores.a.values) / 2) ** 2
        apart = np.subtract.outer(points.time.values, cores.time.values)
        squared += (apart / np.timedelta64(20, "h")) ** 2
    windows = (points.time + solar).dt.floor("D").values
    squared[windows[:, None] != cores.window.values] = np.inf
    return np.where(squared.min(axis=1) <= 1, cores.label.values[squared.argmin(axis=1)], -1)


@pytest.mark.parametrize("job", JOBS)
def test_predictions_match_all_pairs(results, job):
    points = scene()[1]
    points.iloc[::50, points.columns.get_loc("time")] = pd.Timestamp("2020-06-01")  # in no window
    expected = by_all_pairs(ranked(results[job]), points, job)
    assert len(set(expected)) > 4
    labels = results[job].predict(points)
    assert labels.index.equals(points.index)
    np.testing.assert_array_equal(labels, expected)
    zoned = points.time.dt.tz_localize("UTC").dt.tz_convert("Etc/GMT-9").astype(str)
    np.testing.assert_array_equal(results[job].predict(points.assign(time=zoned)), expected)
    assert results[job].predict(points[:0]).empty


def test_a_selection_on_a_cluster_of_workers(results, client):
    whole, points = results["solar"], scene()[1]
    chosen, where = whole.select("size > 20"), {"client": client, "progress": False}
    maps = chosen.grid(15, composites=COMPOSITES, **where)
    check_maps(maps, ranked(chosen))
    xr.testing.assert_equal(maps, chosen.grid(15, composites=COMPOSITES))
    expected = by_all_pairs(ranked(chosen), points, "solar")
    assert 0 < (expected >= 0).sum() < (whole.predict(points) >= 0).sum()
    np.testing.assert_array_equal(chosen.predict(points, **where), expected)


@pytest.mark.parametrize("number", [1, 2])
def test_both_formats(tmp_path, number):
    with tarfile.open(Path(__file__).parents[1] / "fixtures" / f"format-{number}.tar.gz") as file:
        file.extractall(tmp_path, filter="data")
    result = open_result(tmp_path / "result.zarr")
    rows = ranked(result)
    assert result.grid(5).observations_in_cluster.sum() == (rows.label >= 0).sum() > 0
    cores = rows[rows.is_core]
    np.testing.assert_array_equal(result.predict(cores), cores.label)


def invoke(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def test_the_grid_command_writes_cf(results, tmp_path):
    result, out = results["one tile"], tmp_path / "out.nc"
    options = ["--degrees", 20, "--by", "season", "--composite", "a", "--composite", "v=a >= 1"]
    assert invoke("grid", result.path, out, *options, "--select", "size > 20").exit_code == 0
    composites = {"a": "a", "v": "a >= 1"}
    expected = result.select("size > 20").grid(20, by="season", composites=composites)
    with xr.open_dataset(out, decode_coords="all") as written:
        xr.testing.assert_equal(written, expected)
    with netCDF4.Dataset(out) as file:
        assert (file["lat"].bounds, file["a_mean_seen"].units) == ("lat_bounds", "K")
        assert "sum within years" in file["observations_seen"].cell_methods
        winter = netCDF4.num2date(file[file["time"].climatology][0], file["time"].units)
        assert [each.isoformat()[:10] for each in winter] == ["2019-12-01", "2021-03-01"]
    assert "exists" in invoke("grid", result.path, out).output


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_the_predict_command(results, tmp_path, kind):
    points = scene()[1].assign(station="007")
    given, out = tmp_path / f"points.{kind}", tmp_path / "out.parquet"
    getattr(points, f"to_{kind}")(given, index=False)
    assert invoke("predict", results["solar"].path, given, "-o", out).exit_code == 0
    written = pd.read_parquet(out)
    assert written[["window", "label"]].equals(
        predict(results["solar"], points).reset_index(drop=True)
    )
    assert (written.station == "007").all()
    np.testing.assert_allclose(written.lon, points.lon, rtol=1e-12)


def test_a_spreadsheets_csv_is_read_and_its_blank_position_is_named(results, tmp_path):
    given, out = tmp_path / "points.csv", tmp_path / "out.parquet"
    text = "\ufefftime,station,note,lat,lon\r\n2020-01-01,NA,,10,20\r\n"
    given.write_bytes((text + "2020-01-01,B,,,20\r\n").encode())
    assert "row 1 has lat" in invoke("predict", results["solar"].path, given, "-o", out).output
    given.write_bytes(text.encode())
    assert invoke("predict", results["solar"].path, given, "-o", out).exit_code == 0
    assert pd.read_parquet(out).iloc[0, 1:5].tolist() == ["NA", "", 10, 20]


def test_predict_reads_csv_as_granules_are_read(results, tmp_path):
    given, out = tmp_path / "points.csv", tmp_path / "out.csv"
    given.write_text(
        "Stations\nDate;Hour;Latitude;Longitude (deg W);note\n02/01/2020;23;10,5;20,25;=1+1\n"
    )
    command = "predict", results["solar"].path, given, "-o", out
    assert "`--table date_order=dmy`" in invoke(*command).output
    assert invoke(*command, "--table", "date_order=dmy").exit_code == 0
    written = pd.read_csv(out, parse_dates=["window"]).iloc[0]
    point = {"lon": [-20.25], "lat": [10.5], "time": ["2020-01-02T23:00"]}
    assert (
        written[["window", "label"]].tolist() == predict(results["solar"], point).iloc[0].tolist()
    )
    assert written[["Latitude", "note"]].tolist() == ["10,5", "'=1+1"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"degrees": 1e-4}, "half of the free memory"),
        ({"degrees": np.nan}, "degrees wide"),
        ({"by": "week"}, "by must be"),
        ({"region": (0, 10, 20, 10)}, "south"),
        ({"region": (0, 10)}, "west, east"),
        ({"composites": {"v": "b + 1"}}, "no column b"),
        ({"composites": {"v": "lat == 'north'"}}, "does not store text"),
        ({"composites": ["a + 1"]}, "cannot be a name"),
    ],
)
def test_bad_grids(results, options, message):
    with pytest.raises((JobError, TooLargeError), match=message):
        results["solar"].grid(**options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lat": 91}, "latitude 91"),
        ({"lon": np.nan}, "row 0 has lon nan"),
        ({"time": 5}, "unit of numbers"),
        ({"time": "1/2/2020"}, "more than one date"),
        ({"time": "9999-01-01"}, "1685 to 2254"),
        ({}, "column 'a'"),
    ],
)
def test_bad_points(results, change, message):
    points = pd.DataFrame({"lon": [0], "lat": [0], "time": ["2020-01-11"]}).assign(**change)
    with pytest.raises(JobError, match=message):
        results["solar" if change else "subspace"].predict(points)
