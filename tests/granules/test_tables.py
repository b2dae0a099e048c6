"""Parquet, CSV and DataFrames as granules."""

import bz2
import gzip
import tracemalloc

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from coexdbscan import run
from coexdbscan.errors import GranuleError
from coexdbscan.granules import parts, reader
from coexdbscan.granules.corrections import noting
from coexdbscan.granules.formats import compressed_blocks
from coexdbscan.granules.formats.tables import csv_file, csv_text, parquet
from coexdbscan.granules.listing import list_granules
from tests.granules.reading import dates, job_dict, make_job, read, soundings

CSV = "lon,lat,time,v\n1.5,2.25,2024-02-13 10:00,1234.5\n-3.5,4.5,2024-02-01 22:30,7\n"
EUROPEAN = CSV.replace(",", ";").replace(".", ",")


@pytest.fixture(params=["one block", "many blocks"])
def blocks(request, monkeypatch):
    """With many, a file is parsed a row or less at a time, and all its cells wait on disk."""
    if request.param == "many blocks":
        monkeypatch.setattr(csv_text, "BLOCK_BYTES", 7)
        monkeypatch.setattr(csv_file, "_TABLE_MEMORY_BYTES", 0)
        monkeypatch.setattr(csv_file, "_CONVERSION_MEMORY_BYTES", 0)


def spelled(first, second):
    return CSV.replace("2024-02-13 10:00", first).replace("2024-02-01 22:30", second)


def read_text(tmp_path, content, name="a.csv", **keys):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read(make_job(str(tmp_path / name), variables=["v"], window="1d", **keys))


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (CSV, "a.txt"),
        (gzip.compress(CSV.encode(), mtime=0), "a.csv.gz"),
        (bz2.compress(CSV.encode()), "a.csv.bz2"),
        *(
            (text, "a.csv")
            for text in (
                "\ufeff" + CSV.replace("\n", "\r\n"),
                EUROPEAN.replace("1234,5", "1.234,5"),
                CSV.replace(",", "\t"),
                CSV.replace("lon,lat,time,v", ' LON,Lat ,Time," V "'),
                CSV.replace(",", "|").replace("\n", "\r"),
                spelled("2024-02-13T10:00", "2024-02-01T22:30").replace(",", "  "),
                CSV.replace("v\n", "v\ndegrees_east,degrees_north,UTC,MW\n"),
                CSV.replace("v\n", "v\n°E,°N,,MW\n"),
                CSV.replace("\n-", "\nlon,lat,time,v\n-"),
                spelled("13.02.2024 10:00", "01.02.2024 22:30"),
                "Fires, 2024, 2\n\n" + CSV.replace("\n-", "\n,,,\n\n# a note\n-"),
                CSV.replace("1234.5", '"1,234.5"').replace("lon,lat", "Lng,Latitude (deg)"),
                spelled("13/02/2024 10:00", "1/2/2024 22:30"),
                spelled("2/13/2024 10:00 AM", "2/1/2024 10:30 PM"),
                spelled("13 Feb 2024 10:00", "2024-02-01T23:30+01:00"),
            )
        ),
    ],
)
def test_csv_as_people_save_it(tmp_path, blocks, content, name):
    slab = read_text(tmp_path, content, name)
    assert (slab.index.tolist(), slab.lon.tolist()) == ([0, 1], [1.5, -3.5])
    assert slab.values["v"].tolist() == [1234.5, 7]
    assert dates(slab.time, "m") == ["2024-02-13T10:00", "2024-02-01T22:30"]


@pytest.mark.parametrize(
    ("content", "message", "keys"),
    [
        (spelled("01/02/2024", "03/02/2024"), "line 2.*date_order: dmy", {"date_order": "dmy"}),
        (EUROPEAN.replace("1234,5", "1.234"), "line 2.*'1.234'.*decimal", {"decimal": ","}),
        (CSV.replace(",7", ",cloud"), "line 3.*missing: cloud", {"missing": "cloud"}),
        (("Zürich\n" + CSV).encode("cp1252"), "line 1.*cp1252", {"encoding": "cp1252"}),
        (CSV + '5,6,2024-02-01,"7\n8,9,2024-02-01,1\n', "line 4 opens a quote", None),
        (CSV + "#5,6,2024-02-01,7\n", "line 4 starts with '#5'", None),
        (CSV + "5,6\n", "line 4 has 2 columns", None),
        ("site,lon,lat,v\na,1,2,3\nTotal,1,2,3\n", "line 3 starts with 'Total'", None),
    ],
)
def test_doubt_names_the_line_and_a_key_that_settles_it(tmp_path, blocks, content, message, keys):
    with pytest.raises(GranuleError, match=message):
        read_text(tmp_path, content)
    if keys:
        slab = read_text(tmp_path, content, table=keys)
        assert slab.values["v"][0] in (1234, 1234.5)
        assert dates(slab.time, "M")[0] == "2024-02"


