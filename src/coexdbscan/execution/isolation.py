"""Running a task in a process of its own, to learn whether the task is what kills workers.

When a worker dies, Dask suspects every task that the worker was running or had queued. Each suspect
is therefore run again in a child of a worker. A guilty task then kills only that child, the exit
status says how, and the worker's other tasks carry on. An innocent task gives its usual result.

The child reads its request from standard input, and ends when that pipe closes, so it never
outlives its worker. On standard output it writes `_STARTED`, and then its pickled answer.
"""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from typing import NamedTuple

from coexdbscan.execution.attempt import Answer, attempt
from coexdbscan.execution.local import module_path

_STARTED = b"+"
_WATCH_SECONDS = 0.1


class Crash(NamedTuple):
    """A task's process ended without an answer. `cause` completes "the process ..."."""

    cause: str


def attempt_in_child(driver_code: str, markers: bytes, call: bytes) -> Answer | Crash:
    """Do what `attempt` does, in a child of this Dask worker and within the worker's memory limit.

    Raises OSError if the child ends before it reaches the task, which is then not to blame.
    """
    command = [sys.executable, "-P", "-m", __name__]
    environment = {**os.environ, "PYTHONPATH": module_path()}
    limit = _memory_limit()
    with tempfile.TemporaryFile() as output:
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=output, env=environment
        ) as child:
            assert child.stdin is not None
            pickle.dump((driver_code, markers, call), child.stdin)
            child.stdin.flush()
            if not _ends_within(child, limit):
                child.kill()
                return Crash(f"outgrew the worker's {limit / 1e6:,.0f} MB of memory")
        output.seek(0)
        if output.read(len(_STARTED)) != _STARTED:
            raise OSError(f"a new process {_ending(child.returncode)} as it started")
        answer = output.read()
    if child.returncode == 0 and answer:
        return pickle.loads(answer)
    return Crash(_ending(child.returncode))


def _memory_limit() -> float:
    """The bytes of resident memory at which this worker would be killed, or infinity."""
    import dask.config
    from distributed import get_worker

    limit = get_worker().memory_manager.memory_limit
    share = dask.config.get("distributed.worker.memory.terminate")
    return limit * share if limit and share else float("inf")


def _ends_within(child: "subprocess.Popen[bytes]", memory_limit: float) -> bool:
    """Wait for the child to end. Return False as soon as it holds more bytes than the limit."""
    import psutil

    while child.poll() is None:
        with suppress(psutil.NoSuchProcess, subprocess.TimeoutExpired):
            if psutil.Process(child.pid).memory_info().rss > memory_limit:
                return False
            child.wait(_WATCH_SECONDS)
    return True


def _ending(status: int) -> str:
    """Describe a child's return code, which is the negative number of a signal that ended it."""
    if status >= 0:
        return f"exited with status {status}"
    return f"was ended by signal {-status} ({signal.strsignal(-status)})"


def _exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


def main() -> None:
    output = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What the task prints must not mix with the answer.
    try:
        request = pickle.load(sys.stdin.buffer)
    except (EOFError, pickle.UnpicklingError):  # The worker died while it sent the request.
        os._exit(1)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    output.write(_STARTED)
    output.flush()
    pickle.dump(attempt(*request), output)
    output.close()
    os._exit(0)  # A library's exit handler could still crash or hang.


if __name__ == "__main__":
    main()
