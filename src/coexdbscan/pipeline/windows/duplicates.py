"""An observation that two granules hold, which would otherwise double the density there."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.compile.jit import kernel
from coexdbscan.errors import GranuleError
from coexdbscan.granules.parts import whole_name
from coexdbscan.job.quantities import NO_TIME
from coexdbscan.pipeline.windows.displaced import refuse_displaced_copies
from coexdbscan.pipeline.windows.observations import (
    FIXED_COLUMNS,
    LAT,
    LON,
    RANK,
    TIME,
    Observations,
)
from coexdbscan.store.groups import INDEX_BITS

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
    """The rows with a time, whose time and place hash like another's, in order of rank."""
    row_bits = len(observations).bit_length()
    words = np.empty(len(observations), np.int64)
    _hash_places(observations.columns, row_bits, words)
    words.sort()
    alike = np.flatnonzero((words[1:] ^ words[:-1]) >> row_bits == 0)
    suspect = np.zeros(len(words), np.bool_)
    for neighbour in (alike, alike + 1):
        suspect[words[neighbour] & ((1 << row_bits) - 1)] = True
    return np.flatnonzero(suspect & (observations["time"] != NO_TIME))


def _times_overlap(observations: Observations, granules: int) -> bool:
    """Whether any two granules have observations in a common span of time."""
    starts = np.unique(np.searchsorted(observations["rank"], np.arange(granules) << INDEX_BITS))
    starts, time = starts[starts < len(observations)], observations["time"]
    first, last = np.minimum.reduceat(time, starts), np.maximum.reduceat(time, starts)
    first, last = first[last != NO_TIME], last[last != NO_TIME]
    return bool((np.sort(first)[1:] <= np.sort(last)[:-1]).any())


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


class Duplicates(NamedTuple):
    """Rows to drop, in order, and for each the number of the granule whose row stands for it."""

    rows: NDArray[np.int64]
    winners: NDArray[np.int64]

    def take(self, chosen: NDArray[np.bool_]) -> "Duplicates":
        return Duplicates(self.rows[chosen], self.winners[chosen])


NO_DUPLICATES = Duplicates(np.empty(0, np.int64), np.empty(0, np.int64))


class Loss(NamedTuple):
    """How many observations one granule of a window lost to another, both by number."""

    loser: int
    winner: int
    observations: int


def losses(observations: Observations, duplicates: Duplicates) -> list[Loss]:
    losers = observations["rank"][duplicates.rows] >> INDEX_BITS
    pairs, counts = np.unique(losers << 32 | duplicates.winners, return_counts=True)
    return list(map(Loss, (pairs >> 32).tolist(), (pairs & 2**32 - 1).tolist(), counts.tolist()))


def find_duplicates(
    observations: Observations,
    policy: str,
    names: Sequence[str],
    copies: Mapping[int, int],
    variables: Sequence[str],
) -> Duplicates:
    """The rows to drop from observations in order of rank. `names` are the window's granules.

    Only the `variables` are compared, as two processors may round a feature differently.

    Without a time, equal values at one place may be from different days. Such a row is dropped
    only if `copies` maps its granule's number to an earlier one with the same bytes.
    """
    timed = _at_the_same_time(observations, policy, names, variables)
    if not copies:
        return timed
    originals = np.full(len(names), -1)
    originals[list(copies)] = list(copies.values())
    winners = originals[observations["rank"] >> INDEX_BITS]
    winners[observations["time"] != NO_TIME] = -1
    winners[timed.rows] = timed.winners
    rows = np.flatnonzero(winners >= 0)
    return Duplicates(rows, winners[rows])


def _at_the_same_time(
    observations: Observations, policy: str, names: Sequence[str], variables: Sequence[str]
) -> Duplicates:
    """The rows to drop of those that share a time and a place with another granule's.

    Equal values count once. Other values stop the run, unless `policy` is "keep" or "last".
    """
    # The parts of a table or store count as the first of them, so that its own equal rows all stay.
    wholes = [whole_name(name) for name in names]
    firsts = {whole: number for number, whole in reversed(list(enumerate(wholes)))}
    tables = np.array([firsts[whole] for whole in wholes], np.int64)
    overlap = len(firsts) > 1 and len(observations) and _times_overlap(observations, len(names))
    if overlap and policy != "keep":
        refuse_displaced_copies(observations, names, tables)
    rows = _suspects(observations) if overlap else np.empty(0, np.int64)
    if not len(rows):
        return NO_DUPLICATES
    compared = [*FIXED_COLUMNS, *variables]
    columns = observations.take(rows).columns[[observations.names.index(n) for n in compared]]
    for name, column in zip(compared[LON:], columns[LON:], strict=True):
        if name not in observations.large:
            column.view(np.float64)[:] += 0.0  # -0.0 equals 0.0
    granule = columns[RANK] >> INDEX_BITS
    table = tables[granule]
    first_here, last_here = _first_and_last_alike(columns[TIME : LAT + 1])
    if policy == "last":
        return Duplicates(rows, granule[last_here]).take(table[last_here] != table)
    originals = granule[_first_and_last_alike(columns[TIME:])[0]]
    copied = tables[originals] != table
    differs = ~copied & (table[first_here] != table)
    if policy != "keep" and differs.any():
        k = np.argmax(differs)
        lon, lat = observations["lon"][rows[k]], observations["lat"][rows[k]]
        when = np.datetime64(int(columns[TIME, k]), "ns").astype("datetime64[ms]")
        raise GranuleError(
            f"{names[granule[first_here[k]]]} and {names[granule[k]]} both have an observation "
            f"at lon {lon:g}, lat {lat:g} on {when}, with different values. If they are two "
            "versions, set input.versions, or remove one and --forget it. Or set "
            "input.duplicates to last, or to keep to use both."
        )
    return Duplicates(rows, originals).take(copied)
