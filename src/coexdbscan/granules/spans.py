"""Learn which windows a granule may have observations in, from its name or from its times alone."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.errors import GranuleError
from coexdbscan.granules.cf import detection
from coexdbscan.granules.cf.times import Clock, decode_parts
from coexdbscan.granules.formats.granule_file import Array, GranuleFile, units_of
from coexdbscan.granules.formats.opening import open_granule
from coexdbscan.granules.granule import Granule
from coexdbscan.granules.grid import Grid
from coexdbscan.granules.layout import BoundTime, Layout, detected_time, given_times
from coexdbscan.granules.like_groups import join_groups
from coexdbscan.granules.misfits import MisfitError
from coexdbscan.granules.reader import slab_blocks
from coexdbscan.granules.view import Block
from coexdbscan.job.date_patterns import date_pattern
from coexdbscan.job.model import Job
from coexdbscan.job.quantities import DAY, NO_TIME, instant_ns

BLOCK_VALUES = 2**20


class Span(NamedTuple):
    """The starts of the first and last window in which a granule may have observations.

    They are in nanoseconds since 1970, and 0 in a job without windows. Both are included, and
    `first` exceeds `last` if there is no such window.
    """

    first: int
    last: int


NOWHERE = Span(0, -1)
_ONLY_WINDOW = Span(0, 0)


class Probe(NamedTuple):
    """`span` is None if the times cannot be read, and `units` empty if the job does not fit."""

    span: Span | None
    units: dict[str, str]


def named_span(job: Job, granule: Granule) -> Span | None:
    """A granule's span, without opening it. None if neither name nor catalogue tells."""
    parts, dates = job.input.time, job.input.dates
    bound = None
    if len(parts) == 1 and parts[0].pattern:
        time = date_pattern(parts[0].pattern).time_in(granule.name)
        bound = None if time is None else (time, time)
    elif dates:
        bound = dates.bound(granule.name)
    else:
        bound = granule.times
    if bound:
        return _span(job, *bound)
    return None if job.window else _ONLY_WINDOW


def is_dated_by_name(job: Job, granule: Granule) -> bool:
    """Whether a granule's name bounds its times, so that no replacement can have others."""
    has_date = job.input.dates is not None and job.input.dates.bound(granule.name) is not None
    return has_date or any(part.pattern for part in job.input.time)


def times_of(job: Job, granule: Granule) -> Iterator[NDArray[np.int64]]:
    """A granule's known times, a block at a time and before any filter. Raises GranuleError."""
    with open_granule(granule, job.input.storage_options) as file:
        layout = Layout(job, file, granule.name)
        for _, block in slab_blocks(layout, granule.indices) if layout.times else ():
            times = decode_parts([p.clock for p in layout.times], _stored(layout.times, block))
            yield times[times != NO_TIME]


def probe(job: Job, granule: Granule) -> Probe:
    """Open a granule, and read none of its values but the times."""
    try:
        with open_granule(granule, job.input.storage_options) as opened:
            file = join_groups(opened, job.input)
            if not job.window and not job.input.period:
                layout = _layout(job, file, granule.name)
                return Probe(_ONLY_WINDOW, layout.units() if layout else {})
            extremes, units = _times_in(job, file, granule)
    except GranuleError:
        return Probe(None, {})
    return Probe(_span(job, min(extremes), max(extremes)) if extremes else NOWHERE, units)


def _times_in(job: Job, file: GranuleFile, granule: Granule) -> tuple[list[int], dict[str, str]]:
    """Times that bound the granule's, and the units of its variables."""
    if granule.indices:
        layout = Layout(job, file, granule.name)
        blocks = [block for _, block in slab_blocks(layout, granule.indices)]
        return _extremes(layout.times, blocks), layout.units()
    parts, grid, units = _find_times(job, file, granule.name)
    return _extremes(parts, _blocks(file, parts, grid)), units


