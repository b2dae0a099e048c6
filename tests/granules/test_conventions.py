"""Granules and jobs that could be misread: each gives the right values, or advice that works."""

import re

import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner
from ruamel.yaml import YAML

from coexdbscan.analysis.advice.check import check
from coexdbscan.analysis.advice.starter import write_job
from coexdbscan.cli import main
from coexdbscan.errors import GranuleError, JobError
from coexdbscan.pipeline.methods.registry import load_job
from tests.granules.reading import dates, make_job, read, soundings, write
from tests.granules.test_layouts import plain_hdf5

i2, f4 = np.int16, np.float32


def quoted(message):
    """What a message offers to paste."""
    return [YAML(typ="safe").load(text) for text in re.findall(r"`([^`]*: [^`]*)`", str(message))]


def advice(path, match, **keys):
    with pytest.raises(GranuleError, match=match) as refusal:
        read(make_job(path, **keys))
    return quoted(refusal.value)


def from_init(path):
    write_job(path, path.with_suffix(".yaml"))
    return read(load_job(path.with_suffix(".yaml")))


@pytest.mark.parametrize(
    ("dims", "shape", "path"),
    [("y x p", (2, 3, 3), "v[:, 1]"), ("y p", (2, 3), "v"), ("p", (3,), "v")],
)
def test_axes_with_different_names_are_not_matched_by_length(tmp_path, dims, shape, path):
    zeros = ("y x", np.zeros((2, 3)))
    file = write(tmp_path / "a.nc", {"lon": zeros, "lat": zeros, "v": (dims, np.ones(shape))})
    job = make_job(file, variables=[path])
    for _ in range(2):
        with pytest.raises(GranuleError, match=r"different axes .*`dims`"):
            read(job)
    for spec in advice(file, "dims", variables=[path]):
        assert len(read(make_job(file, variables={"v": spec})).index) == 6


def test_made_up_axis_names_match_by_length(tmp_path):
    variables = {"lon": ("n", [1.0, 2]), "lat": ("n", [1.0, 2]), "v": ("fakeDim3", [1.0, 2])}
    assert len(read(make_job(write(tmp_path / "a.nc", variables), variables=["v"])).index) == 2


@pytest.mark.parametrize("fill", ["MissingValue", "fillvalue", "CodeMissingValue"])
def test_other_spellings_of_attributes(tmp_path, fill):
    attrs = {"ScaleFactor": 0.001, "Offset": 0.0, fill: "-99", "Units": "DU"}
    path = soundings(
        tmp_path / "a.nc", x=(i2([500, -99, 4]), attrs), y=([0, 0, 4], {"valid_range": "0...3"})
    )
    got = read(make_job(path, variables=["x", "y"]))
    assert (got.values["x"].tolist(), got.units["x"]) == ([0.5], "DU")


@pytest.mark.parametrize(
    ("attrs", "about"),
    [
        ({"scale_factor": 0.01, "add_offset": -15000.0}, {"HDFEOSVersion": "HDFEOS_V2.19"}),
        ({"ScaleFactor": 0.01, "Offset": -15000.0}, {}),
    ],
)
def test_a_doubtful_offset_is_refused_with_both_readings(tmp_path, attrs, about):
    variables = {"lon": ("n", [0.0]), "lat": ("n", [0.0]), "t": ("n", i2([10000]), attrs)}
    path = write(tmp_path / "a.nc", variables, **about)
    assert "may not follow CF" in write_job(path, tmp_path / "job.yaml")[0]
    specs = advice(path, "may not follow CF", variables=["t"])
    assert [read(make_job(path, variables={"t": s})).values["t"][0] for s in specs] == [250, -14900]


