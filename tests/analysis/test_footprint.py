"""What `check` foresees of scratch and inodes, against real runs."""

import pytest

from coexdbscan import run
from coexdbscan.analysis.advice.check import check
from coexdbscan.analysis.advice.footprint import Workload, footprint
from coexdbscan.errors import TooLargeError
from coexdbscan.execution.pool import Pool
from coexdbscan.pipeline.methods.registry import load_job
from coexdbscan.pipeline.recipe import Recipe
from coexdbscan.synthetic import write_archive
from tests.pipeline.rolling import use_threads


@pytest.mark.slow
@pytest.mark.parametrize("max_points", [100_000, 10_000], ids=["one tile", "several"])
def test_one_window_takes_what_was_foreseen(tmp_path, client, monkeypatch, max_points):
    changes = {"tiles": {"max_points": max_points}}
    job = load_job(write_archive(tmp_path, 6, 8000, per_window=6, job=changes))
    foreseen = check(job, workers=2).footprint
    sizes, inodes, next_task = [], [], Pool.next

    def measuring(pool):
        finished = next_task(pool)
        if not pool.pending:  # so nothing is being written
            paths = list((tmp_path / "scratch").rglob("*"))
            sizes.append(sum(path.stat().st_size for path in paths if path.is_file()))
            inodes.append(len(paths))
        return finished

    monkeypatch.setattr(Pool, "next", measuring)
    result = run(job, client, scratch=tmp_path / "scratch", progress=False)
    assert len(result.records) == 1
    assert 0.7 < max(sizes) / foreseen.peak_scratch <= 1  # its float32 columns take half
    assert foreseen.scratch_inodes == pytest.approx(max(inodes), rel=0.15, abs=4)
    assert foreseen.result_inodes == pytest.approx(1 + len(list(result.path.rglob("*"))), abs=2)


@pytest.mark.parametrize("window", ["1d solar", "3h solar", "6h", None])
@pytest.mark.parametrize("max_points", [100_000, 4000], ids=["one tile", "several"])
def test_the_lowest_scratch_limit_will_do(tmp_path, monkeypatch, window, max_points):
    use_threads(monkeypatch, 2)
    clustering = {"eps": "100 km", "min_samples": 5}
    changes = {"window": window, "tiles": {"max_points": max_points}, "clustering": clustering}
    job = load_job(write_archive(tmp_path, 45, 600, per_window=10, job=changes))
    least = check(job).footprint.least_scratch
    with pytest.raises(TooLargeError):
        run(job, scratch_limit=least // 8, progress=False)
    assert run(job, scratch_limit=least, progress=False).summary.complete


def test_the_peak_grows_with_the_workers_and_not_with_the_archive(tmp_path):
    recipe = Recipe.of(load_job(write_archive(tmp_path, 1, 100)))

    def peak(days, workers):
        load = Workload(14 * days, 14 * days * 10**8, 10**6 * days, days, 10**6, 1)
        return footprint(recipe, load, workers).peak_scratch

    assert peak(1, 2) < peak(365, 2) == peak(3650, 2) < peak(3650, 20)
