"""Windows start as soon as their granules are read, and a bad granule holds only its own."""

import json
import os
import shutil
import time
from pathlib import Path

import netCDF4
import pytest

from coexdbscan import dry_run, open_result
from coexdbscan.errors import GranuleError, TooLargeError
from coexdbscan.granules import spans
from coexdbscan.pipeline import one_task
from coexdbscan.pipeline import spans as probing
from coexdbscan.pipeline.commit import Committer
from coexdbscan.pipeline.sources import granules as batches
from coexdbscan.storage.disk import OnDisk
from coexdbscan.store.commit import Store
from tests.archives import write_granule
from tests.pipeline.growing import DAY, Archive, days_written
from tests.pipeline.rolling import files_in, use_threads


@pytest.fixture
def archive(tmp_path, monkeypatch):
    use_threads(monkeypatch)
    return Archive(tmp_path, None)


def spy(monkeypatch, owner, name, before):
    original = getattr(owner, name)

    def call(*arguments, **options):
        before(*arguments)
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, call)


@pytest.fixture
def opened(monkeypatch):
    """The names of the granules that are read or probed."""
    names = []
    spy(monkeypatch, batches, "read_granule", lambda _, granule, *rest: names.append(granule.name))
    spy(monkeypatch, spans, "open_granule", lambda granule, _: names.append(granule.name))
    return names


def daily(archive, days):
    for day in range(days):
        archive.put(f"202001{day + 1:02}", day)
    return archive


def use_dates(archive):
    archive.job["input"]["dates"] = {"pattern": "%Y%m%d", "before": "0s", "after": "86399s"}


def test_two_satellites_in_two_folders_stream(archive, monkeypatch):
    monkeypatch.setattr(probing, "FEW_GRANULES", 8)
    archive.job["tiles"] = {}
    for day in range(24):
        archive.put(f"metop-a/{day:02}", day)
        archive.put(f"metop-b/{99 - day}", day)
    read, commits = [], []

    def note_commit(store, record, *_):
        commits.append((len(read), record.observations))

    spy(monkeypatch, batches, "read_granule", lambda *_: read.append(1))
    spy(monkeypatch, Store, "add_window", note_commit)
    result = archive.run()
    assert len(read) == 48
    assert commits[0][0] < 24
    assert {size for _, size in commits} == {400}
    assert list(result.windows["revision"]) == [1] * 24


def test_spans_are_remembered_between_runs_over_chosen_windows(archive, opened):
    daily(archive, 6)
    first = archive.run(until="2020-01-03")
    assert (days_written(first), first.summary.not_chosen) == ([0, 1], 4)
    assert first.summary.complete
    opened.clear()
    assert days_written(archive.run(since="2020-01-04", until="2020-01-06")) == [3, 4]
    assert sorted(opened) == ["20200104.nc", "20200105.nc"]
    result = archive.run()
    assert days_written(result) == [2, 5]
    assert not result.manifest.spans
    archive.assert_fresh(result)


def test_granules_that_their_names_put_out_of_range_are_never_opened(archive, opened):
    use_dates(daily(archive, 6))
    assert dry_run(archive.job, until="2020-01-02").read == ["20200101.nc"]
    assert opened == []
    assert days_written(archive.run(since="2020-01-02", until="2020-01-05")) == [1, 2, 3]
    assert set(opened) == {"20200102.nc", "20200103.nc", "20200104.nc"}


@pytest.mark.parametrize("max_points", [300, 10**6])
def test_scratch_stays_under_its_limit(archive, monkeypatch, max_points):
    archive.job["tiles"] = {"max_points": max_points}
    for day in range(8):
        archive.put(f"a{day}", day)
        archive.put(f"b{day}", day, day + 1)
    scratch, sizes = archive.folder / "scratch", []

    def measure(*_):  # it is largest just before something goes
        files = os.walk(scratch)
        sizes.append(sum(size_of(Path(top, name)) for top, _, names in files for name in names))

    def size_of(path):
        try:
            return path.stat().st_size
        except FileNotFoundError:  # a task has renamed it
            return 0

    spy(monkeypatch, OnDisk, "unlink", measure)
    archive.run({"output": str(archive.folder / "unlimited")}, scratch=scratch)
    assert max(sizes) > 150_000
    sizes.clear()
    result = archive.run(scratch=scratch, scratch_limit="100kB")
    assert 0 < max(sizes) <= 100_000
    assert (result.windows["tiles"].max() > 1) == (max_points == 300)
    archive.assert_fresh(result)


@pytest.mark.parametrize("limit", [1, 10, 25, 50])
def test_a_limit_too_small_for_a_window_is_refused(archive, limit):
    archive.filled().put("c", 0)
    with pytest.raises(TooLargeError, match=r"window of 2020-01-01.* needs at least") as refusal:
        archive.run(scratch_limit=f"{limit}kB")
    assert f"--scratch-limit is 0.{limit:03} MB" in str(refusal.value)
    archive.assert_fresh(archive.run(scratch_limit="1MB"))


def held_run(archive, cause):
    with pytest.raises(GranuleError, match=cause) as error:
        archive.run()
    summary = error.value.summary
    return days_written(error.value), [title[14:24] for title in summary.held]


@pytest.mark.parametrize("by_name", [False, True])
def test_a_bad_granule_holds_only_its_window(archive, by_name):
    daily(archive, 3)
    bad = archive.path("20200102b")
    if by_name:
        use_dates(archive)
        bad.write_bytes(b"half a file")
    else:
        write_granule(bad, [0], [0], a=[0], time=[1.5 * DAY])
    assert held_run(archive, "20200102b.nc") == ([0, 2], ["2020-01-02"])
    bad.unlink()
    result = archive.run()
    assert days_written(result) == [1]
    archive.assert_fresh(result)


