"""Reprocessing: a rerun does only what is needed, and never loses what is there."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from coexdbscan import CoExDBSCANError, open_result
from coexdbscan.errors import GranuleError, JobError, LockedError
from coexdbscan.granules.listing import list_granules
from coexdbscan.granules.reader import read_granule
from coexdbscan.pipeline import session
from coexdbscan.pipeline.methods.registry import load_job
from coexdbscan.pipeline.sources import granules as batches
from coexdbscan.pipeline.sources.assembly import Assembler
from coexdbscan.pipeline.status import status
from coexdbscan.storage.disk import OnDisk
from coexdbscan.store import history
from coexdbscan.store.commit import Store
from coexdbscan.store.work import WorkPlace
from tests.archives import command, ranked, write_granule
from tests.pipeline.growing import Archive, days_written

pytestmark = pytest.mark.slow


@pytest.fixture
def archive(tmp_path, client):
    return Archive(tmp_path, client).filled()


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


@pytest.mark.parametrize("seed", range(3))
def test_an_incremental_result_equals_a_fresh_one(tmp_path, client, seed):
    archive, rng = Archive(tmp_path, client), np.random.default_rng(seed)
    days, before = {"always": {5}}, {}
    archive.put("always", 5)
    for step in range(8):
        touched = set() if step else {5}
        for name in rng.choice(list("abcdefg"), rng.integers(1, 4), replace=False):
            touched |= (old := days.pop(name, set()))
            if old and rng.random() < 0.5:
                archive.path(name).unlink()
            else:
                days[name] = set(rng.integers(0, 5, 2).tolist())
                archive.put(name, *days[name])
                touched |= days[name]
        result = archive.run(prune=True)
        archive.assert_fresh(result, f"fresh{step}")
        assert days_written(result) == sorted(touched & set().union(*days.values()))
        after = {r.start: contents(result.path / r.group) for r in result.records}
        rewritten = {window.start for window in result.summary.windows}
        assert all(after[start] == before[start] for start in after.keys() - rewritten)
        assert not (tmp_path / "out.zarr.work").exists()
        before = after


def test_a_late_granule_reads_only_its_window(archive):
    archive.run()
    archive.put("a", 2)
    result = archive.run()
    assert (days_written(result), result.summary.granules_read) == ([2], 2)
    assert result.windows.revision.tolist() == [1, 1, 2]


def test_with_nothing_new_no_cluster_starts_and_only_the_run_is_recorded(archive, monkeypatch):
    archive.run()
    before = contents(archive.output)
    monkeypatch.setattr(session, "connect", None)  # only workers open granules
    assert archive.run().summary.granules_read == 0
    after, record = contents(archive.output), archive.output / "runs" / "zarr.json"
    assert after.pop(record) != before.pop(record)
    assert after == before


def test_vanished_input_is_kept_until_pruned(archive):
    archive.run()
    archive.put("c", 0)
    whole = archive.run({"output": str(archive.folder / "whole")})
    archive.path("c").rename(archive.folder / "c.nc")
    archive.path("b").unlink()
    archive.path("h").unlink()
    assert archive.run().summary.complete
    (archive.folder / "c.nc").rename(archive.path("c"))  # its window needs b
    result = archive.run()
    assert (days_written(result), result.summary.restored) == ([0], {"b.nc"})
    assert (result.summary.held, result.summary.vanished) == ({}, ["b.nc", "h.nc"])
    pd.testing.assert_frame_equal(ranked(result), ranked(whole), check_exact=True)
    assert status(archive.output)["state"] == "complete"
    with pytest.raises(JobError, match="--forget"):
        archive.run({"window": "2d"}, overwrite=True)
    archive.assert_fresh(archive.run(prune=True))


def test_a_granule_that_left_between_its_windows_holds_the_one_that_lacks_it(archive):
    archive.run(until="2020-01-02")
    archive.path("d").unlink()
    held = archive.run()
    [(window, cause)] = held.summary.held.items()
    assert "2020-01-02" in window and "d.nc, which has left the input" in cause
    assert days_written(held) == [2]
    with pytest.warns(UserWarning, match="incomplete"):
        open_result(archive.output)
    assert status(archive.output)["pending"] == ["2020-01-02T00:00:00"]
    archive.assert_fresh(archive.run(prune=True))


def test_pruning_everything_is_refused(archive):
    before = ranked(archive.run())
    for name in "bdfh":
        archive.path(name).unlink()
    with pytest.raises(JobError, match="match"):
        archive.run(prune=True)
    pd.testing.assert_frame_equal(ranked(open_result(archive.output)), before)


def test_a_changed_job_needs_overwrite(archive):
    old = archive.run()
    change = {"clustering": archive.job["clustering"] | {"min_samples": 9}}
    with pytest.raises(JobError, match=r"clustering\.min_samples: was 4, is now 9"):
        archive.run(change)
    before = ranked(old)
    archive.assert_fresh(archive.run(change, overwrite=True), changes=change)
    pd.testing.assert_frame_equal(ranked(old), before)  # a reader from before can finish


def test_a_failed_overwrite_leaves_the_old_result_and_resumes(archive, monkeypatch):
    before = ranked(archive.run())
    change = {"tiles": {"max_points": 1000}}
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Store, "finish", lambda *_: 1 / 0)
        archive.run(change, overwrite=True)
    pd.testing.assert_frame_equal(ranked(open_result(archive.output)), before)
    result = archive.run(change, overwrite=True)
    assert result.summary.granules_read == 0
    archive.assert_fresh(result, changes=change)


def test_replaced_groups_are_deleted_once_readers_have_had_time(archive, monkeypatch):
    old = archive.run()
    archive.put("h", 2)
    new = archive.run()
    assert len(ranked(old)) == 800
    monkeypatch.setattr(history, "READER_GRACE_SECONDS", 0)
    monkeypatch.setattr(history, "STATE_SECONDS", 0)
    archive.run()
    wanted = {"zarr.json", "runs", *new.manifest.catalog, *new.windows.group}
    assert {path.name for path in archive.output.iterdir()} == wanted
    with pytest.raises(CoExDBSCANError, match="open the result again"):
        ranked(old)


def test_a_moved_archive_is_recognised_and_another_is_not(archive):
    archive.run()
    moved = (archive.folder / "in").rename(archive.folder / "moved")
    assert not archive.run(
        {"input": archive.job["input"] | {"granules": str(moved)}}
    ).summary.windows
    archive.put("other", 7)
    with pytest.raises(JobError, match=r"input\.granules"):
        archive.run()


@pytest.mark.parametrize(
    "name", ["out.zarr/thesis.tex", "out.zarr/zarr.json", "out.zarr", "out.zarr.work/x"]
)
def test_what_is_not_ours_is_never_overwritten(archive, name):
    (archive.folder / name).parent.mkdir(exist_ok=True)
    (archive.folder / name).write_text('{"attributes": {}}')
    before = contents(archive.folder)
    with pytest.raises(JobError, match="output"):
        archive.run(overwrite=True)
    assert contents(archive.folder) == before


def test_an_unreadable_granule_fails_the_run_and_finished_work_is_kept(archive):
    archive.path("z").write_text("<html>404</html>")
    with pytest.raises(GranuleError, match=r"z\.nc"):
        archive.run()
    assert not archive.output.exists()
    spills = list(archive.folder.glob("out.zarr.work/coexdbscan-scratch-*/spill-*"))
    assert spills
    spills[0].write_bytes(spills[0].read_bytes()[:100])  # as after a power cut
    archive.put("z", 3)
    archive.assert_fresh(archive.run())


def test_skipped_granules_are_recorded_and_retried(archive):
    archive.path("c").write_text("<html>404</html>")
    done = archive.command("--skip-unreadable")
    assert (done.returncode, "Traceback" in done.stderr) == (3, False)
    report = json.loads(command("status", archive.output, "--json").stdout)
    assert (report["state"], list(report["skipped"]), len(report["done"])) == (
        "incomplete",
        ["c.nc"],
        3,
    )
    assert "c.nc" in command("status", archive.output).stdout

    archive.put("c", 1)
    archive.path("h").write_text("")  # what it gave before must stay
    result = archive.run(skip_unreadable=True)
    assert (list(result.summary.skipped), len(ranked(result))) == (["h.nc"], 1000)
    archive.put("h", 2)
    archive.assert_fresh(archive.run())
    assert status(archive.output)["state"] == "complete"


def test_a_second_run_is_turned_away_until_the_first_is_killed(archive):
    hold = "import sys, coexdbscan.store.work as w\n"
    hold += "with w.WorkPlace(w.OnDisk(sys.argv[1])).writing(): print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", hold, archive.output], **pipes) as first:
        first.stdout.readline()
        second = archive.command()
        first.kill()
    assert second.returncode == LockedError.exit_code
    assert f"process {first.pid} of" in second.stderr
    assert archive.run().summary.complete


def test_the_lock_also_keeps_out_the_same_process(archive):
    with WorkPlace(OnDisk(archive.output)).writing(), pytest.raises(LockedError):
        archive.run()


def test_scratch_elsewhere_is_cleared_even_by_a_run_without_it(archive):
    archive.path("z").write_text("")
    with pytest.raises(GranuleError):
        archive.run(scratch=archive.folder / "scratch")
    assert any((archive.folder / "scratch").iterdir())
    archive.path("z").unlink()
    archive.run()
    assert not any((archive.folder / "scratch").iterdir())


def test_scratch_is_released_as_windows_commit(tmp_path, client, monkeypatch):
    archive, commit, spills = Archive(tmp_path, client), Store.commit, []
    for day in range(8):
        archive.put(str(day), day)

    def counting(self, *given):
        spills.append(len(list(tmp_path.glob("out.zarr.work/coexdbscan-scratch-*/spill-*"))))
        commit(self, *given)

    monkeypatch.setattr("coexdbscan.pipeline.commit._SECONDS_BETWEEN_COMMITS", 0)
    monkeypatch.setattr(Store, "commit", counting)
    archive.run()
    assert spills[:8] == [8, 7, 6, 5, 4, 3, 2, 1]


def test_a_granule_that_leaves_before_it_is_committed_is_a_hole(archive, monkeypatch):
    monkeypatch.setattr("coexdbscan.pipeline.commit._SECONDS_BETWEEN_COMMITS", 0)
    archive.put("y", 9)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Assembler, "release", lambda *_: 1 / 0)  # stop after the first commit
        archive.run()
    assert "2020-01-10T00:00:00" in status(archive.output)["pending"]
    archive.path("y").unlink()
    archive.put("z", 9)
    result = archive.run()
    assert (list(result.summary.lost), result.windows.partial.iloc[-1]) == (["y.nc"], True)
    archive.assert_fresh(result)
    assert archive.run(forget="y.nc").summary.complete


def test_an_overwrite_that_would_lose_a_granule_waits(archive):
    before, change = ranked(archive.run()), {"window": "2d"}
    archive.path("h").write_text("")
    waiting = archive.run(change, overwrite=True, skip_unreadable=True)
    assert "is unchanged" in str(waiting.summary)
    pd.testing.assert_frame_equal(ranked(open_result(archive.output)), before)
    assert len(ranked(archive.run(change, overwrite=True, skip_unreadable=True, prune=True))) == 600


def test_a_lost_window_is_recomputed_and_overwrite_recomputes_all(archive):
    shutil.rmtree(archive.output / archive.run().records[1].group)
    assert status(archive.output)["pending"] == ["2020-01-02T00:00:00"]
    assert days_written(archive.run()) == [1]
    result = archive.run(overwrite=True)
    assert result.windows.revision.tolist() == [2, 3, 2]
    archive.assert_fresh(result)


def test_tiled_windows_shorter_than_a_second(tmp_path, client):
    archive = Archive(tmp_path, client)
    write_granule(archive.path("a"), [0, 1], [0, 0], a=[1, 2], b=[1, 2], time=[0.1, 0.6])
    assert ranked(archive.run({"window": "0.5s", "tiles": {"size": 90}})).a.tolist() == [1, 2]


def test_a_granule_that_fails_part_way_leaves_nothing_in_the_spill(archive, monkeypatch):
    def fails_late(job, granule, samplers):
        yield from read_granule(job, granule, samplers)
        if granule.name == "d.nc":
            raise GranuleError("d.nc: truncated")

    job = load_job(archive.job)
    granules = list_granules(job)
    others = [granule for granule in granules if granule.name != "d.nc"]
    batches.read_batch(job, others, OnDisk(archive.folder / "expected"))
    monkeypatch.setattr(batches, "read_granule", fails_late)
    _, failures = batches.read_batch(job, granules, OnDisk(archive.folder / "found"))
    assert list(failures) == ["d.nc"]
    assert (archive.folder / "found").read_bytes() == (archive.folder / "expected").read_bytes()
