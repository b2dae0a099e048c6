"""Runs through a real SLURM. Start them with `.ci/slurm run pytest`."""

import os
import re
import signal
import subprocess

import dask
import psutil
import pytest
import yaml

from coexdbscan import run
from coexdbscan.errors import WorkerError
from coexdbscan.execution.connection import connect
from coexdbscan.execution.placement import Placement
from coexdbscan.execution.progress import show_progress
from coexdbscan.storage.disk import OnDisk
from tests.execution.tasks import finish, submit
from tests.pipeline.processes import listening, served_without_keys, until
from tests.pipeline.runs import Run, tiled_job, windows_of

needs_slurm = pytest.mark.skipif(
    "COEXDBSCAN_TEST_SLURM" not in os.environ, reason="no test SLURM; see .ci/slurm"
)
pytestmark = [needs_slurm, pytest.mark.slow]


class Queue:
    """One test's jobs, told from other tests' by their name."""

    def __init__(self, folder):
        self.folder, self.name = folder, f"test{os.getpid()}"

    def config(self, jobs=1, **settings):
        slurm = {
            "name": self.name,
            "cores": 1,
            "memory": "2GB",
            "log-directory": str(self.folder / "logs"),
            "scheduler-options": {"host": "127.0.0.1"},
            "worker-extra-args": ["--host", "127.0.0.1"],
        } | settings
        distributed = {
            "adaptive": {"maximum": jobs * slurm["cores"], "interval": "100ms"},
            "deploy": {"lost-worker-timeout": "500ms"},
        }
        path = self.folder / "slurm.yaml"
        path.write_text(yaml.safe_dump({"jobqueue": {"slurm": slurm}, "distributed": distributed}))
        return path

    def jobs(self, states="PENDING,RUNNING"):
        command = ["squeue", "-h", "-o", "%A", "-n", self.name, "-t", states]
        return subprocess.check_output(command, text=True).split()


@pytest.fixture
def queue(tmp_path):
    queue = Queue(tmp_path)
    yield queue
    subprocess.run(["scancel", "-n", queue.name], check=True)


def test_a_job_of_two_workers_uses_tls_and_is_replaced(queue, tmp_path, capfd):
    (odd := tmp_path / """a b'c"d $(e) %j""").mkdir()
    config = queue.config(cores=2, **{"log-directory": str(odd / "logs")})

    def whereabouts():
        from distributed import get_worker

        worker = get_worker()
        return (
            os.environ["SLURM_JOB_ID"],
            worker.address,
            worker.memory_manager.memory_pause_fraction,
            os.getppid(),
        )

    before = listening([psutil.Process()])
    with connect(Placement(dask=config), [OnDisk(odd)]) as pool:
        assert (pool.slots, pool.task_memory) == (2, 1_000_000_000)
        submit(pool, whereabouts)
        first_job, address, pause, nannies = finish(pool)[1]
        assert address.startswith("tls://") and pause is False
        (key,) = odd.glob(".keys-*/key.pem")
        assert key.stat().st_mode & 0o077 == key.parent.stat().st_mode & 0o077 == 0
        job = psutil.Process(nannies)
        until(lambda: len(listening(job.children())) >= 2)
        sockets = listening([psutil.Process(), job, *job.children()]) - before
        assert {host for host, _ in sockets} == {"127.0.0.1"}
        # The scheduler, two nannies and two workers.
        assert [served_without_keys(address) for address in sockets] == [None] * 5

        subprocess.run(["scancel", first_job], check=True)
        until(lambda: set(queue.jobs()) - {first_job})
        submit(pool, whereabouts)
        assert finish(pool)[1][0] != first_job
    assert not queue.jobs()
    assert [path.name for path in odd.iterdir()] == ["logs"]
    assert (odd / "logs" / f"{queue.name}-{first_job}.err").exists()
    assert capfd.readouterr().err == ""  # as no progress was asked for


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"queue": "absent"}, "sbatch failed.*[Ii]nvalid partition"),
        ({"job-script-prologue": ["exit 1"]}, "3 jobs ended before they connected"),
    ],
)
def test_jobs_that_cannot_work_end_the_run(queue, tmp_path, settings, message):
    with (
        pytest.raises(WorkerError, match=message),
        connect(Placement(dask=queue.config(**settings)), [OnDisk(tmp_path)]),
    ):
        pass
    assert not queue.jobs()


