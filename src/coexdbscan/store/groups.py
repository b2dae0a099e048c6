"""Writing the Zarr v3 groups of a result.

The layout is fixed and simple, so this writes it directly. zarr-python takes longer to create a
window's arrays than a typical window takes to cluster, and does not sync files.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

import google_crc32c
import numpy as np
from numcodecs import Blosc
from numpy.typing import NDArray

from coexdbscan.storage.location import Location, Put, put_now
from coexdbscan.store.integers import FILLS, Traits
from coexdbscan.store.metadata import encode_group, encode_metadata, write_metadata

SET_ASIDE = -3  # the label of an observation that was not to be clustered
CHUNK_ROWS = 2**20
TABLE_CHUNK_ROWS = 2**14  # few enough that summing them up takes little memory
INDEX_BITS = 40  # a rank is its granule's number in the window, followed by its index
RUNS = "runs"
TABLE_GROUP = "clusters"
TABLE = f"{TABLE_GROUP}/table"
BORDERS = f"{TABLE_GROUP}/borders"  # here, where no variable's name can clash with it
GROUP_FILE = re.compile(r"zarr\.json|c(\.\d+)+")
_CODEC = Blosc(cname="lz4", clevel=5, shuffle=Blosc.SHUFFLE)


class Column(NamedTuple):
    dtype: str
    fill: int | str | None  # what other Zarr readers give for a chunk that was never written
    attributes: dict[str, object]


_TIME_UNITS = {"units": "nanoseconds since 1970-01-01", "calendar": "proleptic_gregorian"}
FIXED = {
    "label": Column("int32", -2, {"long_name": "cluster in the window; -1 noise; -3 set aside"}),
    "is_core": Column("bool", False, {"long_name": "whether the observation is a core point"}),
    "granule": Column("int32", -1, {"long_name": "position in the table of granules"}),
    "index": Column("int64", -1, {"long_name": "C-order position in the granule's grid"}),
    "lon": Column("float64", "NaN", {"standard_name": "longitude", "units": "degrees_east"}),
    "lat": Column("float64", "NaN", {"standard_name": "latitude", "units": "degrees_north"}),
    "time": Column("int64", -(2**63), {"standard_name": "time", **_TIME_UNITS}),
}


def columns_of(
    names: list[str], units: Mapping[str, str], integers: Mapping[str, Traits]
) -> dict[str, Column]:
    """The arrays of a window with these variables and features, of which some are `integers`."""
    described: dict[str, dict[str, object]] = {
        name: {"units": units[name]} if units.get(name) else {} for name in names
    }
    columns = FIXED | {name: Column("float64", "NaN", described[name]) for name in names}
    for name, traits in integers.items():
        marked = {} if traits.fill is None else {"_FillValue": traits.fill}
        columns[name] = Column(
            traits.dtype.name, FILLS[traits.dtype.kind], described[name] | marked
        )
    return columns


def ranks_of(granule: NDArray, index: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the ranks of stored rows, from their columns `granule` and `index`."""
    return granule.astype(np.int64) << INDEX_BITS | index


def chunk_rows(count: int, most: int) -> int:
    """The length of the fewest equal chunks that hold `count` rows."""
    return -(-count // -(-count // most)) if count else 1


def chunk_ranges(count: int, most: int) -> list[tuple[int, int]]:
    rows = chunk_rows(count, most)
    return [(start, min(start + rows, count)) for start in range(0, count, rows)]


def write_group(folder: Location, attributes: Mapping[str, object], put: Put = put_now) -> None:
    """Write or replace a group's metadata."""
    write_metadata(folder, encode_group(attributes), put)


def declare_array(
    folder: Location, column: Column, shape: Mapping[str, int], most_rows: int, put: Put = put_now
) -> None:
    """Write the metadata of an array that is chunked by rows."""
    rows, *others = shape.values()
    blosc = {"cname": "lz4", "clevel": 5, "shuffle": "shuffle", "blocksize": 0}
    chunks = {"chunk_shape": [chunk_rows(rows, most_rows), *others]}
    content = {
        "node_type": "array",
        "shape": [rows, *others],
        "data_type": column.dtype,
        "chunk_grid": {"name": "regular", "configuration": chunks},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "fill_value": column.fill,
        "codecs": [
            {"name": "bytes", "configuration": {"endian": "little"}},
            {
                "name": "blosc",
                "configuration": blosc | {"typesize": np.dtype(column.dtype).itemsize},
            },
            {"name": "crc32c"},
        ],
        "dimension_names": list(shape),
    }
    write_metadata(folder, encode_metadata(content, column.attributes), put)


def write_chunk(
    array: Location, chunk: int, rows: int, values: NDArray, put: Put = put_now
) -> None:
    """Write a chunk of `rows` rows, padding the last one."""
    if len(values) < rows:
        values = np.concatenate([values, np.zeros_like(values, shape=(rows, *values.shape[1:]))])
    encoded = _CODEC.encode(np.ascontiguousarray(values[:rows]))
    path = array / f"c.{chunk}{'.0' * (values.ndim - 1)}"
    put(path, encoded, google_crc32c.value(encoded).to_bytes(4, "little"))
