"""Which track each cluster is on, decided one window after another."""

import numpy as np
from numpy.typing import NDArray

from coexdbscan.analysis.tracks.matching import NONE, Earlier, Later, Rules, match
from coexdbscan.analysis.tracks.overlaps import Overlaps

BEGINNINGS = ["birth", "split", "gap", "first window"]
ENDINGS = ["end", "merge", "gap", "last window"]
ALONE, WITH_OTHER, _GAP, _EDGE = range(4)  # positions in BEGINNINGS and ENDINGS
_SHRUNK = 0.75  # a cluster that keeps less than this share may have split, with a part hidden


class Lineage:
    """For each cluster, by (window, label): its track, and what would begin or end one there.

    `offsets` has the first row of each window, and then the number of rows. `centres` has the
    longitudes and latitudes, which must be final for a window before it is added.
    """

    def __init__(self, offsets: NDArray, sizes: NDArray, centres: NDArray) -> None:
        self._offsets, count, self.tracks = offsets, offsets[-1], 0
        self.sizes, self.centres = sizes, centres
        self.track, self.split_from, self.merged_into = (np.full(count, NONE) for _ in range(3))
        self.began, self.ended = np.full((2, count), _EDGE, np.int8)
        self.overlap = np.full(count, np.nan)
        self._loose = np.ones(count, np.bool_)  # a later cluster may yet continue it
        self._shrunk = np.zeros(count, np.bool_)

    def rows(self, number: int) -> NDArray[np.int64]:
        return np.arange(*self._offsets[number : number + 2])

    def awaited(self, number: int) -> NDArray[np.int64]:
        """The rows of a window's clusters of which all or a part may be hidden since."""
        rows = self.rows(number)
        return rows[self._loose[rows] | self._shrunk[rows]]

    def start(self, number: int) -> None:
        """Add a window that follows no other."""
        self._number(self.rows(number))
        if number:
            self.began[self.rows(number)] = self.ended[self.rows(number - 1)] = _GAP

    def follow(self, number: int, earlier: NDArray, overlaps: Overlaps, rules: Rules) -> None:
        """Add a window, given its overlaps with the rows `earlier`, by position in each."""
        rows, sizes = self.rows(number), self.sizes
        recent = earlier >= self._offsets[number - 1]
        before = Earlier(sizes[earlier], self.centres[:, earlier], recent, self._loose[earlier])
        matches = match(overlaps, before, Later(sizes[rows], self.centres[:, rows]), rules)

        paired = matches.continues != NONE
        sources, heirs = earlier[matches.continues[paired]], rows[paired]
        self.track[heirs] = self.track[sources]
        self._number(rows)
        self.overlap[rows] = matches.likeness
        self._loose[sources] = False
        self._shrunk[sources] = sizes[heirs] < _SHRUNK * sizes[sources]

        split = matches.split_from != NONE
        parents = earlier[matches.split_from[split]]
        self.split_from[rows[split]] = self.track[parents]
        self.began[rows] = np.where(split, WITH_OTHER, ALONE)
        self._shrunk[parents] = False

        # A hidden cluster seems to merge into any neighbour, but only a true merge makes that grow.
        growth = sizes[rows]
        growth[paired] -= sizes[sources]
        merging = np.flatnonzero(matches.merges_into != NONE)
        absorbed = 2 * growth[matches.merges_into[merging]] >= sizes[earlier[merging]]
        self._loose[earlier[merging[absorbed]]] = False
        merging = merging[absorbed | recent[merging]]
        self.ended[earlier[recent]] = ALONE
        self.ended[earlier[merging]] = WITH_OTHER
        self.merged_into[earlier[merging]] = self.track[rows[matches.merges_into[merging]]]

    def _number(self, rows: NDArray) -> None:
        new = rows[self.track[rows] == NONE]
        self.track[new] = self.tracks + np.arange(len(new))
        self.tracks += len(new)
