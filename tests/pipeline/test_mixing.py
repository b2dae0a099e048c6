"""A result of an earlier release meets values that this one reads or computes otherwise."""

import os

import pytest

from coexdbscan import open_result
from coexdbscan.analysis.report import write_report
from coexdbscan.errors import JobError
from coexdbscan.pipeline.status import status, status_text
from tests.archives import ranked
from tests.store.test_formats import Stored, edit

CORRECTION = "longitudes that count westwards"


def relabel(path, old, new):
    """Change an attribute, leaving no sign that the earlier release stored another file."""
    times = path.stat()
    path.write_bytes(path.read_bytes().replace(old, new))
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))


def westward(tmp_path, client, number=2):
    """Two days that were stored as if they lay in the east, and a third that is new."""
    stored = Stored(tmp_path, number, client)
    stored.add_day(2)
    for path in (tmp_path / "in").iterdir():
        relabel(path, b"degrees_east", b"degrees_west")
    return stored


def western_days(result):
    rows = ranked(result)
    return (rows.groupby("window").lon.max() < 0).tolist()


@pytest.mark.parametrize("number", [1, 2])
def test_a_plain_run_stops_and_an_overwrite_corrects_all(tmp_path, client, number):
    stored = westward(tmp_path, client, number)
    for _ in range(2):
        with pytest.raises(JobError, match=f"corrects {CORRECTION}.*Add --overwrite"):
            stored.run()
        assert western_days(open_result(stored.output)) == [False, False]
    result = stored.run("min_samples: 3", "min_samples: 4", overwrite=True)
    assert western_days(result) == [True, True, True]
    assert result.summary.old_values == status(stored.output)["old_values"] == ""


def test_purged_granules_are_declared_for_as_long_as_they_keep_old_values(tmp_path, client):
    stored = westward(tmp_path, client)
    (tmp_path / "in/0.nc").rename(tmp_path / "tape.nc")
    warning = (
        f"({CORRECTION}) with those that release 0.2.0 or earlier stored for 1 granule, "
        "such as 0.nc"
    )
    assert warning in str(stored.run(overwrite=True).summary)

    stored.add_day(3)
    relabel(tmp_path / "in/3.nc", b"degrees_east", b"degrees_west")
    result = stored.run()
    assert western_days(result) == [False, True, True, True]
    write_report(result, tmp_path / "report.html")
    report = (tmp_path / "report.html").read_text()
    for text in str(result.summary), status_text(status(stored.output)), report:
        assert warning in text

    (tmp_path / "tape.nc").rename(tmp_path / "in/0.nc")
    result = stored.run(overwrite=True)
    assert all(western_days(result))
    assert "mixes" not in str(result.summary) + status_text(status(stored.output))


def test_an_unaffected_result_is_updated_in_silence(tmp_path, client):
    stored = Stored(tmp_path, 2, client)
    stored.add_day(2)
    (tmp_path / "in/0.nc").unlink()
    result = stored.run()
    assert result.windows.revision.tolist() == [1, 1, 1]
    assert result.summary.old_values == status(stored.output)["old_values"] == ""


def test_a_new_result_takes_corrected_values_every_night(tmp_path, client):
    stored = westward(tmp_path, client)
    output = ("result.zarr", "new.zarr")
    stored.run(*output, until="2020-01-02")
    result = stored.run(*output)
    assert (western_days(result), result.summary.old_values) == ([True] * 3, "")


@pytest.mark.parametrize("units", ["deg", "m/s"])
def test_a_local_mean_of_a_direction_is_not_added_to_older_windows(tmp_path, client, units):
    def as_released(attributes):
        for window in attributes["coexdbscan"]["windows"]:
            window["version"] = "0.1.0"

    stored = Stored(tmp_path, 2, client)
    stored.add_day(2)
    for path in (tmp_path / "in").iterdir():
        relabel(path, b"m/s", units.encode())
    job = (
        "output: result.zarr",
        "features: {smooth: {local: mean, of: speed, within: 50 km}}\noutput: new.zarr",
    )
    stored.run(*job, until="2020-01-03")
    edit(tmp_path / "new.zarr", as_released)
    if units == "deg":
        with pytest.raises(JobError, match=r"statistics of a direction.*2 windows.*--overwrite"):
            stored.run(*job)
        assert len(status(tmp_path / "new.zarr")["done"]) == 2
    assert len(stored.run(*job, overwrite=units == "deg").records) == 3
