"""Spans from names and from probes, held against what reading the granule gives."""

import re

import numpy as np
import pytest
import yaml

from coexdbscan.errors import GranuleError, JobError
from coexdbscan.granules import reader, spans
from coexdbscan.granules.granule import Granule
from coexdbscan.granules.listing import list_granules
from coexdbscan.granules.spans import NOWHERE, Span, named_span, probe
from coexdbscan.job.date_patterns import date_pattern
from coexdbscan.pipeline.methods.registry import load_job
from tests.granules.reading import dates, make_job, read, soundings, write

SINCE = {"units": "seconds since 2017-06-01"}


def ns(text):
    return int(np.datetime64(text, "ns").astype(np.int64))


def between(first, last):
    return Span(ns(first), ns(last))


def span_of(name, **keys):
    return named_span(make_job("absent", **keys), Granule(name, "", 0, f"/absent/{name}"))


def probed(job):
    [granule] = list_granules(job)
    return probe(job, granule)


@pytest.mark.parametrize(
    ("pattern", "name", "time"),
    [
        ("%Y%m%dT%H%M%S", "S5P_20170601T101112_20170601T115000.nc", "2017-06-01T10:11:12"),
        ("_c%Y%m%d", "x_s20170601_c20200229.nc", "2020-02-29"),
        ("A%Y%j.%H%M", "MOD04.A2016366.2355.nc", "2016-12-31T23:55"),
        ("%Y/%m/%d/*_%H%M", "metopa/2017/06/01/iasi_0930.nc", "2017-06-01T09:30"),
        ("%Y/x_%Y%m%d", "2017/x_20170601.nc", "2017-06-01"),
        ("%y%m%d", "oco2_690601.nc", "1969-06-01"),
        ("%y%m%d", "oco2_170601.nc", "2017-06-01"),
        ("%Y%m%d", "orbit920010101_20170601120000.nc", "2017-06-01"),
        ("(%%)%Y-%m", "(%)2017-06.nc", "2017-06-01"),
        ("%Y%m%d", "20170230.nc", None),
        ("%Y%j", "2017366.nc", None),
        ("%Y.%m", "2017-06.nc", None),
    ],
)
def test_patterns(pattern, name, time):
    assert date_pattern(pattern).time_in(name) == (time and ns(time))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"dates": "%m%d"}, "input.dates.pattern: .* must give the year"),
        ({"dates": "%Y%m%d%M"}, "every field down to its smallest"),
        ({"dates": "%Y%b"}, "%b, which is not one of"),
        ({"dates": "%Y*a*b*c*d"}, "more than 3"),
        ({"dates": {"pattern": "%Y", "after": 5}}, "input.dates.after: .* unit"),
        ({"versions": "_v("}, "input.versions: .* not a regular expression"),
        ({"versions": r"\d*"}, "matches empty text"),
        ({"min_age": "-1h"}, "input.min_age: must be above 0"),
        ({"time": {"name": "%Y", "units": "s"}}, "no other keys"),
        ({"time": {"name": "%Y", "path": "t"}}, "either path or attribute or name"),
    ],
)
def test_bad_keys(keys, message):
    with pytest.raises(JobError, match=message):
        make_job("absent", **keys)


def test_choosing_granules_is_no_part_of_the_identity():
    bound = {"pattern": "%Y%j", "before": 0, "after": "120 min"}
    job = make_job("a", dates=bound, versions=r"_v\d+", min_age="10 min")
    assert job.identity() == make_job("a").identity()
    assert load_job(job.document()).input == job.input
    assert (job.input.min_age_seconds, make_job("a").input.min_age_seconds) == (600, 0)
    named = make_job("a", time={"name": "%Y%j"})
    assert named.identity()["input"] == {"time": [{"name": "%Y%j"}]}


def test_named_spans():
    name, day = "x_20170601T1200.nc", {"pattern": "%Y%m%d", "before": 0, "after": "1d"}
    exact = {"name": "%Y%m%dT%H%M"}
    assert span_of(name, window="1h", dates="%Y%m%d") == between("2017-05-31T23", "2017-06-02T02")
    assert span_of(name, window="1d", dates=day) == between("2017-06-01", "2017-06-01")
    assert span_of(name, window="1d solar", dates=day) == between("2017-05-31", "2017-06-02")
    assert span_of(name, window="1h", time=exact) == between("2017-06-01T12", "2017-06-01T12")
    period = {"from": "2017-06-01T03:30", "until": "2017-06-01T06:00"}
    clipped = span_of(name, window="1h", dates=day, period=period)
    assert clipped == between("2017-06-01T04", "2017-06-01T05")
    assert span_of(name, window="1h", time=exact, period=period) == NOWHERE
    assert span_of(name, time=exact, period=period) == NOWHERE
    assert span_of(name, dates=day, period=period) == span_of(name) == Span(0, 0)
    assert span_of(name, window="1d") is None
    assert span_of(name, window="1d", time=[exact, "offset"]) is None
    assert span_of("undated.nc", window="1d", dates=day) is None


