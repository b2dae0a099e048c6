"""Fills that a granule does not declare stop a run, with lines that work either way."""

import numpy as np
import pytest

from coexdbscan import run
from coexdbscan.analysis.advice.check import check
from coexdbscan.errors import JobError
from tests.granules.reading import job_dict, make_job, read, soundings, write
from tests.granules.test_conventions import from_init, quoted

i2, f4 = np.int16, np.float32


def choices(path, **keys):
    with pytest.raises(JobError, match=r"a\.nc") as stop:
        read(make_job(path, **keys))
    return quoted(stop.value)


@pytest.mark.parametrize(
    ("data", "fills"),
    [
        (f4([1700, 1800]), [-9999.99]),
        (i2([1200, 6414, 16000]), [-8888, -1111]),
        (f4([-30, 25]), [-999.3]),
        (f4([0, 80]), [-99.9]),
        (i2([-40, 8000]), [-999, -999]),
        (f4([280, 290]), [999]),
        (f4([1, 2]), [1e20, -3.4028235e38]),
        (i2([1, 2]), [32767]),
        (np.float64([1, 2]), [f4(-9999.99), 65535]),
        (f4([]), [-9999, -9999]),
    ],
)
def test_a_fill_stops_the_reading_until_the_job_says_what_it_is(tmp_path, data, fills):
    stored = np.r_[data, fills, -32000].astype(data.dtype)
    path = soundings(tmp_path / "a.nc", x=(stored, {"_FillValue": stored[-1]}))
    as_missing, as_data = choices(path, variables=["x"])
    assert read(make_job(path, variables=as_missing)).values["x"].tolist() == data.tolist()
    assert read(make_job(path, variables=as_data)).values["x"].tolist() == stored[:-1].tolist()


@pytest.mark.parametrize(
    ("stored", "keys"),
    [
        (f4([990, 995, 999]), {}),
        (i2([500, 999]), {}),
        (f4([1, 5, 20, 999.3]), {}),
        (i2([-999, -900, -300, 50]), {}),
        (i2([-111, 5, 20]), {}),
        (f4([2.1e29, 2.2e29]), {}),
        (i2([0, 1, 32767]), {"where": "bit(x, 0)"}),
        (f4([-9999, 5, 6]), {"where": "x > 0"}),
        (i2([1, 2, 9999, 9000]), {"where": "x != 9000"}),
    ],
)
def test_no_false_alarm(tmp_path, stored, keys):
    assert len(
        read(make_job(soundings(tmp_path / "a.nc", x=stored), variables=["x"], **keys)).index
    )


def test_a_fill_may_not_slip_through_where(tmp_path):
    path = soundings(tmp_path / "a.nc", cloud=f4([0.1, -999, 0.9]))
    as_missing, _ = choices(path, variables=["cloud"], where="cloud < 0.3")
    assert read(make_job(path, variables=as_missing, where="cloud < 0.3")).index.tolist() == [0]


def test_a_fill_in_a_time(tmp_path):
    variables = {"lon": ("n", [1, 2, 3]), "lat": ("n", [1, 2, 3]), "lag": ("n", [5, -9999, 6])}
    path = write(tmp_path / "a.nc", variables, start="2020-01-01")
    time = [{"attribute": "start"}, {"path": "lag", "units": "s"}]
    as_missing, as_data = choices(path, time=time, window="1d")
    assert read(make_job(path, window="1d", **as_missing)).dropped == {"missing time": 1}
    assert len(read(make_job(path, window="1d", **as_data)).index) == 3


@pytest.mark.parametrize("role", ["lon", "lat"])
def test_a_fill_among_positions_is_quoted(tmp_path, role):
    path = soundings(tmp_path / "a.nc", **{role: f4([1, -999.3, 2])})
    [keys] = choices(path)
    assert keys == {role: {"path": role, "fill": -999.3}}
    assert read(make_job(path, **keys)).index.tolist() == from_init(path).index.tolist() == [0, 2]


@pytest.mark.parametrize("where", [None, "lat < 50 or lat > 60"])
def test_positions_that_were_never_written(tmp_path, where):
    path = soundings(tmp_path / "a.nc", lon=[5.0, 0, 6, 0, 0, 0], lat=[0.0, 5, 6, 0, 0, 0])
    as_missing, as_data = choices(path, where=where)
    assert read(make_job(path, **as_missing)).index.tolist() == [0, 1, 2]
    assert from_init(path).index.tolist() == [0, 1, 2]
    assert len(read(make_job(path, **as_data)).index) == 6


@pytest.mark.parametrize(("lon", "lat"), [(0, -90), (180, 90), (-90, -90), (-9.99, -9.99)])
def test_empty_cells_may_lie_at_a_pole_or_another_mark(tmp_path, lon, lat):
    path = soundings(
        tmp_path / "a.nc", lon=f4([5, 6, lon, lon, lon]), lat=f4([1, 2, lat, lat, lat])
    )
    as_missing, as_data = choices(path)
    assert read(make_job(path, **as_missing)).index.tolist() == [0, 1]
    assert len(read(make_job(path, **as_data)).index) == 5


def test_a_station_at_the_pole_is_data(tmp_path):
    path = soundings(tmp_path / "a.nc", lon=np.zeros(20), lat=np.full(20, -90.0))
    assert len(read(make_job(path)).index) == 20


def test_a_granule_with_no_position_written(tmp_path):
    as_missing, _ = choices(soundings(tmp_path / "a.nc", lon=np.zeros(20)))
    assert read(make_job(tmp_path, **as_missing)).dropped == {"where": 20}


def test_real_observations_at_zero_are_data(tmp_path):
    track = np.repeat([-1.0, 0, 1], 9)
    assert len(read(make_job(soundings(tmp_path / "a.nc", lon=track, lat=track))).index) == 27
    variables = {
        "lon": ("lon", [0.0, 1]),
        "lat": ("lat", [0.0, 1]),
        "time": ("time", np.arange(20), {"units": "days since 2020-01-01"}),
    }
    cube = write(tmp_path / "b.nc", variables | {"v": ("lat lon time", np.ones((2, 2, 20)))})
    assert len(read(make_job(cube, variables=["v"], where="lon + lat < 1")).index) == 20


def test_check_reports_a_fill_and_init_declares_it(tmp_path):
    path = soundings(tmp_path / "a.nc", x=f4([1700, -9999.99, 1800]), p=f4([990, 999.5, 1010]))
    *_, keys = quoted(check(make_job(path, variables=["x", "p"])))
    assert keys == {"x": {"path": "x", "fill": -9999.99}}
    assert not check(make_job(path, variables=keys)).fills
    assert not check(make_job(path, variables={"x": {"path": "x", "not_fill": -9999.99}})).fills
    path = soundings(tmp_path / "b.nc", x=f4([1700, -9999.99, 1800]))
    assert from_init(path).values["x"].tolist() == [1700, 1800]


def test_skipping_unreadable_granules_does_not_hide_a_fill(tmp_path, client):
    soundings(tmp_path / "a.nc", x=f4([1700, -9999.99, 1800]))
    soundings(tmp_path / "b.nc", x=f4([1700, 1750, 1800]))
    job = job_dict(str(tmp_path / "*.nc"), variables=["x"], output=tmp_path / "out.zarr")
    with pytest.raises(JobError, match=r"fill: -9999\.99"):
        run(job, client=client, progress=False, skip_unreadable=True)


def test_the_key_for_data_is_not_recorded_unless_it_is_set():
    assert make_job("a.nc", variables=["x"]).identity()["input"] == {
        "variables": {"x": {"path": "x"}}
    }
