"""Arrays of any shape on one grid: order, broadcasting, subscripts, levels and slabs."""

import os
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import h5py
import netCDF4
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coexdbscan.errors import GranuleError
from coexdbscan.granules import reader
from coexdbscan.granules.listing import list_granules
from coexdbscan.granules.reader import read_granule
from coexdbscan.granules.scatter import to_grid
from coexdbscan.job.quantities import NO_TIME
from tests.granules.reading import job_dict, make_job, read, soundings, write

SECONDS = {"units": "seconds since 1970-01-01"}


def plain_hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        for name, values in arrays.items():
            file[name] = values
    return path


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    shape=st.tuples(*[st.integers(1, 4)] * 3),
    orders=st.tuples(st.permutations("yx"), st.permutations("yx"), st.permutations("tyx")),
    limit=st.integers(1, 70),
    file_format=st.sampled_from(["NETCDF4", "NETCDF3_CLASSIC"]),
)
def test_any_axis_order_and_slab_size(tmp_path_factory, shape, orders, limit, file_format):
    sizes = dict(zip("tyx", shape, strict=True))
    random = np.random.default_rng(0)
    names = dict(zip(["lon", "lat", "v", "time"], [*map("".join, orders), "t"], strict=True))
    arrays = {n: random.integers(0, 80, [sizes[d] for d in names[n]], "i4") for n in names}
    variables = {n: (" ".join(names[n]), arrays[n], SECONDS) for n in names}
    path = write(tmp_path_factory.mktemp("order") / "a.nc", variables, file_format)
    job = make_job(path, variables=["v"], time="time", features={"w": "v"}, where="v % 3 > 0")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reader, "SLAB_OBSERVATIONS", limit)
        got = read(job)
        assert all(len(s.index) <= limit for s in read_granule(job, list_granules(job)[0]))
    expected = []
    for index, cell in enumerate(np.ndindex(arrays["v"].shape)):
        at = dict(zip(names["v"], cell, strict=True))
        if arrays["v"][cell] % 3:
            expected.append((index, *(arrays[n][tuple(at[d] for d in names[n])] for n in names)))
    found = got.index, got.lon, got.lat, got.values["v"], got.time // 10**9
    assert list(zip(*found, strict=True)) == expected


@pytest.fixture
def cube(tmp_path):
    variables = {
        "time": ("time", [0, 60], SECONDS),
        "lat": ("lat", [10.0, 20, 30]),
        "lon": ("lon", [0.0, 180, 350]),
        "v": ("time lat lon", np.arange(18.0).reshape(2, 3, 3)),
    }
    return write(tmp_path / "cube.nc", variables)


@pytest.mark.parametrize("variables", [["v"], []])
def test_a_square_grid_with_1d_coordinates(cube, variables):
    got = read(make_job(cube, variables=variables))
    assert got.lon.tolist() == [0, -180, -10] * 6
    assert got.lat.tolist() == np.repeat([10, 20, 30] * 2, 3).tolist()
    assert got.time.tolist() == [0] * 9 + [60 * 10**9] * 9


def test_coordinates_follow_the_subscripts_of_the_variables(cube):
    got = read(make_job(cube, variables=["v[-1, 1:, ::2]"], window="1 min"))
    assert (got.index.tolist(), got.values["v"].tolist()) == ([0, 1, 2, 3], [12, 14, 15, 17])
    assert (got.lon.tolist(), got.lat.tolist()) == ([0, -10, 0, -10], [20, 20, 30, 30])
    assert set(got.window) == {60 * 10**9}


def test_to_grid_aligns_with_the_granule(cube):
    job = make_job(cube, variables=["v"], features={"w": "v"}, where="v % 2 == 1")
    got = read(job)
    grid = to_grid(job, list_granules(job)[0], got.index, {"v": (got.values["v"], -1)})
    assert grid.v.dims == ("time", "lat", "lon")
    assert grid.v.sel(lon=350, lat=10).values.tolist() == [-1, 11]


