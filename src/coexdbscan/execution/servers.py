"""Dask's scheduler and worker, without the HTTP port that they open even with no dashboard.

That port asks for no key, and Dask has no setting that closes it or empties it.
"""

from typing import Any

from distributed import Scheduler, Worker


class QuietScheduler(Scheduler):
    """A scheduler that serves HTTP only if it was asked for a dashboard."""

    def __init__(self, *, dashboard: bool = False, **options: Any) -> None:
        self._serves_http = dashboard
        super().__init__(dashboard=dashboard, **options)

    def start_http_server(self, *args: Any, **options: Any) -> None:
        if self._serves_http:
            super().start_http_server(*args, **options)


class QuietWorker(Worker):
    """A worker that serves HTTP only if it was asked for a dashboard."""

    def __init__(self, *args: Any, dashboard: bool = False, **options: Any) -> None:
        self._serves_http = dashboard
        options["dashboard"] = dashboard
        super().__init__(*args, **options)

    def start_http_server(self, *args: Any, **options: Any) -> None:
        if self._serves_http:
            super().start_http_server(*args, **options)
