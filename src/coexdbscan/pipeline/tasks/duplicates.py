"""One (time, lon, lat) in two granules, which would otherwise double the density there."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.jit import kernel
from coexdbscan.errors import GranuleError
from coexdbscan.pipeline.tasks.observations import (
    FIXED_COLUMNS,
    INDEX_BITS,
    LAT,
    LON,
    NO_TIME,
    RANK,
    TIME,
    Observations,
)

_MIX = np.uint64(0x9E3779B97F4A7C15)


@kernel
def _hash_places(columns: NDArray, row_bits: int, words: NDArray) -> None:
    for row in range(len(words)):
        mixed = np.uint64(0)
        for column in range(TIME, LAT + 1):
            mixed = (mixed ^ np.uint64(columns[column, row])) * _MIX
            mixed ^= mixed >> np.uint64(32)
        words[row] = np.int64(mixed * _MIX) >> row_bits << row_bits | row


def _suspects(observations: Observations) -> NDArray[np.int64]:
    """The rows whose time and place hash like another's, in order of rank."""
    row_bits = len(observations).bit_length()
    words = np.empty(len(observations), np.int64)
    _hash_places(observations.columns, row_bits, words)
    words.sort()
    alike = np.flatnonzero((words[1:] ^ words[:-1]) >> row_bits == 0)
    suspect = np.zeros(len(words), np.bool_)
    for neighbour in (alike, alike + 1):
        suspect[words[neighbour] & ((1 << row_bits) - 1)] = True
    return np.flatnonzero(suspect)


def _first_and_last_alike(keys: NDArray) -> tuple[NDArray, NDArray]:
    """For each column of `keys`, the first and the last that equal it."""
    order = np.lexsort(keys)
    ranked = keys[:, order]
    starts = np.flatnonzero(np.append(True, (ranked[:, 1:] != ranked[:, :-1]).any(axis=0)))
    sizes = np.diff(starts, append=len(order))
    first, last = np.empty_like(order), np.empty_like(order)
    first[order] = np.repeat(order[starts], sizes)
    last[order] = np.repeat(order[starts + sizes - 1], sizes)
    return first, last


def find_duplicates(observations: Observations, policy: str, names: Sequence[str]) -> NDArray:
    """The rows to drop from observations in order of rank. `names` are the window's granules.

    A copy with equal values counts once. One with other values stops the run, unless `policy` is
    "keep" or "last". Without a time, only equal values can show that a row is a copy.
    """
    several = len(observations) and len(set(observations["rank"][[0, -1]] >> INDEX_BITS)) > 1
    rows = _suspects(observations) if several else np.empty(0, np.int64)
    if not len(rows):
        return rows
    columns = observations.take(rows).columns
    columns[LON:] = (columns[LON:].view(np.float64) + 0.0).view(np.int64)  # -0.0 equals 0.0
    granule, timed = columns[RANK] >> INDEX_BITS, columns[TIME] != NO_TIME
    first_here, last_here = _first_and_last_alike(columns[TIME : LAT + 1])
    copied = granule[_first_and_last_alike(columns[TIME:])[0]] != granule
    copied &= timed | (len(columns) > len(FIXED_COLUMNS))
    if policy == "last":
        return rows[np.where(timed, granule[last_here] != granule, copied)]
    differs = timed & ~copied & (granule[first_here] != granule)
    if policy != "keep" and differs.any():
        k = np.argmax(differs)
        lon, lat = observations["lon"][rows[k]], observations["lat"][rows[k]]
        when = np.datetime64(int(columns[TIME, k]), "ns").astype("datetime64[ms]")
        raise GranuleError(
            f"{names[granule[first_here[k]]]} and {names[granule[k]]} both have an observation "
            f"at lon {lon:g}, lat {lat:g} on {when}, with different values. If they are two "
            "versions, remove one or set input.duplicates to last. To use both, set it to keep."
        )
    return rows[copied]