def test_plain_hdf5_with_spaces_sibling_groups_and_unnamed_axes(tmp_path):
    lat = np.arange(6.0).reshape(2, 3)
    arrays = {
        "Swath 1/Geolocation Fields/Longitude": (lat + 100).astype(">f4"),
        "Swath 1/Geolocation Fields/Latitude": lat,
        "Swath 1/Data Fields/Column [DU]": (lat.T * 2).astype(">i2"),
        "Swath 1/Data Fields/Row Flag": [True, False],
    }
    variables = {
        "o3": "Swath 1/Data Fields/Column [DU][...]",
        "ok": "/Swath 1/Data Fields/Row Flag",
    }
    got = read(make_job(plain_hdf5(tmp_path / "a.h5", **arrays), variables=variables, where="ok"))
    assert (got.lon.tolist(), got.values["o3"].tolist()) == ([100, 101, 102], [0, 2, 4])


def test_an_ambiguous_shape_is_refused_until_its_axes_are_named(tmp_path):
    path = plain_hdf5(tmp_path / "a.h5", lon=[1.0, 2], lat=[3.0, 4], v=np.eye(2))
    with pytest.raises(GranuleError, match="more than one way"):
        read(make_job(path, variables=["v"]))
    named = {"lon": {"path": "lon", "dims": "x"}, "lat": {"path": "lat", "dims": "y"}}
    got = read(make_job(path, variables={"v": {"path": "v", "dims": ["y", "x"]}}, **named))
    assert (got.lon.tolist(), got.lat.tolist()) == ([1, 2, 1, 2], [3, 3, 4, 4])


def test_coordinates_are_found_by_their_attributes(tmp_path):
    variables = {
        "geo/x": ("n", [1.0], {"standard_name": "longitude"}),
        "geo/satellite_x": ("n", [9.0], {"units": "degrees_east"}),
        "geo/y": ("n", [2.0], {"units": "degrees_north"}),
        "geo/when": ("n", [86_400], SECONDS),
        "data/v": ("n", [0.0]),
    }
    got = read(make_job(write(tmp_path / "a.nc", variables), variables=["data/v"], window="1d"))
    assert (got.lon[0], got.lat[0], got.window[0]) == (1, 2, 86_400 * 10**9)


@pytest.fixture
def profiles(tmp_path):
    heights = [[1, 4, 9], [4.5, 8, -1], [0, 1, 2], [-1, -1, -1], [3, 5, 7]]
    variables = {
        "lon": ("n", np.zeros(5)),
        "lat": ("n", np.zeros(5)),
        "z": ("n level", heights, {"_FillValue": -1}),
        "p": ("level", [9.0, 6, 4]),
        "wv": ("n species level", np.arange(30.0).reshape(5, 2, 3)),
        "flipped": ("level n", np.arange(15.0).reshape(3, 5)),
    }
    return write(tmp_path / "a.nc", variables)


def test_each_observation_takes_its_nearest_level(profiles):
    variables = {"hdo": "wv[:, 1, level]", "f": "flipped[level]", "z": "z[..., level]"}
    got = read(
        make_job(profiles, variables=variables, level={"nearest": 4, "in": "z", "within": 1})
    )
    assert {name: v.tolist() for name, v in got.values.items()} == {
        "z": [4, 4.5, 3],
        "hdo": [4, 9, 27],
        "f": [5, 1, 4],
    }
    assert got.dropped == {"no level": 2}


def test_levels_shared_by_all_observations(profiles):
    got = read(make_job(profiles, variables=["flipped[level]"], level={"nearest": 0, "in": "p"}))
    assert got.values["flipped"].tolist() == [10, 11, 12, 13, 14]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"variables": ["z"]}, r"z \(n=5, level=3\) has an axis .* \[:, 0\]"),
        ({"variables": ["p"]}, "does not fit"),
        ({"variables": ["wv[:, 2, 0]"]}, "out of range"),
        ({"variables": ["p[0, 0]"]}, "too many subscripts"),
        ({"variables": ["fliped"]}, r"no variable fliped \(input.variables.fliped\).*mean flipped"),
        ({"variables": ["n"]}, "no variable n "),
        ({"variables": ["wv[:, level, 0]"], "level": {"nearest": 1, "in": "z"}}, "levels"),
    ],
)
def test_a_job_that_does_not_fit(profiles, inputs, message):
    with pytest.raises(GranuleError, match=rf"a\.nc: .*{message}"):
        read(make_job(profiles, **inputs))


