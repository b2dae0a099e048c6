"""The granules whose observations a result lacks, kept on record so that no hole is hidden.

A granule that is bad, or that leaves the input before it is stored, is on record with its problem
until it is read or the user forgets it. A forgotten granule stays on record without a problem, for
as long as a window lacks it.
"""

from collections.abc import Container, Iterable, Mapping

from coexdbscan.granules.parts import part_suffix, whole_name
from coexdbscan.granules.suffixes import uncompressed
from coexdbscan.granules.versions import superseded
from coexdbscan.pipeline.request import Request
from coexdbscan.store.format import Absence, GranuleRecord


class Holes:
    """Keeps what a manifest stores as `missing`. The input has the `present` and the `arriving`."""

    def __init__(
        self, missing: Mapping[str, Absence], present: Container[str], arriving: Container[str]
    ) -> None:
        self._missing, self._present, self._arriving = dict(missing), present, arriving

    def entries(self) -> dict[str, Absence]:
        return dict(self._missing)

    def adopt(self, missing: Mapping[str, Absence]) -> None:
        self._missing = dict(missing)

    def _is_listed(self, name: str) -> bool:
        return name in self._present or name in self._arriving

    def note_problem(self, name: str, folder: str, windows: Iterable[int], problem: str) -> None:
        self._missing[name] = Absence(sorted(windows), problem, folder)

    def note_forgotten(self, name: str, windows: Iterable[int]) -> None:
        earlier = self._missing.get(name, Absence([]))
        self._missing[name] = Absence(sorted({*earlier.windows, *windows}))

    def note_present(self, name: str) -> None:
        self._missing.pop(name, None)

    def lost(self, request: Request) -> dict[str, str]:
        """Why each granule was never stored, of those that have left the chosen windows' input."""
        return {
            name: absence.problem
            for name, absence in self._missing.items()
            if absence.problem and not self._is_listed(name) and request.reaches(absence.windows)
        }

    def forget(self, request: Request) -> list[str]:
        """Accept the loss of the granules that the user names, and return their names."""
        named = [n for n in self.lost(request) if request.forgets(n, self._missing[n].folder)]
        for name in named:
            self.note_forgotten(name, ())
        return named

    def forget_old(self, request: Request) -> None:
        """Drop the holes that lie wholly in windows which are too old to keep."""
        for name, absence in list(self._missing.items()):
            if absence.windows and all(map(request.is_too_old, absence.windows)):
                del self._missing[name]

    def tidy(
        self,
        windows: set[int],
        live: Iterable[GranuleRecord],
        tried: Iterable[str],
        versions: str | None,
    ) -> None:
        """Drop the entries that no longer stand for a hole.

        `windows` are those that are committed or pending, `live` the granules that the result has,
        and `tried` those that this run has opened.
        """
        for name, absence in list(self._missing.items()):
            if not absence.problem and windows.isdisjoint(absence.windows):
                del self._missing[name]
        absent = [name for name in self._missing if not self._is_listed(name)]
        if not absent:
            return
        names = {record.name for record in live}
        newer = superseded(versions, {*names, *absent}) if versions else {}
        # The granule may be back compressed, in another folder, or cut into other parts.
        files = {_endings(_path(name))[-1] for name in absent}
        known = (name for name in names if not part_suffix(name))
        paths = {_path(name) for name in (*tried, *known)}
        paths = {path for path in paths if path.rpartition("/")[2] in files}
        endings = {ending for path in paths for ending in _endings(path)}
        for name in absent:
            is_back = _path(name) in endings or not paths.isdisjoint(_endings(_path(name)))
            if is_back or newer.get(name) in names:
                del self._missing[name]


def _path(name: str) -> str:
    return uncompressed(whole_name(name))


def _endings(path: str) -> list[str]:
    """A path, and what is left of it without each of its leading folders."""
    steps = path.split("/")
    return ["/".join(steps[start:]) for start in range(len(steps))]
