"""Telling a failure to read from a bug of ours, and saying it in one line.

A damaged file makes a library raise almost any type of exception. So calls to libraries are made
within `library_call`, which gives their failures one type. Every other exception is a bug, which no
run may skip.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from coexdbscan.errors import CoExDBSCANError
from coexdbscan.granules.misfits import MisfitError
from coexdbscan.redaction import redact


class LibraryError(OSError):
    """A format's library or a file system failed. The message is its cause, in one line."""


@contextmanager
def library_call() -> Iterator[None]:
    """Raise LibraryError for what the block or decorated function raises. Keep our own logic out.

    Errors that already have a meaning, such as FileNotFoundError, stay as they are.
    """
    try:
        yield
    except (MemoryError, ImportError, MisfitError, CoExDBSCANError):
        raise
    except Exception as error:
        if is_from_storage(error):
            raise
        raise LibraryError(cause_of(error)) from error


def is_from_storage(error: Exception) -> bool:
    """Whether an error is a LibraryError, or one of the kinds that file systems raise."""
    return isinstance(error, OSError) and (type(error) is not OSError or error.errno is not None)


def cause_of(error: Exception) -> str:
    """A library's exception as one line."""
    if isinstance(error, FileNotFoundError) and not error.strerror:
        # fsspec gives only the path, and over HTTP reports every failure so.
        cause = error.__cause__
        return cause_of(cause) if isinstance(cause, Exception) else "No such file or directory"
    if hasattr(error, "status") and hasattr(error, "message"):
        advice = ". Check the token or the .netrc entry" if error.status in (401, 403) else ""
        return f"HTTP {error.status} {error.message}".strip() + advice
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return redact(" ".join(text.split()))
