"""HDF4 and HDF-EOS2, through pyhdf: scientific data sets (SDS), and the fields of Vdata tables."""

import posixpath
import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pyhdf.error import HDF4Error
from pyhdf.HDF import HC, HDF
from pyhdf.SD import SD, SDS
from pyhdf.VS import VD, VS

from coexdbscan.granules.formats.granule_file import AT_POSITIONS, GranuleFile, Key, text
from coexdbscan.granules.formats.hdf4_conventions import Packing, as_cf, dimension_maps, packing_of
from coexdbscan.granules.misfits import MisfitError

# The library keeps global state, so only one thread may be inside it.
_LOCK = threading.RLock()
_DTYPES = {
    HC.CHAR8: "S1",
    HC.UCHAR8: "u1",
    HC.INT8: "i1",
    HC.UINT8: "u1",
    HC.INT16: "i2",
    HC.UINT16: "u2",
    HC.INT32: "i4",
    HC.UINT32: "u4",
    HC.FLOAT32: "f4",
    HC.FLOAT64: "f8",
}
# The classes of Vdata in which the library keeps its own records.
_INTERNAL = ("Attr0.0", "DimVal", "SDSVar", "CoordVar", "_HDF_", "RIATTR")


@contextmanager
def _library(failure: type[Exception] = HDF4Error) -> Iterator[None]:
    """Hold the library's lock, and blame the file for an HDF4Error or another kind of `failure`."""
    with _LOCK:
        try:
            yield
        except (HDF4Error, failure) as error:
            raise MisfitError(f"is truncated or damaged ({error}). Download it again") from None


@contextmanager
def open_hdf4(path: str) -> Iterator["HDF4File"]:
    """The library reads only from a path."""
    handles = ExitStack()
    try:
        with _library():
            file = HDF4File(path, handles)
        yield file
    finally:
        with _library():
            handles.close()


class _Dataset:
    def __init__(self, file: "HDF4File", dataset: SDS) -> None:
        self.file, self.dataset = file, dataset
        name, rank, lengths, kind, _ = dataset.info()
        self.path: str = name
        self.shape: tuple[int, ...] = tuple(lengths) if rank != 1 else (lengths,)
        self.dtype: np.dtype = np.dtype(_DTYPES[kind])
        self.dims: tuple[str | None, ...] = tuple(dataset.dim(a).info()[0] for a in range(rank))
        self.attrs: Mapping[str, object] = {}

    def stored_attributes(self) -> dict[str, object]:
        return self.dataset.attributes()

    def read(self, key: Key) -> NDArray:
        spans = [range(n)[k] for k, n in zip(key, self.shape, strict=True)]
        ranges = [s if isinstance(s, range) else range(s, s + 1) for s in spans]
        shape = [len(span) for span in spans if isinstance(span, range)]
        if not all(ranges):
            return np.empty(shape, self.dtype)
        starts, counts = [r.start for r in ranges], [len(r) for r in ranges]
        steps = [r.step for r in ranges]
        with _library(ValueError):  # which pyhdf raises where it cannot read the values
            values = self.dataset.get(starts, counts, steps)
        return np.asarray(values).reshape(shape)


class _Table(NamedTuple):
    """A Vdata, as `VS.vdatainfo` begins to describe it."""

    name: str
    kind: str
    reference: int
    records: int


class _Field:
    """One field of a Vdata. Several values in a record make a second axis."""

    def __init__(
        self, file: "HDF4File", table: _Table, path: str, name: str, kind: int, order: int
    ) -> None:
        self.file, self.table, self.path, self.name = file, table, path, name
        is_text = kind == HC.CHAR8
        self.dtype: np.dtype = np.dtype(f"S{order}" if is_text else _DTYPES[kind])
        self.shape: tuple[int, ...] = (table.records,)
        if order > 1 and not is_text:
            self.shape = (order,) if table.records == 1 else (table.records, order)
        self.dims: tuple[str | None, ...] = (None,) * len(self.shape)
        self.attrs: Mapping[str, object] = {}

    def stored_attributes(self) -> dict[str, object]:
        with self.file.attached(self.table) as vdata:
            found = vdata.attrinfo() | vdata.field(self.name).attrinfo()
        return {name: value for name, (_, _, value, _) in found.items()}

    @cached_property
    def values(self) -> NDArray:
        with _library(), self.file.attached(self.table) as vdata:
            vdata.setfields(self.name)
            values = [record[0] for record in vdata.read(self.table.records)]
        if self.dtype.kind == "S":  # pyhdf gives a lone character as its code
            values = [v.encode("latin-1") if isinstance(v, str) else bytes([v]) for v in values]
        return np.array(values, self.dtype).reshape(self.shape)

    def read(self, key: Key) -> NDArray:
        return np.array(self.values[key])


