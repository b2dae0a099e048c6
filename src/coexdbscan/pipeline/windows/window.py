"""A window whose observations are on scratch, and loading it whole or a tile at a time."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.partitioning.cells import Rectangle
from coexdbscan.partitioning.halos import OWNED, Halo
from coexdbscan.pipeline.windows.derivation import Derivation
from coexdbscan.pipeline.windows.duplicates import (
    NO_DUPLICATES,
    Duplicates,
    Loss,
    find_duplicates,
    losses,
)
from coexdbscan.pipeline.windows.integers import NO_INTEGERS, Integers
from coexdbscan.pipeline.windows.observations import FIXED_COLUMNS, Observations
from coexdbscan.pipeline.windows.spill import Segments, count_below, load_around, load_columns


class Tile(NamedTuple):
    """A rectangle's observations and those of its halo, in order of rank."""

    observations: Observations
    zone: NDArray[np.int8]  # OWNED, MARGIN or HALO
    duplicates: Observations  # the owned ones that were dropped
    losses: list[Loss]  # and to whom
    set_aside: Observations  # the owned ones that are not to be clustered


class Whole(NamedTuple):
    """All of a window's observations, each kind in order of rank."""

    observations: Observations
    losses: list[Loss]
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
    derivation: Derivation = Derivation({}, {})
    copies: Mapping[int, int] = {}  # by number, the granules with the bytes of an earlier one
    integers: Integers = NO_INTEGERS
    variables: tuple[str, ...] = ()  # the columns in which duplicates must agree

    @property
    def names(self) -> tuple[str, ...]:
        """The columns of its `Observations`."""
        return FIXED_COLUMNS + self.columns

    def count_below(self, keys: NDArray[np.int64]) -> NDArray[np.int64]:
        """How many observations have a cell key below each of these."""
        return count_below(self.spills, keys)

    def load(self) -> Whole:
        observations = Observations(
            self.names, load_columns(self.spills, self.size, len(self.names))
        )
        observations = self.integers.unified(observations)
        dropped = self._duplicates(observations)
        lost, observations = losses(observations, dropped), observations.without(dropped.rows)
        self.derivation.fill_whole(observations)
        aside = self.derivation.set_aside(observations)
        return Whole(observations.without(aside), lost, observations.take(aside))

    def load_tile(self, box: Rectangle, halo: Halo, load: int) -> Tile:
        """`load` is how many observations lie in the cells that cover the box and its halo."""
        columns, zone = load_around(self.spills, box, halo, load, len(self.names))
        observations = Observations(self.names, columns)
        del columns
        observations = self.integers.unified(observations)
        dropped = self._duplicates(observations)
        own = dropped.take(zone[dropped.rows] == OWNED)
        duplicates, lost = observations.take(own.rows), losses(observations, own)
        observations, zone = observations.without(dropped.rows), np.delete(zone, dropped.rows)
        self.derivation.fill_tile(observations, box, halo.width)
        aside = self.derivation.set_aside(observations)
        own_aside = observations.take(aside[zone[aside] == OWNED])
        return Tile(
            observations.without(aside), np.delete(zone, aside), duplicates, lost, own_aside
        )

    def _duplicates(self, observations: Observations) -> Duplicates:
        if self.duplicates is None:
            return NO_DUPLICATES
        return find_duplicates(
            observations, self.duplicates, self.granules, self.copies, self.variables
        )
