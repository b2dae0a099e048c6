"""Batch jobs as dask-jobqueue writes them, with the run's settings and with text kept as text."""

import os
import pickle
import re
import shlex
import subprocess
import sys
import uuid
from importlib.util import find_spec
from pathlib import Path

import dask.config

from coexdbscan.errors import JobError, WorkerError
from coexdbscan.execution import render
from coexdbscan.execution.batch import BatchSystem
from coexdbscan.execution.local import module_path
from coexdbscan.execution.placement import Placement, refuse_unknown, whole_number, worker_bytes
from coexdbscan.execution.resources import fitted_requests
from coexdbscan.execution.servers import QuietWorker

# Shell and directives by intent, and settings that reach no script as they are written.
_UNCHECKED = {
    *("job-script-prologue", "job-extra-directives", "worker-extra-args", "job-directives-skip"),
    *("submit-command-extra", "cancel-command-extra"),
    *("memory", "disk", "scheduler-options", "shared-temp-directory"),
}
# Quoted for the shell, or a whole line that the shell takes for a comment.
_ONE_LINE = {
    *("python", "worker-command", "interface", "death-timeout", "local-directory"),
    *("shebang", "resource-spec"),
}
# dask-jobqueue still takes these, but would pass them by the checks here, or ignore them.
_RENAMED = {
    "env-extra": "job-script-prologue",
    "job-extra": "job-extra-directives",
    "extra": "worker-extra-args",
}
_LEADING_VARIABLE = re.compile(r"\$(\w+|\{\w+\})(?=/|$)")


