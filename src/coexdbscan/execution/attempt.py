"""What runs on a worker around each task: the check that the worker is fit, and the task's call.

A worker finds `check` and `attempt` by name in its own code. Their names and arguments must
stay as they are, so that a worker of another release can say that it differs from the driver.
"""

import pickle
import socket
import traceback
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import TypeAlias

from coexdbscan.core.compile import cache
from coexdbscan.errors import WorkerError
from coexdbscan.execution.identity import code_identity
from coexdbscan.redaction import redact
from coexdbscan.storage.location import Location

# A pickled result with None, or a pickled exception with its traceback.
Answer: TypeAlias = tuple[bytes, str | None]


@contextmanager
def marked(folders: Sequence[Location]) -> Iterator[bytes]:
    """Put a new file in each folder, to tell it from another disk's folder of the same name.

    Yields the markers for `check`, pickled, since only a worker of this version can read them.
    """
    name = f".marker-{uuid.uuid4().hex}"
    with ExitStack() as stack:
        for folder in folders:
            try:
                (folder / name).put(b"")
            except OSError as error:
                raise WorkerError(f"{folder}: cannot write: {error.strerror}") from None
            stack.callback((folder / name).unlink)
        yield pickle.dumps((folders, name))


@lru_cache(maxsize=8)
def check(driver_code: str, markers: bytes) -> None:
    """Raise WorkerError unless this process has the driver's code and shares its folders."""
    worker = f"a worker on {socket.gethostname()}"
    if code_identity() != driver_code:
        raise WorkerError(
            f"{worker} has coexdbscan {code_identity()}, but this run has {driver_code}; "
            "install the same code on every node, and restart any workers that were running"
        )
    folders, name = pickle.loads(markers)
    for folder in folders:
        probe = folder / f"{name}-{uuid.uuid4().hex}"
        try:
            if not (folder / name).exists():
                raise WorkerError(
                    f"{worker} does not see {folder}; put the output and the scratch folder "
                    "(--scratch) in a bucket, or on a file system that every node mounts at the "
                    "same path"
                )
            probe.put(b"")
            probe.unlink()
        except OSError as error:
            raise WorkerError(f"{worker} cannot write {folder}: {error.strerror}") from None


def attempt(driver_code: str, markers: bytes, call: bytes) -> Answer:
    """Run a pickled call. Return its pickled result and new kernels, or exception and traceback.

    The call stays pickled until the worker has passed the check, as other code might misread it.
    An exception travels as a value, which Dask does not log.
    """
    import cloudpickle

    try:
        check(driver_code, markers)
        function = pickle.loads(call)
        return cloudpickle.dumps((function(), cache.take_offered())), None
    except Exception as error:
        trace = redact(traceback.format_exc())
        try:
            pickled = cloudpickle.dumps(error)
            pickle.loads(pickled)
        except Exception:  # Some exceptions hold an open file, or cannot be rebuilt from args.
            pickled = pickle.dumps(RuntimeError(f"{type(error).__name__}: {error}"))
        return pickled, trace
