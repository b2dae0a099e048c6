"""Reading ahead, so that a remote result's requests are made together and in bounded memory."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from coexdbscan.storage.location import Location

T = TypeVar("T")
V = TypeVar("V")
_MOST_ITEMS = 1024


def batches(items: Iterable[V], share: Callable[[V], float]) -> Iterator[list[V]]:
    """Runs of items whose shares of the memory add up to at most 1. A larger item is alone."""
    batch: list[V] = []
    held = 0.0
    for item in items:
        if batch and (held + share(item) > 1 or len(batch) == _MOST_ITEMS):
            yield batch
            batch, held = [], 0.0
        batch.append(item)
        held += share(item)
    if batch:
        yield batch


def ahead(
    root: Location,
    read: Callable[[V], T],
    items: Iterable[V],
    share: Callable[[V], float] = lambda _: 0,
) -> Iterator[T]:
    """Read each item, in order: one at a time on disk, and otherwise one of `batches` at a time."""
    if not root.is_remote:
        yield from map(read, items)
        return
    for batch in batches(items, share):
        yield from root.map(read, batch) if len(batch) > 1 else map(read, batch)
