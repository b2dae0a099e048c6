"""Sampled features, against xarray, and the reruns that a change in their files brings."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from coexdbscan import open_result, run
from coexdbscan.analysis.advice.check import check
from coexdbscan.errors import JobError
from coexdbscan.granules.gridded import field, sampler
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
