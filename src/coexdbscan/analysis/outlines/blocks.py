"""Halving the globe into tiles that fit in memory, and those into blocks of like pixels.

Every cut follows from the positions alone, and lies on the lattice of `corners.UNIT`.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.analysis.outlines.corners import UNIT, Corners
from coexdbscan.analysis.outlines.pixels import Pixel
from coexdbscan.analysis.outlines.raster import FINE, Lattice, draw
from coexdbscan.analysis.outlines.records import LABEL, LAT, LON
from coexdbscan.analysis.outlines.sheets import Points, sheets_of
from coexdbscan.core.compile.jit import kernel, step
from coexdbscan.partitioning.cells import CELL_DEGREES, GLOBE, Rectangle
from coexdbscan.partitioning.tiles import loads_of
from coexdbscan.pipeline.windows.window import Window

TILE_POINTS = 500_000
_BLOCK_POINTS = 8_000
_BLOCK_DEGREES = 23
_MOST_CELLS = 512  # coarse ones, along a block's side
_POLAR = 80  # degrees of latitude, beyond which a block's plane may be centred on the pole


class Tile(NamedTuple):
    box: Rectangle
    load: int  # the observations that it reads


class Ground(NamedTuple):
    """What some clusters cover, and how well the size of their pixels is known."""

    corners: Corners
    drawn: int = 0  # clustered observations whose pixel was estimated
    guessed: int = 0  # those of them for which the estimate is poor


def _sides(box: Rectangle) -> tuple[float, float]:
    """The greatest width and the height, in degrees of a great circle."""
    widest = math.cos(math.radians(max(box.south, -box.north, 0)))
    return (box.east - box.west) * widest, box.north - box.south


def _halves(box: Rectangle, across: bool | None = None) -> list[Rectangle]:
    width, height = _sides(box)
    if width >= height if across is None else across:
        middle = (box.west + box.east) / 2
        return [box._replace(east=middle), box._replace(west=middle)]
    middle = (box.south + box.north) / 2
    return [box._replace(north=middle), box._replace(south=middle)]


def plan(window: Window, halo: float) -> list[Tile]:
    """Unlike those of a run, these include tiles that own nothing: a pixel may reach into one."""
    tiles, level = [], [GLOBE]
    while level:
        loads = loads_of(np.array(level), halo, window.count_below).tolist()
        found, level = map(Tile, level, loads), []
        for tile in found:
            if tile.load > TILE_POINTS and max(_sides(tile.box)) > 2 * max(halo, CELL_DEGREES):
                level += _halves(tile.box)
            elif tile.load:
                tiles.append(tile)
    return tiles


def grounds(
    records: NDArray, box: Rectangle, halo: float, longest: float, wider: Pixel | None = None
) -> Iterator[Ground]:
    """Yield the clusters' ground in a box, in parts that may overlap.

    No pixel is longer than `longest`. `wider` is the pixel of a larger box, if that has been found.
    """
    records = _near(records, box, halo)
    if not len(records) or records[:, LABEL].max() < 0:
        return
    size = max(_sides(box))
    if size > _BLOCK_DEGREES or (len(records) > _BLOCK_POINTS and size > 4 * halo):
        for half in _halves(box):
            yield from grounds(records, half, halo, longest, wider)
        return

    origin, label, lon, lat = np.ascontiguousarray(records.T)
    lon, lat = lon.view(np.float64), lat.view(np.float64)
    # Near a pole, only a lon/lat grid is regular in the usual plane.
    is_near_pole = max(box.north, -box.south) + longest > _POLAR
    for plane in _Plane(box, is_polar=False), _Plane(box, is_polar=True):
        x, y = plane.project(lon, lat)
        sheets = sheets_of(Points(x, y, label, origin), longest)
        if not is_near_pole or all(sheet.pixel.is_lattice for sheet in sheets):
            break
    for rows, estimate in sheets:
        pixel = estimate.helped_by(wider)
        columns, lines = plane.cells(pixel)
        if max(columns, lines) > _MOST_CELLS:
            for half in _halves(box, columns > lines):
                yield from grounds(records[rows], half, min(halo, 2 * pixel.reach), longest, pixel)
            continue
        cell, own = np.empty(len(rows), np.int64), label[rows]
        _find_cells(lon[rows], lat[rows], box, columns, lines, cell)
        corners = draw(plane.lattice(columns, lines), pixel, x[rows], y[rows], own, cell)
        drawn = int(np.count_nonzero((cell >= 0) & (own >= 0)))
        yield Ground(_on_globe(corners, box, columns, lines), drawn, 0 if pixel.is_sound else drawn)


def _on_globe(corners: NDArray[np.int64], box: Rectangle, columns: int, rows: int) -> Corners:
    """Return the corners that `draw` found in a box with so many coarse columns and rows."""
    label, column, row, weight = corners.T
    width = round((box.east - box.west) / (columns * FINE * UNIT))
    height = round((box.north - box.south) / (rows * FINE * UNIT))
    west, south = round((box.west + 180) / UNIT), round((box.south + 90) / UNIT)
    return Corners.at(label, west + column * width, south + row * height, weight)


class _Plane(NamedTuple):
    """A block laid flat, in degrees: equirectangular, or azimuthal about the nearer pole."""

    box: Rectangle
    is_polar: bool

    @property
    def _narrowing(self) -> float:
        return math.cos(math.radians((self.box.south + self.box.north) / 2))

    def _from_pole(self, lat: NDArray) -> NDArray:
        return 90 - lat if self.box.north > 0 else 90 + lat

    def _from_middle(self, lon: NDArray) -> NDArray:
        east = lon - (self.box.west + self.box.east) / 2
        return east - 360 * np.rint(east / 360)

    def project(self, lon: NDArray, lat: NDArray) -> tuple[NDArray, NDArray]:
        if not self.is_polar:
            return self._from_middle(lon) * self._narrowing, lat
        angle, radius = np.radians(self._from_middle(lon)), self._from_pole(lat)
        return radius * np.sin(angle), radius * np.cos(angle)

    def cells(self, pixel: Pixel) -> tuple[int, int]:
        """How many coarse columns and rows make each smaller than a pixel. Both are powers of 2."""
        box = self.box
        spans = np.array([box.east - box.west, box.north - box.south])
        per_degree = np.abs(np.linalg.inv(pixel.sides)).sum(axis=1)
        if self.is_polar:
            pixels = np.array(_sides(box)) * per_degree.max()
        else:
            pixels = spans * (self._narrowing, 1) * per_degree
        counts = 2 ** np.ceil(np.log2(np.maximum(1.2 * pixels, 4)))
        columns, rows = np.minimum(counts, spans / (FINE * UNIT))
        return int(columns), int(rows)

    def lattice(self, columns: int, rows: int) -> Lattice:
        box = self.box
        east = (np.arange(2 * FINE * columns + 1) / (2 * FINE * columns) - 0.5) * (
            box.east - box.west
        )
        lat = box.south + np.arange(2 * FINE * rows + 1) / (2 * FINE * rows) * (
            box.north - box.south
        )
        across, up = np.zeros((2, len(east))), np.zeros((2, len(lat)))
        if self.is_polar:
            across[0], across[1] = np.sin(np.radians(east)), np.cos(np.radians(east))
            up[0] = self._from_pole(lat)
        else:
            across[0], up[0], up[1] = east * self._narrowing, 1, lat
        return Lattice(across, up)


def _near(records: NDArray, box: Rectangle, halo: float) -> NDArray:
    """The records in a rectangle that holds the box and its halo."""
    furthest = max(box.north, -box.south) + halo
    reach = halo / math.cos(math.radians(furthest)) if furthest < 90 else 360.0
    wider = Rectangle(box.west - reach, box.east + reach, box.south - halo, box.north + halo)
    kept = np.empty_like(records)
    return kept[: _keep_inside(records, records.view(np.float64), wider, kept)]


@step
def _is_between(low: float, value: float, high: float) -> bool:
    return (low <= value) & (value <= high)


@kernel
def _keep_inside(records: NDArray, floats: NDArray, box: Rectangle, kept: NDArray) -> int:
    count, middle, half = 0, (box.west + box.east) / 2, (box.east - box.west) / 2
    for row in range(len(records)):
        for column in range(4):
            kept[count, column] = records[row, column]
        apart = abs(floats[row, LON] - middle)
        is_abreast = _is_between(box.south, floats[row, LAT], box.north)
        count += is_abreast & (min(apart, 360 - apart) <= half)
    return count


@kernel
def _find_cells(
    lon: NDArray, lat: NDArray, box: Rectangle, columns: int, rows: int, cell: NDArray
) -> None:
    per_lon, per_lat = columns / (box.east - box.west), rows / (box.north - box.south)
    for point in range(len(cell)):
        column, row = (lon[point] - box.west) * per_lon, (lat[point] - box.south) * per_lat
        is_inside = (column >= 0) & (column < columns) & (row >= 0) & (row < rows)
        cell[point] = int(row) * columns + int(column) if is_inside else -1
