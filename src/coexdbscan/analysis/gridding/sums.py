"""Summing up one chunk by cell, and adding such sums together."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.analysis.columns import Columns
from coexdbscan.analysis.gridding.cells import Cells
from coexdbscan.core.circular import Directions, sines_and_cosines
from coexdbscan.store.chunk import Chunk

COUNT, MEAN, SQUARES = range(3)  # the squares are of differences from the mean
SINES, COSINES, LOW, HIGH = range(4)
_NO_ANGLES = np.array([[0], [0], [np.inf], [-np.inf]])


class Composite(NamedTuple):
    """An expression to map, and a full turn in its units if it is a direction."""

    text: str
    turn: float | None


class Sums(NamedTuple):
    """Some observations of one window, in the m cells that hold any."""

    cells: NDArray[np.int64]
    observations: NDArray[np.int32]
    moments: NDArray[np.float64]  # (composites, 3, m), of the finite values
    angles: dict[int, NDArray[np.float64]]  # (4, m), by the number of each direction's composite


def sum_chunk(chunk: Chunk, cells: Cells, composites: Sequence[Composite]) -> tuple[Sums, Sums]:
    """The sums of all its observations, and of those in clusters."""
    rows, cell = cells.locate(chunk.read("lon"), chunk.read("lat"))
    if cells.size <= 4 * len(cell):  # then counting is quicker than sorting
        is_used = np.bincount(cell, minlength=cells.size) > 0
        used, slot = np.flatnonzero(is_used), (np.cumsum(is_used) - 1).take(cell)
    else:
        used, slot = np.unique(cell, return_inverse=True)
    subsets: list[slice | NDArray] = [slice(None), np.flatnonzero(chunk.read("label")[rows] >= 0)]
    moments = np.empty((2, len(composites), 3, len(used)))
    angles: list[dict[int, NDArray]] = [{}, {}]
    columns = Columns(chunk, rows)
    for number, (text, turn) in enumerate(composites):
        for side, subset in enumerate(subsets):
            slots, values = _known(slot[subset], columns.values(text)[subset])
            moments[side, number] = _moments(slots, values, len(used))
            if turn:
                angles[side][number] = _angles(slots, values, len(used), turn)

    def sums(number: int) -> Sums:
        counts = np.bincount(slot[subsets[number]], minlength=len(used)).astype(np.int32)
        held = counts > 0
        held_angles = {key: each[:, held] for key, each in angles[number].items()}
        return Sums(used[held], counts[held], moments[number][..., held], held_angles)

    return sums(0), sums(1)


def _known(slot: NDArray, values: NDArray) -> tuple[NDArray, NDArray]:
    known = np.isfinite(values)
    return (slot, values) if known.all() else (slot[known], values[known])


def _angles(slot: NDArray, values: NDArray, size: int, turn: float) -> NDArray[np.float64]:
    """Return the sums of the sines and of the cosines in each slot, and the extremes."""
    angles = np.tile(_NO_ANGLES, size)
    for row, parts in zip((SINES, COSINES), sines_and_cosines(values, turn), strict=True):
        angles[row] = np.bincount(slot, parts, size)
    np.minimum.at(angles[LOW], slot, values)
    np.maximum.at(angles[HIGH], slot, values)
    return angles


def _moments(slot: NDArray, values: NDArray, size: int) -> NDArray[np.float64]:
    count = np.bincount(slot, minlength=size)
    mean = np.bincount(slot, values, size) / np.maximum(count, 1)
    return np.array([count, mean, np.bincount(slot, (values - mean.take(slot)) ** 2, size)])


class Totals:
    """Sums over windows, by period and cell. A window's chunks must be added one after another."""

    def __init__(self, periods: int, cells: int, composites: Sequence[Composite]) -> None:
        self._composites = composites
        self.windows = np.zeros((periods, cells), np.int32)
        self.observations = np.zeros((periods, cells), np.int64)
        self.moments = np.zeros((periods, len(composites), 3, cells))
        self._angles = {
            number: np.tile(_NO_ANGLES, (periods, 1, cells))
            for number, composite in enumerate(composites)
            if composite.turn
        }
        self._latest = np.zeros(cells, np.int32)  # the last window, from 1, that a cell counted
        self._window: int | None = None
        self._count = 0

    def add(self, period: int, window: int, sums: Sums) -> None:
        if window != self._window:
            self._window, self._count = window, self._count + 1
        cells = sums.cells
        self.windows[period, cells] += self._latest[cells] != self._count
        self._latest[cells] = self._count
        self.observations[period, cells] += sums.observations
        for total, new in zip(self.moments[period], sums.moments, strict=True):
            count, mean, squares = total[:, cells]
            share = new[COUNT] / np.maximum(count + new[COUNT], 1)
            shift = new[MEAN] - mean
            total[COUNT, cells] = count + new[COUNT]
            total[MEAN, cells] = mean + shift * share
            total[SQUARES, cells] = squares + new[SQUARES] + count * share * shift * shift
        for number, new in sums.angles.items():
            total = self._angles[number][period]
            for row, combine in enumerate([np.add, np.add, np.minimum, np.maximum]):
                total[row, cells] = combine(total[row, cells], new[row])

    def finish(self, number: int) -> tuple[NDArray, NDArray, NDArray]:
        """Return a composite's count, mean and deviation, in the memory that held its sums."""
        count, mean, squares = self.moments[:, number].swapaxes(0, 1)
        mean[count == 0] = np.nan
        std = np.sqrt(np.divide(squares, count, out=squares), out=squares)
        turn = self._composites[number].turn
        if turn:
            sines, cosines, low, high = self._angles.pop(number).swapaxes(0, 1)
            directions = Directions(sines / count, cosines / count, low, high, turn)
            mean[:], std[:] = directions.mean(mean), directions.std(std)
        return count, mean, std
