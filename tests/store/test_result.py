import subprocess
import sys
from pathlib import Path

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.stats import circmean, circstd

from coexdbscan import BacteriaFarm, LocalSlope, MSEChange, open_result, run
from coexdbscan.core.sphere import lon_lat, unit_vectors
from coexdbscan.errors import GranuleError, ResultError, TooLargeError
from coexdbscan.pipeline.methods.coexdbscan import CoExDBSCANMethod
from coexdbscan.pipeline.recipe import Recipe
from coexdbscan.store import groups
from coexdbscan.store.format import WindowRecord
from tests.archives import ranked, run_job, write_archive, write_granule
from tests.reference import features, sky


@pytest.fixture(scope="module")
def result(tmp_path_factory, client):
    folder, rng = tmp_path_factory.mktemp("result"), np.random.default_rng(0)
    columns = features(rng, 6000) | {"time": rng.integers(0, 2 * 86400, 6000)}
    columns["a"] += 1e6
    gates = [MSEChange("a", "c", 0.01), LocalSlope(["a", "b"], "c", 5)]
    job = {
        "input": write_archive(folder / "in", sky(rng, 6000), columns) | {"where": "lat < 88"},
        "window": "1d",
        "clustering": {"eps": "300 km", "min_samples": 6, "constraints": gates},
        "tiles": {"size": 60},
        "output": str(folder / "out.zarr"),
    }
    return run(job, client, progress=False)


def assert_table(table, observations):
    """Compare each row with plain pandas and NumPy."""
    clusters = observations[observations.label >= 0].groupby(["window", "label"])
    assert list(zip(table.window, table.label, strict=True)) == list(clusters.groups)
    for row, (_, members) in zip(table.to_dict("records"), clusters, strict=True):
        lon, lat = map(float, lon_lat(unit_vectors(members.lon, members.lat).sum(axis=0)))
        expected = {"size": len(members), "lon": lon, "lat": lat, "south": members.lat.min()}
        expected |= {
            "north": members.lat.max(),
            "a_mean": members.a.mean(),
            "a_std": members.a.std(ddof=0),
        }
        for x, suffix, names in (
            (["a"], "", ["slope"]),
            (["a", "b"], "_2", ["slope_2_on_a", "slope_2_on_b"]),
        ):
            if names[0] in row:
                inputs, y = members[x] - members[x].mean(), members.c - members.c.mean()
                slopes = np.linalg.lstsq(inputs, y, rcond=1e-7)[0]
                if np.linalg.matrix_rank(inputs, rtol=1e-7) < len(x) or len(members) <= len(x):
                    slopes *= np.nan
                expected |= dict(zip(names, slopes, strict=True))
                expected[f"mse{suffix}"] = np.mean((y - inputs @ slopes).to_numpy() ** 2)
                expected[f"intercept{suffix}"] = members.c.mean() - members[x].mean() @ slopes
        found = {name: row[name] for name in expected}
        assert found == pytest.approx(expected, rel=1e-6, abs=1e-9, nan_ok=True)
        assert pd.Index([row["first_time"], row["last_time"]]).equals(
            pd.Index(members.time.agg(["min", "max"]).values)
        )
        width = (row["east"] - row["west"]) % 360
        assert ((members.lon - row["west"]) % 360).max() == pytest.approx(width)
        assert width <= np.ptp(members.lon) + 1e-9


def test_the_cluster_table(result):
    table = result.clusters()
    assert_table(table, ranked(result))
    assert (table.west > table.east).any()
    pd.testing.assert_frame_equal(pd.concat(result.cluster_chunks(), ignore_index=True), table)


def test_windows_and_periods(result):
    second = result.window("2020-01-02")
    everything = ranked(result)
    later = everything[everything.time >= "2020-01-02"].reset_index(drop=True)
    pd.testing.assert_frame_equal(ranked(second), later)
    assert result.window("2020-01-02T23:59").records == second.records
    for period in (("2020-01-02", None), {"from": "2020-01-01T12", "until": "2021"}):
        pd.testing.assert_frame_equal(result.clusters(period), second.clusters())
    assert list(result.clusters(("2021", "2022"))) == list(result.clusters())
    assert result.period("2021").observations.sizes == {"observation": 0}
    with pytest.raises(ResultError, match="from 2020-01-01"):
        result.window("2020-01-05")


