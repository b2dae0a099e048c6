"""A bounded look at granules, for the commands that advise before a run."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.granules.block_reader import BlockReader
from coexdbscan.granules.cf.decoding import StoredValues
from coexdbscan.granules.gridded.sampler import Sampler, samplers_of
from coexdbscan.granules.gridded.series import Series, index_series
from coexdbscan.granules.layout import Layout
from coexdbscan.granules.reader import slab_blocks
from coexdbscan.granules.slab import Slab, split_by_window
from coexdbscan.granules.view import Block, flatten
from coexdbscan.job.quantities import SECOND

HEIGHTS = "input.level"


class Look(NamedTuple):
    """A slab, and what a run would not store.

    `extremes` are those of the chosen HEIGHTS and of the variables that only `where` uses, before
    it applies. `fills` has each variable's undeclared fills, which would stop a run.
    """

    slab: Slab
    extremes: dict[str, tuple[float, float]]
    fills: dict[str, list[float]]


class _Looker(BlockReader):
    def __init__(self, layout: Layout, block: Block, samplers: Mapping[str, Sampler]) -> None:
        super().__init__(layout, block, samplers)
        self.stored: dict[str, StoredValues] = {}
        self.before_where = self.keep
        self.fills: dict[str, list[float]] = {}

    def _found_fills(self, name: str, found: list[float], why: str) -> None:
        self.fills[name] = found

    def _variables(self) -> dict[str, StoredValues]:
        stored = super()._variables()
        self.stored, self.before_where = dict(stored), self.keep.copy()
        if heights := self.layout.heights:
            chosen = flatten(self._native(heights), self.block)
            self.stored[HEIGHTS] = StoredValues(heights.decoder, chosen)
        return stored

    def look(self, start: int) -> Look:
        look = Look(self.slab(start), {}, self.fills)
        for name, (decoder, stored) in self.stored.items():
            values = decoder.decode(stored[self.before_where])
            values = values[~np.isnan(values)]
            if len(values) and (name == HEIGHTS or name in self.job.filters):
                look.extremes[name] = values.min(), values.max()
        return look


def sample_slabs(
    layout: Layout, most: int, series: Mapping[str, Series] | None = None
) -> list[Look]:
    """All of a granule's slabs if it has at most `most`, or else that many, evenly spread."""
    blocks = list(slab_blocks(layout))
    count = min(most, len(blocks))
    chosen = (blocks[(2 * i + 1) * len(blocks) // (2 * count)] for i in range(count))
    samplers = samplers_of(series or index_series(layout.job))
    return [_Looker(layout, block, samplers).look(start) for start, block in chosen]


def by_window(slabs: Sequence[Slab]) -> dict[int, dict[str, NDArray]]:
    """The columns of each window that has observations, with `time` in seconds."""
    parts = defaultdict(list)
    for slab in slabs:
        columns = {"lon": slab.lon, "lat": slab.lat, "time": slab.time / SECOND, **slab.values}
        for start, rows in split_by_window(slab).items():
            parts[start].append({name: column[rows] for name, column in columns.items()})
    return {
        start: {name: np.concatenate([part[name] for part in found]) for name in found[0]}
        for start, found in parts.items()
    }
