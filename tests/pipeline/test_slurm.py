"""Runs through a real SLURM. Start them with `.ci/slurm run pytest`."""

import os
import subprocess

import psutil
import pytest
import yaml

from coexdbscan.errors import WorkerError
from coexdbscan.pipeline.workers import Placement, connect
from tests.pipeline.processes import listening, until

pytestmark = pytest.mark.skipif(
    "COEXDBSCAN_TEST_SLURM" not in os.environ, reason="no test SLURM; see .ci/slurm"
)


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


def test_a_job_of_two_workers_uses_tls_and_is_replaced(queue, tmp_path):
    (odd := tmp_path / """a b'c"d $(e) %j""").mkdir()
    config = queue.config(cores=2, **{"log-directory": str(odd / "logs")})

    def whereabouts():
        from distributed import get_worker

        worker = get_worker()
        return (
            os.environ["SLURM_JOB_ID"],
            worker.address,
            worker.memory_manager.memory_pause_fraction,
        )

    with connect(Placement(dask=config), [odd]) as pool:
        assert (pool.slots, pool.task_memory) == (2, 1_000_000_000)
        pool.submit(whereabouts, tag=None)
        first_job, address, pause = pool.next()[1]
        assert address.startswith("tls://") and pause is False
        (key,) = odd.glob(".keys-*/key.pem")
        assert key.stat().st_mode & 0o077 == key.parent.stat().st_mode & 0o077 == 0
        assert {host for host, _ in listening([psutil.Process()])} == {"127.0.0.1"}

        subprocess.run(["scancel", first_job], check=True)
        until(lambda: set(queue.jobs()) - {first_job})
        pool.submit(whereabouts, tag=None)
        assert pool.next()[1][0] != first_job
    assert not queue.jobs()
    assert [path.name for path in odd.iterdir()] == ["logs"]
    assert (odd / "logs" / f"{queue.name}-{first_job}.err").exists()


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
        connect(Placement(dask=queue.config(**settings)), [tmp_path]),
    ):
        pass
    assert not queue.jobs()
