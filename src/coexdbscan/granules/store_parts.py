"""Cut large Zarr stores into parts. Each is a run of slabs, and keeps the store's own indices.

The cuts do not move when a store grows along its first axis, so its earlier windows stand.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import groupby, pairwise
from typing import NamedTuple

from coexdbscan.errors import CoExDBSCANError
from coexdbscan.granules.formats.opening import open_granule
from coexdbscan.granules.granule import Granule
from coexdbscan.granules.layout import Layout
from coexdbscan.granules.parts import PART_BYTES, part_name, part_start, part_suffix, whole_name
from coexdbscan.granules.reader import slab_blocks
from coexdbscan.job.model import Job
from coexdbscan.store.format import GranuleRecord

PART_OBSERVATIONS = 2**22
LARGE_BYTES = 2 * PART_BYTES  # smaller stores are not worth opening to count their observations


class _Cuts(NamedTuple):
    starts: list[int]
    length: int  # of the whole store


def with_stores_in_parts(
    job: Job,
    granules: list[Granule],
    records: Mapping[str, GranuleRecord],
    overwritten: Iterable[GranuleRecord] = (),
) -> list[Granule]:
    """Sorted bytewise by name. `records` are what this job has made of granules so far.

    A store that is on record as one granule, there or in a result that is being overwritten,
    stays one until it changes.
    """
    if not any(map(_is_large_store, granules)):
        return granules
    known = *records.values(), *overwritten
    stay_whole = {record.fingerprint for record in known if not part_suffix(record.name)}
    parts = defaultdict(list)
    for record in records.values():
        if record.store_length:
            parts[whole_name(record.name), record.fingerprint, record.stamp].append(record)
    found: list[Granule] = []
    for granule in granules:
        cuts = None
        if _is_large_store(granule) and granule.fingerprint not in stay_whole:
            own = parts[granule.name, granule.fingerprint, granule.stamp]
            cuts = _recorded_cuts(own) or _measured_cuts(job, granule)
        found += _parts_of(granule, cuts) if cuts else [granule]
    return sorted(found, key=lambda granule: os.fsencode(granule.name))


def _is_large_store(granule: Granule) -> bool:
    return granule.is_zarr and not granule.window and granule.size >= LARGE_BYTES


def _recorded_cuts(parts: list[GranuleRecord]) -> _Cuts | None:
    """None unless these parts, with what they kept and dropped, make up their whole store."""
    length = sum(part.kept + sum(part.dropped.values()) for part in parts)
    if not parts or length != parts[0].store_length:
        return None
    return _Cuts(sorted(part_start(part.name) for part in parts), length)


def _measured_cuts(job: Job, store: Granule) -> _Cuts | None:
    try:
        with open_granule(store, job.input.storage_options) as file:
            layout = Layout(job, file, store.name)
            length, slabs = layout.grid.size, [start for start, _ in slab_blocks(layout)]
    except CoExDBSCANError:
        return None  # reading it will say what is wrong
    starts = [next(run) for _, run in groupby(slabs, lambda start: start // PART_OBSERVATIONS)]
    return _Cuts(starts, length) if len(starts) > 1 else None


def _parts_of(store: Granule, cuts: _Cuts) -> list[Granule]:
    return [
        store._replace(
            name=part_name(store.name, start),
            size=store.size * (stop - start) // cuts.length,
            indices=range(start, stop),
            store_length=cuts.length,
        )
        for start, stop in pairwise([*cuts.starts, cuts.length])
    ]
