"""Rollbacks, retention, a variable that a job gains, and telling a dead run from a live one."""

import json
import shutil
import subprocess
import sys
import time

import netCDF4
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from coexdbscan import dry_run, open_result, rollback
from coexdbscan.cli import main
from coexdbscan.errors import JobError, LockedError
from coexdbscan.pipeline.status import problem, status, status_text
from coexdbscan.storage.disk import OnDisk
from coexdbscan.store.format import EarlierState
from coexdbscan.store.history import STATE_SECONDS, states_to_keep
from coexdbscan.store.integrity import verify
from coexdbscan.store.work import WorkPlace
from tests.archives import ranked
from tests.pipeline.growing import Archive, days_written
from tests.pipeline.rolling import Killed, killed_at, use_threads
from tests.store.test_formats import Stored


@pytest.fixture
def archive(tmp_path, monkeypatch):
    use_threads(monkeypatch)
    return Archive(tmp_path, None).filled()


def content(output):
    result = open_result(output)
    return ranked(result), result.clusters(), result.granules, result.windows


def assert_same(found, expected):
    for pair in zip(found, expected, strict=True):
        pd.testing.assert_frame_equal(*pair, check_exact=True)


def days(result):
    return [start.day - 1 for start in result.windows.index]


def size_of(folder):
    return OnDisk(folder).total_bytes()


# Rollback


def test_each_rollback_goes_one_state_back_and_each_redo_one_forward(archive):
    states = [content(archive.run().path)]
    archive.put("i", 3)
    states.append(content(archive.run().path))
    archive.run()  # which changes nothing, and so adds no state
    archive.path("h").unlink()
    states.append(content(archive.run(prune=True).path))
    assert [state["windows"] for state in status(archive.output)["states"]] == [4, 3]
    for expected in states[1::-1]:
        rollback(archive.output)
        assert_same(content(archive.output), expected)
    with pytest.raises(JobError, match="no earlier state"):
        rollback(archive.output)
    for expected in states[1:]:
        rollback(archive.output, redo=True)
        assert_same(content(archive.output), expected)
    with pytest.raises(JobError, match="no undone state"):
        rollback(archive.output, redo=True)


def test_an_overwrite_of_purged_granules_is_taken_back_weeks_later(archive, monkeypatch):
    before, job = content(archive.run().path), json.loads(json.dumps(archive.job))
    archive.path("b").unlink()
    archive.job["window"] = "2d"
    archive.run(overwrite=True, prune=True)
    later = time.time() + 29 * 86400
    monkeypatch.setattr(time, "time", lambda: later)
    archive.run()
    done = CliRunner().invoke(main, ["rollback", str(archive.output)])
    assert 'window: was "2d", is now "1d"' in done.output
    assert_same(content(archive.output), before)
    archive.job = job
    assert archive.run().summary.windows == []


def test_a_killed_run_is_taken_back_too(archive):
    before = content(archive.run().path)
    for day in range(3):
        archive.put(f"late{day}", day)
    for step in range(100):
        with pytest.raises(Killed), killed_at(step):
            archive.run()
        if status(archive.output)["states"]:
            break
    assert status(archive.output)["pending"]
    rollback(archive.output)
    assert_same(content(archive.output), before)
    archive.assert_fresh(archive.run())


def test_a_rollback_says_what_only_the_undone_state_has_and_shows_the_hole(archive):
    archive.run()
    archive.put("late", 2)
    rows = ranked(archive.run())
    archive.path("late").unlink()
    assert rollback(archive.output).gone == ["late.nc"]
    assert archive.run().windows.partial.tolist() == [False, False, True]
    rollback(archive.output, redo=True)
    pd.testing.assert_frame_equal(ranked(open_result(archive.output)), rows)


def test_a_delivery_that_a_feed_has_moved_past_is_named_and_leaves_a_hole(archive):
    archive.job["input"]["replaced"] = "extends"
    for day in range(3):
        archive.put("latest", day)
        if day < 2:
            archive.run()
    assert rollback(archive.output).gone == ["latest.nc@undone"]
    assert archive.run().windows.partial.tolist() == [False, True, False]


def test_a_redo_after_later_runs_shows_what_it_takes_out(archive):
    archive.run()
    archive.put("bad", 0)
    archive.run()
    archive.path("bad").unlink()
    rollback(archive.output)
    archive.put("later", 2)
    archive.run()
    archive.path("later").unlink()
    assert rollback(archive.output, redo=True).gone == ["later.nc"]
    assert open_result(archive.output).windows.partial.tolist() == [False, False, True]


