"""Times as text, as digits, and as counts that include leap seconds."""

import numpy as np
import pytest

from coexdbscan.errors import CoExDBSCANError, JobError
from tests.granules.reading import dates, make_job, read, soundings, write

ROW = ("n", [0.0, 1])


def times(path, time, unit="s"):
    return dates(read(make_job(path, window="1d", time=time)).time, unit)


@pytest.mark.parametrize(
    ("values", "form"),
    [
        (["01/02/2005 03:04", "N/A"], "%d/%m/%Y %H:%M"),
        (["1 Feb 05 4:04 +0100", ""], "%d %b %y %H:%M %z"),
        ([502010304, -9], "%y%m%d%H%M"),
    ],
)
def test_a_format_reads_text_and_whole_numbers(tmp_path, values, form):
    path = soundings(tmp_path / "a.nc", t=values)
    assert times(path, {"path": "t", "format": form}) == ["2005-02-01T03:04:00"]


@pytest.mark.parametrize("file_format", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_characters_are_joined(tmp_path, file_format):
    letters = np.array(["2005-02-01T03:04", "2005-02-02"], "S20").view("S1").reshape(2, 20)
    path = write(tmp_path / "a.nc", {"lon": ROW, "lat": ROW, "t": ("n c", letters)}, file_format)
    assert times(path, "t") == ["2005-02-01T03:04:00", "2005-02-02T00:00:00"]


@pytest.mark.parametrize("clock", [[5, 130, 1275], ["0005", "130", "1275"]])
def test_hhmm_is_added_to_a_formatted_attribute(tmp_path, clock):
    row = ("n", [0.0, 1, 2])
    path = write(tmp_path / "a.nc", {"lon": row, "lat": row, "t": ("n", clock)}, day="2005.032")
    time = [{"attribute": "day", "format": "%Y.%j"}, {"path": "t", "units": "hhmm"}]
    assert times(path, time) == ["2005-02-01T00:05:00", "2005-02-01T01:30:00"]


@pytest.mark.parametrize(
    ("clock", "units"), [((34, 2305), "hhmm"), ((3400, 230500), "hhmmss"), ((2040, 83100), None)]
)
def test_the_line_for_a_table_s_time_of_day_works(tmp_path, clock, units):
    path = tmp_path / "a.csv"
    path.write_text("lon,lat,obs_date,obs_time\n" + "".join(f"1,2,2023-11-09,{c}\n" for c in clock))
    time = ["obs_date", {"path": "obs_time", "units": units or "seconds"}]
    assert times(path, time) == ["2023-11-09T00:34:00", "2023-11-09T23:05:00"]
    if units:
        with pytest.raises(CoExDBSCANError, match=f"{{path: obs_time, units: {units}}}"):
            times(path, None)


@pytest.mark.parametrize(
    ("epoch", "new_year"),
    [("1993-01-01", 757_382_410), ("1980-01-06", 1_167_264_018), ("1958-01-01", 1_861_920_037)],
)
def test_leap_seconds_are_taken_out(tmp_path, epoch, new_year):
    """`new_year` is the count at the start of 2017, just after a leap second."""
    path = soundings(tmp_path / "a.nc", t=new_year + np.array([-2, -0.5, 0, np.nan]))
    time = {"path": "t", "units": f"seconds since {epoch}", "leap_seconds": True}
    assert times(path, time, "ms") == [
        "2016-12-31T23:59:59.000",
        "2016-12-31T23:59:59.999",
        "2017-01-01T00:00:00.000",
    ]


@pytest.mark.parametrize("form", ["%d/%m", "%Y-%Q", "%Y%Y", "noon", "%Y %d"])
def test_a_bad_format_is_refused(form):
    with pytest.raises(JobError, match=r"input\.time.*format"):
        make_job("a.nc", time={"path": "t", "format": form})


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"format": "%Y%j"}, "no value fits %Y%j, such as '1 Feb 2005'"),
        ({"leap_seconds": True}, "leap_seconds is for a count from an epoch"),
        ({"of_day": True}, "of_day is for one part, which must be a time of day"),
    ],
)
def test_keys_that_do_not_fit_the_values_are_named(tmp_path, keys, message):
    with pytest.raises(CoExDBSCANError, match=message):
        times(soundings(tmp_path / "a.nc", t=["1 Feb 2005"]), {"path": "t", **keys})
