"""Writing a clustered window as a Zarr group, whole or a chunk at a time."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.moments import Moments
from coexdbscan.pipeline.observations import INDEX_BITS, INDEX_MASK, Observations
from coexdbscan.pipeline.recipe import Recipe
from coexdbscan.pipeline.table import Table
from coexdbscan.storage.disk import OnDisk
from coexdbscan.storage.location import Location
from coexdbscan.store import groups
from coexdbscan.store.groups import CHUNK_ROWS, TABLE, TABLE_CHUNK_ROWS, Column

Sync = Callable[[Location], None]


class Labelled(NamedTuple):
    observations: Observations
    labels: NDArray
    core: NDArray[np.bool_]


@dataclass(frozen=True)
class WindowWriter:
    """Writes the group of a window with this many observations and clusters."""

    recipe: Recipe
    folder: Location
    observations: int
    clusters: int
    units: dict[str, str]

    @property
    def _path(self) -> Path:
        return Path(str(self.folder))

    @property
    def _table(self) -> Table:
        return Table(self.recipe, self.units)

    def declare(self, attributes: dict[str, Any], sync: Sync) -> None:
        """Write all metadata. It comes first, as it makes the folders for the chunks."""
        statistics, table = self._table.names(), self._path / TABLE
        for folder in (self._path, table.parent):
            folder.mkdir(exist_ok=True)
        shape = {"observation": self.observations}
        for name, column in groups.columns_of(list(self.recipe.columns), self.units).items():
            sync(OnDisk(groups.declare_array(self._path / name, column, shape, CHUNK_ROWS)))
        shape = {"label": self.clusters, "statistic": len(statistics)}
        column = Column("float64", "NaN", {"statistics": statistics})
        sync(OnDisk(groups.declare_array(table, column, shape, TABLE_CHUNK_ROWS)))
        sync(OnDisk(groups.declare_group(table.parent, {})))
        conventions = {"Conventions": "CF-1.11", "featureType": "point"}
        columns = {"columns": list(self.recipe.columns)}
        sync(OnDisk(groups.declare_group(self._path, conventions | attributes | columns)))

    def chunks(self) -> list[tuple[int, int]]:
        return groups.chunk_ranges(self.observations, CHUNK_ROWS)

    def table_chunks(self) -> list[tuple[int, int]]:
        return groups.chunk_ranges(self.clusters, TABLE_CHUNK_ROWS)

    def write_observations(self, chunk: int, rows: Labelled, sync: Sync) -> tuple[NDArray, Moments]:
        """Write one chunk of every array, and return its part of the cluster table."""
        observations = rows.observations
        arrays = {
            "label": rows.labels.astype(np.int32, copy=False),
            "is_core": rows.core,
            "granule": (observations["rank"] >> INDEX_BITS).astype(np.int32),
            "index": observations["rank"] & INDEX_MASK,
        } | {name: observations[name] for name in observations.names[1:]}
        length = groups.chunk_rows(self.observations, CHUNK_ROWS)
        for name, values in arrays.items():
            sync(OnDisk(groups.write_chunk(self._path / name, chunk, length, values)))
        return self._table.part(observations, rows.labels)

    def write_table(self, chunk: int, parts: Iterable[tuple[NDArray, Moments]], sync: Sync) -> int:
        """Write one chunk of the table from all parts, and count its clusters' observations."""
        start, stop = self.table_chunks()[chunk]

        def within(labels: NDArray, moments: Moments) -> tuple[NDArray, Moments]:
            rows = slice(*np.searchsorted(labels, [start, stop]))
            return labels[rows] - start, Moments(*(array[rows] for array in moments))

        table = self._table.rows((within(*part) for part in parts), stop - start)
        length = groups.chunk_rows(self.clusters, TABLE_CHUNK_ROWS)
        rows = np.column_stack([*table.values()])
        sync(OnDisk(groups.write_chunk(self._path / TABLE, chunk, length, rows)))
        return int(table["size"].sum())
