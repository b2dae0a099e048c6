"""Zarr v2 and v3 stores, with the conventions that xarray writes."""

import base64
import math
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from urllib.parse import parse_qsl

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest, Store
from zarr.buffer import cpu
from zarr.storage import FsspecStore, MemoryStore

from coexdbscan.granules.failures import library_call
from coexdbscan.granules.folders.opening import remote_folders
from coexdbscan.granules.folders.urls import Remote, locate
from coexdbscan.granules.formats.compressed_blocks import refuse_large_block
from coexdbscan.granules.formats.granule_file import DOUBTFUL_FILL, GranuleFile, Key
from coexdbscan.granules.misfits import MisfitError
from coexdbscan.granules.retries import retried, retried_async
from coexdbscan.job.paths import is_url

Member = zarr.Array | zarr.Group | None

_RECHUNK = "xarray.open_zarr(OLD).drop_encoding().chunk('auto').to_zarr(NEW)"


class _Array:
    def __init__(self, file: "ZarrFile", path: str, array: zarr.Array) -> None:
        self.file, self.array, self.path = file, array, path
        self.shape: tuple[int, ...] = array.shape
        with library_call():
            self.dtype: np.dtype = array.dtype
            attrs = array.attrs.asdict()
        names = attrs.get("_ARRAY_DIMENSIONS") or getattr(array.metadata, "dimension_names", None)
        if names and (not isinstance(names, list | tuple) or len(names) != array.ndim):
            raise MisfitError(f"{path} has the shape {array.shape}, but the dimensions {names}")
        self.dims: tuple[str | None, ...] = tuple(names or [None] * array.ndim)
        self.attrs: Mapping[str, object] = attrs
        fills = self._fills() if self.dtype.kind in "iuf" else []
        if fills:
            self.attrs = {**attrs, "_FillValue": fills[0] if len(fills) == 1 else fills}
        elif self.array.metadata.fill_value == 0 and self._zero_may_be_chosen():
            self.attrs = {**attrs, DOUBTFUL_FILL: 0}

    def _fills(self) -> list[float]:
        """The values that `_FillValue` declares, and what an unwritten chunk reads as."""
        declared = self.attrs.get("_FillValue")
        if isinstance(declared, str) and declared.endswith("="):
            try:
                declared = np.frombuffer(base64.b64decode(declared), "<f8").tolist()
            except ValueError:
                raise MisfitError(f"{self.path} has the _FillValue {declared!r}") from None
        fills = [] if declared is None else np.asarray(declared).ravel().tolist()
        unwritten = self.array.metadata.fill_value
        if unwritten is None or unwritten in fills:
            return fills
        if unwritten != 0:
            fills.append(np.asarray(unwritten).item())
        return fills

    def _zero_may_be_chosen(self) -> bool:
        """Whether a `fill_value` of 0 may mean "missing", and not just be Zarr's default.

        In v2, xarray keeps `_FillValue` there and gives other arrays NaN or none. A writer that
        leaves the default leaves it on every array, or on positions, where nobody would choose 0.
        """
        if self.array.metadata.zarr_format != 2 or "_ARRAY_DIMENSIONS" not in self.attrs:
            return False
        siblings = self.file.arrays_in(self.path.rpartition("/")[0])
        numeric = [array for array in siblings if array.dtype.kind in "iuf"]
        zeroed = [array for array in numeric if array.metadata.fill_value == 0]
        return len(zeroed) < len(numeric) and not any(map(_is_position, zeroed))

    def read(self, key: Key) -> NDArray:
        size = math.prod(self.array.chunks) * self.dtype.itemsize
        refuse_large_block(self.path, size, "chunk", _RECHUNK)
        with library_call():
            return np.asarray(self.array[key])


def _is_position(array: zarr.Array) -> bool:
    named = array.basename.lower() in ("lon", "lat", "longitude", "latitude")
    return named or str(array.attrs.get("units")).endswith(("_east", "_north"))


