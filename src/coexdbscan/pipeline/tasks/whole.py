"""Loading a window, and the task that clusters one that is a single tile."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.partitioning.cells import GLOBE
from coexdbscan.pipeline.files import syncing
from coexdbscan.pipeline.tasks.duplicates import find_duplicates
from coexdbscan.pipeline.tasks.observations import INDEX_BITS, Observations, by_rank, from_records
from coexdbscan.pipeline.tasks.recipe import Recipe
from coexdbscan.pipeline.tasks.spill import EVERY_CELL, Source, load_records
from coexdbscan.pipeline.tasks.writing import Labelled, WindowWriter


class WindowInput(NamedTuple):
    """What a window is made from."""

    observations: int
    sources: list[Source]
    granules: list[str]  # names, in order of rank
    attributes: dict[str, Any]  # for its group
    units: dict[str, str]

    def count_by_granule(self, observations: Observations) -> dict[str, int]:
        counts = np.bincount(observations["rank"] >> INDEX_BITS)
        return {self.granules[number]: int(n) for number, n in enumerate(counts) if n}


class Outcome(NamedTuple):
    observations: int
    clusters: int
    noise: int
    tiles: int
    joins: int
    duplicates: dict[str, int]


def without_duplicates(
    recipe: Recipe, window: WindowInput, observations: Observations
) -> tuple[Observations, NDArray]:
    """Some of a window's observations without their duplicates, and the rows of those."""
    copies = [number for source in window.sources for number in source.copies]
    dropped = find_duplicates(observations, recipe.duplicates, window.granules, copies)
    if not len(dropped):
        return observations, dropped
    return observations.take(np.delete(np.arange(len(observations)), dropped)), dropped


def load_window(recipe: Recipe, window: WindowInput) -> tuple[Observations, dict[str, int]]:
    """A whole window in order of rank, and how many duplicates each granule lost."""
    records = load_records(window.sources, EVERY_CELL, window.observations, len(recipe.names))
    observations = from_records(recipe.names, records, by_rank(records, np.arange(len(records))))
    del records
    kept, dropped = without_duplicates(recipe, window, observations)
    return kept, window.count_by_granule(observations.take(dropped))


def cluster_window(recipe: Recipe, window: WindowInput, group: Path) -> Outcome:
    """Load, cluster and write a window that is one tile."""
    observations, duplicates = load_window(recipe, window)
    labels, core = recipe.cluster(observations)
    writer = WindowWriter(recipe, group, len(observations), int(labels.max()) + 1, window.units)
    with syncing() as sync:
        writer.declare({**window.attributes, "tiles": [GLOBE]}, sync)
        parts = []
        for chunk, (a, b) in enumerate(writer.chunks()):
            rows = Labelled(observations.between(a, b), labels[a:b], core[a:b])
            parts.append(writer.write_observations(chunk, rows, sync))
        clustered = sum(
            writer.write_table(k, parts, sync) for k in range(len(writer.table_chunks()))
        )
    return Outcome(len(labels), writer.clusters, len(labels) - clustered, 1, 0, duplicates)
