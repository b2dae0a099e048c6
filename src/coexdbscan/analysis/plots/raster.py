"""A scatter plot whose memory does not depend on the number of points."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from numpy.typing import NDArray

from coexdbscan.analysis.plots.colours import ASIDE, PALETTE

_INK = 0.6  # the marks' total area, as a share of the area that the points spread over
_BLOCK = 32


class Raster:
    """Pixels that cover the present limits of some axes.

    Each point gets a seeded random height, and a pixel shows the highest mark on it. So clusters
    that overlap show in proportion, in whatever order their points come.
    """

    def __init__(self, ax: Axes, pixels: int, aspect: float, wide: bool = False) -> None:
        """`aspect` is width over height on the page.

        A point's code is a row of the palette or, if `wide`, any uint32 but the largest.
        """
        self._wide = wide
        self._mark = np.dtype("uint64" if wide else "uint32")
        self._code = np.dtype("uint32" if wide else "uint8")
        self._ax, self._extent = ax, (*ax.get_xlim(), *ax.get_ylim())
        self._columns = math.ceil(math.sqrt(pixels * aspect))
        self._rows = math.ceil(pixels / self._columns)
        self._top = np.zeros(self._rows * self._columns, self._mark)  # height, then code + 1
        self._random, self._count = np.random.default_rng(0), 0

    def add(self, x: NDArray, y: NDArray, codes: NDArray) -> None:
        """Points that are outside the limits, or not finite, are left out."""
        left, right, bottom, top = self._extent
        column = (x - left) * (self._columns / (right - left))
        row = (y - bottom) * (self._rows / (top - bottom))
        inside = (column >= 0) & (column <= self._columns) & (row >= 0) & (row <= self._rows)
        if not inside.all():
            column, row, codes = column[inside], row[inside], codes[inside]
        marks = self._random.integers(2**32, size=len(codes), dtype=self._mark)
        marks <<= 8 * self._code.itemsize
        if not self._wide:
            marks *= codes != ASIDE  # these lie under all others
        marks |= codes + 1
        self._stamp(row.astype(np.int32), column.astype(np.int32), marks)
        self._count += len(marks)

    def _stamp(self, row: NDArray, column: NDArray, marks: NDArray) -> None:
        pixel = row.clip(0, self._rows - 1) * self._columns + column.clip(0, self._columns - 1)
        np.maximum.at(self._top, pixel, marks)

    def positions(self, row: NDArray, column: NDArray) -> tuple[NDArray, NDArray]:
        """The centres of pixels, in the axes' coordinates."""
        left, right, bottom, top = self._extent
        x = left + (column + 0.5) * (right - left) / self._columns
        return x, bottom + (row + 0.5) * (top - bottom) / self._rows

    def codes(self) -> np.ma.MaskedArray:
        """Widen the points to discs, as far as their density allows, and give each pixel's code."""
        taken = np.flatnonzero(self._top)
        marks, (row, column) = self._top[taken], np.divmod(taken.astype(np.int32), self._columns)
        blocks = np.count_nonzero(np.bincount(row // _BLOCK * self._columns + column // _BLOCK))
        radius = math.sqrt(_INK * blocks * _BLOCK**2 / (math.pi * max(self._count, 1)))
        radius = min(radius + 1, math.sqrt(len(self._top)) / 170)
        reach = int(radius)
        for up, across in np.argwhere(np.ones((2 * reach + 1,) * 2)) - reach:
            if 0 < math.hypot(up, across) <= radius:
                self._stamp(row + int(up), column + int(across), marks)
        top = self._top.astype(self._code).reshape(self._rows, self._columns)
        return np.ma.masked_array(top - 1, top == 0)

    def show(self) -> AxesImage:
        """Draw the codes in the colours of the palette."""
        palette = np.rint(255 * np.vstack([PALETTE, (1, 1, 1, 0)])).astype(np.uint8)
        return self.draw(palette[self.codes().filled(len(PALETTE))])

    def draw(self, image: NDArray) -> AxesImage:
        return self._ax.imshow(
            image, origin="lower", extent=self._extent, aspect=self._ax.get_aspect(), zorder=2
        )
