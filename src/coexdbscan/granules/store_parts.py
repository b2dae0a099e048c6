"""Cut large Zarr stores into parts. Each is a run of slabs, and keeps the store's own indices.

The cuts do not move when a store grows along its first axis, so its earlier windows stand.
"""

import os
from collections.abc import Container, Iterable
from itertools import groupby, pairwise

from coexdbscan.errors import CoExDBSCANError
from coexdbscan.granules.formats.opening import open_granule
from coexdbscan.granules.granule import Granule
from coexdbscan.granules.layout import Layout
from coexdbscan.granules.parts import PART_BYTES, part_name
from coexdbscan.granules.reader import slab_blocks
from coexdbscan.job.model import Job

PART_OBSERVATIONS = 2**22
LARGE_BYTES = 2 * PART_BYTES  # smaller stores are not worth opening to count their observations


def is_large_store(granule: Granule) -> bool:
    return granule.is_zarr and not granule.window and granule.size >= LARGE_BYTES


def with_stores_in_parts(
    job: Job, granules: Iterable[Granule], stay_whole: Container[str]
) -> list[Granule]:
    """Sorted bytewise by name. `stay_whole` has the fingerprints of stores that are not cut."""
    found: list[Granule] = []
    for granule in granules:
        may_cut = is_large_store(granule) and granule.fingerprint not in stay_whole
        found += _parts_of(job, granule) if may_cut else [granule]
    return sorted(found, key=lambda granule: os.fsencode(granule.name))


def _parts_of(job: Job, store: Granule) -> list[Granule]:
    try:
        with open_granule(store, job.input.storage_options) as file:
            layout = Layout(job, file, store.name)
            count, starts = layout.grid.size, [start for start, _ in slab_blocks(layout)]
    except CoExDBSCANError:
        return [store]  # reading it will say what is wrong
    cuts = [next(run) for _, run in groupby(starts, lambda start: start // PART_OBSERVATIONS)]
    if len(cuts) < 2:
        return [store]
    return [
        store._replace(
            name=part_name(store.name, start),
            size=store.size * (stop - start) // count,
            indices=range(start, stop),
        )
        for start, stop in pairwise([*cuts, count])
    ]
