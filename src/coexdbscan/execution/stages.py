"""Work that goes in stages, and running many such pieces of work side by side.

A piece of work is a generator. It hands calls to the workers with `yield from each(...)`, and gets
their results back, so it reads from top to bottom like any function.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Generic, NamedTuple, TypeAlias, TypeVar, cast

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


Stages: TypeAlias = Generator[Stage, list[object], T]


def each(
    name: str, calls: Sequence[Callable[[], T]], loads: Sequence[int] | None = None, steps: int = 1
) -> Stages[list[T]]:
    """Have the workers make these calls, and return their results in order."""
    results = (yield Stage(name, calls, loads, steps)) if calls else []
    return cast(list[T], results)


def once(name: str, call: Callable[[], T], steps: int = 1) -> Stages[T]:
    [result] = yield from each(name, [call], steps=steps)
    return result


def run_here(stages: Stages[T]) -> T:
    """Make every call in this thread."""
    try:
        stage = next(stages)
        while True:
            stage = stages.send(_call_all(stage.calls))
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
class _Active(Generic[T]):
    work: Work[T]
    priority: int
    stage: Stage = field(init=False)
    results: list[object] = field(default_factory=list)
    unfinished: int = 0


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

    def run(self, work: Iterable[Work[T] | None]) -> Iterator[T]:
        """Run work side by side, earliest first, and yield each outcome as it comes.

        The next piece of work is taken only when there is room for it. None in its place says that
        it must wait for a task to finish. If there is no task, this returns.
        """
        executor, waiting, position = self.executor, iter(work), 0
        in_flight: dict[int, tuple[_Active[T], slice]] = {}
        ended: deque[T] = deque()
        self.is_waiting = False

        def advance(active: _Active[T]) -> None:
            stages = active.work.stages
            failures = [each.error for each in active.results if isinstance(each, _Failure)]
            try:
                if failures:
                    active.stage = stages.throw(failures[0])
                else:
                    active.stage = stages.send(active.results) if active.results else next(stages)
            except StopIteration as stop:
                ended.append(stop.value)
                return
            stage = active.stage
            active.results = [None] * len(stage.calls)
            if active.work.is_shown:
                self.progress.expect(stage.name, len(stage.calls) * stage.steps)
            for bundle in _bundles(stage):
                call = partial(_call_all, stage.calls[bundle], active.work.handles)
                task = Task(call, stage.name, redact(active.work.subject), active.priority)
                in_flight[id(task)] = active, bundle
                active.unfinished += 1
                executor.submit(task)

        def next_finished() -> tuple[Task, object]:
            try:
                return executor.next()
            except TaskKilledWorkerError as error:
                active, bundle = in_flight[id(error.task)]
                if not isinstance(error, active.work.handles):
                    raise
                return cast(Task, error.task), [_Failure(error)] * (bundle.stop - bundle.start)

        while True:
            while ended:
                yield ended.popleft()
            while executor.pending < TASKS_PER_SLOT * executor.slots:
                item = next(waiting, None)
                if item is None:
                    break
                position += 1
                advance(_Active(item, -position))
            if ended:
                continue
            if not executor.pending:
                return
            self.is_waiting = True
            task, results = next_finished()
            self.is_waiting = False
            active, bundle = in_flight.pop(id(task))
            active.results[bundle] = cast(list[object], results)
            active.unfinished -= 1
            if active.work.is_shown:
                steps = (bundle.stop - bundle.start) * active.stage.steps
                self.progress.advance(task.stage, steps)
            if not active.unfinished:
                advance(active)

    def run_one(self, subject: str, stages: Stages[T]) -> T:
        [outcome] = self.run([Work(subject, stages)])
        return outcome

    def drain(self, expected: type[Exception]) -> None:
        """Wait for the tasks that were in flight when one failed. They may fail likewise."""
        while self.executor.pending:
            with suppress(expected):
                self.executor.next()


def _call_all(
    calls: Sequence[Callable[[], object]], handled: tuple[type[Exception], ...] = ()
) -> list[object]:
    try:
        return [call() for call in calls]
    except handled as error:
        return [_Failure(error.with_traceback(None))] * len(calls)


def _bundles(stage: Stage) -> list[slice]:
    """The calls of each task. The heaviest come first, so that no worker is left with one last."""
    bundles, start, load = [], 0, 0
    for stop in range(1, len(stage.calls) + 1):
        load += _BUNDLE_POINTS if stage.loads is None else stage.loads[stop - 1]
        if load >= _BUNDLE_POINTS or stop - start == _BUNDLE_CALLS or stop == len(stage.calls):
            bundles.append((-load, start, stop))
            start, load = stop, 0
    return [slice(start, stop) for _, start, stop in sorted(bundles)]
