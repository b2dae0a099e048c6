"""Workers on this machine, from the driver's side. `supervisor` is the other side.

Dask's `LocalCluster` imports the libraries once in each worker, after the driver has, and runs the
user's main script again in each, which then needs a guard. This one imports them once, beside the
driver, and forks. On two cores, a program that starts two workers, readies each and stops takes
1.4 s and 1.8 s of CPU with this, and 2.2 s and 3.5 s of CPU with `LocalCluster`.
"""

import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from typing import Self

from coexdbscan.errors import JobError, WorkerError
from coexdbscan.execution.placement import Placement, refuse_unknown, whole_number, worker_bytes

_KEYS = ("cores", "memory", "processes", "scheduler-options")
_ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("MKL", "OMP", "OPENBLAS")}


def module_path() -> str:
    """A PYTHONPATH with which another process finds modules where this one does."""
    return os.pathsep.join(os.path.abspath(folder) for folder in sys.path)  # noqa: PTH100


class LocalCrew:
    """Worker processes on loopback that end when the driver does, however it ends."""

    advice = "check that this machine has the memory to start them"

    def __init__(self, placement: Placement) -> None:
        self._placement = placement
        self._section = f"{placement.dask}: jobqueue.local"
        self._settings = placement.config.get("jobqueue", {}).get("local", {})
        refuse_unknown(self._section, self._settings, _KEYS)
        self.slots = self.task_memory = 0

    def __enter__(self) -> Self:
        self.folder = tempfile.mkdtemp(prefix="coexdbscan-dask-")
        self._launch()
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    @property
    def scheduler_options(self) -> dict[str, object]:
        import dask.config

        given = dask.config.get("jobqueue.local.scheduler-options", {}, self._placement.config)
        if not isinstance(given, dict) or given.keys() & {"host", "interface"}:
            raise JobError(f"{self._section}.scheduler-options: a local cluster stays on loopback")
        return {**given, "host": "127.0.0.1"}

    def start(self, scheduler: str, config: dict[str, object]) -> None:
        """Have the workers join the scheduler at this address, with these Dask settings."""
        count, threads, memory = self._size()
        self.slots, self.task_memory = count * threads, memory // threads
        self._orders = pickle.dumps((scheduler, count, threads, memory, config))
        self._send_orders()

    def tend(self) -> None:
        status = self._supervisor.poll()
        if status is None:
            return
        if status >= 0:
            raise WorkerError("the local workers cannot start; their error is printed above")
        self.stop()
        self._launch()
        self._send_orders()

    def awaited(self) -> list[str]:
        return []

    def stop(self) -> None:
        """End the workers at once. They hold nothing that a gentler end would save."""
        assert self._supervisor.stdin is not None
        if self._supervisor.stdin.closed:
            return
        if self.slots:
            with suppress(BrokenPipeError, subprocess.TimeoutExpired):
                self._supervisor.stdin.write(b"stop")
                self._supervisor.wait(5)
        if self._supervisor.returncode != 0:
            with suppress(ProcessLookupError):
                os.killpg(self._supervisor.pid, signal.SIGKILL)
        self._supervisor.stdin.close()
        self._supervisor.wait()

    def _launch(self) -> None:
        # In their own session, Ctrl-C passes the workers by.
        self._supervisor = subprocess.Popen(
            [sys.executable, "-P", "-m", "coexdbscan.execution.supervisor", self.folder],
            bufsize=0,
            stdin=subprocess.PIPE,
            env={**_ONE_THREAD, **os.environ, "PYTHONPATH": module_path()},
            start_new_session=True,
        )

    def _send_orders(self) -> None:
        assert self._supervisor.stdin is not None
        with suppress(BrokenPipeError):  # `tend` deals with a supervisor that has ended.
            self._supervisor.stdin.write(self._orders)

    def _size(self) -> tuple[int, int, int]:
        """The number of workers, and each one's threads and bytes."""
        from dask.system import CPU_COUNT
        from distributed.system import MEMORY_LIMIT

        def count_of(key: str, default: int) -> int:
            value = self._settings.get(key)
            return default if value is None else whole_number(f"{self._section}.{key}", value)

        cores = count_of("cores", count_of("processes", CPU_COUNT))
        processes = count_of("processes", cores)
        count = self._placement.worker_count() or processes
        if self._placement.memory is not None:
            memory = worker_bytes("memory", self._placement.memory)
        elif self._settings.get("memory") is not None:
            memory = worker_bytes(f"{self._section}.memory", self._settings["memory"], count)
        else:
            memory = MEMORY_LIMIT // count
        if memory < 100_000_000:
            raise JobError(f"workers: this machine has too little memory for {count}")
        return count, max(1, cores // processes), memory
