"""Halving the globe into tiles that fit in memory, and those into blocks of like pixels.

Every cut follows from the positions alone, and lies on the lattice of `rings.UNIT`.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.analysis.outlines.pixels import Pixel, estimate_pixel
from coexdbscan.analysis.outlines.raster import FINE, Lattice, draw
from coexdbscan.analysis.outlines.rings import UNIT, Corners, added
from coexdbscan.core.compile.jit import kernel, step
from coexdbscan.partitioning.cells import CELL_DEGREES, GLOBE, Rectangle, cover
from coexdbscan.partitioning.tiles import loads_of
from coexdbscan.pipeline.windows.spill import load_cells
from coexdbscan.pipeline.windows.window import Window
from coexdbscan.store.chunk import Chunk

TILE_POINTS = 500_000
_BLOCK_POINTS = 8_000
_BLOCK_DEGREES = 23
_MOST_CELLS = 512  # coarse ones, along a block's side
_POLAR = 80  # degrees of latitude, beyond which a block's plane is centred on the pole
_GRANULE, _LABEL, _LON, _LAT = range(4)


class Tile(NamedTuple):
    box: Rectangle
    load: int  # the observations that it reads


def positions(chunk: Chunk) -> list[NDArray]:
    """What to spill. Set-aside observations bound an outline as noise does, so they count as it.

    A selection is ignored here, or it would change the estimate of the remaining clusters' pixels.
    """
    label = np.maximum(replace(chunk, kept=None).read("label"), -1).astype(np.int64)
    # The spill renumbers the granule in the upper bits of the first column, and leaves these.
    return [chunk.read("granule").astype(np.int64), label, chunk.read("lon"), chunk.read("lat")]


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


def tile_corners(window: Window, tile: Tile, halo: float) -> Corners:
    """The corners of the clusters' parts in a tile. `window` holds `positions`."""
    columns = load_cells(window.spills, cover(tile.box, halo), tile.load, len(window.names))
    records = np.ascontiguousarray(columns.T)
    found = [np.empty((0, 4), np.int64), *_block_corners(records, tile.box, halo, halo)]
    label, x, y, weight = np.concatenate(found).T
    return added([Corners(label.astype(np.int32), y << 32 | x, weight.astype(np.int8))])


def _block_corners(
    records: NDArray, box: Rectangle, halo: float, longest: float
) -> Iterator[NDArray[np.int64]]:
    records = _near(records, box, halo)
    if not len(records) or records[:, _LABEL].max() < 0:
        return
    size = max(_sides(box))
    if size > _BLOCK_DEGREES or (len(records) > _BLOCK_POINTS and size > 4 * halo):
        for half in _halves(box):
            yield from _block_corners(records, half, halo, longest)
        return

    granule, label, lon, lat = np.ascontiguousarray(records.T)
    lon, lat = lon.view(np.float64), lat.view(np.float64)
    plane = _Plane(box, max(box.north, -box.south) + longest > _POLAR)
    x, y = plane.project(lon, lat)
    pixel = estimate_pixel(x, y, label, granule, longest)
    columns, rows = plane.cells(pixel)
    if max(columns, rows) > _MOST_CELLS:
        for half in _halves(box, columns > rows):
            yield from _block_corners(records, half, min(halo, 2 * pixel.reach), longest)
        return

    cell = np.empty(len(lon), np.int64)
    _find_cells(lon, lat, box, columns, rows, cell)
    corners = draw(plane.lattice(columns, rows), pixel, x, y, label, cell)
    corners[:, 1] *= round((box.east - box.west) / (columns * FINE * UNIT))
    corners[:, 2] *= round((box.north - box.south) / (rows * FINE * UNIT))
    corners[:, 1:3] += round((box.west + 180) / UNIT), round((box.south + 90) / UNIT)
    yield corners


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
        apart = abs(floats[row, _LON] - middle)
        is_abreast = _is_between(box.south, floats[row, _LAT], box.north)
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