def test_granules_account_for_every_observation(result):
    table = result.granules
    assert table.name.tolist() == ["000.nc", "001.nc", "002.nc"]
    assert (table.kept + table["where"] == 2000).all()
    assert table.kept.tolist() == ranked(result).granule.value_counts().sort_index().tolist()


def test_labels_go_back_on_the_grid(result):
    grid, rows = open_result(result.path).to_grid("001.nc"), ranked(result).query("granule == 1")
    np.testing.assert_array_equal(grid.label[rows["index"].values], rows.label)
    np.testing.assert_array_equal(grid.label == -2, grid.lat >= 88)


def test_plain_xarray_reads_the_store(result):
    manifest = xr.open_zarr(result.path, consolidated=False).attrs["coexdbscan"]
    group = manifest["windows"][0]["group"]
    plain = xr.open_zarr(result.path, group=group, consolidated=False).load()
    ours = result.window("2020-01-01").observations.drop_vars("window").compute()
    xr.testing.assert_equal(plain, ours)
    assert (plain.lon.units, plain.a.units, manifest["format"]) == ("degrees_east", "K", 3)
    table = xr.open_zarr(result.path, group=f"{group}/clusters", consolidated=False).table
    sizes = table[:, table.statistics.index("size")]
    np.testing.assert_array_equal(sizes, result.window("2020-01-01").clusters()["size"])


@pytest.mark.parametrize("tiles", [{"max_points": 3_000_000}, {"max_points": 400_000}])
def test_a_window_of_several_chunks(tmp_path, client, tiles):
    """Pairs of points on a lattice, and a large patch, with more clusters than a chunk holds."""
    rng = np.random.default_rng(0)
    lattice = np.mgrid[-170:170:500j, -60:60:300j].reshape(2, -1).T
    positions = np.vstack([lattice, rng.uniform(70, 71, (800_001, 2)), lattice + 1e-3])
    columns = {name: rng.normal(size=len(positions)) for name in "ac"}
    source = write_archive(tmp_path / "in", positions, columns)
    found = run_job(client, tmp_path / "out", source, 2, 2, tiles)
    observations, table = ranked(found), found.clusters()
    assert len(table) == 150_001 > groups.TABLE_CHUNK_ROWS
    assert len(list(found.chunks())) == 2
    np.testing.assert_array_equal(observations.a, columns["a"])
    np.testing.assert_array_equal(observations.label[-150_000:], np.arange(150_000))
    np.testing.assert_allclose(table.a_std, observations.groupby("label").a.std(ddof=0), atol=1e-9)


def test_damage_is_an_error_and_never_a_label(tmp_path, client):
    source = write_archive(tmp_path / "in", sky(np.random.default_rng(0), 500))
    found = run_job(client, tmp_path / "out", source, 500, 3)
    chunk = found.path / found.records[0].group / "label" / "c.0"
    chunk.write_bytes(chunk.read_bytes()[:-9])
    with pytest.raises(ResultError, match="damaged"):
        ranked(found)
    chunk.unlink()
    with pytest.raises(ResultError, match="missing"):
        ranked(found)
    assert (xr.open_zarr(chunk.parent.parent, consolidated=False).label == -2).all()


def test_a_fit_that_is_undetermined_is_nan(tmp_path, client):
    clusters = [  # of (a, b, c)
        [(1, 2, 3)],
        [(1, 2, 3), (1, 5, 4), (1, 7, 9)],
        [(1, 2, 3), (2, 7, 5)],
        [(0.1, 0.3, 1), (0.2, 0.6, 2), (0.7, 2.1, 7), (0.3, 0.9, 3)],
        [(0, 0, 0), (1, 0, 2), (0, 1, 3), (1, 1, 5)],
    ]
    positions = [(10 * k, 0) for k, points in enumerate(clusters) for _ in points]
    columns = dict(zip("abc", np.concatenate(clusters).T, strict=True))
    source = write_archive(tmp_path / "in", positions, columns, granules=1)
    fits = [MSEChange("a", "c", 1e9), MSEChange(["a", "b"], "c", 1e9)]
    table = run_job(client, tmp_path / "out", source, 5, 1, constraints=fits).clusters()
    np.testing.assert_allclose(table.slope, [np.nan, np.nan, 2, 10, 2])
    np.testing.assert_allclose(table.slope_2_on_b, [np.nan, np.nan, np.nan, np.nan, 3])
    assert table[["mse", "intercept"]].isna().sum().tolist() == [2, 2]
    assert table[["mse_2", "intercept_2"]].isna().sum().tolist() == [4, 4]


