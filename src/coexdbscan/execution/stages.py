"""Work that goes in stages, and running many such pieces of work side by side.

A piece of work is a coroutine, written as a generator. It hands calls to the workers with
`yield from each(...)`, and gets their results back, so it reads from top to bottom like any
function. It may also `start` other work, and `wait_for` any future. All coroutines run in the
caller's thread, and switch only where they yield, so they need no locks.
"""

import heapq
import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar, cast

from coexdbscan.errors import TaskKilledWorkerError
from coexdbscan.execution.executor import Executor, Task
from coexdbscan.execution.progress import Progress
from coexdbscan.redaction import redact

T = TypeVar("T")

_BUNDLE_POINTS = 200_000  # small calls share a task up to this load ...
_BUNDLE_CALLS = 256  # ... and this number
TASKS_PER_SLOT = 3  # enough in flight that no worker waits for the driver


class Stage(NamedTuple):
    """Calls that must all finish before their work goes on."""

    name: str
    calls: Sequence[Callable[[], object]]
    loads: Sequence[int] | None  # each call's observations, if small calls may share a task
    steps: int  # what each call counts for in the progress shown
    shares: int = 1  # how many works may share a task, if each has one call in such a stage


# A coroutine yields a stage to run, work to start, a future to wait for, or None for its turn.
Stages: TypeAlias = Generator["Stage | Work | Future | None", Any, T]


def each(
    name: str, calls: Sequence[Callable[[], T]], loads: Sequence[int] | None = None, steps: int = 1
) -> Stages[list[T]]:
    """Have the workers make these calls, and return their results in order."""
    return (yield Stage(name, calls, loads, steps)) if calls else []


def once(name: str, call: Callable[[], T], steps: int = 1, shares: int = 1) -> Stages[T]:
    """Have a worker make one call. Up to `shares` such calls of other works may share its task."""
    [result] = yield Stage(name, [call], None, steps, shares)
    return result


def start(work: "Work[T]") -> Stages[Future[T]]:
    """Start other work, with the caller's priority, and return the future of its outcome."""
    return (yield work)


def wait_for(futures: Iterable[Future]) -> Stages[None]:
    for future in list(futures):
        if not future.done():
            yield future


def turn() -> Stages[None]:
    """Wait until the workers have room for another task, and no earlier work wants it."""
    yield None


def run_here(stages: Stages[T]) -> T:
    """Make every call in this thread. The work must ask for nothing but stages."""
    try:
        stage = next(stages)
        while True:
            assert isinstance(stage, Stage)
            stage = stages.send([call() for call in stage.calls])
    except StopIteration as stop:
        return cast(T, stop.value)


class Work(NamedTuple, Generic[T]):
    """A generator of stages, and how to run it.

    A task's exception ends `Workers.run`, unless the work `handles` its type. It is then raised in
    `stages`, once the stage has ended. That includes TaskKilledWorkerError.
    """

    subject: str  # how messages and Dask's dashboard name it
    stages: Stages[T]
    handles: tuple[type[Exception], ...] = ()
    is_shown: bool = True  # in the progress


class _Failure(NamedTuple):
    error: Exception


@dataclass
class _Active:
    work: Work
    priority: int
    outcome: Future = field(default_factory=Future)
    stage: Stage = field(init=False)
    results: list[object] = field(default_factory=list)  # of its stage's calls
    unfinished: int = 0  # of its stage's tasks


class _Part(NamedTuple):
    """Some calls of one work's stage, which go in one task."""

    active: _Active
    calls: slice


class Workers:
    """An executor, with the progress that is shown of it.

    Attributes
    ----------
    is_waiting : bool
        After an exception, whether it came while `run` waited, and so not in the midst of any work.
    """

    def __init__(self, executor: Executor, progress: Progress) -> None:
        self.executor, self.progress = executor, progress
        self.is_waiting = False

    def run(
        self, work: Iterable[Work[T] | None], unblock: Callable[[], None] | None = None
    ) -> Iterator[T]:
        """Run work side by side, earliest first, and yield each outcome as it comes.

        The next piece of work is taken only when there is room for it. None in its place says that
        there is none for now. If all work then waits for futures, `unblock` must finish one.
        """
        loop, source, positions = _Loop(self), iter(work), itertools.count(1)
        ended: deque[Future[T]] = deque()
        self.is_waiting = False
        while True:
            loop.resume_all()
            while ended:
                yield ended.popleft().result()
            if self.executor.pending < TASKS_PER_SLOT * self.executor.slots:
                if loop.give_turn():
                    continue
                if item := next(source, None):
                    loop.start(item, -next(positions)).add_done_callback(ended.append)
                    continue
                if loop.submit_shared():
                    continue
            if self.executor.pending:
                loop.finish_a_task()
            elif loop.is_blocked:
                assert unblock, "some work waits for a future that nothing will finish"
                unblock()
            else:
                return

    def run_one(self, subject: str, stages: Stages[T]) -> T:
        [outcome] = self.run([Work(subject, stages)])
        return outcome

    def drain(self, expected: type[Exception]) -> None:
        """Wait for the tasks that were in flight when one failed. They may fail likewise."""
        while self.executor.pending:
            with suppress(expected):
                self.executor.next()


