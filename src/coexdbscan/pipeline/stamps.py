"""A granule's stamp, which moves if what the granule gives may have changed.

It is the granule's change time. Under sampled features it also tells, for each window, the times
at which values were sought, and what the gridded files had for them.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from coexdbscan.pipeline.digest import digest

if TYPE_CHECKING:
    from coexdbscan.granules.gridded.series import Series


class _Use(NamedTuple):
    window: int
    first: int
    last: int
    sources: str  # a digest


def _sources(series: Mapping[str, "Series"], first: int, last: int) -> str:
    return digest({name: series[name].sources(first, last) for name in sorted(series)})


def stamp_of(own: str, spans: Mapping[int, tuple[int, int]], series: Mapping[str, "Series"]) -> str:
    """`spans` has the first and last time at which values were sought, by window."""
    uses = (_Use(start, *spans[start], _sources(series, *spans[start])) for start in sorted(spans))
    return ";".join([own, *(" ".join(map(str, use)) for use in uses)])


def own_stamp(stamp: str) -> str:
    return stamp.partition(";")[0]


def resampled_windows(stamp: str, series: Mapping[str, "Series"]) -> list[int]:
    """The windows for which the gridded files are no longer what they were."""
    parts = (part.split() for part in stamp.split(";")[1:])
    uses = (_Use(int(window), int(first), int(last), was) for window, first, last, was in parts)
    return [use.window for use in uses if use.sources != _sources(series, use.first, use.last)]
