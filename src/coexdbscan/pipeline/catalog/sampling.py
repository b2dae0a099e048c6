"""What a granule took from gridded files, so that a change in them redoes only its own windows.

A file that arrives or is replaced makes the samples out of date. A file that is purged does not:
the stored values stay.
"""

import math
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING

from coexdbscan.pipeline.catalog.contents import digest_of
from coexdbscan.store import migrate
from coexdbscan.store.digest import digest
from coexdbscan.store.format import GranuleRecord, Sampling

if TYPE_CHECKING:
    from coexdbscan.granules.gridded.series import Series


def _sources(series: Mapping[str, "Series"], first: int, last: int) -> tuple[str, list[str]]:
    """A digest of all that the files have for these times, and one of each file's version."""
    sources = {name: series[name].sources(first, last) for name in sorted(series)}
    versions = {(name, *version) for name, each in sources.items() for version in each.versions}
    return digest(sources), sorted(digest(each)[:8] for each in versions)


def sampling(
    series: Mapping[str, "Series"], window: int, span: tuple[int, int], total: int
) -> Sampling:
    """`span` has the first and last time sought, and `total` is the sum of the samples' hashes."""
    sources, files = _sources(series, *span)
    values = digest_of(total, units_of(series), series)
    first, last = span
    return Sampling(
        window=window, first=first, last=last, sources=sources, files=files, values=values
    )


def units_of(series: Mapping[str, "Series"]) -> dict[str, str]:
    return {name: each.units for name, each in series.items()}


class GriddedFiles:
    """The files of a job's sampled features as they are now, against what granules found."""

    def __init__(self, series: Mapping[str, "Series"]) -> None:
        self.series = series
        dated = [each for each in series.values() if not (each.is_static or each.spec.climatology)]
        self._latest = min((each.steps.when.stamps[-1] for each in dated), default=math.inf)
        self._sources = cache(lambda first, last: _sources(series, first, last))

    def outdated(self, record: GranuleRecord) -> list[int]:
        """The windows for which the files have something that they lacked when a granule asked."""
        if not self.series:
            return []
        return [each["window"] for each in record.sampled if self._has_news(each)]

    def are_purged(self, record: GranuleRecord, start: int) -> bool:
        """Whether some of the files that a granule used in a window are gone, and none is new."""
        found = record.sampling_in(start) if self.series else None
        return found is not None and self._has_changed(found) and not self._has_news(found)

    def cannot_correct(self, record: GranuleRecord, start: int) -> bool:
        """Whether the files are too few to replace what release 0.2.0 sampled in a window."""
        found = record.sampling_in(start) if self.series else None
        if found is None:
            return False
        span = found["first"], found["last"]
        lacks = any(each.lacks_files_to_correct(*span) for each in self.series.values())
        return lacks or self.are_purged(record, start)

    def _has_changed(self, found: Sampling) -> bool:
        return self._sources(found["first"], found["last"])[0] != found["sources"]

    def _has_news(self, found: Sampling) -> bool:
        if migrate.dropped_rows_after(found, self._latest):
            return True
        files = set(self._sources(found["first"], found["last"])[1])
        are_only_fewer = not files or files < set(found.get("files", ()))
        return self._has_changed(found) and not are_only_fewer
