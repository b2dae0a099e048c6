"""Choose the `window` of a first job, and tell when a window holds many steps of a field.

The window is one day, with two exceptions. A field that is repeated within a day gets a window for
each time step, since clusters would otherwise mix the steps. A sparse record, such as a catalogue
of earthquakes, gets none, since a day of it has too few observations to form a cluster.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.analysis.advice.stated_dates import HOUR, stated_dates
from coexdbscan.errors import GranuleError, JobError
from coexdbscan.granules.cf.times import decode_parts
from coexdbscan.granules.formats.opening import open_granule
from coexdbscan.granules.granule import Granule
from coexdbscan.granules.layout import Layout
from coexdbscan.granules.projected import ProjectedArray
from coexdbscan.granules.revisits import Revisits, find_revisits
from coexdbscan.granules.slab import Slab
from coexdbscan.job.quantities import DAY, NO_TIME, SECOND, duration_text

_MINUTE = 60 * SECOND
_USUAL_STEPS = [minutes * _MINUTE for minutes in (1, 5, 10, 15, 30, 60, 180, 360, 720)]
_FEWEST_IN_A_WINDOW = 50  # observations, on average, for clusters of 10 to be likely
_MOST_SPARSE_WINDOWS = 30


class WindowChoice(NamedTuple):
    """`length` is in nanoseconds, or None for no window. `note` explains any but a day."""

    length: int | None
    note: str = ""


def choose_window(layout: Layout, sample: Slab, granules: Sequence[Granule]) -> WindowChoice:
    """Return the window for a timed job, whose `layout` and `sample` are of the first granule."""
    step = _step_of_a_grid(layout, granules) or _step_of_rows(sample)
    if step and step < DAY:
        return WindowChoice(
            step, f"The window is {duration_text(step)}, so that each time step has its own."
        )
    days = len(np.unique(sample.time // DAY))
    if days > _MOST_SPARSE_WINDOWS and len(sample.time) < days * _FEWEST_IN_A_WINDOW:
        return WindowChoice(
            None,
            f"The job has no window, as its {len(sample.time):,} observations are spread over "
            f"{days:,} days. So all times are clustered together.",
        )
    return WindowChoice(DAY)


def _step_of_a_grid(layout: Layout, granules: Sequence[Granule]) -> int | None:
    """Return the time between a field's steps, or else the span that its one step states."""
    steps = _first_steps(layout, granules)
    if len(steps) > 1:
        return _rounded(int(np.diff(steps).min()))
    return _stated_step(layout, granules[0]) if len(steps) and _is_fixed_grid(layout) else None


def repeated_field(layout: Layout, granules: Sequence[Granule]) -> Revisits | None:
    """Return how many steps of a field a window holds, if that is several.

    This reads only times, so it serves for fields that are too large for a sample to repeat.
    `layout` is that of the first of the `granules`.
    """
    steps = _first_steps(layout, granules)
    if len(steps) < 2:
        return None
    step, window = _rounded(int(np.diff(steps).min())), layout.job.window
    times = len(_own_steps(layout)) * len(granules)
    if window:
        times = min(times, window.length_ns // step)
    return Revisits(times, step) if times > 1 and step >= _MINUTE else None


def _first_steps(layout: Layout, granules: Sequence[Granule]) -> NDArray[np.int64]:
    """Return the times of a field's steps. A lone step gets that of the next granule's field."""
    steps = _own_steps(layout)
    if len(steps) != 1 or len(granules) < 2 or not _is_fixed_grid(layout):
        return steps
    job, following = layout.job, granules[1]
    # The next granule is only a clue, so a run may be left to report its faults.
    with (
        suppress(GranuleError, JobError),
        open_granule(following, job.input.storage_options) as file,
    ):
        other = Layout(job, file, following.name)
        if other.grid.shape == layout.grid.shape and _middle(other) == _middle(layout):
            return np.union1d(steps, _own_steps(other))
    return steps


def _own_steps(layout: Layout) -> NDArray[np.int64]:
    """Return a granule's distinct times, in order. Empty unless all places share each time."""
    place_axes = {*layout.lon.view.axes, *layout.lat.view.axes}
    varies_by_place = any(
        length > 1 and axis in place_axes
        for view, _ in layout.times
        for axis, length in zip(view.axes, view.shape, strict=True)
    )
    if varies_by_place or not (layout.times and layout.grid.size):
        return np.empty(0, np.int64)
    whole = tuple(map(range, layout.grid.shape))
    stored = [view.read(whole) for view, _ in layout.times]
    steps = np.unique(decode_parts([clock for _, clock in layout.times], stored))
    return steps[steps != NO_TIME]


def _middle(layout: Layout) -> list[bytes]:
    """Return the stored position of the middle cell, which tells one tile from another."""
    cell = tuple(range(length // 2, length // 2 + 1) for length in layout.grid.shape)
    return [bound.view.read(cell).tobytes() for bound in (layout.lon, layout.lat)]


def _is_fixed_grid(layout: Layout) -> bool:
    lon, lat = layout.lon.view, layout.lat.view
    return isinstance(lon.array, ProjectedArray) or set(lon.axes).isdisjoint(lat.axes)


def _stated_step(layout: Layout, granule: Granule) -> int | None:
    """Return the shortest usual step that holds the span which a single field states."""
    for date in stated_dates(layout.file, granule.name):
        span = (date.end or date.start) - date.start - date.step
        if date.step < HOUR and span > 0:
            return next((step for step in _USUAL_STEPS if step >= span), None)
    return None


def _step_of_rows(sample: Slab) -> int | None:
    """Return the time between visits, where the rows of a table repeat many places."""
    revisits = repeated_steps(sample.lon, sample.lat, sample.time)
    if revisits is None:
        return None
    steps = len(np.unique(sample.time // revisits.step_ns))
    is_field = 2 * revisits.times >= steps and len(sample.time) >= steps * _FEWEST_IN_A_WINDOW
    return revisits.step_ns if is_field else None


def repeated_steps(lon: NDArray, lat: NDArray, time: NDArray[np.int64]) -> Revisits | None:
    """Return how often the observations see one place, unless that is within a minute.

    The pulses of one lightning flash repeat a place too, but are no steps of a field.
    """
    revisits = find_revisits([(lon, lat, time)])
    return revisits if revisits and revisits.step_ns >= _MINUTE else None


def _rounded(step: int) -> int:
    """Round down to the minute, or else the second, allowing for scans that come a little early."""
    tick = _MINUTE if step > _MINUTE - SECOND else SECOND
    return max(1, math.floor(step / tick + 0.1)) * tick
