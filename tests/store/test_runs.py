"""The record of runs, and what `status` makes of it and of the input."""

import json
import shutil
import signal

import pytest
import xarray as xr
from click.testing import CliRunner

from coexdbscan import __version__, open_result, run
from coexdbscan.cli import main
from coexdbscan.cli.status import status as status_command
from coexdbscan.errors import JobError
from coexdbscan.execution.signals import Interruptions
from coexdbscan.pipeline.status import status
from coexdbscan.storage.disk import OnDisk
from coexdbscan.store import runs
from coexdbscan.store.commit import Store
from coexdbscan.store.groups import write_group
from coexdbscan.store.integrity import verify
from coexdbscan.store.manifest import read_manifest
from coexdbscan.store.runs import read_runs, recording
from coexdbscan.store.work import WorkPlace
from tests.archives import write_granule


def put(folder, day):
    time = [day * 86400] * 3
    write_granule(folder / "in" / f"{day}.nc", [0, 0.1, 0.2], [0] * 3, time=time, v=[1, 1, 0])


@pytest.fixture
def job(tmp_path):
    put(tmp_path, 0)
    put(tmp_path, 1)
    return {
        "input": {"granules": str(tmp_path / "in"), "variables": {"v": "v"}},
        "window": "1d",
        "clustering": {"eps": "50 km", "min_samples": 2, "where": "v > 0"},
        "output": str(tmp_path / "out.zarr"),
    }


@pytest.fixture
def output(job, client):
    """A result of two days, with no record of runs."""
    output = OnDisk(run(job, client, progress=False).path)
    (output / "runs").remove()
    return output


def end(output, outcome):
    with recording(WorkPlace(output), is_result=True) as recorder:
        recorder.finished(outcome, {"windows": 2})


def fail(output, error):
    with pytest.raises(type(error)) as caught, recording(WorkPlace(output), is_result=True):
        raise error
    assert caught.value is error


def ask(output, *options):
    done = CliRunner().invoke(status_command, [str(output), *options], catch_exceptions=False)
    return done.exit_code, done.output


def assert_alarm(output, reason, *options):
    code, text = ask(output, "--check", *options)
    assert (code, text.count("\n")) == (3, 1) and reason in text, text


def test_every_ending_is_recorded_and_readers_accept_it(output):
    with recording(WorkPlace(output), is_result=True):
        killed = (output / "runs" / "zarr.json").get()
    (output / "runs" / "zarr.json").put(killed)
    assert_alarm(output, "last run killed")
    end(output, "incomplete")
    assert_alarm(output, "last run incomplete")
    fail(output, KeyboardInterrupt())
    with pytest.raises(SystemExit), recording(WorkPlace(output), is_result=True), Interruptions():
        signal.raise_signal(signal.SIGTERM)
    assert_alarm(output, "SIGTERM")
    fail(output, JobError("two\nlines"))
    assert_alarm(output, "two lines")
    fail(output, ValueError("https://me:secret@host/a?token=secret"))
    end(output, "partial")
    end(output, "complete")

    report = json.loads(ask(output, "--json")[1])
    assert [(each["outcome"], each["exit_code"], each["error"]) for each in report["runs"]] == [
        ("killed", None, None),
        ("incomplete", 3, None),
        ("interrupted", 130, "SIGINT"),
        ("interrupted", 143, "SIGTERM"),
        ("failed", 2, "two\nlines"),
        ("failed", 1, "ValueError: https://host/a"),
        ("partial", 0, None),
        ("complete", 0, None),
    ]
    last = report["runs"][-1]
    assert (last["summary"], last["version"]) == ({"windows": 2}, __version__)
    assert report["last_complete"] == last["ended"]
    text = ask(output)[1]
    assert "last run  complete" in text and "6 observations (2 set aside)" in text
    assert ask(output, "--check") == (0, "")
    assert not verify(output).damage
    with xr.open_datatree(output.path, engine="zarr", consolidated=False) as tree:
        assert tree["runs"].attrs["runs"] == report["runs"]


