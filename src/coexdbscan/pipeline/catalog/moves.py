"""Telling that a granule which has just been read is a known one under a new name.

Equal observations are not enough, as without times two days may have them. The file must also have
kept its own name, or its size and modification time.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator

from coexdbscan.granules.suffixes import uncompressed
from coexdbscan.store.catalog import Catalog, version_of
from coexdbscan.store.format import GranuleRecord
from coexdbscan.store.migrate import is_comparable


class Moves:
    """`has_left` says whether a name has left the input."""

    def __init__(self, catalog: Catalog, has_left: Callable[[str], bool]) -> None:
        self._catalog, self._has_left = catalog, has_left
        self._departed: dict[int, dict[str, list[str]]] = {}  # by window and mark

    def former_names(self, record: GranuleRecord) -> Iterator[str]:
        """Yield the names of the departed granules that a new one may be."""
        departed = self._departed_from(record.windows[0]) if record.windows else {}
        for name in (name for mark in _marks(record) for name in departed.get(mark, ())):
            known = self._catalog.records.get(name)
            if known and known.windows == record.windows and _is_the_same(known, record):
                yield name

    def _departed_from(self, start: int) -> dict[str, list[str]]:
        if start not in self._departed:
            self._departed[start] = defaultdict(list)
            for member in self._catalog.members(start):
                for mark in _marks(member) if self._has_left(member.name) else ():
                    self._departed[start][mark].append(member.name)
        return self._departed[start]


def _is_the_same(known: GranuleRecord, new: GranuleRecord) -> bool:
    if is_comparable(known.digests[0]):
        return known.digests == new.digests
    return (_marks(known), known.kept) == (_marks(new), new.kept)


def _marks(record: GranuleRecord) -> tuple[str, str]:
    """Return what a file may keep when it moves: its own name, and its fingerprint."""
    file_name = version_of(record.name)[0].rpartition("/")[2]
    return uncompressed(file_name), record.fingerprint