def test_a_quoted_line_break_ends_no_row(tmp_path, blocks):
    notes = ['"a\r\nb"', '5" of rain', ' "c,""\n"""', '""', '"\nü\n"']
    rows = [f"1,{note},2,2024-02-13,{number}\r\n" for number, note in enumerate(notes)]
    slab = read_text(tmp_path, 'A 2" title\r\nlon,note,lat,time,v\r\n' + "".join(rows))
    assert slab.values["v"].tolist() == [0, 1, 2, 3, 4]


def test_the_last_row_settles_how_the_first_is_read(tmp_path, blocks):
    rows = ["1;2;01/02/2024;1.234"] * 300 + ["1;2;13/02/2024;0,5"]
    slab = read_text(tmp_path, "\n".join(["lon;lat;time;v", *rows]))
    assert (slab.values["v"][0], dates(slab.time, "D")[0]) == (1234, "2024-02-01")


@pytest.mark.parametrize(("start", "filling"), [("", "3"), ('"', "1,2,3\n")])
def test_a_row_without_end_is_refused(tmp_path, monkeypatch, start, filling):
    monkeypatch.setattr(csv_text, "BLOCK_BYTES", 1000)
    monkeypatch.setattr(csv_text, "_LONGEST_ROW", 5000)
    content = gzip.compress(f"{CSV}1,2,2024-02-13,{start}{filling * 10_000}".encode())
    with pytest.raises(GranuleError, match="line 4 starts a row of over 5,000 characters"):
        read_text(tmp_path, content, "a.csv.gz")


def peak_bytes(path):
    """The most that Python and Arrow hold while a table's slabs are read, and its rows."""
    job = make_job(str(path), variables=["v"], table={"split": False})
    rows, arrow_bytes, before = 0, 0, pa.total_allocated_bytes()
    tracemalloc.start()
    try:
        for slab in reader.read_granule(job, list_granules(job)[0]):
            rows += len(slab.index)
            arrow_bytes = max(arrow_bytes, pa.total_allocated_bytes() - before)
        return tracemalloc.get_traced_memory()[1] + arrow_bytes, rows
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["a.csv.gz", "a.parquet"])
def test_memory_does_not_grow_with_a_tables_length(tmp_path, monkeypatch, name):
    monkeypatch.setattr(reader, "SLAB_OBSERVATIONS", 20_000)
    for module, limit in (
        *((csv_file, "_TABLE_MEMORY_BYTES"), (csv_file, "_CONVERSION_MEMORY_BYTES")),
        *((csv_text, "BLOCK_BYTES"), (parquet, "_BUFFER_BYTES"), (parquet, "_BATCH_ROWS")),
    ):
        monkeypatch.setattr(module, limit, 2**16)
    peaks = []
    for rows in 300_000, 1_200_000:
        if name == "a.parquet":
            columns = dict.fromkeys(["lon", "lat", "v"], np.linspace(1, 2, rows))
            pq.write_table(pa.table(columns), tmp_path / name, row_group_size=rows)
        else:
            (tmp_path / name).write_bytes(gzip.compress(b"lon,lat,v\n" + b"1,2,3\n" * rows))
        peak, count = peak_bytes(tmp_path / name)
        assert count == rows
        peaks.append(peak)
    assert peaks[1] < 1.2 * peaks[0]


