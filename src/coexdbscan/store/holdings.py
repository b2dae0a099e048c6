"""Which granules a stored window holds, in which versions, and how many rows of each."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from coexdbscan.storage.location import Location
from coexdbscan.store.chunk import chunks_of
from coexdbscan.store.migrate import granule_attributes


class Holding(NamedTuple):
    """A granule in a stored window. `stamp` and `rows` are None if they were not recorded."""

    number: int  # in the window's column `granule`
    digest: str
    fingerprint: str
    stamp: str | None
    rows: int | None  # without those that were left out as duplicates

    def is_of(self, fingerprint: str, stamp: str) -> bool:
        """Whether it was read from this version of the file, by all signs."""
        return self.fingerprint == fingerprint and self.stamp in (None, stamp)


@lru_cache(maxsize=4)
def holdings(group: Location) -> Mapping[str, Holding]:
    """A window's granules by key, in order of rank. Raises DamagedError."""
    attributes = granule_attributes(group)
    keys = attributes["granules"]
    columns = (attributes[name] for name in ("digests", "fingerprints", "stamps", "rows"))
    found = map(Holding, range(len(keys)), *columns)
    return dict(zip(keys, found, strict=True))


def stored_rows(root: Location, group: str, found: Mapping[str, Holding]) -> dict[str, int]:
    """Count a window's rows of each granule, by key, given its `holdings`. Raises DamagedError."""
    recorded = {key: each.rows for key, each in found.items() if each.rows is not None}
    if len(recorded) == len(found):
        return recorded
    counts = np.zeros(len(found), np.int64)
    for chunk in chunks_of(root / group, 0):
        counts += np.bincount(chunk.read("granule"), minlength=len(found))
    return dict(zip(found, counts.tolist(), strict=True))
