"""Choose the `window` of a first job.

It is one day, with two exceptions. A field that is repeated within a day gets a window for each
time step, since clusters would otherwise mix the steps. A sparse record, such as a catalogue of
earthquakes, gets none, since a day of it has too few observations to form a cluster.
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
from coexdbscan.granules.granule import Granule
from coexdbscan.granules.layout import Layout
from coexdbscan.granules.projected import ProjectedArray
from coexdbscan.granules.revisits import Revisits, find_revisits
from coexdbscan.granules.slab import Slab
from coexdbscan.granules.spans import times_of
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
    """Return the time between a field's steps. None unless all places share each time."""
    place_axes = {*layout.lon.view.axes, *layout.lat.view.axes}
    for view, _ in layout.times:
        if any(n > 1 and axis in place_axes for axis, n in zip(view.axes, view.shape, strict=True)):
            return None
    whole = tuple(map(range, layout.grid.shape))
    stored = [view.read(whole) for view, _ in layout.times]
    steps = np.unique(decode_parts([clock for _, clock in layout.times], stored))
    steps = steps[steps != NO_TIME]
    if len(steps) == 1 and _is_fixed_grid(layout):
        with suppress(GranuleError, JobError):  # the next granule is only a clue
            for granule in granules[1:2]:
                steps = np.union1d(steps, next(times_of(layout.job, granule), steps))
        if len(steps) == 1:
            return _stated_step(layout, granules[0])
    return _rounded(int(np.diff(steps).min())) if len(steps) > 1 else None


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