def test_parquet_is_read_in_any_order_across_batches_and_groups(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_BATCH_ROWS", 4)
    pq.write_table(pa.table({"v": range(50)}), tmp_path / "a.parquet", row_group_size=11)
    with (tmp_path / "a.parquet").open("rb") as stream:
        column = parquet.ParquetTable(stream, stream.name, None).array("v")
        for start, stop in (0, 5), (0, 5), (5, 23), (24, 25), (45, 50), (12, 13), (0, 50):
            assert column.read((slice(start, stop),)).tolist() == list(range(start, stop))


def test_a_parquet_page_that_is_too_large_to_unpack_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(compressed_blocks, "MOST_BLOCK_BYTES", 40_000)
    table = pa.table(dict.fromkeys(["lon", "lat"], np.ones(6000)))
    job = make_job(str(tmp_path / "a.parquet"))
    pq.write_table(table, tmp_path / "a.parquet", use_dictionary=False, data_page_size=30_000)
    assert len(read(job).index) == 6000
    pq.write_table(table, tmp_path / "a.parquet", use_dictionary=False)
    with pytest.raises(GranuleError, match=r"the column l.. has a page that unpacks to"):
        read(job)


def test_a_heading_in_another_case_serves_only_if_nothing_else_could_be_meant(tmp_path):
    with pytest.raises(GranuleError, match="has no variable val"):
        (tmp_path / "a.csv").write_text("lon,lat,Val,VAL\n1,2,3,4\n")
        read(make_job(str(tmp_path / "a.csv"), variables=["val"]))
    variables = {"upper": "VAL", "lower": {"path": "val", "optional": True}}
    (tmp_path / "a.csv").write_text("lon,lat,VAL\n1,2,3\n")
    values = read(make_job(str(tmp_path / "a.csv"), variables=variables)).values
    assert values["upper"] == 3
    assert np.isnan(values["lower"])


@pytest.mark.parametrize("form", ["gzip", "netCDF"])
def test_only_a_plain_table_is_read_in_parts(tmp_path, monkeypatch, form):
    monkeypatch.setattr(parts, "PART_BYTES", 100)
    path = tmp_path / "a.csv"
    path.write_bytes(gzip.compress(frame().to_csv().encode()))
    if form == "netCDF":
        soundings(path, file_format="NETCDF3_CLASSIC", v=np.arange(59.0))
    with pytest.raises(GranuleError, match="split: false"):
        read(make_job(str(path), variables=["v"]))
    assert len(read(make_job(str(path), variables=["v"], table={"split": False})).index) == 59


def frame(rows=60):
    time = pd.date_range("2024-01-01 01:00", periods=rows, freq="min", tz="Europe/Berlin")
    v = pd.array([None, *range(65535, 65535 - rows + 1, -1)], "UInt16")
    return pd.DataFrame({"lon": np.linspace(0, 1, rows), "lat": 1.0, "time": time, "v": v})


@pytest.mark.parametrize("form", ["parquet", "csv", "pandas", "dask", "list"])
def test_every_form_gives_the_rows_in_order(tmp_path, monkeypatch, form):
    monkeypatch.setattr(parts, "PART_BYTES", 700)
    table = frame()
    table.to_parquet(tmp_path / "parquet.parquet", row_group_size=7)
    table.to_csv(tmp_path / "csv.csv")
    in_memory = {"pandas": table, "dask": dd.from_pandas(table, 3), "list": [table[:9], table[9:]]}
    job = make_job(in_memory.get(form, str(tmp_path / f"{form}.{form}")), variables=["v"])
    slab = read(job)
    assert len(list_granules(job)) > 1 or form == "pandas"
    assert slab.values["v"].tolist() == table.v[1:].tolist()
    assert dates(slab.time, "m")[0] == "2024-01-01T00:01"


def test_a_folder_gives_only_its_most_preferred_kind(tmp_path):
    for names in ["a.csv"], ["a.parquet"], ["a.nc.gz", "b.hdf"], ["a.nc"]:
        for name in names:
            (tmp_path / name).write_text(CSV)
        assert [each.name for each in list_granules(make_job(str(tmp_path)))] == names


def test_a_stray_file_in_a_second_folder_is_no_granule(tmp_path):
    for path in tmp_path / "one/a.nc", tmp_path / "two/b.hdf":
        path.parent.mkdir()
        path.write_text(CSV)
    for second, names in ("two", ["a.nc"]), ("two/*", ["a.nc", "b.hdf"]):
        job = make_job([str(tmp_path / "one"), str(tmp_path / second)])
        assert [each.name for each in list_granules(job)] == names


@pytest.mark.parametrize("timed", [True, False])
def test_parts_give_the_labels_of_the_whole_table(tmp_path, monkeypatch, client, timed):
    table = pd.concat([frame(20)] * 6).drop(columns=[] if timed else "time")
    path = tmp_path / "t.parquet"
    table.to_parquet(path, row_group_size=20, index=False)
    job = job_dict(str(path), variables=["v"], output=str(tmp_path / "out.zarr"))
    labels = []
    for size in 2**25, 700, 1500:  # each run replaces the granules of the one before
        monkeypatch.setattr(parts, "PART_BYTES", size)
        result = run(job, client, progress=False)
        assert result.observations.sizes["observation"] == 6 * 19
        labels.append(result.to_grid("t.parquet").label.values.tolist())
    assert labels[0] == labels[1] == labels[2]


def test_headings_alone_are_an_empty_granule(tmp_path):
    slab = read_text(tmp_path, "lon,lat,acq_date,acq_time,v\n", time=["acq_date", "acq_time"])
    assert len(slab.index) == 0


def test_a_date_is_not_taken_without_its_time_of_day(tmp_path):
    text = "lon,lat,acq_date,acq_time,v\n1,2,2024-02-13,10:00,3\n"
    with pytest.raises(GranuleError, match=r"time: \[acq_date, acq_time\]"):
        read_text(tmp_path, text)
    slab = read_text(tmp_path, text, time=["acq_date", "acq_time"])
    assert dates(slab.time, "m") == ["2024-02-13T10:00"]


def column(tmp_path, *cells, **keys):
    """What a job stores of a column with these cells, and the corrections that this noted."""
    rows = "".join(f"1,2,2024-02-13,{cell}\n" for cell in cells)
    with noting() as noted:
        slab = read_text(tmp_path, f"lon,lat,time,v\n{rows}", **keys)
    return slab.values["v"].tolist(), bool(noted)


def test_fortrans_exponents_and_truth_values_are_numbers(tmp_path, blocks):
    assert column(tmp_path, "1.5D+03", "-2.5d-01", "7") == ([1500, -0.25, 7], True)
    assert column(tmp_path, "TRUE", "false", "") == ([1, 0], True)
    assert column(tmp_path, "TRUE", "FALSE", where="v != 'TRUE'")[1] is False
    assert column(tmp_path, "1.5E+03", "7") == ([1500, 7], False)


@pytest.mark.parametrize(
    ("cells", "message", "keys", "values"),
    [
        (["cloud", "cloud", "1.5"], "line 2.*missing: cloud", {"missing": "cloud"}, [1.5]),
        (["1.5", "<0.1", "<0.1"], "line 3.*'<0.1'", {"missing": "<0.1"}, [1.5]),
        (["12%", "7.5 %"], "line 2.*percent: number", {"percent": "number"}, [12, 7.5]),
        (["0.5", "12%"], "line 3.*percent: fraction", {"percent": "fraction"}, [0.5, 0.12]),
        (["TRUE", "maybe"], "line 3.*not a truth value", {"missing": "maybe"}, [1]),
        (["Terra", "Aqua", "1"], "line 2.*text: v", {"text": "v"}, [np.nan, np.nan, 1]),
    ],
)
def test_words_are_not_stored_as_nan_unasked(tmp_path, blocks, cells, message, keys, values):
    with pytest.raises(GranuleError, match=message):
        column(tmp_path, *cells)
    np.testing.assert_array_equal(column(tmp_path, *cells, table=keys)[0], values)


@pytest.mark.parametrize(
    ("cells", "where", "expected"),
    [
        (["1", "01", "001", "NA"], "v == '01'", ([1], True)),
        (["1", "01", "2", "NA"], "v != '1'", ([1, 2], True)),
        (["1.1", "1.10"], "v == '1.10'", ([1.1], True)),
        (["01", "02"], "v == '01'", ([1], False)),
        (["1.0", "2.0"], "v == '1'", ([1], False)),
        (["1", "2", "2b"], "v != '2b'", ([1, 2], False)),
    ],
)
def test_codes_are_compared_as_they_are_written(tmp_path, blocks, cells, where, expected):
    assert column(tmp_path, *cells, where=where) == expected


@pytest.mark.parametrize("above", ["", "Radiances, 2024, 2\n", "# note: 1, 2\n" * 1200])
def test_headings_that_are_numbers_below_any_notes(tmp_path, above):
    bands = 2 if above else 8460
    headings = ",".join(["x", "y", *map(str, range(440, 440 + bands)), "v"])
    rows = "".join(f"{k},2,{'0.12345678901234567,' * bands}{k}\n" for k in (5, 6))
    (tmp_path / "a.csv").write_text(f"{above}{headings}\n{rows}")
    slab = read(
        make_job(str(tmp_path / "a.csv"), lon="x", lat="y", variables={"a": "441", "v": "v"})
    )
    assert (slab.lon.tolist(), slab.values["v"].tolist()) == ([5, 6], [5, 6])
    assert slab.values["a"] == pytest.approx(0.123456789)


@pytest.mark.parametrize("note", ["# lat, lon: where it is", "#" + "long " * 40, "Plain words"])
def test_a_table_below_many_notes(tmp_path, note):
    slab = read_text(tmp_path, f"{note}\n" * 1200 + CSV, "a.txt")
    assert slab.values["v"].tolist() == [1234.5, 7]


def test_headings_that_are_longer_than_the_first_search(tmp_path):
    more = range(8460)
    headings = ",".join(["lon", "lat", *(f"radiance_channel_{k}" for k in more), "time", "v"])
    row = f"1,2,{'0,' * len(more)}2024-02-13,7"
    assert read_text(tmp_path, f"{headings}\n{row}\n").values["v"].tolist() == [7]
