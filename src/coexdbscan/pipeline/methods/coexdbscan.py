"""CoExDBSCAN in a job: its keys, and clustering observations on the sphere."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import (
    BeforeValidator,
    Field,
    PrivateAttr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from coexdbscan.core.clustering import cluster
from coexdbscan.core.constraints.kinds import (
    Constraint,
    CorePredicate,
    check_constraints,
    dependencies,
)
from coexdbscan.core.dbscan.neighbourhoods import Labels, Neighbourhoods
from coexdbscan.core.dbscan.settings import Settings
from coexdbscan.core.sphere import KM_PER_DEGREE, unit_vectors
from coexdbscan.errors import ConstraintError
from coexdbscan.job import constraints as job_constraints
from coexdbscan.job.clustering import Tiles
from coexdbscan.job.paths import absolute
from coexdbscan.job.quantities import SECOND, distance_km, duration_ns
from coexdbscan.job.schema import Count, Positive, as_list
from coexdbscan.pipeline.methods.dividing import Dividing
from coexdbscan.pipeline.methods.joining import Growing, GrowingIslands, Linking
from coexdbscan.pipeline.methods.method import Method, Tiling
from coexdbscan.pipeline.windows.observations import Observations
from coexdbscan.store.borders import REGIONS
from coexdbscan.store.format import WindowRecord
from coexdbscan.text import counted

_MOST_TILES_ACROSS_EPS = 100
_REGIONS_VERSION = 2  # of how a merge constraint divides, so that no result mixes two ways
_DIVIDING_BYTES = 100  # for each point, if all lie near a border


def _build(spec: object, info: ValidationInfo) -> Constraint:
    return job_constraints.build(spec, info.data.get("modules") or (info.context or {})["folder"])


Built = Annotated[Constraint, BeforeValidator(_build)]


class CoExDBSCANMethod(Method):
    """DBSCAN by great-circle distance, with constraints on how clusters grow."""

    title = "CoExDBSCAN"

    eps_km: Annotated[float, BeforeValidator(distance_km)] = Field(alias="eps")
    """The largest distance between neighbours, with its unit: `m` or `km`."""
    min_samples: Count
    """The neighbours, itself included, that make an observation core."""
    subspace: dict[str, Positive] = Field({})
    """A radius for each name that joins the distance. One radius counts as much as eps."""
    weight: str | None = None
    """The variable or feature that weighs each observation towards `min_samples`."""
    modules: Path | None = None
    """The folder in which your own constraints' modules are sought first, if not the job's."""
    constraints: Annotated[list[Built], BeforeValidator(as_list)] = Field([])
    """A list of `{type: ..., parameter: ...}`."""
    core: Built | None = None
    """Your own core predicate, in the form of a constraint."""

    _digests: frozenset[tuple[str, str]] = PrivateAttr(frozenset())  # of the driver's code

    @field_validator("subspace", mode="before")
    @classmethod
    def _time_in_seconds(cls, radii: object) -> object:
        if isinstance(radii, Mapping) and "time" in radii:
            return {**radii, "time": duration_ns(radii["time"]) / SECOND}
        return radii

    @field_validator("subspace")
    @classmethod
    def _sort(cls, radii: dict[str, float]) -> dict[str, float]:
        return dict(sorted(radii.items()))

    @field_validator("modules", mode="before")
    @classmethod
    def _locate(cls, path: object, info: ValidationInfo) -> str:
        return absolute(str(path), (info.context or {})["folder"])

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        check_constraints(self.constraints)
        if self.core and not isinstance(self.core, CorePredicate):
            raise ValueError("core must be a CorePredicate. Other kinds go under constraints")
        if self.core and self.weight:
            raise ValueError("core replaces weight: give the weights to it as a dimension")
        return self

    def check_tiles(self, tiles: Tiles) -> None:
        least = self.eps_km / KM_PER_DEGREE / _MOST_TILES_ACROSS_EPS
        if tiles.size and tiles.size < least:
            raise ValueError(
                f"tiles.size: {tiles.size:g}° is below the limit of {least:.3g}°, which is "
                f"1/{_MOST_TILES_ACROSS_EPS} of eps. Every tile reads all that lies within eps of "
                "it. Use tiles several times as wide as eps, or leave the size out"
            )

    def uses(self) -> dict[str, str]:
        uses = dict.fromkeys(self.subspace, "clustering.subspace")
        if self.weight:
            uses[self.weight] = "clustering.weight"
        fields = {f"constraints[{k}]": each for k, each in enumerate(self.constraints)}
        for field, constraint in (fields | ({"core": self.core} if self.core else {})).items():
            uses |= dict.fromkeys(map(str, constraint.dims()), f"clustering.{field}")
        return uses

    def identity(self) -> dict[str, object]:
        identity = self._dump(lambda constraint: constraint.describe())
        return identity | ({REGIONS: _REGIONS_VERSION} if self.settings.merge else {})

    def document(self, folder: Path) -> dict[str, object]:
        document = self._dump(job_constraints.document)
        if not all(member.is_builtin() for member in self.settings.members()):
            document["modules"] = str(self.modules or folder)
        return document

    def _dump(self, describe: Callable[[Constraint], object]) -> dict[str, object]:
        return {
            "method": self.method,
            "eps": f"{self.eps_km} km",
            "min_samples": self.min_samples,
            "subspace": {n: f"{r} s" if n == "time" else r for n, r in self.subspace.items()},
            "weight": self.weight,
            "constraints": [describe(constraint) for constraint in self.constraints],
            "core": self.core and describe(self.core),
            **self._shared_keys(),
        }

    @property
    def settings(self) -> Settings:
        assert isinstance(self.core, CorePredicate | None)
        constraints, radii = tuple(self.constraints), tuple(self.subspace.values())
        return Settings(
            self.eps_km,
            self.min_samples,
            "great_circle",
            constraints,
            self.core,
            radii,
            self.min_cluster_size,
        )

    def cluster(self, observations: Observations) -> Labels:
        self._require_same_code()
        points, weights = self.points(observations), self.weights(observations)
        return cluster(points, self.settings, observations.numbers, weights)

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
        self._require_same_code()
        points = self.points(observations)
        return Neighbourhoods(points, self.settings, observations.numbers, pair_values=pair_values)

    def tiling(self, exact: bool) -> Tiling:
        if self.settings.merge:
            return Dividing(self)
        if not self.settings.has_gates:
            return Linking(self)
        return GrowingIslands(self) if exact or self.settings.of_kind("admit") else Growing(self)

    def bytes_per_point(self, columns: int) -> int:
        read = sum(len(each.dims()) for each in self.constraints) + len(self.subspace)
        dividing = _DIVIDING_BYTES if self.settings.merge else 0
        return max(16 * columns + 40, 8 * columns + 190 + 32 * read + dividing)

    @property
    def has_borders(self) -> bool:
        return self.settings.merge is not None

    def fits(self) -> list[tuple[tuple[str, ...], str]]:
        return self.settings.regressions()

    def parameters(self) -> dict[str, float]:
        return self.settings.parameters()

    def prepare(self) -> None:
        self.settings.compile(only_users=True)
        self._digests = frozenset(map(_digest, self.settings.members()))

    def _require_same_code(self) -> None:
        """A worker that outlives a run keeps its modules, and the Numba functions it was sent."""
        names = {name for name, _ in self._digests}
        for name, digest in map(_digest, self.settings.members()):
            if name in names and (name, digest) not in self._digests:
                raise ConstraintError(
                    f"a worker has another version of the code that {name} uses. "
                    "Restart the workers, as with client.restart(), and see that they import the "
                    "same files."
                )

    def kernels(self) -> object:
        kinds = [(type(each).__name__, len(each.dims())) for each in self.settings.members()]
        return [kinds, self.weight is None]

    def rehearse(self) -> None:
        """A graph of one point needs no index, which leaves that to the other worker."""
        if self.settings.merge:
            return self.settings.compile()
        graph = SimpleNamespace(shape=(1, 1), indptr=np.arange(2), indices=np.arange(1))
        settings = Settings(
            1, self.min_samples, "precomputed", self.constraints, self.settings.core
        )
        ones = np.ones(1)
        cluster(graph, settings, lambda dim: ones, ones if self.weight else None)

    def advice(self, windows: Sequence[WindowRecord]) -> str:
        merge = self.settings.merge
        wanted = merge.n_clusters if merge else None
        if undivided := sum(window.clusters > wanted for window in windows) if wanted else 0:
            return (
                f"In {counted(undivided, 'window')}, density alone gives more than n_clusters, so "
                "no cluster was divided. Raise eps or n_clusters, or give penalty in its place."
            )
        if fewer := sum(1 < window.clusters < wanted for window in windows) if wanted else 0:
            return (
                f"In {counted(fewer, 'window')}, the observations are too few for n_clusters. "
                "Lower n_clusters, min_cluster_size or min_samples."
            )
        if not windows or any(window.clusters > 1 for window in windows):
            return ""
        observations = sum(window.clustered for window in windows)
        noise = sum(window.noise for window in windows)
        smaller = "lower min_cluster_size, " if self.min_cluster_size > 1 else ""
        if not observations:
            return "No observation was clustered: none meets clustering.where, or has its values."
        loosen = (
            f"Raise eps, {smaller}lower min_samples or loosen the pair constraints. "
            "`coexdbscan suggest` finds an eps for the share of noise that you want."
        )
        if noise == observations:
            return f"Everything is noise in the {counted(len(windows), 'window')} written. {loosen}"
        if any(window.clusters == 0 for window in windows):
            return ""
        which = "The window" if len(windows) == 1 else f"Each of the {len(windows):,} windows"
        found = f"{which} written has only one cluster"
        if noise > observations / 2:
            return f"{found}, and most observations are noise. If you expect more: {loosen}"
        if wanted == 1:
            return ""
        if wanted:
            ways = "lower min_cluster_size" if smaller else "see that the positions differ"
        elif merge:
            ways = f"{smaller}lower penalty or give n_clusters"
        elif self.settings.has_gates:
            ways = f"{smaller}lower eps, raise min_samples or lower the constraints' delta"
        else:
            ways = f"{smaller}lower eps, raise min_samples or add or tighten a constraint"
        return (
            f"{found}. If you expect more, {ways}. "
            "`coexdbscan sweep` compares several values at once."
        )


def _digest(constraint: Constraint) -> tuple[str, str]:
    return type(constraint).__name__, dependencies(constraint).digest()
