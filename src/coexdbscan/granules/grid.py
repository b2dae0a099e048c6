"""Fit arrays of different shapes onto one grid of observations, and cut it into blocks."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import permutations, product

from coexdbscan.granules.formats.granule_file import GranuleFile, text
from coexdbscan.granules.misfits import MendableError, MisfitError
from coexdbscan.granules.view import Block, View, middle
from coexdbscan.job.hints import as_lines, as_yaml

_MADE_UP = re.compile(r"(?i)(phony_|fake|)dim_?\d+")


class Grid:
    """The axes of a granule's observations: those of the array with the most, lon's on a tie."""

    def __init__(
        self, file: GranuleFile, lon: View, lat: View, times: Sequence[View], others: Sequence[View]
    ) -> None:
        coordinates, self.views = [lon, lat, *times], [lon, lat, *times, *others]
        self.shape = lon.shape
        is_one_shape = (
            all(view.shape == lon.shape for view in self.views)
            and len(set(lon.shape)) == len(lon.shape)
            and bool(others or len(lon.shape) > 1)
        )
        if is_one_shape:
            keys, in_order = lon.axis_keys(file), tuple(range(len(lon.shape)))
            for view in self.views:
                view.axes = in_order if view.axis_keys(file) == keys else _place(view, lon)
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
        self._check_not_stretched(lon, lat, others)

    def _span(self, views: Sequence[View]) -> None:
        axes: dict[tuple[str | None, int], int] = {}
        for view in views:
            pairs = zip(view.dims, view.shape, strict=True)
            view.axes = tuple(axes.setdefault(pair, len(axes)) for pair in pairs)
        self.shape = tuple(length for _, length in axes)
        lat, lon = views[-2:]
        if lon.axes == lat.axes and sum(length > 1 for length in self.shape) > 1:
            raise MisfitError(f"{views[0]} does not fit {lon}")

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
                raise MisfitError(
                    f"{view} has an axis that neither {coordinates[0]} nor the time has. Choose "
                    f"from it with a number or `level`, as in [{example}], or set input.time"
                )

    def _check_not_stretched(self, lon: View, lat: View, others: Sequence[View]) -> None:
        """A value (n, 1) beside its start, middle and end (n, 3) is one observation, not three."""
        spanned = {axis for view in others for axis in view.axes}
        for view in others:
            if not len(view.shape) == len(lon.shape) == len(lat.shape) > 1:
                continue
            for i, axis in enumerate(lon.axes):
                if view.axes[i] is None and axis not in spanned and lon.shape[i] > 1:
                    fix = {"lon": middle(lon, i), "lat": middle(lat, i)}
                    raise MendableError(
                        f"{view} has one value for every {lon.shape[i]} positions of {lon}, and "
                        f"would be repeated. Choose one, as in {as_lines(fix)}, and likewise "
                        "for the time",
                        fix,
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


def _differ(dim: str | None, other: str | None) -> bool:
    """Whether two axes have different names, neither of which a library made up."""
    return dim != other and all(name and not _MADE_UP.fullmatch(name) for name in (dim, other))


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


def _listed_dims(view: View) -> list[str]:
    """The names that some HDF5 products, such as GPM's, keep in an attribute. Empty if none."""
    names = re.findall(r"[^\s,]+", text(view.array.attrs.get("DimensionNames")))
    if len(names) != len(view.picks):
        return []
    return [name for name, pick in zip(names, view.picks, strict=True) if isinstance(pick, range)]


def _place(view: View, widest: View) -> tuple[int | None, ...]:
    """The grid axis of each axis of `view`: by name, then by length where one has no name."""
    dims, shape = widest.dims, widest.shape
    if (view.dims, view.shape) == (dims, shape):
        return tuple(range(len(shape)))
    axes = [dims.index(dim) if dim and dims.count(dim) == 1 else None for dim in view.dims]
    unplaced = [i for i, axis in enumerate(axes) if axis is None and view.shape[i] != 1]
    free = [axis for axis in range(len(shape)) if axis not in axes]
    by_length = [
        choice
        for choice in permutations(free, len(unplaced))
        if all(shape[axis] == view.shape[i] for i, axis in zip(unplaced, choice, strict=True))
    ]
    fits = [
        choice
        for choice in by_length
        if not any(_differ(view.dims[i], dims[a]) for i, a in zip(unplaced, choice, strict=True))
    ]
    if by_length and not fits:
        renamed = {view.dims[i]: dims[a] for i, a in zip(unplaced, by_length[0], strict=True)}
        names = [renamed.get(dim) or dim or "other" for dim in view.stored_dims]
        raise MisfitError(
            f"{view} and {widest} have different axes of equal length. Check the subscripts. If "
            "the axes are the same, give them the same `dims`"
            + (
                f", as in `{as_yaml(view.spec.long_form(view.array.path, dims=names))}`"
                if len(set(names)) == len(names)
                else ""
            )
        )
    fits = [choice for choice in fits if list(choice) == sorted(choice)] or fits
    named_fit = all(a is None or n in (1, shape[a]) for a, n in zip(axes, view.shape, strict=True))
    if not fits or not named_fit:
        raise MisfitError(f"{view} does not fit {widest}. Use subscripts to give them one grid")
    if len(fits) > 1:
        own, others = _listed_dims(view), _listed_dims(widest)
        names = [own[i] for i in unplaced] if own and others else []
        fits = [choice for choice in fits if names and [others[a] for a in choice] == names] or fits
    if len(fits) > 1:
        raise MisfitError(
            f"{view} fits {widest} in more than one way. Name the axes of both, "
            f"as in {{path: {view.array.path}, dims: [...]}}"
        )
    for i, axis in zip(unplaced, fits[0], strict=True):
        axes[i] = axis
    return tuple(axes)
