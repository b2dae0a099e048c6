"""Read a granule as slabs of observations, and hold their times to what its name says."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from coexdbscan.granules.block_reader import BlockReader
from coexdbscan.granules.formats.opening import open_granule
from coexdbscan.granules.granule import Granule
from coexdbscan.granules.gridded.sampler import Sampler, samplers_of
from coexdbscan.granules.gridded.series import index_series
from coexdbscan.granules.layout import Layout
from coexdbscan.granules.misfits import MisfitError
from coexdbscan.granules.slab import Slab
from coexdbscan.granules.view import Block
from coexdbscan.job.hints import as_lines
from coexdbscan.job.input import Dates
from coexdbscan.job.model import Job
from coexdbscan.job.quantities import DAY, NO_TIME, SECOND, duration_text

SLAB_OBSERVATIONS = 2**20


def read_granule(
    job: Job, granule: Granule, samplers: Mapping[str, Sampler] | None = None
) -> Iterator[Slab]:
    """At least one slab, in order of index. A fault of the granule is a GranuleError naming it.

    Without `samplers`, the files of sampled features are listed for this granule alone.
    """
    samplers = samplers or samplers_of(index_series(job))
    with open_granule(granule, job.input.storage_options) as file:
        layout = Layout(job, file, granule.name)
        layout.file.expect(_read_whole(job, layout))
        blocks = slab_blocks(layout, granule.indices)
        slabs = (BlockReader(layout, block, samplers).slab(start) for start, block in blocks)
        dates = job.input.dates
        bound = dates.bound(granule.name) if dates else granule.times
        for slab in slabs:
            ends = _time_ends(slab) if bound else []
            if bound and not all(bound[0] <= time <= bound[1] for time in ends):
                if not dates:
                    raise _outside_item(bound, ends)
                # The advice must cover the rest of the granule too.
                ends += [time for later in slabs for time in _time_ends(later)]
                raise _outside_dates(dates, bound, min(ends), max(ends))
            yield slab


def _read_whole(job: Job, layout: Layout) -> list[str]:
    """The arrays that will be read whole. A region may make all but positions needless."""
    views = [layout.lon.view, layout.lat.view]
    whole = [view.array.path for view in views if not view.spec.subscripts]
    if job.input.region:
        return whole
    whole += [time.view.array.path for time in layout.times if not job.input.time]
    return whole + [spec.name for spec in job.input.arrays() if not spec.subscripts]


def _outside_item(bound: tuple[int, int], ends: list[int]) -> MisfitError:
    first, last, *found = np.datetime_as_string(np.array([*bound, *ends], "M8[ns]"), "s")
    return MisfitError(
        f"has observations from {found[0]} to {found[1]}, but its STAC item allows only {first} to "
        f"{last}. Correct the item, or give input.dates, which replaces the items' times"
    )


def _time_ends(slab: Slab) -> list[int]:
    known = slab.time[slab.time != NO_TIME]
    return [int(known.min()), int(known.max())] if len(known) else []


def _outside_dates(dates: Dates, bound: tuple[int, int], first: int, last: int) -> MisfitError:
    named = bound[0] + dates.before_ns
    keys = dates.model_dump(exclude_defaults=True)
    if first < bound[0]:
        keys["before"] = _longer_than(named - first)
    if last > bound[1]:
        keys["after"] = _longer_than(last - named)
    found, said = (
        np.datetime_as_string(np.datetime64(time, "ns"), "s")
        for time in (last if last > bound[1] else first, named)
    )
    return MisfitError(
        f"has an observation at {found}, further from the {said} in its name than input.dates "
        f"allows. If both are right, write {as_lines({'dates': keys})}"
    )


def _longer_than(length_ns: int) -> str:
    """The next whole number of minutes, hours or days, whichever suits the length."""
    unit = next((u for u in (DAY, 3600 * SECOND) if length_ns >= 2 * u), 60 * SECOND)
    return duration_text((length_ns // unit + 1) * unit)


def slab_blocks(layout: Layout, indices: range | None = None) -> Iterator[tuple[int, Block]]:
    """Each block after its first index. Given `indices`, only those that start among them."""
    # Choosing a level holds whole profiles in memory, so their slabs are smaller.
    levels = (layout.heights and layout.heights.view.levels) or 1
    for start, block in layout.grid.blocks(max(1, SLAB_OBSERVATIONS // math.ceil(levels / 4))):
        if indices and start >= indices.stop:
            return
        if not indices or start >= indices.start:
            yield start, block
