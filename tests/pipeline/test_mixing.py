"""A result of an earlier release meets values that this one reads or computes otherwise."""

import os

import numpy as np
import pytest

from coexdbscan import open_result
from coexdbscan.analysis.report import write_report
from coexdbscan.errors import JobError
from coexdbscan.pipeline.status import status, status_text
from coexdbscan.store.commit import Gaps
from tests.archives import ranked
from tests.granules.reading import write
from tests.pipeline.rolling import open_store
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


@pytest.mark.parametrize(
    ("feature", "units", "correction"),
    [
        ("{local: mean, of: speed, within: 50 km}", "deg", "statistics of a direction"),
        ("{local: mean, of: speed, within: 50 km}", "m/s", None),
        ("{local: gradient, of: speed, within: 50 km}", "m/s", "gradients"),
        ("speed + 180", "deg", "derived direction"),
    ],
)
def test_a_corrected_feature_is_not_added_to_older_windows(
    tmp_path, client, feature, units, correction
):
    def as_released(attributes):
        for window in attributes["coexdbscan"]["windows"]:
            window["version"] = "0.1.0"

    stored = Stored(tmp_path, 2, client)
    stored.add_day(2)
    for path in (tmp_path / "in").iterdir():
        relabel(path, b"m/s", units.encode())
    job = "output: result.zarr", f"features: {{derived: {feature}}}\noutput: new.zarr"
    stored.run(*job, until="2020-01-03")
    edit(tmp_path / "new.zarr", as_released)
    if correction:
        with pytest.raises(JobError, match=rf"{correction}.*2 windows.*--overwrite"):
            stored.run(*job)
        assert len(status(tmp_path / "new.zarr")["done"]) == 2
    assert len(stored.run(*job, overwrite=bool(correction)).records) == 3


def daily_means(path, day, value, has_bounds=True):
    """A day's mean that is stamped at its start, which release 0.2.0 took for an instant."""
    units = {"units": "days since 2020-01-01"}
    variables = {
        "time": ("time", [float(day)], units | ({"bounds": "bounds"} if has_bounds else {})),
        "bounds": ("time two", [[day, day + 1.0]], units),
        "lat": ("lat", [-10.0, 10]),
        "lon": ("lon", [0.0, 100]),
        "wind": ("time lat lon", np.full((1, 2, 2), value)),
    }
    write(path, variables)


def mark_as_released(made):
    with open_store(made.job, made.path) as (store, state):
        for record in list(state.catalog.records.values()):
            state.catalog.put(record._replace(read_by="", corrections=()))
        store.commit(Gaps([], {}, {}))


def test_an_old_sample_that_no_file_can_correct_is_declared(tmp_path, client):
    """The first mean is stamped at 06:00 and centred on 18:00, after the first observations."""
    stored, winds = Stored(tmp_path, 2, client), tmp_path / "winds"
    winds.mkdir()
    for day in range(4):
        daily_means(winds / f"{day}.nc", day + 0.25, 1.0, has_bounds=False)
    job = "output: result.zarr", "features: {wind: {sample: winds, path: wind}}\noutput: new.zarr"
    mark_as_released(stored.run(*job))
    for day in range(4):
        daily_means(winds / f"{day}.nc", day + 0.25, 2.0)
    assert "for 1 granule, such as 0.nc" in stored.run(*job, overwrite=True).summary.old_values

    daily_means(winds / "before.nc", -0.75, 2.0)
    result = stored.run(*job, overwrite=True)
    assert not result.summary.old_values and (result.observations["wind"] == 2).all()


def test_samples_are_guarded_too(tmp_path, client):
    stored, winds = Stored(tmp_path, 2, client), tmp_path / "winds"
    winds.mkdir()
    for day in range(4):
        daily_means(winds / f"{day}.nc", day, 1.0)
    job = "output: result.zarr", "features: {wind: {sample: winds, path: wind}}\noutput: new.zarr"
    mark_as_released(stored.run(*job))

    # The stored rows of a purged granule are sampled anew, with no granule read.
    (tmp_path / "in/1.nc").unlink()
    daily_means(winds / "1.nc", 1, 2.0)
    with pytest.raises(JobError, match=r"time bounds.*values of 1\.nc"):
        stored.run(*job)

    # A granule that is read again keeps its old samples, if their files are purged.
    (winds / "0.nc").unlink()
    assert "for 2 granules, such as 0.nc" in stored.run(*job, overwrite=True).summary.old_values
