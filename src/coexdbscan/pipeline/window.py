"""A window whose observations are on scratch, and loading it whole or a tile at a time."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.partitioning.cells import Rectangle, cover
from coexdbscan.partitioning.halos import OUTSIDE, OWNED, Halo, zones
from coexdbscan.pipeline.derivation import Derivation
from coexdbscan.pipeline.duplicates import find_duplicates
from coexdbscan.pipeline.observations import (
    FIXED_COLUMNS,
    INDEX_BITS,
    LAT,
    LON,
    Observations,
    by_rank,
    from_records,
)
from coexdbscan.pipeline.spill import EVERY_CELL, Segments, count_below, load_records


class Tile(NamedTuple):
    """A rectangle's observations and those of its halo, in order of rank."""

    observations: Observations
    zone: NDArray[np.int8]  # OWNED, MARGIN or HALO
    duplicates: Observations  # the owned ones that were dropped
    set_aside: Observations  # the owned ones that are not to be clustered


class Whole(NamedTuple):
    """All of a window's observations, each kind in order of rank."""

    observations: Observations
    duplicates: Observations
    set_aside: Observations


class Window(NamedTuple):
    """Any worker can load it."""

    start: int  # in ns since 1970
    title: str  # how messages name it
    size: int  # its observations, with any duplicates
    columns: tuple[str, ...]  # variables and features
    units: dict[str, str]
    granules: list[str]  # names, in order of rank
    spills: list[Segments]
    duplicates: str | None  # the job's policy, or None if there can be none
    derivation: Derivation = Derivation({})

    @property
    def names(self) -> tuple[str, ...]:
        """The columns of its `Observations`."""
        return FIXED_COLUMNS + self.columns

    def count_below(self, keys: NDArray[np.int64]) -> NDArray[np.int64]:
        """How many observations have a cell key below each of these."""
        return count_below(self.spills, keys)

    def count_by_granule(self, observations: Observations) -> dict[str, int]:
        counts = np.bincount(observations["rank"] >> INDEX_BITS)
        return {self.granules[number]: int(n) for number, n in enumerate(counts) if n}

    def load(self) -> Whole:
        records = load_records(self.spills, EVERY_CELL, self.size, len(self.names))
        observations = from_records(self.names, records, by_rank(records, np.arange(self.size)))
        del records
        dropped = self._duplicate_rows(observations)
        observations, duplicates = observations.without(dropped), observations.take(dropped)
        self.derivation.fill_whole(observations)
        aside = self.derivation.set_aside(observations)
        return Whole(observations.without(aside), duplicates, observations.take(aside))

    def load_tile(self, box: Rectangle, halo: Halo, load: int) -> Tile:
        """`load` is how many observations lie in the cells that cover the box and its halo."""
        records = load_records(self.spills, cover(box, halo.width), load, len(self.names))
        zone = zones(box, halo, *records[:, LON : LAT + 1].view(np.float64).T)
        rows = by_rank(records, np.flatnonzero(zone != OUTSIDE))
        observations, zone = from_records(self.names, records, rows), zone[rows]
        del records
        dropped = self._duplicate_rows(observations)
        duplicates = observations.take(dropped[zone[dropped] == OWNED])
        observations, zone = observations.without(dropped), np.delete(zone, dropped)
        self.derivation.fill_tile(observations, box, halo.width)
        aside = self.derivation.set_aside(observations)
        own_aside = observations.take(aside[zone[aside] == OWNED])
        return Tile(observations.without(aside), np.delete(zone, aside), duplicates, own_aside)

    def _duplicate_rows(self, observations: Observations) -> NDArray[np.int64]:
        if self.duplicates is None:
            return np.empty(0, np.int64)
        copies = [number for spill in self.spills for number in spill.copies]
        return find_duplicates(observations, self.duplicates, self.granules, copies)
