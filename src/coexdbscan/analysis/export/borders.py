"""The borders between regions as CSV, Parquet or GeoJSON."""

import json
from os import PathLike

import pyarrow as pa

from coexdbscan.analysis import geojson
from coexdbscan.analysis.borders.table import (
    WindowBorders,
    border_frames,
    borders_by_window,
    lines_in,
    with_lines,
)
from coexdbscan.analysis.export.tables import (
    TABLE_SUFFIXES,
    destination,
    plain,
    write_features,
    write_geoparquet,
    write_table,
)
from coexdbscan.analysis.extra import has_geo
from coexdbscan.storage.disk import OnDisk
from coexdbscan.store.result import StoredResult


def export_borders(
    result: StoredResult, path: str | PathLike[str], *, overwrite: bool = False
) -> None:
    """Write `result.borders()` as .csv, .parquet or .geojson.

    CSV has no lines, and GeoJSON always has them. Parquet has them with the `geo` extra.
    """
    path = destination(path, TABLE_SUFFIXES, overwrite)
    suffix = path.suffix.lower()
    if suffix == ".geojson":
        tables = (_with_geojson(result, window) for window in borders_by_window(result))
        with OnDisk(path).create() as file:
            write_features(file, map(plain, tables), None)
    elif suffix == ".parquet" and has_geo():
        tables = (_with_wkb(result, window) for window in borders_by_window(result))
        with OnDisk(path).create() as file:
            write_geoparquet(file, tables, geometry_types=["MultiLineString"])
    else:
        write_table(path, border_frames(result, lines=False))


def _with_geojson(result: StoredResult, window: WindowBorders) -> pa.Table:
    lines = map(geojson.cut_lines, lines_in(result, window))
    shapes = [{"type": "MultiLineString", "coordinates": each} if each else None for each in lines]
    texts = [json.dumps(shape, separators=(",", ":")) for shape in shapes]
    return _with_geometry(window, pa.array(texts, pa.large_string()))


def _with_wkb(result: StoredResult, window: WindowBorders) -> pa.Table:
    shapes = with_lines(result, window).geometry.to_wkb()
    return _with_geometry(window, pa.array(shapes.tolist(), pa.binary()))


def _with_geometry(window: WindowBorders, geometry: pa.Array) -> pa.Table:
    table = pa.Table.from_pandas(window.frame(), preserve_index=False)
    return table.append_column("geometry", geometry)
