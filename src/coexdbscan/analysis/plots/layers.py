"""What a map shows of its points: clusters or a variable, and outlines on top."""

from typing import NamedTuple

import numpy as np
from matplotlib.colors import Normalize
from matplotlib.image import AxesImage
from matplotlib.patheffects import withStroke
from numpy.typing import NDArray

from coexdbscan.analysis.plots.basemap import Basemap
from coexdbscan.analysis.plots.points import Axis, Points
from coexdbscan.analysis.plots.raster import Raster
from coexdbscan.errors import JobError
from coexdbscan.store.result import StoredResult

_CLIPPED = 0.002  # the share of pixels beyond each end of the default colour scale
_LONGEST_DEGREES = 1  # of a segment that is drawn straight in any projection


class Layers(NamedTuple):
    """The arguments of `plot_map` that have these names."""

    colour: Axis | None = None
    limits: tuple[float, float] | None = None
    outlines: bool = False
    pixel_km: float | str | None = None
    numbers: bool = False
    borders: bool = False


def draw_variable(
    basemap: Basemap,
    points: Points,
    raster: Raster,
    colour: Axis,
    limits: tuple[float, float] | None,
) -> AxesImage:
    """Every point that has a finite value is drawn, whatever its label. `raster` is a wide one."""
    read, view, ax = points.reader(colour), basemap.view, basemap.ax
    scale = None if limits is None else _given_scale(limits)
    for batch in points.batches():
        with np.errstate(over="ignore"):
            values = read(batch).astype(np.float32)
        lon, lat = map(batch.read, points.position)
        rows = np.isfinite(values) & view.shows(lat)
        raster.add(*view.project(lon[rows], lat[rows]), values[rows].view(np.uint32))
    codes = raster.codes()
    image = np.ma.masked_array(codes.data.view(np.float32), codes.mask)
    shown = image.compressed()
    if not len(shown):
        raise JobError(f"cannot colour by {colour!r}: no point in view has a finite value")
    low, high = scale or _own_scale(shown)
    drawn = raster.draw(image)
    drawn.set(cmap="viridis", norm=Normalize(low, high), interpolation_stage="rgba")
    extend = ["neither", "min", "max", "both"][int(shown.min() < low) + 2 * int(shown.max() > high)]
    bar = ax.figure.colorbar(drawn, ax=ax, shrink=0.8, aspect=30, pad=0.02, extend=extend)
    bar.set_label(points.caption(colour), parse_math=False)
    return drawn


def _given_scale(limits: tuple[float, float]) -> tuple[float, float]:
    try:
        low, high = map(float, limits)
    except (TypeError, ValueError):
        low = high = np.nan
    if not -np.inf < low < high < np.inf:
        raise JobError(f"limits: expected two finite numbers, the lower first; not {limits!r}")
    return low, high


def _own_scale(values: NDArray) -> tuple[float, float]:
    low, high = np.quantile(values, [_CLIPPED, 1 - _CLIPPED]).tolist()
    return (low, high) if low < high else (float(values.min()), float(values.max()))


def draw_outlines(basemap: Basemap, result: StoredResult, pixel_km: float | str | None) -> None:
    """Many outlines are drawn finer, so that they do not hide what they enclose."""
    from coexdbscan.analysis.outlines.table import outlines  # names the extra, if it is missing

    shapes = outlines(result, pixel_km).geometry
    rings = shapes.boundary.explode(ignore_index=True).segmentize(_LONGEST_DEGREES)
    corners = rings.get_coordinates()
    line, ring = corners.to_numpy(), corners.index.to_numpy()
    # A polygon is cut at the antimeridian and closed along a pole, where its cluster has no edge.
    on_cut = np.abs(line) >= np.array([180, 90]) - 1e-9
    breaks = np.flatnonzero((np.diff(ring) != 0) | (on_cut[1:] & on_cut[:-1]).any(axis=1))
    width = float(np.clip(0.9 * (100 / max(len(shapes), 1)) ** 0.3, 0.25, 0.9))
    basemap.draw(
        [np.insert(line, breaks + 1, np.nan, axis=0)],
        color="black",
        lw=width,
        zorder=4,
        gid="outlines",
        path_effects=[withStroke(linewidth=2 * width, foreground="white", alpha=0.7)],
    )
