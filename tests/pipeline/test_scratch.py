"""Where scratch may be, what a run does about damage to it, and how many windows it may take."""

from pathlib import Path

import numpy as np
import pytest

from coexdbscan.analysis.advice.check import check
from coexdbscan.errors import JobError, ScratchError
from coexdbscan.execution import stages
from coexdbscan.granules.listing import list_granules
from coexdbscan.pipeline import limits
from coexdbscan.pipeline.methods.registry import load_job
from coexdbscan.pipeline.sources.granules import _Batch, read_batch
from coexdbscan.pipeline.windows.spill import Spiller
from coexdbscan.storage.disk import OnDisk
from tests.archives import ranked, write_granule
from tests.pipeline.growing import DAY, Archive, flip

pytestmark = pytest.mark.slow


@pytest.fixture
def archive(tmp_path, client):
    return Archive(tmp_path, client).filled()


def on_scratch(archive, pattern):
    return sorted(archive.folder.glob(f"out.zarr.work/coexdbscan-scratch-*/{pattern}"))


def zero_a_page(path):
    with path.open("r+b") as file:
        file.write(bytes(4096))


DAMAGES = {
    "bit": lambda path: flip(path, 30, 6),
    "page": zero_a_page,
    "contents": lambda path: flip(path, path.stat().st_size - 25),
    "lost": Path.unlink,
}


TASKS = {"cluster": "_cluster_tile", "link": "_find_links", "number": "number_tiles"}


def before_stage(monkeypatch, task, action):
    """Call `action` whenever a window is about to submit this task."""
    bundles = stages._bundles

    def watched(stage):
        if stage.calls[0].func.__name__ == TASKS.get(task, f"_{task}"):
            action(stage)
        return bundles(stage)

    monkeypatch.setattr(stages, "_bundles", watched)


@pytest.mark.parametrize("damage", ["bit", "page", "contents"])
def test_damage_to_what_an_earlier_run_left_is_redone(archive, monkeypatch, damage):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        before_stage(patch, "link", lambda stage: 1 / 0)
        archive.run()
    spills, tiles = on_scratch(archive, "spill-*"), on_scratch(archive, "*/tile-*")
    assert spills and tiles
    for path in spills + tiles:
        DAMAGES[damage](path)
    archive.assert_fresh(archive.run())


@pytest.mark.parametrize(
    ("task", "pattern", "damage"),
    [
        ("plan", "spill-*", "bit"),
        ("cluster", "spill-*", "lost"),
        ("cluster", "*/plan-*", "bit"),
        ("link", "*/tile-*", "page"),
        ("number", "*/clusters-*", "bit"),
        ("write", "*/labels-*", "contents"),
        ("tabulate", "*/moments-*", "bit"),
    ],
)
def test_damage_during_a_run_is_redone(archive, monkeypatch, task, pattern, damage):
    damaged = []

    def damage_once(stage):
        if not damaged:
            damaged.extend(on_scratch(archive, pattern))
            for path in damaged:
                DAMAGES[damage](path)

    before_stage(monkeypatch, task, damage_once)
    result = archive.run()
    assert damaged
    assert (result.summary.granules_read, len(result.summary.windows)) == (4, 3)
    archive.assert_fresh(result)


def test_scratch_that_is_always_damaged_ends_the_run(archive, monkeypatch):
    before_stage(
        monkeypatch, "link", lambda stage: zero_a_page(stage.calls[0].args[0].file("tile", 0).path)
    )
    with pytest.raises(ScratchError, match=r"tile-0 is damaged.*--scratch"):
        archive.run()


@pytest.mark.parametrize(
    "scratch",
    [
        "http://127.0.0.1/x",
        Path("ftp://127.0.0.1/x"),
        "gs://",
        Path("gs://"),
        "zip::s3://a",
        "out.zarr",
        "out.zarr/a",
    ],
)
def test_scratch_that_cannot_serve_is_refused_at_once(tmp_path, monkeypatch, scratch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(JobError, match=r"^scratch: "):
        Archive(tmp_path, None).run(scratch=scratch)
    assert not list(tmp_path.iterdir())


def test_scratch_may_be_inside_a_result_that_exists(archive):
    archive.run()
    archive.put("a", 2)
    assert len(ranked(archive.run(scratch=archive.output / "scratch"))) == 1000


def put_series(archive, name, time):
    ones = np.ones(len(time))
    write_granule(archive.path(name), ones, ones, a=ones, b=ones, time=time)


@pytest.mark.parametrize(
    ("window", "step", "count", "granules"),
    [("1s", 1, 3 * DAY, 1), ("1s", 1, 10_002, 2), ("1h", 3600, 100_001, 1)],
)
def test_too_many_windows_are_refused(tmp_path, client, window, step, count, granules):
    archive = Archive(tmp_path, client)
    for number, time in enumerate(np.split(np.arange(count) * step, granules)):
        put_series(archive, number, time)
    with pytest.raises(JobError, match=r"^window: .* one run can add 10"):
        archive.run({"window": window}, skip_unreadable=True)
    assert [path.name for path in tmp_path.iterdir()] == ["in"]
    with pytest.raises(JobError, match=r"^window: "):
        check(archive.job | {"window": window})


def test_only_new_windows_count_towards_the_limit(archive, monkeypatch):
    archive.run()
    monkeypatch.setattr(limits, "MOST_WINDOWS", 1)
    archive.put("all", 0, 1, 2, 3)
    job = load_job(archive.job)
    read_batch(job, list_granules(job), OnDisk(archive.folder / "spill"), committed=3)
    with pytest.raises(JobError, match="at least 2 new windows"):
        read_batch(job, list_granules(job), OnDisk(archive.folder / "spill"), committed=2)
    assert len(archive.run().records) == 4


def test_ten_years_of_hours_are_allowed_even_in_one_granule(tmp_path):
    archive, hours = Archive(tmp_path, None), 3653 * 24
    put_series(archive, "a", np.arange(hours) * 3600)
    job = load_job(archive.job | {"window": "1h"})
    [granule] = list_granules(job)
    batch = _Batch(job, Spiller(None), 0, {}, np.inf)  # too few rows to be flushed
    batch.add(granule, {})
    assert len(batch.records[0].windows) == hours