def test_each_drop_has_one_reason(tmp_path):
    path = soundings(
        tmp_path / "a.nc",
        lon=[np.nan, 0, 175, 185, 190, 170, 180],
        x=[np.nan, np.nan, np.nan, 9, -1, 1, 2],
    )
    keys = {"where": "x < 5", "features": {"y": "z + 1", "z": "log(x)"}}
    got = read(make_job(path, variables=["x"], region={"west": 170, "east": -170}, **keys))
    assert got.index.tolist() == [4, 5, 6]
    assert np.isnan(got.values["y"]).tolist() == [True, False, False]
    reasons = ["missing position", "outside region", "missing x", "where"]
    assert got.dropped == dict.fromkeys(reasons, 1)


@pytest.mark.parametrize(
    ("west", "east", "kept"),
    [(-10, 10, [1, 2]), (350, 10, [1, 2]), (0, 360, [0, 1, 2, 3]), (90, 180, [0, 3])],
)
def test_regions(tmp_path, west, east, kept):
    path = soundings(tmp_path / "a.nc", lon=[-180, -10, 10, 100])
    assert read(make_job(path, region={"west": west, "east": east})).index.tolist() == kept


def test_where_may_use_features_and_positions(tmp_path):
    path = soundings(tmp_path / "a.nc", x=[-1.0, 1, 4, 9], lat=[0, 0, 0, 50])
    got = read(make_job(path, variables=["x"], features={"r": "sqrt(x)"}, where="r > 1 > lat"))
    assert (got.values["r"].tolist(), got.dropped) == ([2], {"where": 3})


def test_a_latitude_of_120_suggests_a_swap(tmp_path):
    with pytest.raises(GranuleError, match=r"a\.nc: row 1 has latitude 120.* swapped"):
        read(make_job(soundings(tmp_path / "a.nc", lat=[0, 120])))


def test_an_empty_granule_gives_one_empty_slab(tmp_path):
    job = make_job(soundings(tmp_path / "a.nc", x=np.empty(0)), variables=["x"])
    [slab] = read_granule(job, list_granules(job)[0])
    assert (len(slab.index), len(slab.values["x"]), slab.dropped) == (0, 0, {})


@pytest.mark.parametrize("file_format", ["NETCDF4", "NETCDF3_CLASSIC"])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-100], "truncated"),
        (lambda content: content[:60], "truncated|cannot be read"),
        (lambda content: b"", "empty"),
        (lambda content: b"\n<!DOCTYPE html><title>Log in</title>", "web page"),
        (lambda content: b"lon,lat\n1,2\n", "not a netCDF"),
    ],
)
def test_damaged_files_are_named(tmp_path, file_format, damage, message):
    path = soundings(tmp_path / "a.nc", file_format=file_format, x=np.ones(2000), y=np.ones(2000))
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(GranuleError, match=rf"a\.nc: .*({message})"):
        read(make_job(path, variables=["x"]))