@pytest.mark.parametrize(("unit", "wrong"), [(1, 50_000), (100, 500)])
def test_a_level_in_other_units_is_refused(tmp_path, unit, wrong):
    variables = {
        "lon": ("n", [0.0]),
        "lat": ("n", [0.0]),
        "p": ("p", unit * np.array([850.0, 500, 200]), {"units": "u"}),
        "t": ("n p", [[1.0, 2, 3]]),
    }
    path, names = write(tmp_path / "a.nc", variables), ["t[:, level]"]
    advice(path, "far outside .* u.*`within`", variables=names, level={"nearest": wrong, "in": "p"})
    report = check(make_job(path, variables=names, level={"nearest": 1000 * unit, "in": "p"}))
    assert f"in u, chosen from {850 * unit} to {850 * unit}" in str(report)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"where": "lon > 100 and lon < 260"}, "region"),
        ({"where": "350 > lon > 10"}, "region"),
        ({"where": "time > 2020-10-10"}, "period"),
        ({"where": "time > '2020-01-01'"}, "period"),
        ({"where": "time > 20200101"}, "period"),
        ({"where": "ln(lat) > 0"}, "Did you mean log"),
        (
            {"window": "1d", "period": {"from": "2020-01-01T06", "until": "2020-01-02"}},
            "no 1d window",
        ),
    ],
)
def test_jobs_that_cannot_mean_what_they_say(keys, message):
    with pytest.raises(JobError, match=message):
        make_job("a.nc", **keys)


def test_a_projected_grid_is_refused(tmp_path):
    variables = {
        name: (name, [0.0, 0.1], {"units": "rad", "standard_name": f"projection_{name}_coordinate"})
        for name in "xy"
    } | {name: ("", 0.0, {"standard_name": name}) for name in ("longitude", "latitude")}
    path = write(tmp_path / "a.nc", variables | {"v": ("y x", np.eye(2))})
    advice(path, "projected grid", variables=["v"], lon="x", lat="y")
    assert "projected grid" in write_job(path, tmp_path / "job.yaml")[0]


@pytest.mark.parametrize(
    ("axis", "variable"),
    [
        ({"standard_name": "grid_longitude"}, {}),
        ({"standard_name": "grid_longitude"}, {"coordinates": "lon lat"}),
        ({"long_name": "longitude in rotated pole grid"}, {}),
        ({}, {"grid_mapping": "pole"}),
    ],
)
def test_a_rotated_pole_is_refused_whatever_its_axes_are_called(tmp_path, axis, variable):
    variables = {
        "lon": ("lon", [1.0, 2], axis),
        "lat": ("lat", [3.0, 4]),
        "pole": ("", 0, {"grid_mapping_name": "rotated_latitude_longitude"}),
        "v": ("lat lon", np.eye(2), variable),
    }
    path = write(tmp_path / "a.nc", variables)
    for granule in (path, xr.load_dataset(path), xr.load_dataset(path, decode_coords="all")):
        advice(granule, "projected grid", variables=["v"])


def test_a_rotated_grid_is_read_by_its_true_positions(tmp_path):
    variables = {
        "lon": ("lon", [1.0, 2], {"standard_name": "grid_longitude"}),
        "lat": ("lat", [3.0], {"standard_name": "grid_latitude"}),
        "x": ("lat lon", [[11.0, 12]], {"units": "degrees_east"}),
        "y": ("lat lon", [[53.0, 54]], {"units": "degrees_north"}),
        "v": ("lat lon", [[0.0, 1]]),
    }
    got = read(make_job(write(tmp_path / "a.nc", variables), variables=["v"]))
    assert (got.lon.tolist(), got.lat.tolist()) == ([11, 12], [53, 54])


def test_longitudes_may_count_on_past_360(tmp_path):
    path = soundings(tmp_path / "a.nc", lon=[359, 373.5, -373.5])
    assert read(make_job(path)).lon.tolist() == [-1, 13.5, -13.5]
    advice(soundings(tmp_path / "b.nc", lon=[1, 4000]), "in degrees")


def test_one_value_is_not_repeated_for_three_positions(tmp_path):
    three = np.arange(12.0).reshape(4, 3)
    path = plain_hdf5(tmp_path / "a.h5", lon=three, lat=three, aod=np.ones((4, 1)))
    lon, lat = advice(path, "would be repeated", variables=["aod"])
    keys = lon | lat
    assert read(make_job(path, variables=["aod"], **keys)).lon.tolist() == [1, 4, 7, 10]
    assert from_init(path).lon.tolist() == [1, 4, 7, 10]


