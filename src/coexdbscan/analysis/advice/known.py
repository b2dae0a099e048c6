"""Turn an entry of the table of products into paths and keys for one granule."""

import math
import posixpath
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from coexdbscan.analysis.advice.readings import Reading, Readings
from coexdbscan.analysis.advice.stated_dates import Part
from coexdbscan.analysis.advice.trials import trial_job
from coexdbscan.errors import JobError
from coexdbscan.granules.cf.times import has_epoch
from coexdbscan.granules.formats.granule_file import Array
from coexdbscan.granules.products.table import describing, matching, with_choices
from coexdbscan.job.products import Product


class _Found(NamedTuple):
    """An array, and the `path` by which a job reads it: in all like groups, with subscripts."""

    array: Array
    path: str


class KnownProduct:
    """An entry that describes the granule. Only a trial tells whether its choices fit."""

    def __init__(self, title: str, entry: Product, readings: Readings) -> None:
        self.title, self.entry, self._readings = title, entry, readings

    def _find(self, pattern: str, near: Array | None = None) -> _Found | None:
        """Return the matching array in the group closest to `near`, or else the largest."""
        name, bracket, subscripts = pattern.partition("[")
        arrays = self._readings.arrays

        def rank(array: Array) -> tuple[int, ...]:
            groups = [posixpath.dirname(each.path) for each in (array, near or array)]
            shared = len(posixpath.commonpath(groups)) if near else math.prod(array.shape)
            return shared, -len(array.path)

        best = max((arrays[path] for path in matching(name, arrays)), key=rank, default=None)
        if best is None:
            return None
        return _Found(best, self._readings.starred(best.path) + bracket + subscripts)

    def main_variables(self) -> Iterator[tuple[Array, list[Reading]]]:
        """Yield those of the entry's variables that the granule has, with the ways to read each."""
        for pattern in self.entry.variables:
            found = self._find(pattern)
            if found and "[" not in pattern:
                yield found.array, self._readings.all(found.array)
            elif found:
                yield found.array, [Reading(found.path, self._level_keys(found.array))]

    def _level_keys(self, near: Array) -> dict[str, object]:
        level = self.entry.level
        heights = self._find(level.heights, near) if level else None
        if not (level and heights):
            return {}
        nearest = level.nearest if self._readings.level is None else self._readings.level
        return {"level": {"nearest": nearest, "in": heights.path}}

    def positions(self, near: Array) -> dict[str, object]:
        """Return `lon` and `lat`, or nothing unless the entry names both and both are there."""
        if not (self.entry.lon and self.entry.lat):
            return {}
        lon, lat = self._find(self.entry.lon, near), self._find(self.entry.lat, near)
        return {"lon": lon.path, "lat": lat.path} if lon and lat else {}

    def time(self, near: Array) -> list[Part]:
        """Return the parts of the time, or none unless the granule has them all as described."""
        try:
            specs = trial_job("-", {"time": self.entry.time}).input.time
        except JobError as error:
            raise JobError(f"the entry {self.title}: {error}") from None
        parts = []
        for spec in specs:
            found = self._find(spec.path, near) if spec.path else None
            # A file that gives the epoch itself has been converted, and knows better.
            if spec.path and (found is None or (spec.units and has_epoch(found.array))):
                return []
            parts.append(spec.long_form("", path=found.path) if found else spec.long_form(""))
        return parts

    def quality_filter(self, near: Array) -> tuple[str, str] | None:
        """Return the quality variable's path and the condition on it, if the granule has it."""
        quality = self.entry.quality
        found = self._find(quality.path, near) if quality else None
        return (found.path, quality.keep) if quality and found else None


def known_products(readings: Readings, own: Mapping[str, Product]) -> list[KnownProduct]:
    """Return the entries that describe the granule and name a variable of it, best first."""
    entries = describing(readings.file, with_choices(own))
    known = [KnownProduct(title, entry, readings) for title, entry in entries]
    return [product for product in known if any(product.main_variables())]
