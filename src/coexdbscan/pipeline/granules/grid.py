"""Fit arrays of different shapes onto one grid of observations, and cut it into blocks."""

import math
from collections.abc import Iterator, Sequence
from itertools import permutations, product

import numpy as np
from numpy.typing import NDArray

from coexdbscan.pipeline.granules.formats.source import Array
from coexdbscan.pipeline.job_input import LEVEL, Subscript, Variable

Block = tuple[range, ...]  # the positions that it spans on each axis of the grid
Pick = int | range | str  # what is taken from one stored axis; the string is LEVEL


class View:
    """An array after its subscripts. Once on a grid, `axes` has the grid axis of each of its own.

    An axis of length 1 needs no place on the grid, and may have None.
    """

    def __init__(self, array: Array, spec: Variable) -> None:
        self.array, self.spec = array, spec
        self.picks = _picks(array, spec.subscripts)
        self.axes: tuple[int | None, ...] = ()
        if spec.dims and len(spec.dims) != len(array.shape):
            raise ValueError(f"{array.path} has {len(array.shape)} axes, not {len(spec.dims)} dims")

    @property
    def stored_dims(self) -> tuple[str | None, ...]:
        return self.spec.dims or self.array.dims

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(pick) for pick in self.picks if isinstance(pick, range))

    @property
    def dims(self) -> tuple[str | None, ...]:
        pairs = zip(self.stored_dims, self.picks, strict=True)
        return tuple(dim for dim, pick in pairs if isinstance(pick, range))

    @property
    def levels(self) -> int | None:
        return self.array.shape[self.picks.index(LEVEL)] if LEVEL in self.picks else None

    def __str__(self) -> str:
        return f"{self.spec.path or self.array.path} {shape_text(self.dims, self.shape)}"

    def read(self, block: Block, levels: slice = slice(None)) -> NDArray:
        """Stored values that broadcast to the block, with the `levels`, if any, on a last axis."""
        key: list[int | slice] = []
        places = []
        axes = iter(self.axes)
        for pick in self.picks:
            if isinstance(pick, str):
                key.append(levels)
                places.append(len(block))
            elif isinstance(pick, int):
                key.append(pick)
            elif (axis := next(axes)) is None or len(pick) == 1:
                key.append(pick[0])
            else:
                part = pick[block[axis].start : block[axis].stop]
                key.append(slice(part.start, part.stop, part.step))
                places.append(axis)
        values = self.array.read(tuple(key))
        shape = [1] * (len(block) + (LEVEL in self.picks))
        for place, length in zip(places, values.shape, strict=True):
            shape[place] = length
        return values.transpose(sorted(range(len(places)), key=places.__getitem__)).reshape(shape)


def shape_text(dims: Sequence[str | None], shape: Sequence[int]) -> str:
    sizes = (f"{dim}={n}" if dim else str(n) for dim, n in zip(dims, shape, strict=True))
    return f"({', '.join(sizes)})"


def _picks(array: Array, subscripts: Sequence[Subscript]) -> list[Pick]:
    items = list(subscripts) if "..." in subscripts else [*subscripts, "..."]
    spare = len(array.shape) - len(items) + 1
    if spare < 0:
        raise ValueError(f"{array.path} {shape_text(array.dims, array.shape)}: too many subscripts")
    position = items.index("...")
    items[position : position + 1] = [slice(None)] * spare
    try:
        return [
            item if isinstance(item, str) else range(length)[item]
            for item, length in zip(items, array.shape, strict=True)
        ]
    except IndexError:
        raise ValueError(
            f"{array.path} {shape_text(array.dims, array.shape)}: a subscript is out of range. "
            "They count from 0"
        ) from None


