"""netCDF-3, through the netCDF library."""

import mmap
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import netCDF4
import numpy as np
from numpy.typing import NDArray

from coexdbscan.granules.failures import library_call
from coexdbscan.granules.formats.granule_file import GranuleFile, Key
from coexdbscan.granules.formats.netcdf3_header import check_header

# The library crashes if two threads enter it at once.
_LOCK = threading.RLock()


@contextmanager
def open_netcdf3(path: str) -> Iterator["NetCDF3File"]:
    with Path(path).open("rb") as file:
        with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
            check_header(content)
        # This is the file that was checked, even if its path has since been given to another.
        with _LOCK, library_call():
            dataset = netCDF4.Dataset(f"/dev/fd/{file.fileno()}")
        try:
            yield NetCDF3File(dataset)
        finally:
            with _LOCK, library_call():
                dataset.close()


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
        with _LOCK, library_call():
            return np.asarray(self.variable[key or ...])


class NetCDF3File(GranuleFile):
    def __init__(self, dataset: netCDF4.Dataset) -> None:
        self.dataset = dataset

    def array(self, path: str) -> _Array | None:
        with _LOCK, library_call():
            return _Array(self.dataset[path]) if path in self.dataset.variables else None

    def names(self, group: str) -> list[str]:
        return [] if group else list(self.dataset.variables)

    def attributes(self, group: str) -> Mapping[str, object]:
        with _LOCK, library_call():
            return {} if group else vars(self.dataset)
