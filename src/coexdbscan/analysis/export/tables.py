"""Clusters, tracks and observations as CSV, Parquet or GeoJSON, and observations as CF netCDF.

Each is written a chunk at a time under another name, and moved into place when it is whole.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from coexdbscan.analysis import geojson
from coexdbscan.errors import JobError
from coexdbscan.job.hints import nearest_names
from coexdbscan.storage.disk import OnDisk
from coexdbscan.store.chunk import integer_columns, together
from coexdbscan.store.groups import FIXED
from coexdbscan.store.result import StoredResult

if TYPE_CHECKING:
    from pyarrow.csv import CSVWriter
    from pyarrow.parquet import ParquetWriter

    from coexdbscan.analysis.tracks.numbers import TrackNumbers
    from coexdbscan.analysis.tracks.tracking import Tracks

TABLE_SUFFIXES = ".csv", ".parquet", ".geojson"
TRACK_TABLES = "tracks", "paths", "events"
_ROWS = 2**17
_FEATURES = 2**12  # rows that are Python objects at once
_Shape = Callable[[Mapping[str, float]], geojson.Geometry]  # from the numbers in a row


def _position(row: Mapping[str, float]) -> geojson.Geometry:
    return geojson.point(row["lon"], row["lat"])


def export_clusters(
    result: StoredResult, path: str | PathLike[str], *, overwrite: bool = False
) -> None:
    """Write `result.clusters()` as .csv, .parquet or .geojson, where a cluster is its extent."""

    def extent(row: Mapping[str, float]) -> geojson.Geometry:
        return geojson.box(row["west"], row["east"], row["south"], row["north"])

    any_clusters = any(record.clusters for record in result.records)
    frames = result.cluster_chunks() if any_clusters else [result.clusters()]
    write_table(destination(path, TABLE_SUFFIXES, overwrite), frames, extent)


def export_tracks(
    tracks: "Tracks", path: str | PathLike[str], table: str = "tracks", *, overwrite: bool = False
) -> None:
    """Write the table "tracks", "paths" or "events" as .csv, .parquet or .geojson.

    In GeoJSON a track is the line through its clusters' centroids, and other rows are points.
    """
    if table not in TRACK_TABLES:
        raise JobError(f"table: there is no {table!r}. {nearest_names(table, TRACK_TABLES)}")
    positions = tracks.paths[["lon", "lat"]].to_numpy()
    starts = np.append(0, np.cumsum(np.bincount(tracks.paths["track"])))

    def shape(row: Mapping[str, float]) -> geojson.Geometry:
        if table != "tracks":
            return _position(row)
        track = int(row["track"])
        return geojson.path(positions[starts[track] : starts[track + 1]].tolist())

    rows = getattr(tracks, table)
    frames = (rows.iloc[start : start + _ROWS] for start in range(0, len(rows) or 1, _ROWS))
    write_table(destination(path, TABLE_SUFFIXES, overwrite), frames, shape)


def export_observations(
    result: StoredResult,
    path: str | PathLike[str],
    *,
    overwrite: bool = False,
    tracks: "Tracks | None" = None,
) -> None:
    """Write every observation, with its label and stored columns, as CF netCDF or as a table.

    `tracks`, which `track` found in the result, adds each observation's `track`.
    """
    from coexdbscan.analysis.export.netcdf import write_observations

    path = destination(path, (".nc", *TABLE_SUFFIXES), overwrite)
    numbers = tracks.numbers(result) if tracks else None
    if path.suffix.lower() != ".nc":
        write_table(path, _observation_frames(result, numbers))
        return
    with OnDisk(path).create() as file:
        try:
            write_observations(result, file.name, numbers)
        except RuntimeError as error:  # how netCDF4 reports a full disk
            raise OSError(None, f"cannot be written ({error})", str(path)) from error


def _observation_frames(
    result: StoredResult, tracks: "TrackNumbers | None"
) -> Iterator[pd.DataFrame]:
    if not result.records:
        yield (tracks.observations() if tracks else result.observations).to_dataframe()
    chunks = list(result.chunks())
    integers = integer_columns(chunks, result.manifest.columns)
    for chunk in together(chunks):
        columns = {name: chunk.read(name) for name in ["window", *FIXED, *result.manifest.columns]}
        for name, traits in integers.items():
            values = columns[name] = chunk.read_integers(name, traits)
            if traits.fill is not None:
                columns[name] = pd.arrays.IntegerArray(values, values == traits.fill)
        if tracks:
            columns["track"] = tracks.read(chunk)
        frame = pd.DataFrame(columns | {"granule": chunk.read_granules(result.granule_numbers)})
        yield from (frame.iloc[start : start + _ROWS] for start in range(0, len(frame), _ROWS))


def destination(path: str | PathLike[str], suffixes: Iterable[str], overwrite: bool) -> Path:
    path = Path(path)
    if path.suffix.lower() not in suffixes:
        raise JobError(f"{path}: the name must end in {' or '.join(suffixes)}")
    if not path.parent.is_dir():
        raise JobError(f"{path}: there is no folder {path.parent}")
    if path.exists() and not overwrite:
        raise JobError(f"{path} exists. Choose another name, or replace it with --overwrite")
    return path


def write_table(path: Path, frames: Iterable[pd.DataFrame], shape: _Shape = _position) -> None:
    """Write the format that the name ends in. There is a frame, if only to name the columns."""
    tables = (pa.Table.from_pandas(frame, preserve_index=False) for frame in frames)
    with OnDisk(path).create() as file:
        if path.suffix.lower() == ".parquet":
            from pyarrow.parquet import ParquetWriter

            stream(ParquetWriter, file, tables)
        elif path.suffix.lower() == ".csv":
            from pyarrow.csv import CSVWriter

            # No cell can be a formula: text is ours, and users' names are identifiers.
            stream(CSVWriter, file, map(plain, tables))
        else:
            write_features(file, map(plain, tables), shape)


def write_geoparquet(file: BinaryIO, tables: Iterable[pa.Table], **geometry: object) -> None:
    """Write tables whose column `geometry` holds WKB. The keywords describe that column."""
    from pyarrow.parquet import ParquetWriter

    # With no `crs`, GeoParquet means longitude and latitude on WGS 84.
    columns = {"geometry": {"encoding": "WKB", **geometry}}
    geo = json.dumps({"version": "1.0.0", "primary_column": "geometry", "columns": columns})
    stream(ParquetWriter, file, (table.replace_schema_metadata({"geo": geo}) for table in tables))


def stream(
    writer_class: "type[CSVWriter | ParquetWriter]", file: BinaryIO, tables: Iterator[pa.Table]
) -> None:
    first = next(tables)
    with writer_class(file, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def plain(table: pa.Table) -> pa.Table:
    """Only text, finite numbers and nulls: times in ISO 8601, and durations in hours."""
    columns = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_timestamp(column.type):
            text = pc.replace_substring(column.cast(pa.string()), " ", "T")
            column = pc.replace_substring_regex(text, r"\.0*$|(\.\d*[1-9])0*$", r"\1")
        elif pa.types.is_duration(column.type):
            name, column = f"{name}_hours", pa.array(column.to_numpy() / np.timedelta64(1, "h"))
        elif pa.types.is_dictionary(column.type):
            column = column.cast(pa.string())
        elif pa.types.is_floating(column.type):
            column = pc.if_else(pc.is_finite(column), column, None)
        columns[name] = column
    return pa.table(columns)


def write_features(file: BinaryIO, tables: Iterable[pa.Table], shape: _Shape | None) -> None:
    """With no `shape`, the column `geometry` holds each row's as GeoJSON text."""
    encode = json.JSONEncoder(allow_nan=False, separators=(",", ":")).encode
    batches = (batch for table in tables for batch in table.to_batches(_FEATURES))
    file.write(b'{"type":"FeatureCollection","features":[')
    for number, row in enumerate(row for batch in batches for row in batch.to_pylist()):
        geometry = encode(shape(row)) if shape else row.pop("geometry")
        feature = f'{{"type":"Feature","geometry":{geometry},"properties":{encode(row)}}}'
        file.write(f"{',' * (number > 0)}\n{feature}".encode())
    file.write(b"\n]}\n")
