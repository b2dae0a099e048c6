"""The kinds of constraint. Built-in constraints and users' own are subclasses of these."""

import dataclasses
import inspect
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Integral, Real
from typing import Annotated, Any, ClassVar, Self, dataclass_transform

import numpy as np

from coexdbscan.core.compile.dependencies import Dependencies
from coexdbscan.core.compile.fingerprint import code_digest
from coexdbscan.errors import ConstraintError

Dim = Annotated[Any, "one dimension"]
"""A field that names a dimension: a column's number or name, or a job's feature."""

Dims = Annotated[Any, "one dimension or several"]
"""A field that names one dimension or several."""

_STOPS = ("penalty", "n_clusters")  # the fields that say when regions stop joining
_MAX_MEMBERS = 62  # verdicts wait for their AtLeast in the bits of one word


@dataclass_transform()
class Constraint:
    """A dataclass whose fields are dimensions and numbers, and whose `holds` Numba compiles.

    There, `self` has those fields and `min_samples`. A point is an array of the values of the
    constraint's own dimensions, a `Dim` field is a position in it, and a `Dims` field is an array
    of positions.
    """

    kind: ClassVar[str]
    _main_method: ClassVar[str] = "holds"
    _types: ClassVar[dict[str, object]] = {}

    def __init_subclass__(cls) -> None:
        declared = inspect.get_annotations(cls, eval_str=True)
        taken = [field for field in declared if field in _RESERVED]
        if taken:
            raise ConstraintError(f"{cls.__name__}: a field cannot be called {taken[0]}")
        cls._types = {**cls._types, **declared}
        dataclasses.dataclass(cls)

    def __post_init__(self) -> None:
        name = type(self).__name__
        if not callable(getattr(self, self._main_method, None)):
            raise ConstraintError(f"{name} needs a method `{self._main_method}`")
        if hasattr(self, "measure") and not isinstance(self, PairConstraint):
            raise ConstraintError(f"{name}: only a PairConstraint can have a method `measure`")
        for field, value in self.fields().items():
            if self._may_be_empty(field) and not _listed(value):
                continue
            wanted = _unmet(self._types[field], value)
            if wanted:
                raise ConstraintError(f"{name}: {field} must {wanted}, not {value!r}")
        if not self.dims():
            raise ConstraintError(f"{name} needs a field of type Dim or Dims, to say what it reads")
        self.validate()

    def validate(self) -> None:
        """Override this to refuse bad parameters, in plain Python."""

    def require_at_least_zero(self, field: str) -> None:
        value = getattr(self, field)
        if not isinstance(value, Real) or not 0 <= float(value) <= math.inf:
            name = type(self).__name__
            raise ConstraintError(f"{name}: {field} must be a number, 0 or more, not {value!r}")

    def fields(self) -> dict[str, object]:
        declared = dataclasses.fields(self)  # type: ignore[arg-type]
        return {field.name: getattr(self, field.name) for field in declared}

    def named_dims(self) -> dict[str, list[int | str]]:
        """The dimensions that each `Dim` or `Dims` field names."""
        fields = self.fields().items()
        return {field: _listed(v) for field, v in fields if self._types[field] in (Dim, Dims)}

    def numbers(self) -> dict[str, float]:
        """The fields that hold one number."""
        fields = self.fields().items()
        dims = self.named_dims()
        return {f: float(v) for f, v in fields if isinstance(v, Real) and f not in dims}

    def replaced(self, changes: Mapping[str, object]) -> Self:
        return type(self)(**{**self.fields(), **changes})

    def dims(self) -> list[int | str]:
        """The dimensions that a point holds, in order."""
        return [dim for dims in self.named_dims().values() for dim in dims]

    def _replacing_dims(self, replace: Callable[[int | str], int | str]) -> dict[str, object]:
        """The fields, with each dimension replaced, in order."""
        fields = self.fields()
        for field, dims in self.named_dims().items():
            replaced = list(map(replace, dims))
            fields[field] = replaced if self._types[field] is Dims else replaced[0]
        return fields

    def parameters(self, min_samples: int) -> np.ndarray:
        """The record that compiled code sees as `self`."""
        values, positions = self._given(min_samples), itertools.count()
        for field, value in self._replacing_dims(lambda dim: next(positions)).items():
            whole = self._types[field] in (int, bool, Dim, Dims)
            values[field] = np.asarray(value, np.int64 if whole else np.float64)
        layout = [(field, value.dtype, value.shape) for field, value in values.items()]
        return np.array(tuple(values.values()), np.dtype(layout, align=True))

    def _given(self, min_samples: int) -> dict[str, np.ndarray]:
        """What `self` has beside the fields."""
        return {"min_samples": np.asarray(min_samples, np.int64)}

    def _may_be_empty(self, field: str) -> bool:
        return False

    def members(self) -> Iterator["Constraint"]:
        """The constraints with code of their own that make up this one."""
        yield self

    def is_builtin(self) -> bool:
        return type(self).__module__.startswith("coexdbscan.")

    def describe(self) -> dict[str, object]:
        """JSON data that changes whenever this constraint's meaning does."""
        fields = self._replacing_dims(lambda dim: dim if isinstance(dim, str) else int(dim))
        for field in fields.keys() - self.named_dims().keys():
            fields[field] = np.asarray(fields[field], np.float64).tolist()
        described = {"type": type(self).__name__, **fields}
        if not self.is_builtin():
            described["code"] = code_digest(_compiled_methods(self))
            described.setdefault("reaches", dependencies(self).digest())  # a field may be so named
        return described


