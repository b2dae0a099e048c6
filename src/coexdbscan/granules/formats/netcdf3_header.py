"""Check a netCDF-3 header before the netCDF library sees it.

The library trusts the header's counts: one damaged byte can make it crash, or allocate gigabytes.
It also reads the missing end of a truncated file as zeros. So the header is walked here first, by
the grammar in the netCDF User's Guide ("File Format Specifications"), for all three versions. Each
count must fit in the file, and so must each variable's values.
"""

import math
import struct
from collections.abc import Iterator
from mmap import mmap
from typing import NamedTuple

from coexdbscan.granules.misfits import MisfitError

_DIMENSIONS, _VARIABLES, _ATTRIBUTES = 10, 11, 12  # the tags of the header's lists
_CLASSIC_TYPE_BYTES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 4, 6: 8}
_CDF5_TYPE_BYTES = _CLASSIC_TYPE_BYTES | {7: 1, 8: 2, 9: 4, 10: 8, 11: 8}
_LONGEST_NAME = 256
_MOST_AXES = 1024
_INT32, _INT64 = struct.Struct(">I"), struct.Struct(">Q")


class _Variable(NamedTuple):
    start: int  # the file's byte at which its values begin
    size: int  # in bytes, without padding. For a record variable, that of one record.
    has_records: bool


def check_header(content: mmap) -> None:
    """Raise MisfitError unless the header is well formed and the file holds all that it lists."""
    header = _Header(content)
    records = header.count()
    lengths = [header.count() for _ in header.named_items(_DIMENSIONS)]
    header.skip_attributes()
    variables = [header.variable(lengths) for _ in header.named_items(_VARIABLES)]

    record_sizes = [variable.size for variable in variables if variable.has_records]
    # Records are padded only if several variables share them.
    record_bytes = record_sizes[0] if len(record_sizes) == 1 else sum(map(_padded, record_sizes))
    for variable in variables:
        if variable.has_records and not records:
            continue
        last_start = variable.start + (records - 1) * record_bytes * variable.has_records
        if last_start + variable.size > len(content):
            raise MisfitError("is truncated, or its header is damaged. Download it again")


def _padded(size: int) -> int:
    return -(-size // 4) * 4


class _Header:
    """Reads a header's fields in order."""

    def __init__(self, content: mmap) -> None:
        self._content, self._position = content, 4
        version = content[3:4]
        self._require(version in (b"\1", b"\2", b"\5"))
        self._count_format = _INT64 if version == b"\5" else _INT32
        self._offset_format = _INT32 if version == b"\1" else _INT64
        self._type_bytes = _CDF5_TYPE_BYTES if version == b"\5" else _CLASSIC_TYPE_BYTES

    def _require(self, condition: bool) -> None:
        if not condition:
            raise MisfitError(
                f"is truncated or damaged: its header breaks off near byte {self._position:,}. "
                "Download it again"
            )

    def _advance(self, size: int) -> int:
        """Pass over a field, and return where it starts."""
        start = self._position
        self._require(start + size <= len(self._content))
        self._position += size
        return start

    def _number(self, form: struct.Struct) -> int:
        return form.unpack_from(self._content, self._advance(form.size))[0]

    def count(self) -> int:
        count = self._number(self._count_format)
        self._require(count < 2**63)
        return count

    def _value_bytes(self) -> int:
        """Read a type, and return the size of one of its values."""
        kind = self._number(_INT32)
        self._require(kind in self._type_bytes)
        return self._type_bytes[kind]

    def named_items(self, tag: int) -> Iterator[None]:
        """Walk a list. Yield after the name of each item, for the caller to read the rest."""
        found_tag, count = self._number(_INT32), self.count()
        self._require(found_tag == tag or count == 0)
        for _ in range(count):
            length = self.count()
            self._require(0 < length <= _LONGEST_NAME)
            self._advance(_padded(length))
            yield

    def skip_attributes(self) -> None:
        for _ in self.named_items(_ATTRIBUTES):
            self._advance(_padded(self._value_bytes() * self.count()))

    def variable(self, dimension_lengths: list[int]) -> _Variable:
        """Read what follows a variable's name. The record dimension has the length 0."""
        axes = self.count()
        self._require(axes <= _MOST_AXES)
        dimensions = [self.count() for _ in range(axes)]
        self._require(all(number < len(dimension_lengths) for number in dimensions))
        shape = [dimension_lengths[number] for number in dimensions]
        self._require(0 not in shape[1:])
        self.skip_attributes()
        size = self._value_bytes() * math.prod(filter(None, shape))
        # The stated size is redundant, and overflows for large variables. It exposes a damaged
        # length or type, by which the values would be read from the wrong places.
        stated_size = self._number(self._count_format)
        self._require(stated_size <= _padded(size) or size >= 2**31)
        return _Variable(self._number(self._offset_format), size, shape[:1] == [0])
