"""HDF5 and netCDF-4, through h5py's low-level calls, which touch only what is asked for."""

import math
import os
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import h5py
import numpy as np
from h5py import h5a, h5d, h5g, h5i, h5o, h5p, h5pl, h5r, h5s, h5t
from numpy.typing import NDArray

from coexdbscan.granules.failures import library_call
from coexdbscan.granules.formats.compressed_blocks import refuse_large_block
from coexdbscan.granules.formats.granule_file import DEFAULT_FILLS, Array, GranuleFile, Key, text
from coexdbscan.granules.formats.hdf5_deflate import DeflatedChunks, cache_bytes
from coexdbscan.granules.formats.hdf5_extents import Extents
from coexdbscan.granules.formats.hdf5_opening import open_unlocked
from coexdbscan.granules.formats.ranged_file import CACHE_BYTES, RangedFile

Scale: TypeAlias = h5d.DatasetID | None  # the dataset that names an axis, if one does

_CACHED_FROM = 2**20  # values; a smaller array is read in one slab
_ONLY_A_DIMENSION = "This is a netCDF dimension but not a netCDF variable"
# netCDF gives this prefix to a variable that has a dimension's name without being its coordinate.
_RENAMED = "_nc4_non_coord_"


def _add_netcdf_filters() -> None:
    """netCDF4's wheel has the filters zstd, bzip2 and blosc. Importing it would be slow."""
    package = find_spec("netCDF4")
    for folder in (package and package.submodule_search_locations) or ():
        if Path(folder, "plugins").is_dir():
            h5pl.append(os.fsencode(Path(folder, "plugins")))


_add_netcdf_filters()


@contextmanager
def open_hdf5(content: str | BinaryIO) -> Iterator["HDF5File"]:
    """`content` is a path or a stream."""
    opened = open_unlocked(content)
    remote = content if isinstance(content, RangedFile) else None
    with opened, closing(HDF5File(opened, remote)) as file:
        yield file


