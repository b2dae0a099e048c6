"""Reading the arrays of a result, each as its own metadata describes it.

zarr-python is slow to open an array, and reads a missing chunk as fill values where we want an
error.
"""

import zlib
from collections.abc import Callable, Iterator
from itertools import product
from typing import Any, Literal, NamedTuple

import google_crc32c
import numpy as np
from numcodecs import Blosc, GZip, Zstd
from numpy.typing import NDArray

from coexdbscan.storage.location import Location
from coexdbscan.store.groups import FIXED
from coexdbscan.store.metadata import (
    METADATA,
    DamagedError,
    read_metadata,
)
from coexdbscan.store.migrate import stored_columns

Bytes = NDArray[np.uint8]
_BLOSC = Blosc()
_WRITTEN_CODECS = ["blosc", "crc32c"]


def _undo_crc32c(encoded: Bytes) -> Bytes:
    # A file of four zeros would be the right checksum of nothing.
    if len(encoded) <= 4 or google_crc32c.value(encoded[:-4]) != encoded[-4:].view("<u4")[0]:
        raise ValueError("its checksum fails")
    return encoded[:-4]


def _undo_blosc(encoded: Bytes) -> Bytes:
    # Blosc trusts the sizes in its header, so a truncated file must not reach it.
    _, size, _, stored = encoded[:16].view("<u4").tolist()
    if stored != len(encoded):
        raise ValueError(f"it has {len(encoded)} of {stored} bytes")
    decoded = np.empty(size, np.uint8)
    _BLOSC.decode(encoded, decoded)
    return decoded


_DECODERS: dict[str, Callable[[Bytes], Bytes]] = {
    "crc32c": _undo_crc32c,
    "blosc": _undo_blosc,
    "gzip": lambda encoded: np.frombuffer(GZip().decode(encoded), np.uint8).copy(),
    "zstd": lambda encoded: np.frombuffer(Zstd().decode(encoded), np.uint8).copy(),
}


class StoredArray(NamedTuple):
    folder: Location
    shape: tuple[int, ...]
    chunk_shape: tuple[int, ...]
    dtype: np.dtype
    byte_order: Literal["little", "big"]
    codecs: list[str]  # from bytes to bytes, in the order of writing
    separator: str
    attributes: dict[str, Any]

    def ranges(self) -> list[tuple[int, int]]:
        """The start and stop of each chunk's rows."""
        rows, step = self.shape[0], self.chunk_shape[0]
        return [(start, min(start + step, rows)) for start in range(0, rows, step)]

    def positions(self) -> Iterator[tuple[int, ...]]:
        """Where each chunk is in the grid of chunks."""
        return product(*map(range, self._grid()))

    def _grid(self) -> list[int]:
        return [-(-size // step) for size, step in zip(self.shape, self.chunk_shape, strict=True)]

    def path(self, position: tuple[int, ...]) -> Location:
        return self.folder / self.separator.join(["c", *map(str, position)])

    def read_chunk(self, position: tuple[int, ...]) -> NDArray:
        """A whole chunk, with any padding."""
        path = self.path(position)
        try:
            data = np.frombuffer(path.get(), np.uint8)
            for codec in reversed(self.codecs):
                data = _DECODERS[codec](data)
            values = data.view(self.dtype.newbyteorder(self.byte_order)).reshape(self.chunk_shape)
        except FileNotFoundError:
            raise DamagedError(path) from None
        except (EOFError, RuntimeError, ValueError, zlib.error) as error:
            raise DamagedError(path, str(error)) from None
        return values.astype(self.dtype, copy=not values.flags.writeable)

    def read(self, start: int, stop: int) -> NDArray:
        """These rows of a column or a table, of which there is at least one."""
        if stop > self.shape[0]:
            raise DamagedError(self.folder / METADATA, f"it has {self.shape[0]} of {stop} rows")
        step = self.chunk_shape[0]
        first = start // step
        bands = [self._band(number) for number in range(first, -(-stop // step))]
        return _joined(bands, 0)[start - first * step : stop - first * step]

    def _band(self, number: int) -> NDArray:
        if len(self.shape) == 1:
            return self.read_chunk((number,))
        chunks = [self.read_chunk((number, across)) for across in range(self._grid()[1])]
        return _joined(chunks, 1)[:, : self.shape[1]]


def _joined(arrays: list[NDArray], axis: int) -> NDArray:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis)


def open_array(folder: Location) -> StoredArray:
    content = read_metadata(folder)
    try:
        layout, *codecs = content["codecs"]
        names = [codec["name"] for codec in codecs]
        if layout["name"] != "bytes" or not _DECODERS.keys() >= set(names):
            raise ValueError(f"this version cannot decode {', '.join([layout['name'], *names])}")
        return StoredArray(
            folder,
            tuple(content["shape"]),
            tuple(content["chunk_grid"]["configuration"]["chunk_shape"]),
            np.dtype(content["data_type"]),
            layout.get("configuration", {}).get("endian", "little"),
            names,
            content["chunk_key_encoding"].get("configuration", {}).get("separator", "/"),
            content["attributes"],
        )
    except (KeyError, TypeError, ValueError) as error:
        raise DamagedError(folder / METADATA, str(error)) from None


def open_column(group: Location, name: str) -> StoredArray | None:
    """A window's array, or None if it never had that one. Having lost it is an error."""
    try:
        return open_array(group / name)
    except DamagedError:
        if name in FIXED or name in stored_columns(group):
            raise
        return None


def read_bytes(folder: Location) -> bytes:
    """An array of bytes that we wrote as one chunk. Its metadata would cost another request."""
    array = StoredArray(folder, (-1,), (-1,), np.dtype("uint8"), "little", _WRITTEN_CODECS, ".", {})
    return array.read_chunk((0,)).tobytes()
