"""The outlines of a result's clusters, window by window."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import groupby, pairwise
from os import PathLike
from typing import Literal, Unpack

import numpy as np
import pandas as pd
import pyarrow as pa
import shapely
from geopandas import GeoDataFrame, GeoSeries

from coexdbscan.analysis.chunkwise import session_for
from coexdbscan.analysis.outlines import blocks
from coexdbscan.analysis.outlines.rings import Corners, added, measures, polygons
from coexdbscan.core.sphere import KM_PER_DEGREE
from coexdbscan.execution.stages import Stages, Work, each, once
from coexdbscan.pipeline.reread import ResultSource
from coexdbscan.pipeline.session import Where
from coexdbscan.pipeline.windows.window import Window
from coexdbscan.store.result import StoredResult

_BATCH_CORNERS = 500_000  # that become polygons at once, unless one cluster has more
_LONGEST_PIXEL = 10.0  # degrees
_NO_CORNERS = Corners(np.empty(0, np.int32), np.empty(0, np.int64), np.empty(0, np.int8))


def outlines(result: StoredResult | str | PathLike[str], **where: Unpack[Where]) -> GeoDataFrame:
    """The ground that each cluster's pixels cover, as polygons with holes in EPSG:4326.

    Memory grows with the length of the outlines, and not with the number of observations.

    Parameters
    ----------
    result
        A result, some of its windows or clusters, or its path.
    **where
        The options of `run` that say where, such as `client`. The default is this process, with a
        window's positions in the temporary folder.

    Returns
    -------
    geopandas.GeoDataFrame
        A row for each row of `result.clusters()`: `window`, `label`, `geometry` (a MultiPolygon),
        `area_km2`, and the centroid of that area, `centroid_lon` and `centroid_lat`.
    """
    result = result if isinstance(result, StoredResult) else StoredResult.open(result)
    frames = [frame for _, frame in outline_chunks(result, where)]
    return pd.concat(frames, ignore_index=True)


def outline_chunks(
    result: StoredResult, where: Where
) -> Iterator[tuple[pd.DataFrame, GeoDataFrame]]:
    """Some rows of the cluster table at a time, and their outlines. There is at least one pair."""
    is_empty = True
    tables = groupby(result.cluster_chunks(), lambda rows: rows["window"].iloc[0].value)
    for start, corners in _window_corners(result, where):
        if not result.manifest.windows[start].clusters:
            continue
        for clusters in next(tables)[1]:
            ends = np.searchsorted(corners.label, clusters["label"])
            cuts = np.flatnonzero(np.diff(ends // _BATCH_CORNERS, prepend=-1))
            for first, stop in pairwise([*cuts, len(clusters)]):
                rows = clusters.iloc[first:stop].reset_index(drop=True)
                is_empty = False
                yield rows, _frame(rows, corners)
    if is_empty:
        yield result.clusters(), _frame(result.clusters(), _NO_CORNERS)


def with_geometry_as(
    encoding: Literal["wkb", "geojson"], clusters: pd.DataFrame, outlines: GeoDataFrame
) -> pa.Table:
    """A pair from `outline_chunks` as one table, whose last column is the encoded geometry."""
    columns = clusters.assign(**outlines.drop(columns="geometry"))
    if encoding == "wkb":
        geometry = pa.array(shapely.to_wkb(outlines.geometry.to_numpy()), pa.binary())
    else:
        geometry = pa.array(shapely.to_geojson(outlines.geometry.to_numpy()), pa.large_string())
    return pa.Table.from_pandas(columns, preserve_index=False).append_column("geometry", geometry)


def _frame(clusters: pd.DataFrame, corners: Corners) -> GeoDataFrame:
    labels = clusters["label"].to_numpy(np.int32)
    if len(labels):
        corners = corners.take(slice(*np.searchsorted(corners.label, [labels[0], labels[-1] + 1])))
    corners = corners.take(np.isin(corners.label, labels))  # a selection leaves gaps
    corners = corners._replace(label=np.searchsorted(labels, corners.label).astype(np.int32))
    geometry = GeoSeries(polygons(corners, len(labels)), crs="EPSG:4326")
    columns = {"window": clusters["window"], "label": clusters["label"], "geometry": geometry}
    return GeoDataFrame(columns | measures(corners, len(labels)))


def _window_corners(result: StoredResult, where: Where) -> Iterator[tuple[int, Corners]]:
    """The start and the corners of each window, in order."""
    source, eps = ResultSource(result, (), blocks.positions), result.manifest.eps_km
    with session_for(result, where) as session:
        for windows in source.batches(session):
            work = (Work(window.title, _trace(window, eps)) for window in windows)
            found = dict(session.workers.run(work))
            for window in windows:
                source.release(window)
                yield window.start, found.pop(window.start)


def _trace(window: Window, eps: float | None) -> Stages[tuple[int, Corners]]:
    if not window.size:
        return window.start, _NO_CORNERS
    # No pixel is taken to be longer than the halo. With no eps, go by an even spread on the globe.
    spacing = math.degrees(math.sqrt(4 * math.pi / window.size))
    halo = 1.5 * (eps / KM_PER_DEGREE if eps else 3 * spacing)
    halo = min(halo, _LONGEST_PIXEL)
    tiles = yield from once("plan", partial(blocks.plan, window, halo))
    calls = [partial(blocks.tile_corners, window, tile, halo) for tile in tiles]
    parts = yield from each("outline", calls, [tile.load for tile in tiles])
    return window.start, added(parts)