def test_a_clash_of_versions_holds_only_its_window(archive):
    daily(archive, 3)
    for version in (1, 2):
        write_granule(archive.path(f"x_v{version}"), [0], [0], a=[version], b=[0], time=[DAY])
    assert held_run(archive, "x_v1.nc and x_v2.nc both") == ([0, 2], ["2020-01-02"])
    archive.job["input"]["versions"] = r"_v\d"
    result = archive.run()
    assert days_written(result) == [1]
    archive.assert_fresh(result)


@pytest.mark.parametrize("spans_from", ["reading", "probes", "names"])
@pytest.mark.parametrize("day", [0, 2])
def test_a_clash_of_units_holds_only_its_window(archive, monkeypatch, day, spans_from):
    daily(archive, 4)
    if spans_from == "probes":
        monkeypatch.setattr(probing, "FEW_GRANULES", 0)
    if spans_from == "names":
        use_dates(archive)
    odd = f"2020010{day + 1}"
    with netCDF4.Dataset(archive.path(odd), "a") as file:
        file["a"].units = "ppb"
    others, held = [each for each in range(4) if each != day], [f"2020-01-0{day + 1}"]
    assert held_run(archive, f"{odd}.nc: a has units 'ppb', but 'K'") == (others, held)
    assert held_run(archive, f"{odd}.nc: a has units") == ([], held)
    archive.put(odd, day)
    archive.assert_fresh(archive.run())


def test_a_granule_that_is_still_arriving_is_passed_over(archive, monkeypatch):
    archive.filled().job["input"]["min_age"] = "10 min"
    archive.path("late").write_bytes(b"half a file")
    later = time.time() + 3600
    os.utime(archive.path("late"), (later, later))
    monkeypatch.setattr(time, "time", lambda: later)
    summary = archive.run().summary
    assert (summary.arriving, summary.granules_read, summary.complete) == (["late.nc"], 4, True)


@pytest.mark.slow
def test_the_command_line(archive):
    def command(code, *flags):
        done = archive.command("--json", *flags)
        assert done.returncode == code, done.stderr
        assert "Traceback" not in done.stderr
        return json.loads(done.stdout)

    archive.filled()
    first = command(0, "--until", "2020-01-03", "--scratch-limit", "1MB")
    assert (first["outcome"], first["windows_written"]) == ("partial", 2)
    archive.path("b").unlink()
    write_granule(archive.path("bad"), [0], [0], a=[0], time=[2.5 * DAY])

    before = files_in(archive.folder / "out.zarr")
    forecast = command(0, "--dry-run", "--forget", "b*")
    assert (forecast["forget"], forecast["read"]) == (["b.nc"], ["bad.nc", "d.nc", "h.nc"])
    assert files_in(archive.folder / "out.zarr") == before

    held = command(1, "--forget", "b*")
    assert (held["written"], held["windows_held"]) == (["2020-01-01T00:00:00"], 1)
    assert "bad.nc" in held["error"]
    assert list(command(3, "--skip-unreadable")["skipped"]) == ["bad.nc"]
    assert "--scratch-limit" in command(2, "--scratch-limit", "much")["error"]
    assert list(open_result(archive.output).granules["name"]) == ["d.nc", "f.nc", "h.nc"]


@pytest.mark.parametrize("tiles", [{"max_points": 300}, {"max_points": 300, "exact": True}])
def test_a_window_that_outgrows_one_tile_is_cut_from_unsorted_spills(tmp_path, client, tiles):
    archive = Archive(tmp_path, client)
    for day in range(12):
        archive.put(f"a{day:02}", day)
    for number in range(4):
        archive.put(f"b{number}", 11, 12)
    streamed = archive.run({"tiles": tiles}, scratch_limit="1GB")
    assert streamed.windows.tiles.max() > 1
    archive.assert_fresh(streamed, changes={"tiles": tiles})


@pytest.mark.parametrize("trouble", [None, "large", "units", "unreadable", "clash"])
def test_windows_that_read_their_own_granules(tmp_path, client, monkeypatch, trouble):
    archive, taken = Archive(tmp_path, client), []
    archive.job["tiles"] = {"max_points": 1000}
    for day in range(40):
        archive.put(f"b{day:02}", day)
        archive.put(f"a{day:02}", *([day, day + 1] if day % 7 == 0 else [day]))
    for number in range(6 if trouble == "large" else 0):
        archive.put(f"c{number}", 30)
    if trouble == "clash":
        shutil.copy(archive.path("a30"), archive.path("c"))
    if trouble in ("units", "unreadable", "clash"):
        with netCDF4.Dataset(archive.path("a30"), "a") as file:
            file["a"][:] += 1
            file["a"].units = "ppb" if trouble == "units" else "K"
            file.renameVariable("b", "c") if trouble == "unreadable" else None
    monkeypatch.setattr("coexdbscan.pipeline.execute._LEAST_TASKS_PER_SLOT", 3)  # to share them
    spy(monkeypatch, Committer, "add", lambda _, made: taken.append(made.assembled.window.spills))

    if trouble in (None, "large"):
        result = archive.run()
    else:
        with pytest.raises(GranuleError, match=r"a30\.nc") as caught:
            archive.run()
        assert (len(caught.value.summary.windows), len(caught.value.summary.held)) == (39, 1)
        archive.path("a30").unlink()
        result = archive.run(forget="a30.nc")
    assert taken.count([]) > 15  # the first are read before any size is known
    monkeypatch.setattr(one_task, "most_rows", lambda recipe: 0)
    archive.assert_fresh(result)
