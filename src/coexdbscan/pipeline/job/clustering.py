"""The `clustering` and `tiles` keys of a job."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import cloudpickle
from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from coexdbscan.core.constraints import Constraint, CorePredicate, check_constraints
from coexdbscan.pipeline.job import constraints as job_constraints
from coexdbscan.pipeline.job.input import absolute
from coexdbscan.pipeline.job.schema import Count, Number, Positive, Section, Whole, as_list
from coexdbscan.pipeline.quantities import SECOND, distance_km, duration_ns

_KEYS = {
    "coexdbscan": ("eps", "min_samples", "subspace", "weight", "modules", "constraints", "core"),
    "bacteria_farm": ("noise", "n_front_runners", "sample_fraction", "seed"),
}


def _build(spec: Any, info: ValidationInfo) -> Constraint:
    return job_constraints.build(spec, info.data.get("modules") or (info.context or {})["folder"])


Built = Annotated[Constraint, BeforeValidator(_build)]


class Clustering(Section):
    """The method and its parameters. Those of the other method keep their defaults.

    A radius or limit on time is in seconds.
    """

    method: Literal["coexdbscan", "bacteria_farm"] = "coexdbscan"
    eps_km: Annotated[float, BeforeValidator(distance_km)] = Field(0.0, alias="eps")
    min_samples: Count = 0
    subspace: dict[str, Positive] = Field({})
    weight: str | None = None
    modules: Path | None = None
    constraints: Annotated[list[Built], BeforeValidator(as_list)] = Field([])
    core: Built | None = None
    noise: Annotated[Number, Field(ge=0, lt=1)] = 0.05
    n_front_runners: Count = 5
    sample_fraction: Annotated[Positive, Field(le=1)] = 0.2
    seed: Annotated[Whole, Field(lt=2**32)] = 0

    @field_validator("subspace", mode="before")
    @classmethod
    def _time_in_seconds(cls, radii: Any) -> Any:
        if isinstance(radii, Mapping) and "time" in radii:
            return {**radii, "time": duration_ns(radii["time"]) / SECOND}
        return radii

    @field_validator("subspace")
    @classmethod
    def _sort(cls, radii: dict[str, float]) -> dict[str, float]:
        return dict(sorted(radii.items()))

    @field_validator("modules", mode="before")
    @classmethod
    def _locate(cls, path: Any, info: ValidationInfo) -> str:
        return absolute(str(path), (info.context or {})["folder"])

    @model_validator(mode="after")
    def _fits_method(self) -> Self:
        given = {name.removesuffix("_km") for name in self.model_fields_set} - {"method"}
        if foreign := sorted(given - set(_KEYS[self.method])):
            raise ValueError(
                f"{foreign[0]} does not apply to the method {self.method}, "
                f"which takes {', '.join(_KEYS[self.method])}"
            )
        for key in ("eps", "min_samples") if self.method == "coexdbscan" else ():
            if key not in given:
                raise ValueError(f"{key} is required")
        check_constraints(self.constraints)
        if self.core and not isinstance(self.core, CorePredicate):
            raise ValueError("core must be a CorePredicate. Other kinds go under constraints")
        if self.core and self.weight:
            raise ValueError("core replaces weight: give the weights to it as a dimension")
        return self

    def uses(self) -> dict[Any, str]:
        """Each name that clustering reads, with a field that names it."""
        uses: dict[Any, str] = dict.fromkeys(self.subspace, "clustering.subspace")
        if self.weight:
            uses[self.weight] = "clustering.weight"
        for position, constraint in enumerate(self.constraints):
            uses |= dict.fromkeys(constraint.dims(), f"clustering.constraints[{position}]")
        return uses | dict.fromkeys(self.core.dims() if self.core else (), "clustering.core")

    def has_own_code(self) -> bool:
        given = [*self.constraints, *filter(None, [self.core])]
        return any(not member.is_builtin() for item in given for member in item.members())

    def dump(self, describe: Any) -> dict[str, Any]:
        """JSON data, with each constraint as `describe` gives it."""
        if self.method == "bacteria_farm":
            return {key: getattr(self, key) for key in ("method", *_KEYS[self.method])}
        return {
            "method": self.method,
            "eps": f"{self.eps_km} km",
            "min_samples": self.min_samples,
            "subspace": {n: f"{r} s" if n == "time" else r for n, r in self.subspace.items()},
            "weight": self.weight,
            "constraints": [describe(constraint) for constraint in self.constraints],
            "core": self.core and describe(self.core),
        }

    # Dask tries plain pickle first, which would name a user's class instead of sending it.
    def __getstate__(self) -> dict[Any, Any]:
        return {"pickled": cloudpickle.dumps(super().__getstate__())}

    def __setstate__(self, state: dict[Any, Any]) -> None:
        super().__setstate__(cloudpickle.loads(state["pickled"]))


class Tiles(Section):
    """Tiles adapt to hold `max_points` each, unless `size` fixes a grid, in degrees."""

    max_points: Count = 2_000_000
    size: Annotated[Positive, Field(le=360)] | None = None
    exact: bool = False
