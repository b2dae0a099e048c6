"""Tasks in flight on a Dask client: submission, results, lost tasks and the watch on progress.

Dask's `as_completed` would wait for ever on a cluster with no workers or a hung task, and Dask does
not retry a task whose workers were killed too often. The manual's timeouts cover both.
"""

import asyncio
import pickle
import queue
import time
import uuid
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, TypeAlias

from coexdbscan import __version__
from coexdbscan.errors import WorkerError
from coexdbscan.execution.attempt import attempt, check
from coexdbscan.execution.executor import Task
from coexdbscan.execution.placement import Patience
from coexdbscan.execution.progress import Progress
from coexdbscan.execution.signals import Interruptions
from coexdbscan.text import counted

if TYPE_CHECKING:
    from distributed import Client, Future

    from coexdbscan.execution.kernels import SharedKernels

_SURVEY_SECONDS = 0.5
# What `attempt` returned, or why Dask could not run it.
_Outcome: TypeAlias = tuple[bytes, str | None] | BaseException


class Crew(Protocol):
    """Workers that this run starts, known by their plan before they arrive."""

    slots: int
    task_memory: int
    advice: str
    """What to try when none arrives."""

    def tend(self) -> None:
        """Raise WorkerError if the workers cannot be started."""

    def awaited(self) -> list[str]:
        """How the batch jobs stand that have not connected yet."""


class WorkerTraceback(Exception):
    """Where on its worker a task failed."""


@dataclass
class _Sent:
    task: Task
    pickled: bytes
    losses: int = 0


