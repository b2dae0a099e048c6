import numpy as np
import pytest
import xarray as xr

from coexdbscan.errors import GranuleError
from coexdbscan.pipeline.granules import NO_TIME
from tests.pipeline.reading import dates, make_job, read, soundings, write

HOURS = {"units": "hours since 2020-01-01"}


@pytest.mark.parametrize(
    ("value", "units", "expected"),
    [
        (np.int64(550_454_400), "seconds since 2000-01-01 00:00:00", "2017-06-11T00:00:00.000"),
        (np.int64(1_600_000_000_001_000_000), "ns since 1970-1-1", "2020-09-13T12:26:40.001"),
        (18_262 + 1 / 24, "days since 1970-01-01", "2020-01-01T01:00:00.000"),
        (np.float32(-0.5), "Seconds Since 2020-01-01T00:00:00Z", "2019-12-31T23:59:59.500"),
        (np.int8(1), "hours since 2020-01-01 00:00:00 +02:00", "2019-12-31T23:00:00.000"),
        (np.int32(737_426), "days since 0001-01-01 00:00:00 UTC", "2020-01-01T00:00:00.000"),
        (20_200_229_235_959.5, "YYYYMMDDhhmmss", "2020-02-29T23:59:59.500"),
    ],
)
def test_units(tmp_path, value, units, expected):
    path = soundings(tmp_path / "a.nc", time=(np.array([value]), {"units": units}))
    assert read(make_job(path, time="time")).time[0] == np.datetime64(expected, "ns").astype(
        np.int64
    )


@pytest.fixture
def swath(tmp_path):
    variables = {
        "lon": ("row column", np.zeros((2, 3))),
        "lat": ("row column", np.zeros((2, 3))),
        "time": ("time", [24], HOURS),
        "delta_time": ("row", [1000, -1], {"units": "milliseconds", "_FillValue": -1}),
        "since": ("row", [1, -1], {"units": "seconds since 2020-01-02", "_FillValue": -1}),
        "text": ("row", ["2020-01-02T00:00:01.000000Z", ""]),
        "day": ("row", [20200102, 20200231]),
    }
    return write(tmp_path / "a.nc", variables, start="20200102T000000Z", clock="00:00:00", lag=0.0)


@pytest.mark.parametrize(
    "time",
    [
        ["time", "delta_time"],
        ["delta_time", "time"],
        ["since", "time"],
        "since",
        "text",
        [{"attribute": "start"}, {"attribute": "clock"}, "delta_time"],
        ["text", {"attribute": "lag", "units": "s"}],
        [{"path": "day", "units": "YYYYMMDD"}, {"path": "delta_time[0]"}],
    ],
)
def test_times_from_parts(swath, time):
    got = read(make_job(swath, time=time, window="1h"))
    assert dates(got.time) == ["2020-01-02T00:00:01"] * 3
    assert got.dropped == {"missing time": 3}


@pytest.mark.parametrize(
    ("time", "message"),
    [
        (None, r"one value for the whole swath.*\[time, delta_time\]"),
        ("delta_time", "is a duration"),
        ("day", "day has no units"),
        (["time", "text"], "both dates"),
        ({"attribute": "strat"}, "Did you mean start"),
    ],
)
def test_unusable_times(swath, time, message):
    with pytest.raises(GranuleError, match=message):
        read(make_job(swath, time=time, window="1h"))


@pytest.mark.parametrize(
    "keys",
    [
        {"period": {"from": "2020-01-01"}},
        {"where": "time > 0"},
        {"clustering": {"subspace": {"time": "1h"}}},
        {"clustering": {"constraints": {"type": "max_difference", "dim": "time", "limit": "1h"}}},
    ],
)
def test_every_use_of_time_refuses_a_reference_time(swath, keys):
    with pytest.raises(GranuleError, match="needs each observation's time"):
        read(make_job(swath, **keys))


def test_time_that_is_not_needed_drops_nothing(swath):
    assert read(make_job(swath)).time.tolist() == [NO_TIME] * 6
    assert (read(make_job(swath, time="since")).time == NO_TIME).tolist() == [False] * 3 + [
        True
    ] * 3


def test_a_grid_may_have_one_time(tmp_path):
    variables = {
        "lon": ("lon", [0.0, 1]),
        "lat": ("lat", [0.0, 1]),
        "time": ("time", [12], HOURS),
        "v": ("time lat lon", np.ones((1, 2, 2))),
    }
    got = read(make_job(write(tmp_path / "a.nc", variables), variables=["v"], window="1d"))
    assert dates(got.time, "h") == ["2020-01-01T12"] * 4


def test_model_calendars_are_refused(tmp_path):
    path = soundings(tmp_path / "a.nc", time=([1, 2], HOURS | {"calendar": "360_day"}))
    with pytest.raises(GranuleError, match="360_day"):
        read(make_job(path, window="1d"))


def test_an_impossible_time_is_missing(tmp_path):
    path = soundings(tmp_path / "a.nc", time=([1, -1e30], HOURS))
    assert read(make_job(path, window="1d")).dropped == {"missing time": 1}


def test_windows_are_half_open_and_solar_ones_follow_longitude(tmp_path):
    path = soundings(
        tmp_path / "a.nc", time=([11, 12, 11, 12, 12], HOURS), lon=[0, 0, 15, 359, 180]
    )
    utc, solar = (read(make_job(path, window=window)) for window in ("12h", "12h solar"))
    assert [start[-2:] for start in dates(utc.window, "h")] == ["00", "12", "00", "12", "12"]
    assert [start[-2:] for start in dates(solar.window, "h")] == ["00", "12", "12", "00", "00"]


@pytest.mark.parametrize(("window", "kept"), [(None, [1, 2, 3]), ("12h", [2, 3, 4])])
def test_a_period_selects_whole_windows(tmp_path, window, kept):
    path = soundings(tmp_path / "a.nc", time=([5, 6, 12, 17, 18, 24], HOURS))
    period = {"from": "2020-01-01T06:00", "until": "2020-01-01T18:00"}
    assert read(make_job(path, window=window, period=period)).index.tolist() == kept


def test_decoded_times_of_a_dataset():
    dataset = xr.Dataset(
        {
            "start": np.datetime64("2020-01-01"),
            "lag": ("n", np.array([5, "NaT"], "m8[s]")),
            "lon": ("n", [0, 1]),
            "lat": ("n", [0, 1]),
        }
    )
    got = read(make_job(dataset, time=["start", "lag"], window="1d"))
    assert (dates(got.time), got.dropped) == (["2020-01-01T00:00:05"], {"missing time": 1})


def test_stacked_swaths_have_reference_times_too(tmp_path):
    variables = {
        "lon": ("time n", np.zeros((2, 3))),
        "lat": ("time n", np.zeros((2, 3))),
        "time": ("time", [0, 2], HOURS),
        "sst_dtime": ("time n", np.ones((2, 3)), {"units": "second"}),
    }
    with pytest.raises(GranuleError, match=r"\[time, sst_dtime\]"):
        read(make_job(write(tmp_path / "a.nc", variables), window="1d"))
