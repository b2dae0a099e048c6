"""An open xarray Dataset, shown as its file would be, so that both give the same observations."""

from collections.abc import Mapping

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from coexdbscan.granules.failures import library_call
from coexdbscan.granules.formats.granule_file import (
    DECODED_FROM,
    TIME_ATTRIBUTES,
    GranuleFile,
    Key,
    TimeEncoding,
)


class _Array:
    def __init__(self, path: str, variable: xr.Variable) -> None:
        self.variable = variable.to_base_variable()  # an index cannot be computed
        self.path = path
        self.shape: tuple[int, ...] = variable.shape
        self.dims: tuple[str | None, ...] = tuple(map(str, variable.dims))
        self.dtype: np.dtype = variable.dtype
        encoding = variable.encoding
        stored = np.dtype(encoding.get("dtype", self.dtype))
        restored = ["coordinates", "grid_mapping"]
        is_unsigned = self.dtype.kind in "iu" and "_Unsigned" in encoding
        if (self.dtype.kind == "f" or is_unsigned) and stored.kind in "iu":
            self.dtype = stored
            restored += ["scale_factor", "add_offset", "_FillValue", "_Unsigned"]
        attrs = {name: encoding[name] for name in restored if name in encoding} | variable.attrs
        if self.dtype.kind in "MO" and stored.kind == "f" and "units" in encoding:
            calendar = str(encoding.get("calendar", "standard")).lower()
            attrs[DECODED_FROM] = TimeEncoding(encoding["units"], calendar, stored)
        if self.dtype.kind == "M" and "units" in encoding:
            attrs[TIME_ATTRIBUTES] = encoding
        self.attrs: Mapping[str, object] = attrs
        self.packing = [
            float(np.ravel(encoding.get(name, default) if name in restored else default)[0])
            for name, default in (("scale_factor", 1), ("add_offset", 0))
        ]

    def read(self, key: Key) -> NDArray:
        # This may run inside a Dask task, which must not wait for others.
        with library_call():
            values = np.asarray(self.variable[key].compute(scheduler="synchronous").values)
        scale, offset = self.packing
        if (scale, offset) == (1, 0):
            return values
        # xarray unpacks in float32, where 40 × 0.01 is below 0.4. Find the 40 again.
        packed = (values.astype(np.float64) - offset) / scale
        whole = np.rint(packed)
        rounding = 2 * np.finfo(np.float32).eps * (np.abs(packed) + abs(offset / scale))
        return np.where(np.abs(packed - whole) <= rounding, whole, packed)


class DatasetFile(GranuleFile):
    def __init__(self, dataset: xr.Dataset) -> None:
        self.dataset = dataset

    def array(self, path: str) -> _Array | None:
        variable = self.dataset.variables.get(path)
        return None if variable is None else _Array(path, variable)

    def names(self, group: str) -> list[str]:
        return [] if group else [str(name) for name in self.dataset.variables]

    def attributes(self, group: str) -> Mapping[str, object]:
        return {} if group else self.dataset.attrs