def _compiled_methods(constraint: Constraint) -> list[object]:
    return [getattr(type(constraint), name, None) for name in (constraint._main_method, "measure")]


def dependencies(constraint: Constraint) -> Dependencies:
    """All that a constraint's compiled methods reach."""
    return Dependencies(_compiled_methods(constraint))


def _is_dim(value: object) -> bool:
    return isinstance(value, str | Integral) and not isinstance(value, bool)


def _listed(value: Any) -> list[int | str]:
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple | range | np.ndarray) else [value]


def _unmet(expected: object, value: object) -> str | None:
    """What a field of this type must do, if its value does not."""
    if expected is Dim:
        return None if _is_dim(value) else "name one dimension"
    if expected is Dims:
        dims = _listed(value)
        return None if dims and all(map(_is_dim, dims)) else "name one dimension or several"
    numbers = np.asarray(value)
    if numbers.dtype.kind not in "biuf" or np.isnan(numbers).any():
        return "be a number"
    whole = np.isfinite(numbers).all() and (np.rint(numbers) == numbers).all()
    return "be a whole number" if expected in (int, bool) and not whole else None


_RESERVED = {"kind", "type", "code", "holds", "measure", *vars(Constraint)}


class PairConstraint(Constraint):
    """Decides whether two points within eps are neighbours.

    Write `holds(self, p, q)`, where p has the lower rank. To compare surroundings instead of
    values, also write `measure(self, ball, out)`. It sees the `Summary` of all points within eps
    of a point and fills `out`, which `holds` then gets in place of that point.
    """

    kind = "pair"


class AdmitConstraint(Constraint):
    """Decides whether a point that a cluster has reached joins it.

    Write `holds(self, before, after, p)`, where `before` and `after` are the `Summary` of the
    cluster without p and with it.
    """

    kind = "admit"


class ExpandConstraint(Constraint):
    """Decides whether a core point that joined a cluster expands it.

    Write `holds(self, before, after, p)`, as for `AdmitConstraint`.
    """

    kind = "expand"


