"""The rows that a result has stored, which can stand in for granules."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from coexdbscan.storage.location import Location
from coexdbscan.store.commit import State
from coexdbscan.store.format import GranuleRecord, Lost
from coexdbscan.store.holdings import Holding, holdings, stored_rows
from coexdbscan.store.metadata import DamagedError


class StoredGroup(NamedTuple):
    """A group with observations of one window."""

    name: str
    start: int
    observations: int
    is_held: bool  # if so, it has no labels and still has its duplicates
    is_overwritten: bool  # whether it belongs to the result that a draft is to replace


class StoredRows:
    """The groups of `own`, and of the result that it is to replace, if it is a draft.

    What a group holds is read when it is first needed, unless it is `known` by the group's name.
    Groups are never modified, so every answer depends only on the two manifests.
    """

    def __init__(
        self,
        root: Location,
        own: State,
        overwritten: State | None = None,
        known: Mapping[str, Mapping[str, Holding]] | None = None,
    ) -> None:
        self.root, self.own, self.overwritten = root, own, overwritten
        self._known = dict(known or {})
        self._problems: dict[str, str] = {}

    def read_ahead(self) -> None:
        """Read what every group of the overwritten result holds, with many requests at once."""

        def read(name: str) -> None:
            with suppress(DamagedError):
                self._known[name] = holdings(self.root / name)

        if self.overwritten and self.root.is_remote:
            self.root.map(read, [record.group for record in self.overwritten.manifest.records()])

    def has_rows(self) -> bool:
        return any(state.manifest.records() for state in (self.own, self.overwritten) if state)

    def groups(self, start: int) -> list[StoredGroup]:
        """Return a window's groups, with the one to prefer first."""
        return [
            StoredGroup(records[start].group, start, records[start].observations, is_held, is_old)
            for state, is_old in ((self.own, False), (self.overwritten, True))
            if state
            for records, is_held in ((state.manifest.held, True), (state.manifest.windows, False))
            if start in records
        ]

    def committed(self, start: int) -> StoredGroup | None:
        """Return the group that a new revision of a window would replace."""
        return next((g for g in self.groups(start) if not (g.is_held or g.is_overwritten)), None)

    def holdings(self, group: StoredGroup | None) -> Mapping[str, Holding]:
        """Return a group's granules by key, in order of rank. One that cannot serve has none."""
        if group is None or self.problem(group):
            return {}
        return self._known[group.name]

    def problem(self, group: StoredGroup) -> str:
        """Return why a group cannot serve, or else ""."""
        if group.name not in self._known and group.name not in self._problems:
            try:
                self._known[group.name] = holdings(self.root / group.name)
            except DamagedError as error:
                self.give_up(group, error.finding)
        return self._problems.get(group.name, "")

    def give_up(self, group: StoredGroup, why: str) -> None:
        self._problems[group.name] = why

    def has(self, group: StoredGroup | None, record: GranuleRecord) -> bool:
        """Whether a group stores what a granule now gives its window."""
        holding = self.holdings(group).get(record.key)
        return bool(group and holding and holding.digest == record.digest_in(group.start))

    def duplicates(self, group: StoredGroup, key: str) -> list[Lost]:
        """Return the rows of a granule that a group left out as duplicates."""
        state = self.overwritten if group.is_overwritten else self.own
        record = state.catalog.by_key(key) if state and not group.is_held else None
        return record.lost_in(group.start) if record else []

    def rows(self, group: StoredGroup) -> dict[str, int]:
        """Count a group's rows of each granule, by key."""
        with suppress(DamagedError):
            return stored_rows(self.root, group.name, self.holdings(group))
        return {}

    def rows_given(self, record: GranuleRecord, start: int) -> int:
        """Count the observations that a granule gave a window, as far as they were stored."""
        for group in (each for each in self.groups(start) if self.has(each, record)):
            duplicates = sum(each["count"] for each in self.duplicates(group, record.key))
            return self.rows(group).get(record.key, 0) + duplicates
        return 0