@pytest.mark.parametrize("folder_exists", [False, True])
def test_a_first_run_is_on_record_from_its_first_commit(
    job, client, tmp_path, monkeypatch, folder_exists
):
    output, killed = OnDisk(tmp_path / "out.zarr"), OnDisk(tmp_path / "killed.zarr")
    commit = Store.commit

    def commit_and_copy(self, *given):
        commit(self, *given)
        if not killed.exists():
            shutil.copytree(output.path, killed.path)  # as a kill would leave it

    if folder_exists:
        output.make_folder()
    monkeypatch.setattr(Store, "commit", commit_and_copy)
    run(job, client, progress=False)
    assert [each.outcome for each in read_runs(output)] == ["complete"]
    assert_alarm(killed, "last run killed")
    (killed / "runs" / ".zarr.json.01234567.part").put(b"half written")
    run(job | {"output": str(killed)}, client, progress=False)
    assert (killed / "runs").names() == ["zarr.json"]
    assert [each.outcome for each in read_runs(killed)] == ["killed", "complete"]


def test_the_last_complete_run_outlasts_many_failures(output, monkeypatch):
    monkeypatch.setattr(runs, "_MOST_RUNS", 3)
    end(output, "complete")
    for number in range(5):
        fail(output, JobError(str(number)))
    assert [each.error for each in read_runs(output)] == [None, "3", "4"]


def test_only_a_result_gets_a_record_and_trouble_with_it_stops_nothing(output, tmp_path):
    new, foreign = OnDisk(tmp_path / "new"), OnDisk(tmp_path / "foreign")
    write_group(foreign, {})
    for folder in (new, foreign):
        with pytest.raises(JobError), recording(WorkPlace(folder), is_result=False):
            raise JobError("no")
    assert not new.exists() and foreign.names() == ["zarr.json"]
    with recording(WorkPlace(new), is_result=False) as recorder:
        shutil.copytree(output.path, new.path)
        recorder.created(new)
        recorder.finished("complete", {})
    assert [each.outcome for each in read_runs(new)] == ["complete"]

    file = new / "runs" / "zarr.json"
    file.put(file.get().replace(b"complete", b"compIete"))
    assert status(new.path)["runs"] == [] and len(open_result(new.path).records) == 2
    end(new, "partial")
    assert [each.outcome for each in read_runs(new)] == ["partial"]

    theirs = b'{"zarr_format": 3, "node_type": "group", "attributes": {"mine": 1}}'
    file.put(theirs)
    end(new, "complete")
    assert file.get() == theirs
    (output / "runs").put(b"in the way")
    fail(output, JobError("the run's own"))


def test_the_check_passes_only_if_the_input_is_known_and_done(output, tmp_path):
    (tmp_path / "in" / "0.nc").unlink()
    assert ask(output, "--check") == (0, "")
    (tmp_path / "in").rename(tmp_path / "unmounted")
    assert_alarm(output, "cannot be listed")
    (tmp_path / "in").mkdir()
    assert_alarm(output, "cannot be listed")
    assert status(output.path)["state"] == "unknown"
    put(tmp_path, 2)
    assert_alarm(output, "1 granule new or replaced, such as 2.nc")
    shutil.rmtree(next(output.path.glob("20200102*")))
    assert_alarm(output, "1 window pending")
    (tmp_path / "first.zarr.work").mkdir()
    assert_alarm(tmp_path / "first.zarr", "no window is committed")


def test_max_age_counts_from_the_last_complete_run(output, monkeypatch):
    assert ask(output, "--max-age", "1d") == (0, "")
    manifest = read_manifest(output)
    manifest.updated = "2020-01-01T00:00:00Z"
    (output / "zarr.json").put(manifest.encode())
    assert_alarm(output, "since 2020-01-01", "--max-age", "1d")
    with monkeypatch.context() as patch:
        patch.setattr(runs, "now", lambda: "2021-01-01T00:00:00Z")
        end(output, "complete")
    end(output, "partial")
    assert ask(output, "--check") == (0, "")
    assert_alarm(output, "since 2021-01-01", "--max-age", "1d")
    end(output, "complete")
    assert ask(output, "--max-age", "1d") == (0, "")
    with pytest.raises(JobError, match="--max-age: 'soon' is not a duration"):
        ask(output, "--max-age", "soon")


@pytest.mark.parametrize(
    ("error", "outcome", "code", "said"),
    [
        (KeyboardInterrupt(), "interrupted", 130, "SIGINT"),
        (SystemExit(143), "interrupted", 143, "SIGTERM"),
        (OSError("disk full"), "failed", 1, "OSError: disk full"),
    ],
)
def test_json_says_how_any_run_stopped(monkeypatch, error, outcome, code, said):
    def stop(job, **choices):
        raise error

    monkeypatch.setattr("coexdbscan.api.run.run", stop)
    done = CliRunner().invoke(main, ["run", "job.yaml", "--json"])
    assert done.exit_code == code
    assert json.loads(done.stdout) == {"outcome": outcome, "exit_code": code, "error": said}