class MergeConstraint(Constraint):
    """Divides each cluster into regions, by saying what it costs for two adjacent ones to join.

    Write `cost(self, a, b, both)`, which gets the `Summary` of two regions and of their union, and
    returns a number. The cheapest pairs join while their cost is below `penalty`. An infinite cost
    keeps two regions apart, unless one is too small to stand alone.

    Outliers, noise and borders are judged by each region's fit of the fields `y` on the fields `x`.
    Without a field `y`, every dimension but `x` is one. `self.noise[y]` is the scatter about local
    fits, as a standard deviation.

    Parameters
    ----------
    penalty : float, optional
        The cost from which a border is kept. The default is about 1.3 ln n, which suits a cost
        that is a loss of log-likelihood.
    n_clusters : int, optional
        Join regions until this many are left, in place of a penalty.
    """

    kind = "merge"
    _main_method = "cost"

    penalty: float | None = dataclasses.field(default=None, kw_only=True)
    n_clusters: int | None = dataclasses.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        name, count = type(self).__name__, self.n_clusters
        if "noise" in self._types:
            raise ConstraintError(f"{name}: a field cannot be called noise")
        if self.penalty is not None:
            self.require_at_least_zero("penalty")
        if count is not None and not (
            isinstance(count, Real) and 1 <= count < 2**31 and count % 1 == 0
        ):
            raise ConstraintError(
                f"{name}: n_clusters must be a whole number, 1 or more, not {count!r}"
            )
        if self.penalty is not None and count is not None:
            raise ConstraintError(f"{name}: give penalty or n_clusters, not both")
        super().__post_init__()
        x, y = self.fit_dims()
        if not y:
            raise ConstraintError(f"{name}: y must name one dimension or several")
        if {self.dims()[k] for k in x} & {self.dims()[k] for k in y}:
            raise ConstraintError(f"{name}: a dimension cannot be in both x and y")

    def fields(self) -> dict[str, Any]:
        """Those that `cost` sees."""
        return {key: value for key, value in super().fields().items() if key not in _STOPS}

    def fit_dims(self) -> tuple[list[int], list[int]]:
        """The positions in a point of the fit's x and of its y."""
        fields = [field for field, dims in self.named_dims().items() for _ in dims]
        x = [k for k, field in enumerate(fields) if field == "x"]
        if "y" in self.named_dims():
            return x, [k for k, field in enumerate(fields) if field == "y"]
        return x, [k for k in range(len(fields)) if k not in x]

    def error_dim(self) -> int | None:
        """The position in a point of its standard error, if points have one."""
        return None

    def is_least_squares(self) -> bool:
        """Whether the cost is just the fit's loss, so that borders can be judged by the fit."""
        return False

    def numbers(self) -> dict[str, float]:
        return super().numbers() | {key: getattr(self, key) for key in _STOPS}

    def replaced(self, changes: Mapping[str, object]) -> Self:
        """A new `penalty` or `n_clusters` takes the place of the other."""
        stops = {} if changes.keys() & _STOPS else {key: getattr(self, key) for key in _STOPS}
        return super().replaced({**stops, **changes})

    def describe(self) -> dict[str, Any]:
        penalty = None if self.penalty is None else float(self.penalty)
        stops = {"penalty": penalty, "n_clusters": self.n_clusters and int(self.n_clusters)}
        return super().describe() | stops

    def _given(self, min_samples: int) -> dict[str, np.ndarray]:
        return super()._given(min_samples) | {"noise": np.ones(len(self.dims()))}

    def _may_be_empty(self, field: str) -> bool:
        return field == "x"


class CorePredicate(Constraint):
    """Decides whether a point is core, in place of counting its neighbours.

    Write `holds(self, p, neighbours)`, where `neighbours` has one row per neighbour, p included,
    in order of rank.
    """

    kind = "core"


class AtLeast(Constraint):
    """Holds when at least `k` of `constraints` do. They must be of one kind."""

    k: int
    constraints: Sequence[Constraint]

    def __post_init__(self) -> None:
        check_constraints(self.constraints)
        count = len(self.constraints)
        if not isinstance(self.k, Integral) or not 1 <= self.k <= count:
            raise ConstraintError(f"AtLeast: k must be from 1 to {count}, not {self.k!r}")
        kinds = sorted({member.kind for member in self.constraints})
        if len(kinds) > 1:
            raise ConstraintError(f"AtLeast: constraints must be of one kind, not of {kinds}")
        if self.kind == "merge":
            raise ConstraintError("AtLeast: a merge constraint gives a cost, and cannot be counted")
        if len(list(self.members())) > _MAX_MEMBERS:
            raise ConstraintError(f"AtLeast: it can hold at most {_MAX_MEMBERS} constraints")

    @property
    def kind(self) -> str:  # type: ignore[override]
        return self.constraints[0].kind

    def members(self) -> Iterator[Constraint]:
        for constraint in self.constraints:
            yield from constraint.members()

    def dims(self) -> list[int | str]:
        return [dim for member in self.members() for dim in member.dims()]

    def describe(self) -> dict[str, object]:
        members = [constraint.describe() for constraint in self.constraints]
        return {"type": "AtLeast", "k": int(self.k), "constraints": members}


def check_constraints(constraints: object) -> None:
    """Raise ConstraintError unless this is a list of pair, admit and expand constraints."""
    if not isinstance(constraints, list | tuple):
        raise ConstraintError(f"constraints must be a list, not {constraints!r}")
    for constraint in constraints:
        if isinstance(constraint, CorePredicate):
            raise ConstraintError(f"{constraint!r} is a core predicate: give it as `core`")
        if not isinstance(constraint, Constraint) or not hasattr(constraint, "kind"):
            raise ConstraintError(
                f"constraints: {constraint!r} is not an instance of PairConstraint, "
                "AdmitConstraint, ExpandConstraint or MergeConstraint"
            )
    kinds = [constraint.kind for constraint in constraints]
    if kinds.count("merge") > 1:
        raise ConstraintError("constraints: give one merge constraint. SameFit takes several y")
    if "merge" in kinds and {"admit", "expand"} & set(kinds):
        raise ConstraintError(
            "constraints: a merge constraint cannot be combined with an admit or expand gate, as "
            "both decide where clusters end. Pair constraints can be"
        )