def _span(job: Job, first: int, last: int) -> Span:
    """The windows that hold the times from `first` to `last`, and that the period keeps."""
    window, period = job.window, job.input.period
    length = window.length_ns if window else 1
    if window and window.solar:
        first, last = first - DAY // 2, last + DAY // 2
    first, last = first // length, last // length
    if period and period.start:
        first = max(first, -(-instant_ns(period.start) // length))
    if period and period.until:
        last = min(last, (instant_ns(period.until) - 1) // length)
    if first > last:
        return NOWHERE
    return Span(first * length, last * length) if window else _ONLY_WINDOW


class _Times(NamedTuple):
    parts: Sequence[BoundTime]
    grid: Grid | None  # the granule's, if it was needed and could be made
    units: dict[str, str]


def _layout(job: Job, file: GranuleFile, name: str) -> Layout | None:
    """None if the granule does not fit the job, which reading it will report."""
    try:
        return Layout(job, file, name)
    except MisfitError:
        return None


def _find_times(job: Job, file: GranuleFile, name: str) -> _Times:
    """The times that `Layout` finds, even where the rest of the granule does not fit.

    A Layout costs more than reading a small granule's times. Where every array has the shape of
    the time, it would tell nothing more.
    """
    specs = job.input.variables
    found = {key: file.array(spec.name) for key, spec in specs.items()}
    arrays = {key: array for key, array in found.items() if array}
    near = list(arrays.values())
    settled = None if job.input.time else detection.settled_time(file, near)
    positions = [] if job.input.time or settled else _positions(job, file, near)
    near += positions
    try:
        parts = given_times(job, file, name) or detected_time(job, file, near, settled)
    except MisfitError:
        layout = Layout(job, file, name)  # it finds times in more places, or else raises too
        if not layout.times:
            raise
        return _Times(layout.times, layout.grid, layout.units())
    time = parts[0].view.array
    is_plain = (
        len(parts) == 1
        and all(key in arrays or spec.optional for key, spec in specs.items())
        and all(array.shape == time.shape and array.dtype.kind in "iufb" for array in near)
        and not any(spec.subscripts for spec in job.input.arrays())
    )
    if is_plain:
        given = {key: specs[key].units for key in arrays}
        units = {k: units_of(arrays[k]) if text is None else text for k, text in given.items()}
        return _Times(parts, None, units)
    try:
        layout = Layout(job, file, name)
    except MisfitError:
        if positions and _is_reference_time(file, time, positions, near):
            raise
        return _Times(parts, None, {})
    return _Times(layout.times, layout.grid, layout.units())


def _positions(job: Job, file: GranuleFile, variables: Sequence[Array]) -> list[Array]:
    """Longitude and latitude, as far as they can be found. They help to detect the time."""
    found: list[Array] = []
    for role, spec in ("lon", job.input.lon), ("lat", job.input.lat):
        with suppress(MisfitError):
            near = [*variables, *found]
            array = file.array(spec.name) if spec else detection.detect(file, role, near)
            found += [array] if array else []
    return found


def _is_reference_time(
    file: GranuleFile, time: Array, positions: Sequence[Array], near: Sequence[Array]
) -> bool:
    """Whether a detected time may be hours from the observations, so that it bounds nothing."""
    lon, lat = positions[0], positions[-1]
    if math.prod(time.shape) >= math.prod(lon.shape):
        return False
    is_one_for_a_swath = math.prod(time.shape) == 1 and lon.dims == lat.dims
    return is_one_for_a_swath or detection.time_offset(file, time, near) is not None


def _blocks(file: GranuleFile, parts: Sequence[BoundTime], grid: Grid | None) -> list[Block]:
    """Blocks that cover the times. Without a grid, their widest part stands in for all else."""
    views = [part.view for part in parts]
    widest = max(views, key=lambda view: len(view.shape))
    limit = max(1, BLOCK_VALUES // max(view.levels or 1 for view in views))
    if grid is None and len(views) == 1 and 0 < math.prod(widest.shape) <= limit:
        widest.axes = tuple(range(len(widest.shape)))  # a Grid would look up their names
        return [tuple(map(range, widest.shape))]
    grid = grid or Grid(file, widest, widest, views, [widest])
    return [block for _, block in grid.blocks(limit)] if grid.size else []


def _stored(parts: Sequence[BoundTime], block: Block) -> list[NDArray]:
    stored = [part.view.read(block) for part in parts]
    # Times that differ by level have one more axis, and any level may be the one chosen.
    return [values if values.ndim > len(block) else values[..., None] for values in stored]


def _extremes(parts: Sequence[BoundTime], blocks: Sequence[Block]) -> list[int]:
    """The earliest and the latest known time of each block."""
    clocks = [part.clock for part in parts]
    extremes = []
    for block in blocks:
        stored = _stored(parts, block)
        times = _decode_ends(clocks, stored)
        if times is None:
            times = decode_parts(clocks, stored)
            times = times[times != NO_TIME]
        if times.size:
            extremes += [int(times.min()), int(times.max())]
    return extremes


def _decode_ends(clocks: Sequence[Clock], stored: Sequence[NDArray]) -> NDArray[np.int64] | None:
    """The times of the least and the greatest stored value. None unless they bound the others."""
    if sum(values.size > 1 for values in stored) > 1 or any(c.spec.of_day for c in clocks):
        return None
    ends = []
    for clock, values in zip(clocks, stored, strict=True):
        pair = clock.ends(values) if values.size > 1 else values.ravel()
        if pair is None:
            return None
        ends.append(pair)
    times = decode_parts(clocks, ends)
    return None if NO_TIME in times.tolist() else times
