"""netCDF-3, through the netCDF library."""

import io
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import netCDF4
import numpy as np
from numpy.typing import NDArray

from coexdbscan.pipeline.granules.formats.source import Key, Source
from coexdbscan.pipeline.hints import MisfitError

# The library crashes if two threads enter it at once.
_LOCK = threading.RLock()


@contextmanager
def open_netcdf3(content: Any) -> Iterator["NetCDF3Source"]:
    """`content` is a buffer: from a path, the library reads a truncated file's tail as zeros."""
    with _LOCK:
        try:
            dataset = netCDF4.Dataset("granule", memory=content)
        except OSError:
            dataset = _open_padded(bytes(content))
    try:
        with _LOCK:
            _read_last_values(dataset)
        yield NetCDF3Source(dataset)
    finally:
        with _LOCK:
            dataset.close()


def _open_padded(content: bytes) -> Any:
    """The library reads a header in blocks, which overrun a sound file that has little data."""
    from scipy.io import netcdf_file

    try:
        netcdf_file(io.BytesIO(content)).close()  # padding would hide a truncation
        return netCDF4.Dataset("granule", memory=content + bytes(len(content) + 8192))
    except (OSError, ValueError, TypeError, LookupError):
        raise MisfitError("is truncated or damaged. Download it again") from None


def _read_last_values(dataset: Any) -> None:
    """Fail on a truncated file. It ends with its last variable, or with the last of its records."""
    growing = {name for name, dim in dataset.dimensions.items() if dim.isunlimited()}
    last = {bool(growing & set(v.dimensions)): v for v in dataset.variables.values()}
    for array in map(_Array, last.values()):
        if all(array.shape):
            array.read(tuple(length - 1 for length in array.shape))


class _Array:
    def __init__(self, variable: Any) -> None:
        variable.set_auto_maskandscale(False)
        variable.set_auto_chartostring(False)
        self.variable = variable
        self.path: str = variable.name
        self.shape: tuple[int, ...] = variable.shape
        self.dtype: np.dtype = variable.dtype
        self.dims: tuple[str | None, ...] = variable.dimensions
        self.attrs: Mapping[str, Any] = vars(variable)

    def read(self, key: Key) -> NDArray:
        with _LOCK:
            try:
                return np.asarray(self.variable[key or ...])
            except (RuntimeError, OSError):
                raise MisfitError("is truncated. Download it again") from None


class NetCDF3Source(Source):
    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def array(self, path: str) -> _Array | None:
        with _LOCK:
            return _Array(self.dataset[path]) if path in self.dataset.variables else None

    def names(self, group: str) -> list[str]:
        return [] if group else list(self.dataset.variables)

    def attributes(self, group: str) -> Mapping[str, Any]:
        with _LOCK:
            return {} if group else vars(self.dataset)
