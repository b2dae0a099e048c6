"""What of an open xarray Dataset a job reads, and which of its attributes still hold.

Attributes and encodings outlive arithmetic. So a file's valid range and packed fill apply only
to a variable that is provably still the file's. Any other is taken as xarray shows it.
"""

import math
import re
import warnings
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import xarray as xr

_RANGE = ("valid_range", "valid_min", "valid_max")
_STILL_ENCODED = ("scale_factor", "add_offset", "_Unsigned")
# The Dask operations that only open or rearrange.
_KEEPS_VALUES = re.compile(r"(original-)?open_dataset-|(getitem|concatenate|transpose|rechunk)-")


def prepare(dataset: "xr.Dataset", named: set[str]) -> "xr.Dataset":
    """A shallow copy with only what a job that names these variables may read."""
    if named <= set(dataset.variables):
        unused = [
            name
            for name, variable in dataset.data_vars.items()
            if name not in named and not _may_be_coordinate(name, variable)
        ]
        dataset = dataset.drop_vars(unused)
    dataset = dataset.copy()
    with ExitStack() as stack:
        groups = cache(lambda source: _open_groups(source, stack))
        for name, variable in dataset.variables.items():
            limited = any(key in variable.attrs for key in _RANGE)
            if not (limited or variable.encoding.get("dtype", variable.dtype) != variable.dtype):
                continue
            if any(key in variable.attrs for key in _STILL_ENCODED) or _is_unread(variable):
                continue
            source = variable.encoding.get("source") or dataset.encoding.get("source")
            # A lazy result would have to be computed in full to be compared.
            originals = groups(source) if limited and variable.chunks is None else []
            if not any(variable.equals(group.variables.get(name)) for group in originals):
                _forget_file(variable)
    return dataset


def _may_be_coordinate(name: object, variable: "xr.DataArray") -> bool:
    words = f"{name} {variable.attrs.get('standard_name')} {variable.attrs.get('units')}"
    is_marked = variable.dtype.kind in "mM" or "grid_mapping_name" in variable.attrs
    return is_marked or bool(re.search(r"(?i)lon|lat|time|since|degree", words))


def _is_unread(variable: "xr.Variable") -> bool:
    """Whether the values are still in their file, and at most sliced, joined or rearranged.

    Neither library has a public way to ask, and reading the values could take hours. So this looks
    at xarray's wrappers and the names of Dask's layers, as nothing else in the package may.
    `test_unread_variables_are_recognised` fails if either changes.
    """
    if variable.chunks is None:
        return _is_in_file(variable._data)
    graph = variable.data.__dask_graph__()
    # `chunk` keeps the array that it wraps under a key of its own.
    wrapped = [key for key in graph.layers if key.startswith("original-xarray-")]
    unread = {key.removeprefix("original-") for key in wrapped if _is_in_file(graph[key])}
    return all(
        _KEEPS_VALUES.match(key) or key.removeprefix("original-") in unread for key in graph.layers
    )


def _is_in_file(array: object) -> bool:
    """Whether xarray's wrappers end in a file's array. Assigning to one puts a copy beneath it."""
    from xarray.backends import BackendArray

    while not isinstance(array, BackendArray | np.ndarray) and hasattr(array, "array"):
        array = array.array
    return isinstance(array, BackendArray)


def _open_groups(source: str | None, stack: ExitStack) -> list["xr.Dataset"]:
    """The groups of the local file that a variable came from, if it can still be opened."""
    import xarray as xr

    if source and Path(source).exists():
        # The user saw the file's warnings on opening it.
        with suppress(OSError, ValueError), warnings.catch_warnings(action="ignore"):
            groups = xr.open_groups(source, decode_times=False, decode_timedelta=False, cache=False)
            return [stack.enter_context(group) for group in groups.values()]
    return []


def _forget_file(variable: "xr.Variable") -> None:
    variable.attrs = {key: value for key, value in variable.attrs.items() if key not in _RANGE}
    if variable.dtype.kind != "M":  # for a time, it only records how xarray decoded it
        variable.encoding = {k: v for k, v in variable.encoding.items() if k != "_Unsigned"}
    if "_FillValue" in variable.encoding:  # xarray has put NaN in its place
        variable.encoding = variable.encoding | {"_FillValue": math.nan}
