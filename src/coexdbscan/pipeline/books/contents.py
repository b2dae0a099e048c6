"""Digests of what a granule gives a window, and of all that a window is made from.

The first is a sum over rows. So it is the same for the rows of a granule and for those in a
result, which are in another order, and it says nothing of the file's name, time or bytes.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.compile.jit import kernel
from coexdbscan.granules.parts import part_suffix
from coexdbscan.pipeline.digest import digest
from coexdbscan.store.catalog import GranuleRecord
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
    """`columns` are index, time, lon, lat, and the variables and features that are not late."""
    hashes = np.full(len(columns[0]), _MIX)
    for position, column in enumerate(columns):
        if position > 1 and column.dtype.kind != "f":
            column = _as_hashed(column)
        _mix_in(np.require(column, requirements=["C", "W"]).view(np.uint64), hashes)
    return hashes


def digest_of(total: int, units: Mapping[str, str]) -> str:
    """`total` is the sum of the rows' hashes."""
    return digest([total % 2**64, units])[:16]


class Tally(NamedTuple):
    """What some chunks gave of one granule."""

    rows: int
    total: int  # of their hashes, if it was asked for
    dropped: Counter[str]


class Amendment(NamedTuple):
    """What a changed job makes of a granule's stored rows in one window."""

    start: int
    before: str  # their digest
    tally: Tally

    def applied_to(self, record: GranuleRecord) -> GranuleRecord:
        digests = dict(zip(record.windows, record.digests, strict=True))
        if digests.get(self.start) != self.before:  # it has been read since, as the job is now
            return record
        digests[self.start] = digest_of(self.tally.total, record.units)
        if not self.tally.rows and self.tally.dropped:
            del digests[self.start]
        dropped = self.tally.dropped
        more = {reason: record.dropped.get(reason, 0) + dropped[reason] for reason in dropped}
        return record._replace(
            windows=list(digests),
            digests=list(digests.values()),
            kept=record.kept - dropped.total(),
            dropped=record.dropped | more,
        )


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
    return digest([*contents, parts] if parts else contents)
