"""Interpolate a series of gridded files, reading only the boxes that are needed."""

from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.circular import interpolated
from coexdbscan.granules import corrections
from coexdbscan.granules.cf.units import full_turn
from coexdbscan.granules.gridded.axes import Axis, Bracket
from coexdbscan.granules.gridded.field import Field, open_field
from coexdbscan.granules.gridded.series import Series

CACHE_BYTES = 24_000_000
PAGE = 1024, 2048  # the rows and columns that one read may span: a whole grid at 0.25°
_MARGIN = 32  # boxes end on multiples of this, so that the next granule may find its own there
_AT_ONCE = 2**17  # observations, which bounds the working memory
_MOST_GRIDS = 8
_MOST_BOXES = 64


class _Box(NamedTuple):
    step: int
    rows: range
    columns: range
    values: NDArray[np.float64]


class Sampler:
    """Keeps what it read last, so one serves a run of granules. It is for a single thread."""

    def __init__(self, series: Series) -> None:
        self.series = series
        self._turn = full_turn(series.units)
        self._boxes: deque[_Box] = deque()
        self._grids: dict[int, tuple[Axis, Axis]] = {}  # by file

    def __call__(
        self, lon: NDArray, lat: NDArray, time: NDArray[np.int64], stored: NDArray | None = None
    ) -> NDArray[np.float64]:
        """A value for each observation, or NaN. It does not depend on the other observations.

        Where the files for a time have been purged, the value that a result stored takes their
        place. The caller may have those values as `stored`. Otherwise they are looked up.
        """
        values = np.empty(len(lon))
        for start in range(0, len(lon), _AT_ONCE):
            rows = slice(start, start + _AT_ONCE)
            values[rows] = self._in_time(lon[rows] % 360, lat[rows], time[rows])
        if stored is not None or self.series.stored:
            lacking = np.flatnonzero(self.series.lacks_files(time))
            if stored is not None:
                earlier = stored[lacking]
            elif self.series.stored:
                earlier = self.series.stored.at(lon[lacking], lat[lacking], time[lacking])
            values[lacking] = np.where(np.isnan(earlier), values[lacking], earlier)
        return np.where(np.isnan(values), np.nan, values)  # digests are taken of their bits

    def _between(self, start: NDArray, end: NDArray, share: NDArray) -> NDArray[np.float64]:
        if self._turn:
            return interpolated(start, end, share, self._turn)
        return start + (end - start) * share

    def _in_time(self, lon: NDArray, lat: NDArray, time: NDArray) -> NDArray[np.float64]:
        when = self.series.bracket(time)
        self.series.steps.when.note_corrections(time, when)
        values = np.full(len(lon), np.nan)
        for step, rows in _groups(np.where(when.inside, when.lower, -1)):
            if step >= 0:
                values[rows] = self._in_space(step, lon[rows], lat[rows])
                rows = rows[when.upper[rows] != step]
                if len(rows):
                    later = self._in_space(step + 1, lon[rows], lat[rows])
                    values[rows] = self._between(values[rows], later, when.share[rows])
        return values

    def _in_space(self, step: int, lon: NDArray, lat: NDArray) -> NDArray[np.float64]:
        lat_axis, lon_axis = self._grid(step)
        y, x = lat_axis.bracket(lat), lon_axis.bracket(lon)
        values = self._interpolate(step, y, x)
        if lat_axis.allows_rounding or lon_axis.allows_rounding:
            # Release 0.2.0 made no such allowance, and so needed the nodes beside these too.
            rows = np.flatnonzero(((y.share == 0) | (x.share == 0)) & ~np.isnan(values))
            y, x = lat_axis.exact().bracket(lat[rows]), lon_axis.exact().bracket(lon[rows])
            if np.isnan(self._interpolate(step, y, x)).any():
                corrections.note("samples on the nodes of a grid")
        return values

    def _interpolate(self, step: int, y: Bracket, x: Bracket) -> NDArray[np.float64]:
        if self.series.spec.method == "nearest":
            y, x = y.nearest(), x.nearest()
        values, inside = np.full(len(y.inside), np.nan), y.inside & x.inside
        if not inside.any():
            return values
        if not inside.all():
            y, x = y.take(inside), x.take(inside)
        rows = np.concatenate([y.lower, y.lower, y.upper, y.upper])
        columns = np.concatenate([x.lower, x.upper, x.lower, x.upper])
        corners = self._cells(step, rows, columns).reshape(2, 2, -1)
        south, north = self._between(corners[:, 0], corners[:, 1], x.share)
        values[inside] = self._between(south, north, y.share)
        return values

    def _open(self, step: int) -> AbstractContextManager[Field]:
        series = self.series
        file = series.files[series.steps.file[step]]
        return open_field(series.name, series.spec, file, series.options)

    def _grid(self, step: int) -> tuple[Axis, Axis]:
        file = int(self.series.steps.file[step])
        if file not in self._grids:
            if len(self._grids) == _MOST_GRIDS:
                del self._grids[next(iter(self._grids))]
            with self._open(step) as field:
                self._grids[file] = field.axes()
        return self._grids[file]

    def _cells(self, step: int, rows: NDArray, columns: NDArray) -> NDArray[np.float64]:
        if np.ptp(rows) < PAGE[0] and np.ptp(columns) < PAGE[1]:
            return self._from_one_box(step, rows, columns)
        values = np.empty(len(rows))
        for _, part in _groups((rows // PAGE[0] << 32) + columns // PAGE[1]):
            values[part] = self._from_one_box(step, rows[part], columns[part])
        return values

    def _from_one_box(self, step: int, rows: NDArray, columns: NDArray) -> NDArray[np.float64]:
        box = self._box(
            step, int(rows.min()), int(rows.max()), int(columns.min()), int(columns.max())
        )
        return box.values[rows - box.rows.start, columns - box.columns.start]

    def _box(self, step: int, top: int, bottom: int, left: int, right: int) -> _Box:
        for box in self._boxes:
            has_rows = top in box.rows and bottom in box.rows
            if box.step == step and has_rows and left in box.columns and right in box.columns:
                return box
        rows, columns = _with_margin(top, bottom), _with_margin(left, right)
        with self._open(step) as field:
            values = field.read(int(self.series.steps.position[step]), rows, columns)
        box = _Box(step, rows, columns, values)
        self._boxes.appendleft(box)
        while (
            len(self._boxes) > _MOST_BOXES
            or sum(each.values.nbytes for each in self._boxes) > CACHE_BYTES
        ):
            self._boxes.pop()
        return box


def samplers_of(series: Mapping[str, Series]) -> dict[str, Sampler]:
    return {name: Sampler(each) for name, each in series.items()}


def awaiting(
    samplers: Mapping[str, Sampler], values: Mapping[str, NDArray], time: NDArray[np.int64]
) -> NDArray[np.bool_]:
    """Which observations lack one of these samples for want of a file that may yet arrive."""
    waits = np.zeros(len(time), np.bool_)
    for name, sampler in samplers.items():
        waits |= np.isnan(values[name]) & sampler.series.lacks_files(time)
    return waits


def _with_margin(first: int, last: int) -> range:
    return range(first // _MARGIN * _MARGIN, (last // _MARGIN + 1) * _MARGIN)


def _groups(keys: NDArray) -> Iterator[tuple[int, NDArray[np.intp]]]:
    """Each key, with the rows that have it."""
    order = np.argsort(keys, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
        yield int(keys[rows[0]]), rows
