"""Workers that share nothing with the driver or each other but the bucket."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from distributed import Client, LocalCluster

from tests.bucket.scenes import Prefix
from tests.bucket.servers import KEY, SECRET
from tests.pipeline.runs import windows_of

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("real_server")]

# Each gets an empty file system of its own in place of the folder that comes next.
HIDING = ["unshare", "-Urm", "sh", "-c", 'mount -t tmpfs none "$0" && cd "$0" && exec "$@"']


def test_from_granules_to_a_result_in_the_bucket(out, jobs, endpoint, tmp_path_factory, capfd):
    hidden = tmp_path_factory.getbasetemp()
    if not shutil.which("unshare") or subprocess.run([*HIDING, hidden, "true"]).returncode:
        pytest.skip("mount namespaces are not allowed")
    job, expected = jobs[0]
    granules = Prefix(endpoint, f"{out.key}-granules")
    for path in Path(job["input"]["granules"]).parent.iterdir():
        granules.put(path.name, path.read_bytes())
    job = {**job, "input": {**job["input"], "granules": f"{granules.url}/*.nc"}}

    with ExitStack() as stack:
        loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        cluster = stack.enter_context(LocalCluster(n_workers=0, **loopback))
        client = stack.enter_context(Client(cluster, set_as_default=False))
        command = [
            *(*HIDING, hidden, sys.executable, "-m", "distributed.cli.dask_worker"),
            *(cluster.scheduler_address, "--nthreads=1", "--no-nanny", "--memory-limit=4GB"),
            *("--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"),
        ]
        for _ in range(2):
            worker = subprocess.Popen(command, env={**os.environ, "TMPDIR": str(hidden)})
            stack.callback(stack.enter_context(worker).kill)
        client.wait_for_workers(2, timeout=120)
        devices = client.run(lambda: Path.cwd().stat().st_dev).values()
        assert len({*devices, hidden.stat().st_dev}) == 3

        result = out.run(job, client=client)
        tasks = client.run(lambda dask_worker: dask_worker.state.executed_count)
        log = client.run_on_scheduler(lambda dask_scheduler: str(dask_scheduler.transition_log))
    assert min(tasks.values()) > 1
    assert (result.windows["tiles"] > 1).all()
    assert windows_of(out.url) == expected
    assert not out.leftovers()
    log += "".join(capfd.readouterr())
    assert KEY not in log and SECRET not in log
