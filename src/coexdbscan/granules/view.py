"""One array after its subscripts, read a block at a time."""

from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

from coexdbscan.granules.formats.granule_file import Array, GranuleFile
from coexdbscan.granules.misfits import MisfitError
from coexdbscan.job.input import LEVEL, Subscript, Variable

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
            raise MisfitError(
                f"{array.path} has {len(array.shape)} axes, not {len(spec.dims)} dims"
            )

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

    def axis_keys(self, file: GranuleFile) -> list[Hashable]:
        """Stands in for `dims`, which may be slow: views with equal keys have equal `dims`."""
        pairs = zip(self.spec.dims or file.axis_keys(self.array), self.picks, strict=True)
        return [key for key, pick in pairs if isinstance(pick, range)]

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
            else:
                axis = next(axes)
                if axis is None or len(pick) == 1:
                    key.append(pick[0])
                    continue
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
        raise MisfitError(
            f"{array.path} {shape_text(array.dims, array.shape)}: too many subscripts"
        )
    position = items.index("...")
    items[position : position + 1] = [slice(None)] * spare
    try:
        return [
            item if isinstance(item, str) else range(length)[item]
            for item, length in zip(items, array.shape, strict=True)
        ]
    except IndexError:
        raise MisfitError(
            f"{array.path} {shape_text(array.dims, array.shape)}: a subscript is out of range. "
            "They count from 0"
        ) from None


def middle(view: View, axis: int) -> object:
    """The variable that keeps only the middle of one of the view's axes."""
    picks = list(view.picks)
    stored_axis = [a for a, pick in enumerate(picks) if isinstance(pick, range)][axis]
    picks[stored_axis] = np.asarray(picks[stored_axis])[view.shape[axis] // 2]
    items = (
        (":" if pick == range(n) else f"{pick.start}:{pick.stop}:{pick.step}")
        if isinstance(pick, range)
        else str(pick)
        for pick, n in zip(picks, view.array.shape, strict=True)
    )
    keys = view.spec.long_form("", path=f"{view.array.path}[{', '.join(items)}]")
    return keys if len(keys) > 1 else keys["path"]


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
            raise MisfitError(
                f"cannot tell which axis of {heights} has the {profile.levels} levels of "
                f"{profile.spec.path}. Mark it, as in {heights.array.path}[:, level]"
            )
        heights.picks[axes[0]] = LEVEL
    for profile in profiles:
        if profile.levels != heights.levels:
            raise MisfitError(
                f"{profile.spec.path} has {profile.levels} levels, "
                f"but {heights.array.path} has {heights.levels}"
            )


def flatten(values: NDArray, block: Block) -> NDArray:
    """One value for each observation of the block, in C order."""
    shape = tuple(map(len, block))
    return (values if values.shape == shape else np.broadcast_to(values, shape)).reshape(-1)
