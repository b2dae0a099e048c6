"""A result's borders as a table, with or without their lines."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from coexdbscan.analysis import geojson
from coexdbscan.analysis.borders.lines import border_lines
from coexdbscan.analysis.extra import has_geo, require_geo
from coexdbscan.core.border_table import Borders
from coexdbscan.store.ahead import ahead
from coexdbscan.store.borders import read_borders, require_borders
from coexdbscan.store.chunk import chunks_of, together
from coexdbscan.store.format import WindowRecord
from coexdbscan.store.result import StoredResult

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

ENOUGH_EVIDENCE = 1.0  # above it, a border is more than noise would give


class WindowBorders(NamedTuple):
    start: int  # in ns since 1970
    borders: Borders

    def frame(self) -> pd.DataFrame:
        window = np.full(len(self.borders.first), self.start, "datetime64[ns]")
        return pd.DataFrame({"window": window, **self.borders._asdict()})


def borders_by_window(result: StoredResult) -> Iterator[WindowBorders]:
    """Read each window's borders. A result with no window gives one empty table."""
    require_borders(result.root, result.manifest)

    def read(record: WindowRecord) -> WindowBorders:
        kept = result.selection.get(record.start)
        return WindowBorders(record.start, read_borders(result.root / record.group, kept))

    if not result.records:
        return iter([WindowBorders(0, Borders.none())])
    return ahead(result.root, read, result.records, lambda record: record.clusters / 2**20)


def lines_in(result: StoredResult, window: WindowBorders) -> list[list[NDArray]]:
    """The stretches of each of a window's borders. A selection does not move them."""

    def batches() -> Iterator[tuple[NDArray, NDArray, NDArray]]:
        group = result.root / result.manifest.windows[window.start].group
        for chunk in together(chunks_of(group, window.start)):
            yield chunk.read("lon"), chunk.read("lat"), chunk.read("label")

    assert result.manifest.eps_km
    return border_lines(window.borders, batches, result.manifest.eps_km)


def with_lines(result: StoredResult, window: WindowBorders) -> "GeoDataFrame":
    require_geo("the lines of borders")
    from geopandas import GeoDataFrame, GeoSeries
    from shapely import MultiLineString

    shapes = [MultiLineString(geojson.cut_lines(each)) for each in lines_in(result, window)]
    return GeoDataFrame(window.frame(), geometry=GeoSeries(shapes, crs="EPSG:4326"))


def border_frames(result: StoredResult, lines: bool | None = None) -> Iterator[pd.DataFrame]:
    """The rows of `result.borders(lines=lines)`, a window at a time."""
    wants_lines = has_geo() if lines is None else lines
    windows = borders_by_window(result)
    return (with_lines(result, each) if wants_lines else each.frame() for each in windows)


class Evidence(NamedTuple):
    borders: int
    with_evidence: int
    share_of_length: float | None  # that has evidence, or None if no border has a length


def count_evidence(result: StoredResult) -> Evidence:
    count, with_evidence, km, km_with_evidence = 0, 0, 0.0, 0.0
    for _, borders in borders_by_window(result):
        has_evidence = borders.evidence > ENOUGH_EVIDENCE
        count += len(has_evidence)
        with_evidence += int(has_evidence.sum())
        km += float(borders.length.sum())
        km_with_evidence += float(borders.length[has_evidence].sum())
    return Evidence(count, with_evidence, km_with_evidence / km if km else None)
