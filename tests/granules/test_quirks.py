"""The table's corrections to hand-written jobs, a user's own entries, and doubtful times."""

import pickle

import h5py
import numpy as np
import pytest
import xarray as xr

from coexdbscan import run
from coexdbscan.analysis.advice.check import check
from coexdbscan.errors import GranuleError, JobError
from coexdbscan.granules.corrections import noting
from coexdbscan.granules.listing import list_granules
from coexdbscan.granules.products.table import with_quirks
from coexdbscan.granules.spans import probe
from coexdbscan.pipeline.methods.registry import load_job
from tests.granules.reading import dates, job_dict, make_job, read, write

ROW = ("n", [1.0, 2])
COVERAGE = {
    "time_coverage_start": "2018-10-25T05:37:00.0Z",
    "time_coverage_end": "2018-10-25T05:37:20.0Z",
}
GLM = {"title": "GLM L2 Lightning Detections: Events, Groups, and Flashes"}
TAI93 = 695_952_008.0  # 2015-01-21T00:00:00 in UTC, after 8 leap seconds
SINCE_1993 = {"units": "Seconds since 1993-1-1"}
OWN = """\
Our radiometer:
  attributes: {instrument: ^ours$}
  quirks: {arrays: "tb_*", divide_by: gain, fill: 0}
  confirmed_by: its guide
"""


def granule(folder, variables, **about):
    return write(folder / "a.nc", {"lon": ROW, "lat": ROW, **variables}, **about)


def lightning(folder, about, **attrs):
    """Events at 1 and 19 seconds past 05:37, if their times are read as unsigned."""
    stored = np.array([6 * 2500, 24 * 2500], "u2").view("i2")
    packing = {"scale_factor": 0.0004, "add_offset": -5.0, "units": "s since 2018-10-25 05:37"}
    return granule(folder, {"event_time_offset": ("n", stored, packing | attrs)}, **about)


def radiometer(folder, instrument="ours"):
    tb = "n", np.array([0, 2505], "i2"), {"gain": 10}
    return granule(folder, {"tb_19": tb}, instrument=instrument)


def test_shipped_quirks_are_ruled_out_by_attributes_alone():
    assert all(entry.attributes and entry.quirks for entry in with_quirks({}).values())


@pytest.mark.parametrize(("attrs", "differs"), [({}, True), ({"_Unsigned": "true"}, False)])
def test_a_quirk_applies_to_reading_and_to_probing(tmp_path, attrs, differs):
    job = make_job(lightning(tmp_path, GLM, **attrs), window="1s")
    with noting() as corrections:
        times = read(job).time
    assert dates(times) == ["2018-10-25T05:37:01", "2018-10-25T05:37:19"]
    assert list(probe(job, *list_granules(job)).span) == times.tolist()
    assert bool(corrections) == differs


def test_a_quirk_leaves_alone_the_arrays_that_do_not_fit_it(tmp_path):
    job = make_job(lightning(tmp_path, GLM, add_offset=0.0))
    assert dates(read(job).time) == ["2018-10-25T05:37:06", "2018-10-25T05:36:57"]


@pytest.mark.parametrize(
    "keys",
    [{}, {"leap_seconds": True}, {"offset": -8}, {"units": "seconds since 1992-12-31 23:59:52"}],
)
@pytest.mark.parametrize(
    ("name", "attrs"),
    [
        ("Scan_Start_Time", {"long_name": "TAI Time at Start of Scan"}),
        ("obs_time_tai93", {}),
        ("Geolocation Fields/Time", {}),
    ],
)
def test_leap_seconds_are_taken_off_once(tmp_path, name, attrs, keys):
    path = granule(tmp_path, {name: ("n", [TAI93, TAI93], attrs | SINCE_1993)})
    with h5py.File(path, "a") as file:
        file.create_group("HDFEOS/ADDITIONAL/FILE_ATTRIBUTES").attrs["TAI93At0zOfGranule"] = TAI93
    with noting() as corrections:
        times = read(make_job(path, time={"path": name, **keys})).time
    assert dates(times) == ["2015-01-21T00:00:00"] * 2
    assert bool(corrections) == (not keys)


