"""A window of a result, shown as a granule whose observations are in order of rank.

They are stored by tile. Labels can depend on rank, so the order is that of the original granules.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import IO

import numpy as np
from numpy.typing import NDArray

from coexdbscan.granules.formats.granule_file import GranuleFile, Key
from coexdbscan.granules.formats.sorted_rows import SortedRows, temporary_file
from coexdbscan.granules.misfits import MisfitError
from coexdbscan.granules.results import StoredWindow
from coexdbscan.storage.bucket import InBucket
from coexdbscan.storage.locate import locate
from coexdbscan.storage.location import Location
from coexdbscan.store.arrays import StoredArray, open_array
from coexdbscan.store.groups import FIXED, ranks_of
from coexdbscan.store.metadata import DamagedError
from coexdbscan.store.migrate import stored_columns
from coexdbscan.store.units import units_of


class _Array:
    def __init__(self, file: "WindowFile", path: str, stored: StoredArray, units: str) -> None:
        self._file, self._stored, self.path = file, stored, path
        self.shape: tuple[int, ...] = (file.window.observations,)
        self.dims: tuple[str | None, ...] = ("observation",)
        self.dtype: np.dtype = np.dtype("datetime64[ns]") if path == "time" else stored.dtype
        kept = {k: v for k, v in stored.attributes.items() if k in ("long_name", "standard_name")}
        self.attrs: Mapping[str, object] = kept | ({"units": units} if units else {})

    def read(self, key: Key) -> NDArray:
        [pick] = key
        rows = range(self.shape[0])[pick]
        if isinstance(rows, int):
            return self.read((slice(rows, rows + 1),)).reshape(())
        if not rows:
            return np.empty(0, self.dtype)
        values = self._file.rows.read(self.path, self._stored.read, rows[0], rows[-1] + 1)
        return values[:: rows.step].view(self.dtype)


class WindowFile(GranuleFile):
    def __init__(self, group: Location, window: StoredWindow, temporary: IO[bytes]) -> None:
        self.window, self._temporary = window, temporary
        names = [*FIXED, *stored_columns(group)]
        self._stored = {name: open_array(group / name) for name in names}

    @cached_property
    def rows(self) -> SortedRows:
        granule, index = self._stored["granule"], self._stored["index"]

        def ranks(start: int, stop: int) -> NDArray[np.int64]:
            return ranks_of(granule.read(start, stop), index.read(start, stop))

        return SortedRows(self._temporary, index.ranges(), ranks)

    def array(self, path: str) -> _Array | None:
        if path not in self._stored:
            return None
        known = {name: each.attributes.get("units", "") for name, each in self._stored.items()}
        known["time"] = ""  # it is given as dates
        units = known[path] or units_of(path, self.window.features, known)
        return _Array(self, path, self._stored[path], units or "")

    def names(self, group: str) -> list[str]:
        return [] if group else list(self._stored)

    def attributes(self, group: str) -> Mapping[str, object]:
        return {}


@contextmanager
def open_window(group: str, window: StoredWindow, endpoint: str) -> Iterator[WindowFile]:
    """`endpoint` is that of S3 as the driver knows it, for a worker that has none."""
    place = locate(group)
    if isinstance(place, InBucket) and endpoint:
        place = replace(place, endpoint=endpoint)
    try:
        with temporary_file() as temporary:
            yield WindowFile(place, window, temporary)
    except DamagedError as error:
        raise MisfitError(
            f"cannot be read: {error.finding}. If its result was updated meanwhile, run again. "
            "Otherwise see `coexdbscan verify`"
        ) from None
