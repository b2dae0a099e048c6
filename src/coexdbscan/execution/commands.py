"""Running a batch system's commands. No command goes through a shell."""

import os
import re
import subprocess
from typing import TypeAlias

Done: TypeAlias = subprocess.CompletedProcess[str]

_COMMAND_SECONDS = 120
# Users set these for their own commands. They hide our jobs from squeue and scancel, or make
# sbatch wait for the job or submit many.
_PERSONAL_VARIABLES = re.compile(r"SQUEUE_.*|SCANCEL_.*|SBATCH_WAIT|SBATCH_ARRAY_INX")


def call(command: list[str], stdin: str = "", check: bool = True) -> Done:
    """Run a command. Raise OSError if it cannot run, hangs or, with `check`, exits with an error.

    The command has a session of its own, as Ctrl-C during a submission would lose the job's number.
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
    if check and done.returncode:
        raise OSError(complaint(done))
    return done


def complaint(done: Done) -> str:
    """Return all that a command printed, on one line."""
    return " ".join(f"{done.stderr} {done.stdout}".split()) or f"exit status {done.returncode}"
