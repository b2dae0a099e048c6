"""Digests of what a granule gives a window, and of all that a window is made from.

The first is a sum over rows, and covers only what was read. So it is the same for the rows of a
granule and for those in a result, which are in another order, and it says nothing of the file's
name, time or bytes.
"""

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.compile.jit import kernel
from coexdbscan.granules.parts import part_suffix
from coexdbscan.store.digest import digest
from coexdbscan.store.format import DIGEST_PREFIX, FILTERED, GranuleRecord, Sampling
from coexdbscan.store.integers import EXACT_BELOW, converted

_MIX = np.uint64(0x9E3779B97F4A7C15)


@kernel
def _mix_in(column: NDArray, hashes: NDArray) -> None:
    for row in range(len(hashes)):
        mixed = (hashes[row] ^ column[row]) * _MIX
        mixed = (mixed ^ mixed >> np.uint64(32)) * _MIX
        hashes[row] = mixed ^ mixed >> np.uint64(29)


def _as_hashed(integers: NDArray) -> NDArray[np.uint64]:
    """Small ones count as their floats, so that a digest does not depend on a window's types."""
    numbers = converted(integers, np.float64)
    is_large = np.abs(numbers) >= EXACT_BELOW
    return np.where(is_large, integers.view(np.uint64), numbers.view(np.uint64))


def row_hashes(columns: Sequence[NDArray]) -> NDArray[np.uint64]:
    """`columns` are index, time, lon, lat, and then any variables and features."""
    hashes = np.full(len(columns[0]), _MIX)
    for position, column in enumerate(columns):
        if position > 1 and column.dtype.kind != "f":
            column = _as_hashed(column)
        _mix_in(np.require(column, requirements=["C", "W"]).view(np.uint64), hashes)
    return hashes


def digest_of(total: int, units: Mapping[str, str], names: Container[str]) -> str:
    """`total` is the sum of the hashes of rows with the columns `names`."""
    own_units = {name: each for name, each in units.items() if name in names}
    return DIGEST_PREFIX + digest([total % 2**64, own_units])[:16]


class Amendment(NamedTuple):
    """What sampling a granule's stored rows anew has made of them in one window."""

    before: str  # their digest
    sampling: Sampling
    units: Mapping[str, str]  # of the sampled features
    dropped: int  # by `input.where`
    after: str  # the digest of the rows that are left, or "" if there are none
    corrections: frozenset[str]  # that changed the samples

    def applied_to(self, record: GranuleRecord) -> GranuleRecord:
        start = self.sampling["window"]
        if start not in record.windows or record.digest_in(start) != self.before:
            return record  # the granule has been read since
        others = [each for each in record.sampled if each["window"] != start]
        sampled = sorted([*others, self.sampling], key=lambda each: each["window"])
        if self.dropped:
            emptied = () if self.after else [start]
            record = record.with_digest(start, self.after)
            record = record.without_windows(emptied, self.dropped, FILTERED)
        corrections = sorted(self.corrections.union(record.corrections)) or ()
        units = {**record.units, **self.units}
        return record._replace(sampled=sampled, units=units, corrections=corrections)


def copies(members: Iterable[GranuleRecord]) -> dict[int, int]:
    """By number, each of a window's granules that has the bytes of an earlier one, and that one."""
    first: dict[str, int] = {}
    originals = {
        number: first.setdefault(record.checksum, number)
        for number, record in enumerate(members)
        if record.checksum
    }
    return {number: original for number, original in originals.items() if number != original}


def inputs(members: Sequence[GranuleRecord], start: int) -> str:
    """The digest of a window's granules, which are in order of rank."""
    contents = [[record.digest_in(start) for record in members], list(copies(members))]
    # The same rows may pass to another part, and the window must then be written with its key.
    parts = [suffix for record in members if (suffix := part_suffix(record.name))]
    samplings = (record.sampling_in(start) for record in members if record.sampled)
    samples = [each["values"] for each in samplings if each and "values" in each]
    return digest([*contents, *filter(None, [parts, samples])])