def test_a_stopped_overwrite_is_not_mistaken_for_the_last_run(archive):
    archive.run()
    archive.put("i", 3)
    before = content(archive.run().path)
    archive.run(overwrite=True, until="2020-01-02")
    with pytest.raises(JobError, match=r"overwrite .* is unfinished"):
        rollback(archive.output)
    assert_same(content(archive.output), before)
    shutil.rmtree(status(archive.output)["draft"]["path"])
    assert rollback(archive.output).windows == (4, 3)


def test_a_state_that_had_lost_a_window_comes_back_without_it(archive):
    shutil.rmtree(archive.output / archive.run().records[2].group)
    archive.run()
    assert rollback(archive.output).damaged == ["2020-01-03T00:00:00"]
    with pytest.warns(UserWarning, match="incomplete"):
        assert len(ranked(open_result(archive.output))) == 600
    archive.assert_fresh(archive.run())


def test_a_rollback_needs_the_lock(archive):
    archive.run()
    archive.run(overwrite=True)
    with WorkPlace(OnDisk(archive.output)).writing(), pytest.raises(LockedError):
        rollback(archive.output)


@pytest.mark.parametrize("number", [1, 2])
def test_the_first_run_on_an_earlier_format_is_taken_back(tmp_path, client, number):
    stored = Stored(tmp_path, number, client)
    before = content(stored.output)
    stored.run(overwrite=True)
    rollback(stored.output)
    assert_same(content(stored.output), before)
    assert not verify(OnDisk(stored.output)).damage
    assert stored.run().summary.windows == []


def test_states_expire_and_their_room_is_freed(archive, monkeypatch):
    alone = size_of(archive.run().path)
    archive.run(overwrite=True)
    assert size_of(archive.output) > 1.8 * alone
    later = time.time() + STATE_SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: later)
    archive.run()
    assert status(archive.output)["states"] == []
    assert size_of(archive.output) < 1.1 * alone


def test_states_take_no_more_room_than_the_result_but_for_the_latest(archive, monkeypatch):
    monkeypatch.setattr("coexdbscan.store.history.READER_GRACE_SECONDS", 0)
    alone = size_of(archive.run().path)
    for _ in range(6):
        archive.put("h", 2)
        archive.run()
    states = status(archive.output)["states"]
    assert 1 < len(states) < 6
    assert sum(state["bytes"] for state in states) <= alone
    assert size_of(archive.output) < 2.1 * alone
    for _ in states:
        rollback(archive.output)
        assert not verify(OnDisk(archive.output)).damage


@pytest.mark.parametrize(
    ("sizes", "undone", "kept"),
    [([4, 4, 2], [], 3), ([5, 4, 2], [], 2), ([1, 1, 99], [], 1), ([1, 99, 99], [2], 2)],
)
def test_the_oldest_states_go_first(sizes, undone, kept):
    states = [EarlierState("", 0, size, "", 0, 0, k in undone) for k, size in enumerate(sizes)]
    assert states_to_keep(states, room=10, now=1) == states[-kept:]


@pytest.mark.parametrize("overwrite", [False, True])
def test_an_option_frees_the_states_at_once(archive, overwrite):
    alone = size_of(archive.run().path)
    archive.run(overwrite=True)
    archive.put("h", 2)
    assert "Would free 1 earlier state" in str(dry_run(archive.job, forget_history=True))
    result = archive.run(forget_history=True, overwrite=overwrite)
    assert "Freed 1 earlier state" in str(result.summary)
    archive.assert_fresh(result)
    assert status(archive.output)["states"] == []
    assert size_of(archive.output) < 1.1 * alone


# Retention


def test_old_windows_go_for_good_though_their_granules_remain(archive):
    before = ranked(archive.run())
    forecast = dry_run(archive.job, forget_before="1d")
    result = archive.run(forget_before="1d")
    old = (before.window == "2020-01-01").sum()
    assert forecast.removed == result.summary.removed == {"forgotten": old}
    assert (forecast.remove, days(result)) == (["2020-01-01T00:00:00"], [1, 2])
    assert (result.summary.windows, result.summary.granules_read) == ([], 0)
    assert "Forgot 1 window before 2020-01-02" in str(result.summary)
    assert problem(status(archive.output)) is None

    archive.put("late", 0, 1)
    assert days_written(archive.run()) == [1]
    archive.path("d").unlink()
    archive.job["clustering"]["eps"] = "400 km"
    result = archive.run(overwrite=True, forget_before="2019-01-01")
    assert (days(result), result.windows.partial.any()) == ([1, 2], False)
    with pytest.raises(JobError, match="must have windows"):
        archive.run({"window": None}, overwrite=True, prune=True)