@pytest.mark.parametrize("repeats", [1, 10])  # small clusters are summed up in another way
@pytest.mark.parametrize("tiles", [{}, {"size": 10}])
def test_angles_that_wrap_have_a_circular_mean(tmp_path, client, tiles, repeats):
    angles = {  # units, values, and the range of a circular mean
        "wind": ("degree", [350, 358, 8, 16], (0, 360)),
        "west_of_north": ("degrees_true", [340, 350, 355, 5], (0, 360)),
        "azimuth": ("Degrees", [-175, -170, 179, -178], (-180, 180)),
        "phase": ("rad", [6.2, 0.1, 0.2, 0.3], (0, 2 * np.pi)),
        "zenith": ("degree", [0, 10, 20, 180], None),
        "unwrapped": ("radians", [0, 4, 9, 30], None),
        "heat": ("degrees C", [350, 358, 8, 16], None),
    }
    columns = {name: np.tile(values, repeats) for name, (_, values, _) in angles.items()}
    positions = np.c_[np.linspace(-0.1, 0.1, 4 * repeats), np.ones(4 * repeats)]
    source = write_archive(tmp_path / "in", positions, columns, granules=1)
    with netCDF4.Dataset(tmp_path / "in" / "000.nc", "a") as file:
        for name, (units, _, _) in angles.items():
            file[name].units = units
    [row] = run_job(client, tmp_path / "out", source, 50, 2, tiles).clusters().to_dict("records")
    assert row["wind_mean"] == pytest.approx(3)
    for name, (_, values, limits) in angles.items():
        expected = np.mean(values), np.std(values)
        if limits:
            expected = circmean(values, *limits[::-1]), circstd(values, *limits[::-1])
        assert (row[f"{name}_mean"], row[f"{name}_std"]) == pytest.approx(expected), name


