"""What a granule took from gridded files, so that a change in them redoes only its own windows."""

from collections.abc import Mapping
from functools import cache, partial
from typing import TYPE_CHECKING

from coexdbscan.pipeline.digest import digest
from coexdbscan.store.catalog import GranuleRecord, Sampling

if TYPE_CHECKING:
    from coexdbscan.granules.gridded.series import Series


def _sources(series: Mapping[str, "Series"], first: int, last: int) -> str:
    return digest({name: series[name].sources(first, last) for name in sorted(series)})


def samplings(
    spans: Mapping[int, tuple[int, int]], series: Mapping[str, "Series"]
) -> list[Sampling]:
    """`spans` has the first and last time at which values were sought, by window."""
    return [
        Sampling(window=start, first=first, last=last, sources=_sources(series, first, last))
        for start, (first, last) in sorted(spans.items())
    ]


class Resampled:
    """Gives the windows in which the gridded files are no longer what a granule found."""

    def __init__(self, series: Mapping[str, "Series"]) -> None:
        self._has_files = bool(series)
        self._sources = cache(partial(_sources, series))

    def __call__(self, record: GranuleRecord) -> list[int]:
        if not self._has_files:
            return []
        return [
            each["window"]
            for each in record.sampled
            if each["sources"] != self._sources(each["first"], each["last"])
        ]
