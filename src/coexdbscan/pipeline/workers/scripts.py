"""Batch jobs as dask-jobqueue writes them, with the run's settings and with text kept as text."""

import re
import shlex
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

import dask.config

from coexdbscan.errors import JobError
from coexdbscan.pipeline.workers.placement import (
    QUEUES,
    Placement,
    refuse_unknown,
    whole_number,
    worker_bytes,
)

# On import it makes Ctrl-C exit with status 0, and fails to do so outside the main thread.
with patch("signal.signal"):
    import dask_jobqueue

_COMMAND_SECONDS = 120
_DIRECTIVES = ("name", "queue", "account", "project", "walltime", "log-directory")
_LEADING_VARIABLE = re.compile(r"\$(\w+|\{\w+\})(?=/|$)")


def call(command: list[str] | str) -> str:
    """Run a batch system's command and return its output, or raise OSError with its complaint.

    It has a session of its own, because Ctrl-C during a submission would lose the job's number.
    """
    try:
        done = subprocess.run(
            command,
            shell=isinstance(command, str),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=_COMMAND_SECONDS,
            start_new_session=True,
        )
    except subprocess.TimeoutExpired as error:
        raise OSError(str(error)) from None
    if done.returncode:
        raise OSError(" ".join(done.stderr.split()) or f"exit status {done.returncode}")
    return done.stdout


class JobTemplate:
    """Makes the jobs of a placement's queue. Dask's configuration must hold the placement's."""

    def __init__(self, placement: Placement) -> None:
        self.queue = str(placement.queue)
        self._section = f"{placement.dask}: jobqueue.{self.queue}"
        defaults = dask.config.collect_yaml([str(Path(dask_jobqueue.__file__).parent)])
        known = next(iter(defaults))["jobqueue"][self.queue]
        refuse_unknown(self._section, placement.config["jobqueue"][self.queue], known)
        self._check_directives()
        cores = whole_number(f"{self._section}.cores", self.setting("cores"))
        self.processes = whole_number(
            f"{self._section}.processes", self.setting("processes") or cores
        )
        if self.processes > cores:
            raise JobError(f"{self._section}.processes: a job has only {cores} cores")
        self.threads = cores // self.processes
        if placement.memory is not None:
            self.worker_memory = worker_bytes("memory", placement.memory)
        else:
            field = f"{self._section}.memory"
            self.worker_memory = worker_bytes(field, self.setting("memory"), self.processes)

    def setting(self, key: str) -> Any:
        return dask.config.get(f"jobqueue.{self.queue}.{key}", None)

    def job(self, scheduler: str, name: str, config: dict[str, Any]) -> Any:
        """A dask-jobqueue job whose workers join `scheduler` with the Dask settings `config`."""
        kind = getattr(import_module(f"dask_jobqueue.{self.queue}"), QUEUES[self.queue])
        # As base64, no path in the settings can mean anything to a shell or a batch system.
        inherit = f"export DASK_INTERNAL_INHERIT_CONFIG={dask.config.serialize(config)}"
        quiet = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        try:
            job = kind(
                scheduler,
                name=name,
                processes=self.processes,
                memory=self.worker_memory * self.processes,
                python=self._python(),
                local_directory=self._local_directory(),
                protocol="tls",
                job_script_prologue=[*(self._list("job-script-prologue")), inherit],
                worker_extra_args=[*quiet, *self._list("worker-extra-args")],
            )
            if self.queue == "slurm" and (logs := self.setting("log-directory")):
                escaped = re.sub(r'(["\\])', r"\\\1", logs.replace("%", "%%"))
                job.job_header = job.job_header.replace(f" {logs}/", f' "{escaped}"/')
            job.job_script()
        except (AttributeError, KeyError, OSError, TypeError, ValueError) as error:
            raise JobError(f"{self._section}: {error}") from None
        job._call = _call_for_job
        return job

    def _list(self, key: str) -> list[str]:
        items = self.setting(key) or []
        if not isinstance(items, list):
            raise JobError(f"{self._section}.{key}: expected a list")
        return [str(item) for item in items]

    def _python(self) -> str:
        """A path is quoted. Anything else is a command, such as `apptainer exec image python`."""
        python = self.setting("python") or sys.executable
        return self._quoted(python) if Path(python).exists() else python

    def _local_directory(self) -> str | None:
        """Only a variable at the start, as in `$TMPDIR/dask`, is left for the node to expand."""
        if (folder := self.setting("local-directory")) is None:
            return None
        if variable := _LEADING_VARIABLE.match(folder):
            return f'"{variable[0]}"{self._quoted(folder[variable.end() :])}'
        return self._quoted(str(Path(folder).expanduser()))

    def _quoted(self, text: str) -> str:
        # HTCondor expands its own macros before the shell sees the line.
        return shlex.quote(text.replace("$", "$(DOLLAR)") if self.queue == "htcondor" else text)

    def _check_directives(self) -> None:
        """Batch systems share no way to quote in a directive, so refuse what would need one."""
        if isinstance(self.setting("walltime"), int):
            raise JobError(f'{self._section}.walltime: put it in quotes, as in "12:00:00"')
        for key in _DIRECTIVES:
            quotable = (self.queue, key) == ("slurm", "log-directory")
            unsafe = r"[\n\r\\]" if quotable else r"""[\s"'`$\\#%;]"""
            if found := re.search(unsafe, str(self.setting(key))):
                raise JobError(f"{self._section}.{key}: a batch directive cannot hold {found[0]!r}")


async def _call_for_job(command: list[str], shell: bool = False) -> str:
    return call(command[0] if shell else command)
