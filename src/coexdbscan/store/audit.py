"""The rule that every commit must pass: no stored observation leaves without a reason.

The audit compares the groups that a commit takes out with those that it leaves in their place,
granule by granule, from the row counts in the groups themselves. Each missing row needs a reason
that the catalogue has on record:

| Reason | The row leaves because |
|---|---|
| forgotten | The user named its granule |
| corrected | Another version of its granule has taken that granule's place |
| duplicate | Another granule's row of the same time and place stands for it |
| where | Its sample has arrived or changed, and it fails `input.where` |
| changed input | An overwrite reads the granules in another way, and no longer keeps it |

Without one the commit is refused, and the result stays as it was.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from coexdbscan.errors import ResultError
from coexdbscan.storage.location import Location
from coexdbscan.store.ahead import ahead
from coexdbscan.store.catalog import (
    CHANGED_INPUT,
    CORRECTED,
    FORGOTTEN,
    Catalog,
    GranuleRecord,
    is_older_digest,
)
from coexdbscan.store.holdings import Holding, holdings, stored_rows
from coexdbscan.store.manifest import Manifest, WindowRecord
from coexdbscan.store.metadata import DamagedError
from coexdbscan.text import counted

DUPLICATE, FILTERED = "duplicate", "where"


class LossError(ResultError):
    """A commit would have lost observations for no accepted reason."""


class State(NamedTuple):
    """The groups of observations that a result has at one moment, by the start of their window."""

    root: Location
    windows: Mapping[int, WindowRecord]
    held: Mapping[int, WindowRecord]

    @classmethod
    def of(cls, root: Location, manifest: Manifest) -> "State":
        return cls(root, dict(manifest.windows), dict(manifest.held))

    def groups(self, start: int) -> list[str]:
        return [records[start].group for records in (self.windows, self.held) if start in records]

    def rows(self, starts: Iterable[int]) -> Counter[str]:
        """By granule, the rows in these windows. A damaged group has none."""
        groups = (self.root / group for start in starts for group in self.groups(start))
        found = Counter[str]()
        for rows in ahead(self.root, _rows_if_sound, groups):
            found.update(rows)
        return found


def _rows_if_sound(group: Location) -> dict[str, int]:
    with suppress(DamagedError):
        return stored_rows(group)
    return {}


@dataclass(frozen=True)
class Audit:
    """`catalog` is the one that is being committed."""

    catalog: Catalog
    filters_on_samples: bool  # whether `input.where` uses a sampled feature

    def removals(self, before: State, after: State) -> Counter[str]:
        """How many observations leave the result's windows, by reason. Raises LossError."""

        def of_window(start: int) -> Counter[str]:
            leaving = set(before.groups(start)).difference(after.groups(start))
            remaining, removed = after.rows([start]), Counter[str]()
            for group in sorted(leaving):
                found = self._of_group(before.root / group, start, remaining)
                if start in before.windows and before.windows[start].group == group:
                    removed = found  # held rows are guarded too, but no reader ever saw them
            return removed

        starts = sorted({*before.windows, *before.held})
        changed = [each for each in starts if not {*before.groups(each)} <= {*after.groups(each)}]
        return sum(ahead(before.root, of_window, changed), Counter[str]())

    def removals_in_all(self, before: State, after: State) -> Counter[str]:
        """The same for a job that reads in another way, so that rows may change their window."""
        remaining, removed = after.rows(after.windows), Counter[str]()
        for key, rows in before._replace(held={}).rows(before.windows).items():
            record = self.catalog.by_key(key)
            if rows > remaining[key]:
                reason = record and (record.removal if record.is_pruned else CHANGED_INPUT)
                removed[_required(reason, record, key, rows)] += rows - remaining[key]
        return removed

    def _of_group(self, group: Location, start: int, remaining: Counter[str]) -> Counter[str]:
        removed = Counter[str]()
        for key, rows in _rows_if_sound(group).items():
            record, holding = self.catalog.by_key(key), holdings(group)[key]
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
        # Earlier formats have no stamp, which alone shows some replacements.
        return CORRECTED if is_older_digest(holding.digest) else ""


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
