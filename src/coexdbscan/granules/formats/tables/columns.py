"""What all tables share: Arrow columns, shown as arrays on the one axis `row`."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from coexdbscan.granules.formats.granule_file import DEFAULT_FILLS, HEADING, GranuleFile, Key
from coexdbscan.granules.misfits import MisfitError
from coexdbscan.granules.table_layout import column_name, position_named


class TableFile(GranuleFile):
    """A table with `rows` rows. A subclass gives each column's type and values, by number."""

    def __init__(self, headings: Sequence[str], rows: int) -> None:
        self.rows = rows
        self._numbers: dict[str, list[int]] = {}
        self._headings = headings
        for number in range(len(headings)):
            self._numbers.setdefault(self.name_of(number), []).append(number)
        self._numbers.pop("", None)
        self._columns: dict[str, _Column] = {}

    @abstractmethod
    def type_of(self, number: int) -> pa.DataType: ...

    @abstractmethod
    def values(self, number: int, start: int, stop: int) -> pa.ChunkedArray: ...

    def name_of(self, number: int) -> str:
        return column_name(self._headings[number])

    def column_attributes(self, number: int) -> Mapping[str, object]:
        return {}

    def array(self, path: str) -> "_Column | None":
        if path in self._numbers and path not in self._columns:
            self._columns[path] = _Column(self, path, self._numbers[path])
        return self._columns.get(path)

    def names(self, group: str) -> list[str]:
        return [] if group else list(self._numbers)

    def attributes(self, group: str) -> Mapping[str, object]:
        return {}


class _Column:
    def __init__(self, table: TableFile, path: str, numbers: list[int]) -> None:
        self._table, self.path = table, path
        self._number, self._is_repeated = numbers[0], len(numbers) > 1
        self.shape: tuple[int, ...] = (table.rows,)
        self.dims: tuple[str | None, ...] = ("row",)
        self.dtype: np.dtype = _dtype(table.type_of(self._number))
        self.attrs: Mapping[str, object] = {
            **self._described(),
            **table.column_attributes(self._number),
        }

    def _described(self) -> dict[str, object]:
        attrs: dict[str, object] = {HEADING: self.path}
        if self.dtype.kind in "iu":
            # A table has nulls, so netCDF's default fills, such as 65535, are data in it.
            is_wide = self.dtype.itemsize == 8
            attrs["_FillValue"] = DEFAULT_FILLS[self.dtype.str[1:]] if is_wide else math.nan
        position = position_named(self.path)
        if position:
            attrs["standard_name"] = position
        return attrs

    def read(self, key: Key) -> NDArray:
        if self._is_repeated:
            raise MisfitError(f"has several columns named {self.path}. Rename all but one")
        [pick] = key
        rows = range(self.shape[0])[pick]
        if isinstance(rows, int):
            return self.read((slice(rows, rows + 1),)).reshape(())
        if not rows:
            return np.empty(0, self.dtype)
        values = self._table.values(self._number, rows[0], rows[-1] + 1)
        return self._as_numpy(values)[:: rows.step]

    def _as_numpy(self, values: pa.ChunkedArray) -> NDArray:
        if pa.types.is_dictionary(values.type):
            values = values.cast(values.type.value_type)
        kind = values.type
        if pa.types.is_nested(kind):
            raise MisfitError(f"the column {self.path} holds {kind}, and not one value in a row")
        if pa.types.is_decimal(kind):
            # By way of text, it is rounded once.
            values = values.cast(pa.string()).cast(pa.from_numpy_dtype(self.dtype))
        elif pa.types.is_null(kind):
            values = values.cast(pa.float64())
        elif pa.types.is_boolean(kind):
            values = values.cast(pa.uint8())
        elif pa.types.is_time(kind):
            values = values.cast(pa.time64("ns")).cast(pa.int64()).cast(pa.duration("ns"))
        if self.dtype.kind == "O":
            return np.asarray(pc.fill_null(values.cast(pa.large_binary()), b"").cast(_text(kind)))
        if values.null_count and self.dtype.kind in "iu" and self.dtype.itemsize == 8:
            # Floats, which mark the nulls of narrower integers, would round these.
            values = pc.fill_null(values, pa.scalar(self.attrs["_FillValue"], values.type))
        return np.asarray(values)


def _text(kind: pa.DataType) -> pa.DataType:
    return pa.large_binary() if "binary" in str(kind) else pa.large_string()


def _dtype(kind: pa.DataType) -> np.dtype:
    """Times with a zone are held in UTC, so the zone can be left out."""
    if pa.types.is_dictionary(kind):
        return _dtype(kind.value_type)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return np.dtype(kind.to_pandas_dtype())
    if pa.types.is_decimal(kind):
        return np.dtype("i8" if kind.scale == 0 and kind.precision <= 18 else "f8")
    if pa.types.is_timestamp(kind):
        return np.dtype(f"M8[{kind.unit}]")
    if pa.types.is_duration(kind):
        return np.dtype(f"m8[{kind.unit}]")
    if pa.types.is_time(kind):
        return np.dtype("m8[ns]")
    others = {pa.date32(): "M8[D]", pa.date64(): "M8[ms]", pa.bool_(): "u1", pa.null(): "f8"}
    return np.dtype(others.get(kind, "O"))
