"""Dask's scheduler and worker, without the HTTP port that they open even with no dashboard.

That port asks for no key, and Dask has no setting that closes it or empties it. Dask does not
document `start_http_server`, so only this module names it, and a test counts the open ports.
"""

from typing import Any

from distributed import Scheduler, Worker
from distributed.node import ServerNode


class _Quiet(ServerNode):
    def __init__(self, *args: Any, **options: Any) -> None:
        self._serves_http = options.setdefault("dashboard", False)
        super().__init__(*args, **options)

    def start_http_server(self, *args: object, **options: object) -> None:
        if self._serves_http:
            super().start_http_server(*args, **options)


class QuietScheduler(_Quiet, Scheduler):
    """A scheduler that serves HTTP only if it was asked for a dashboard."""


class QuietWorker(_Quiet, Worker):
    """A worker that serves HTTP only if it was asked for a dashboard."""