@pytest.mark.parametrize("long_name", ["Detailed time", "Like TAI, but without leap seconds"])
def test_other_counts_since_1993_have_no_leap_seconds(tmp_path, long_name):
    time = "n", [TAI93, TAI93], {"long_name": long_name, **SINCE_1993}
    job = make_job(granule(tmp_path, {"Geolocation Fields/Time": time}), window="1d")
    assert dates(read(job).time) == ["2015-01-21T00:00:08"] * 2


def test_times_outside_the_stated_coverage_are_reported(tmp_path, client):
    job = make_job(lightning(tmp_path, COVERAGE), output=str(tmp_path / "out.zarr"))
    report = "1 of the times in a.nc lie outside the file's own time_coverage_start"
    assert report in str(check(job))
    summary = run(job, client=client).summary
    assert report in str(summary)
    assert summary.as_json()["outside_coverage"] == {"a.nc": 1}
    lightning(tmp_path, COVERAGE | GLM)
    assert "time_coverage" not in str(check(job))


def test_an_entry_of_ones_own_travels_with_the_job(tmp_path):
    (tmp_path / "ours.yaml").write_text(OWN)
    job = make_job(radiometer(tmp_path), variables=["tb_19"], products=tmp_path / "ours.yaml")
    (tmp_path / "ours.yaml").unlink()
    for copy in (pickle.loads(pickle.dumps(job)), load_job(job.document())):
        assert read(copy).values["tb_19"].tolist() == [250.5]
    radiometer(tmp_path, "theirs")
    with pytest.raises(GranuleError, match="tb_19 has gain = 10"):
        read(job)


def test_a_dataset_is_corrected_unless_xarray_has_decoded_its_times(tmp_path):
    right = ["2018-10-25T05:37:01", "2018-10-25T05:37:19"]
    path = lightning(tmp_path, GLM)
    stored = xr.load_dataset(path, decode_times=False)
    assert dates(read(make_job(stored, window="1s")).time) == right
    with pytest.raises(GranuleError, match="decode_times=False"):
        read(make_job(xr.load_dataset(path), window="1s"))
    lightning(tmp_path, GLM, _Unsigned="true")
    for opened in (xr.load_dataset, xr.open_dataset):
        with opened(path) as unsigned:
            assert dates(read(make_job(unsigned, window="1s")).time) == right


def test_a_dataset_is_known_by_a_variable_that_the_job_does_not_read(tmp_path):
    dataset = xr.load_dataset(granule(tmp_path, {"mark": ROW, "v": ROW}))
    entry = {"has": "mark", "quirks": {"arrays": "v", "fill": 1}, "confirmed_by": "its guide"}
    job = make_job(dataset, variables=["v"], products={"Ours": entry})
    assert read(job).values["v"].tolist() == [2]


def test_the_table_gives_positions_that_cannot_be_detected(tmp_path):
    location = "n two", [[10.0, 20], [11, 21]]
    arrays = {"event/location": location, "event/radiance": ROW, "event/TAI93_time": ROW}
    got = read(make_job(write(tmp_path / "a.nc", arrays), variables=["event/radiance"]))
    assert (got.lon.tolist(), got.lat.tolist()) == ([20, 21], [10, 11])
    del arrays["event/TAI93_time"]
    with pytest.raises(GranuleError, match="no variable is marked as longitude"):
        read(make_job(write(tmp_path / "b.nc", arrays), variables=["event/radiance"]))


def test_only_quirks_change_the_job():
    plain = make_job("a.nc").identity()
    assert make_job("a.nc", products={"Ours": {"variables": "tb"}}).identity() == plain
    assert make_job("a.nc", products={"Ours": {"quirks": []}}).identity() != plain


def test_a_shipped_quirk_can_be_turned_off(tmp_path):
    own = {"GOES GLM times of late 2018": {"quirks": []}}
    job = make_job(lightning(tmp_path, GLM), products=own)
    assert dates(read(job).time)[1] == "2018-10-25T05:36:52"


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"has": "x", "quirks": {"arrays": "x", "fill": 0}}, "name their source"),
        ({"confirmed_by": "a file", "quirks": {"arrays": "x"}}, "need `attributes` or `has`"),
        ({"attributes": {"title": "("}}, "not a regular expression"),
        ({"quality": {"path": "qc", "keep": "qc == 0"}}, "must use the name quality"),
    ],
)
def test_a_bad_entry_is_refused(entry, message):
    with pytest.raises(JobError, match=rf"input\.products\.Ours.*{message}"):
        load_job(job_dict("a.nc", products={"Ours": entry}))
