"""Going through a result's windows, with only those that a track may still reach on scratch."""

from bisect import bisect_left
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from coexdbscan.analysis.tracks.centres import area_centres
from coexdbscan.analysis.tracks.lineage import Lineage
from coexdbscan.analysis.tracks.matching import Rules
from coexdbscan.analysis.tracks.overlaps import Clusters, Overlaps, overlaps_of
from coexdbscan.core.dbscan.settings import Settings
from coexdbscan.execution.stages import Stages, Work
from coexdbscan.pipeline.session import Session
from coexdbscan.pipeline.sources.results import ResultSource, stored_members
from coexdbscan.pipeline.windows.window import Window
from coexdbscan.store.chunk import Chunk
from coexdbscan.store.result import StoredResult


class Linker:
    """Fills a lineage. `labels` has the label of each of its rows."""

    def __init__(
        self, result: StoredResult, labels: NDArray, lineage: Lineage, session: Session
    ) -> None:
        self._result, self._labels, self._lineage, self._session = result, labels, lineage, session
        self._starts = [record.start for record in result.records]
        self._source = stored_members(result)
        self._windows: dict[int, Window] = {}  # on scratch, by number
        self._rows: dict[int, NDArray] = {}  # of the clusters that each of those holds

    def link(self, rules: Rules, max_gap: int, length_ns: int) -> None:
        settings = Settings(rules.distance_km, 1, "great_circle")
        reach = (int(max_gap) + 1) * length_ns
        for windows in self._source.batches(self._session):
            batch = [bisect_left(self._starts, window.start) for window in windows]
            self._windows |= zip(batch, windows, strict=True)
            self._rows |= {number: self._lineage.rows(number) for number in batch}
            centring = (Work(self._windows[number].title, self._centre(number)) for number in batch)
            for rows, centres in self._session.workers.run(centring):
                self._lineage.centres[:, rows] = centres
            # What is hidden is known only once the window before is matched. Without that to wait
            # for, a batch's windows are all measured at once.
            for group in [[number] for number in batch] if max_gap else [batch]:
                earlier = {number: self._within(number, reach) for number in group}
                work = (
                    Work(self._windows[number].title, self._measure(numbers, number, settings))
                    for number, numbers in earlier.items()
                    if numbers
                )
                found = dict(self._session.workers.run(work))
                for number, numbers in earlier.items():
                    if numbers:
                        rows = np.concatenate([self._rows[each] for each in numbers])
                        self._lineage.follow(number, rows, found.pop(number), rules)
                    else:
                        self._lineage.start(number)
                    self._retire(number, reach)

    def _centre(self, number: int) -> Stages[tuple[NDArray, NDArray]]:
        """Return the rows of a window's clusters, and their centres of area."""
        rows, lineage, eps_km = self._rows[number], self._lineage, self._result.manifest.eps_km
        clusters = self._labels[rows], lineage.sizes[rows], lineage.centres[:, rows]
        return rows, (yield from area_centres(self._windows[number], eps_km, *clusters))

    def _within(self, number: int, reach: int) -> list[int]:
        """The windows on scratch that a window may follow, latest first."""
        numbers, earlier = [], number - 1
        while earlier >= 0 and self._starts[number] - self._starts[earlier] <= reach:
            if earlier in self._windows:
                numbers.append(earlier)
            earlier -= 1
        return numbers

    def _measure(
        self, earlier: list[int], later: int, settings: Settings
    ) -> Stages[tuple[int, Overlaps]]:
        *before, after = (
            Clusters(self._windows[number], self._labels[self._rows[number]])
            for number in [*earlier, later]
        )
        found = yield from overlaps_of(before, after, settings)
        return later, found

    def _retire(self, number: int, reach: int) -> None:
        """Of the windows before this one, keep only the clusters that the next may continue."""
        following = self._starts[number + 1] if number + 1 < len(self._starts) else np.inf
        for earlier in [number - 1, *self._within(number, reach)[1:]]:
            if earlier not in self._windows:
                continue
            rows = self._lineage.awaited(earlier)
            wanted = len(rows) and following - self._starts[earlier] <= reach
            if wanted and 2 * len(rows) > len(self._rows[earlier]) and earlier < number - 1:
                continue  # too few have turned up to be worth reading the rest again
            self._source.release(self._windows.pop(earlier))
            del self._rows[earlier]
            if wanted:
                part = self._result.window(self._starts[earlier])
                extract = partial(_members_of, self._source.extract, self._labels[rows])
                [self._windows[earlier]] = ResultSource(part, (), extract).read(self._session)
                self._rows[earlier] = rows


def _members_of(
    extract: Callable[[Chunk], list[NDArray]], labels: NDArray, chunk: Chunk
) -> list[NDArray]:
    """The columns of `stored_members`, whose second is the label, for some clusters alone."""
    columns = extract(chunk)
    rows = np.flatnonzero(np.isin(columns[1], labels))
    return [column[rows] for column in columns]