class _Files(dict[str, Buffer]):
    """A store's files, fetched one at a time, for file systems that threads cannot share."""

    def __init__(self, remote: Remote) -> None:
        super().__init__()
        self.fs, self.root = remote.fs, remote.path.rstrip("/")

    def __missing__(self, key: str) -> Buffer:
        path = f"{self.root}/{key}"
        # FTP reports any failed transfer as a missing file, which would read as a chunk of fills.
        try:
            self.fs.info(path)
        except FileNotFoundError:
            raise KeyError(key) from None
        return cpu.Buffer.from_bytes(retried(partial(self.fs.cat_file, path)))


class _PatientStore(FsspecStore):
    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        return await retried_async(partial(super().get, key, prototype, byte_range))


@library_call()
def _remote_store(remote: Remote) -> Store:
    fs = remote.fs
    if not fs.async_impl:
        return MemoryStore(_Files(remote), read_only=True)
    options = dict(fs.storage_options)
    if remote.query:
        options["params"] = parse_qsl(remote.query[1:], keep_blank_values=True)
    return _PatientStore.from_url(fs.unstrip_protocol(remote.path), options, read_only=True)


class ZarrFile(GranuleFile):
    """Reads each array's own metadata, because the consolidated copy may be stale."""

    def __init__(self, location: str, options: Mapping[str, object], endpoint: str) -> None:
        self.remote = locate(location, options, endpoint) if is_url(location) else None
        self.store = _remote_store(self.remote) if self.remote else location
        try:
            with library_call():
                self.root = zarr.open_group(self.store, mode="r", use_consolidated=False)
        except FileNotFoundError:
            if not self.remote:
                raise
            self.root = self._consolidated  # some stores publish no other metadata
        self.members: dict[str, Member] = {"": self.root}
        self.listings: dict[str, list[str]] = {}

    @cached_property
    @library_call()
    def _consolidated(self) -> zarr.Group:
        return zarr.open_group(self.store, mode="r")

    @library_call()
    def _member(self, path: str) -> Member:
        if path not in self.members:
            self.members[path] = self.root.get(path)
        return self.members[path]

    def array(self, path: str) -> _Array | None:
        member = self._member(path)
        return _Array(self, path, member) if isinstance(member, zarr.Array) else None

    def arrays_in(self, group: str) -> Iterator[zarr.Array]:
        members = (self._member(_joined(group, name)) for name in self.names(group))
        return (member for member in members if isinstance(member, zarr.Array))

    def names(self, group: str) -> list[str]:
        member = self._member(group)
        if not isinstance(member, zarr.Group):
            return []
        if group not in self.listings:
            with library_call():
                names = self._remote_names(self.remote, group) if self.remote else member.keys()
                self.listings[group] = sorted(names)
        return self.listings[group]

    def _remote_names(self, remote: Remote, group: str) -> list[str]:
        entries = remote_folders(remote).entries(f"{remote.path}/{group}".rstrip("/"))
        names = [entry.name for entry in entries if entry.is_folder]
        if not names:  # a web server with no index pages
            listed = self._consolidated.get(group) if group else self._consolidated
            if isinstance(listed, zarr.Group) and listed.metadata.consolidated_metadata:
                names = list(listed.keys())
        # Whoever asks for the names goes on to look at them, and each look is a round trip.
        with ThreadPoolExecutor(16 if remote.fs.async_impl else 1) as pool:
            members = list(pool.map(self._member, [_joined(group, name) for name in names]))
        return [name for name, member in zip(names, members, strict=True) if member is not None]

    def attributes(self, group: str) -> Mapping[str, object]:
        member = self._member(group)
        return {} if member is None else member.attrs.asdict()

    def paths(self) -> list[str]:
        paths: list[str] = []
        groups = [""]
        while groups:
            group = groups.pop()
            for path in (_joined(group, name) for name in self.names(group)):
                (paths if isinstance(self._member(path), zarr.Array) else groups).append(path)
        return sorted(paths)


def _joined(group: str, name: str) -> str:
    return f"{group}/{name}" if group else name