def resident_bytes(field):
    [line] = [line for line in Path("/proc/self/status").read_text().split("\n") if field in line]
    return 1024 * int(line.split()[1])


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize(("size", "variables"), [(1, 2), (1, 12), (13, 12)])
@pytest.mark.slow
def test_the_estimate_of_memory_is_above_the_peak(tmp_path, client, size, variables):
    """Clusters of one point have the largest table, and those of 13 the largest moments."""
    rng, count = np.random.default_rng(0), 400_000
    lattice = np.mgrid[-170:170:800j, -60:60:500j].reshape(2, -1).T
    positions = np.repeat(lattice[: count // size], size, axis=0)
    columns = {f"v{k}": rng.normal(size=len(positions)) for k in range(variables)}
    fit = [MSEChange("v0", "v1", 1e9)]
    few = {name: values[:99] for name, values in columns.items()}
    warm_up = write_archive(tmp_path / "few", positions[:99], few)
    run_job(client, tmp_path / "warm", warm_up, 1, 1, constraints=fit)
    source = write_archive(tmp_path / "in", positions, columns, granules=8)
    client.run(Path("/proc/self/clear_refs").write_text, "5")  # forget the peak so far
    [idle] = client.run(resident_bytes, "VmRSS").values()
    found = run_job(client, tmp_path / "out", source, 1, 1, constraints=fit)
    [peak] = client.run(resident_bytes, "VmHWM").values()
    assert (found.records[0].clusters, found.records[0].tiles) == (count // size, 1)
    assert peak - idle < count * Recipe.of(found.job).bytes_per_point


def test_advice_is_true_of_the_windows_written():
    def advice(*windows):
        records = [WindowRecord(0, "", 1, "", "", "", 100, *each, 1, 0, {}) for each in windows]
        return CoExDBSCANMethod(method="coexdbscan", eps="1 km", min_samples=1).advice(records)

    assert advice(*[(1, 5)] * 215).startswith("Each of the 215 windows written has only one")
    assert "lower eps" in advice((1, 5))
    assert "Raise eps" in advice((1, 95))
    assert "noise in the 2 windows written" in advice((0, 100), (0, 100))
    assert advice((1, 5), (2, 5)) == advice((1, 5), (0, 100)) == advice() == ""


def test_imports_stay_light(result):
    def loaded(code):
        code += "; import sys; print(*sys.modules)"
        return set(subprocess.check_output([sys.executable, "-c", code], text=True).split())

    assert "distributed" not in loaded(
        "from coexdbscan import CoExDBSCAN, open_result; CoExDBSCAN().fit([[0]]); "
        f"open_result({str(result.path)!r}).clusters()"
    )
    assert not {"sklearn", "matplotlib"} & loaded(
        "import coexdbscan.api.run, coexdbscan.core.farm.colonies"
    )


@pytest.mark.parametrize("tiles", [{}, {"size": 10}])
def test_duplicates(tmp_path, client, tiles):
    rng = np.random.default_rng(0)
    (lon, lat), a, time = sky(rng, 300).T, rng.normal(size=300), np.arange(300.0)
    lon[1], lat[1], time[1] = lon[0], lat[0], time[0]  # a repeat within a granule is data

    def labelled(name, second_values, **policy):
        write_granule(tmp_path / "in" / "1.nc", lon[:200], lat[:200], a=a[:200], time=time[:200])
        write_granule(
            tmp_path / "in" / "2.nc", lon[150:], lat[150:], a=second_values, time=time[150:]
        )
        source = {"granules": str(tmp_path / "in"), "variables": {"a": "a"}, **policy}
        return run_job(client, tmp_path / name, source, 600, 4, tiles)

    whole = write_archive(tmp_path / "whole", np.c_[lon, lat], {"a": a, "time": time}, granules=1)
    expected = ranked(run_job(client, tmp_path / "expected", whole, 600, 4))
    overlapping = labelled("equal", a[150:])
    assert ranked(overlapping).label.tolist() == expected.label.tolist()
    assert overlapping.granules.duplicate.tolist() == [0, 50]
    with pytest.raises(GranuleError, match=r"1\.nc and 2\.nc .* different values"):
        labelled("conflict", a[150:] + 1)
    assert not (tmp_path / "conflict").exists()
    assert labelled("last", a[150:] + 1, duplicates="last").granules.kept.tolist() == [150, 150]
    assert labelled("keep", a[150:] + 1, duplicates="keep").granules.kept.tolist() == [200, 150]


def test_units_must_agree(tmp_path, client):
    source = write_archive(tmp_path / "in", np.eye(3, 2), {"a": [1, 2, 3]})
    with netCDF4.Dataset(tmp_path / "in" / "002.nc", "a") as file:
        file["a"].units = "ppb"
    with pytest.raises(GranuleError, match=r"002\.nc: a has units 'ppb'"):
        run_job(client, tmp_path / "out", source, 5, 2)


def test_bacteria_farm_in_a_job(tmp_path, client):
    positions = sky(np.random.default_rng(0), 3000)
    job = {
        "input": write_archive(tmp_path / "in", positions),
        "clustering": {"method": "bacteria_farm", "noise": 0.1, "seed": 4},
        "output": str(tmp_path / "out"),
    }
    labels = ranked(run(job, client, progress=False)).label
    model = BacteriaFarm(0.1, random_state=4, metric="great_circle")
    np.testing.assert_array_equal(labels, model.fit_predict(positions))
    assert (labels < 0).sum() == 300
    assert not run(job, client, progress=False).summary.windows


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({}, "lower tiles.max_points"),
        ({"tiles": {"size": 90}}, "a tile .* lower tiles.size"),
        ({"tiles": {"max_points": 100_000, "exact": True}}, "an island .* has 1,500,000 obs"),
        (
            {"clustering": {"method": "bacteria_farm"}},
            "Bacteria-Farm needs whole.* shorten `window`",
        ),
    ],
)
@pytest.mark.slow
def test_what_cannot_fit_is_refused(tmp_path, sections, message):
    positions = np.random.default_rng(0).uniform(0, 40, (1_500_000, 2))
    job = {
        "input": write_archive(tmp_path / "in", positions, granules=10),
        "clustering": {
            "eps": "15 km",
            "min_samples": 2,
            "constraints": [MSEChange("lon", "lat", 1)],
        },
        "output": str(tmp_path / "out"),
    }
    with pytest.raises(TooLargeError, match=message):
        run(job | sections, workers=1, memory="500MB", progress=False)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_tiles_shrink_to_fit_where_labels_cannot_change(tmp_path, client):
    source = write_archive(tmp_path / "in", np.random.default_rng(0).uniform(0, 40, (1_500_000, 2)))
    whole = run_job(client, tmp_path / "whole", source, 4, 4)
    job = whole.job.document() | {"output": str(tmp_path / "small")}
    small = run(job, workers=1, memory="500MB", progress=False)
    assert small.records[0].tiles > whole.records[0].tiles == 1
    np.testing.assert_array_equal(ranked(small).label, ranked(whole).label)
