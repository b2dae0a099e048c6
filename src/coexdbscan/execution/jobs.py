"""Workers in a batch queue: the jobs that are submitted, replaced and cancelled.

dask-jobqueue's clusters replace a lost job only if it held one process and had connected, and only
log a refused submission. The manual promises more, so only its scripts are used here.
"""

import itertools
import re
import threading
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import dask.config
from distributed import Client, Scheduler, Security

from coexdbscan import __version__
from coexdbscan.errors import WorkerError
from coexdbscan.execution.batch import BatchSystem, JobId
from coexdbscan.execution.job_states import ENDED, FAILED, JobState
from coexdbscan.execution.keys import new_keys
from coexdbscan.execution.placement import Placement, seconds
from coexdbscan.execution.progress import Progress
from coexdbscan.execution.scripts import JobTemplate
from coexdbscan.storage.disk import OnDisk
from coexdbscan.storage.location import Location

_FAILED_ROUNDS = 3
_MOST_NAMED = 10  # jobs in one line of the log
_SUBMITTED = JobState("submitted")


@dataclass
class _Submitted:
    job: JobId
    connected: bool = False
    state: JobState = _SUBMITTED  # until it connects
    asked_after: bool = False
    seen: float = field(default_factory=time.monotonic)


class JobCrew:
    """Keeps a fixed number of jobs in the queue, from a thread that no signal interrupts."""

    def __init__(self, placement: Placement, scratch: Location, progress: Progress) -> None:
        self._log = progress.event
        self._template = template = JobTemplate(placement)
        self.scheduler_options = template.scheduler_options()
        # Keys never go to a bucket, where others may read. A queue's nodes mount the user's home.
        default = scratch if isinstance(scratch, OnDisk) else "~"
        self.key_home = Path(str(template.setting("shared-temp-directory") or default)).expanduser()
        has_own_keys = dask.config.get("distributed.comm.tls.ca-file")
        self.security = Security(require_encryption=True) if has_own_keys else new_keys()
        self._count = -(-(placement.worker_count() or 1) // template.processes)
        self.slots = self._count * template.processes * template.threads
        self.task_memory = template.worker_memory // template.threads
        self.advice = (
            f"look at the {template.queue} queue and the jobs' logs, and check that the nodes have "
            f"coexdbscan {__version__}, can reach this host (jobqueue.{template.queue}.interface) "
            f"and can read {self.key_home}"
        )
        self._interval, self._grace = (
            seconds(key, dask.config.get(key))
            for key in ("distributed.adaptive.interval", "distributed.deploy.lost-worker-timeout")
        )
        self._jobs: dict[str, _Submitted] = {}
        self._names = (f"job{number}" for number in itertools.count())
        self._refusals = self._stillborn = 0
        self._complaint = ""
        self._start_failure = ""  # the latest that the batch system gave a reason for
        self._failure: Exception | None = None
        self._stopping = threading.Event()
        self._keeper: threading.Thread | None = None

    def start(self, client: Client, config: dict[str, object]) -> None:
        """Have workers join this client's scheduler, with these Dask settings."""
        scheduler = client.cluster.scheduler
        system = self._template.system(scheduler.contact_address or scheduler.address, config)
        self._keeper = threading.Thread(target=self._keep, args=(client, system), name="batch jobs")
        self._keeper.start()

    def tend(self) -> None:
        if self._failure is not None:
            raise self._failure

    def awaited(self) -> list[str]:
        return _by_state(list(self._jobs.values()))  # a copy, as the keeper's thread changes them

    def stop(self) -> None:
        """Cancel every job."""
        self._stopping.set()
        if self._keeper is not None:
            self._keeper.join()

    def _keep(self, client: Client, system: BatchSystem) -> None:
        try:
            while not self._stopping.is_set():
                self._fill(system)
                self._stopping.wait(self._interval)
                self._drop_lost(system, client.sync(_job_names, client.cluster.scheduler))
        except Exception as error:
            self._failure = error
        finally:
            jobs = [submitted.job for submitted in self._jobs.values()]
            self._cancel(system, list(self._jobs))
            if jobs:
                self._log(f"{_named(jobs)}: cancelled, as the run is ending")

    def _fill(self, system: BatchSystem) -> None:
        while len(self._jobs) < self._count and not self._stopping.is_set():
            name = next(self._names)
            try:
                job = system.submit(name)
            except (OSError, ValueError) as error:
                # With other jobs in the queue this is a quota, and the run goes on with those.
                self._refusals += not self._jobs
                if self._refusals >= _FAILED_ROUNDS:
                    raise WorkerError(f"{system.submit_command[0]} failed: {error}") from None
                if self._jobs and str(error) != self._complaint:
                    self._complaint = str(error)
                    self._log(f"{system.submit_command[0]} refused a further job: {error}")
                self._stopping.wait(self._grace if self._jobs else 0)
                return
            self._jobs[name], self._refusals = _Submitted(job), 0
            self._log(f"job {job}: submitted")

    def _drop_lost(self, system: BatchSystem, present: set[str]) -> None:
        """Forget the jobs whose workers have gone, and those that ended before they connected."""
        now = time.monotonic()
        for name in present & self._jobs.keys():
            if not self._jobs[name].connected:
                self._stillborn = 0
                self._log(f"job {self._jobs[name].job}: started, and a worker has connected")
            self._jobs[name].connected, self._jobs[name].seen = True, now
        overdue = {name: job for name, job in self._jobs.items() if now - job.seen > self._grace}
        lost = [name for name, job in overdue.items() if job.connected]
        ended = self._ended(system, [name for name in overdue if name not in lost])
        self._stillborn += len(ended)
        for name in lost:
            self._log(f"job {self._jobs[name].job}: has no worker left")
        for name in ended:
            submitted = self._jobs[name]
            if submitted.state.name == FAILED:
                self._start_failure = f"job {submitted.job} {submitted.state}; "
                self._log(f"job {submitted.job}: {submitted.state}")
            else:
                self._log(f"job {submitted.job}: ended before it connected")
        self._cancel(system, lost + ended)
        if not present and self._stillborn >= _FAILED_ROUNDS * self._count:
            raise WorkerError(
                f"{self._stillborn} jobs ended before they connected; "
                f"{self._start_failure}{self.advice}"
            )

    def _ended(self, system: BatchSystem, overdue: list[str]) -> list[str]:
        """Return the overdue jobs that have ended or cannot start, and log how the others stand.

        To spare the controller, one question serves all jobs, and is put only when one of them
        is new or overdue.
        """
        waiting = [each for each in self._jobs.values() if not each.connected]
        if not overdue and all(each.asked_after for each in waiting):
            return []
        states = system.states([each.job for each in waiting])
        changed = []
        for each in waiting:
            if overdue:
                each.seen = time.monotonic()
            each.asked_after = True
            state = states.get(each.job, each.state)
            if not _is_over(state) and _is_news(state, each.state):
                changed.append(each)
            each.state = state
        for line in _by_state(changed):
            self._log(line)
        return [name for name in overdue if _is_over(self._jobs[name].state)]

    def _cancel(self, system: BatchSystem, names: list[str]) -> None:
        system.cancel([self._jobs.pop(name).job for name in names])


def _is_over(state: JobState) -> bool:
    return state.name in (ENDED, FAILED)


def _is_news(state: JobState, before: JobState) -> bool:
    """Whether more than figures have changed. Reasons quote loads and free memory, which drift."""
    return re.sub(r"\d", "", str(state)) != re.sub(r"\d", "", str(before))


def _by_state(submitted: Iterable[_Submitted]) -> list[str]:
    """A line for each state in which there are jobs that have not connected."""
    groups: dict[JobState, list[JobId]] = defaultdict(list)
    for each in submitted:
        if not each.connected:
            groups[each.state].append(each.job)
    return [f"{_named(jobs)}: {state}" for state, jobs in groups.items()]


def _named(jobs: list[JobId]) -> str:
    names = ", ".join(map(str, jobs[:_MOST_NAMED]))
    more = f" and {len(jobs) - _MOST_NAMED:,} more" if len(jobs) > _MOST_NAMED else ""
    return f"job {names}" if len(jobs) == 1 else f"jobs {names}{more}"


async def _job_names(scheduler: Scheduler) -> set[str]:
    """The jobs that have a worker connected. Dask names those of job7 job7-0, job7-1 and so on."""
    return {str(worker.name).partition("-")[0] for worker in scheduler.workers.values()}