class JobTemplate:
    """Writes the jobs of a placement's queue. Dask's configuration must hold the placement's."""

    def __init__(self, placement: Placement) -> None:
        self.queue = str(placement.queue)
        self._section = f"{placement.dask}: jobqueue.{self.queue}"
        defaults = _defaults(self.queue)
        refuse_unknown(self._section, placement.config["jobqueue"][self.queue], defaults)
        self._settings = dask.config.merge(defaults, dask.config.get(f"jobqueue.{self.queue}"))
        for key in filter(self.setting, _RENAMED):
            raise JobError(f"{self._section}.{key}: rename it to {_RENAMED[key]}")
        if self.queue in ("moab", "pbs") and not self.setting("account"):
            self._settings["account"] = os.environ.get("PBS_ACCOUNT")
        for key in self._settings.keys() & {*defaults, "project"} - _UNCHECKED:
            self._check_text(key)
        cores = whole_number(f"{self._section}.cores", self.setting("cores"))
        self.processes = whole_number(
            f"{self._section}.processes", self.setting("processes") or cores
        )
        if self.processes > cores:
            raise JobError(f"{self._section}.processes: a job has only {cores} cores")
        self.threads = cores // self.processes
        field, memory = f"{self._section}.memory", self.setting("memory")
        if placement.memory is not None:
            self.worker_memory = worker_bytes("memory", placement.memory)
        else:
            self.worker_memory = worker_bytes(field, memory, self.processes)
        job_bytes = self.worker_memory * self.processes
        growth = job_bytes / worker_bytes(field, memory) if memory else 1
        self._settings |= fitted_requests(self._settings, cores, job_bytes, growth)

    def setting(self, key: str) -> object:
        return self._settings.get(key)

    def scheduler_options(self) -> dict[str, object]:
        options = self.setting("scheduler-options") or {}
        if not isinstance(options, dict):
            raise JobError(f"{self._section}.scheduler-options: expected a mapping")
        return options if "host" in options else {"interface": self.setting("interface"), **options}

    def system(self, scheduler: str, config: dict[str, object]) -> BatchSystem:
        """The batch system, with a job whose workers join `scheduler` under Dask's `config`."""
        # As base64, no path in the settings can mean anything to a shell or a batch system.
        inherit = f"export DASK_INTERNAL_INHERIT_CONFIG={dask.config.serialize(config)}"
        quiet = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        quiet += ["--worker-class", f"{QuietWorker.__module__}.{QuietWorker.__name__}"]
        placeholder = uuid.uuid4().hex
        script, submit, cancel = self._render(
            scheduler=self._quoted(scheduler),
            name=placeholder,
            processes=self.processes,
            memory=self.worker_memory * self.processes,
            python=self._python(),
            worker_command=" ".join(map(self._quoted, str(self.setting("worker-command")).split())),
            interface=self._quoted_setting("interface"),
            death_timeout=self._quoted_setting("death-timeout"),
            local_directory=self._local_directory(),
            protocol="tls",
            job_script_prologue=[*self._list("job-script-prologue"), inherit],
            worker_extra_args=[*quiet, *self._list("worker-extra-args")],
        )
        logs = str(self.setting("log-directory") or "")
        if self.queue == "slurm" and logs:
            escaped = logs.replace("%", "%%").replace('"', r"\"")
            for directive in ("#SBATCH -e", "#SBATCH -o"):
                script = script.replace(f"\n{directive} {logs}/", f'\n{directive} "{escaped}"/')
        return BatchSystem(
            name=self.queue,
            script=script,
            placeholder=placeholder,
            submit_command=shlex.split(submit),
            cancel_command=shlex.split(cancel),
            reads_stdin=bool(self.setting("use-stdin")),
        )

    def _render(self, **arguments: object) -> tuple[str, str, str]:
        """The script, submit command and cancel command of dask-jobqueue's job."""
        done = subprocess.run(
            [sys.executable, "-P", render.__file__],
            input=pickle.dumps((self.queue, self._settings, arguments)),
            stdout=subprocess.PIPE,
            env={**os.environ, "PYTHONPATH": module_path()},
            start_new_session=True,
        )
        if done.returncode:
            raise WorkerError("dask-jobqueue cannot write a job; its error is printed above")
        answer = pickle.loads(done.stdout)
        if isinstance(answer, str):
            raise JobError(f"{self._section}: {answer}")
        return answer

    def _list(self, key: str) -> list[str]:
        items = self.setting(key) or []
        if not isinstance(items, list):
            raise JobError(f"{self._section}.{key}: expected a list")
        return [str(item) for item in items]

    def _python(self) -> str:
        """A path is quoted. Anything else is a command, such as `apptainer exec image python`."""
        python = str(self.setting("python") or sys.executable)
        return self._quoted(python) if Path(python).exists() else python

    def _local_directory(self) -> str | None:
        """Only a variable at the start, as in `$TMPDIR/dask`, is left for the node to expand."""
        if self.setting("local-directory") is None:
            return None
        folder = str(self.setting("local-directory"))
        variable = _LEADING_VARIABLE.match(folder)
        if variable:
            return f'"{variable[0]}"{self._quoted(folder[variable.end() :])}'
        return self._quoted(str(Path(folder).expanduser()))

    def _quoted_setting(self, key: str) -> str | None:
        value = self.setting(key)
        return None if value in (None, "") else self._quoted(str(value))

    def _quoted(self, text: str) -> str:
        # HTCondor expands its own macros before the shell sees the line.
        return shlex.quote(text.replace("$", "$(DOLLAR)") if self.queue == "htcondor" else text)

    def _check_text(self, key: str) -> None:
        """Batch systems share no way to quote in a directive, so refuse what would need one."""
        field, value = f"{self._section}.{key}", self.setting(key)
        if key == "walltime" and isinstance(value, int):
            raise JobError(f'{field}: put it in quotes, as in "12:00:00"')
        if key == "shebang" and value and not str(value).startswith("#!"):
            raise JobError(f"{field}: expected a line that starts with #!")
        if key in _ONE_LINE:
            unsafe = r"[\n\r]"
        elif (self.queue, key) == ("slurm", "log-directory"):
            unsafe = r"[\n\r\\]"
        else:
            unsafe = r"""[\s"'`$\\#%;]"""
        found = re.search(unsafe, str(value))
        if found:
            raise JobError(f"{field}: in a batch script, this cannot hold {found[0]!r}")


def _defaults(queue: str) -> dict[str, object]:
    """dask-jobqueue's settings for a system, read without importing it (see `render`)."""
    package = find_spec("dask_jobqueue")
    assert package is not None and package.origin is not None
    files = dask.config.collect_yaml([str(Path(package.origin).parent)])
    return next(iter(files))["jobqueue"][queue]
