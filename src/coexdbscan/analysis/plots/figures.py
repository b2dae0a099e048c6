"""The figures that users ask for. None needs pyplot, a display or a download."""

import io
import math
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from coexdbscan.analysis.overview import window_name
from coexdbscan.analysis.plots.basemap import Basemap, is_narrow
from coexdbscan.analysis.plots.borders import draw_borders
from coexdbscan.analysis.plots.layers import Layers, draw_outlines, draw_variable
from coexdbscan.analysis.plots.numbers import draw_numbers
from coexdbscan.analysis.plots.points import (
    ArrayPoints,
    Axis,
    Labels,
    Pairs,
    Points,
    ResultPoints,
    Table,
)
from coexdbscan.analysis.plots.projections import Pole, Projection, choose_view
from coexdbscan.analysis.plots.raster import Raster
from coexdbscan.analysis.plots.values import NothingToPlotError, draw_values
from coexdbscan.errors import JobError
from coexdbscan.storage.disk import OnDisk
from coexdbscan.store.result import Moment, StoredResult
from coexdbscan.text import counted

LINES = 100
_MAP_PIXELS = 2_000_000
_CLUSTERS_ALONE = Layers()
_IMAGES = "png", "pdf", "svg", "jpg", "jpeg", "webp"


class Plot(Figure):
    """A figure that shows itself in a notebook, whether or not pyplot is in use."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__(
            (width, height), dpi=150, layout=ConstrainedLayoutEngine(h_pad=0.07, w_pad=0.08)
        )

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=100)
        return image.getvalue()


def plot_map(
    data: StoredResult | Table,
    labels: Labels | None = None,
    *,
    window: Moment | None = None,
    view: str | Sequence[float] = "auto",
    tiles: bool = False,
    colour: Axis | None = None,
    limits: tuple[float, float] | None = None,
    outlines: bool = False,
    pixel_km: float | str | None = None,
    numbers: bool = False,
    borders: bool = False,
    ax: Axes | None = None,
) -> Figure:
    """Draw clusters on a map with coastlines. Noise is grey, and what was set aside is fainter.

    Parameters
    ----------
    data
        A result; or an array or DataFrame, whose positions are its columns `lon` and `lat`, or else
        its first two.
    labels
        For an array or DataFrame, its labels or the fitted estimator.
    window
        A window's start, or "all" to overlay them. The default is the fullest window.
    view
        "auto", "global", "pacific", "north", "south", or west, east, south and north, as four
        numbers or as text with commas.
    tiles
        Outline a result's tiles and their halos.
    colour
        A column or an expression to colour the points by, in place of their clusters.
    limits
        The values at the ends of its colour bar. The default leaves out the extreme 0.2% each way.
    outlines
        Draw a result's `outlines()`, which need the `geo` extra.
    pixel_km
        The side of a pixel in those outlines, such as "375 m", for scattered observations.
    numbers
        Write the labels of up to 150 clusters, the widest first, where they do not collide.
    borders
        Draw the borders between the regions of a merge constraint: bold by their evidence, and
        dotted if they have none. With an array or DataFrame, `labels` must be the estimator.
    ax
        Axes to draw on. The default is a new figure.
    """
    points = _points(data, labels, window)
    chosen = _view(view, points)
    if ax is None:
        height = min(9.2 / _aspect(chosen), 7)
        width = max(height * _aspect(chosen) + 0.8, 8) + (0 if colour is None else 1.4)
        ax = Plot(width, height + 0.8).subplots()
    layers = Layers(colour, limits, outlines, pixel_km, numbers, borders)
    _draw_map(ax, points, chosen, tiles, layers)
    return _titled(ax, points.title, pad=24 if isinstance(chosen, Pole) else 8)


def plot_values(
    data: StoredResult | Table,
    labels: Labels | None = None,
    *,
    x: Axis | None = None,
    y: Axis | None = None,
    window: Moment | None = None,
    lines: int = LINES,
    ax: Axes | None = None,
) -> Figure:
    """Draw clusters in two features, with the least-squares lines of the `lines` largest.

    `x` and `y` are columns, or expressions such as "h2o * delta_d". The default is the pair that
    a result's constraint fits. The other arguments are those of `plot_map`.
    """
    points = _points(data, labels, window)
    if x is None or y is None:
        pairs = points.pairs()
        if not pairs:
            raise JobError("the result stores no variable or feature: name both x and y")
        x, y = pairs[0][0] if x is None else x, pairs[0][1] if y is None else y
    ax = ax or Plot(8, 5.6).subplots()
    draw_values(ax, points, x, y, lines)
    return _titled(ax, points.title, pad=14)


def plot_panels(
    data: StoredResult | Table,
    labels: Labels | None = None,
    *,
    values: Pairs | None = None,
    window: Moment | None = None,
    view: str | Sequence[float] = "auto",
    tiles: bool = False,
    lines: int = LINES,
) -> Figure:
    """Draw the paper's figure: a map, beside a value space for each (x, y) of `values`.

    The default is the pair that a result's constraint fits and, if its x is the logarithm of some
    q, also {q, q·y}. The other arguments are those of `plot_map` and `plot_values`.
    """
    points = _points(data, labels, window)
    pairs = points.chosen_pairs(values)
    if not pairs:
        return plot_map(data, labels, window=window, view=view, tiles=tiles)
    chosen = _view(view, points)
    height = max(2.6 * len(pairs), 4.5)
    width = min(height * _aspect(chosen), 9)
    figure = Plot(width + 5.6, height + 0.9)
    grid = figure.add_gridspec(len(pairs), 2, width_ratios=[width, 3.9], wspace=0.03)
    _draw_map(figure.add_subplot(grid[:, 0]), points, chosen, tiles)
    for row, (x, y) in enumerate(pairs):
        ax = figure.add_subplot(grid[row, 1])
        try:
            draw_values(ax, points, x, y, lines)
        except NothingToPlotError:
            if values is not None:
                raise
            ax.set_axis_off()
            ax.text(0.5, 0.5, f"No values of {y} against {x}", ha="center", parse_math=False)
    figure.suptitle(points.title)
    return figure


def plot_windows(
    result: StoredResult, *, view: str | Sequence[float] = "auto", most: int = 12
) -> Figure:
    """Draw a small map of each window, or of `most` that are evenly spread over the result."""
    if most < 1:
        raise JobError(f"most: expected 1 or more, not {most}")
    ResultPoints(result, "all")  # refuses an empty result
    records = result.records
    spread = np.linspace(0, len(records) - 1, min(most, len(records))).round().astype(int)
    shown = [ResultPoints(result, records[number].start) for number in spread]
    result.root.map(ResultPoints.fetch, shown)
    chosen = choose_view(view, (part for points in shown for part in points.positions()))
    columns = min(math.ceil(math.sqrt(len(shown) * 1.3 / _aspect(chosen))), len(shown))
    rows, width = math.ceil(len(shown) / columns), min(12 / columns, 6 * _aspect(chosen))
    figure = Plot(columns * width, rows * (width / _aspect(chosen) + 0.35) + 0.4)
    for number, points in enumerate(shown):
        ax, [record] = figure.add_subplot(rows, columns, number + 1), points.result.records
        _draw_map(ax, points, chosen, pixels=2 * _MAP_PIXELS // max(len(shown), 2), small=True)
        clusters = counted(record.clusters, "cluster")
        ax.set_title(f"{window_name(result, record.start)}: {clusters}", fontsize="medium")
    windows = counted(len(records), "window")
    figure.suptitle(windows if len(shown) == len(records) else f"{len(shown)} of {windows}")
    return figure


def image_format(path: Path) -> str:
    suffix = path.suffix[1:].lower()
    if suffix not in _IMAGES:
        raise JobError(f"{path}: the name of a plot must end in one of .{', .'.join(_IMAGES)}")
    return suffix


def save(figure: Figure, path: str | PathLike[str], dpi: float = 150) -> None:
    """Write a figure whole or not at all, in the format that the name ends in."""
    suffix = image_format(Path(path))
    with OnDisk(Path(path)).create() as file:
        figure.savefig(file, format=suffix, dpi=dpi)


def _points(data: StoredResult | Table, labels: Labels | None, window: Moment | None) -> Points:
    if isinstance(data, StoredResult):
        if labels is not None:
            raise JobError("labels: a result has its own. Give other arguments by name")
        return ResultPoints(data, window)
    if isinstance(data, str | PathLike):
        raise JobError(f"data: expected a result or an array. Try open_result({str(data)!r})")
    return ArrayPoints(data, labels)


def _view(view: str | Sequence[float], points: Points) -> Projection:
    if isinstance(points, ArrayPoints):
        points.check_positions()
    return choose_view(view, points.positions())


def _aspect(view: Projection) -> float:
    width, height = np.ptp(view.border(), axis=0)
    return float(np.clip(width / height, 0.2, 5))


def _draw_map(
    ax: Axes,
    points: Points,
    view: Projection,
    tiles: bool = False,
    layers: Layers = _CLUSTERS_ALONE,
    pixels: int = _MAP_PIXELS,
    small: bool = False,
) -> None:
    if layers.limits is not None and layers.colour is None:
        raise JobError("limits: they are those of a colour bar, so name a `colour` too")
    if layers.pixel_km is not None and not layers.outlines:
        raise JobError("a pixel's size applies only to `outlines`, so ask for those too")
    if layers.numbers and isinstance(points, ResultPoints) and len(points.result.records) > 1:
        raise JobError("numbers: each window numbers its own clusters, so choose one window")
    basemap = Basemap(ax, view, small)
    if tiles:
        if not isinstance(points, ResultPoints):
            raise JobError("tiles: only a result has tiles")
        basemap.draw_tiles(points.result.tiles())
    raster = Raster(ax, pixels, _aspect(view), wide=layers.colour is not None)
    if layers.colour is None:
        for batch in points.batches():
            raster.add(*view.project(*map(batch.read, points.position)), batch.colours)
        image = raster.show()
    else:
        image = draw_variable(basemap, points, raster, layers.colour, layers.limits)
    image.set_clip_path(basemap.frame)
    if layers.outlines:
        if not isinstance(points, ResultPoints):
            raise JobError("outlines: only a result has outlines")
        draw_outlines(basemap, points.result, layers.pixel_km)
    if layers.borders:
        draw_borders(basemap, points.borders())
    if layers.numbers:
        draw_numbers(basemap, points, _aspect(view))


def _titled(ax: Axes, title: str, pad: float) -> Figure:
    ax.set_title(title.replace(": ", "\n") if is_narrow(ax) else title, fontsize="medium", pad=pad)
    figure = ax.figure.figure
    assert isinstance(figure, Figure)
    return figure
