"""What runs tasks: Dask's workers (`pool`), or threads of this process."""

import heapq
import itertools
import queue
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, Protocol, Self


class Task(NamedTuple):
    """A pure call, which may be lost, repeated or run twice at once. Its result is small."""

    call: Callable[[], object]
    stage: str
    subject: str  # what it works on, as messages name it
    priority: int = 0  # higher ones go first

    def __str__(self) -> str:
        return f"the {self.stage} task of {self.subject}"


class Executor(Protocol):
    """For use from one thread."""

    @property
    def slots(self) -> int:
        """How many tasks can run at once: now, or soon for workers that are still queued."""

    @property
    def task_memory(self) -> int | None:
        """The bytes that one task may use on the smallest worker, or None if none has a limit."""

    @property
    def pending(self) -> int:
        """How many submitted tasks `next` has not yet returned."""

    def submit(self, task: Task) -> None: ...

    def next(self) -> tuple[Task, object]:
        """Wait for a task to finish, and return it with its result, or raise its exception.

        After TaskKilledWorkerError, as after a task's own exception, the other tasks go on.
        """


class Threads:
    """Runs tasks in this process. Kernels release the GIL, and nothing is pickled."""

    task_memory = None

    def __init__(self, slots: int) -> None:
        self.slots, self.pending = slots, 0
        self._pool = ThreadPoolExecutor(slots, "coexdbscan-task")
        self._waiting: list[tuple[int, int, Task]] = []
        self._order = itertools.count()
        self._finished: queue.SimpleQueue[tuple[Task, Future[object]]] = queue.SimpleQueue()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def submit(self, task: Task) -> None:
        heapq.heappush(self._waiting, (-task.priority, next(self._order), task))
        self.pending += 1

    def next(self) -> tuple[Task, object]:
        if not self.pending:
            raise LookupError("no task is pending")
        while self._waiting and self.pending - len(self._waiting) < 2 * self.slots:
            self._start(heapq.heappop(self._waiting)[-1])
        task, future = self._finished.get()
        self.pending -= 1
        error = future.exception()
        if error is not None:
            error.add_note(f"In {task}.")
        return task, future.result()

    def _start(self, task: Task) -> None:
        future = self._pool.submit(task.call)
        future.add_done_callback(lambda done: self._finished.put((task, done)))
