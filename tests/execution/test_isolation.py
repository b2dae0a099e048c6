"""Tasks that kill their workers, and the tasks that are lost beside them."""

import ctypes
import faulthandler
import os
import resource
import signal
import time
from collections import Counter
from functools import partial

import psutil
import pytest
import yaml
from distributed import Client, LocalCluster

from coexdbscan.errors import TaskKilledWorkerError, WorkerError
from coexdbscan.execution.connection import connect
from coexdbscan.execution.placement import Placement
from coexdbscan.execution.progress import Progress, show_progress
from coexdbscan.execution.stages import Work, Workers, each, once
from coexdbscan.storage.disk import OnDisk
from tests.execution.tasks import finish, submit
from tests.pipeline.processes import alive, until

pytestmark = pytest.mark.slow


def is_isolated():
    return "coexdbscan.execution.isolation" in psutil.Process().cmdline()


def record(log):
    """Note where a task ran, and return all such notes."""
    with log.open("a") as file:
        file.write("child " if is_isolated() else "worker ")
    return log.read_text().split()


def segfault(log):
    record(log)
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.string_at(0)


def bystander(value):
    """A task that lasts until its worker dies, so that Dask suspects it as much as the culprit."""
    print("output that is no answer")
    time.sleep(0 if is_isolated() else 600)
    return value


def surviving(call):
    """Work that gives the call's result, or how the call killed its process."""

    def stages():
        try:
            return (yield from once("read", call))
        except TaskKilledWorkerError as error:
            return (yield from once("report", partial(str, error.cause)))

    return Work("a.nc", stages(), handles=(TaskKilledWorkerError,))


def local(folder, threads=1, **settings):
    config = {"jobqueue": {"local": {"cores": threads, "processes": 1}}, **settings}
    (folder / "dask.yaml").write_text(yaml.safe_dump(config))
    return Placement(dask=folder / "dask.yaml")


def outcomes_of_a_crash(placement, folder):
    with connect(placement, [OnDisk(folder)]) as pool:
        calls = partial(bystander, "innocent"), partial(segfault, folder / "log")
        return set(Workers(pool, Progress()).run(map(surviving, calls)))


SEGFAULT = f"was ended by signal 11 ({signal.strsignal(11)})"


def test_a_crash_costs_two_workers_and_spares_the_task_beside_it(tmp_path):
    assert outcomes_of_a_crash(local(tmp_path, threads=2), tmp_path) == {"innocent", SEGFAULT}
    assert (tmp_path / "log").read_text().split() == ["worker"] * 2 + ["child"] * 2


def test_a_users_cluster_outlives_a_crash(tmp_path):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        LocalCluster(n_workers=1, threads_per_worker=2, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        assert outcomes_of_a_crash(Placement(client=client), tmp_path) == {"innocent", SEGFAULT}
        assert client.submit(abs, -1).result() == 1
    assert (tmp_path / "log").read_text().split() == ["worker"] * 4 + ["child"] * 2


def test_a_library_may_exit_any_number_of_times(tmp_path):
    """More often than a worker may fail to start."""
    statuses = [0, 1, 1, 2, 255]
    with connect(local(tmp_path), [OnDisk(tmp_path)]) as pool:
        work = (surviving(partial(os._exit, status)) for status in statuses)
        causes = sorted(Workers(pool, Progress()).run(work))
    assert causes == [f"exited with status {status}" for status in statuses]


def test_slow_tasks_outlast_many_that_crash_on_their_worker(tmp_path):
    crash, slow = partial(segfault, tmp_path / "log"), partial(time.sleep, 1)
    with connect(local(tmp_path, threads=4), [OnDisk(tmp_path)]) as pool:
        work = map(surviving, [slow, crash, crash] * 6)
        assert Counter(Workers(pool, Progress()).run(work)) == {None: 6, SEGFAULT: 12}


def test_work_that_does_not_handle_the_crash_ends_with_it(tmp_path):
    calls = [int, partial(segfault, tmp_path / "log")]
    with (
        connect(local(tmp_path), [OnDisk(tmp_path)]) as pool,
        pytest.raises(TaskKilledWorkerError, match=r"merge task of May kills.*11.*damaged file"),
    ):
        list(Workers(pool, Progress()).run([Work("May", each("merge", calls), (KeyError,))]))


def test_one_kill_of_an_isolated_task_is_no_verdict(tmp_path, capfd):
    def die_three_times():
        if len(record(tmp_path / "log")) <= 3:
            os.kill(os.getpid(), signal.SIGKILL)
        raise KeyError("its own error")

    with connect(local(tmp_path), [OnDisk(tmp_path)], show_progress(True)) as pool:
        submit(pool, die_three_times, tag="May")
        with pytest.raises(KeyError, match="its own error"):
            finish(pool)
    log = capfd.readouterr().err
    assert log.count("of May was lost with its worker, and is resubmitted in a process") == 1
    assert log.count("of May is resubmitted, as its process was ended by signal 9") == 1


def test_a_task_whose_workers_are_taken_away_is_not_blamed_and_leaves_no_process(tmp_path):
    def outlast_the_walltime():
        record(tmp_path / "log")
        (tmp_path / f"{os.getpid()}.pid").touch()
        os.kill(os.getppid() if is_isolated() else os.getpid(), signal.SIGKILL)
        time.sleep(600)

    placement = local(tmp_path, distributed={"scheduler": {"allowed-failures": 0}})
    with connect(placement, [OnDisk(tmp_path)]) as pool:
        submit(pool, outlast_the_walltime)
        with pytest.raises(WorkerError, match=r"again and again.*walltime") as caught:
            finish(pool)
        pids = {int(path.stem) for path in tmp_path.glob("*.pid")}
        until(lambda: not alive(each for each in psutil.process_iter() if each.pid in pids))
    assert type(caught.value) is WorkerError
    assert (tmp_path / "log").read_text().split() == ["worker", "child", "child"]


def test_workers_that_cannot_start_end_the_run(tmp_path, capfd):
    placement = local(tmp_path, distributed={"worker": {"preload": ["no_such_module"]}})
    with (
        pytest.raises(WorkerError, match="the local workers cannot start"),
        connect(placement, [OnDisk(tmp_path)]),
    ):
        pass
    assert "no_such_module" in capfd.readouterr().err
