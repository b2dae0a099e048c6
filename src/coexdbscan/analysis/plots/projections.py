"""The three ways to lay the sphere on a page, and which suits some positions. All in degrees."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from coexdbscan.analysis import options
from coexdbscan.errors import JobError

_BINS_PER_DEGREE = 100
_WIDEST_BOX = 240
_VIEWS = "auto, global, pacific, north, south, or four numbers: west, east, south, north"


@dataclass(frozen=True)
class Projection(ABC):
    """The part of the sphere that a map shows. `east` is above `west`, and may pass 180."""

    west: float
    east: float
    south: float
    north: float

    @property
    def middle(self) -> float:
        return (self.west + self.east) / 2

    def offset(self, lon: NDArray) -> NDArray:
        """Degrees east of the middle, from -180 to 180."""
        offset = lon - self.middle
        return offset - 360 * np.rint(offset / 360)

    @abstractmethod
    def project(self, lon: NDArray, lat: NDArray) -> tuple[NDArray, NDArray]:
        """Positions on the page, where both axes have one scale."""

    def shows(self, lat: NDArray) -> NDArray[np.bool_]:
        """A round map's corners are on the page, but beyond its latitudes."""
        return (self.south <= lat) & (lat <= self.north)

    def border(self) -> NDArray:
        """The outline of the map on the page, shape (n, 2)."""
        box = rectangle(self.west + 1e-9, self.east - 1e-9, self.south, self.north)
        return np.column_stack(self.project(*box.T))

    def trace(self, lines: Iterable[NDArray]) -> tuple[NDArray, NDArray]:
        """Lines of (lon, lat) on the page, with NaN between them and where one leaves the map."""
        gap = np.full((1, 2), np.nan)
        lon, lat = np.concatenate([gap, *(part for line in lines for part in (line, gap))]).T
        x, y = self.project(lon, lat)
        jumps = self._jumps(lon) + 1
        return np.insert(x, jumps, np.nan), np.insert(y, jumps, np.nan)

    def _jumps(self, lon: NDArray) -> NDArray:
        return np.flatnonzero(np.abs(np.diff(self.offset(lon))) > 180)


class Equirectangular(Projection):
    """Equirectangular, and true to scale at its middle latitude."""

    def project(self, lon: NDArray, lat: NDArray) -> tuple[NDArray, NDArray]:
        return self.offset(lon) * math.cos(math.radians((self.south + self.north) / 2)), lat


class Globe(Projection):
    """Kavrayskiy VII."""

    def project(self, lon: NDArray, lat: NDArray) -> tuple[NDArray, NDArray]:
        return 1.5 * self.offset(lon) * np.sqrt(1 / 3 - (lat / 180) ** 2), lat


class Pole(Projection):
    """Azimuthal equidistant. Greenwich points down from the north pole, and up from the south."""

    @property
    def sign(self) -> int:
        return 1 if self.north == 90 else -1

    def project(self, lon: NDArray, lat: NDArray) -> tuple[NDArray, NDArray]:
        radius, angle = 90 - self.sign * lat, np.radians(lon, dtype=np.float32)
        return radius * np.sin(angle), -self.sign * radius * np.cos(angle)

    def border(self) -> NDArray:
        rim = np.full(361, self.south if self.sign > 0 else self.north)
        return np.column_stack(self.project(np.arange(-180.0, 181), rim))

    def _jumps(self, lon: NDArray) -> NDArray:
        return np.empty(0, np.intp)


def rectangle(west: float, east: float, south: float, north: float, steps: int = 90) -> NDArray:
    """A closed line of (lon, lat), clockwise from the north-west, with `steps` points a side."""
    corners = np.array([(west, north), (east, north), (east, south), (west, south)], float)
    return np.linspace(corners, np.roll(corners, -1, axis=0), steps, axis=1).reshape(-1, 2)


def choose_view(view: str | Sequence[float], positions: Iterable[Sequence[NDArray]]) -> Projection:
    """The view that a user names. `positions` gives (lon, lat) in parts, and is read if needed."""
    if not isinstance(view, str):
        return _given_box(view)
    if "," in view:
        return _given_box(list(options.parsed("view", view, options.box).values()))
    if view in ("global", "pacific"):
        return Globe(-180, 180, -90, 90) if view == "global" else Globe(0, 360, -90, 90)
    if view not in ("auto", "north", "south"):
        raise JobError(f"view: expected {_VIEWS}; not {view!r}")
    west, east, south, north = _extent(positions)
    width, nearest_equator = east - west, max(south, -north)
    rings_a_pole = width > _WIDEST_BOX and nearest_equator > 25
    if view == "auto" and (rings_a_pole or (width > 90 and nearest_equator > 55)):
        view = "north" if south > 0 else "south"
    if view == "north":
        return Pole(-180, 180, 90 - 1.06 * max(90 - south, 0.05) if south > 10 else 30, 90)
    if view == "south":
        return Pole(-180, 180, -90, 1.06 * max(90 + north, 0.05) - 90 if north < -10 else -30)
    if width > _WIDEST_BOX:
        middle = 30 * round((west + east) / 60) if east > 180 and width < 330 else 0
        return Globe(middle - 180, middle + 180, -90, 90)
    return _padded(west, east, south, north)


def _given_box(box: Sequence[float]) -> Equirectangular:
    if len(box) != 4:
        raise JobError(f"view: expected {_VIEWS}; not {box!r}")
    west, east, south, north = box
    if not (-180 <= west <= 360 and -180 <= east <= 360 and west != east):
        raise JobError(f"view: west and east must differ, from -180 to 360; not {west}, {east}")
    if not -90 <= south < north <= 90:
        raise JobError(f"view: south must be below north, from -90 to 90; not {south}, {north}")
    return Equirectangular(west, west + ((east - west) % 360 or 360), south, north)


def _extent(positions: Iterable[Sequence[NDArray]]) -> tuple[float, float, float, float]:
    """West, east, south and north of the narrowest box: all but the widest gap in longitude."""
    seen, south, north = np.zeros(360 * _BINS_PER_DEGREE, np.bool_), 90.0, -90.0
    for lon, lat in positions:
        np.put(seen, ((lon + 180) * _BINS_PER_DEGREE).astype(np.intp), True, mode="wrap")
        south, north = lat.min(initial=south), lat.max(initial=north)
    taken = np.flatnonzero(seen) / _BINS_PER_DEGREE - 180
    gaps = np.diff(taken, prepend=taken[-1] - 360)
    west = float(taken[gaps.argmax()])
    return west, west + 360 - float(gaps.max()) + 1 / _BINS_PER_DEGREE, float(south), float(north)


def _padded(west: float, east: float, south: float, north: float) -> Equirectangular:
    """With a margin all round, and no more than about twice as long as it is wide."""
    squeeze = max(math.cos(math.radians((south + north) / 2)), 0.05)
    width, height = (east - west) * squeeze, north - south
    margin = max(0.03 * max(width, height), 0.02)
    across = min((margin + max(0.6 * height - width, 0) / 2) / squeeze, (360 - east + west) / 2)
    up = margin + max(0.4 * width - height, 0) / 2
    return Equirectangular(west - across, east + across, max(south - up, -90), min(north + up, 90))
