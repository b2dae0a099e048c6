"""Runs that are killed or meet a full disk. COEXDBSCAN_FAULTS=64 tries that many moments."""

import itertools
import os
import random
import resource
import shutil
import signal
import subprocess
import time
from contextlib import suppress

import psutil
import pytest

from coexdbscan import run
from tests.pipeline.processes import alive, listening, until
from tests.pipeline.runs import Run, tiled_job, windows_of

pytestmark = pytest.mark.slow

STAGES = ["start", "read", "plan", "cluster", "merge", "grow", "write", "commit"]
MOMENTS = int(os.environ.get("COEXDBSCAN_FAULTS", len(STAGES)))
WORKERS = ["--workers", "2"]


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    """Jobs by name, each with its undisturbed result and that result's windows."""
    folder = tmp_path_factory.mktemp("faults")
    tiled = tiled_job(folder)
    variants = {
        "tiled": tiled,
        "exact": {**tiled, "tiles": {**tiled["tiles"], "exact": True}},
        "other": {**tiled, "clustering": {**tiled["clustering"], "min_samples": 25}},
    }
    results = {}

    def keep(name, job, output):
        run({**job, "output": str(output)}, workers=2, progress=False)
        results[name] = job, output, windows_of(output)

    for name, job in variants.items():
        keep(name, job, folder / f"{name}.zarr")
    late = sorted(folder.glob("granules/*/*.nc"))[3::4]  # one of each window
    for path in late:
        path.rename(path.with_suffix(".late"))
    keep("early", tiled, folder / "early.zarr")
    for path in late:
        path.with_suffix(".late").rename(path)
    return results


def reach(process, stage, output):
    work = output.with_name(f"{output.name}.work")
    if stage == "start":
        until(lambda: process.children() and any(work.glob("staging-*")))
    elif stage == "commit":  # Its progress line comes too late, so watch for its first file.
        process.reach("write")
        before = set(output.glob("granules-*"))

        def started():
            drafts = [*work.glob("draft"), *work.glob("staging-*/new")]
            return drafts or set(output.glob("granules-*")) != before

        while not started():
            assert process.poll() is None
    else:
        process.reach(stage)


def kill_workers(process, chance):
    """Kill some of a run's other processes, and sometimes their replacements too."""
    for _ in range(chance.choice([1, 1, 3])):
        children = process.children(recursive=True)
        workers = children[1:] if chance.random() < 0.8 and children[1:] else children
        for worker in chance.sample(workers, min(len(workers), chance.randint(1, 3))):
            with suppress(psutil.NoSuchProcess):
                worker.kill()
        time.sleep(chance.uniform(0, 0.2))


def assert_nothing_left(folder, output):
    assert list(output.parent.iterdir()) == [output]
    assert not list(output.rglob("*.part"))
    assert not list(folder.glob("scratch/*"))
    assert not list(folder.glob("tmp/*"))


@pytest.mark.parametrize("seed", range(MOMENTS))
def test_a_killed_run_gives_the_undisturbed_result(jobs, tmp_path, seed):
    chance = random.Random(seed)
    lap, position = divmod(seed, len(STAGES))
    stage, victim = STAGES[position], ["workers", "driver"][(lap + position) % 2]
    earlier = chance.choice([None, "other"] if stage == "grow" else [None, "early", "other"])
    job, _, expected = jobs["exact" if stage == "grow" else "tiled"]
    output, before = tmp_path / "results" / "clusters.zarr", {}
    options = [*WORKERS, *chance.choice([[], ["--scratch", "scratch"]])]
    if earlier:
        shutil.copytree(jobs[earlier][1], output)
        before = jobs[earlier][2]
        options += ["--overwrite"] * (earlier == "other")

    process = Run(tmp_path, job, output, *options)
    reach(process, stage, output)
    time.sleep(chance.uniform(0, {"start": 0.4, "commit": 0.003}.get(stage, 0.05)))
    if victim == "workers":
        kill_workers(process, chance)
        process.finish()
    else:
        children = process.children(recursive=True)
        process.kill()
        process.finish(-signal.SIGKILL)
        until(lambda: not alive(children), 10)
        seen = windows_of(output) if output.exists() else {}
        assert seen.keys() >= before.keys()
        assert all(seen[start] in (before.get(start), expected[start]) for start in seen)
        Run(tmp_path, job, output, *options).finish()
    assert windows_of(output) == expected
    assert_nothing_left(tmp_path, output)


def test_a_killed_workers_half_written_chunk_is_not_committed(jobs, tmp_path):
    output = tmp_path / "results" / "clusters.zarr"
    process = Run(tmp_path, jobs["tiled"][0], output, *WORKERS)
    process.reach("write")
    while True:  # the stage is announced before a worker has made its arrays
        process.suspend()
        arrays = list(output.parent.glob("*.work/staging-*/*/lat"))
        if arrays or process.poll() is not None:
            break
        process.resume()
        time.sleep(0.002)
    for array in arrays:
        (array / ".c.0.01234567.part").touch()
    process.resume()
    process.finish()
    assert arrays
    assert_nothing_left(tmp_path, output)


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    command = ["mount", "-t", "tmpfs", "-o", "size=40m", "tmpfs", disk]
    if not shutil.which("mount") or subprocess.run(command, capture_output=True).returncode:
        pytest.skip("cannot mount a small file system")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.parametrize("seed", range(max(2, MOMENTS // 4)))
def test_a_run_that_fills_the_disk_finishes_once_it_has_room(jobs, tmp_path, small_disk, seed):
    """Each attempt gets more room than the last, so the disk fills in one stage after another."""
    chance = random.Random(seed)
    job, _, expected = jobs["tiled"]
    output, ballast = small_disk / "results" / "clusters.zarr", small_disk / "ballast"
    if seed % 2:
        shutil.copytree(jobs["early"][1], output)
    ballast.write_bytes(bytes(shutil.disk_usage(small_disk).free))
    for failures in itertools.count():
        more = chance.randrange(2**22) if failures else chance.choice([0, 2**12, 2**20])
        os.truncate(ballast, max(0, ballast.stat().st_size - more))
        with Run(tmp_path, job, output, *WORKERS) as process:
            log = process.stderr.read()
        if process.wait() == 0:
            break
        assert process.wait() == 1 and "No space left on device" in log, log
        assert "Traceback" not in log and ballast.stat().st_size, log
        seen = windows_of(output) if output.exists() else {}
        assert all(seen[start] in (jobs["early"][2][start], expected[start]) for start in seen)
    assert failures
    assert windows_of(output) == expected
    assert_nothing_left(tmp_path, output)


def test_a_run_that_meets_a_file_size_limit_finishes_without_it(jobs, tmp_path):
    job, _, expected = jobs["tiled"]
    output = tmp_path / "results" / "clusters.zarr"

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    (process := Run(tmp_path, job, output, *WORKERS, preexec_fn=limit)).finish(1)
    assert "File too large" in process.log and not output.exists()
    Run(tmp_path, job, output, *WORKERS).finish()
    assert windows_of(output) == expected
    assert_nothing_left(tmp_path, output)


def test_a_default_run_listens_on_loopback_only(jobs, tmp_path):
    process, sockets = Run(tmp_path, jobs["tiled"][0], tmp_path / "clusters.zarr"), set()
    while process.poll() is None:
        with suppress(psutil.Error):
            sockets |= listening([process, *process.children(recursive=True)])
    process.finish()
    assert len(sockets) >= 2  # the scheduler and a worker
    assert {host for host, _ in sockets} == {"127.0.0.1"}
