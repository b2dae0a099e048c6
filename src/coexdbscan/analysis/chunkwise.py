"""Making one call for each chunk of a result, on the workers."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from itertools import islice
from typing import TypeVar

from joblib import cpu_count

from coexdbscan.execution.stages import Stages, Work, Workers, once
from coexdbscan.pipeline.session import Session, Where, temporary_session
from coexdbscan.store.groups import CHUNK_ROWS
from coexdbscan.store.result import StoredResult

T = TypeVar("T")
_MOST_THREADS = 8  # each holds a chunk or a tile
_MOST_REMOTE_THREADS = 32
_CALLS_PER_SLOT = 32  # bounds the answers that wait for a slow call before them


def session_for(result: StoredResult, where: Where) -> AbstractContextManager[Session]:
    """Threads in this process, unless an option asks for workers."""
    threads = threads_for(result, min(cpu_count(), _MOST_THREADS))
    return temporary_session(where, result.root, threads)


def threads_for(result: StoredResult, on_disk: int) -> int:
    """More for a remote result of small windows, whose threads mostly wait and hold little."""
    if not result.root.is_remote:
        return on_disk
    largest = max((record.observations for record in result.records), default=0)
    return max(on_disk, min(on_disk * CHUNK_ROWS // max(largest, 1), _MOST_REMOTE_THREADS))


def in_order(workers: Workers, stage: str, calls: Iterable[Callable[[], T]]) -> Iterator[T]:
    """The answers in the order of the calls, so that sums do not depend on the workers."""

    def numbered(number: int, call: Callable[[], T]) -> Stages[tuple[int, T]]:
        return number, (yield from once(stage, call))

    waiting = iter(calls)
    while True:
        batch = enumerate(islice(waiting, _CALLS_PER_SLOT * max(workers.executor.slots, 1)))
        early: dict[int, T] = {}
        given = 0
        for number, answer in workers.run(Work("a chunk", numbered(*each)) for each in batch):
            early[number] = answer
            while given in early:
                yield early.pop(given)
                given += 1
        if not given:
            return
