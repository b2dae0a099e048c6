"""Sampled features, against xarray, and the reruns that a change in their files brings."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from coexdbscan import open_result, run
from coexdbscan.analysis.advice.check import check
from coexdbscan.errors import JobError
from coexdbscan.granules.corrections import noting
from coexdbscan.granules.gridded import field, sampler
from coexdbscan.granules.gridded.series import index_series
from coexdbscan.pipeline.status import status, status_text
from tests.archives import ranked
from tests.granules.reading import job_dict, make_job, read, soundings

START = pd.Timestamp("2020-01-01")
GLOBE = np.arange(0.0, 360, 5)
POLES = np.linspace(90, -90, 37)


def grid(lon=GLOBE, lat=POLES, seed=0, **others):
    coords = {**others, "latitude": lat, "longitude": lon}
    values = np.random.default_rng(seed).normal(size=[len(each) for each in coords.values()])
    return xr.DataArray(values, coords, list(coords), name="u", attrs={"units": "m s**-1"})


def day(number, hours=(0, 6, 12, 18)):
    return START + pd.to_timedelta([24 * number + hour for hour in hours], "h")


def swath(path, hours, lon=None, lat=None):
    rng = np.random.default_rng(1)
    lon = rng.uniform(-180, 180, len(hours)) if lon is None else np.array(lon, float)
    lat = rng.uniform(-90, 90, len(hours)) if lat is None else np.array(lat, float)
    time = np.array(hours, float), {"units": "hours since 2020-01-01"}
    soundings(path, lon=lon, lat=lat, time=time)


def sampled(folder, **keys):
    feature = {"sample": folder / "u*.nc", "path": "u", "optional": True} | keys
    return read(make_job(folder / "swath.nc", features={"u": feature}))


def by_xarray(array, slab, method="linear", **more):
    west = float(array.longitude.min())
    places = {"longitude": (slab.lon - west) % 360 + west, "latitude": slab.lat, **more}
    if array.longitude.size == len(GLOBE):
        seam = array.sel(longitude=[west]).assign_coords(longitude=[west + 360])
        array = xr.concat([array, seam], "longitude")
    return array.interp({k: xr.DataArray(v, dims="n") for k, v in places.items()}, method=method)


@pytest.mark.parametrize("method", ["linear", "nearest"])
@pytest.mark.parametrize(
    ("lon", "lat", "time"),
    [
        (GLOBE, POLES, "time"),
        (GLOBE[::-1] - 177.5, POLES[::-1], "valid_time"),
        (np.arange(-60.0, 90, 5), POLES[5:30], "time"),
        (np.arange(100.0, 250, 5), np.array([-70.0, -60, 0, 5, 50]), "valid_time"),
    ],
)
def test_like_xarray(tmp_path, monkeypatch, lon, lat, time, method):
    monkeypatch.setattr(sampler, "PAGE", (20, 50))
    days = [grid(lon, lat, n, **{time: day(n)}, level=[850, 500]) for n in range(2)]
    days[0][1, :, 3] = np.nan
    packing = {"dtype": "i2", "scale_factor": 0.001, "add_offset": 2.0, "_FillValue": -32767}
    days[0].to_netcdf(tmp_path / "u1.nc", format="NETCDF3_64BIT", encoding={"u": packing})
    days[1].transpose(..., "longitude", "latitude").to_netcdf(tmp_path / "u0.nc")
    swath(tmp_path / "swath.nc", np.random.default_rng(0).uniform(-3, 45, 1000))
    slab = sampled(tmp_path, path="u[:, 1]", method=method)
    whole = xr.concat([xr.load_dataarray(tmp_path / f"u{n}.nc") for n in (1, 0)], time)
    expected = by_xarray(whole.sel(level=500), slab, method, **{time: slab.time.view("M8[ns]")})
    np.testing.assert_allclose(slab.values["u"], expected, atol=1e-7)
    assert 100 < np.isfinite(expected).sum() < 1000
    assert slab.units == {"u": "m s**-1"}


def test_edges_are_included_and_gaps_are_not_crossed(tmp_path):
    for n in (0, 2):
        ones = xr.ones_like(grid([0.0, 5, 350, 355], [0.0, 5], time=day(n)))
        ones.to_netcdf(tmp_path / f"u{n}.nc")
    hours, lon = [0, 18, 48, 66, 19, 67, 0, 0], [-10, 5, -2, 0, 0, 0, 6, 180]
    swath(tmp_path / "swath.nc", hours, lon, [0, 5] * 4)
    slab = sampled(tmp_path, optional=False)
    assert np.isfinite(slab.values["u"]).tolist() == [True] * 4 + [False] * 4
    bridged = sampled(tmp_path, optional=False, max_gap="30h")
    assert np.isfinite(bridged.values["u"]).tolist() == [True] * 5 + [False] * 3


@pytest.mark.parametrize(
    ("axis", "keys", "step"),
    [
        ({"time": day(9, [0])}, {"path": "u[0]"}, lambda t: t.month * 0),
        ({"time": day(9, [0])}, {"static": True}, lambda t: t.month * 0),
        ({"month": np.arange(1, 13)}, {"climatology": "month"}, lambda t: t.month - 1),
        (
            {"time": pd.date_range("1991-01-01", periods=12, freq="MS")},
            {"climatology": "month"},
            lambda t: t.month - 1,
        ),
        (
            {"dayofyear": np.arange(1, 366)},
            {"climatology": "day_of_year"},
            lambda t: np.minimum(t.day_of_year, 365) - 1,
        ),
    ],
)
def test_static_fields_and_climatologies(tmp_path, axis, keys, step):
    array = grid(**axis)
    array.to_netcdf(tmp_path / "u.nc")
    swath(tmp_path / "swath.nc", [*range(0, 20_000, 997), 365.5 * 24])
    slab = sampled(tmp_path, **keys)
    expected = by_xarray(array, slab).transpose(..., "n").to_numpy()
    steps = step(pd.to_datetime(slab.time))
    np.testing.assert_allclose(slab.values["u"], expected[steps, np.arange(len(steps))])


@pytest.mark.parametrize(("ends", "expected"), [((350, 30), [355, 20]), ((170, -150), [175, -160])])
def test_directions_go_the_short_way(tmp_path, ends, expected):
    array = grid([0.0, 8], [0.0, 8]).copy(data=np.array([ends, ends], float))
    array.assign_attrs(units="Degree true").to_netcdf(tmp_path / "u.nc")
    swath(tmp_path / "swath.nc", [0, 0], [1, 6], [3, 3])
    np.testing.assert_allclose(sampled(tmp_path).values["u"], expected)


def numbered(times, dim="time", first=0):
    """A field whose value everywhere is the number of its step."""
    array = grid([0.0, 8], [0.0, 8], **{dim: times})
    return (0 * array + xr.DataArray(np.arange(len(times)) + first, dims=dim)).rename("u")


def write_means(path, days, stamp_hour=0, first=0, **attributes):
    """Daily means with time bounds, for some days since START."""
    means = numbered(START + pd.to_timedelta(np.array(days) * 24 + stamp_hour, "h"), first=first)
    means = means.assign_attrs(attributes).to_dataset()
    means["time_bnds"] = ("time", "nv"), [day(number, (0, 24)) for number in days]
    means.time.attrs["bounds"] = "time_bnds"
    means.to_netcdf(path, encoding={"time": {"units": "hours since 2000-01-01"}})


def at_times(folder, times, **keys):
    """The samples at hours since START or at dates, and whether a correction is noted."""
    if isinstance(times[0], str):
        times = (pd.to_datetime(times, format="ISO8601") - START) / pd.Timedelta("1h")
    swath(folder / "swath.nc", times, [4] * len(times), [4] * len(times))
    with noting() as corrections:
        values = sampled(folder, **keys).values["u"]
    return pytest.approx(values.tolist(), nan_ok=True), bool(corrections)


def series_of(folder, **keys):
    feature = {"sample": folder / "u*.nc", "path": "u"} | keys
    return index_series(make_job("swath.nc", features={"u": feature}))["u"]


def nanoseconds(*hours):
    return day(0, hours).as_unit("ns").to_numpy().view(np.int64)


@pytest.mark.parametrize(
    ("year", "dates", "steps", "is_corrected"),
    [
        (2000, ["2021-02-28", "2021-03-01", "2021-12-31"], [58, 60, 365], True),
        (2000, ["2021-02-28", "2020-02-29", "2020-12-31"], [58, 59, 365], False),
        (2001, ["2020-02-29", "2020-03-01", "2020-12-31"], [58, 59, 364], True),
        (2001, ["2021-03-01", "2020-01-05"], [59, 4], False),
    ],
)
def test_the_dates_of_a_daily_climatology_decide(tmp_path, year, dates, steps, is_corrected):
    numbered(pd.date_range(f"{year}-01-01", f"{year}-12-31")).to_netcdf(tmp_path / "u.nc")
    assert at_times(tmp_path, dates, climatology="day_of_year") == (steps, is_corrected)


def test_a_climatology_that_is_stamped_at_the_ends_of_its_days(tmp_path):
    write_means(tmp_path / "u.nc", range(366), stamp_hour=24)
    assert at_times(tmp_path, ["2023-01-01", "2023-03-01"], climatology="day_of_year")[0] == [0, 60]


@pytest.mark.parametrize("stamp_hour", [0, 12, 24])
def test_time_bounds_decide(tmp_path, stamp_hour):
    write_means(tmp_path / "u0.nc", [0, 1], stamp_hour)
    write_means(tmp_path / "u1.nc", [2, 4], stamp_hour, first=2)
    hours, is_corrected = [-1, 1, 23, 25, 47, 71, 73, 95, 97, 119, 121], stamp_hour != 12
    expected = [np.nan, 0, 0, 1, 1, 2, np.nan, np.nan, 3, 3, np.nan]
    assert at_times(tmp_path, hours, method="nearest") == (expected, is_corrected)
    assert at_times(tmp_path, [6, 18, 42, 66]) == ([np.nan, 0.25, 1.25, np.nan], is_corrected)
    for method in ("linear", "nearest"):
        assert at_times(tmp_path, [24 + stamp_hour], method=method) == ([1], False)


def test_the_bounds_of_instants_are_ignored(tmp_path):
    write_means(tmp_path / "u.nc", [0, 1], cell_methods="time: point")
    assert at_times(tmp_path, [6]) == ([0.25], False)


@pytest.mark.parametrize("method", ["linear", "nearest"])
def test_bounds_around_their_stamps_leave_the_sources_as_they_were(tmp_path, method):
    write_means(tmp_path / "u.nc", range(5), stamp_hour=12)
    sources = series_of(tmp_path, method=method).sources(*nanoseconds(25, 47))
    assert sources[1:3] == (nanoseconds(12, 36, 60).tolist(), [True, True])


@pytest.mark.parametrize(
    ("method", "lacking"), [("nearest", [25, 47]), ("linear", [1, 23, 25, 47, 49, 71])]
)
def test_a_purged_period_lacks_its_file_however_narrow_the_gap(tmp_path, method, lacking):
    for number in range(3):
        write_means(tmp_path / f"u{number}.nc", [number])
    seen = series_of(tmp_path).remember([])
    (tmp_path / "u1.nc").unlink()
    series, hours = series_of(tmp_path, method=method), np.array([1, 23, 25, 47, 48, 49, 71])
    assert series.remember(seen) == nanoseconds(0, 24, 48).tolist()
    assert hours[series.lacks_files(nanoseconds(*hours))].tolist() == lacking


@pytest.mark.parametrize("grid_type", [np.float32, np.float64])
@pytest.mark.parametrize("own_type", [np.float32, np.float64])
@pytest.mark.parametrize(("grid_turns", "own_turns"), [(0, 0), (1, 0), (0, 1)])
def test_a_point_on_a_node_takes_that_node(tmp_path, grid_type, own_type, grid_turns, own_turns):
    lon, lat = np.arange(-301, -281) / 10, np.arange(601, 621) / 10
    array = grid((lon + 360 * grid_turns).astype(grid_type), lat.astype(grid_type))
    array = array.where(array > -0.5)
    array.to_netcdf(tmp_path / "u.nc")
    lon, lat = (each.ravel().astype(own_type) for each in np.meshgrid(lon + 360 * own_turns, lat))
    soundings(tmp_path / "swath.nc", lon=lon, lat=lat)
    with noting() as corrections:
        np.testing.assert_array_equal(sampled(tmp_path).values["u"], array.to_numpy().ravel())
    are_alike = grid_type == own_type and (grid_turns == own_turns or own_type == np.float64)
    assert bool(corrections) != are_alike


def test_era5_with_final_and_preliminary_values(tmp_path):
    numbered(day(0)).to_netcdf(tmp_path / "u0.nc")
    both = numbered(day(1), first=4).expand_dims(expver=[1, 5], axis=1).copy()
    both[2:, 0] = both[:2, 1] = np.nan
    packing = {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -32767}
    both.to_netcdf(tmp_path / "u1.nc", format="NETCDF3_64BIT", encoding={"u": packing})
    assert at_times(tmp_path, [3, 21, 30, 33, 42]) == ([0.5, 3.5, 5, 5.5, 7], False)


@pytest.mark.parametrize("keys", [{}, {"time": "date"}, {"method": "nearest"}])
def test_monthly_era5_with_its_dates_as_digits(tmp_path, keys):
    for number, dates in enumerate([[20191201, 20200101], [20200201]]):
        months = numbered(dates, "date", first=2 * number)
        months = months.assign_coords(number=0, expver=("date", ["0001"] * len(dates)))
        months.to_netcdf(tmp_path / f"u{number}.nc")
    dates = ["2019-11-30", "2019-12-01", "2020-01-31T23:00", "2020-02-29", "2020-03-01"]
    assert at_times(tmp_path, dates, **keys) == ([np.nan, 0, 1, 2, np.nan], False)
    assert at_times(tmp_path, ["2023-01-20"], climatology="month", **keys)[0] == [1]


def test_the_last_of_some_daily_dates_does_not_become_a_month(tmp_path):
    numbered([20200101], "date").to_netcdf(tmp_path / "u.nc")
    series = series_of(tmp_path)
    series.remember(nanoseconds(24).tolist())
    assert series.lacks_files(nanoseconds(23, 25)).tolist() == [False, True]


def test_a_grid_that_counts_westwards(tmp_path):
    array = grid([10.0, 20], [0.0, 8])
    array.longitude.attrs["units"] = "degrees_west"
    array.to_netcdf(tmp_path / "u.nc")
    swath(tmp_path / "swath.nc", [0, 0], [-20, 20], [0, 0])
    np.testing.assert_array_equal(sampled(tmp_path).values["u"], [array[0, 1], np.nan])


def test_a_choice_of_coordinates_names_the_key_of_the_feature(tmp_path):
    fields = grid().rename(longitude="x").drop_vars("x").to_dataset()
    fields["a"] = fields["b"] = "x", GLOBE, {"units": "degrees_east"}
    fields.to_netcdf(tmp_path / "u.nc")
    with pytest.raises(JobError, match=r"features\.u: .*set `lon` to one of a, b"):
        series_of(tmp_path)


def test_only_what_is_needed_is_read_and_once(tmp_path, monkeypatch):
    reads, whole = [], field.Field.read
    monkeypatch.setattr(field.Field, "read", lambda s, *box: reads.append(box) or whole(s, *box))
    grid(time=day(0)).to_netcdf(tmp_path / "u.nc")
    swath(tmp_path / "swath.nc", [7, 8], [1, 2], [80, 81])
    feature = {"sample": tmp_path / "u.nc", "path": "u"}
    slab = read(make_job(tmp_path / "swath.nc", features={"u": feature}, where="u > -99"))
    assert len(slab.index) == 2
    assert reads == [(step, range(32), range(32)) for step in (1, 2)]


@pytest.mark.parametrize(
    ("second", "keys", "message"),
    [
        (grid(time=day(0)), {}, "u1.nc: it repeats the step for 2020-01-01T00:00:00, which u0"),
        (grid(time=day(1)).assign_attrs(units="K"), {}, "u1.nc: u has units 'K'"),
        (grid(time=day(1), level=[1, 2]), {}, r"u1.nc: .* as in `path: 'u\[:, 0, :, :\]'`"),
        (grid(), {}, "u1.nc: u has no time"),
        (grid(time=day(1)).rename("v"), {}, "u1.nc: has no variable u"),
        (grid(time=day(1)).where(lambda u: u > 0, -9999), {}, r"u1.nc: .* add `fill: -9999"),
        (grid(), {"sample": "/nowhere/*.nc"}, "features.u.sample: no file matches"),
    ],
)
def test_errors_name_the_file_and_the_cause(tmp_path, second, keys, message):
    grid(time=day(0)).to_netcdf(tmp_path / "u0.nc")
    second.to_netcdf(tmp_path / "u1.nc")
    swath(tmp_path / "swath.nc", [30])
    with pytest.raises(JobError, match=message):
        sampled(tmp_path, **keys)


@pytest.mark.parametrize("optional", [False, True])
def test_a_change_in_the_files_redoes_only_its_windows(tmp_path, client, optional):
    folder, output = tmp_path / "era5", tmp_path / "out.zarr"
    folder.mkdir()
    swath(tmp_path / "a.nc", [1, 2, 25, 26, 49, 50])
    swath(tmp_path / "b.nc", [73, 74])

    def job(output=output):
        features = {"u": {"sample": folder / "*.nc", "path": "u", "optional": optional}}
        return job_dict(tmp_path / "*.nc", "1d", features, output=output)

    def write(number, seed=0):
        grid(seed=seed, time=day(number)).to_netcdf(folder / f"{number}.nc")

    def redo():
        """The days that status reports, those that a run redoes, and the granules that it reads."""
        reported = status(output)["input"].get("resampled", [])
        summary = run(job(), client=client, progress=False).summary
        assert status(output)["state"] == "complete"
        redone = sorted(pd.Timestamp(record.start).day for record in summary.windows)
        return [int(start[8:10]) for start in reported], redone, summary.granules_read

    for number in range(3):
        write(number)
    assert run(job(), client=client, progress=False).units == {"u": "m s**-1"}
    assert check(job()).kept == 8
    write(9)
    assert redo() == ([], [], 0)
    write(3)
    assert status(output)["state"] == "behind"
    assert "gridded files changed for 1 window" in status_text(status(output))
    assert redo() == ([4], [4], 1)
    write(1, seed=1)
    assert redo() == ([2], [2], 1)
    folder = folder.rename(tmp_path / "moved")
    assert redo() == ([], [], 0)
    fresh = run(job(tmp_path / "z"), client=client, progress=False)
    (folder / "0.nc").unlink()
    assert redo() == ([], [], 0)
    pd.testing.assert_frame_equal(ranked(open_result(output)), ranked(fresh))
