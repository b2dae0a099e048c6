"""Learn which windows a granule may have observations in, from its name or from its times alone."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.errors import GranuleError
from coexdbscan.granules.cf.times import Clock, decode_parts
from coexdbscan.granules.formats.opening import open_granule
from coexdbscan.granules.granule import Granule
from coexdbscan.granules.layout import BoundTime, Layout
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
        with open_granule(granule, job.input.storage_options) as file:
            try:
                layout = Layout(job, file, granule.name)
            except MisfitError:  # reading will report it, and only its own windows need wait
                if not job.drops_untimed:
                    return Probe(_ONLY_WINDOW, {})
                if granule.indices:  # a part's indices count on the variables' grid
                    raise
                layout = Layout(job, file, granule.name, with_variables=False)
            if not job.drops_untimed:
                return Probe(_ONLY_WINDOW, layout.units())
            extremes = _extremes(layout.times, _blocks(layout, granule.indices))
            span = _span(job, min(extremes), max(extremes)) if extremes else NOWHERE
            return Probe(span, layout.units())
    except GranuleError:
        return Probe(None, {})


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


def _blocks(layout: Layout, indices: range | None) -> list[Block]:
    """Return blocks that cover the granule, or the part of it that has these indices."""
    if indices:
        return [block for _, block in slab_blocks(layout, indices)]
    limit = max(1, BLOCK_VALUES // max(part.view.levels or 1 for part in layout.times))
    return [block for _, block in layout.grid.blocks(limit)] if layout.grid.size else []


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
