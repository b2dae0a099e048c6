"""Zarr v2 and v3 stores, with the conventions that xarray writes."""

import base64
from collections.abc import Mapping
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray

from coexdbscan.pipeline.granules.formats.source import Key, Source
from coexdbscan.pipeline.urls import is_url


class _Array:
    def __init__(self, path: str, array: Any) -> None:
        self.array = array
        self.path = path
        self.shape: tuple[int, ...] = array.shape
        self.dtype: np.dtype = array.dtype
        attrs = array.attrs.asdict()
        names = attrs.get("_ARRAY_DIMENSIONS") or getattr(array.metadata, "dimension_names", None)
        self.dims: tuple[str | None, ...] = tuple(names or [None] * array.ndim)
        # Only xarray means "missing" by a v2 fill value. For other writers it defaults to 0.
        unwritten = array.metadata.fill_value
        if array.metadata.zarr_format == 2 and ("_ARRAY_DIMENSIONS" in attrs or unwritten):
            attrs.setdefault("_FillValue", unwritten)
        fill = attrs.get("_FillValue")
        if isinstance(fill, str) and fill.endswith("=") and self.dtype.kind == "f":
            attrs["_FillValue"] = np.frombuffer(base64.b64decode(fill), "<f8")
        self.attrs: Mapping[str, Any] = attrs

    def read(self, key: Key) -> NDArray:
        return np.asarray(self.array[key])


class ZarrSource(Source):
    def __init__(self, location: str, options: dict[str, Any]) -> None:
        # Consolidated metadata may be stale, but over HTTP it is often the only listing.
        remote = is_url(location)
        self.root = zarr.open_group(
            location,
            mode="r",
            storage_options=options if remote and options else None,
            use_consolidated=None if remote else False,
        )
        self.members: dict[str, Any] = {"": self.root}

    def _member(self, path: str) -> Any:
        if path not in self.members:
            self.members[path] = self.root.get(path)
        return self.members[path]

    def array(self, path: str) -> _Array | None:
        member = self._member(path)
        return _Array(path, member) if isinstance(member, zarr.Array) else None

    def names(self, group: str) -> list[str]:
        member = self._member(group)
        return sorted(member.keys()) if isinstance(member, zarr.Group) else []

    def attributes(self, group: str) -> Mapping[str, Any]:
        member = self._member(group)
        return {} if member is None else member.attrs.asdict()

    def paths(self) -> list[str]:
        members = self.root.members(max_depth=None)
        return sorted(path for path, member in members if isinstance(member, zarr.Array))
