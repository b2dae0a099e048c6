"""Summing up the values in each cell of a lattice, in a few numbers however many they are."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from coexdbscan.core.circular import direction_of, sines_and_cosines, unwrapped
from coexdbscan.core.compile.jit import kernel
from coexdbscan.core.local.rings import Rings, cell_ids, rings_of
from coexdbscan.core.ordering import ascending, run_starts
from coexdbscan.core.sphere import unit_vectors

QUANTILE, MEAN, STD, GRADIENT = range(4)
SINES, COSINES, LOW, HIGH = range(4)  # the columns of `Cells.angles`
KEPT_VALUES = 16  # of each cell, for a quantile
_CELLS_IN_RADIUS = 4
_LARGEST_CELL_KM = 50.0  # a tile must read whole cells, so a larger one would widen its halo
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class Statistic(NamedTuple):
    """What to find within `km` of each point."""

    kind: int
    km: float
    share: float = 0.5  # for a quantile
    turn: float = 0.0  # a full turn if the values are directions, and otherwise 0

    @property
    def nodes(self) -> Rings:
        """It is found at the centres of these cells, and interpolated between them."""
        return rings_of(self.km / _CELLS_IN_RADIUS)

    @property
    def cells(self) -> Rings:
        """The values are summed up in these."""
        return rings_of(min(self.km / _CELLS_IN_RADIUS, _LARGEST_CELL_KM))

    @property
    def width(self) -> int:
        """How many numbers of a point have moments: its value, after any unit vector."""
        return 4 if self.kind == GRADIENT else 1

    @property
    def moments(self) -> int:
        """How many numbers one set of means and comoments takes."""
        return self.width * (self.width + 3) // 2

    @property
    def unwraps(self) -> bool:
        """Whether each cell has a second set of moments, of its unwrapped directions."""
        return self.kind == GRADIENT and self.turn > 0

    def ends(self, counts: NDArray) -> NDArray[np.int64]:
        """Where the data of each cell with so many values starts, and where the last one's ends."""
        if self.kind == QUANTILE:
            return np.append(0, np.cumsum(np.minimum(counts, KEPT_VALUES)))
        return np.arange(len(counts) + 1) * (self.moments * (1 + self.unwraps))


class Cells(NamedTuple):
    """The cells that have values, in order of id.

    For a quantile, a cell's data is up to `KEPT_VALUES` of its values, evenly spaced in rank.
    Otherwise it is the means, and then the lower triangle of the comoments.

    For directions, `angles` has a row for each cell: the sums of the sines and of the cosines, and
    the extremes. For other values it has no columns.
    """

    ids: NDArray[np.int64]
    counts: NDArray[np.int64]
    data: NDArray[np.float64]
    angles: NDArray[np.float64]

    def take(self, statistic: Statistic, rows: NDArray) -> "Cells":
        old, new = statistic.ends(self.counts), statistic.ends(self.counts[rows])
        data = np.empty(new[-1])
        _copy_runs(self.data, old[rows], new, data)
        return Cells(self.ids[rows], self.counts[rows], data, self.angles[rows])


def joined(statistic: Statistic, parts: Sequence[Cells]) -> Cells:
    """All of some parts that share no cell."""
    no_rows = np.empty(0, np.int64)
    nothing = Cells(no_rows, no_rows, np.empty(0), _angles(statistic, np.empty(0), no_rows))
    cells = Cells(*map(np.concatenate, zip(nothing, *parts, strict=True)))
    return cells.take(statistic, ascending(cells.ids, statistic.cells.id_bits))


@kernel
def _copy_runs(source: NDArray, starts: NDArray, ends: NDArray, out: NDArray) -> None:
    for run in range(len(starts)):
        for k in range(ends[run + 1] - ends[run]):
            out[uint64(ends[run] + k)] = source[uint64(starts[run] + k)]


def summarise(
    statistic: Statistic, lon: NDArray, lat: NDArray, values: NDArray
) -> tuple[Cells, NDArray[np.int64]]:
    """The cells of the finite values, and the first row in each.

    A cell's numbers depend only on its own points and on their order.
    """
    rows = np.flatnonzero(np.isfinite(values))
    ids = cell_ids(statistic.cells, lon, lat)
    if statistic.kind == QUANTILE:
        rows = rows[np.argsort(values[rows])]
    rows = rows[ascending(ids[rows], statistic.cells.id_bits)]
    starts = run_starts(ids[rows])
    counts = np.diff(starts, append=len(rows))
    ends = statistic.ends(counts)
    values = values[rows]
    angles = _angles(statistic, values, starts)
    cells = Cells(ids[rows[starts]], counts, np.zeros(ends[-1]), angles)

    if statistic.kind == QUANTILE:
        _pick_values(values, starts, ends, cells)
    else:
        vectors = [unit_vectors(lon[rows], lat[rows])] if statistic.kind == GRADIENT else []
        _add_moments(np.column_stack([*vectors, values]), starts, ends, cells)
        if statistic.unwraps:
            centres = direction_of(angles[:, SINES], angles[:, COSINES], statistic.turn)
            values = unwrapped(values, np.repeat(centres, counts), statistic.turn)
            second_sets = ends + statistic.moments
            _add_moments(np.column_stack([*vectors, values]), starts, second_sets, cells)
    return cells, np.minimum.reduceat(rows, starts)


def _angles(statistic: Statistic, values: NDArray, starts: NDArray) -> NDArray[np.float64]:
    """Return `Cells.angles` for values that are in order of cell."""
    if not statistic.turn:
        return np.empty((len(starts), 0))
    sums = [np.add.reduceat(each, starts) for each in sines_and_cosines(values, statistic.turn)]
    extremes = [extreme.reduceat(values, starts) for extreme in (np.minimum, np.maximum)]
    return np.column_stack([*sums, *extremes])


@kernel
def _pick_values(ranked: NDArray, starts: NDArray, ends: NDArray, cells: Cells) -> None:
    """Each cell starts at another offset, so that together they have no bias, even in the tails."""
    for cell in range(len(starts)):
        count, kept = cells.counts[cell], ends[cell + 1] - ends[cell]
        mixed = uint64(cells.ids[cell]) * _GOLDEN
        offset = np.int64(((mixed ^ mixed >> uint64(32)) * _GOLDEN >> uint64(32)) % uint64(count))
        for k in range(kept):
            place = k if count == kept else (k * count + offset) // KEPT_VALUES
            cells.data[ends[cell] + k] = ranked[starts[cell] + place]


@kernel
def _add_moments(points: NDArray, starts: NDArray, ends: NDArray, cells: Cells) -> None:
    width = points.shape[1]
    for cell in range(len(starts)):
        own, out = points[starts[cell] :][: cells.counts[cell]], cells.data[ends[cell] :]
        for i in range(width):
            total = 0.0
            for row in range(len(own)):
                total += own[row, i] - own[0, i]
            out[i] = own[0, i] + total / len(own)
        place = width
        for i in range(width):
            for j in range(i + 1):
                for row in range(len(own)):
                    out[place] += (own[row, i] - out[i]) * (own[row, j] - out[j])
                place += 1
