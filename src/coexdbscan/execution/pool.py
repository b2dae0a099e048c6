"""Tasks in flight on a Dask client: submission, results, lost tasks and the watch on progress.

Dask's `as_completed` would wait for ever on a cluster with no workers or a hung task, and Dask does
not retry a task whose workers were killed too often. The manual's timeouts cover both.

A task that Dask gives up on is submitted again in `isolation`, which tells a task that kills
workers from the tasks that were only lost beside it.
"""

import asyncio
import pickle
import queue
import time
import uuid
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, TypeAlias

from coexdbscan.errors import TaskKilledWorkerError, WorkerError
from coexdbscan.execution.attempt import Answer, attempt, check
from coexdbscan.execution.executor import Task
from coexdbscan.execution.identity import code_identity
from coexdbscan.execution.isolation import Crash, attempt_in_child
from coexdbscan.execution.placement import Patience
from coexdbscan.execution.progress import Progress
from coexdbscan.execution.signals import Interruptions
from coexdbscan.text import counted

if TYPE_CHECKING:
    from distributed import Client, Future

    from coexdbscan.execution.kernels import SharedKernels

_SURVEY_SECONDS = 0.5
# What the worker returned, or why Dask could not run the task.
_Outcome: TypeAlias = Answer | Crash | BaseException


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
class _CallOnLoad:
    """A call that is made by unpickling it, so that the task which Dask sees names no code of ours.

    A worker that cannot import a task's function shuts down without telling the client why. This
    way the ImportError is the task's exception, and reaches the user.
    """

    function: Callable[..., object]
    arguments: tuple[object, ...]

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...]]:
        return self.function, self.arguments


@dataclass
class _Sent:
    task: Task
    pickled: bytes
    is_isolated: bool = False
    losses: int = 0  # how often Dask has given up on the task, since the latest new suspect
    crashes: int = 0  # how many of the task's own processes have died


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
                self._retry_lost(sent, outcome)
                continue
            if isinstance(outcome, Crash):
                self._retry_crashed(sent, outcome)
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
            answers = self._client.run(check, code_identity(), self._markers, on_error="return")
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
        function = attempt_in_child if sent.is_isolated else attempt
        call = _CallOnLoad(function, (code_identity(), self._markers, sent.pickled))
        future = self._client.submit(
            pickle.loads,
            pickle.dumps(call),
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

    def _retry_lost(self, sent: _Sent, error: BaseException) -> None:
        """Resubmit, in isolation, a task that Dask gave up on. Raise if that happened too often."""
        from distributed import KilledWorker

        if not isinstance(error, KilledWorker | CancelledError | asyncio.CancelledError | OSError):
            raise _unfit(error) from error
        if not sent.is_isolated:
            # This new suspect may be what cost the isolated tasks their workers.
            for other in self._tasks.values():
                other.losses = 0
        sent.is_isolated = True
        sent.losses += 1
        if sent.losses > self._patience.resubmissions:
            raise WorkerError(
                f"{sent.task} was lost with its worker again and again; look in the workers' logs "
                "for what ended them, such as a walltime, pre-emption or too little memory "
                "(--memory)"
            ) from error
        self._progress.event(
            f"{sent.task} was lost with its worker, and is resubmitted in a process of its own"
        )
        self._send(sent)

    def _retry_crashed(self, sent: _Sent, crash: Crash) -> None:
        """Resubmit a task whose own process died, or raise TaskKilledWorkerError.

        A single crash is not proof, as the process may have been killed from outside.
        """
        sent.crashes += 1
        if sent.crashes >= self._patience.resubmissions:
            raise TaskKilledWorkerError(
                f"{sent.task} kills its worker: run alone, its process {crash.cause}. A crash "
                "points to a damaged file or a faulty library. For lack of memory, which may also "
                "show as signal 9, raise --memory or lower tiles.max_points",
                crash.cause,
                sent.task,
            )
        self._progress.event(f"{sent.task} is resubmitted, as its process {crash.cause}")
        self._send(sent)


def _unfit(error: BaseException) -> WorkerError:
    """Explain a failure that came before the task itself could start."""
    if isinstance(error, WorkerError):
        return error
    return WorkerError(
        f"a worker cannot run this run's tasks ({type(error).__name__}: {error}); this run has "
        f"coexdbscan {code_identity()}, so install the same code on every node"
    )