class _Loop:
    """The coroutines of one call of `Workers.run`. Each is ready, or waits for one thing."""

    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._ready: deque[_Active] = deque()
        self._turns: list[tuple[int, int, _Active]] = []  # a heap, with the earliest work first
        self._order = itertools.count()
        self._sharing: dict[str, list[_Part]] = defaultdict(list)  # by stage, not yet submitted
        self._in_flight: dict[int, list[_Part]] = {}  # by the task's id
        self._unfinished = 0

    @property
    def is_blocked(self) -> bool:
        """With no task in flight, whether any work is left."""
        return self._unfinished > 0

    def start(self, work: Work[T], priority: int) -> Future[T]:
        self._ready.append(active := _Active(work, priority))
        self._unfinished += 1
        return active.outcome

    def give_turn(self) -> bool:
        if not self._turns:
            return False
        self._ready.append(heapq.heappop(self._turns)[-1])
        return True

    def resume_all(self) -> None:
        while self._ready:
            self._resume(self._ready.popleft())

    def _resume(self, active: _Active) -> None:
        stages, results, active.results = active.work.stages, active.results, []
        failures = [each.error for each in results if isinstance(each, _Failure)]
        try:
            wanted = stages.throw(failures[0]) if failures else stages.send(results or None)
            while isinstance(wanted, Work):
                wanted = stages.send(self.start(wanted, active.priority))
        except StopIteration as stop:
            self._unfinished -= 1
            return active.outcome.set_result(stop.value)
        if isinstance(wanted, Stage):
            self._begin_stage(active, wanted)
        elif isinstance(wanted, Future):
            wanted.add_done_callback(lambda _: self._ready.append(active))
        else:
            heapq.heappush(self._turns, (-active.priority, next(self._order), active))

    def _begin_stage(self, active: _Active, stage: Stage) -> None:
        parts = [_Part(active, calls) for calls in _bundles(stage)]
        active.stage, active.unfinished = stage, len(parts)
        active.results = [None] * len(stage.calls)
        if active.work.is_shown:
            self._workers.progress.expect(stage.name, len(stage.calls) * stage.steps)
        if stage.shares == 1:
            for part in parts:
                self._submit([part])
            return
        self._sharing[stage.name] += parts
        if len(self._sharing[stage.name]) >= stage.shares:
            self._submit(self._sharing.pop(stage.name))

    def submit_shared(self) -> bool:
        """Submit a shared task that is not full, if there is one."""
        if not self._sharing:
            return False
        self._submit(self._sharing.pop(next(iter(self._sharing))))
        return True

    def _submit(self, parts: list[_Part]) -> None:
        first = parts[0].active
        calls = [(active.stage.calls[some], active.work.handles) for active, some in parts]
        subject = first.work.subject + (f" and {len(parts) - 1} more" if parts[1:] else "")
        task = Task(partial(_call_all, calls), first.stage.name, redact(subject), first.priority)
        self._in_flight[id(task)] = parts
        self._workers.executor.submit(task)

    def finish_a_task(self) -> None:
        """Wait for a task, and hand its results to the work that asked for them."""
        workers = self._workers
        workers.is_waiting = True
        try:
            task, found = workers.executor.next()
            results = iter(cast(list[object], found))
        except TaskKilledWorkerError as error:
            task, results = cast(Task, error.task), itertools.repeat(_Failure(error))
            if not all(isinstance(error, p.active.work.handles) for p in self._in_flight[id(task)]):
                raise
        workers.is_waiting = False
        for active, calls in self._in_flight.pop(id(task)):
            count = calls.stop - calls.start
            active.results[calls] = itertools.islice(results, count)
            if active.work.is_shown:
                workers.progress.advance(task.stage, count * active.stage.steps)
            active.unfinished -= 1
            if not active.unfinished:
                self._ready.append(active)


def _call_all(
    parts: Sequence[tuple[Sequence[Callable[[], object]], tuple[type[Exception], ...]]],
) -> list[object]:
    """Make the calls of each part. An exception that a part handles is the result of them all."""
    results: list[object] = []
    for calls, handled in parts:
        try:
            results += [call() for call in calls]
        except handled as error:
            results += [_Failure(error.with_traceback(None))] * len(calls)
    return results


def _bundles(stage: Stage) -> list[slice]:
    """The calls of each task. The heaviest come first, so that no worker is left with one last."""
    bundles, start, load = [], 0, 0
    for stop in range(1, len(stage.calls) + 1):
        load += _BUNDLE_POINTS if stage.loads is None else stage.loads[stop - 1]
        if load >= _BUNDLE_POINTS or stop - start == _BUNDLE_CALLS or stop == len(stage.calls):
            bundles.append((-load, start, stop))
            start, load = stop, 0
    return [slice(start, stop) for _, start, stop in sorted(bundles)]
