"""The rule that every commit must pass: no stored observation leaves without a reason.

The audit compares the groups that a commit takes out with those that it leaves in their place,
granule by granule, from the row counts in the groups themselves. Each missing row needs a reason
that the catalogue has on record:

| Reason | The row leaves because |
|---|---|
| forgotten | The user named its granule, or a date before which its window lies |
| corrected | Another version of its granule has taken that granule's place |
| duplicate | Another granule's row of the same time and place stands for it |
| where | Its sample has arrived or changed, and it fails `input.where` |
| changed input | An overwrite reads the granules in another way, and no longer keeps it |

Without one the commit is refused, and the result stays as it was.
"""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from coexdbscan.errors import ResultError
from coexdbscan.storage.location import Location
from coexdbscan.store.ahead import ahead
from coexdbscan.store.catalog import Catalog
from coexdbscan.store.format import (
    CHANGED_INPUT,
    CORRECTED,
    DUPLICATE,
    FILTERED,
    FORGOTTEN,
    GranuleRecord,
    Manifest,
)
from coexdbscan.store.holdings import Holding, holdings, stored_rows
from coexdbscan.store.metadata import DamagedError
from coexdbscan.store.migrate import is_comparable
from coexdbscan.text import counted


class LossError(ResultError):
    """A commit would have lost observations for no accepted reason."""


@dataclass(frozen=True)
class Audit:
    """Compares manifests of the result at `root`. `catalog` is the one that is being committed."""

    root: Location
    catalog: Catalog
    filters_on_samples: bool  # whether `input.where` uses a sampled feature

    def removals(self, before: Manifest, after: Manifest) -> Counter[str]:
        """Count the observations that leave the result's windows, by reason. Raises LossError."""

        def of_window(start: int) -> Counter[str]:
            window, removed = before.windows.get(start), Counter[str]()
            if after.forgotten_before is not None and start < after.forgotten_before:
                return Counter({FORGOTTEN: window.observations}) if window else removed
            remaining = self._rows(after.groups_at(start))
            for group in sorted(set(before.groups_at(start)) - staying):
                found = self._of_group(group, start, remaining)
                if window and window.group == group:
                    removed = found  # held rows are guarded too, but no reader ever saw them
            return removed

        staying = set(after.groups())
        changed = sorted({each.start for each in before.records() if each.group not in staying})
        return sum(ahead(self.root, of_window, changed), Counter[str]())

    def removals_in_all(self, before: Manifest, after: Manifest) -> Counter[str]:
        """The same for a job that reads in another way, so that rows may change their window."""
        remaining, removed = self._rows(each.group for each in after.records()), Counter[str]()
        for key, rows in self._rows(each.group for each in before.windows.values()).items():
            record = self.catalog.by_key(key)
            if rows > remaining[key]:
                reason = record and (record.removal if record.is_pruned else CHANGED_INPUT)
                removed[_required(reason, record, key, rows)] += rows - remaining[key]
        return removed

    def _rows(self, groups: Iterable[str]) -> Counter[str]:
        """Count the rows in some groups, by granule. A damaged group has none."""
        found = Counter[str]()
        for rows in ahead(self.root, self._rows_if_sound, groups):
            found.update(rows)
        return found

    def _rows_if_sound(self, group: str) -> dict[str, int]:
        with suppress(DamagedError):
            return stored_rows(self.root, group, holdings(self.root / group))
        return {}

    def _of_group(self, group: str, start: int, remaining: Counter[str]) -> Counter[str]:
        removed = Counter[str]()
        for key, rows in self._rows_if_sound(group).items():
            record, holding = self.catalog.by_key(key), holdings(self.root / group)[key]
            missing = rows - remaining[key]
            if record and _is_corrected(record, holding, start):
                removed[CORRECTED] += rows
            elif missing > 0:
                reason = record and self._reason(record, holding, start, missing)
                removed[_required(reason, record, key, missing)] += missing
        return +removed

    def _reason(self, record: GranuleRecord, holding: Holding, start: int, missing: int) -> str:
        """Why a window may lose rows of a granule, or "" if it may not."""
        if named := removal_from(record, start):
            return named
        if missing <= sum(each["count"] for each in record.lost_in(start)):
            return DUPLICATE
        if record.is_pruned or gives(record, holding, start):
            return ""
        if "#" in record.name:  # a part of a table, which has been cut in other places
            return CORRECTED
        if self.filters_on_samples:
            return FILTERED
        # Such a window also lacks the stamp, which alone shows some replacements.
        return "" if is_comparable(holding.digest) else CORRECTED


def removal_from(record: GranuleRecord, start: int) -> str:
    """Why a granule as a whole is to leave a window that holds it, or "" if it is not."""
    if record.is_pruned:
        return record.removal
    return FORGOTTEN if FORGOTTEN in record.dropped and start not in record.windows else ""


def gives(record: GranuleRecord, holding: Holding, start: int) -> bool:
    """Whether a granule still gives a window the observations that were stored."""
    return start in record.windows and record.digest_in(start) == holding.digest


def _is_corrected(record: GranuleRecord, holding: Holding, start: int) -> bool:
    """Whether the file has changed since it was stored, and its observations with it."""
    if record.is_pruned or removal_from(record, start):
        return False
    return not holding.is_of(record.fingerprint, record.stamp) and not gives(record, holding, start)


def _required(reason: str | None, record: GranuleRecord | None, key: str, rows: int) -> str:
    if not reason:
        raise LossError(
            f"A commit was refused, as it would have lost {counted(rows, 'stored observation')} "
            f"of {record.name if record else key}, which was neither forgotten nor corrected. "
            "The result keeps them. This is a fault in coexdbscan: please report it."
        )
    return reason
