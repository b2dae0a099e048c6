"""A result, or the draft of one, as a run finds it."""

from typing import NamedTuple

from coexdbscan.pipeline.books.memory import Memory
from coexdbscan.pipeline.books.restore import Rewrite
from coexdbscan.storage.location import Location
from coexdbscan.store.audit import State
from coexdbscan.store.catalog import Catalog
from coexdbscan.store.manifest import Manifest


class Standing(NamedTuple):
    root: Location
    manifest: Manifest
    catalog: Catalog

    def groups(self, start: int) -> list[Location]:
        """Where it has observations of a window."""
        state = State(self.root, self.manifest.windows, self.manifest.held)
        return [self.root / group for group in state.groups(start)]

    def memories(self, rewrite: Rewrite) -> list[Memory]:
        return [Memory(*self, rewrite, is_held) for is_held in (True, False)]
