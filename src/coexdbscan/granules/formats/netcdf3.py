"""netCDF-3, through the netCDF library."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from mmap import mmap

import netCDF4
import numpy as np
from numpy.typing import NDArray

from coexdbscan.granules.formats.granule_file import GranuleFile, Key
from coexdbscan.granules.misfits import MisfitError

# The library crashes if two threads enter it at once.
_LOCK = threading.RLock()


@contextmanager
def open_netcdf3(content: bytes | mmap) -> Iterator["NetCDF3File"]:
    """`content` is a buffer: from a path, the library reads a truncated file's tail as zeros."""
    with _LOCK:
        try:
            dataset = netCDF4.Dataset("granule", memory=content)
        except OSError:
            dataset = _open_padded(bytes(content))
    try:
        with _LOCK:
            _last_values(dataset)
        yield NetCDF3File(dataset)
    finally:
        with _LOCK:
            dataset.close()


def _open_padded(content: bytes) -> netCDF4.Dataset:
    """The library reads a header in blocks, which overrun a sound file that has little data.

    Padding would hide a truncation, but then the last values depend on what the padding is.
    """
    padding = len(content) + 8192
    with suppress(OSError, ValueError):
        with netCDF4.Dataset("granule", memory=content + b"\0" * padding) as dataset:
            last = _last_values(dataset)
            has_variables = bool(dataset.variables)
        if has_variables:
            dataset = netCDF4.Dataset("granule", memory=content + b"\1" * padding)
            if _last_values(dataset) == last:
                return dataset
            dataset.close()
    raise MisfitError("is truncated or damaged. Download it again")


def _last_values(dataset: netCDF4.Dataset) -> list[bytes]:
    """Fails on a truncated file. It ends with its last variable, or the last of its records."""
    growing = {name for name, dim in dataset.dimensions.items() if dim.isunlimited()}
    last = {bool(growing & set(v.dimensions)): v for v in dataset.variables.values()}
    return [
        array.read(tuple(length - 1 for length in array.shape)).tobytes()
        for array in map(_Array, last.values())
        if all(array.shape)
    ]


class _Array:
    def __init__(self, variable: netCDF4.Variable) -> None:
        variable.set_auto_maskandscale(False)
        variable.set_auto_chartostring(False)
        self.variable = variable
        self.path: str = variable.name
        self.shape: tuple[int, ...] = variable.shape
        self.dtype: np.dtype = variable.dtype
        self.dims: tuple[str | None, ...] = variable.dimensions
        self.attrs: Mapping[str, object] = vars(variable)

    def read(self, key: Key) -> NDArray:
        with _LOCK:
            try:
                return np.asarray(self.variable[key or ...])
            except (RuntimeError, OSError):
                raise MisfitError("is truncated. Download it again") from None


class NetCDF3File(GranuleFile):
    def __init__(self, dataset: netCDF4.Dataset) -> None:
        self.dataset = dataset

    def array(self, path: str) -> _Array | None:
        with _LOCK:
            return _Array(self.dataset[path]) if path in self.dataset.variables else None

    def names(self, group: str) -> list[str]:
        return [] if group else list(self.dataset.variables)

    def attributes(self, group: str) -> Mapping[str, object]:
        with _LOCK:
            return {} if group else vars(self.dataset)
