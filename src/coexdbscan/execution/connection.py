"""Opening and closing the cluster that a placement describes."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from coexdbscan.core.compile import cache
from coexdbscan.errors import WorkerError
from coexdbscan.execution.attempt import marked
from coexdbscan.execution.local import LocalCrew
from coexdbscan.execution.placement import Placement
from coexdbscan.execution.pool import Crew, Pool
from coexdbscan.execution.progress import Progress
from coexdbscan.execution.signals import Interruptions
from coexdbscan.storage.location import Location

if TYPE_CHECKING:
    from distributed import Client, Security

    from coexdbscan.execution.kernels import SharedKernels

# For the clusters that a run starts. The configuration file overrides these.
_TUNING = {
    "distributed.admin.system-monitor.disk": False,
    "distributed.diagnostics.nvml": False,
    # With this set, glibc maps and faults in every array afresh.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
    # A task that is lost with a second worker comes back to the pool, which isolates it.
    "distributed.scheduler.allowed-failures": 1,
    "distributed.scheduler.work-stealing-interval": "100ms",
    # Tasks hold memory that Dask can neither spill nor free by pausing.
    "distributed.worker.memory.pause": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.target": False,
    "distributed.worker.profile.enabled": False,
}


@contextmanager
def connect(
    placement: Placement, folders: Sequence[Location], progress: Progress | None = None
) -> Iterator[Pool]:
    """A pool of tasks on the placement's cluster. Leaving closes only what was opened here.

    Parameters
    ----------
    folders
        Existing folders that every worker must see and be able to write, scratch first.
    progress
        Where to log batch jobs, lost workers and signals. By default they are not logged.
    """
    progress = progress or Progress()
    with ExitStack() as stack:
        interruptions = stack.enter_context(Interruptions())
        try:
            markers = stack.enter_context(marked(folders))
            client, crew = _open(placement, folders[0], progress, stack)
            kernels = _shared_kernels(placement, client)
            pool = Pool(client, markers, crew, interruptions, progress, kernels)
            if crew is None:
                stack.callback(pool.cancel)
            pool.admit_workers()
            yield pool
        finally:  # before the cluster closes, which a SIGKILL may cut short
            if interruptions.received:
                progress.event(f"received {interruptions.received}, so the run is stopping")


def _shared_kernels(placement: Placement, client: "Client") -> "SharedKernels | None":
    """Workers that start on this machine have its cache in common, if there is one."""
    from coexdbscan.execution.kernels import SharedKernels

    return None if placement.is_local and cache.folder() else SharedKernels(client)


def _open(
    placement: Placement, scratch: Location, progress: Progress, stack: ExitStack
) -> tuple["Client", Crew | None]:
    if placement.client is not None or placement.scheduler is not None:
        _configure(placement, {}, stack)
        return placement.client or stack.enter_context(_join(placement.scheduler)), None

    if placement.queue is None:
        return _open_local(placement, stack)
    return _open_queue(placement, scratch, progress, stack)


def _open_local(placement: Placement, stack: ExitStack) -> tuple["Client", Crew]:
    # First, so that the workers import their libraries while this process imports Dask.
    local = stack.enter_context(LocalCrew(placement))

    import dask.config

    from coexdbscan.execution.keys import new_keys, shared_keys

    config = _configure(placement, {**_TUNING, "temporary-directory": local.folder}, stack)
    security = new_keys()
    keys = stack.enter_context(shared_keys(security, Path(local.folder)))
    client = _serve(placement, local.scheduler_options, security, stack)
    local.start(client.scheduler.address, dask.config.merge(config, keys))
    stack.callback(local.stop)
    return client, local


def _open_queue(
    placement: Placement, scratch: Location, progress: Progress, stack: ExitStack
) -> tuple["Client", Crew]:
    import dask.config

    from coexdbscan.execution.jobs import JobCrew
    from coexdbscan.execution.keys import shared_keys

    config = _configure(placement, _TUNING, stack)
    jobs = JobCrew(placement, scratch, progress)
    keys = stack.enter_context(shared_keys(jobs.security, jobs.key_home))
    client = _serve(placement, jobs.scheduler_options, jobs.security, stack)
    stack.callback(jobs.stop)
    jobs.start(client, dask.config.merge(config, keys))
    return client, jobs


def _configure(
    placement: Placement, tuning: Mapping[str, object], stack: ExitStack
) -> dict[str, object]:
    """Lay the tuning and then the file over Dask's configuration, and return those settings."""
    import dask.config
    import distributed  # noqa: F401 (adds its defaults to the configuration)

    settings: dict[str, object] = {}
    dask.config.set(dict(tuning), config=settings)
    dask.config.update(settings, placement.config)
    current = {key: dask.config.get(key) for key in settings if key in dask.config.config}
    stack.enter_context(dask.config.set(dask.config.merge(current, settings)))
    return {key: value for key, value in settings.items() if key != "jobqueue"}


def _join(address: str | None) -> "Client":
    from distributed import Client

    try:
        return Client(address, set_as_default=False)
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        raise WorkerError(f"scheduler: cannot connect to {address}: {error}") from None


def _serve(
    placement: Placement, options: dict[str, object], security: "Security", stack: ExitStack
) -> "Client":
    """Start a scheduler in this process that admits only these keys, and return a client of it."""
    import dask.config
    from distributed import Client, SpecCluster

    from coexdbscan.execution.servers import QuietScheduler

    if "logging" in placement.config:
        from distributed.config import initialize_logging

        initialize_logging(placement.config)
    else:
        # Lost workers are routine here, and whatever ends a run is raised with its own message.
        logger = logging.getLogger("distributed")
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL + 1)

    # Dask serves a dashboard on every interface unless it is given a host.
    host, _, port = str(options.get("dashboard_address") or 0).rpartition(":")
    dashboard = options.get("dashboard", bool(options.get("dashboard_address")))
    options = {
        "port": 0,
        **options,
        "dashboard": dashboard,
        "dashboard_address": f"{host or '127.0.0.1'}:{port}",
        "protocol": "tls",
        "security": security,
    }
    routes: dict[str, object] = {} if dashboard else {"distributed.scheduler.http.routes": []}
    try:
        with dask.config.set(routes):
            cluster = SpecCluster(
                scheduler={"cls": QuietScheduler, "options": options}, security=security
            )
    except RuntimeError as error:
        raise WorkerError(f"cannot start the Dask scheduler: {error.__cause__ or error}") from None
    stack.enter_context(cluster)
    return stack.enter_context(Client(cluster, set_as_default=False))
