"""The longitudes and latitudes in a GeoParquet file's column of points."""

import json
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from coexdbscan.granules.misfits import MisfitError

# Well-known binary has a byte for the byte order, four for the type, and then x and y.
_HEADER_BYTES, _SRID_BYTES = 5, 4
_HAS_SRID, _FLAGS = 0x2000_0000, 0xE000_0000  # as PostGIS extends the type
_POINT = 1  # ISO adds thousands to it for z and m


class PointColumn(NamedTuple):
    """`unusable_crs` names its reference system, unless that is degrees from Greenwich."""

    name: str
    unusable_crs: str

    def coordinate(self, points: pa.ChunkedArray, axis: int) -> pa.ChunkedArray:
        """Return x (`axis` 0) or y (1). They are missing for a null or empty point."""
        if self.unusable_crs:
            raise MisfitError(
                f"the points in {self.name} are in {self.unusable_crs}, and not in longitude and "
                "latitude. Convert them, as with geopandas.read_parquet(OLD).to_crs(4326)"
            )
        if isinstance(points.type, pa.BaseExtensionType):
            points = points.cast(points.type.storage_type)
        if pa.types.is_struct(points.type):
            return pc.struct_field(points, "xy"[axis])
        if pa.types.is_nested(points.type):
            raise self._not_points()
        values = [self._from_wkb(chunk, axis) for chunk in points.cast(pa.large_binary()).chunks]
        return pa.chunked_array(values, pa.float64())

    def _from_wkb(self, points: pa.Array, axis: int) -> NDArray[np.float64]:
        values, present = np.full(len(points), np.nan), points.drop_null()
        if not len(present):
            return values
        _, offsets, content = present.buffers()
        bounds = np.frombuffer(offsets, np.int64)[present.offset :][: len(present) + 1]
        starts, lengths = bounds[:-1], np.diff(bounds)
        if lengths.min() < _HEADER_BYTES + 16:
            raise self._not_points()
        data = np.frombuffer(content, np.uint8)
        is_big_endian = data[starts] == 0

        def numbers(places: NDArray, kind: str) -> NDArray:
            fields = sliding_window_view(data, np.dtype(kind).itemsize)[places]
            fields[is_big_endian] = fields[is_big_endian, ::-1]
            return fields.view(kind)[:, 0]

        kinds = numbers(starts + 1, "<u4")
        headers = _HEADER_BYTES + _SRID_BYTES * (kinds & _HAS_SRID != 0)
        if np.any((kinds & ~np.uint32(_FLAGS)) % 1000 != _POINT) or np.any(lengths < headers + 16):
            raise self._not_points()
        values[np.asarray(points.is_valid())] = numbers(starts + headers + 8 * axis, "<f8")
        return values

    def _not_points(self) -> MisfitError:
        return MisfitError(
            f"{self.name} holds shapes other than points. Add columns lon and lat, as from their "
            "centroids"
        )


def point_column(schema: pa.Schema) -> PointColumn | None:
    """Return the main geometry that a schema's metadata declares, if there is one."""
    try:
        declared = json.loads((schema.metadata or {})[b"geo"])
        name = declared["primary_column"]
        unusable_crs = _unusable(declared["columns"][name].get("crs"))
    except (AttributeError, KeyError, TypeError, ValueError):
        return None
    return PointColumn(name, unusable_crs) if schema.names.count(name) == 1 else None


def _unusable(crs: object) -> str:
    """Return the name of a reference system, or "" if its x and y are degrees from Greenwich.

    It is PROJJSON, or WKT in early files. Without one, a file is in longitude and latitude.
    """
    if not isinstance(crs, Mapping):
        is_geographic = crs is None or str(crs).startswith(("GEOG", "OGC:CRS84", "EPSG:4326"))
        return "" if is_geographic else f"{crs!s:.40}"
    horizontal = crs.get("source_crs") or crs.get("components", [crs])[0]
    is_geographic = (
        horizontal.get("type") == "GeographicCRS"
        and horizontal["coordinate_system"]["axis"][0]["unit"] == "degree"
        and not horizontal.get("datum", {}).get("prime_meridian", {}).get("longitude")
    )
    return "" if is_geographic else str(horizontal.get("name", "another reference system"))
