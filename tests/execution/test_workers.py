import os
import re
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import dask
import psutil
import pytest
import yaml
from distributed import get_client

from coexdbscan.errors import GranuleError, JobError, TaskKilledWorkerError, WorkerError
from coexdbscan.execution.connection import connect
from coexdbscan.execution.placement import Placement
from coexdbscan.execution.progress import show_progress
from coexdbscan.execution.signals import Interruptions
from coexdbscan.storage.disk import OnDisk
from tests.execution.tasks import finish, submit
from tests.pipeline.processes import alive, answer, listening, served_without_keys, until

pytestmark = pytest.mark.slow

CONFIGS = Path(__file__).parents[2] / "cluster_configs"


def configured(folder, config, **options):
    (folder / "dask.yaml").write_text(yaml.safe_dump(config))
    return Placement(dask=folder / "dask.yaml", **options)


def drain(pool):
    return dict(finish(pool) for _ in range(pool.pending))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"workers": 0}, "workers: expected a whole number"),
        ({"memory": "lots"}, "memory: expected a size"),
        ({"memory": "4"}, "too little"),
        ({"scheduler": "tcp://127.0.0.1:1", "workers": 2}, "workers cannot be combined"),
        ({"client": "tcp://127.0.0.1:1"}, "client: expected"),
        ({"dask": Path("absent.yaml")}, "absent.yaml: No such file"),
        ({"dask": CONFIGS / "slurm.yaml", "scheduler": "tcp://127.0.0.1:1"}, "a running one"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(JobError, match=message):
        Placement(**options)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: [", "line 1: expected the node content"),
        ("KEY: secret\nKEY: secret", r"line 2: found duplicate key .KEY.\. Use [^\n]*$"),
        ("", "expected a mapping"),
        ("distributed: {}\ndistributed: {}", "duplicate key"),
        ("---\njobqueue: {slurm: {cores: 1, memory: 1GB, walltime: 12:00:00}}", "in quotes"),
        ("jobqueue: {slurm: {cores: 1, memory: 1GB, scheduler-options: a}}", "expected a mapping"),
        ("output: clusters.zarr", "not a Dask configuration"),
        ("jobqueue: {slurm: {}, pbs: {}}", "exactly one of"),
        ("jobqueue: {slurm: }", "has no settings"),
        ("jobqueue: {slurm: {cores: 1}}", "slurm.memory: expected a size"),
        ("jobqueue: {slurm: {cores: 1, memory: 1GB, walltme: 1}}", "walltme: unknown key"),
        ("jobqueue: {slurm: {cores: 1, memory: 1GB, walltime: 12:00:00}}", "in quotes"),
        ('jobqueue: {slurm: {cores: 1, memory: 1GB, name: "a\\nrm b"}}', "cannot hold"),
        ("jobqueue: {local: {scheduler-options: {host: 127.0.0.2}}}", "stays on loopback"),
        ("coexdbscan: {timeout: 1h}", "timeout: unknown key"),
        ("coexdbscan: {worker-timeout: soon}", "expected a duration"),
        ("distributed: {adaptive: {maximum: 0}}", "maximum: expected a whole number"),
    ],
)
def test_bad_files_are_refused(tmp_path, text, message):
    (tmp_path / "dask.yaml").write_text(text)
    with (
        pytest.raises(JobError, match=message),
        connect(Placement(dask=tmp_path / "dask.yaml"), [OnDisk(tmp_path)]),
    ):
        pass


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("start", ["", "---\n"])
def test_a_file_means_what_it_means_to_dask(tmp_path, start):
    values = "y, N, no, on, null, 12:00:00, 02:00:00, 010, 12e3, 1e-3, 1.5e3, 1.5e+3, 127.0.0.1:80"
    (tmp_path / "dask.yaml").write_text(f"{start}distributed: {{values: [{values}]}}")
    [expected] = dask.config.collect_yaml([str(tmp_path)])
    assert repr(Placement(dask=tmp_path / "dask.yaml").config) == repr(expected)


