"""HDF5 and netCDF-4, through h5py's low-level calls, which touch only what is asked for."""

import math
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5d, h5o, h5p, h5r, h5s, h5t
from numpy.typing import NDArray

from coexdbscan.pipeline.granules.formats.source import Key, Source, text
from coexdbscan.pipeline.hints import MisfitError

_CACHED_FROM = 2**20  # values; a smaller array is read in one slab
_MAX_CACHE_BYTES = 256 * 2**20
_ONLY_A_DIMENSION = "This is a netCDF dimension but not a netCDF variable"
# netCDF gives this prefix to a variable that has a dimension's name without being its coordinate.
_RENAMED = "_nc4_non_coord_"


@contextmanager
def open_hdf5(file: Any) -> Iterator["HDF5Source"]:
    """`file` is a path or a file object. Lustre and NFS often refuse locks, so none is taken."""
    try:
        handle = h5py.File(file, "r", locking=False)
    except OSError as error:
        if "truncated file" in str(error):
            raise MisfitError("is truncated. Download it again") from None
        if "signature not found" in str(error):
            raise MisfitError("is not a netCDF or HDF5 file") from None
        if "locking" not in str(error):
            raise
        handle = h5py.File(file, "r")  # this process has it open already, with a lock
    with handle:
        yield HDF5Source(handle)


class _Attributes(Mapping[str, Any]):
    """Reads a value only when it is asked for."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner
        self.stored: list[bytes] = []
        self.known: dict[str, Any] = {}
        h5a.iterate(owner, self.stored.append)

    def __iter__(self) -> Iterator[str]:
        return map(os.fsdecode, self.stored)

    def __len__(self) -> int:
        return len(self.stored)

    def __contains__(self, name: object) -> bool:
        return str(name).encode() in self.stored

    def __getitem__(self, name: str) -> Any:
        if name not in self.known:
            if name not in self:
                raise KeyError(name)
            self.known[name] = self._read(h5a.open(self.owner, name.encode()))
        return self.known[name]

    @staticmethod
    def _read(attribute: Any) -> Any:
        shape, kind = attribute.shape, attribute.get_type()
        if shape is None:
            return None
        # Reading fixed-length text as it is stored saves building a type to convert it to.
        if isinstance(kind, h5t.TypeStringID) and not shape and not kind.is_variable_str():
            value = np.empty((), f"S{kind.get_size()}")
            attribute.read(value, kind)
            return value.item().partition(b"\0")[0]
        value = np.empty(shape, kind.dtype)
        attribute.read(value)
        return value


class _Array:
    def __init__(self, source: "HDF5Source", path: str, link: bytes, dataset: Any) -> None:
        self.source, self.path, self.link, self.dataset = source, path, link, dataset
        self.shape: tuple[int, ...] = dataset.shape or ()
        self.dtype: np.dtype = dataset.dtype.newbyteorder("=")
        self.attrs: Mapping[str, Any] = _Attributes(dataset)
        self.has_cache = False

    @cached_property
    def dims(self) -> tuple[str | None, ...]:
        if "DIMENSION_LIST" in self.attrs:
            scales = self.attrs["DIMENSION_LIST"]
            return tuple(self.source.dimension(s[0]) if len(s) else None for s in scales)
        if len(self.shape) == 1 and text(self.attrs.get("CLASS")) == "DIMENSION_SCALE":
            return (self.path.rpartition("/")[2],)
        return (None,) * len(self.shape)

    def read(self, key: Key) -> NDArray:
        spans = [range(n)[k] for k, n in zip(key, self.shape, strict=True)]
        ranges = [s if isinstance(s, range) else range(s, s + 1) for s in spans]
        counts = tuple(map(len, ranges))
        out = np.empty(counts, self.dtype)
        if out.size and counts == self.shape:
            self.dataset.read(h5s.ALL, h5s.ALL, out)
        elif out.size:
            starts, steps = tuple(r.start for r in ranges), tuple(r.step for r in ranges)
            # The first axis that is cut is the one along which slabs advance.
            self._cache_chunks(next(a for a, n in enumerate(counts) if n < self.shape[a]))
            space = self.dataset.get_space()
            space.select_hyperslab(starts, counts, steps)
            self.dataset.read(h5s.create_simple(counts), space, out)
        return out.reshape([len(span) for span in spans if isinstance(span, range)])

    def _cache_chunks(self, axis: int) -> None:
        """Make room for one row of chunks, so that the next slab need not inflate them again."""
        if self.has_cache or math.prod(self.shape) < _CACHED_FROM:
            return
        self.has_cache = True
        creation = self.dataset.get_create_plist()
        if creation.get_layout() != h5d.CHUNKED or not creation.get_nfilters():
            return
        chunks = creation.get_chunk()
        across = [-(-n // c) for n, c in zip(self.shape, chunks, strict=True)][axis + 1 :]
        size = math.prod(across) * math.prod(chunks) * self.dtype.itemsize
        access = h5p.create(h5p.DATASET_ACCESS)
        access.set_chunk_cache(10_007, min(size, _MAX_CACHE_BYTES), 1.0)
        self.dataset.close()
        self.dataset = h5d.open(self.source.file.id, self.link, access)
        self.attrs = _Attributes(self.dataset)


class HDF5Source(Source):
    def __init__(self, file: h5py.File) -> None:
        self.file = file
        self.arrays: dict[str, _Array | None] = {}
        self.dimensions: dict[Any, str | None] = {}

    def array(self, path: str) -> _Array | None:
        if path not in self.arrays:
            group, _, name = path.rpartition("/")
            self.arrays[path] = self._open(path, path) or self._open(
                path, f"{group}/{_RENAMED}{name}"
            )
        return self.arrays[path]

    def _open(self, path: str, link: str) -> _Array | None:
        try:
            dataset = h5o.open(self.file.id, link.encode())
        except KeyError:
            return None
        if not isinstance(dataset, h5d.DatasetID):
            return None
        array = _Array(self, path, link.encode(), dataset)
        return None if text(array.attrs.get("NAME")).startswith(_ONLY_A_DIMENSION) else array

    def dimension(self, reference: Any) -> str | None:
        """The name of a dimension scale. Finding it is a search, so it is remembered."""
        try:
            scale = h5r.dereference(reference, self.file.id)
        except (KeyError, ValueError):
            return None
        if scale not in self.dimensions:
            name = text(h5r.get_name(reference, self.file.id)).rpartition("/")[2]
            self.dimensions[scale] = None if re.fullmatch(r"(phony_dim_\d+)?", name) else name
        return self.dimensions[scale]

    def names(self, group: str) -> list[str]:
        links: list[bytes] = []
        with suppress(KeyError):
            opened = h5o.open(self.file.id, f"/{group}".encode())
            opened.links.iterate(links.append)
        return [text(link).removeprefix(_RENAMED) for link in links]

    def attributes(self, group: str) -> Mapping[str, Any]:
        try:
            return _Attributes(h5o.open(self.file.id, f"/{group}".encode()))
        except KeyError:
            return {}

    def paths(self) -> list[str]:
        links: list[str] = []
        self.file.visit_links(links.append)
        paths = dict.fromkeys(link.replace(_RENAMED, "") for link in links)
        return [path for path in paths if self.array(path)]
