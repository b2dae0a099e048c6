"""A result stands in for the granules that have left its archive."""

import os
import shutil

import pandas as pd
import pytest

from coexdbscan import dry_run, open_result
from coexdbscan.errors import JobError
from coexdbscan.pipeline.sources.assembly import Assembler
from tests.archives import ranked
from tests.pipeline.growing import Archive, days_written, flip
from tests.pipeline.rolling import to_format_1, use_threads


@pytest.fixture
def archive(tmp_path, monkeypatch):
    use_threads(monkeypatch)
    return Archive(tmp_path, None)


def purge(archive, *names):
    """Keep all that there has been in another folder, for `assert_whole`."""
    shutil.copytree(archive.folder / "in", archive.folder / "tape", dirs_exist_ok=True)
    for name in names:
        archive.path(name).unlink()


def assert_whole(archive, result):
    purge(archive)
    tape = archive.job["input"] | {"granules": str(archive.folder / "tape")}
    archive.assert_fresh(result, changes={"input": tape})


def first_run(archive, format):
    result = archive.run()
    if format == 1:
        to_format_1(result)


def with_eps(archive, eps):
    archive.job["clustering"]["eps"] = eps
    return archive


formats = pytest.mark.parametrize("format", [1, 2])


@formats
def test_a_window_is_rebuilt_from_its_stored_observations(archive, format):
    first_run(archive.filled(), format)
    purge(archive, "b", "d")
    archive.put("c", 0)
    forecast = dry_run(archive.job)
    assert (forecast.read, forecast.restore) == (["c.nc"], ["b.nc", "d.nc"])
    result = archive.run()
    assert (days_written(result), result.summary.restored) == ([0], {"b.nc", "d.nc"})
    assert_whole(archive, result)


def test_only_granules_that_have_left_are_forgotten(archive):
    archive.filled().run()
    purge(archive, "b", "h")
    result = archive.run(forget=["[dh].nc"])
    assert (result.summary.forgotten, result.summary.windows_removed) == (["h.nc"], 1)
    assert "--forget matched no granule" in str(archive.run(forget="d.nc").summary)
    (archive.folder / "tape/h.nc").unlink()
    assert_whole(archive, result)


def test_forgetting_a_version_brings_back_the_older_one(archive):
    archive.filled().job["input"]["versions"] = r"_v\d"
    archive.put("h_v2", 2)
    archive.run()
    archive.path("h_v2").unlink()
    assert days_written(archive.run()) == []
    archive.assert_fresh(archive.run(forget="h_v2.nc"))


@formats
def test_a_change_to_clustering_and_features_reads_no_granule(archive, format):
    first_run(archive.filled(), format)
    purge(archive, "b", "d", "f", "h")
    with_eps(archive, "400 km").job["features"] = {"c": "a * b"}
    result = archive.run(overwrite=True)
    assert (result.summary.granules_read, days_written(result)) == (0, [0, 1, 2])
    assert_whole(archive, result)


def test_a_change_that_needs_rows_that_were_never_stored_is_refused(archive):
    shutil.copy(archive.filled().path("b"), archive.path("c"))
    before = ranked(archive.run())
    purge(archive, "b", "c")
    with pytest.raises(JobError, match=r"needs c\.nc, .* duplicates .* never stored"):
        archive.run(forget="b.nc")
    archive.job["input"]["where"] = "a > 0"
    with pytest.raises(JobError, match=r"2 granules .* left the input.*input\.where"):
        archive.run(overwrite=True)
    pd.testing.assert_frame_equal(ranked(open_result(archive.output)), before)


@formats
def test_a_restaged_granule_recomputes_nothing(archive, format):
    first_run(archive.filled(), format)
    purge(archive, "b", "d")
    shutil.copy(archive.folder / "tape/d.nc", archive.path("d"))
    os.utime(archive.path("h"))
    summary = archive.run().summary
    assert (summary.granules_read, summary.windows) == (2, [])
    assert archive.run().summary.granules_read == 0