@pytest.mark.parametrize("file_format", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_threads_can_read_at_once(tmp_path, file_format):
    path = soundings(tmp_path / "a.nc", file_format=file_format, x=np.arange(999.0))
    with ThreadPoolExecutor(8) as pool:
        slabs = pool.map(read, [make_job(path, variables=["x"])] * 64)
        assert {slab.values["x"].sum() for slab in slabs} == {999 * 499}


def test_slabs_cut_through_compressed_chunks(tmp_path):
    values = np.arange(1100 * 1000, dtype="i4").reshape(1100, 1000)
    with h5py.File(
        plain_hdf5(tmp_path / "a.h5", lat=np.zeros(1100), lon=np.zeros(1000)), "a"
    ) as file:
        file.create_dataset("v", data=values, chunks=(700, 300), compression=1, shuffle=True)
    got = read(make_job(tmp_path / "a.h5", variables=["v"]))
    assert np.array_equal(got.values["v"], values.ravel())


@pytest.mark.parametrize("version", ["CLASSIC", "64BIT_OFFSET", "64BIT_DATA"])
@pytest.mark.parametrize("header", [1, 1000, 4000, 9000, 70_000])
def test_a_netcdf3_file_that_is_nearly_all_header(tmp_path, version, header):
    variables = {"lon": ("n", [1.0]), "lat": ("n", [2.0])}
    path = write(tmp_path / "a.nc", variables, f"NETCDF3_{version}", history="x" * header)
    content = path.read_bytes()
    end = content.rindex(np.array(2, ">f8").tobytes()) + 8
    path.write_bytes(content[:end])
    assert read(make_job(path)).lat.tolist() == [2]
    for lost in (1, 4, 16, 18, 30, 90):
        path.write_bytes(content[: end - lost])
        with pytest.raises(GranuleError, match="truncated"):
            read(make_job(path))


@pytest.mark.parametrize("dtype", ["f4", "i1", "u1", "i2", "i8"])
@pytest.mark.parametrize("records", [0, 1, 3])
@pytest.mark.parametrize("longest", ["time", "other"])
def test_records_that_were_not_written_are_missing(tmp_path, dtype, records, longest):
    path = write(tmp_path / "a.nc", {"lon": ("n", [1.0, 2]), "lat": ("n", [3.0, 4])})
    with netCDF4.Dataset(path, "a") as file:
        file.createDimension("time", None)
        file.createVariable("time", "f8", "time").units = SECONDS["units"]
        file.createVariable("other", "f8", "time")
        file["time"][0] = 0
        file[longest][:4] = np.arange(4)
        variable = file.createVariable("v", dtype, ("time", "n"))
        for record in range(records):
            variable[record] = 7
    got = read(make_job(path, variables=["v"]))
    assert got.values["v"].tolist() == [7] * 2 * records
    assert got.dropped == {"missing v": 8 - 2 * records}
    assert (got.time != NO_TIME).sum() == 2 * (records if longest == "time" else min(records, 1))
    assert read(make_job(path, variables=["v[-1]"])).dropped == {"missing v": 2}


def test_a_granule_is_read_alike_whatever_was_read_before(tmp_path):
    for name, dims in (("a.nc", "y x"), ("b.nc", "y level")):
        ones = np.ones((2, 3))
        write(tmp_path / name, {"lon": ("y x", ones), "lat": ("y x", ones), "v": (dims, ones)})
    job = make_job(tmp_path, variables=["v"])
    usual, odd = list_granules(job)
    for _ in range(2):
        with pytest.raises(GranuleError, match="different axes"):
            list(read_granule(job, odd))
        assert len(next(read_granule(job, usual)).index) == 6


def test_netcdf_filters_need_no_earlier_import(tmp_path):
    filters = ["zstd", "bzip2", "blosc_lz4"]
    path = soundings(tmp_path / "a.nc", 5000)
    with netCDF4.Dataset(path, "a") as file:
        if not (file.has_zstd_filter() and file.has_bzip2_filter() and file.has_blosc_filter()):
            pytest.skip("this build of netCDF4 cannot write them")
        for name in filters:
            file.createVariable(name, "f4", "n", compression=name)[:] = 2
    script = f"""
import h5py, sys
from coexdbscan.granules.listing import list_granules
from coexdbscan.granules.reader import read_granule
from coexdbscan.pipeline.methods.registry import load_job
job = load_job({job_dict(str(path), variables=filters)})
[slab] = read_granule(job, list_granules(job)[0])
print(sum(slab.values.values()).sum(), "netCDF4" in sys.modules)
"""
    environment = {k: v for k, v in os.environ.items() if k != "HDF5_PLUGIN_PATH"}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output.split() == ["30000.0", "False"]


def test_memory_does_not_grow_with_the_number_of_slabs(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "SLAB_OBSERVATIONS", 10_000)
    path = soundings(tmp_path / "a.nc", x=np.ones(1_000_000))
    job = make_job(path, variables=["x"], features={"y": "x + 1"}, where="y > 0")
    [granule] = list_granules(job)
    next(read_granule(job, granule))
    tracemalloc.start()
    try:
        assert sum(len(slab.index) for slab in read_granule(job, granule)) == 1_000_000
        assert tracemalloc.get_traced_memory()[1] < 200 * 10_000
    finally:
        tracemalloc.stop()