class _Attributes(Mapping[str, Any]):
    """Reads a value only when it is asked for."""

    def __init__(self, owner: h5d.DatasetID | h5g.GroupID) -> None:
        self.owner = owner
        self.known: dict[str, object] = {}
        stored: list[bytes] = []
        with library_call():
            h5a.iterate(owner, stored.append)
        self.names = {name.decode(errors="surrogateescape"): name for name in stored}

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def get(self, name: str, default: object = None) -> Any:
        # Most that are asked for are absent, and the inherited method raises to find that out.
        return self[name] if name in self.names else default

    def __getitem__(self, name: str) -> Any:
        if name not in self.known:
            stored_name = self.names[name]
            with library_call():
                self.known[name] = self._read(h5a.open(self.owner, stored_name))
        return self.known[name]

    @staticmethod
    def _read(attribute: h5a.AttrID) -> object:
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
    """`written` is the shape in the file, where each variable ends at its own last record."""

    def __init__(self, file: "HDF5File", path: str, link: bytes, dataset: h5d.DatasetID) -> None:
        self.file, self.path, self.link, self.dataset = file, path, link, dataset
        with library_call():
            self.dtype: np.dtype = dataset.dtype.newbyteorder("=")
            self.written, unlimited = _extent(dataset)
        self.attrs: Mapping[str, Any] = _Attributes(dataset)
        self.has_cache = False
        self.shape: tuple[int, ...] = tuple(
            max(length, file.records(self.scales[axis])) if axis in unlimited else length
            for axis, length in enumerate(self.written)
        )

    def close(self) -> None:
        vars(self.attrs).pop("owner")
        for name in ("dataset", "scales", "deflated"):
            vars(self).pop(name, None)

    @cached_property
    @library_call()
    def scales(self) -> tuple[Scale, ...]:
        """The dimension scale of each axis, or None."""
        scales = [None] * len(self.written)
        if "DIMENSION_LIST" in self.attrs:
            for axis, references in enumerate(self.attrs["DIMENSION_LIST"][: len(scales)]):
                scales[axis] = self.file.follow(references[0]) if len(references) else None
        elif scales and text(self.attrs.get("CLASS")) == "DIMENSION_SCALE":
            scales[0] = h5d.open(self.file.root.id, self.link)
        return tuple(scales)

    @cached_property
    def dims(self) -> tuple[str | None, ...]:
        if "DIMENSION_LIST" in self.attrs:
            return tuple(map(self.file.dimension, self.scales))
        if len(self.shape) == 1 and text(self.attrs.get("CLASS")) == "DIMENSION_SCALE":
            return (self.path.rpartition("/")[2],)
        return (None,) * len(self.shape)

    def read(self, key: Key) -> NDArray:
        spans = [range(n)[k] for k, n in zip(key, self.shape, strict=True)]
        ranges = [s if isinstance(s, range) else range(s, s + 1) for s in spans]
        written = [
            r[: len(range(r.start, n, r.step))] for r, n in zip(ranges, self.written, strict=True)
        ]
        values = self._read_written(written)
        if written != ranges:
            values = self._pad(values, tuple(map(len, ranges)))
        return values.reshape([len(span) for span in spans if isinstance(span, range)])

    @cached_property
    @library_call()
    def extents(self) -> Extents:
        return Extents(self.dataset)

    @cached_property
    @library_call()
    def deflated(self) -> DeflatedChunks | None:
        return DeflatedChunks.of(self.dataset)

    def _read_written(self, ranges: list[range]) -> NDArray:
        if self.file.remote:
            self.file.remote.prefetch(self.extents.of(ranges))
        counts = tuple(map(len, ranges))
        out = np.empty(counts, self.dtype)
        if not out.size or (self.deflated and self.deflated.read(ranges, out)):
            return out
        self.deflated = None
        self._refuse_large_chunks()
        starts, steps = tuple(r.start for r in ranges), tuple(r.step for r in ranges)
        with library_call():
            if counts == self.written:
                self.dataset.read(h5s.ALL, h5s.ALL, out)
            else:
                self._cache_chunks(counts)
                space = self.dataset.get_space()
                space.select_hyperslab(starts, counts, steps)
                self.dataset.read(h5s.create_simple(counts), space, out)
        return out

    @library_call()
    def _refuse_large_chunks(self) -> None:
        creation = self.dataset.get_create_plist()
        if creation.get_layout() == h5d.CHUNKED and creation.get_nfilters():
            size = math.prod(creation.get_chunk()) * self.dtype.itemsize
            refuse_large_block(self.path, size, "chunk", "nccopy -c DIMENSION/1000 OLD NEW")

    def _pad(self, values: NDArray, shape: tuple[int, ...]) -> NDArray:
        """Add missing values for the records that were never written."""
        if self.dtype.kind not in "iufb":
            padded = np.full(shape, b"", self.dtype)
        elif self.dtype.kind == "f" or self.dtype.itemsize < 8:
            padded = np.full(shape, np.nan, self.dtype if self.dtype.kind == "f" else np.float64)
        else:  # no float holds all of these integers
            fill = self.attrs.get("_FillValue", DEFAULT_FILLS[self.dtype.str[1:]])
            padded = np.full(shape, fill, self.dtype)
        padded[tuple(map(slice, values.shape))] = values
        return padded

    def _cache_chunks(self, counts: tuple[int, ...]) -> None:
        if self.has_cache or math.prod(self.shape) < _CACHED_FROM:
            return
        self.has_cache = True
        creation = self.dataset.get_create_plist()
        if creation.get_layout() != h5d.CHUNKED or not creation.get_nfilters():
            return
        access = h5p.create(h5p.DATASET_ACCESS)
        access.set_chunk_cache(10_007, cache_bytes(self.dataset, creation.get_chunk(), counts), 1.0)
        self.dataset.close()
        self.dataset = h5d.open(self.file.root.id, self.link, access)
        self.attrs = _Attributes(self.dataset)


def _extent(dataset: h5d.DatasetID) -> tuple[tuple[int, ...], list[int]]:
    """A dataset's shape, and those of its axes that are unlimited."""
    space = dataset.get_space()
    limits = space.get_simple_extent_dims(True) or ()
    return space.shape or (), [axis for axis, n in enumerate(limits) if n == h5s.UNLIMITED]