class Grid:
    """The axes of a granule's observations: those of the array with the most, lon's on a tie."""

    def __init__(self, lon: View, lat: View, times: Sequence[View], others: Sequence[View]) -> None:
        coordinates, self.views = [lon, lat, *times], [lon, lat, *times, *others]
        self.shape = lon.shape
        # Finding the names of dimensions is slow in HDF5, and most jobs do not need them.
        if (
            all(view.shape == lon.shape for view in self.views)
            and len(set(lon.shape)) == len(lon.shape)
            and (others or len(lon.shape) > 1)
        ):
            for view in self.views:
                view.axes = tuple(range(len(lon.shape)))
            return
        for view in coordinates:
            _inherit_subscripts(view, others)
        # With only 1-D coordinates to go by, each new dimension spans an axis of its own.
        if not others and len(lon.shape) == 1:
            self._span([*times, lat, lon])
        else:
            widest = max(self.views, key=lambda view: len(view.shape))
            self.shape = widest.shape
            for view in self.views:
                view.axes = _place(view, widest)
        self._check_located(coordinates, others)

    def _span(self, views: Sequence[View]) -> None:
        axes: dict[tuple[str | None, int], int] = {}
        for view in views:
            pairs = zip(view.dims, view.shape, strict=True)
            view.axes = tuple(axes.setdefault(pair, len(axes)) for pair in pairs)
        self.shape = tuple(length for _, length in axes)
        lat, lon = views[-2:]
        if lon.axes == lat.axes and sum(length > 1 for length in self.shape) > 1:
            raise ValueError(f"{views[0]} does not fit {lon}")

    def _check_located(self, coordinates: Sequence[View], others: Sequence[View]) -> None:
        """A profile left whole would put all of its levels at one place, as many observations."""
        located = {
            axis
            for view in coordinates
            for axis, n in zip(view.axes, view.shape, strict=True)
            if n != 1
        }
        for view in others:
            loose = [
                axis not in located and n > 1 for axis, n in zip(view.axes, view.shape, strict=True)
            ]
            if any(loose):
                example = ", ".join("0" if is_loose else ":" for is_loose in loose)
                raise ValueError(
                    f"{view} has an axis that neither {coordinates[0]} nor the time has. Choose "
                    f"from it with a number or `level`, as in [{example}], or set input.time"
                )

    @property
    def dims(self) -> tuple[str | None, ...]:
        names: dict[int | None, str] = {}
        for view in reversed(self.views):
            names |= {axis: dim for axis, dim in zip(view.axes, view.dims, strict=True) if dim}
        return tuple(names.get(axis) for axis in range(len(self.shape)))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def blocks(self, limit: int) -> Iterator[tuple[int, Block]]:
        """Runs of at most `limit` observations in C order, each with the index of its first."""
        whole = tuple(map(range, self.shape))
        if self.size <= limit:
            yield 0, whole
            return
        axis = next(a for a in range(len(whole)) if math.prod(self.shape[a + 1 :]) <= limit)
        row = math.prod(self.shape[axis + 1 :])
        start = 0
        for outer in product(*whole[:axis]):
            for first in range(0, self.shape[axis], limit // row):
                rows = whole[axis][first : first + limit // row]
                yield start, (*(range(i, i + 1) for i in outer), rows, *whole[axis + 1 :])
                start += len(rows) * row


def _inherit_subscripts(coordinate: View, others: Sequence[View]) -> None:
    """Take from a coordinate what all variables take from the same dimension, as in `sst[3]`."""
    if coordinate.spec.subscripts:
        return
    for axis, named in enumerate(zip(coordinate.stored_dims, coordinate.array.shape, strict=True)):
        picks = {
            pick
            for view in others
            for dim, n, pick in zip(view.stored_dims, view.array.shape, view.picks, strict=True)
            if dim and (dim, n) == named
        }
        if len(picks) == 1:
            coordinate.picks[axis] = picks.pop()


def _place(view: View, widest: View) -> tuple[int | None, ...]:
    """The grid axis of each axis of `view`: by name, then by length."""
    dims, shape = widest.dims, widest.shape
    if (view.dims, view.shape) == (dims, shape):
        return tuple(range(len(shape)))
    axes = [dims.index(dim) if dim and dims.count(dim) == 1 else None for dim in view.dims]
    unplaced = [i for i, axis in enumerate(axes) if axis is None and view.shape[i] != 1]
    fits = [
        choice
        for choice in permutations(sorted(set(range(len(shape))) - set(axes)), len(unplaced))  # type: ignore[type-var]
        if all(shape[axis] == view.shape[i] for i, axis in zip(unplaced, choice, strict=True))
    ]
    fits = [choice for choice in fits if list(choice) == sorted(choice)] or fits
    named_fit = all(a is None or n in (1, shape[a]) for a, n in zip(axes, view.shape, strict=True))
    if not fits or not named_fit:
        raise ValueError(f"{view} does not fit {widest}. Use subscripts to give them one grid")
    if len(fits) > 1:
        raise ValueError(
            f"{view} fits {widest} in more than one way. Name the axes of both, "
            f"as in {{path: {view.array.path}, dims: [...]}}"
        )
    for i, axis in zip(unplaced, fits[0], strict=True):
        axes[i] = axis
    return tuple(axes)


def mark_level_axis(heights: View, profiles: Sequence[View]) -> None:
    """Find the level axis of the heights, if the job left it unmarked, and check its length."""
    profile = profiles[0]
    if heights.levels is None:
        axes = [a for a, pick in enumerate(heights.picks) if pick == range(profile.levels or 0)]
        if len(axes) > 1:
            level_axis = profile.picks.index(LEVEL)
            name = profile.stored_dims[level_axis]
            axes = [axis for axis in axes if name and heights.stored_dims[axis] == name]
        if len(axes) != 1:
            raise ValueError(
                f"cannot tell which axis of {heights} has the {profile.levels} levels of "
                f"{profile.spec.path}. Mark it, as in {heights.array.path}[:, level]"
            )
        heights.picks[axes[0]] = LEVEL
    for profile in profiles:
        if profile.levels != heights.levels:
            raise ValueError(
                f"{profile.spec.path} has {profile.levels} levels, "
                f"but {heights.array.path} has {heights.levels}"
            )


def flatten(values: NDArray, block: Block) -> NDArray:
    """One value for each observation of the block, in C order."""
    shape = tuple(map(len, block))
    return (values if values.shape == shape else np.broadcast_to(values, shape)).reshape(-1)