def test_time_from_the_name(tmp_path):
    offsets = np.array([0, 90], "i2"), {"units": "seconds"}
    path = soundings(tmp_path / "x_20170601_2359.nc", offset=offsets)
    part = {"name": "%Y%m%d_%H%M"}
    assert dates(read(make_job(path, time=part)).time) == ["2017-06-01T23:59:00"] * 2
    job = make_job(path, time=["offset", part], window="1d")
    assert dates(read(job).time) == ["2017-06-01T23:59:00", "2017-06-02T00:00:30"]
    assert probed(job).span == between("2017-06-01", "2017-06-02")
    with pytest.raises(GranuleError, match=r"2359\.nc: its name has no date like %Y-%j"):
        read(make_job(path, time={"name": "%Y-%j"}))


def test_a_fill_beside_a_named_time_gives_a_line_that_works(tmp_path):
    offsets = np.r_[np.arange(200.0), -9999], {"units": "seconds"}
    path = soundings(tmp_path / "20170601.nc", offset=offsets)
    job = make_job(path, time=[{"name": "%Y%m%d"}, "offset"], window="1d")
    assert probed(job).span == between("2017-05-31", "2017-06-01")
    with pytest.raises(JobError) as error:
        read(job)
    mended = make_job(
        path, window="1d", **yaml.safe_load(re.search("`(.*?)`", str(error.value))[1])
    )
    assert len(read(mended).time) == 200


def test_a_broken_promise_gives_a_line_that_covers_the_granule(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "SLAB_OBSERVATIONS", 2)
    times = np.array([0, -7200, 60, 5 * 3600]), SINCE
    path = soundings(tmp_path / "x_20170601T00.nc", time=times)
    with pytest.raises(GranuleError, match=r"T00\.nc: .* at 2017-06-01T05:00:00") as error:
        read(make_job(path, dates="%Y%m%dT%H"))
    line = yaml.safe_load(re.search("`(.*?)`", str(error.value))[1])
    assert len(read(make_job(path, **line)).time) == 4
    period = {"from": "2017-06-01", "until": "2017-06-01T01:00"}
    assert len(read(make_job(path, dates="%Y%m%dT%H", period=period)).time) == 2


@pytest.mark.parametrize("variable", ["absent", "other", "x[0, 0]"])
@pytest.mark.parametrize("time", [None, ["time", "offset"]])
def test_a_bad_variable_leaves_the_span_known(tmp_path, variable, time):
    arrays = {name: ("n", [0.0, 1.0]) for name in ("lon", "lat", "x")}
    arrays |= {"time": ("n", [90_000, 5], SINCE), "offset": ("n", [1, 2], {"units": "s"})}
    path = write(tmp_path / "a.nc", arrays | {"other": ("m", [1.0, 2.0, 3.0])})
    job = make_job(path, window="1d", variables={"v": variable}, time=time or ())
    assert probed(job) == (between("2017-06-01", "2017-06-02"), {})


def test_times_that_reading_refuses_give_no_span(tmp_path):
    (tmp_path / "empty.nc").touch()
    soundings(tmp_path / "timeless.nc", x=[1.0, 2.0])
    swath = {"lon": ("n", [0.0, 1.0]), "lat": ("n", [0.0, 1.0])}
    write(tmp_path / "reference.nc", swath | {"time": ("one", [0], SINCE)})
    job = make_job(tmp_path, window="1d")
    for granule in list_granules(job):
        with pytest.raises(GranuleError):
            list(reader.read_granule(job, granule))
        assert probe(job, granule) == (None, {})


def test_no_known_time_is_nowhere(tmp_path):
    path = soundings(tmp_path / "a.nc", time=([np.nan, np.nan], SINCE))
    assert probed(make_job(path, window="1d")).span == NOWHERE
    assert probed(make_job(path)).span == Span(0, 0)


def test_a_subscript_narrows_the_span(tmp_path):
    axes = {"lon": ("lon", [0.0, 1.0]), "lat": ("lat", [0.0, 1.0])}
    axes["time"] = "time", [0, 86_400, 172_800], SINCE
    path = write(tmp_path / "a.nc", axes | {"sst": ("time lat lon", np.ones((3, 2, 2)))})
    job = make_job(path, window="1d", variables={"sst": "sst[1]"})
    assert probed(job).span == between("2017-06-02", "2017-06-02")


