"""The cells of a regular grid in longitude and latitude."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from coexdbscan.analysis.options import box, parsed
from coexdbscan.errors import JobError
from coexdbscan.job.input import Box
from coexdbscan.job.schema import explain

Area = str | Sequence[float] | Mapping[str, float]
_FINEST = 1e-6  # degrees


class Axis(NamedTuple):
    """Cells hold their lower edge. The last holds both, and is cut short at `high`."""

    low: float
    high: float
    step: float

    @property
    def size(self) -> int:
        return max(math.ceil((self.high - self.low) / self.step - 1e-6), 1)

    def edges(self) -> NDArray[np.float64]:
        """Rounded, so that with steps of 0.1 an observation at 0.3 lies on an edge."""
        inner = np.round(self.low + self.step * np.arange(1, self.size), 10)
        return np.concatenate([[self.low], inner, [self.high]])

    def holds(self, values: NDArray) -> NDArray[np.bool_]:
        return (values >= self.low) & (values <= self.high)

    def cell_of(self, values: NDArray) -> NDArray[np.int64]:
        """Guess the nearest edge by arithmetic, and let that edge itself decide."""
        edge = ((values - self.low) / self.step + 0.5).astype(np.int64).clip(0, self.size - 1)
        return edge - (values < self.edges().take(edge))


class Cells(NamedTuple):
    """Numbered row by row from the south-west. Longitudes rise, past 180 if they must."""

    lat: Axis
    lon: Axis

    @property
    def size(self) -> int:
        return self.lat.size * self.lon.size

    def locate(self, lon: NDArray, lat: NDArray) -> tuple[NDArray | slice, NDArray[np.int64]]:
        """The rows that lie in the grid, and their cells. `lon` is in [-180, 180)."""
        if self.lon.low != -180:
            turns = np.ceil((self.lon.low - lon) / 360)
            lon = np.where(turns, np.round(lon + 360 * turns, 10), lon)  # as the edges are
        inside = self.lon.holds(lon) & self.lat.holds(lat)
        rows = slice(None) if inside.all() else np.flatnonzero(inside)
        return rows, self.lat.cell_of(lat[rows]) * self.lon.size + self.lon.cell_of(lon[rows])


def cells_of(degrees: float, region: Area | None) -> Cells:
    if not isinstance(degrees, Real) or not _FINEST <= float(degrees) <= 360:
        raise JobError(f"a cell must be {_FINEST:g} to 360 degrees wide, not {degrees!r}")
    edges = parsed("region", {} if region is None else region, box)
    if not isinstance(edges, Mapping):
        if np.shape(edges) != (4,):
            raise JobError(f"region must be (west, east, south, north), not {region!r}")
        edges = dict(zip(["west", "east", "south", "north"], map(float, edges), strict=True))
    try:
        area = Box.model_validate(edges)
    except ValidationError as error:
        raise JobError(f"region: {explain(error)}") from None
    east = area.east + 360 * max((area.west - area.east) // 360 + 1, 0)
    lon = Axis(area.west, min(east, area.west + 360), float(degrees))
    return Cells(Axis(area.south, area.north, float(degrees)), lon)
