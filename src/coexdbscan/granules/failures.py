"""Telling a library's failure to read from a bug of ours, and saying it in one line."""

from pathlib import PurePath
from traceback import walk_tb
from types import FrameType

from coexdbscan.redaction import redact

_READERS = {"h5py", "netCDF4", "zarr", "xarray", "pyarrow", "fsspec", "aiohttp", "yarl"}
_OURS = "coexdbscan."
_OUR_FILE_ACCESS = (f"{__package__}.formats", f"{__package__}.folders", "coexdbscan.storage")


def is_from_storage(error: Exception) -> bool:
    """Whether `error` arose inside a call to a format's library or to a file system.

    Its type cannot tell, because damaged files make those libraries raise almost anything.
    """
    modules = [_module(frame) for frame, _ in walk_tb(error.__traceback__)]
    last = max(depth for depth, module in enumerate(modules) if module.startswith(_OURS))
    if isinstance(error, OSError) and error.errno and modules[last].startswith(_OUR_FILE_ACCESS):
        return True  # the operating system's calls leave no frame
    return any(module.partition(".")[0] in _READERS for module in modules[last:])


def _module(frame: FrameType) -> str:
    # A Cython frame may have no globals, and only a file such as src/netCDF4/_netCDF4.pyx.
    return frame.f_globals.get("__name__") or PurePath(frame.f_code.co_filename).parent.name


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
