"""What a map has besides observations: its frame, graticule, coastlines, tiles and halos."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Polygon
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from coexdbscan.analysis.plots.coastlines import coastlines
from coexdbscan.analysis.plots.colours import INK
from coexdbscan.analysis.plots.projections import Globe, Pole, Projection, rectangle
from coexdbscan.core.sphere import lon_lat, unit_vectors, wrap_longitude
from coexdbscan.partitioning.cells import Rectangle
from coexdbscan.partitioning.halos import OUTSIDE, Halo, zones

_STEPS = 90


class Basemap:
    """Axes made into a map. `frame` is its outline, which clips all that is drawn."""

    def __init__(self, ax: Axes, view: Projection, small: bool = False) -> None:
        self.ax, self.view = ax, view
        border = view.border()
        self.frame = Polygon(border, fill=False, edgecolor=INK, lw=0.8, zorder=6, clip_on=False)
        ax.add_patch(self.frame)
        (left, bottom), (right, top) = border.min(axis=0), border.max(axis=0)
        ax.set(xlim=(left, right), ylim=(bottom, top), aspect="equal", xticks=[], yticks=[])
        ax.set_frame_on(False)
        meridians, parallels = _graticule(view)
        grid = [np.linspace((lon, view.south), (lon, view.north), _STEPS) for lon in meridians]
        grid += [np.linspace((view.west, lat), (view.east, lat), 721) for lat in parallels]
        self.draw(grid, color="0.85", lw=0.5, zorder=0)
        shores = coastlines(smallest=(right - left) / (100 if small else 250))
        self.draw(shores, color=INK, lw=0.3 if small else 0.55, zorder=3)
        if not small:
            self._label(meridians, parallels)

    def draw(self, lines: list[NDArray], **style: Any) -> None:
        """Draw lines of (lon, lat)."""
        self.ax.plot(*self.view.trace(lines), **style)[0].set_clip_path(self.frame)

    def draw_tiles(self, tiles: pd.DataFrame) -> None:
        """Outline the rows of `Result.tiles()`, and how far each one's halo reaches."""
        rows = tiles[["west", "east", "south", "north", "halo"]].drop_duplicates().to_numpy()
        boxes = [Rectangle(*row[:4]) for row in rows.tolist()]
        steps = max(5, min(_STEPS, 10_000 // len(rows)))  # many tiles are small ones
        halos = [
            halo_outline(box, width, steps) for box, width in zip(boxes, rows[:, 4], strict=True)
        ]
        edges = [rectangle(w + 1e-9, e - 1e-9, s, n, steps) for w, e, s, n, _ in rows]
        weight = min(1, (50 / len(rows)) ** 0.4)
        self.draw(edges, color="black", lw=1.3 * weight, zorder=5, label="tile")
        self.draw(halos, color="black", lw=0.8 * weight, ls=(0, (3, 2)), zorder=4, label="halo")
        self.ax.legend(loc="lower right", fontsize="small", framealpha=0.9).set_zorder(7)

    def _label(self, meridians: NDArray, parallels: NDArray) -> None:
        ax, view = self.ax, self.view
        lons = [_degrees(lon, "EW") for lon in wrap_longitude(meridians)]
        lats = [_degrees(lat, "NS") for lat in parallels]
        ax.tick_params(length=0)
        if isinstance(view, Pole):
            rim = np.full(len(meridians), view.south if view.sign > 0 else view.north)
            for text, x, y in zip(lons, *view.project(meridians, rim), strict=True):
                self._write(text, x, y, (22 * x / np.hypot(x, y), 11 * y / np.hypot(x, y)))
            spoke = view.project(np.full(len(parallels), 165.0), parallels)
            for text, x, y in zip(lats, *spoke, strict=True):
                self._write(text, x, y, (0, 0))
            return
        if isinstance(view, Globe) and is_narrow(ax):
            meridians, lons = meridians[::2], lons[::2]
        ax.set_xticks(view.project(meridians, np.full(len(meridians), view.south))[0], lons)
        side = view.project(np.full(len(parallels), view.west + 1e-9), parallels)
        if isinstance(view, Globe):
            for text, x, y in zip(lats, *side, strict=True):
                self._write(text, x, y, (-17 - abs(y) / 12, 0))
        else:
            ax.set_yticks(side[1], lats)

    def _write(self, text: str, x: float, y: float, shift: tuple[float, float]) -> None:
        style = {"ha": "center", "va": "center", "annotation_clip": False}
        note = self.ax.annotate(text, (x, y), shift, textcoords="offset points", **style)  # type: ignore[arg-type]
        note.set(zorder=7, path_effects=[withStroke(linewidth=2, foreground="white")])


def is_narrow(ax: Axes) -> bool:
    """Whether axes have under 5.5 inches, as a user's subplots may, which crowds text."""
    return ax.get_position(original=True).width * ax.figure.bbox.width < 5.5 * ax.figure.dpi


def _graticule(view: Projection) -> tuple[NDArray, NDArray]:
    def between(low: float, high: float, most: int) -> NDArray:
        ticks = np.asarray(MaxNLocator(most, steps=[1, 2, 3, 5, 6, 10]).tick_values(low, high))
        return ticks[(low < ticks) & (ticks < high)]

    if isinstance(view, Pole):
        return np.arange(-180.0, 180, 30), between(view.south, view.north, 4)
    if isinstance(view, Globe):
        return view.middle + np.arange(-120.0, 121, 60), np.arange(-60.0, 61, 30)
    return between(view.west, view.east, 7), between(view.south, view.north, 6)


def _degrees(angle: float, sides: str) -> str:
    angle = round(angle, 6)
    return f"{abs(angle):g}°{sides[int(angle < 0)] if angle % 180 else ''}"


def halo_outline(box: Rectangle, width: float, steps: int = _STEPS) -> NDArray:
    """The (lon, lat) that are `width` degrees of arc from a tile, with NaN where the line breaks.

    It steps outwards from each side and fans round each corner. Steps that pass a pole or go round
    the globe can land nearer to another part of the tile, and are left out.
    """
    sides = rectangle(box.west, box.east, box.south, box.north, steps).reshape(4, steps, 2)
    corners = np.repeat(sides[:, -1:], steps, axis=1)
    lon, lat = np.concatenate([sides, corners], axis=1).reshape(-1, 2).T
    turn = np.concatenate([np.zeros(steps), np.linspace(0, 1, steps)])
    bearing = np.pi / 2 * (np.arange(4)[:, None] + turn).reshape(-1, 1)
    north, east = unit_vectors(lon, lat + 90), unit_vectors(lon + 90, np.zeros(len(lon)))
    outwards, arc = north * np.cos(bearing) + east * np.sin(bearing), np.radians(width)
    lon, lat = lon_lat(unit_vectors(lon, lat) * np.cos(arc) + outwards * np.sin(arc))
    outside = zones(box, Halo(0.999 * width, 0.0), lon, lat) == OUTSIDE
    return np.where(outside[:, None], np.column_stack([lon, lat]), np.nan)