def test_default_cluster_serves_no_stranger_and_leaves_nothing(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    driver = psutil.Process()
    sockets_before, children_before = listening([driver]), set(driver.children(recursive=True))
    config_before = dask.config.get("distributed.worker.memory.pause")
    with connect(Placement(), [OnDisk(tmp_path)]) as pool:
        assert pool.slots == dask.system.CPU_COUNT
        children = set(driver.children(recursive=True)) - children_before
        until(lambda: len(listening(children)) >= pool.slots)
        sockets = listening([driver, *children]) - sockets_before
        assert {host for host, _ in sockets} == {"127.0.0.1"}
        assert [served_without_keys(address) for address in sockets] == [None] * (1 + pool.slots)
        (key,) = tmp_path.rglob("key.pem")
        assert key.stat().st_mode & 0o077 == key.parent.stat().st_mode & 0o077 == 0
        submit(pool, abs, -1, tag="still works")
        assert finish(pool) == ("still works", 1)
    assert capfd.readouterr() == ("", "")
    assert not alive(children)
    assert listening([driver]) <= sockets_before
    assert not list(tmp_path.iterdir())
    assert dask.config.get("distributed.worker.memory.pause") == config_before


def test_the_probe_sees_the_open_ports_of_a_plain_cluster(client):
    scheduler = client.cluster.scheduler
    assert served_without_keys(("127.0.0.1", scheduler.port)) == "plain"
    assert served_without_keys(("127.0.0.1", scheduler.http_server.port)) == "plain"


def test_a_dashboard_is_served_on_request_and_opens_nothing_else(tmp_path):
    options = {"dashboard_address": ":0", "protocol": "tcp"}
    config = {"jobqueue": {"local": {"scheduler-options": options}}}
    before = listening([psutil.Process()])
    with connect(configured(tmp_path, config, workers=1), [OnDisk(tmp_path)]):
        sockets = listening([psutil.Process()]) - before
        (dashboard,) = filter(served_without_keys, sockets)
        assert len(sockets) == 2 and dashboard[0] == "127.0.0.1"
        assert b"200 OK" in answer(dashboard, b"GET /json/counts.json HTTP/1.0\r\n\r\n")


def test_a_task_can_reach_its_own_scheduler(tmp_path):
    """As Dask does when a task computes a lazy array."""
    with connect(Placement(workers=1), [OnDisk(tmp_path)]) as pool:
        submit(pool, lambda: len(get_client().nthreads()))
        assert finish(pool)[1] == 1


def test_results_and_exceptions_come_back_quietly(tmp_path, capfd):
    def fail():
        raise GranuleError("a.nc: truncated")

    with connect(Placement(dask=CONFIGS / "local.yaml"), [OnDisk(tmp_path)]) as pool:
        assert (pool.slots, pool.task_memory) == (2, 4_000_000_000)
        submit(pool, fail)
        with pytest.raises(GranuleError, match=r"^a\.nc: truncated$"):
            finish(pool)
        for number in range(50):
            submit(pool, pow, number, 2, tag=number)
        submit(pool, len, (abs, -1), tag="not a Dask task")
        assert drain(pool) == {"not a Dask task": 2} | {n: n * n for n in range(50)}
    assert capfd.readouterr() == ("", "")


def test_memory_limit_ends_a_worker_but_never_pauses_it(tmp_path):
    def hold(share):
        ballast = b"x" * int(share * 500e6 - psutil.Process().memory_info().rss)
        time.sleep(0.5 if share < 1 else 60)
        sys.ballast = ballast

    config = {"distributed": {"scheduler": {"allowed-failures": 0}}}
    config["coexdbscan"] = {"resubmissions": 1, "progress-timeout": "30s"}
    with connect(
        configured(tmp_path, config, workers=1, memory="500MB"), [OnDisk(tmp_path)]
    ) as pool:
        submit(pool, hold, 0.87, tag="nearly full")
        finish(pool)
        submit(pool, hold, 1.2, tag="too much")
        with pytest.raises(TaskKilledWorkerError, match=r"outgrew the worker's 475 MB.*--memory"):
            finish(pool)


def test_a_killed_supervisor_is_replaced(tmp_path):
    with connect(Placement(workers=1), [OnDisk(tmp_path)]) as pool:
        submit(pool, os.getpid)
        worker = psutil.Process(finish(pool)[1])
        worker.parent().kill()
        worker.kill()
        submit(pool, os.getpid)
        assert finish(pool)[1] != worker.pid


def test_a_stall_ends_the_run(tmp_path):
    placement = configured(tmp_path, {"coexdbscan": {"progress-timeout": "1s"}}, workers=1)
    with connect(placement, [OnDisk(tmp_path)]) as pool:
        submit(pool, time.sleep, 600)
        with pytest.raises(WorkerError, match=r"no task has finished.*progress-timeout"):
            finish(pool)


UNGUARDED_SCRIPT = """
import sys, time
from pathlib import Path
from coexdbscan.execution.connection import connect
from coexdbscan.execution.executor import Task
from coexdbscan.execution.placement import Placement
from coexdbscan.storage.disk import OnDisk
assert "distributed" not in sys.modules
with connect(Placement(workers=2), [OnDisk(Path(sys.argv[1]))]) as pool:
    pool.submit(Task(lambda: time.sleep(600), "sleep", "nothing"))
    print("working", flush=True)
    pool.next()
"""


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_workers_end_with_their_driver(tmp_path, number):
    (tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    (temporary := tmp_path / "temporary").mkdir()
    command = [sys.executable, tmp_path / "script.py", tmp_path]
    environment = {**os.environ, "TMPDIR": str(temporary)}
    with psutil.Popen(command, stdout=subprocess.PIPE, env=environment) as driver:
        assert driver.stdout.readline() == b"working\n"
        children = driver.children(recursive=True)
        driver.send_signal(number)
    assert len(children) == 3
    until(lambda: not alive(children), 10)
    assert not list(temporary.iterdir())


def test_a_signal_inside_a_finalizer_still_ends_the_run(tmp_path, capfd):
    class Garbage:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)

    with (
        pytest.raises(SystemExit, match="143"),
        connect(Placement(workers=1), [OnDisk(tmp_path)]) as pool,
    ):
        submit(pool, time.sleep, 600)
        Garbage()
        finish(pool)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    assert capfd.readouterr().err == ""


def test_a_signal_is_logged_inside_an_outer_handler(tmp_path, client, capfd):
    with (
        pytest.raises(SystemExit, match="143"),
        Interruptions(),
        connect(Placement(client=client), [OnDisk(tmp_path)], show_progress(True)),
    ):
        signal.raise_signal(signal.SIGTERM)
    assert "received SIGTERM" in capfd.readouterr().err
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_a_users_client_stays_open_without_our_tasks(tmp_path, client):
    theirs = client.submit(abs, -1)
    with connect(Placement(client=client), [OnDisk(tmp_path)]) as pool:
        assert (pool.slots, pool.task_memory) == (2, 10_000_000_000)
        for _ in range(200):
            submit(pool, time.sleep, 0.5)
    until(lambda: set(client.cluster.scheduler.tasks) == {theirs.key}, 10)
    assert theirs.result() == 1


def test_scheduler_address(tmp_path, client):
    with connect(Placement(scheduler=client.scheduler.address), [OnDisk(tmp_path)]) as pool:
        submit(pool, abs, -1, tag="a")
        assert finish(pool) == ("a", 1)
        threading.Timer(0.2, client.cluster.close).start()
        submit(pool, time.sleep, 1, tag="b")
        with pytest.raises(WorkerError, match="lost the Dask scheduler"):
            finish(pool)


def test_no_workers_ends_the_run(tmp_path, client):
    client.cluster.scale(0)
    until(lambda: not client.nthreads())
    with (
        dask.config.set({"coexdbscan.worker-timeout": "0.5s"}),
        pytest.raises(WorkerError, match=r"no worker for.*worker-timeout"),
        connect(Placement(client=client), [OnDisk(tmp_path)]),
    ):
        pass


def test_a_late_worker_must_see_the_same_folders(tmp_path):
    with connect(Placement(workers=1), [OnDisk(tmp_path)]) as pool:
        # To the next worker, the folder now looks like another disk's folder of that name.
        next(tmp_path.iterdir()).unlink()
        submit(pool, os.getpid)
        psutil.Process(finish(pool)[1]).kill()
        submit(pool, os.getpid)
        with pytest.raises(WorkerError, match=re.escape(f"does not see {tmp_path}")):
            finish(pool)


class FullForWorkers(OnDisk):
    def __truediv__(self, name):
        return FullForWorkers(self.path / name)

    def create(self, durable=False):
        if threading.current_thread() is not threading.main_thread():
            raise OSError(28, "No space left")
        return super().create(durable)


def test_a_worker_must_be_able_to_write_through_the_storage(tmp_path, client):
    with (
        pytest.raises(WorkerError, match=re.escape(f"cannot write {tmp_path}: No space left")),
        connect(Placement(client=client), [FullForWorkers(tmp_path)]),
    ):
        pass
    assert not list(tmp_path.iterdir())