class HDF5File(GranuleFile):
    def __init__(self, root: h5py.File, remote: RangedFile | None = None) -> None:
        self.root, self.remote = root, remote
        self.arrays: dict[str, _Array | None] = {}
        self.dimensions: dict[Scale, str | None] = {None: None}
        self.lengths: dict[Scale, int] = {None: 0}

    def close(self) -> None:
        """Free h5py's objects now, as arrays and files refer to each other.

        Freeing one waits for h5py's lock. The garbage collector would do that at any point in any
        thread, such as where Dask's profiler holds a lock that the reading thread needs.
        """
        for array in filter(None, self.arrays.values()):
            array.close()
        for known in (self.arrays, self.dimensions, self.lengths):
            known.clear()
        del self.root

    def array(self, path: str) -> _Array | None:
        if path not in self.arrays:
            group, _, name = path.rpartition("/")
            self.arrays[path] = self._open(path, path) or self._open(
                path, f"{group}/{_RENAMED}{name}"
            )
        return self.arrays[path]

    def expect(self, paths: Iterable[str]) -> None:
        if not self.remote:
            return
        arrays = filter(None, map(self.array, dict.fromkeys(paths)))
        extents = [each for a in arrays for each in a.extents.of(list(map(range, a.written)))]
        if sum(stop - start for start, stop in extents) <= CACHE_BYTES:
            self.remote.prefetch(extents)

    def _open(self, path: str, link: str) -> _Array | None:
        with library_call():
            try:
                dataset = h5o.open(self.root.id, link.encode())
            except KeyError:
                return None
        if not isinstance(dataset, h5d.DatasetID):
            return None
        array = _Array(self, path, link.encode(), dataset)
        return None if text(array.attrs.get("NAME")).startswith(_ONLY_A_DIMENSION) else array

    @library_call()
    def follow(self, reference: h5r.Reference) -> h5d.DatasetID | None:
        """The dataset that is referred to, or None. Tools that cut files leave stale references."""
        try:
            found = h5r.dereference(reference, self.root.id)
        except (KeyError, ValueError):
            return None
        return found if isinstance(found, h5d.DatasetID) else None

    @library_call()
    def dimension(self, scale: Scale) -> str | None:
        """The name of a dimension scale. Finding it is a search, so it is remembered."""
        if scale not in self.dimensions:
            name = text(h5i.get_name(scale)).rpartition("/")[2]
            self.dimensions[scale] = None if re.fullmatch(r"(phony_dim_\d+)?", name) else name
        return self.dimensions[scale]

    @library_call()
    def records(self, scale: Scale) -> int:
        """The length of an unlimited dimension, which is that of its longest variable."""
        if scale not in self.lengths:
            users = _Attributes(scale).get("REFERENCE_LIST", ())
            lengths = [0]
            for dataset, axis in [(scale, 0), *((self.follow(u[0]), u[1]) for u in users)]:
                shape, unlimited = ((), []) if dataset is None else _extent(dataset)
                if axis in unlimited:
                    lengths.append(shape[axis])
            self.lengths[scale] = max(lengths)
        return self.lengths[scale]

    def axis_keys(self, array: Array) -> tuple[Hashable, ...]:
        return array.scales if isinstance(array, _Array) else array.dims

    @library_call()
    def names(self, group: str) -> list[str]:
        links: list[bytes] = []
        with suppress(KeyError):
            opened = h5o.open(self.root.id, f"/{group}".encode())
            opened.links.iterate(links.append)
        return [text(link).removeprefix(_RENAMED) for link in links]

    @library_call()
    def attributes(self, group: str) -> Mapping[str, object]:
        try:
            return _Attributes(h5o.open(self.root.id, f"/{group}".encode()))
        except KeyError:
            return {}

    def paths(self) -> list[str]:
        links: list[str | bytes] = []  # a name that is not UTF-8 comes as bytes
        with library_call():
            self.root.visit_links(links.append)
        paths = dict.fromkeys(text(link).replace(_RENAMED, "") for link in links)
        return [path for path in paths if self.array(path)]