class Pool:
    """The `Executor` on Dask. A task's key is its stage, its subject and a unique word."""

    def __init__(
        self,
        client: "Client",
        markers: bytes,
        crew: Crew | None,
        interruptions: Interruptions,
        progress: Progress,
        kernels: "SharedKernels | None" = None,
    ) -> None:
        self._interruptions, self._progress = interruptions, progress
        self._client, self._markers, self._crew = client, markers, crew
        self._patience = Patience.configured()
        self._tasks: dict[Future, _Sent] = {}
        self._finished: queue.SimpleQueue[tuple[Future, _Outcome]] = queue.SimpleQueue()
        self._threads: dict[str, int] = {}
        self._smallest_share: int | None = None
        self._surveyed = time.monotonic()
        self._kernels = kernels

    @property
    def slots(self) -> int:
        return self._crew.slots if self._crew else max(1, sum(self._threads.values()))

    @property
    def task_memory(self) -> int | None:
        return self._crew.task_memory if self._crew else self._smallest_share

    @property
    def pending(self) -> int:
        return len(self._tasks)

    def submit(self, task: Task) -> None:
        import cloudpickle

        self._send(_Sent(task, cloudpickle.dumps(task.call)))

    def next(self) -> tuple[Task, object]:
        if not self._tasks:
            raise LookupError("no task is pending")
        while True:
            future, outcome = self._wait()
            sent = self._tasks.pop(future)
            future.release()
            if isinstance(outcome, BaseException):
                self._resubmit(sent, outcome)
                continue
            pickled, trace = outcome
            if trace is not None:
                raise pickle.loads(pickled) from WorkerTraceback(f"in {sent.task}:\n{trace}")
            result, kernels = pickle.loads(pickled)
            if self._kernels:
                self._kernels.add(kernels)
            return sent.task, result

    def admit_workers(self) -> None:
        """Wait for a first worker, and check those present. Later ones check themselves."""
        # An adaptive cluster starts workers only for a task.
        self.submit(Task(int, "start", "the workers"))
        self.next()
        self._survey()
        if self._crew is None:
            answers = self._client.run(check, __version__, self._markers, on_error="return")
            for answer in answers.values():
                # A worker that has just left is no reason to stop.
                if answer is not None and not isinstance(answer, OSError):
                    raise _unfit(answer)

    def cancel(self) -> None:
        """Withdraw the tasks that are still pending, and the kernels that were shared."""
        if self._kernels:
            self._kernels.withdraw()
        if self._tasks and self._client.status == "running":
            with suppress(OSError):
                self._client.cancel(list(self._tasks))
        self._tasks.clear()

    def _send(self, sent: _Sent) -> None:
        self._require_scheduler()
        future = self._client.submit(
            attempt,
            __version__,
            self._markers,
            sent.pickled,
            key=(sent.task.stage, sent.task.subject, uuid.uuid4().hex),
            priority=sent.task.priority,
        )
        self._tasks[future] = sent
        assert self._client.loop is not None
        self._client.loop.add_callback(self._collect, future)

    async def _collect(self, future: "Future") -> None:
        """Fetch a result on the client's event loop, so that `next` never waits on one worker."""
        try:
            outcome = await future
        except (Exception, asyncio.CancelledError) as error:
            outcome = error
        self._finished.put((future, outcome))

    def _wait(self) -> tuple["Future", _Outcome]:
        """The next future to finish, with its outcome, for as long as patience lasts."""
        staffed = unstaffed = time.monotonic()
        while True:
            self._interruptions.check()
            now = time.monotonic()
            if now - self._surveyed >= _SURVEY_SECONDS:
                self._survey()
                if self._threads:
                    staffed = now
                else:
                    unstaffed = now  # Time in a batch queue does not count as a stall.
                self._progress.remind(self._situation())
                if self._finished.empty():
                    self._require_hope(now - staffed, now - unstaffed)
            with suppress(queue.Empty):
                return self._finished.get(timeout=_SURVEY_SECONDS)

    def _situation(self) -> str:
        tasks, workers = counted(self.pending, "task"), counted(len(self._threads), "worker")
        situation = f"waiting for {tasks} on {workers}" if self._threads else "waiting for a worker"
        return "; ".join([situation, *(self._crew.awaited() if self._crew else [])])

    def _require_hope(self, without_workers: float, without_progress: float) -> None:
        if without_workers > self._patience.for_workers:
            advice = self._crew.advice if self._crew else "start some on the Dask cluster"
            raise WorkerError(
                f"no worker for {without_workers:.0f} s; {advice}, "
                "or raise coexdbscan.worker-timeout in the Dask configuration"
            )
        if without_progress > self._patience.for_progress:
            raise WorkerError(
                f"no task has finished for {without_progress:.0f} s; look for a hung file system "
                "or paused workers, or raise coexdbscan.progress-timeout in the Dask configuration"
            )

    def _survey(self) -> None:
        """Learn which workers are present, and the memory of any new ones."""
        self._require_scheduler()
        if self._crew:
            self._crew.tend()
        try:
            threads = self._client.nthreads()
            if self._crew is None and threads != self._threads:
                workers = self._client.scheduler_info(n_workers=-1)["workers"].values()
                shares = [w["memory_limit"] // w["nthreads"] for w in workers if w["memory_limit"]]
                self._smallest_share = min(shares, default=self._smallest_share)
        except OSError as error:
            raise WorkerError(f"lost the Dask scheduler: {error}") from error
        for address in sorted(self._threads.keys() - threads.keys()):
            self._progress.event(f"lost the worker at {address}; any task that it had runs again")
        self._threads, self._surveyed = threads, time.monotonic()

    def _require_scheduler(self) -> None:
        if self._client.status != "running":
            raise WorkerError("lost the Dask scheduler, or its client was closed")

    def _resubmit(self, sent: _Sent, error: BaseException) -> None:
        from distributed import KilledWorker

        if not isinstance(error, KilledWorker | CancelledError | asyncio.CancelledError | OSError):
            raise _unfit(error) from error
        sent.losses += 1
        if sent.losses > self._patience.resubmissions:
            raise WorkerError(
                f"{sent.task} was lost with its worker again and again; give each worker "
                "more memory (--memory) or a longer walltime, or lower tiles.max_points"
            ) from error
        self._progress.event(
            f"{sent.task} was lost with its worker, and is resubmitted "
            f"({sent.losses} of {self._patience.resubmissions} times)"
        )
        self._send(sent)


def _unfit(error: BaseException) -> WorkerError:
    """Explain a failure that came before the task itself could start."""
    if isinstance(error, WorkerError):
        return error
    return WorkerError(
        f"the Dask cluster cannot run this run's tasks ({type(error).__name__}: {error}); "
        f"install coexdbscan {__version__} for the scheduler and every worker"
    )
