"""Workers that share no cache get their kernels through Dask."""

import os
import subprocess
import sys
from contextlib import ExitStack

from distributed import Client, LocalCluster

from coexdbscan import run
from coexdbscan.pipeline.warmup import Warmer
from coexdbscan.synthetic import write_archive

LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
WORKER = [sys.executable, "-m", "distributed.cli.dask_worker", "--no-nanny", *LOOPBACK]
NO_COMPILER = """
from coexdbscan.core.compile.internals import Compiler

def compile_extra(compiler, function, original=Compiler.compile_extra):
    assert function.__module__.split(".")[2] not in ("index", "dbscan", "constraints"), function
    return original(compiler, function)

Compiler.compile_extra = compile_extra
"""


def test_a_worker_that_joins_late_with_an_empty_cache_is_sent_the_kernels(tmp_path, monkeypatch):
    job = write_archive(tmp_path / "archive", 2, 2000)
    options = {"n_workers": 0, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with ExitStack() as stack:
        cluster = stack.enter_context(LocalCluster(**options))
        client = stack.enter_context(Client(cluster))

        def start_worker(*flags, **env):
            command = [*WORKER, cluster.scheduler_address, "--nthreads", "1", *flags]
            worker = stack.enter_context(subprocess.Popen(command, env=os.environ | env))
            stack.callback(worker.kill)
            return worker

        def warm_up_and_replace_the_worker(warmer, tiled, warm_up=Warmer._warm_up):
            yield from warm_up(warmer, tiled)
            first.kill()
            start_worker("--preload", NO_COMPILER, NUMBA_CACHE_DIR=str(tmp_path / "empty"))

        first, plugins = start_worker(), set(cluster.scheduler.worker_plugins)
        monkeypatch.setattr(Warmer, "_warm_up", warm_up_and_replace_the_worker)
        result = run(job, client=client, progress=False)
        assert first.poll() is not None
        assert set(cluster.scheduler.worker_plugins) == plugins
    assert len(result.clusters()) > 0
    assert list((tmp_path / "empty/coexdbscan").iterdir())
