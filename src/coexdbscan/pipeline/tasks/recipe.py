"""The part of a job that says how to cluster observations, as tasks carry it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.constraints import Constraint, dependencies
from coexdbscan.core.dbscan import Clustering, Neighbourhoods
from coexdbscan.core.settings import Settings
from coexdbscan.core.sphere import unit_vectors
from coexdbscan.errors import ConstraintError
from coexdbscan.partitioning.halos import Halo, halo_for
from coexdbscan.pipeline.tasks.observations import FIXED_COLUMNS, Observations

if TYPE_CHECKING:
    from coexdbscan.pipeline.job import Job


def _digest(constraint: Constraint) -> tuple[str, str]:
    return type(constraint).__name__, dependencies(constraint).digest()


@dataclass(frozen=True)
class Recipe:
    """Exactly one of `settings` (CoExDBSCAN) and `farm` (Bacteria-Farm's arguments) is set."""

    columns: tuple[str, ...]  # variables and features
    duplicates: str
    max_points: int
    tile_size: float | None = None
    exact: bool = False
    settings: Settings | None = None
    subspace: tuple[str, ...] = ()
    weight: str | None = None
    farm: dict[str, Any] | None = None
    digests: frozenset[tuple[str, str]] = frozenset()  # of the constraints, on the driver

    @classmethod
    def of(cls, job: "Job") -> "Recipe":
        method: Any = job.clustering
        common = tuple(job.columns), job.input.duplicates, job.tiles.max_points
        if method.method == "bacteria_farm":
            names = "noise", "n_front_runners", "sample_fraction", "seed"
            return cls(*common, farm={name: getattr(method, name) for name in names})
        settings = Settings(
            method.eps_km,
            method.min_samples,
            "great_circle",
            tuple(method.constraints),
            method.core,
            tuple(method.subspace.values()),
        )
        exact = settings.has_gates and (job.tiles.exact or bool(settings.of_kind("admit")))
        return cls(
            *common,
            tile_size=job.tiles.size,
            exact=exact,
            settings=settings,
            subspace=tuple(method.subspace),
            weight=method.weight,
            digests=frozenset(map(_digest, settings.members())),
        )

    @property
    def names(self) -> tuple[str, ...]:
        """The columns of `Observations`."""
        return FIXED_COLUMNS + self.columns

    @property
    def grows_in_tiles(self) -> bool:
        """Whether gates apply tile by tile, which makes the tiling part of the result."""
        return self.settings is not None and self.settings.has_gates and not self.exact

    @property
    def halo(self) -> Halo:
        assert self.settings
        return halo_for(self.settings, self.grows_in_tiles)

    def is_one_tile(self, count: int) -> bool:
        return self.farm is not None or (self.tile_size is None and count <= self.max_points)

    def points(self, observations: Observations) -> NDArray[np.float64]:
        """Unit vectors, followed by the subspace's features."""
        vectors = unit_vectors(observations["lon"], observations["lat"])
        extra = [observations.numbers(name) for name in self.subspace]
        return np.column_stack([vectors, *extra]) if extra else vectors

    def weights(self, observations: Observations) -> NDArray[np.float64] | None:
        return observations.numbers(self.weight) if self.weight else None

    def neighbourhoods(
        self, observations: Observations, pair_values: NDArray | None = None
    ) -> Neighbourhoods:
        assert self.settings
        self._require_same_code(self.settings)
        points = self.points(observations)
        return Neighbourhoods(points, self.settings, observations.numbers, pair_values=pair_values)

    def _require_same_code(self, settings: Settings) -> None:
        """A worker that outlives a run keeps its modules, and the Numba functions it was sent."""
        names = {name for name, _ in self.digests}
        for name, digest in map(_digest, settings.members()):
            if name in names and (name, digest) not in self.digests:
                raise ConstraintError(
                    f"a worker has another version of the code that {name} uses. "
                    "Restart the workers, as with client.restart(), and see that they import the "
                    "same files."
                )

    def cluster(self, observations: Observations) -> Clustering:
        """Cluster at least one observation as one tile, taking rows as ranks."""
        if self.farm is not None:
            from coexdbscan.core.farm import farm_labels  # it needs SciPy, which is slow to load

            labels = farm_labels(self.points(observations), **self.farm, on_sphere=True)
            return Clustering(labels, np.zeros(len(labels), np.bool_))
        around = self.neighbourhoods(observations)
        return around.label(around.find_core(self.weights(observations)))
