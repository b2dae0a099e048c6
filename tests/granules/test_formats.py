"""HDF4, netCDF-3 headers, and files that are compressed."""

import bz2
import contextlib
import gc
import gzip
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from pyhdf.HDF import HC, HDF
from pyhdf.SD import SD, SDC
from pyhdf.VS import VS
from scipy.io import netcdf_file

from coexdbscan.errors import GranuleError, MissingExtraError
from coexdbscan.granules.formats import compressed, compressed_blocks
from coexdbscan.granules.formats.opening import open_granule
from coexdbscan.granules.listing import list_granules
from tests.granules.reading import dates, make_job, read, soundings
from tests.granules.servers import serving

EOS = {"HDFEOSVersion": "HDFEOS_V2.19"}
TRMM = {"FileHeader": "AlgorithmID=2A25;"}
KINDS = {"int16": SDC.INT16, "float64": SDC.FLOAT64}


def inventory(name):
    return f'OBJECT = SHORTNAME\n NUM_VAL = 1\n VALUE = "{name}"'


def hdf4(path, variables, attributes=()):
    file = SD(str(path), SDC.WRITE | SDC.CREATE)
    for name, value in dict(attributes).items():
        setattr(file, name, value)
    for name, (dims, values, attrs) in variables.items():
        dataset = file.create(name, KINDS[values.dtype.name], values.shape)
        for axis, dim in enumerate(dims.split()):
            dataset.dim(axis).setname(dim)
        for key, value in attrs.items():
            setattr(dataset, key, value)
        dataset[:] = values
        dataset.endaccess()
    file.end()
    return path


def swath(path, attrs=(), attributes=()):
    place = ("a:s b:s", np.arange(1.0, 7).reshape(2, 3), {})
    values = np.array([[100, 200, 300], [400, 500, -9]], "i2")
    v = ("a:s b:s", values, {"fillvalue": -9, **dict(attrs)})
    return hdf4(path, {"Longitude": place, "Latitude": place, "v": v}, attributes)


@pytest.mark.parametrize(
    ("attributes", "attrs", "first"),
    [
        (EOS, {"scale_factor": 0.01, "add_offset": -15000.0}, 151),
        ({}, {"scale_factor": 0.5, "add_offset": 20.0, "calibrated_nt": 22}, 40),
        (TRMM, {"scale_factor": 100.0, "add_offset": 0.0, "calibrated_nt": 22}, 1),
        ({"coremetadata": inventory("CAL_LID_L2")}, {"scale_factor": 50.0, "offset": 3.0}, 5),
        (
            EOS | {"CoreMetadata.0": inventory("MOD11_L2")},
            {"scale_factor": 0.002, "add_offset": 0.49},
            0.69,
        ),
        (EOS, {"factor": 4.0, "offset": 20.0}, 20),
    ],
)
def test_each_family_is_unpacked_by_its_own_rule(tmp_path, attributes, attrs, first):
    swath(tmp_path / "a.hdf", attrs, attributes)
    got = read(make_job(tmp_path, variables=["v"]))
    assert (got.values["v"][0], got.dropped) == (first, {"missing v": 1})


@pytest.mark.parametrize(
    ("attributes", "attrs", "message"),
    [
        ({}, {"scale_factor": 0.5, "add_offset": 20.0}, "may not follow CF"),
        (EOS, {"scale_factor": 10000.0}, "give `scale`"),
    ],
)
def test_a_rule_in_doubt_is_left_to_the_job(tmp_path, attributes, attrs, message):
    path = swath(tmp_path / "a.hdf", attrs, attributes)
    with pytest.raises(GranuleError, match=message):
        read(make_job(path, variables=["v"]))
    given = {"v": {"path": "v", "scale": 2, "offset": 1}}
    assert read(make_job(path, variables=given)).values["v"][0] == 201


def test_vdata_is_read_with_the_attributes_of_its_swath(tmp_path):
    path = swath(tmp_path / "a.hdf")
    file = HDF(str(path), HC.WRITE)
    tables = VS(file)
    tables.storedata("height", [7.0, -9999.0], HC.FLOAT32, "height", "")
    tables.storedata("AttrValues", [-9999.0], HC.FLOAT32, "_FV_height", "Attr0.0")
    tables.end()
    file.close()
    got = read(make_job(path, variables=["height"]))
    assert (got.values["height"].tolist(), got.lon.tolist()) == ([7] * 3, [1, 2, 3])


