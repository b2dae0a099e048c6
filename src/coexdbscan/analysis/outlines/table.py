"""The outlines of a result's clusters, window by window."""

# ruff: noqa: E402
from coexdbscan.analysis.extra import require_geo

require_geo()  # before the imports that would fail without it

import warnings
from collections.abc import Iterator
from itertools import groupby, pairwise
from numbers import Real
from os import PathLike
from typing import Literal, Unpack

import numpy as np
import pandas as pd
import pyarrow as pa
import shapely
from geopandas import GeoDataFrame, GeoSeries

from coexdbscan.analysis.chunkwise import session_for
from coexdbscan.analysis.options import parsed
from coexdbscan.analysis.outlines.blocks import Ground
from coexdbscan.analysis.outlines.corners import NO_CORNERS, Corners, measures
from coexdbscan.analysis.outlines.records import record_columns
from coexdbscan.analysis.outlines.rings import polygons
from coexdbscan.analysis.outlines.tracing import trace
from coexdbscan.errors import JobError
from coexdbscan.execution.stages import Stages, Work
from coexdbscan.job.quantities import distance_km
from coexdbscan.pipeline.session import Where
from coexdbscan.pipeline.sources.results import ResultSource
from coexdbscan.pipeline.windows.window import Window
from coexdbscan.store.result import StoredResult

_BATCH_CORNERS = 500_000  # that become polygons at once, unless one cluster has more
_PIXEL_KM = 0.001, 1000  # the least and the most that may be given
_MOST_GUESSED = 0.1  # the share of clustered observations whose pixel may be a guess, in silence


def outlines(
    result: StoredResult | str | PathLike[str],
    pixel_km: float | str | None = None,
    **where: Unpack[Where],
) -> GeoDataFrame:
    """The ground that each cluster's pixels cover, as polygons with holes in EPSG:4326.

    Memory grows with the length of the outlines, and not with the number of observations.

    Parameters
    ----------
    result
        A result, some of its windows or clusters, or its path.
    pixel_km
        The side of a square pixel, such as 0.375 or "375 m", for scattered observations. By default
        pixels are estimated from the spacing in each granule, with a warning if that is irregular.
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
    frames = [frame for _, frame in outline_chunks(result, pixel_km, where)]
    return pd.concat(frames, ignore_index=True)


def outline_chunks(
    result: StoredResult, pixel_km: float | str | None, where: Where
) -> Iterator[tuple[pd.DataFrame, GeoDataFrame]]:
    """Some rows of the cluster table at a time, and their outlines. There is at least one pair."""
    is_empty, drawn, guessed = True, 0, 0
    tables = groupby(result.cluster_chunks(), lambda rows: rows["window"].iloc[0].value)
    for start, ground in _grounds(result, _checked(pixel_km), where):
        if not result.manifest.windows[start].clusters:
            continue
        corners, drawn, guessed = ground.corners, drawn + ground.drawn, guessed + ground.guessed
        for clusters in next(tables)[1]:
            ends = np.searchsorted(corners.label, clusters["label"])
            cuts = np.flatnonzero(np.diff(ends // _BATCH_CORNERS, prepend=-1))
            for first, stop in pairwise([*cuts, len(clusters)]):
                rows = clusters.iloc[first:stop].reset_index(drop=True)
                is_empty = False
                yield rows, _frame(rows, corners)
    if is_empty:
        yield result.clusters(), _frame(result.clusters(), NO_CORNERS)
    if guessed > _MOST_GUESSED * drawn:
        warnings.warn(
            f"The size of a pixel is a poor guess for {guessed / drawn:.0%} of the clustered "
            "observations, which are scattered. Outlines and areas may be many times too large. "
            'Give the size, as in pixel_km="375 m" or `--pixel 375m`.',
            stacklevel=3,
        )


def _checked(pixel_km: float | str | None) -> float | None:
    side, (least, most) = parsed("pixel_km", pixel_km, distance_km), _PIXEL_KM
    if side is not None and not (isinstance(side, Real) and least <= float(side) <= most):
        raise JobError(f"a pixel's side must be from 1 m to {most:,} km, not {pixel_km!r}")
    return side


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


def _grounds(
    result: StoredResult, pixel_km: float | None, where: Where
) -> Iterator[tuple[int, Ground]]:
    """Yield the start and the ground of each window, in order."""

    def traced(window: Window) -> Stages[tuple[int, Ground]]:
        return window.start, (yield from trace(window, result.manifest.eps_km, pixel_km))

    source = ResultSource(result, (), record_columns)
    with session_for(result, where) as session:
        for windows in source.batches(session):
            found = dict(session.workers.run(Work(each.title, traced(each)) for each in windows))
            for window in windows:
                source.release(window)
                yield window.start, found.pop(window.start)
