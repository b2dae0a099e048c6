"""netCDF-3, through the netCDF library."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import netCDF4
import numpy as np
from numpy.typing import NDArray

from coexdbscan.pipeline.granules.formats.source import Key, Source

# The library crashes if two threads enter it at once.
_LOCK = threading.RLock()


@contextmanager
def open_netcdf3(content: Any) -> Iterator["NetCDF3Source"]:
    """`content` is a buffer: from a path, the library reads a truncated file's tail as zeros."""
    with _LOCK:
        try:
            dataset = netCDF4.Dataset("granule", memory=content)
        except OSError:
            raise ValueError("is truncated or damaged. Download it again") from None
    try:
        yield NetCDF3Source(dataset)
    finally:
        with _LOCK:
            dataset.close()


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
                raise ValueError("is truncated. Download it again") from None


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
