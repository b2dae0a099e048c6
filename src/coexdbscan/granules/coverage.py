"""Compare a granule's times with the span that its attributes state.

Times outside that span are a sign of a wrong epoch, unit or sign. The attributes can be wrong too,
so such times are kept, and reported.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.granules.formats.granule_file import GranuleFile, text
from coexdbscan.job.dates import parse_date
from coexdbscan.job.quantities import DAY, NO_TIME, SECOND
from coexdbscan.text import counted

# Products round their ends, and keep a scan or a flash that straddles one.
_LEAST_MARGIN = 5 * SECOND
_MARGIN_SHARE = 0.02


class Coverage(NamedTuple):
    """The first and last time that a granule may have, in nanoseconds since 1970, with margins."""

    first: int
    last: int

    def count_outside(self, times: NDArray[np.int64]) -> int:
        if not len(times) or self.first <= times.min() <= times.max() <= self.last:
            return 0
        is_outside = (times < self.first) | (times > self.last)
        return int(np.count_nonzero(is_outside & (times != NO_TIME)))


def stated_coverage(file: GranuleFile) -> Coverage | None:
    """Return the span from `time_coverage_start` to `time_coverage_end`, if both are dates."""
    attributes = file.attributes("")
    texts = [text(attributes.get(f"time_coverage_{end}")) for end in ("start", "end")]
    if not all(texts):
        return None
    try:
        start, end = (parse_date(each) for each in texts)
    except ValueError:
        return None
    if end % DAY == 0 and (end == start or len(texts[1]) <= len("2017-06-01")):
        end += DAY  # the attribute names a whole day
    margin = _LEAST_MARGIN + round(_MARGIN_SHARE * (end - start))
    return Coverage(start - margin, end + margin) if start <= end else None


def outside_text(counts: Mapping[str, int]) -> str:
    """Return the report for these numbers of times outside the coverage, by granule."""
    where = min(counts)
    if len(counts) > 1:
        where = f"{counted(len(counts), 'granule')}, such as {where},"
    return (
        f"{sum(counts.values()):,} of the times in {where} lie outside the file's own "
        "time_coverage_start and time_coverage_end. Check input.time against the product's guide."
    )