@formats
def test_a_partly_purged_archive_changes_its_globs_and_moves(archive, format):
    for name, day in {"01/a": 0, "01/b": 0, "02/c": 1, "02/d": 1}.items():
        archive.put(name, day)
    source = archive.job["input"]
    source["granules"] = [f"{archive.folder}/in/{month}/*.nc" for month in ("01", "02")]
    first_run(archive, format)
    purge(archive, "01/a", "02/d")
    source["granules"] = f"{archive.folder}/in/**/*.nc"
    assert archive.run().summary.windows == []
    (archive.folder / "in").rename(archive.folder / "moved")
    source["granules"] = f"{archive.folder}/moved/**/*.nc"
    result = archive.run()
    assert (result.summary.windows, len(result.summary.vanished)) == ([], 2)
    if format == 2:  # format 1 did not record in which month's folder a purged granule lay
        shutil.copytree(archive.folder / "tape", archive.folder / "moved", dirs_exist_ok=True)
        result = archive.run()
        assert result.summary.windows == []
        archive.assert_fresh(result)


@formats
def test_granules_may_be_replaced_on_the_night_that_the_globs_change(archive, format):
    for name, day in {"01/a": 0, "01/b": 0, "02/c": 1, "02/d": 2}.items():
        archive.put(name, day)
    source = archive.job["input"]
    source["granules"] = [f"{archive.folder}/in/{month}/*.nc" for month in ("01", "02")]
    first_run(archive, format)
    archive.put("01/a", 0)
    archive.put("02/c_v2", 1)
    source |= {"granules": f"{archive.folder}/in/**/*.nc", "versions": r"_v\d"}
    result = archive.run()
    assert days_written(result) == [0, 1]
    archive.assert_fresh(result)


def test_a_folder_that_is_wholly_purged_follows_a_change_of_globs(archive):
    archive.put("01/a", 0)
    archive.put("02/b", 1)
    archive.run()
    purge(archive, "01/a")
    archive.job["input"]["granules"] = [f"{archive.folder}/in/{n}/*.nc" for n in ("01", "02")]
    assert archive.run().summary.vanished == ["a.nc"]


def damage(result, window):
    group = result.path / result.records[window].group
    flip(group / "a/c.0", 20)


def test_a_damaged_chunk_is_made_again_from_its_granules(archive):
    damage(archive.filled().run(), 1)
    purge(archive, "h")
    result = with_eps(archive, "400 km").run(overwrite=True)
    assert result.summary.granules_read == 2
    assert_whole(archive, result)


def test_a_damaged_chunk_of_a_purged_granule_holds_its_window(archive):
    damage(archive.filled().run(), 2)
    purge(archive, "h")
    archive.put("i", 2, 3)
    result = archive.run()
    [why] = result.summary.held.values()
    assert "it needs h.nc, which has left the input" in why
    assert "checksum" in why
    assert days_written(result) == [3]
    shutil.copy(archive.folder / "tape/h.nc", archive.path("h"))
    archive.assert_fresh(archive.run())


@pytest.mark.parametrize("has_read_catalog", [False, True])
def test_an_open_result_outlives_its_catalogue(archive, has_read_catalog):
    def rows(result):
        window = result.window("2020-01-03")
        table = ranked(window)
        return table.assign(granule=window.granules["name"].loc[table["granule"]].to_numpy())

    expected = rows(archive.filled().run())
    held_open = open_result(archive.output)
    if has_read_catalog:
        assert len(held_open.granules) == 4
    for name in ("a1", "a2", "a3", "a4", "a5"):
        archive.put(name, 0)
        archive.run(forget_history=True)
    assert not any((archive.output / group).exists() for group in held_open.manifest.catalog)
    pd.testing.assert_frame_equal(rows(held_open), expected)


def test_a_job_on_a_result_recomputes_nothing_when_that_is_clustered_anew(archive):
    archive.filled().run()
    source = archive.job["input"] | {"granules": str(archive.output)}
    second = {"input": source, "output": str(archive.folder / "second")}
    assert days_written(archive.run(second)) == [0, 1, 2]
    clustering = archive.job["clustering"] | {"eps": "450 km"}
    archive.run({"clustering": clustering}, overwrite=True)
    assert days_written(archive.run(second)) == []
    archive.put("i", 2)
    archive.run({"clustering": clustering})
    assert days_written(archive.run(second)) == [2]


def test_the_spill_of_a_killed_run_does_not_bring_back_an_older_version(archive, monkeypatch):
    archive.filled().job["input"]["versions"] = r"_v\d"
    archive.run()
    archive.put("a", 0)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Assembler, "assemble", lambda *_: 1 / 0)
        archive.run()
    assert len(list(archive.folder.glob("out.zarr.work/scratch/spill-*"))) == 3
    archive.put("b_v2", 0)
    archive.assert_fresh(archive.run())