def test_a_longer_window_brings_nothing_back(archive):
    archive.run(forget_before="2020-01-02")
    with pytest.raises(JobError, match=r"no 2d window starts .* --forget-before 2020-01-03"):
        archive.run({"window": "2d"}, overwrite=True)
    assert days(archive.run({"window": "2d"}, overwrite=True, forget_before="2020-01-03")) == [2]


def test_an_old_granule_that_goes_bad_leaves_no_hole(archive):
    archive.run(forget_before="2020-01-02")
    archive.path("b").write_text("cut short by a purge")
    assert list(archive.run(skip_unreadable=True).summary.skipped) == ["b.nc"]
    archive.path("b").unlink()
    assert archive.run().summary.complete


def test_retention_is_taken_back(archive):
    before = content(archive.run().path)
    archive.path("b").unlink()
    assert list(archive.run(forget_before="2020-01-03").granules.name) == ["d.nc", "f.nc", "h.nc"]
    rollback(archive.output)
    assert_same(content(archive.output), before)
    archive.put("late", 0)
    assert days_written(archive.run()) == [0]


def test_old_granules_that_left_do_not_stop_a_job_that_reads_otherwise(archive):
    archive.run()
    archive.path("b").unlink()
    result = archive.run({"window": "12h"}, overwrite=True, forget_before="2020-01-02")
    assert (days(result), result.windows.partial.any()) == ([1, 1, 2, 2], False)


@pytest.mark.parametrize(
    ("limit", "window", "cause"),
    [
        ("3 months", "1d", "expected a date, or an age"),
        ("90", "1d", "expected a date, or an age"),
        ("01/02/2020", "1d", "expected a date"),
        ("90d", None, "has no `window`"),
        ("2030-01-01", "1d", "would drop every window"),
    ],
)
def test_a_bad_limit_changes_nothing(archive, limit, window, cause):
    archive.job["window"] = window
    before = content(archive.run().path)
    with pytest.raises(JobError, match=cause):
        archive.run(forget_before=limit)
    assert_same(content(archive.output), before)


# A variable that the job gains


@pytest.mark.parametrize("purged", ["b", "copy"])
def test_an_optional_variable_is_missing_where_granules_were_purged(archive, purged):
    for name in "bdfh":
        with netCDF4.Dataset(archive.path(name), "a") as file:
            file.createVariable("id", "i8", file["a"].dimensions)[:] = 2**60 + np.arange(200)
    shutil.copy(archive.path("b"), archive.path("copy"))
    before = ranked(archive.run())
    for name in (purged, "h"):
        archive.path(name).rename(archive.folder / name)
    archive.job["input"]["variables"]["id"] = "id"
    with pytest.raises(JobError, match="left the input"):
        archive.run(overwrite=True)

    archive.job["input"]["variables"]["id"] = {"path": "id", "optional": True}
    result = archive.run(overwrite=True)
    rows = ranked(result)
    pd.testing.assert_frame_equal(rows[list(before)], before)
    names = result.granules.name[rows.granule].to_numpy()
    has_id = rows.id.to_numpy() == 2**60 + rows["index"].to_numpy()
    assert set(names[~has_id]) == {"h.nc", *(["b.nc"] if purged == "b" else [])}
    assert result.window("2020-01-03").observations.id.isnull().all()
    assert archive.run().summary.windows == []

    for name in (purged, "h"):
        (archive.folder / name).rename(archive.path(name))
    archive.assert_fresh(archive.run())


# Dead or alive


def test_status_tells_a_killed_run_from_a_live_one(archive):
    archive.run()
    hold = """
import sys
from coexdbscan.storage.disk import OnDisk
from coexdbscan.store.runs import recording
from coexdbscan.store.work import WorkPlace
work = WorkPlace(OnDisk(sys.argv[1]))
with work.writing(), recording(work, True):
    print(flush=True)
    input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", hold, archive.output], **pipes) as writer:
        writer.stdout.readline()
        live = status(archive.output)
        writer.kill()
    dead = status(archive.output)
    for report, is_alive, word in (live, True, "running"), (dead, False, "killed"):
        assert (report["writer_is_alive"], report["runs"][-1]["outcome"]) == (is_alive, word)
        assert f"({word})" in status_text(report)
        assert f"last run {word}" in problem(report)
