"""Parquet as other tools write it: with checksums, in folders, and with points."""

import json
import struct
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

from coexdbscan.analysis.advice.starter import write_job
from coexdbscan.errors import GranuleError
from coexdbscan.granules.corrections import noting
from coexdbscan.granules.listing import take_stock
from tests.granules.reading import dates, make_job, read


def test_a_flipped_bit_under_a_checksum_is_found(tmp_path):
    path, value = tmp_path / "a.parquet", struct.pack("<d", 7.25)
    table = pa.table({"lon": [1.0], "lat": [2.0], "v": [7.25]})
    options = {"compression": "none", "write_statistics": False, "write_page_checksum": True}
    pq.write_table(table, path, **options)
    path.write_bytes(path.read_bytes().replace(value, b"\1" + value[1:]))
    with pytest.raises(GranuleError, match=r"a\.parquet: cannot be read.*checksum"):
        read(make_job(str(path), variables=["v"]))


@pytest.mark.parametrize("year", [2025, 9999])
def test_an_int96_date_does_not_wrap_round(tmp_path, year):
    times = [datetime(2024, 2, 13, 10), datetime(year, 12, 31)]
    table = pa.table({"lon": [1.0, 2], "lat": [1.0, 2], "time": times})
    pq.write_table(table, tmp_path / "a.parquet", use_deprecated_int96_timestamps=True)
    with noting() as noted:
        slab = read(make_job(str(tmp_path / "a.parquet"), window="1d"))
    assert dates(slab.time, "h") == ["2024-02-13T10", "2025-12-31T00"][: 2 if year == 2025 else 1]
    assert bool(noted) == (year == 9999)


@pytest.mark.parametrize("glob", ["", "/**/*.parquet"])
def test_a_folder_is_read_as_pyarrows_dataset_reads_it(tmp_path, glob):
    table = pa.table(
        {"lon": [1.0, 2, 3], "lat": [0.0] * 3, "sat": [1, 2, None], "mode": ["a/b", "c", "c"]}
    )
    pq.write_to_dataset(table, tmp_path, ["sat", "mode"])
    (tmp_path / "_temporary/0").mkdir(parents=True)
    pq.write_table(table, tmp_path / "_temporary/0/part.parquet")
    expected = pyarrow.dataset.dataset(tmp_path, partitioning="hive").to_table().to_pandas()
    variables = {"sat": {"path": "sat", "optional": True}, "mode": "mode"}
    job = make_job(f"{tmp_path}{glob}", variables=variables, features={"ab": "mode == 'a/b'"})
    slab = read(job)
    np.testing.assert_array_equal(slab.lon, expected.lon)
    np.testing.assert_array_equal(slab.values["sat"], expected.sat)
    np.testing.assert_array_equal(slab.values["ab"], expected["mode"] == "a/b")
    assert list(take_stock(job).passed_over) == ["_temporary/0/part.parquet"]


def test_a_folder_does_not_override_a_files_own_position(tmp_path):
    (tmp_path / "lat=10").mkdir()
    pq.write_table(pa.table({"lon": [1.0], "Lat (deg)": [12.5]}), tmp_path / "lat=10/a.parquet")
    assert read(make_job(str(tmp_path))).lat.tolist() == [12.5]


def geoparquet(tmp_path, geometry, crs=None, **columns):
    about = {"encoding": "WKB"} | ({"crs": crs} if crs else {})
    geo = json.dumps({"primary_column": "geom", "columns": {"geom": about}})
    table = pa.table({"geom": geometry, **columns}, metadata={"geo": geo})
    pq.write_table(table, tmp_path / "a.parquet")
    return read(make_job(str(tmp_path / "a.parquet")))


def test_points_in_every_encoding(tmp_path):
    points = [
        struct.pack("<BIdd", 1, 1, 1.5, -2.5),
        None,
        struct.pack(">BIddd", 0, 1001, 3, 4, 99),
        struct.pack("<BIIdd", 1, 0x2000_0001, 4326, 5, 6),
        struct.pack("<BIdd", 1, 1, np.nan, np.nan),
    ]
    native = [{"x": 1.5, "y": -2.5}, None, {"x": 3, "y": 4}, {"x": 5, "y": 6}, None]
    for geometry in points, native:
        slab = geoparquet(tmp_path, geometry)
        assert (slab.lon.tolist(), slab.lat.tolist()) == ([1.5, 3, 5], [-2.5, 4, 6])
        assert slab.dropped == {"missing position": 2}


def test_columns_of_positions_come_before_points(tmp_path):
    slab = geoparquet(tmp_path, [struct.pack("<BIdd", 1, 1, 0, 0)], Lng=[7.0], Lat_dd=[8.0])
    assert (slab.lon[0], slab.lat[0]) == (7, 8)


@pytest.mark.parametrize("positions", [{}, {"Lng": [7.0], "Lat_dd": [8.0]}])
def test_init_offers_no_position_as_a_variable(tmp_path, positions):
    geoparquet(tmp_path, [struct.pack("<BIdd", 1, 1, 3, 4)], **positions, energy=[5.0])
    said = write_job(tmp_path / "a.parquet", tmp_path / "job.yaml")
    assert said[0].startswith("The variable is energy: no other is a measurement")


def test_other_shapes_and_projected_points_are_refused(tmp_path):
    with pytest.raises(GranuleError, match="other than points"):
        geoparquet(tmp_path, [struct.pack("<BIIdddd", 1, 2, 2, 0, 0, 1, 1)])
    crs = {"type": "ProjectedCRS", "name": "WGS 84 / UTM zone 32N"}
    with pytest.raises(GranuleError, match="are in WGS 84 / UTM zone 32N"):
        geoparquet(tmp_path, [struct.pack("<BIdd", 1, 1, 10, 20)], crs)


def test_lightning_in_geoparquet(data):
    index = json.loads((data / "unusual/index.json").read_text())["granules"]
    [entry] = [each for each in index if each["path"].startswith("glm_parquet")]
    slab = read(make_job(str(data / "unusual" / entry["path"]), variables=["energy"], window="1d"))
    stats = entry["stats"]
    assert len(slab.index) == stats["n_valid"]
    assert slab.values["energy"].mean() == pytest.approx(stats["science_mean"], rel=1e-9, abs=0)
    assert [slab.lon.min(), slab.lon.max()] == stats["lon"]
    assert [slab.lat.min(), slab.lat.max()] == stats["lat"]
    assert dates(slab.time.min(keepdims=True), "us") == [stats["first_time"].removesuffix("Z")]