def test_personal_variables_neither_hide_nor_spare_a_waiting_job(
    queue, tmp_path, monkeypatch, capfd
):
    monkeypatch.setattr("coexdbscan.execution.progress._MOST_SILENT_SECONDS", 0)
    personal = {"SQUEUE_PARTITION": "test", "SQUEUE_STATES": "RUNNING", "SQUEUE_NAMES": "other"}
    personal |= {"SCANCEL_PARTITION": "test", "SCANCEL_STATE": "RUNNING", "SBATCH_WAIT": "1"}
    with monkeypatch.context() as patch, dask.config.set({"coexdbscan.worker-timeout": "3s"}):
        for name, value in personal.items():
            patch.setenv(name, value)
        queue.name += "-personal"
        with (
            pytest.raises(WorkerError, match="no worker for"),
            connect(
                Placement(dask=queue.config(queue="closed")),
                [OnDisk(tmp_path)],
                show_progress(True),
            ),
        ):
            pass
    assert len(queue.jobs("ALL")) == len(queue.jobs("CANCELLED")) == 1
    (number,) = queue.jobs("ALL")
    log = [line.partition(" ")[2] for line in capfd.readouterr().err.splitlines()]
    pending = f"job {number}: pending (PartitionDown)"
    assert log.count(f"job {number}: submitted") == log.count(pending) == 1
    assert f"waiting for a worker; {pending}" in log
    assert log[-1] == f"job {number}: cancelled, as the run is ending"


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return tiled_job(tmp_path_factory.mktemp("archive"))


def test_a_run_that_loses_its_job_midway_gives_the_local_labels(queue, tmp_path, job):
    run({**job, "output": str(tmp_path / "local.zarr")}, workers=2, progress=False)
    process = Run(tmp_path, job, tmp_path / "slurm.zarr", "--dask", queue.config(cores=2))
    process.reach("cluster")
    process.suspend()  # so that the run cannot finish before SLURM acts
    (first,) = queue.jobs()
    subprocess.run(["scancel", first], check=True)
    until(lambda: not queue.jobs("PENDING,RUNNING,COMPLETING"))
    process.resume()
    process.finish()
    assert windows_of(tmp_path / "slurm.zarr") == windows_of(tmp_path / "local.zarr")
    assert len(list(tmp_path.glob("logs/*.err"))) == 2
    events = re.findall(rf"Z job {first}: (submitted|started|has no worker left)", process.log)
    assert events == ["submitted", "started", "has no worker left"]
    assert "lost the worker at tls://127.0.0.1:" in process.log
    assert not queue.jobs()
    assert not (tmp_path / "slurm.zarr.work").exists()


@pytest.mark.parametrize(
    ("number", "partition"),
    [(signal.SIGTERM, "test"), (signal.SIGINT, "closed"), (signal.SIGHUP, "closed")],
)
def test_a_signal_leaves_no_job_and_no_key(queue, tmp_path, job, number, partition):
    """The node has room for four of the jobs, and the closed partition for none."""
    options = "--dask", queue.config(jobs=6, queue=partition)

    def as_from_a_terminal():
        signal.signal(number, signal.SIG_DFL)

    process = Run(tmp_path, job, tmp_path / "out.zarr", *options, preexec_fn=as_from_a_terminal)
    if partition == "test":
        process.reach("read")
    until(lambda: queue.jobs("PENDING"))
    process.send_signal(number)
    process.finish(128 + number)
    assert re.search(rf"received {number.name}.*: cancelled", process.log, re.DOTALL)
    assert not queue.jobs()
    assert not list(tmp_path.rglob("*.pem"))


def test_jobs_end_when_the_driver_is_killed(queue, tmp_path, job):
    process = Run(tmp_path, job, tmp_path / "out.zarr", "--dask", queue.config())
    process.reach("read")
    assert queue.jobs()
    process.kill()
    process.finish(-signal.SIGKILL)
    until(lambda: not queue.jobs(), 90)
