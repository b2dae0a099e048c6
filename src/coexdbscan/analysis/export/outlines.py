"""Outlines, with the cluster table's columns, as GeoJSON or GeoParquet."""

import json
from os import PathLike
from typing import Unpack

import pyarrow as pa

from coexdbscan.analysis.export.tables import destination, plain, stream, write_features
from coexdbscan.pipeline.session import Where
from coexdbscan.storage.disk import OnDisk
from coexdbscan.store.result import StoredResult

# With no `crs`, GeoParquet means longitude and latitude on WGS 84.
_GEOMETRY = {
    "encoding": "WKB",
    "geometry_types": ["MultiPolygon"],
    "orientation": "counterclockwise",
}
_GEOPARQUET = {"version": "1.0.0", "primary_column": "geometry", "columns": {"geometry": _GEOMETRY}}


def export_outlines(
    result: StoredResult,
    path: str | PathLike[str],
    *,
    overwrite: bool = False,
    pixel_km: float | str | None = None,
    **where: Unpack[Where],
) -> None:
    """Write `result.outlines()` and the columns of `result.clusters()` as .geojson or .parquet.

    This needs the `geo` extra. `pixel_km` and `where` are as in `result.outlines()`.
    """
    from coexdbscan.analysis.outlines.table import outline_chunks, with_geometry_as

    path = destination(path, (".geojson", ".parquet"), overwrite)
    is_parquet = path.suffix.lower() == ".parquet"
    tables = (
        with_geometry_as("wkb" if is_parquet else "geojson", clusters, outlines)
        for clusters, outlines in outline_chunks(result, pixel_km, where)
    )
    with OnDisk(path).create() as file:
        if is_parquet:
            from pyarrow.parquet import ParquetWriter

            stream(ParquetWriter, file, map(_as_geoparquet, tables))
        else:
            write_features(file, map(plain, tables), None)


def _as_geoparquet(table: pa.Table) -> pa.Table:
    return table.replace_schema_metadata({"geo": json.dumps(_GEOPARQUET)})
