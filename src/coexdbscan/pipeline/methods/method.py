"""The method interface: its keys in a job, clustering a window, tiles, memory and parameters."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from coexdbscan.core.dbscan.neighbourhoods import Labels
from coexdbscan.execution.stages import Stages
from coexdbscan.job.clustering import Clustering
from coexdbscan.job.schema import Count
from coexdbscan.partitioning.halos import Halo
from coexdbscan.partitioning.tiles import Plan
from coexdbscan.pipeline.windows.observations import Observations
from coexdbscan.pipeline.windows.tiles import Span, Tiled
from coexdbscan.pipeline.windows.window import Tile
from coexdbscan.storage.arrays import ArrayWriter
from coexdbscan.store.format import WindowRecord

_SHARED_KEYS = {"min_cluster_size", "where"}


class Tiling(ABC):
    """How a method clusters a window in tiles."""

    changes_labels: ClassVar[bool] = False
    """Whether other tiles could give other labels, which makes the tiling part of the result."""

    @property
    @abstractmethod
    def halo(self) -> Halo: ...

    @abstractmethod
    def cluster(self, tile: Tile, plan: Plan, findings: ArrayWriter) -> list[Span]:
        """On a worker: write `rank` and `core` of the owned points, and whatever `join` needs.

        Return which rows of the findings are for which other tiles.
        """

    @abstractmethod
    def join(self, tiled: Tiled) -> Stages[int]:
        """Write each tile's `clusters` file, and return how many pieces were joined."""


class Method(Clustering, ABC):
    """Its fields are the keys under `clustering`. Tasks carry it to the workers."""

    title: ClassVar[str]

    min_cluster_size: Count = 1
    """A smaller region joins its best neighbour under a merge constraint.
    Any other smaller cluster becomes noise."""

    def identity(self) -> dict[str, object]:
        return self.model_dump(exclude=_SHARED_KEYS) | self._shared_keys()

    def _shared_keys(self) -> dict[str, object]:
        """Defaults are left out, as results from before these keys do not have them."""
        return self.model_dump(include=_SHARED_KEYS, exclude_defaults=True)

    @abstractmethod
    def cluster(self, observations: Observations) -> Labels:
        """Cluster at least one observation as one tile, taking rows as ranks.

        It applies `min_cluster_size`, which the merge does for a window in tiles.
        """

    def label(self, observations: Observations) -> Labels:
        """As `cluster`, for any number of observations."""
        if len(observations):
            return self.cluster(observations)
        return Labels(np.empty(0, np.int64), np.empty(0, np.bool_))

    @abstractmethod
    def bytes_per_point(self, columns: int) -> int:
        """An upper estimate of a task's peak memory for each observation of this many columns."""

    def tiling(self, exact: bool) -> Tiling | None:
        """None if it needs a window whole. `exact` asks for the labels of one tile."""
        return None

    @property
    def has_borders(self) -> bool:
        """Whether `cluster` gives borders, and its tiling's `join` writes the file `borders`."""
        return False

    def fits(self) -> list[tuple[tuple[str, ...], str]]:
        """The (x, y) of the least-squares fits that belong in the cluster table."""
        return []

    def parameters(self) -> dict[str, float]:
        """The numbers that a sweep may vary, by name."""
        return {}

    def prepare(self) -> None:
        """On the driver, before any work: fail on what only compiling users' code can show."""

    def kernels(self) -> object:
        """JSON data that differs between jobs that need different kernels."""
        return self.method

    def rehearse(self) -> None:
        """Compile those of its kernels that need no observations, while a worker does the rest."""

    def advice(self, windows: Sequence[WindowRecord]) -> str:
        """What to try, if the windows that a run wrote show no structure."""
        return ""
