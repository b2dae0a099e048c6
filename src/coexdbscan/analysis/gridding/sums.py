"""Summing up one chunk by cell, and adding such sums together."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.analysis.columns import Columns
from coexdbscan.analysis.gridding.cells import Cells
from coexdbscan.store.chunk import Chunk

COUNT, MEAN, SQUARES = range(3)  # the squares are of differences from the mean


class Sums(NamedTuple):
    """Some observations of one window, in the m cells that hold any."""

    cells: NDArray[np.int64]
    observations: NDArray[np.int32]
    moments: NDArray[np.float64]  # (expressions, 3, m), of the finite values


def sum_chunk(chunk: Chunk, cells: Cells, expressions: Sequence[str]) -> tuple[Sums, Sums]:
    """The sums of all its observations, and of those in clusters."""
    rows, cell = cells.locate(chunk.read("lon"), chunk.read("lat"))
    if cells.size <= 4 * len(cell):  # then counting is quicker than sorting
        is_used = np.bincount(cell, minlength=cells.size) > 0
        used, slot = np.flatnonzero(is_used), (np.cumsum(is_used) - 1).take(cell)
    else:
        used, slot = np.unique(cell, return_inverse=True)
    subsets: list[slice | NDArray] = [slice(None), np.flatnonzero(chunk.read("label")[rows] >= 0)]
    moments = np.empty((2, len(expressions), 3, len(used)))
    columns = Columns(chunk, rows)
    for number, values in enumerate(map(columns.values, expressions)):
        for out, subset in zip(moments, subsets, strict=True):
            out[number] = _moments(slot[subset], values[subset], len(used))

    def sums(number: int) -> Sums:
        counts = np.bincount(slot[subsets[number]], minlength=len(used)).astype(np.int32)
        held = counts > 0
        return Sums(used[held], counts[held], moments[number][..., held])

    return sums(0), sums(1)


def _moments(slot: NDArray, values: NDArray, size: int) -> NDArray[np.float64]:
    known = np.isfinite(values)
    if not known.all():
        slot, values = slot[known], values[known]
    count = np.bincount(slot, minlength=size)
    mean = np.bincount(slot, values, size) / np.maximum(count, 1)
    return np.array([count, mean, np.bincount(slot, (values - mean.take(slot)) ** 2, size)])


class Totals:
    """Sums over windows, by period and cell. A window's chunks must be added one after another."""

    def __init__(self, periods: int, cells: int, expressions: int) -> None:
        self.windows = np.zeros((periods, cells), np.int32)
        self.observations = np.zeros((periods, cells), np.int64)
        self.moments = np.zeros((periods, expressions, 3, cells))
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
