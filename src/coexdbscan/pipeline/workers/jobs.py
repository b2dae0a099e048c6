"""Workers in a batch queue: their keys, and the jobs that are submitted, replaced and cancelled.

dask-jobqueue's clusters replace a lost job only if it held one process and had connected, and only
log a refused submission. So its jobs are used here without them.
"""

import asyncio
import itertools
import shlex
import shutil
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import dask.config
from distributed import Client, Security

from coexdbscan.errors import JobError, WorkerError
from coexdbscan.pipeline.workers.placement import Placement, seconds
from coexdbscan.pipeline.workers.scripts import JobTemplate, call

_FAILED_ROUNDS = 3


@dataclass
class _Submitted:
    job: Any
    connected: bool = False
    seen: float = field(default_factory=time.monotonic)


class JobCrew:
    """Keeps a fixed number of jobs in the queue, from a thread that no signal interrupts."""

    def __init__(self, placement: Placement, config: dict[str, Any], scratch: Path) -> None:
        self._template = template = JobTemplate(placement)
        self._config = config
        self._key_home = Path(template.setting("shared-temp-directory") or scratch).expanduser()
        self._count = -(-(placement.worker_count() or 1) // template.processes)
        self.slots = self._count * template.processes * template.threads
        self.task_memory = template.worker_memory // template.threads
        self.advice = (
            f"look at the {template.queue} queue and the jobs' logs, and check that the nodes can "
            f"reach this host (jobqueue.{template.queue}.interface) and read {self._key_home}"
        )
        self._interval, self._grace = (
            seconds(key, dask.config.get(key))
            for key in ("distributed.adaptive.interval", "distributed.deploy.lost-worker-timeout")
        )
        self._jobs: dict[str, _Submitted] = {}
        self._names = (f"job{number}" for number in itertools.count())
        self._refusals = self._stillborn = 0
        self._failure: Exception | None = None
        self._stopping = threading.Event()
        self._keeper: threading.Thread | None = None

    def __enter__(self) -> Self:
        """Write temporary keys to a private folder, unless the configuration names its own."""
        self._keys: Path | None = None
        if dask.config.get("distributed.comm.tls.ca-file"):
            self._security = Security(require_encryption=True)
            return self
        self._security = Security.temporary()
        secrets = self._security.get_tls_config_for_role("worker")
        try:
            self._keys = Path(tempfile.mkdtemp(prefix=".keys-", dir=self._key_home)).absolute()
            key, certificate = self._keys / "key.pem", self._keys / "certificate.pem"
            key.touch(0o600)
            key.write_text(secrets["key"])
            certificate.write_text(secrets["cert"])
        except OSError as error:
            self.__exit__()
            raise JobError(f"{self._key_home}: cannot write TLS keys: {error.strerror}") from None
        tls = {"ca-file": str(certificate), "worker": {"key": str(key), "cert": str(certificate)}}
        secure = {"distributed": {"comm": {"require-encryption": True, "tls": tls}}}
        self._config = dask.config.merge(self._config, secure)
        return self

    def __exit__(self, *error: object) -> None:
        if self._keys is not None:
            shutil.rmtree(self._keys, ignore_errors=True)

    @property
    def scheduler_options(self) -> dict[str, Any]:
        options = dict(self._template.setting("scheduler-options") or {})
        if "host" not in options:
            options.setdefault("interface", self._template.setting("interface"))
        return {**options, "protocol": "tls", "security": self._security}

    def start(self, client: Client) -> None:
        self._keeper = threading.Thread(target=self._keep, args=(client,), name="batch jobs")
        self._keeper.start()

    def tend(self) -> None:
        if self._failure is not None:
            raise self._failure

    def stop(self) -> None:
        """Cancel every job."""
        self._stopping.set()
        if self._keeper is not None:
            self._keeper.join()

    def _keep(self, client: Client) -> None:
        scheduler = client.cluster.scheduler
        try:
            while not self._stopping.is_set():
                self._fill(scheduler.contact_address or scheduler.address)
                self._stopping.wait(self._interval)
                self._drop_lost(client.sync(_job_names, scheduler))
        except Exception as error:
            self._failure = error
        finally:
            self._cancel(list(self._jobs))

    def _fill(self, scheduler: str) -> None:
        while len(self._jobs) < self._count and not self._stopping.is_set():
            name = next(self._names)
            job = self._template.job(scheduler, name, self._config)
            try:
                asyncio.run(job.start())
            except (OSError, ValueError) as error:
                # With other jobs in the queue this is a quota, and the run goes on with those.
                self._refusals += not self._jobs
                if self._refusals >= _FAILED_ROUNDS:
                    raise WorkerError(f"{job.submit_command.strip()} failed: {error}") from None
                self._stopping.wait(self._grace if self._jobs else 0)
                return
            self._jobs[name], self._refusals = _Submitted(job), 0

    def _drop_lost(self, present: set[str]) -> None:
        """Forget the jobs whose workers have gone, and those that ended before they connected."""
        now = time.monotonic()
        for name in present & self._jobs.keys():
            if not self._jobs[name].connected:
                self._stillborn = 0
            self._jobs[name].connected, self._jobs[name].seen = True, now
        overdue = {name: job for name, job in self._jobs.items() if now - job.seen > self._grace}
        lost = [name for name, job in overdue.items() if job.connected]
        ended = self._ended({name: job for name, job in overdue.items() if not job.connected})
        self._stillborn += len(ended)
        self._cancel(lost + ended)
        if not present and self._stillborn >= _FAILED_ROUNDS * self._count:
            raise WorkerError(f"{self._stillborn} jobs ended before they connected; {self.advice}")

    def _ended(self, waiting: dict[str, _Submitted]) -> list[str]:
        """Those of the waiting jobs that have left the queue. Only SLURM is asked."""
        if not waiting or self._template.queue != "slurm":
            return []
        for submitted in self._jobs.values():
            if not submitted.connected:
                submitted.seen = time.monotonic()
        with suppress(OSError):
            queued = call(["squeue", "--me", "--all", "--noheader", "--format=%A"]).split()
            return [name for name, entry in waiting.items() if entry.job.job_id not in queued]
        return []

    def _cancel(self, names: list[str]) -> None:
        if jobs := [self._jobs.pop(name).job for name in names]:
            with suppress(OSError):  # Some of them may have ended already.
                call([*shlex.split(jobs[0].cancel_command), *(job.job_id for job in jobs)])


async def _job_names(scheduler: Any) -> set[str]:
    """The jobs that have a worker connected. Dask names those of job7 job7-0, job7-1 and so on."""
    return {str(worker.name).partition("-")[0] for worker in scheduler.workers.values()}
