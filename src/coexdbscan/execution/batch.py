"""A batch system's commands: submitting a script, asking after jobs and cancelling them.

dask-jobqueue runs these only through private methods, takes the first number that is printed for
the job's, and knows nothing of SLURM's clusters. No command here goes through a shell.
"""

import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

_COMMAND_SECONDS = 120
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
# Users set these for their own commands. They hide our jobs from squeue and scancel, or make
# sbatch wait for the job or submit many.
_PERSONAL_VARIABLES = re.compile(r"SQUEUE_.*|SCANCEL_.*|SBATCH_WAIT|SBATCH_ARRAY_INX")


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
            done = _call([*self.submit_command, *_inline(script)])
        elif self.reads_stdin:
            done = _call(self.submit_command, script)
        else:
            with tempfile.NamedTemporaryFile("w", suffix=".sh") as file:
                file.write(script)
                file.flush()
                done = _call([*self.submit_command, file.name])
        accepted = re.search(_ACCEPTED[self.name], done.stdout, re.MULTILINE)
        if accepted is None:
            raise OSError(f"it gave no job number: {_complaint(done)}")
        return JobId(**accepted.groupdict())

    def states(self, jobs: Collection[JobId]) -> dict[JobId, str | None]:
        """What the queue says of jobs, such as `pending (Priority)`, or None for one that has left.

        Only SLURM is asked, once for each cluster. A job that is left out is not known.
        """
        if self.name != "slurm":
            return {}
        states: dict[JobId, str | None] = {}
        for cluster in {job.cluster for job in jobs}:
            command = ["squeue", *_choose(cluster), "--me", "--all", "--noheader"]
            with suppress(OSError):
                lines = _call([*command, "--format=%A|%T|%r"]).stdout.splitlines()
                queued = dict(map(_state, lines))
                states |= {job: queued.get(job.number) for job in jobs if job.cluster == cluster}
        return states

    def cancel(self, jobs: Collection[JobId]) -> None:
        for cluster in {job.cluster for job in jobs}:
            numbers = [job.number for job in jobs if job.cluster == cluster]
            with suppress(OSError):  # Some of them may have ended already.
                _call([*self.cancel_command, *_choose(cluster), *numbers])


def _state(line: str) -> tuple[str, str]:
    """A job's number and state, from a line of squeue."""
    number, _, rest = line.strip().partition("|")
    state, _, reason = rest.partition("|")
    return number, state.lower() + ("" if reason in ("", "None") else f" ({reason})")


def _choose(cluster: str | None) -> list[str]:
    return [f"--clusters={cluster}"] if cluster else []


def _inline(script: str) -> list[str]:
    """The script as arguments of oarsub, which would read a file only when the job starts."""
    lines = script.splitlines()
    directives = [line.removeprefix("#OAR ") for line in lines if line.startswith("#OAR ")]
    commands = [line for line in lines if not line.startswith("#")]
    return [*shlex.split(" ".join(directives)), "\n".join(commands)]


def _call(command: list[str], stdin: str = "") -> subprocess.CompletedProcess[str]:
    """Run a command, or raise OSError with its complaint.

    It has a session of its own, because Ctrl-C during a submission would lose the job's number.
    """
    environment = {
        name: value for name, value in os.environ.items() if not _PERSONAL_VARIABLES.fullmatch(name)
    }
    try:
        done = subprocess.run(
            command,
            input=stdin,
            capture_output=True,
            errors="replace",
            env=environment,
            timeout=_COMMAND_SECONDS,
            start_new_session=True,
        )
    except subprocess.TimeoutExpired:
        raise OSError(f"no answer in {_COMMAND_SECONDS} s") from None
    if done.returncode:
        raise OSError(_complaint(done))
    return done


def _complaint(done: subprocess.CompletedProcess[str]) -> str:
    return " ".join(f"{done.stderr} {done.stdout}".split()) or f"exit status {done.returncode}"
