"""What a clustering computes, apart from its data."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.constraints.compiler import address_of
from coexdbscan.core.constraints.kinds import (
    AtLeast,
    Constraint,
    CorePredicate,
    Dim,
    MergeConstraint,
    check_constraints,
)
from coexdbscan.core.index.space import CHEBYSHEV, EUCLIDEAN, MANHATTAN
from coexdbscan.core.sphere import chord
from coexdbscan.errors import ConstraintError, JobError

METRICS = {
    "euclidean": EUCLIDEAN,
    "manhattan": MANHATTAN,
    "chebyshev": CHEBYSHEV,
    "great_circle": EUCLIDEAN,
    "precomputed": EUCLIDEAN,
}
NORMS = {"euclidean": 2, "manhattan": 1, "chebyshev": math.inf, "great_circle": 2}
_OTHER_NAMES = {
    "l2": "euclidean",
    "l1": "manhattan",
    "cityblock": "manhattan",
    "infinity": "chebyshev",
    "haversine": "great_circle",
}
_OWN_PARAMETERS = "eps", "min_samples", "min_cluster_size"
# Unit vectors are rounded. Allowing for it (13 nm) keeps points exactly eps apart neighbours.
_CHORD_ROUNDING = 2e-15


def metric_named(name: object, p: object = None) -> str:
    """The one of `METRICS` that scikit-learn knows by this name. Only Minkowski's has a `p`."""
    known = [*METRICS, *_OTHER_NAMES, "minkowski", "p"]
    if not isinstance(name, str) or name not in known:
        raise JobError(
            f"metric must be one of {', '.join(known)}, not {name!r}. "
            "For any other, give the distances as precomputed"
        )
    if name not in ("minkowski", "p"):
        return _OTHER_NAMES.get(name, name)
    for metric, norm in NORMS.items():
        if norm == (2 if p is None else p):
            return metric
    raise JobError(f"p must be 1, 2 or infinity, not {p!r}. Or give the distances as precomputed")


@dataclass(frozen=True)
class Settings:
    """With `great_circle`, eps is in km and points are unit vectors.

    Their last `len(radii)` dimensions are features, in which a difference of one radius counts
    as much as eps does.
    """

    eps: float
    min_samples: int
    metric: str = "euclidean"
    constraints: Sequence[Constraint] = ()
    core: CorePredicate | None = None
    radii: Sequence[float] = ()
    min_cluster_size: int = 1

    def __post_init__(self) -> None:
        for name, value in [("eps", self.eps), *(("a subspace radius", r) for r in self.radii)]:
            if not isinstance(value, Real) or not 0 < float(value) < math.inf:
                raise JobError(f"{name} must be a finite number above 0, not {value!r}")
        if not isinstance(self.min_samples, Integral) or self.min_samples < 1:
            raise JobError(f"min_samples must be an integer, 1 or more, not {self.min_samples!r}")
        size = self.min_cluster_size
        if not isinstance(size, Integral) or size < 1:
            raise JobError(f"min_cluster_size must be an integer, 1 or more, not {size!r}")
        if not isinstance(self.metric, str) or self.metric not in METRICS:
            raise JobError(f"metric must be one of {', '.join(METRICS)}, not {self.metric!r}")
        if not isinstance(self.core, CorePredicate | None):
            raise ConstraintError(f"core must be an instance of CorePredicate, not {self.core!r}")
        check_constraints(self.constraints)
        if self.merge and self.metric == "precomputed":
            raise ConstraintError("a merge constraint needs positions, not a precomputed metric")

    def of_kind(self, *kinds: str) -> list[Constraint]:
        return [each for kind in kinds for each in self.constraints if each.kind == kind]

    @property
    def merge(self) -> MergeConstraint | None:
        return next((each for each in self.constraints if isinstance(each, MergeConstraint)), None)

    @property
    def has_gates(self) -> bool:
        return bool(self.of_kind("admit", "expand"))

    @property
    def measures(self) -> bool:
        """Whether being neighbours depends on the points within eps of the two."""
        return any(hasattr(member, "measure") for member in self.members())

    def regressions(self) -> list[tuple[tuple[Dim, ...], Dim]]:
        """The distinct (x, y) of the constraints that have dimensions of those names."""
        fits: list[tuple[tuple[Dim, ...], Dim]] = []
        for member in self.members():
            named, dims = member.named_dims(), member.dims()
            if isinstance(member, MergeConstraint):
                x, ys = member.fit_dims()
                fits += [(tuple(dims[k] for k in x), dims[y]) for y in ys]
            elif "x" in named and len(named.get("y", ())) == 1:
                fits.append((tuple(named["x"]), named["y"][0]))
        return list(dict.fromkeys(fits))

    def parameters(self) -> dict[str, float]:
        """The numbers that a sweep may vary. `1.delta` is a field of the second constraint."""
        members = (member for each in self.constraints for member in each.members())
        thresholds = {
            f"{number}.{field}": value
            for number, member in enumerate(members)
            for field, value in member.numbers().items()
        }
        return {name: getattr(self, name) for name in _OWN_PARAMETERS} | thresholds

    def varied(self, changes: Mapping[str, float]) -> "Settings":
        """These settings with other values of some `parameters`."""
        numbers = itertools.count()

        def changed(constraint: Constraint) -> Constraint:
            if isinstance(constraint, AtLeast):
                return AtLeast(constraint.k, [changed(each) for each in constraint.constraints])
            number = next(numbers)
            names = {field: f"{number}.{field}" for field in constraint.numbers()}
            return constraint.replaced({f: changes[n] for f, n in names.items() if n in changes})

        own: dict[str, Any] = {key: changes[key] for key in _OWN_PARAMETERS if key in changes}
        return replace(self, constraints=[changed(each) for each in self.constraints], **own)

    def geometry(self, dims: int) -> tuple[float, NDArray[np.float64]]:
        """The radius of a neighbourhood in coordinates, and the scale of each of `dims`."""
        on_sphere = self.metric == "great_circle"
        radius = chord(self.eps) if on_sphere else float(self.eps)
        scale = np.ones(dims)
        scale[dims - len(self.radii) :] = radius / np.asarray(self.radii, np.float64)
        if on_sphere:
            return radius + _CHORD_ROUNDING, scale
        return radius * (1 + 2.0**-50 if self.radii else 1), scale

    def members(self) -> list[Constraint]:
        """Every constraint that has code of its own, and the core predicate."""
        given = [*self.constraints, *filter(None, [self.core])]
        return [member for each in given for member in each.members()]

    def compile(self, only_users: bool = False) -> None:
        """Compile every constraint now, so that one that cannot be fails before any work."""
        for member in self.members():
            if not (only_users and member.is_builtin()):
                address_of(member, "cost" if member.kind == "merge" else "holds")
                if hasattr(member, "measure"):
                    address_of(member, "measure")
