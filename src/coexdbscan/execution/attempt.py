"""What runs on a worker around each task: the check that the worker is fit, and the task's call."""

import os
import pickle
import socket
import tempfile
import traceback
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path

import coexdbscan
from coexdbscan.errors import WorkerError
from coexdbscan.redaction import redact


@contextmanager
def marked(folders: Sequence[Path]) -> Iterator[tuple[str, ...]]:
    """Put a new file in each folder, to tell it from another disk's folder of the same name."""
    markers = tuple(Path(folder).absolute() / f".marker-{uuid.uuid4().hex}" for folder in folders)
    with ExitStack() as stack:
        for marker in markers:
            try:
                marker.touch()
            except OSError as error:
                raise WorkerError(f"{marker.parent}: cannot write: {error.strerror}") from None
            stack.callback(marker.unlink, missing_ok=True)
        yield tuple(map(str, markers))


@lru_cache(maxsize=8)
def check(version: str, markers: tuple[str, ...]) -> None:
    """Raise WorkerError unless this process has the driver's version and shares its folders."""
    worker = f"a worker on {socket.gethostname()}"
    if coexdbscan.__version__ != version:
        raise WorkerError(
            f"{worker} has coexdbscan {coexdbscan.__version__}, but this run has {version}; "
            "install the same version on every node"
        )
    for marker in map(Path, markers):
        if not os.access(marker, os.F_OK):
            raise WorkerError(
                f"{worker} does not see {marker.parent}; put the output and the scratch folder "
                "(--scratch) on a file system that every node mounts at the same path"
            )
        try:
            tempfile.TemporaryFile(dir=marker.parent).close()
        except OSError as error:
            raise WorkerError(f"{worker} cannot write {marker.parent}: {error.strerror}") from None


def attempt(version: str, markers: tuple[str, ...], call: bytes) -> tuple[bytes, str | None]:
    """Run a pickled (function, args). Return its pickled result, or exception and traceback.

    The call stays pickled until the worker has passed the check, so Dask neither searches its
    arguments nor imports its modules on the scheduler. An exception travels as a value, which Dask
    does not log.
    """
    import cloudpickle

    try:
        check(version, markers)
        function, args = pickle.loads(call)
        return cloudpickle.dumps(function(*args)), None
    except Exception as error:
        trace = redact(traceback.format_exc())
        try:
            pickled = cloudpickle.dumps(error)
            pickle.loads(pickled)
        except Exception:  # Some exceptions hold an open file, or cannot be rebuilt from args.
            pickled = pickle.dumps(RuntimeError(f"{type(error).__name__}: {error}"))
        return pickled, trace
