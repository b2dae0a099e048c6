"""Running a function over the chunks of a result, on the workers."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from typing import TypeVar

from joblib import cpu_count

from coexdbscan.execution.stages import Stages, Work, each
from coexdbscan.pipeline.session import Session, Where, temporary_session
from coexdbscan.store.chunk import Chunk
from coexdbscan.store.result import StoredResult

T = TypeVar("T")

_MOST_THREADS = 8  # each holds a few columns of a chunk
_BATCH_ROWS = 200_000  # small chunks share a task up to this many observations ...
_BATCH_CHUNKS = 64  # ... and this number


def result_session(result: StoredResult, where: Where) -> AbstractContextManager[Session]:
    """The workers that `where` asks for, and by default threads of this process."""
    return temporary_session(where, result.path, min(cpu_count(), _MOST_THREADS))


def map_chunks(
    session: Session, stage: str, function: Callable[[Chunk], T], chunks: Iterable[Chunk]
) -> Iterator[tuple[Chunk, T]]:
    """Yield each chunk with what `function` makes of it, in the order of the chunks.

    A sum of the outcomes is therefore the same on any workers. Few outcomes are held at once.
    `function` must pickle, and `stage` names it in the progress shown.
    """

    def stages(number: int, batch: list[Chunk]) -> Stages[tuple[int, list[tuple[Chunk, T]]]]:
        calls = [partial(function, chunk) for chunk in batch]
        outcomes = yield from each(stage, calls, [chunk.rows for chunk in batch])
        return number, list(zip(batch, outcomes, strict=True))

    batches = enumerate(_batches(chunks))
    work = (Work(str(batch[0].group), stages(number, batch)) for number, batch in batches)
    early, due = {}, 0
    for number, outcomes in session.workers.run(work):
        early[number] = outcomes
        while due in early:
            yield from early.pop(due)
            due += 1


def _batches(chunks: Iterable[Chunk]) -> Iterator[list[Chunk]]:
    batch, rows = [], 0
    for chunk in chunks:
        batch.append(chunk)
        rows += chunk.rows
        if rows >= _BATCH_ROWS or len(batch) == _BATCH_CHUNKS:
            yield batch
            batch, rows = [], 0
    if batch:
        yield batch
