"""The observations from which outlines are drawn, as rows of four int64 each.

A record has an origin, a label, and the bits of its longitude and latitude. The origin is the
granule's number, followed by the time in seconds, as a rank is that number followed by an index.
The windows of `stored_members` hold such records too, with one origin for all.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.ordering import run_starts
from coexdbscan.job.quantities import SECOND
from coexdbscan.store.chunk import Chunk
from coexdbscan.store.groups import INDEX_BITS

ORIGIN, LABEL, LON, LAT = range(4)
_SECONDS_BEFORE_1970 = 2**34  # more than any time has, even an unknown one
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def record_columns(chunk: Chunk) -> list[NDArray]:
    """Return what to spill. Set-aside observations bound an outline as noise does.

    A selection is ignored here, or it would change the estimate of the remaining clusters' pixels.
    """
    label = np.maximum(replace(chunk, kept=None).read("label"), -1).astype(np.int64)
    seconds = chunk.read("time").view(np.int64) // SECOND + _SECONDS_BEFORE_1970
    origin = chunk.read("granule").astype(np.int64) << INDEX_BITS | seconds
    return [origin, label, chunk.read("lon"), chunk.read("lat")]


def without_repeats(records: NDArray[np.int64]) -> Iterator[NDArray[np.int64]]:
    """Yield sets of records in which no granule has a position twice, as its time steps would.

    Each set has all the positions, with their earliest times. The first has the lowest cluster at
    each position, the second has the next, and so on. A position with no more is noise.
    """
    keys = _place_keys(records)
    if np.diff(np.sort(keys)).all():
        yield records
        return
    order = np.argsort(keys)
    records, starts = records[order], run_starts(keys[order])
    places = records[starts]
    places[:, ORIGIN] = np.minimum.reduceat(records[:, ORIGIN], starts)

    place = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(records)))
    pairs = np.sort((place << 32 | records[:, LABEL])[records[:, LABEL] >= 0])
    pairs = pairs[run_starts(pairs)]
    while len(pairs):
        lowest = run_starts(pairs >> 32)
        layer = places.copy()
        layer[:, LABEL] = -1
        layer[pairs[lowest] >> 32, LABEL] = pairs[lowest] & 0xFFFFFFFF
        yield layer
        pairs = np.delete(pairs, lowest)


def _place_keys(records: NDArray[np.int64]) -> NDArray[np.uint64]:
    """Return a 64-bit hash of each record's granule and position."""
    words = records.view(np.uint64)
    keys = words[:, ORIGIN] >> np.uint64(INDEX_BITS)
    for column in (LON, LAT):
        keys = keys * _MIXER ^ words[:, column]
        keys ^= keys >> np.uint64(32)
    return keys
