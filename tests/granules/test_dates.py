"""A date that is written as text means the same wherever it stands."""

import netCDF4
import numpy as np
import pandas as pd
import pytest

from coexdbscan import run
from coexdbscan.analysis import predict
from coexdbscan.errors import GranuleError, JobError
from coexdbscan.granules.corrections import noting
from coexdbscan.granules.listing import list_granules
from coexdbscan.granules.spans import probe
from coexdbscan.job.dates import instant
from tests.granules.reading import dates, job_dict, make_job, read

LAST_MICROSECOND = "2016-12-31T23:59:59.999999"
TEXTS = {
    "2016-12-31T23:59:60Z": LAST_MICROSECOND,
    "20161231T235960.5Z": LAST_MICROSECOND,
    "2017-01-01 00:59:60+01:00": LAST_MICROSECOND,
    "2024-02-13 10:15:60": "2024-02-13T10:16",
    "2024-02-13 10:00 UTC": "2024-02-13T10:00",
    "2024-02-13T10:00:00.25-0130": "2024-02-13T11:30:00.25",
    "Tue, 13 Feb 2024 10:00:00 GMT": "2024-02-13T10:00",
    "2/13/2024 10:00 PM": "2024-02-13T22:00",
    "2024/2/3": "2024-02-03",
    "2024-02-12T24:00:00": "2024-02-13",
}
EXPECTED = np.array(list(TEXTS.values()), "M8[ns]")


def points(texts):
    return pd.DataFrame({"lon": 1.0, "lat": 2.0, "time": list(texts)})


def written(tmp_path, form, texts):
    """A granule with these times, in a job's terms."""
    path, table = tmp_path / f"a.{form}", points(texts)
    if form == "nc":
        with netCDF4.Dataset(path, "w") as file:
            file.createDimension("row", len(table))
            for name, kind in ("lon", "f8"), ("lat", "f8"), ("time", str):
                file.createVariable(name, kind, ("row",))[:] = table[name].to_numpy()
    else:
        getattr(table, f"to_{form}")(path, index=False)
    return str(path)


@pytest.fixture(scope="module")
def result(tmp_path_factory, client):
    """Its windows are so short that a point's window shows how its time was read."""
    output = str(tmp_path_factory.mktemp("dates") / "out.zarr")
    table = points([pd.Timestamp("2024-02-13")])
    return run(job_dict(table, window="250ms", output=output), client, progress=False)


@pytest.mark.parametrize("form", ["csv", "nc", "parquet"])
def test_granules(tmp_path, form):
    with noting() as noted:
        slab = read(make_job(written(tmp_path, form, TEXTS), time="time"))
    assert slab.time.tolist() == EXPECTED.view(np.int64).tolist()
    assert noted


@pytest.mark.parametrize("form", ["csv", "nc"])
def test_plain_times_are_no_correction(tmp_path, form):
    texts = ["2024-02-13 10:00 UTC", "2024-02-13T10:00:00.123456789Z", "N/A"]
    with noting() as noted:
        slab = read(make_job(written(tmp_path, form, texts), time="time", window="1d"))
    assert dates(slab.time, "ns")[1:] == ["2024-02-13T10:00:00.123456789"]
    assert not noted


def test_options_and_predict(result):
    assert [instant(text).replace(tzinfo=None) for text in TEXTS] == list(pd.to_datetime(EXPECTED))
    windows = predict(result, points(TEXTS)).window
    assert windows.tolist() == pd.to_datetime(EXPECTED).floor("250ms").tolist()
    assert len(result.window("13 Feb 2024").records) == 1


@pytest.mark.parametrize(
    ("texts", "message"),
    [(["01/02/2024"], "more than one date"), (["13/02/2024", "02/13/2024"], "the other")],
)
def test_the_order_of_day_and_month_is_never_guessed(tmp_path, result, texts, message):
    for form in "csv", "nc":
        with pytest.raises(GranuleError, match=message):
            read(make_job(written(tmp_path, form, texts), time="time"))
    with pytest.raises(JobError, match=message):
        predict(result, points(texts))
    with pytest.raises(JobError, match="expected a date"):
        result.period("01/02/2024")


def test_a_leap_second_under_a_format(tmp_path):
    path = written(tmp_path, "nc", ["2016-366 23:59:60", "2016-060 10:00:59", "2016-060 10:60:00"])
    slab = read(make_job(path, time={"path": "time", "format": "%Y-%j %H:%M:%S"}, window="1d"))
    assert dates(slab.time, "us") == [LAST_MICROSECOND, "2016-02-29T10:00:59.000000"]


def clocked(tmp_path, headings, cells, **keys):
    (tmp_path / "a.csv").write_text(f"lon,lat,{headings}\n1,2,{cells}\n")
    return make_job(str(tmp_path / "a.csv"), window="1h", **keys)


@pytest.mark.parametrize(
    ("headings", "cells", "keys", "time"),
    [
        ("date,hour", "2024-02-13,10", {}, "10:00"),
        ("date,hour", "2024-02-13,10", {"time": ["date", "hour"]}, "10:00"),
        ("Obs Date,Obs Hour (UTC),Obs Minute", "13.02.2024,10,30", {}, "10:30"),
        ("time,hour", "2024-02-13 10:30,10", {}, "10:30"),
        ("date,sunshine_hour,travel_time", "2024-02-13,10,5", {}, "00:00"),
        ("acq_date,acq_time", "2024-02-13,1030", {"time": ["acq_date", "acq_time"]}, "10:30"),
        ("acq_date,acq_time", "2024-02-13,5", {"time": ["acq_date", "acq_time"]}, "00:05"),
    ],
)
def test_a_time_of_day_in_columns_of_its_own(tmp_path, headings, cells, keys, time):
    job = clocked(tmp_path, headings, cells, **keys)
    slab = read(job)
    assert dates(slab.time, "m") == [f"2024-02-13T{time}"]
    assert probe(job, list_granules(job)[0]).span.first == slab.window[0]


@pytest.mark.parametrize(
    ("headings", "cells", "line"),
    [
        ("date,hour", "2024-02-13,1030", "{path: hour, units: hhmm}"),
        ("Datum,Uhrzeit", "13.02.2024,10:30", "[Datum, Uhrzeit]"),
        ("day,utc", "2024-02-13,37800.5", "{path: utc, units: seconds}"),
    ],
)
def test_a_doubtful_time_of_day_is_offered(tmp_path, headings, cells, line):
    with pytest.raises(GranuleError, match="may be only the day") as caught:
        read(clocked(tmp_path, headings, cells))
    assert line in str(caught.value)