def random_times(random, form, shape):
    """Arrays for `write` that hold unordered times round a new year, and the job's `time`."""
    seconds = 86_400 + random.integers(-40, 40, shape) * random.choice([1, 900, 3600])
    moments = np.datetime64("2016-12-31T00:00:00") + seconds
    since = "since 2016-12-31"
    gaps = random.random(shape) < random.choice([0, 0.3])

    def array(values, dtype, fill=-30_000_000, **attrs):
        return "y x", np.where(gaps, fill, values).astype(dtype), {"_FillValue": fill, **attrs}

    def digits(pattern):
        return np.vectorize(lambda moment: int(moment.strftime(pattern)))(moments.astype(object))

    if form in ("i4", "f8"):
        return {"time": array(seconds, form, units=f"seconds {since}")}, ()
    if form == "rounded":
        return {"time": array(seconds / 86_400, "f4", units=f"days {since}")}, "time"
    if form == "packed":
        return {"time": array(-2 * seconds, "i4", scale_factor=-0.5, units=f"s {since}")}, ()
    if form == "impossible":
        return {"time": ("y x", np.where(gaps, 1e30, seconds), {"units": f"s {since}"})}, ()
    if form == "scan lines":
        return {"time": ("y", seconds[:, 0], {"units": f"s {since}"})}, ()
    if form == "offset":
        start = "", 1, {"units": f"days {since}"}
        return {"t": start, "dt": array(seconds - 86_400, "i4", units="s")}, ["t", "dt"]
    if form == "crossed":
        rows, columns = ("y", seconds[:, 0], {"units": f"s {since}"}), seconds[0] - 86_400
        return {"t": rows, "dt": ("x", columns, {"units": "s"})}, ["t", "dt"]
    if form == "digits":
        date = array(digits("%Y%m%d"), "i4", units="YYYYMMDD")
        return {"d": date, "t": array(digits("%H%M%S"), "i4", units="hhmmss")}, ["d", "t"]
    fields = {"year": "%Y", "month": "%m", "day": "%d", "hour": "%H"}
    return {k: array(digits(p), "i4") for k, p in fields.items()}, {k: k for k in fields}


FORMS = [
    "i4",
    "f8",
    "rounded",
    "packed",
    "impossible",
    "scan lines",
    "offset",
    "crossed",
    "digits",
    "fields",
]


@pytest.mark.parametrize("form", FORMS)
def test_spans_hold_every_window(tmp_path, monkeypatch, form):
    random, shape, seen = np.random.default_rng(FORMS.index(form)), (4, 3), 0
    for case in range(12):
        monkeypatch.setattr(spans, "BLOCK_VALUES", int(random.choice([2, 6, 100])))
        arrays, time = random_times(random, form, shape)
        arrays["lon"] = "y x", random.choice([-180, -20, 0, 179.999, 300], shape)
        arrays["lat"] = "y x", random.uniform(-80, 80, shape)
        arrays["v"] = "y x", random.random(shape), {"units": "K"}
        window = str(random.choice(["15 min", "1h", "1d", "12h solar", "1d solar"]))
        period = {"from": "2016-12-31T11:30", "until": "2017-01-01T12:00"} if case % 3 else None
        path = write(tmp_path / f"{case}_20170101.nc", arrays)
        bound = {"pattern": "%Y%m%d", "before": "4d", "after": "4d"}
        job = make_job(path, window=window, period=period, time=time, variables="v", dates=bound)
        slab, found = read(job), probed(job)
        assert found.units == slab.units
        for span in found.span, named_span(job, *list_granules(job)):
            assert ((span.first <= slab.window) & (slab.window <= span.last)).all()
        if not period and "solar" not in window:
            assert found.span == (slab.window.min(), slab.window.max())
        seen += len(slab.window)
    assert seen > 40


def test_a_time_for_each_level(tmp_path):
    arrays = {"lon": ("n", [0.0, 1.0]), "lat": ("n", [0.0, 1.0]), "t": ("n", [0, 3600], SINCE)}
    arrays["z"] = "n k", [[1.0, 5.0, 9.0], [0.0, 2.0, 5.0]]
    arrays["dt"] = "n k", [[0, 3600, 7200], [0, 3600, 7200]], {"units": "s"}
    keys = {"level": {"nearest": 5, "in": "z"}, "time": ["t", "dt[:, level]"], "window": "1h"}
    job = make_job(write(tmp_path / "a.nc", arrays), **keys)
    assert dates(read(job).window, "h") == ["2017-06-01T01", "2017-06-01T03"]
    assert probed(job).span == between("2017-06-01T00", "2017-06-01T03")
