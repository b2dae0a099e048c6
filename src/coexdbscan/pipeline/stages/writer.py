"""Writing a clustered window as a Zarr group, whole or a chunk at a time."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.border_table import Borders
from coexdbscan.core.moments import Moments
from coexdbscan.pipeline.recipe import Recipe
from coexdbscan.pipeline.stages.table import Table
from coexdbscan.pipeline.windows.integers import NO_INTEGERS, Integers
from coexdbscan.pipeline.windows.observations import INDEX_MASK, Observations
from coexdbscan.storage.location import Location, Put
from coexdbscan.store import groups
from coexdbscan.store.groups import (
    BORDERS,
    CHUNK_ROWS,
    INDEX_BITS,
    TABLE,
    TABLE_CHUNK_ROWS,
    TABLE_GROUP,
    Column,
)
from coexdbscan.store.integers import ATTRIBUTE, converted


class Labelled(NamedTuple):
    observations: Observations
    labels: NDArray
    core: NDArray[np.bool_]


@dataclass(frozen=True)
class WindowWriter:
    """Writes the group of a window with this many observations, clusters and borders."""

    recipe: Recipe
    folder: Location
    observations: int
    clusters: int
    borders: int
    units: dict[str, str]
    integers: Integers = NO_INTEGERS

    @property
    def _table(self) -> Table:
        return Table(self.recipe, self.units)

    def declare(self, put: Put) -> None:
        """Write the arrays' metadata. It comes first, as it makes the folders for the chunks."""
        statistics, table = self._table.names(), self.folder / TABLE
        for folder in (self.folder, self.folder / TABLE_GROUP):
            folder.make_folder()
        shape = {"observation": self.observations}
        integers = self.integers.traits
        arrays = groups.columns_of(list(self.recipe.columns), self.units, integers)
        for name, column in arrays.items():
            if name in integers:
                column.attributes[ATTRIBUTE] = int(integers[name])
            groups.declare_array(self.folder / name, column, shape, CHUNK_ROWS, put)
        shape = {"label": self.clusters, "statistic": len(statistics)}
        column = Column("float64", "NaN", {"statistics": statistics})
        groups.declare_array(table, column, shape, TABLE_CHUNK_ROWS, put)
        attributes = {}
        if self.recipe.method.has_borders:
            attributes["borders"] = self.borders
            shape = {"border": self.borders, "column": len(Borders._fields)}
            column = Column("float64", "NaN", {"columns": list(Borders._fields)})
            groups.declare_array(self.folder / BORDERS, column, shape, TABLE_CHUNK_ROWS, put)
        groups.write_group(self.folder / TABLE_GROUP, attributes, put)

    def describe(
        self, attributes: dict[str, Any], tiles: Sequence[object], rows: Counter[int], put: Put
    ) -> None:
        """Write the group's own metadata. `rows` counts the observations of each granule."""
        conventions = {"Conventions": "CF-1.11", "featureType": "point"}
        counts = [rows[number] for number in range(len(attributes.get("granules", ())))]
        contents = {"tiles": tiles, "rows": counts, "columns": list(self.recipe.columns)}
        groups.write_group(self.folder, conventions | attributes | contents, put)

    @property
    def files(self) -> int:
        """How many the group has: the metadata of two groups and each array, and the chunks."""
        arrays = len(groups.FIXED) + len(self.recipe.columns)
        borders = 1 + len(self._border_chunks()) if self.recipe.method.has_borders else 0
        return 3 + arrays * (1 + len(self.chunks())) + len(self.table_chunks()) + borders

    def chunks(self) -> list[tuple[int, int]]:
        return groups.chunk_ranges(self.observations, CHUNK_ROWS)

    def table_chunks(self) -> list[tuple[int, int]]:
        return groups.chunk_ranges(self.clusters, TABLE_CHUNK_ROWS)

    def _border_chunks(self) -> list[tuple[int, int]]:
        return groups.chunk_ranges(self.borders, TABLE_CHUNK_ROWS)

    def write_borders(self, borders: Borders, put: Put) -> None:
        rows, length = np.column_stack(borders), groups.chunk_rows(self.borders, TABLE_CHUNK_ROWS)
        for chunk, (start, stop) in enumerate(self._border_chunks()):
            groups.write_chunk(self.folder / BORDERS, chunk, length, rows[start:stop], put)

    def write_observations(self, chunk: int, rows: Labelled, put: Put) -> tuple[NDArray, Moments]:
        """Write one chunk of every array, and return its part of the cluster table."""
        observations = rows.observations
        arrays = {
            "label": rows.labels.astype(np.int32, copy=False),
            "is_core": rows.core,
            "granule": (observations["rank"] >> INDEX_BITS).astype(np.int32),
            "index": observations["rank"] & INDEX_MASK,
        } | {name: observations[name] for name in observations.names[1:]}
        for name, traits in self.integers.traits.items():
            arrays[name] = converted(arrays[name], traits.dtype)
        length = groups.chunk_rows(self.observations, CHUNK_ROWS)
        for name, values in arrays.items():
            groups.write_chunk(self.folder / name, chunk, length, values, put)
        return self._table.part(observations, rows.labels)

    def write_table(self, chunk: int, parts: Iterable[tuple[NDArray, Moments]], put: Put) -> int:
        """Write one chunk of the table from all parts, and count its clusters' observations."""
        start, stop = self.table_chunks()[chunk]

        def within(labels: NDArray, moments: Moments) -> tuple[NDArray, Moments]:
            rows = slice(*np.searchsorted(labels, [start, stop]))
            return labels[rows] - start, Moments(*(array[rows] for array in moments))

        table = self._table.rows((within(*part) for part in parts), stop - start)
        length = groups.chunk_rows(self.clusters, TABLE_CHUNK_ROWS)
        rows = np.column_stack([*table.values()])
        groups.write_chunk(self.folder / TABLE, chunk, length, rows, put)
        return int(table["size"].sum())
