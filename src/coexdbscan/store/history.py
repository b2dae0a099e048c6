"""The earlier states of a result, and how long the groups that it has replaced must stay.

Groups are never modified, so an old manifest is a whole state for as long as its groups exist. A
run that changes the result saves the manifest that it found, and lists that in `history`. Every
group that a commit takes out is `retired`, with the time. So a state can need only those groups
that were retired when it was replaced, or later, and all that were retired before the oldest state
may go once readers have had time to finish.
"""

import math
import time
from collections.abc import Callable

from coexdbscan.storage.location import Location
from coexdbscan.store.catalog import read_part, write_part
from coexdbscan.store.format import EarlierState, Manifest
from coexdbscan.store.manifest import decode_manifest

READER_GRACE_SECONDS = 3600  # a replaced group stays this long, for readers that had it open
STATE_SECONDS = 30 * 86400


def needed_groups(manifest: Manifest) -> set[str]:
    """Return the groups that a result, its earlier states or its readers may use."""
    oldest = manifest.history[0].replaced if manifest.history else math.inf
    read_until = time.time() - READER_GRACE_SECONDS
    kept = (group for group, at in manifest.retired.items() if at >= oldest or at > read_until)
    return {*manifest.groups(), *(state.group for state in manifest.history), *kept}


def read_state(root: Location, state: EarlierState) -> Manifest:
    return decode_manifest(read_part(root, state.group), root / state.group)


def states_to_keep(states: list[EarlierState], room: int, now: float) -> list[EarlierState]:
    """Drop the expired states, and then the oldest until the others fit in `room` bytes.

    The state that a rollback would restore always fits, and so do any that were undone since.
    """
    states = [state for state in states if now - state.replaced <= STATE_SECONDS]
    latest = max((k for k, state in enumerate(states) if not state.is_undone), default=0)
    first, size = 0, sum(state.size for state in states)
    while first < latest and size > room:
        size -= states[first].size
        first += 1
    return states[first:]


def has_changed(before: Manifest, after: Manifest) -> bool:
    """Whether users would see a difference, and not only the run's own bookkeeping."""

    def seen(manifest: Manifest) -> tuple[set[str], set[str], int | None]:
        forgotten = {name for name, each in manifest.missing.items() if not each.problem}
        groups = {record.group for record in manifest.records()}
        return groups, forgotten, manifest.forgotten_before

    return seen(before) != seen(after)


class History:
    """Writes `history` and `retired` into each manifest that succeeds the one that was `found`.

    The groups that `found` no longer needs must have been deleted. If not `keeps_states`, no state
    is kept, and no group waits for readers.
    """

    def __init__(
        self,
        root: Location,
        found: Manifest,
        new_name: Callable[[str], str],
        keeps_states: bool = True,
    ) -> None:
        self._root, self._found, self._new_name = root, found, new_name
        self._keeps_states = keeps_states
        needed = needed_groups(found)
        self._retired = {group: at for group, at in found.retired.items() if group in needed}
        self._committed = set(found.groups())
        # States must stay in order even if this machine's clock is behind the last writer's.
        self._began = max([time.time(), *(state.replaced for state in found.history)])
        self._saved: str | None = None  # the group that holds `found`
        self._sizes = {record.group: record.size for record in found.records() if record.size}

    def note_run(self, manifest: Manifest) -> None:
        """Prepare a manifest that a run is about to commit."""
        states = self._found.history if self._keeps_states else []
        if self._keeps_states and self._found.stored and has_changed(self._found, manifest):
            states = [*states, self._save(manifest, is_undone=False)]
        room = sum(record.size for record in manifest.records()) + len(self._found.stored or b"")
        self._note(manifest, states_to_keep(states, room, self._began))

    def note_return(self, manifest: Manifest, state: EarlierState) -> None:
        """Prepare the manifest of an earlier `state`, which is about to be committed again."""
        others = [each for each in self._found.history if each != state]
        self._note(manifest, [*others, self._save(manifest, is_undone=not state.is_undone)])

    def _note(self, manifest: Manifest, states: list[EarlierState]) -> None:
        manifest.history = states
        named = set(manifest.groups())
        now = max(time.time(), self._began) if self._keeps_states else 0.0
        retired = dict.fromkeys(sorted(self._committed), now) | self._retired
        manifest.retired = {group: at for group, at in retired.items() if group not in named}
        self._retired, self._committed = dict(manifest.retired), named

    def _save(self, successor: Manifest, is_undone: bool) -> EarlierState:
        found = self._found
        if self._saved is None:
            assert found.stored
            self._saved = self._new_name("state")
            write_part(self._root, self._saved, found.stored)
        own = {self._saved, *found.groups()}.difference(successor.groups())
        unknown = list(own - self._sizes.keys())
        sizes = self._root.map(lambda group: (self._root / group).total_bytes(), unknown)
        self._sizes.update(zip(unknown, sizes, strict=True))
        return EarlierState(
            group=self._saved,
            replaced=self._began,
            size=sum(self._sizes[group] for group in own),
            updated=found.updated,
            windows=len(found.windows),
            observations=sum(record.observations for record in found.windows.values()),
            is_undone=is_undone,
        )