def test_data_finer_than_positions_is_refused_with_a_line_that_works(tmp_path):
    entry = 'GeoDimension="{0}5"\nDataDimension="{0}1"\nOffset=2\nIncrement=5\n'
    structure = 'SwathName="s"\n' + entry.format("a") + entry.format("b")
    fine = np.arange(1.0, 191).reshape(10, 19) / 4
    place = ("a5:s b5:s", fine[2::5, 2:15:5].copy(), {})
    variables = {"Longitude": place, "Latitude": place, "v": ("a1:s b1:s", fine, {})}
    path = hdf4(tmp_path / "a.hdf", variables, EOS | {"StructMetadata.0": structure})
    with pytest.raises(GranuleError, match=r"is finer than.*v\[2:8:5, 2:13:5\]"):
        read(make_job(path, variables=["v"]))
    thinned = {"path": "v[2:8:5, 2:13:5]", "dims": ["a5:s", "b5:s"]}
    got = read(make_job(path, variables={"v": thinned}))
    assert got.values["v"].tolist() == got.lon.tolist() == place[1].ravel().tolist()


def test_threads_may_read_hdf4_at_once(tmp_path):
    job = make_job(swath(tmp_path / "a.hdf"), variables=["v"])
    with ThreadPoolExecutor(4) as pool:
        assert {got.values["v"].sum() for got in pool.map(read, [job] * 16)} == {1500}


def test_hdf4_values_that_cannot_be_unpacked_are_damage(tmp_path):
    path = swath(tmp_path / "a.hdf")
    values = np.arange(6, dtype="i2").reshape(2, 3)
    file = SD(str(path), SDC.WRITE)
    dataset = file.create("packed", SDC.INT16, values.shape)
    dataset.setcompress(SDC.COMP_DEFLATE, 6)
    dataset[:] = values
    file.end()
    job = make_job(path, variables=["packed"])
    assert read(job).values["packed"].sum() == 15
    zlib_header = b"\x78\x9c"
    path.write_bytes(path.read_bytes().replace(zlib_header, b"??"))
    with pytest.raises(GranuleError, match=r"a\.hdf: is truncated or damaged"):
        read(job)


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    path = swath(tmp_path / "a.hdf")
    monkeypatch.delitem(sys.modules, "coexdbscan.granules.formats.hdf4", raising=False)
    monkeypatch.setitem(sys.modules, "pyhdf.error", None)
    with pytest.raises(MissingExtraError, match=r"coexdbscan\[hdf4\]"):
        read(make_job(path))


