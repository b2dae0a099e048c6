"""The options that say where a run executes, and the Dask configuration that follows from them."""

import math
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from coexdbscan.errors import JobError

if TYPE_CHECKING:
    from distributed import Client

QUEUES = ("htcondor", "lsf", "moab", "oar", "pbs", "sge", "slurm")
_LEAST_MEMORY = 200_000_000
_RUN_DEFAULTS = {"worker-timeout": "1h", "progress-timeout": "2h", "resubmissions": 2}


@dataclass(frozen=True)
class Placement:
    """Where a run executes. With no option, a local cluster with one process for each core.

    Attributes
    ----------
    client
        A synchronous Dask client, which stays open after the run.
    workers, memory
        How many workers to start, here or through the queue, and each one's memory, such as "4GB".
    dask
        A Dask configuration file. Its `jobqueue` section names the batch system, if any.
    scheduler
        The address of a running Dask scheduler.
    """

    client: "Client | None" = None
    workers: int | None = None
    memory: str | None = None
    dask: Path | None = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        self._refuse_conflicts()
        if self.client is not None and getattr(self.client, "asynchronous", True):
            raise JobError("client: expected a synchronous distributed.Client")
        if self.workers is not None:
            whole_number("workers", self.workers)
        if self.memory is not None:
            worker_bytes("memory", self.memory)
        if self.dask is not None:
            self._check_file()

    @cached_property
    def config(self) -> dict[str, Any]:
        """What the configuration file holds."""
        if self.dask is None:
            return {}
        from coexdbscan.execution.dask_file import read_dask_file

        config = read_dask_file(Path(self.dask))
        if not isinstance(config, dict):
            raise JobError(f"{self.dask}: expected a mapping of Dask settings")
        return config

    @property
    def queue(self) -> str | None:
        """The batch system that the file names, as one of `QUEUES`."""
        return next((name for name in self.config.get("jobqueue", {}) if name in QUEUES), None)

    @property
    def is_local(self) -> bool:
        """Whether the run starts its own workers on this machine."""
        return self.client is None and self.scheduler is None and self.queue is None

    def worker_count(self) -> int | None:
        """How many workers were asked for, by the option or else by the file."""
        import dask.config

        if self.workers is not None:
            return self.workers
        for key, unset in (("maximum", math.inf), ("minimum", 0)):
            field = f"distributed.adaptive.{key}"
            count = dask.config.get(field, unset, config=self.config)
            if count != unset:
                return whole_number(f"{self.dask}: {field}", count)
        return None

    def _refuse_conflicts(self) -> None:
        for option in ("client", "scheduler"):
            for other in ("scheduler", "workers", "memory"):
                if option != other and None not in (getattr(self, option), getattr(self, other)):
                    raise JobError(
                        f"{other} cannot be combined with {option}, which names a running cluster"
                    )

    def _check_file(self) -> None:
        if not any(key in self.config for key in ("jobqueue", "distributed", "coexdbscan")):
            raise JobError(
                f"{self.dask}: not a Dask configuration: it has no jobqueue, distributed or "
                "coexdbscan section"
            )
        systems, known = self.config.get("jobqueue", {"local": {}}), ["local", *QUEUES]
        if not isinstance(systems, dict) or len(systems) != 1 or next(iter(systems)) not in known:
            raise JobError(f"{self.dask}: jobqueue must hold exactly one of {', '.join(known)}")
        for section in ("distributed", "coexdbscan"):
            if not isinstance(self.config.get(section, {}), dict):
                raise JobError(f"{self.dask}: {section} must be a mapping of settings")
        if not isinstance(next(iter(systems.values())), dict):
            raise JobError(f"{self.dask}: jobqueue.{next(iter(systems))} has no settings")
        if "jobqueue" in self.config and (self.client, self.scheduler) != (None, None):
            raise JobError(f"{self.dask}: jobqueue starts a cluster, but a running one was given")
        keys = [*_RUN_DEFAULTS, "lease"]
        refuse_unknown(f"{self.dask}: coexdbscan", self.config.get("coexdbscan", {}), keys)
        self.worker_count()


@dataclass(frozen=True)
class Patience:
    """How long a run waits, in seconds, and how often it resubmits a lost task."""

    for_workers: float
    for_progress: float
    resubmissions: int

    @classmethod
    def configured(cls) -> "Patience":
        """Read the `coexdbscan` section of Dask's configuration."""
        import dask.config

        def read(key: str) -> tuple[str, object]:
            return f"coexdbscan.{key}", dask.config.get(f"coexdbscan.{key}", _RUN_DEFAULTS[key])

        return cls(
            seconds(*read("worker-timeout")),
            seconds(*read("progress-timeout")),
            whole_number(*read("resubmissions"), least=0),
        )


def refuse_unknown(section: str, settings: Iterable[object], known: Collection[str]) -> None:
    """Dask ignores a misspelt key, which would leave a default silently in force."""
    for key in settings:
        if str(key).replace("_", "-") not in {name.replace("_", "-") for name in known}:
            raise JobError(f"{section}.{key}: unknown key; the keys are {', '.join(known)}")


def whole_number(field: str, value: object, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise JobError(f"{field}: expected a whole number of at least {least}, not {value!r}")
    return value


def seconds(field: str, value: object) -> float:
    from dask.utils import parse_timedelta

    with suppress(IndexError, KeyError, ValueError):
        if isinstance(value, str | int | float | timedelta) and parse_timedelta(value) > 0:
            return parse_timedelta(value)
    raise JobError(f"{field}: expected a duration such as 30m or 2h, not {value!r}")


def worker_bytes(field: str, value: object, workers: int = 1) -> int:
    """Each worker's bytes, when `workers` share an amount of memory such as "4GB"."""
    from dask.utils import parse_bytes

    try:
        size = parse_bytes(str(value)) // workers
    except (OverflowError, ValueError):
        raise JobError(f"{field}: expected a size such as 4GB, not {value!r}") from None
    if size < _LEAST_MEMORY:
        raise JobError(f"{field}: {value!r} is too little; each worker needs 200MB to start")
    return size