def test_a_calendar_can_be_overridden(tmp_path):
    attrs = {"units": "days since 1980-01-06", "calendar": "julian"}
    path = soundings(tmp_path / "a.nc", time=([1, 1], attrs))
    for granule in (path, xr.load_dataset(path)):
        [keys] = advice(granule, "calendar julian", time="time")
        assert dates(read(make_job(granule, **keys)).time, "D") == ["1980-01-07"] * 2


@pytest.mark.parametrize(
    "date", [{"Month": [6, 2], "DayOfMonth": [15, 30]}, {"DayOfYear": [167, -9]}]
)
def test_time_from_calendar_fields(tmp_path, date):
    fields = date | {"Year": [2020] * 2, "Hour": [11] * 2, "Minute": [6] * 2, "Second": [40] * 2}
    path = soundings(tmp_path / "a.nc", **{name: i2(values) for name, values in fields.items()})
    [keys] = advice(path, "separate variables", window="1d")
    got = read(make_job(path, window="1d", **keys))
    assert (dates(got.time), got.dropped) == (["2020-06-15T11:06:40"], {"missing time": 1})
    advice(path, "month and day", time={"year": "Year", "hour": "Hour"})


def test_unreadable_times_are_missing_unless_all_are(tmp_path):
    path = soundings(
        tmp_path / "a.nc", some=["N/A", "2020-04-12T21:46Z"], none=["N/A"] * 2, day=[150615] * 2
    )
    assert read(make_job(path, time="some", window="1d")).dropped == {"missing time": 1}
    advice(path, "'N/A'", time="none")
    advice(path, "such as 150615", time={"path": "day", "units": "YYYYMMDD"})
    [blank] = advice(path, "seconds since <fill in>", time="day")
    for time, key in ((blank, "time"), (["none", blank], "time.1")):
        with pytest.raises(JobError, match=f"replace <fill in> in input.{key}.units$"):
            make_job(path, time=time)


def test_the_nearest_group_has_the_positions(tmp_path):
    arrays = {
        f"{swath}/{name}": [value, value]
        for swath, value in (("A", 1.0), ("B", 2.0))
        for name in ("Geo/Longitude", "Geo/Latitude", "Data/v")
    }
    got = read(make_job(plain_hdf5(tmp_path / "a.h5", **arrays), variables=["B/Data/v"]))
    assert (got.lon[0], got.lat[0]) == (2, 2)


def test_init_says_which_positions_it_guessed(tmp_path):
    arrays = {f"{group}/{name}": [1.0, 2] for group in "AB" for name in ("lon", "lat")}
    doubt, *_ = write_job(plain_hdf5(tmp_path / "a.h5", v=[1, 2], **arrays), tmp_path / "job.yaml")
    assert "A/lon, B/lon" in doubt
    assert load_job(tmp_path / "job.yaml").input.lat.path == "A/lat"


def test_init_prefers_a_column_of_the_subject_to_an_ancillary_variable(tmp_path):
    row = ("n", [1.0, 2, 3])
    variables = {"lon": row, "lat": row, "geoid": row, "ozone": ("n two", [[5, 0]] * 3)}
    assert from_init(write(tmp_path / "a.nc", variables)).values["ozone"].tolist() == [5] * 3


def test_check_fails_when_nothing_is_kept_and_shows_what_where_saw(tmp_path):
    soundings(tmp_path / "a.nc", q=[1, 3])
    (tmp_path / "job.yaml").write_text(
        "input: {granules: a.nc, variables: [q], where: q > 5}\n"
        "clustering: {eps: 1 km, min_samples: 2}\noutput: out.zarr"
    )
    outcome = CliRunner().invoke(main, ["check", str(tmp_path / "job.yaml")])
    assert outcome.exit_code == 2
    assert "from 1 to 3 before `where`" in outcome.output