class HDF4File(GranuleFile):
    """Arrays go by their names. A swath's name comes before them only where names are repeated."""

    def __init__(self, path: str, handles: ExitStack) -> None:
        self.datasets = SD(path)
        handles.callback(self.datasets.end)
        file = HDF(path)
        handles.callback(file.close)
        self.tables = VS(file)
        handles.callback(self.tables.end)
        self.arrays: dict[str, _Dataset | _Field] = {}
        self.described: set[str] = set()
        self.root: dict[str, object] = self.datasets.attributes()
        self._find_datasets(handles)
        self._find_fields()
        self.packing: Packing = packing_of(self.root)
        parts = sorted(name for name in self.root if name.startswith("StructMetadata."))
        self.maps = dimension_maps("".join(str(self.root[n]).rstrip("\0") for n in parts))

    @contextmanager
    def attached(self, table: _Table) -> Iterator[VD]:
        vdata = self.tables.attach(table.reference)
        try:
            yield vdata
        finally:
            vdata.detach()

    def _add(self, array: _Dataset | _Field) -> None:
        name, count = array.path, 1
        while array.path in self.arrays:
            count += 1
            array.path = f"{name}_{count}"
        self.arrays[array.path] = array

    def _find_datasets(self, handles: ExitStack) -> None:
        found = []
        for index in range(self.datasets.info()[0]):
            dataset = self.datasets.select(index)
            handles.callback(dataset.endaccess)
            only_a_dimension = dataset.iscoordvar() and dataset.checkempty()
            _, rank, _, kind, _ = dataset.info()
            if rank and kind in _DTYPES and not only_a_dimension:
                found.append(_Dataset(self, dataset))
        has_repeats = max(Counter(array.path for array in found).values(), default=0) > 1
        for array in found:
            if has_repeats:
                swath = text(array.dims[0]).partition(":")[2]
                array.path = posixpath.join(swath, array.path)
            self._add(array)

    def _find_fields(self) -> None:
        for about in self.tables.vdatainfo(listAttr=1):
            table = _Table(*about[:4])
            is_internal = table.kind.startswith(_INTERNAL)
            if not table.records or (is_internal and table.kind != "Attr0.0"):
                continue
            with self.attached(table) as vdata:
                fields = [info[:3] for info in vdata.fieldinfo() if info[1] in _DTYPES]
            for name, kind, order in fields:
                path = table.name if len(fields) == 1 else f"{table.name}/{name}"
                field = _Field(self, table, path, name, kind, order)
                # HDF-EOS keeps a swath's attributes so, and CALIPSO those of a granule.
                if name == "AttrValues" or (
                    not is_internal and table.records == 1 and kind == HC.CHAR8
                ):
                    values = field.values.ravel().tolist()
                    self.root.setdefault(path, values[0] if len(values) == 1 else values)
                elif not is_internal:
                    self._add(field)

    def array(self, path: str) -> _Dataset | _Field | None:
        array = self.arrays.get(path)
        with _library():
            if array and path not in self.described:
                array.attrs = self._describe(array)
                self.described.add(path)
        return array

    def _describe(self, array: _Dataset | _Field) -> dict[str, object]:
        name = posixpath.basename(array.path)
        attrs = {
            key.removeprefix(f"{name}."): value
            for key, value in self.root.items()
            if key.startswith(f"{name}.")
        }
        if f"_FV_{name}" in self.root:
            attrs["_FillValue"] = self.root[f"_FV_{name}"]
        attrs = as_cf(attrs | array.stored_attributes(), self.packing)
        if any(dim in self.maps for dim in array.dims):
            attrs[AT_POSITIONS] = self._at_positions(array)
        return attrs

    def _at_positions(self, array: _Dataset | _Field) -> dict[str, object]:
        """The variable of a job that takes only the cells for which the swath has positions."""
        lengths = {
            dim: length
            for other in self.arrays.values()
            for dim, length in zip(other.dims, other.shape, strict=True)
        }
        subscripts, dims = [], []
        for dim in map(text, array.dims):
            coarse, offset, step = self.maps.get(dim, (dim, 0, 1))
            stop = offset + step * (lengths.get(coarse, 1) - 1) + 1
            subscripts.append(f"{offset}:{stop}:{step}" if dim in self.maps else ":")
            dims.append(coarse)
        return {"path": f"{array.path}[{', '.join(subscripts)}]", "dims": dims}

    def names(self, group: str) -> list[str]:
        return _members(self.arrays, group)

    def attributes(self, group: str) -> Mapping[str, object]:
        return {name: self.root[posixpath.join(group, name)] for name in _members(self.root, group)}

    def paths(self) -> list[str]:
        return list(self.arrays)


def _members(paths: Mapping[str, object], group: str) -> list[str]:
    return [posixpath.basename(path) for path in paths if posixpath.dirname(path) == group]
