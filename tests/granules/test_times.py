from datetime import datetime

import cftime
import numpy as np
import pytest
import xarray as xr

from coexdbscan.errors import GranuleError
from coexdbscan.granules.cf.epochs import epoch_ns
from coexdbscan.job.quantities import NO_TIME
from tests.granules.reading import dates, make_job, read, soundings, write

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


def read_time(tmp_path, values, units, calendar="standard", **keys):
    path = soundings(tmp_path / "a.nc", time=(values, {"units": units, "calendar": calendar}))
    return read(make_job(path, time="time", **keys))


# The expected times are those that udunits2 gives.
@pytest.mark.parametrize(
    ("epoch", "expected"),
    [
        ("2010-03-01 06", "06:00:00.000"),
        ("2010-03-01T06", "06:00:00.000"),
        ("2010-03-01  06:30", "06:30:00.000"),
        ("2010-3-1 6:5:3.25 GMT", "06:05:03.250"),
        ("2010-03-01 06:00:00 2:00", "04:00:00.000"),
        ("2010-03-01 00:00 -6:00", "06:00:00.000"),
        ("2010-03-01 00:00 -0:30", "00:30:00.000"),
        ("2010-03-01 06:00 +530", "00:30:00.000"),
        ("2010-03-01 06:00-05", "11:00:00.000"),
        ("2010-03-01 06 2", "04:00:00.000"),
        ("2010-03-01 0630", "06:30:00.000"),
        ("20100301T063000Z", "06:30:00.000"),
        ("2010-03", "00:00:00.000"),
    ],
)
def test_every_part_of_an_epoch_counts(tmp_path, epoch, expected):
    got = read_time(tmp_path, [0], f"hours since {epoch}")
    assert dates(got.time, "ms") == [f"2010-03-01T{expected}"]


@pytest.mark.parametrize(
    "epoch",
    [
        *("1-1-1970", "01/01/1970", "2010-02-30", "2010-13-01", "0-1-1", "1582-10-10", "launch"),
        *("2010-03-01 06:00 EST", "2010-03-01 06:00 PM", "2010-03-01 24:00", "2010-03-01 06.5"),
        *("2010-03-01 -6:00", "2010-03-01 06:00 +2 UTC", "2010-03-01 06 30 00", "2010-03-01 630"),
    ],
)
def test_an_epoch_that_is_not_understood_whole_is_refused(tmp_path, epoch):
    with pytest.raises(GranuleError, match=r"cannot use the units .*hours since <fill in>"):
        read_time(tmp_path, [0], f"hours since {epoch}")


@pytest.mark.parametrize("calendar", ["standard", "proleptic_gregorian"])
def test_early_epochs_agree_with_cftime(calendar):
    for epoch in ("1-1-1", "100-2-28", "100-3-1", "400-2-29", "1582-10-4", "1582-10-15"):
        days = cftime.date2num(datetime(1970, 1, 1), f"days since {epoch}", calendar)
        assert epoch_ns(epoch, calendar) == -int(days) * 86_400 * 10**9


@pytest.mark.parametrize("as_dataset", [False, True])
@pytest.mark.parametrize(
    ("start", "per_hour", "dtype", "units"),
    [
        (737_426, 1 / 24, "f8", "days since 0001-01-01"),
        (18_262, 1 / 24, "f4", "days since 1970-01-01"),
        (0, 1 / 24, "f4", "days since 2020-01-01"),
        (1_577_836_800, 3600, "f4", "seconds since 1970-01-01"),
    ],
)
def test_times_are_rounded_to_what_their_type_resolves(
    tmp_path, start, per_hour, dtype, units, as_dataset
):
    values = (start + np.arange(48) * per_hour).astype(dtype)
    path = soundings(tmp_path / "a.nc", time=(values, {"units": units}))
    got = read(make_job(xr.load_dataset(path) if as_dataset else path, window="1h"))
    hours = np.datetime64("2020-01-01T00", "ns") + np.arange(48).astype("m8[h]")
    assert got.time.tolist() == got.window.tolist() == hours.astype(np.int64).tolist()


def test_float32_cannot_hold_a_date_as_digits(tmp_path):
    with pytest.raises(GranuleError, match="cannot hold the digits"):
        read_time(tmp_path, np.float32([20_200_101]), "YYYYMMDD")


def test_rounding_keeps_distinct_times_apart(tmp_path):
    values = np.float32(18_262) + np.arange(2000, dtype="f4") * np.spacing(np.float32(18_262))
    times = read_time(tmp_path, values, "days since 1970-01-01").time
    assert (np.diff(times) > 0).all()
    assert np.abs(times / 86_400e9 - values).max() <= np.spacing(values[0]) / 1.99


@pytest.mark.parametrize("unit", ["s", "ms", "us"])
def test_a_far_year_in_a_dataset_is_missing(unit):
    time = np.array(["9999-12-31", "2020-01-01", "0001-01-01", "NaT"], f"M8[{unit}]")
    dataset = xr.Dataset({"time": ("n", time), "lon": ("n", range(4)), "lat": ("n", range(4))})
    got = read(make_job(dataset, window="1d"))
    assert (dates(got.time, "D"), got.dropped) == (["2020-01-01"], {"missing time": 3})


def test_a_sum_beyond_the_last_year_is_missing(tmp_path):
    lag = [0, 279 * 365, 238 * 365, -200 * 365], {"units": "days"}
    path = soundings(tmp_path / "a.nc", time=([0] * 4, HOURS), lag=lag)
    got = read(make_job(path, time=["time", "lag"], window="1d"))
    assert (dates(got.time, "Y"), got.dropped) == (["2020", "1820"], {"missing time": 2})


@pytest.mark.parametrize("epoch", ["1970-01-01", "0001-01-01"])
def test_counts_at_the_edge_of_int64(tmp_path, epoch):
    got = read_time(tmp_path, [2**63 - 1, -(2**63) + 9], f"ns since {epoch}")
    assert got.time.tolist() == [NO_TIME] * 2


@pytest.mark.parametrize("listed", ["start valid", "valid start", "start"])
def test_the_order_of_coordinates_decides_nothing(tmp_path, listed):
    path = soundings(
        tmp_path / "a.nc",
        v=([1.0, 2], {"coordinates": listed}),
        start=([0, 0], HOURS | {"standard_name": "forecast_reference_time"}),
        valid=([6, 7], HOURS | {"standard_name": "time"}),
    )
    got = read(make_job(path, variables=["v"], window="1h"))
    assert dates(got.time, "h") == ["2020-01-01T06", "2020-01-01T07"]


def test_equally_good_coordinates_are_a_question(tmp_path):
    times = {"b": ([0], HOURS), "a": ([6], HOURS)}
    path = soundings(tmp_path / "a.nc", v=([1.0], {"coordinates": "b a"}), **times)
    with pytest.raises(GranuleError, match="one of a, b"):
        read(make_job(path, variables=["v"], window="1h"))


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