@pytest.mark.parametrize(
    ("suffix", "pack"), [("", bytes), (".gz", gzip.compress), (".bz2", bz2.compress)]
)
@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC", "HDF4"])
def test_each_format_is_read_compressed_and_remote(tmp_path, kind, suffix, pack):
    plain = tmp_path / "plain"
    swath(plain) if kind == "HDF4" else soundings(plain, None, kind, v=[700.0, 800])
    content = pack(plain.read_bytes())
    path = tmp_path / f"a.nc{suffix}"
    path.write_bytes(content)
    assert read(make_job(tmp_path, variables=["v"])).values["v"].sum() == 1500
    with serving({path.name: content}) as server:
        job = make_job(f"{server.url}/{path.name}", variables=["v"])
        assert read(job).values["v"].sum() == 1500
    path.write_bytes(content[: min(len(content) // 2, 180)] if kind != "HDF4" else content[:-200])
    with pytest.raises(GranuleError, match=r"a\.nc.*truncated"):
        read(make_job(path, variables=["v"]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (bz2.compress(bytes(2**20)) * 8, "past the limit"),
        (gzip.compress(gzip.compress(b"CDF")), "compressed twice"),
        (gzip.compress(b"CDF")[:-8] + bytes(8), "damaged"),
        (b"BZh9" + bytes(50), "damaged"),
    ],
    ids=["endless", "twice", "gzip", "bzip2"],
)
def test_bad_compressed_files_are_refused(tmp_path, monkeypatch, content, message):
    monkeypatch.setattr(compressed, "_RATIO_FROM_BYTES", 2**21)
    (tmp_path / "a.nc.gz").write_bytes(content)
    with pytest.raises(GranuleError, match=message):
        read(make_job(tmp_path))


@pytest.mark.parametrize("name", ["a.nc", "a.zarr"])
def test_a_chunk_that_is_too_large_to_unpack_is_refused(tmp_path, monkeypatch, name):
    dataset = xr.Dataset(dict.fromkeys(["lon", "lat"], ("n", np.ones(1000))))
    if name == "a.nc":
        dataset.to_netcdf(tmp_path / name, encoding={"lon": {"zlib": True}})
    else:
        dataset.to_zarr(tmp_path / name, zarr_format=2)
    monkeypatch.setattr(compressed_blocks, "MOST_BLOCK_BYTES", 8000)
    assert len(read(make_job(tmp_path / name)).index) == 1000
    monkeypatch.setattr(compressed_blocks, "MOST_BLOCK_BYTES", 7999)
    with pytest.raises(GranuleError, match="lon has a chunk that unpacks to"):
        read(make_job(tmp_path / name))


def test_no_damaged_byte_of_a_netcdf3_header_crashes_the_reader(tmp_path):
    """The reader has 256 MiB to spare, and may fail only with a GranuleError."""
    command = [sys.executable, "-m", "tests.granules.header_fuzz", tmp_path, "1", "16", "128"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    cases = done.stdout.splitlines()
    assert done.returncode == 0, (cases[-1:], done.stderr[-2000:])
    assert len(cases) > 2000
    assert not [case for case in cases if "alloc" in case.lower()]


def test_a_damaged_length_of_a_dimension_does_not_pass_for_a_smaller_grid(tmp_path):
    path = soundings(tmp_path / "a.nc", None, "NETCDF3_CLASSIC", v=np.arange(9.0))
    path.write_bytes(path.read_bytes().replace(b"n\0\0\0\0\0\0\x09", b"n\0\0\0\0\0\0\x08"))
    with pytest.raises(GranuleError, match="damaged"):
        read(make_job(path))


@pytest.mark.parametrize(("records", "with_records"), [(0, "v"), (3, "v"), (1, "vw"), (3, "vw")])
def test_netcdf3_records_from_another_writer_pass_the_check(tmp_path, records, with_records):
    with netcdf_file(tmp_path / "a.nc", "w") as file:
        file.createDimension("scan", None)
        file.createDimension("n", 3)
        for name in "lon", "lat":
            file.createVariable(name, "f4", ["n"])[:] = [1, 2, 3]
        for name in with_records:
            variable = file.createVariable(name, "i2", ["scan", "n"])
            for record in range(records):
                variable[record] = [4, 5, 6]
    with open_granule(list_granules(make_job(tmp_path))[0], {}) as opened:
        assert opened.array("v").read((slice(None), slice(None))).tolist() == [[4, 5, 6]] * records


@pytest.mark.parametrize(
    ("folder", "variable", "keys"),
    [
        ("trmm_pr", {"path": "stormH", "fill": [-8888, -1111, -9999]}, {}),
        ("seviri_gz", "TUR", {}),
        ("goes_lst", "LST", {"window": "1h"}),
    ],
)
def test_real_products_match_their_statistics(data, folder, variable, keys):
    entries = json.loads((data / "products/index.json").read_text())["granules"]
    [stats] = [entry["stats"] for entry in entries if entry["path"].startswith(folder)]
    got = read(make_job(data / "products" / folder, variables={"v": variable}, **keys))
    assert len(got.lon) == stats["n_valid"]
    assert got.values["v"].mean() == pytest.approx(stats["science_mean"], rel=1e-6)
    assert [got.lon.min(), got.lon.max()] == pytest.approx(stats["lon"], abs=1e-4)
    assert [got.lat.min(), got.lat.max()] == pytest.approx(stats["lat"], abs=1e-4)
    if keys:
        assert dates(got.time[:1]) == [stats["first_time"][:19]]


@pytest.mark.parametrize("variable", ["v", "absent"])
def test_no_object_of_h5py_is_left_to_the_garbage_collector(tmp_path, variable):
    """It would take h5py's lock in any thread, which has deadlocked workers."""
    job = make_job(str(soundings(tmp_path / "a.nc", v=[1.0, 2.0])), variables=[variable])
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        with contextlib.suppress(GranuleError):
            read(job)
        gc.collect()
        assert not [each for each in gc.garbage if type(each).__module__.startswith("h5py")]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
