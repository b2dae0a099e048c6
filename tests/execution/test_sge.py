"""The shipped sge.yaml on a real Grid Engine. Start these tests with `.ci/sge pytest`."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
import yaml

from coexdbscan import run
from coexdbscan.errors import WorkerError
from coexdbscan.execution.connection import connect
from coexdbscan.execution.placement import Placement
from coexdbscan.execution.progress import show_progress
from coexdbscan.storage.disk import OnDisk
from tests.execution.tasks import finish, submit
from tests.pipeline.processes import until
from tests.pipeline.runs import Run, tiled_job, windows_of

needs_sge = pytest.mark.skipif(
    "COEXDBSCAN_TEST_SGE" not in os.environ, reason="no test Grid Engine; see .ci/sge"
)
pytestmark = [needs_sge, pytest.mark.slow, pytest.mark.timeout(240)]

SHIPPED = Path(__file__).parents[2] / "cluster_configs" / "sge.yaml"
ONE_CORE = {"cores": 1, "processes": 1, "memory": "1GB"}


def shipped(folder, patience="12h", **settings):
    """The shipped file, on loopback, with short waits and with these settings."""
    config = yaml.safe_load(SHIPPED.read_text())
    config["jobqueue"]["sge"] |= {"interface": "lo", **settings}
    config["distributed"]["adaptive"]["interval"] = "100ms"
    config["distributed"]["deploy"] = {"lost-worker-timeout": "1s"}
    config["coexdbscan"]["worker-timeout"] = patience
    (folder / "sge.yaml").write_text(yaml.safe_dump(config))
    return folder / "sge.yaml"


def output(*command):
    return subprocess.check_output(command, text=True)


def jobs():
    return re.findall(r"(?m)^ *(\d+) ", output("qstat"))


@pytest.fixture(autouse=True)
def leaves_no_job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    until(lambda: not jobs())


def failure(config, **options):
    placement = Placement(dask=config, workers=1, **options)
    with (
        pytest.raises(WorkerError) as caught,
        connect(placement, [OnDisk(config.parent)], show_progress(True)),
    ):
        pass
    return str(caught.value)


def test_a_job_asks_for_the_memory_that_its_workers_may_use(tmp_path):
    def job_and_limit():
        from distributed import get_worker

        return os.environ["JOB_ID"], os.environ["NSLOTS"], get_worker().memory_manager.memory_limit

    placement = Placement(dask=shipped(tmp_path), workers=8, memory="3GB")
    with connect(placement, [OnDisk(tmp_path)]) as pool:
        submit(pool, job_and_limit)
        job, slots, limit = finish(pool)[1]
        assert slots == "8" and limit == pytest.approx(3e9, rel=0.01)
        assert "mem_free=2862M" in output("qstat", "-j", job)


def test_a_run_whose_job_is_deleted_gives_the_local_labels(tmp_path):
    job = tiled_job(tmp_path)
    run({**job, "output": str(tmp_path / "local.zarr")}, workers=2, progress=False)
    kernels = [f"export NUMBA_CACHE_DIR='{os.environ.get('NUMBA_CACHE_DIR', '')}'"]
    config = shipped(tmp_path, **ONE_CORE, **{"job-script-prologue": kernels})
    process = Run(tmp_path, job, tmp_path / "sge.zarr", "--dask", config, "--workers", "1")
    process.reach("cluster")
    process.suspend()  # so that the run cannot finish before Grid Engine acts
    (first,) = jobs()
    output("qdel", first)
    until(lambda: not jobs())
    process.resume()
    process.finish()
    assert windows_of(tmp_path / "sge.zarr") == windows_of(tmp_path / "local.zarr")
    assert f"job {first}: has no worker left" in process.log
    assert len(list(tmp_path.glob("dask-logs/coexdbscan.o*"))) == 2


def test_jobs_that_die_in_their_prologue_end_the_run(tmp_path):
    config = shipped(tmp_path, **{"job-script-prologue": ["exit 1"]})
    assert failure(config).startswith("3 jobs ended before they connected; look at the sge queue")


def test_jobs_in_the_error_state_end_the_run_with_their_reason(tmp_path):
    directives = ["-S /bin/bash", f"-wd {tmp_path}/absent"]
    settings = {"job-extra-directives": directives, "job-directives-skip": ["-cwd"]}
    message = failure(shipped(tmp_path, **settings))
    assert re.match(r"3 jobs ended.*job \d+ failed to start \(.*can't chdir to .*absent", message)


def test_a_waiting_job_keeps_its_place_and_the_log_says_why(tmp_path, capfd):
    assert "no worker for" in failure(shipped(tmp_path, patience="5s"), memory="900TB")
    log = capfd.readouterr().err
    assert log.count(": submitted") == 1
    assert len(re.findall(r"job \d+: pending \(.*offers only hl:mem_free", log)) == 1


def test_a_held_job_is_waited_for_and_replaced_once_it_is_deleted(tmp_path):
    config = shipped(tmp_path, **ONE_CORE, **{"job-extra-directives": ["-h"]})
    process = Run(tmp_path, tiled_job(tmp_path), "out.zarr", "--dask", config, "--workers", "1")
    (first,) = until(jobs)
    assert any(f"job {first}: held" in line for line in process.stderr)
    output("qdel", first)
    until(lambda: set(jobs()) - {first})
    process.terminate()
    process.finish(128 + signal.SIGTERM)
    assert f"job {first}: ended before it connected" in process.log
