"""A slab of observations, and where its rows fall: in which window, region and period."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.sphere import wrap_longitude
from coexdbscan.job.input import Box, Period, Windowing
from coexdbscan.job.quantities import DAY, NO_TIME, SECOND, instant_ns

OUTSIDE_PERIOD = "outside period"  # a reason for dropping observations


class Slab(NamedTuple):
    """The observations kept from part of a granule. All arrays have one length.

    `time` and `window` (its start) are nanoseconds since 1970, and `time` is NO_TIME where it is
    unknown. `values` has the job's columns, which are NaN where a feature is undefined, an optional
    variable is missing, or text spells no number.
    `dropped` counts each of the other observations once, under the first reason that applies.
    `sought` has, by window, the first and last time at which gridded files were sampled.
    `integers` has the stored values of the variables that are unpacked integers, and `words`
    names those with text that spells no number.
    `outside_coverage` counts the times that lie outside the span which the granule states.
    """

    index: NDArray[np.int64]  # type: ignore[assignment]
    lon: NDArray[np.float64]
    lat: NDArray[np.float64]
    time: NDArray[np.int64]
    window: NDArray[np.int64] | None
    values: dict[str, NDArray[np.float64]]
    dropped: dict[str, int]
    units: dict[str, str]
    sought: Mapping[int, tuple[int, int]] = {}
    integers: Mapping[str, NDArray] = {}
    words: Sequence[str] = ()
    outside_coverage: int = 0


def split_by_window(
    slab: Slab, refuse_many: Callable[[int], None] | None = None
) -> dict[int, NDArray]:
    """The rows that a slab has in each window. `refuse_many` first hears how many there are."""
    if not len(slab.index):
        return {}
    if slab.window is None or slab.window.min() == slab.window.max():
        return {0 if slab.window is None else int(slab.window[0]): np.arange(len(slab.index))}
    order = np.argsort(slab.window, kind="stable")
    cuts = np.flatnonzero(np.diff(slab.window[order])) + 1
    if refuse_many:
        refuse_many(len(cuts) + 1)
    return {int(slab.window[rows[0]]): rows for rows in np.split(order, cuts)}


def spans_by_window(
    time: NDArray[np.int64], window: NDArray[np.int64] | None
) -> dict[int, tuple[int, int]]:
    """The first and last known time in each window, or NO_TIME twice if it has none."""
    if window is None or window.min() == window.max():
        time = time[time != NO_TIME]
        span = (int(time.min()), int(time.max())) if len(time) else (NO_TIME, NO_TIME)
        return {0 if window is None else int(window[0]): span}
    order = np.argsort(window, kind="stable")
    starts, cuts = np.unique(window[order], return_index=True)
    time = time[order]
    last = np.maximum.reduceat(time, cuts)
    first = np.minimum.reduceat(np.where(time == NO_TIME, last.max(), time), cuts)
    spans = zip(np.minimum(first, last).tolist(), last.tolist(), strict=True)
    return dict(zip(starts.tolist(), spans, strict=True))


def widen(spans: dict[int, tuple[int, int]], more: Mapping[int, tuple[int, int]]) -> None:
    """Extend what `spans_by_window` gave for some rows by what it gave for others."""
    for start, span in more.items():
        times = [time for time in (*span, *spans.get(start, ())) if time != NO_TIME]
        spans[start] = (min(times), max(times)) if times else span


def in_seconds(time: NDArray[np.int64]) -> NDArray[np.float64]:
    """Times as expressions see them: in seconds since 1970, and NaN where unknown."""
    return np.where(time == NO_TIME, np.nan, time / SECOND)


def inside(region: Box, lon: NDArray, lat: NDArray) -> NDArray[np.bool_]:
    in_band = (lat >= region.south) & (lat <= region.north)
    if region.east - region.west >= 360:
        return in_band
    west, east = wrap_longitude([region.west, region.east])
    from_west, to_east = lon >= west, lon <= east
    return in_band & (from_west & to_east if west < east else from_west | to_east)


def window_starts(time: NDArray[np.int64], lon: NDArray, window: Windowing) -> NDArray[np.int64]:
    """In nanoseconds on the window's own clock. `lon` is in [-180, 180)."""
    if window.solar:
        time = time + np.rint(lon * (DAY / 360)).astype(np.int64)
    return time // window.length_ns * window.length_ns


def outside_period(period: Period, time: NDArray[np.int64]) -> NDArray[np.bool_]:
    outside = np.zeros(len(time), bool)
    if period.start:
        outside |= time < instant_ns(period.start)
    if period.until:
        outside |= time >= instant_ns(period.until)
    return outside
