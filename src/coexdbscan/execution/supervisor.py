"""The parent of a local cluster's workers: it forks them, replaces them and limits their memory.

It reads its orders from standard input. Whatever follows there, such as the end of the pipe when
the driver is killed, ends it and the workers. It starts no thread, so that forking is safe.
`local` says what this gains over Dask's nannies.
"""

import asyncio
import gc
import logging
import multiprocessing
import os
import pickle
import shutil
import sys
import traceback
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

from coexdbscan.execution.identity import code_identity

_WATCH_SECONDS = 0.1
_FAILED_STARTS_PER_WORKER = 3
# A worker's exit status if it never joined. Any other may come from a task, through a C library.
_CANNOT_START = 113


def _work(scheduler: str, threads: int, memory: int) -> None:
    from coexdbscan.execution.servers import QuietWorker

    async def serve() -> None:
        worker = QuietWorker(
            scheduler, nthreads=threads, memory_limit=memory, host="127.0.0.1", protocol="tls"
        )
        await worker
        await worker.finished()
        os._exit(0)  # Without waiting for a task whose result nobody can fetch.

    try:
        asyncio.run(serve())
    except Exception:
        traceback.print_exc()
        os._exit(_CANNOT_START)


def _limit_memory(worker: BaseProcess, memory: int) -> None:
    import dask.config
    import psutil

    share = dask.config.get("distributed.worker.memory.terminate")
    with suppress(psutil.Error):
        if share and psutil.Process(worker.pid).memory_info().rss > share * memory:
            worker.kill()
            worker.join()
            print(f"A worker outgrew its {memory / 1e6:.0f} MB, and restarts", file=sys.stderr)


def _supervise(scheduler: str, count: int, threads: int, memory: int) -> int:
    """Keep `count` workers alive until told to stop, and return the exit status."""
    fork = multiprocessing.get_context("fork")
    workers: list[BaseProcess] = []
    failed_starts = 0
    try:
        while failed_starts < _FAILED_STARTS_PER_WORKER * count:
            while len(workers) < count:
                workers.append(fork.Process(target=_work, args=(scheduler, threads, memory)))
                workers[-1].start()
            if 0 in wait([0, *(worker.sentinel for worker in workers)], _WATCH_SECONDS):
                return 0
            for worker in list(workers):
                _limit_memory(worker, memory)
                if worker.exitcode is not None:
                    failed_starts += worker.exitcode == _CANNOT_START
                    workers.remove(worker)
        return 1
    finally:
        for child in multiprocessing.active_children():
            child.kill()
        for child in multiprocessing.active_children():
            child.join()


def _configure(config: dict[str, object]) -> None:
    import dask.config
    from distributed.config import initialize_logging

    dask.config.update(dask.config.config, config)
    dask.config.set({"distributed.worker.http.routes": []})  # Never served, so not imported.
    if "logging" in config:
        initialize_logging(config)
    else:
        logging.getLogger("distributed").setLevel(logging.CRITICAL + 1)


def main(folder: str) -> None:
    gc.disable()  # Imports make no garbage, and frozen objects stay shared between the forks.
    import_module("coexdbscan.execution.servers")
    code_identity()  # Now, as the files may change before a worker is forked with this code.
    with suppress(ImportError):  # A task that needs the module reports what is wrong with it.
        for module in ("pipeline.run", "pipeline.methods.registry", "granules.formats.hdf5"):
            import_module(f"coexdbscan.{module}")
        # Numba sets itself up at the first call of a kernel, so let the forks share that too.
        import_module("coexdbscan.core.sphere").unit_vectors([], [])
    gc.freeze()
    gc.enable()
    status = 0
    with suppress(EOFError):
        *orders, config = pickle.load(open(0, "rb", buffering=0, closefd=False))  # noqa: SIM115
        _configure(config)
        status = _supervise(*orders)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(status)  # The driver is waiting, and an orderly exit takes a tenth of a second.


if __name__ == "__main__":
    main(sys.argv[1])
