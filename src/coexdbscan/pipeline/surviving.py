"""Calling a function on many granules, though a damaged one may crash the library that opens it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from coexdbscan.errors import TaskKilledWorkerError
from coexdbscan.execution.stages import Stages, Work, Workers, once

Item = TypeVar("Item")
Answer = TypeVar("Answer")
_MOST_IN_A_TASK = 256


def each_surviving(
    workers: Workers, stage: str, function: Callable[[Item], Answer], items: Sequence[Item]
) -> list[Answer | None]:
    """The function's answer for each item, or None for an item that kills its worker."""
    answers: list[Answer | None] = [None] * len(items)

    def answer(start: int, stop: int) -> Stages[None]:
        try:
            call = partial(_call_each, function, items[start:stop])
            answers[start:stop] = yield from once(stage, call, stop - start)
        except TaskKilledWorkerError:
            for alone in range(start, stop) if stop - start > 1 else ():
                yield from answer(alone, alone + 1)

    size = max(1, min(_MOST_IN_A_TASK, len(items) // (4 * workers.executor.slots)))
    workers.progress.foresee(stage, len(items))
    batches = (answer(k, min(k + size, len(items))) for k in range(0, len(items), size))
    for _ in workers.run(Work("granules", each, (TaskKilledWorkerError,)) for each in batches):
        pass
    return answers


def _call_each(function: Callable[[Item], Answer], items: Sequence[Item]) -> list[Answer | None]:
    return list(map(function, items))
