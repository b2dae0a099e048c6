"""Outlines, with the cluster table's columns, as GeoJSON or GeoParquet."""

from os import PathLike
from typing import Unpack

from coexdbscan.analysis.export.tables import destination, plain, write_features, write_geoparquet
from coexdbscan.pipeline.session import Where
from coexdbscan.storage.disk import OnDisk
from coexdbscan.store.result import StoredResult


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
            write_geoparquet(
                file, tables, geometry_types=["MultiPolygon"], orientation="counterclockwise"
            )
        else:
            write_features(file, map(plain, tables), None)
