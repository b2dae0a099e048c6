"""Finding the ground that a window's clusters cover, a tile at a time.

Each tile is halved into `blocks`, whose observations are sorted into `sheets`. Each sheet has an
estimate of its `pixels`, and is drawn on a `raster`. A cluster's ground is the union of what it has
on all sheets. If the user gives the size of a pixel, it is a union of `squares` instead.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import numpy as np

from coexdbscan.analysis.outlines import blocks
from coexdbscan.analysis.outlines.corners import united
from coexdbscan.analysis.outlines.records import LABEL, LAT, LON, without_repeats
from coexdbscan.analysis.outlines.squares import squares
from coexdbscan.core.sphere import KM_PER_DEGREE
from coexdbscan.execution.stages import Stages, each, once
from coexdbscan.partitioning.cells import cover
from coexdbscan.partitioning.halos import owners
from coexdbscan.pipeline.windows.spill import load_cells
from coexdbscan.pipeline.windows.window import Window

T = TypeVar("T")
_LONGEST_PIXEL = 10.0  # degrees


def trace(window: Window, eps_km: float | None, pixel_km: float | None) -> Stages[blocks.Ground]:
    """Return the ground of a window whose spills hold `records`."""
    parts = yield from trace_tiles(window, eps_km, pixel_km, _itself)
    return parts[0] if len(parts) == 1 else _united(parts)


def trace_tiles(
    window: Window, eps_km: float | None, pixel_km: float | None, keep: Callable[[blocks.Ground], T]
) -> Stages[list[T]]:
    """Return what `keep` makes, on the workers, of the ground in each tile of a window."""
    if not window.size:
        return []
    # No pixel is taken to be longer than the halo. With no eps, go by an even spread on the globe.
    spacing = math.degrees(math.sqrt(4 * math.pi / window.size))
    halo = min(1.5 * (eps_km / KM_PER_DEGREE if eps_km else 3 * spacing), _LONGEST_PIXEL)
    tiles = yield from once("plan", partial(blocks.plan, window, halo))
    calls = [partial(_trace_tile, window, tile, halo, pixel_km, keep) for tile in tiles]
    return (yield from each("outline", calls, [tile.load for tile in tiles]))


def _itself(ground: blocks.Ground) -> blocks.Ground:
    return ground


def _trace_tile(
    window: Window,
    tile: blocks.Tile,
    halo: float,
    pixel_km: float | None,
    keep: Callable[[blocks.Ground], T],
) -> T:
    columns = load_cells(window.spills, cover(tile.box, halo), tile.load, len(window.names))
    if pixel_km:
        label, lon, lat = columns[LABEL], columns[LON].view(float), columns[LAT].view(float)
        rows = (label >= 0) & (owners(np.array([tile.box]), lon, lat) == 0)
        parts = [blocks.Ground(squares(lon[rows], lat[rows], label[rows], pixel_km))]
    else:
        layers = without_repeats(np.ascontiguousarray(columns.T))
        parts = [part for each in layers for part in blocks.grounds(each, tile.box, halo, halo)]
    return keep(_united(parts))


def _united(parts: Sequence[blocks.Ground]) -> blocks.Ground:
    drawn, guessed = sum(part.drawn for part in parts), sum(part.guessed for part in parts)
    return blocks.Ground(united([part.corners for part in parts]), drawn, guessed)
