"""Handing what one worker has compiled to all the others, and to those that join later."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial

from distributed import Client, Worker, WorkerPlugin

from coexdbscan.core.compile import cache

_SECONDS = 5  # a worker that hangs must not hold up the others


class _Delivery(WorkerPlugin):
    def __init__(self, entries: Mapping[str, bytes]) -> None:
        self._entries = entries

    def setup(self, worker: Worker) -> None:
        cache.save(self._entries)


class SharedKernels:
    """No task depends on this: a worker that misses a kernel compiles it."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._shared: set[str] = set()
        self._plugins: list[str] = []

    def add(self, entries: Mapping[str, bytes]) -> None:
        if new := {name: entry for name, entry in entries.items() if name not in self._shared}:
            self._shared.update(new)
            self._plugins.append(f"coexdbscan-{uuid.uuid4().hex}")
            self._try(partial(self._client.register_plugin, _Delivery(new), self._plugins[-1]))

    def withdraw(self) -> None:
        for name in self._plugins:
            self._try(partial(self._client.unregister_worker_plugin, name))

    def _try(self, request: Callable[[], Awaitable[object]]) -> None:
        """On its own loop, the client answers with something that can be given up on."""

        async def ask() -> None:
            await asyncio.wait_for(request(), _SECONDS)

        if self._client.status == "running":
            with suppress(Exception):  # a worker that is lost or unfit shows in its tasks
                self._client.sync(ask)
