"""A batch system's commands: submitting a script, asking after jobs and cancelling them.

dask-jobqueue runs these only through private methods, takes the first number that is printed for
the job's, and knows nothing of SLURM's clusters.
"""

import re
import shlex
import tempfile
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from coexdbscan.execution.commands import call, complaint
from coexdbscan.execution.job_states import JobState, ask_states

# How each system announces a job. Any other number that it prints is part of a notice or refusal.
_ACCEPTED = {
    "htcondor": r"submitted to cluster (?P<number>\d+)",
    "lsf": r"Job <(?P<number>\d+)>",
    "moab": r"^(?P<number>(\w+\.)?\d+(\.\S+)?)\s*$",
    "oar": r"OAR_JOB_ID=(?P<number>\d+)",
    "pbs": r"^(?P<number>\d+(\[\])?(\.\S+)?)\s*$",
    "sge": r"(Your job(-array)? |^(?=\d+$))(?P<number>\d+)",
    "slurm": r"(batch job |^(?=\d+(;\S+)?$))(?P<number>\d+)(( on cluster |;)(?P<cluster>\S+))?",
}
# The options of condor_submit that name a scheduler, and those that name the same to condor_q.
_CONDOR_SCHEDULER = {"-name": "-name", "-remote": "-name", "-pool": "-pool"}


class JobId(NamedTuple):
    """A job's number, and the SLURM cluster that took it if that is not the default one."""

    number: str
    cluster: str | None = None

    def __str__(self) -> str:
        return f"{self.number} on {self.cluster}" if self.cluster else self.number


@dataclass(frozen=True)
class BatchSystem:
    """One batch system, and the script of a job for it.

    Attributes
    ----------
    name
        One of `QUEUES`.
    script, placeholder
        The script, and the word in it that stands for the job's name.
    reads_stdin
        Whether `submit_command` takes the script on its standard input.
    """

    name: str
    script: str
    placeholder: str
    submit_command: list[str]
    cancel_command: list[str]
    reads_stdin: bool

    def submit(self, job_name: str) -> JobId:
        """Submit a job, or raise OSError with the system's complaint."""
        script = self.script.replace(self.placeholder, job_name)
        if self.name == "oar":
            done = call([*self.submit_command, *_inline(script)])
        elif self.reads_stdin:
            done = call(self.submit_command, script)
        else:
            with tempfile.NamedTemporaryFile("w", suffix=".sh") as file:
                file.write(script)
                file.flush()
                done = call([*self.submit_command, file.name])
        accepted = re.search(_ACCEPTED[self.name], done.stdout, re.MULTILINE)
        if accepted is None:
            raise OSError(f"it gave no job number: {complaint(done)}")
        return JobId(**accepted.groupdict())

    def states(self, jobs: Collection[JobId]) -> dict[JobId, JobState]:
        """Ask the system how these jobs stand, with one question to each of SLURM's clusters."""
        states = {}
        for cluster in {job.cluster for job in jobs}:
            numbers = [job.number for job in jobs if job.cluster == cluster]
            options = [*_choose(cluster), *self._condor_scheduler()]
            for number, state in ask_states(self.name, numbers, options).items():
                states[JobId(number, cluster)] = state
        return states

    def cancel(self, jobs: Collection[JobId]) -> None:
        for cluster in {job.cluster for job in jobs}:
            numbers = [job.number for job in jobs if job.cluster == cluster]
            with suppress(OSError):  # Some of them may have ended already.
                call([*self.cancel_command, *_choose(cluster), *numbers])

    def _condor_scheduler(self) -> list[str]:
        """Return the options that point condor_q to where `submit_command` sends jobs."""
        options = []
        for given, value in pairwise(self.submit_command):
            for option, for_query in _CONDOR_SCHEDULER.items():
                if option.startswith(given):  # HTCondor takes any abbreviation.
                    options += [for_query, value]
        return options


def _choose(cluster: str | None) -> list[str]:
    return [f"--clusters={cluster}"] if cluster else []


def _inline(script: str) -> list[str]:
    """The script as arguments of oarsub, which would read a file only when the job starts."""
    lines = script.splitlines()
    directives = [line.removeprefix("#OAR ") for line in lines if line.startswith("#OAR ")]
    commands = [line for line in lines if not line.startswith("#")]
    return [*shlex.split(" ".join(directives)), "\n".join(commands)]
