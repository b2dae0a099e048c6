"""The kinds of constraint. Built-in constraints and users' own are subclasses of these."""

import dataclasses
import hashlib
import inspect
import math
from collections.abc import Iterator, Sequence
from numbers import Integral, Real
from types import CodeType, FunctionType
from typing import Annotated, Any, ClassVar, dataclass_transform

import numpy as np

from coexdbscan.errors import ConstraintError

Dim = Annotated[Any, "one dimension"]
"""A field that names a dimension: a column's number or name, or a job's feature."""

Dims = Annotated[Any, "one dimension or several"]
"""A field that names one dimension or several."""

_MAX_MEMBERS = 62  # verdicts wait for their AtLeast in the bits of one word


@dataclass_transform()
class Constraint:
    """A dataclass whose fields are dimensions and numbers, and whose `holds` Numba compiles.

    There, `self` has those fields and `min_samples`. A point is an array of the values of the
    constraint's own dimensions, a `Dim` field is a position in it, and a `Dims` field is an array
    of positions.
    """

    kind: ClassVar[str]
    _types: ClassVar[dict[str, Any]] = {}

    def __init_subclass__(cls) -> None:
        cls._types = {**cls._types, **inspect.get_annotations(cls, eval_str=True)}
        dataclasses.dataclass(cls)

    def __post_init__(self) -> None:
        name = type(self).__name__
        if not callable(getattr(self, "holds", None)):
            raise ConstraintError(f"{name} needs a method `holds`")
        for field, value in self.fields().items():
            expected = self._types[field]
            if expected is Dims and isinstance(value, Sequence | np.ndarray):
                valid = len(value) > 0 and all(map(_is_dim, _listed(value)))
            elif expected is Dim or expected is Dims:
                valid = _is_dim(value)
            else:
                numbers = np.asarray(value)
                if numbers.dtype.kind not in "biuf" or np.isnan(numbers).any():
                    raise ConstraintError(f"{name}: {field} must be a number, not {value!r}")
                continue
            if not valid:
                wanted = "one dimension" + " or several" * (expected is Dims)
                raise ConstraintError(f"{name}: {field} must name {wanted}, not {value!r}")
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

    def fields(self) -> dict[str, Any]:
        declared = dataclasses.fields(self)  # type: ignore[arg-type]
        return {field.name: getattr(self, field.name) for field in declared}

    def dims(self) -> list[int | str]:
        """The dimensions that a point holds, in order."""
        named = (v for f, v in self.fields().items() if self._types[f] in (Dim, Dims))
        return [dim for value in named for dim in _listed(value)]

    def parameters(self, min_samples: int) -> np.ndarray:
        """The record that compiled code sees as `self`."""
        values, position = {"min_samples": np.asarray(min_samples, np.int64)}, 0
        for field, value in self.fields().items():
            expected = self._types[field]
            if expected is Dim or expected is Dims:
                positions = position + np.arange(len(_listed(value)))
                values[field] = positions if expected is Dims else positions[0]
                position += len(positions)
            else:
                values[field] = np.asarray(value, np.int64 if expected is int else np.float64)
        layout = [(field, value.dtype, value.shape) for field, value in values.items()]
        return np.array(tuple(values.values()), np.dtype(layout, align=True))

    def members(self) -> Iterator["Constraint"]:
        """The constraints with code of their own that make up this one."""
        yield self

    def is_builtin(self) -> bool:
        return type(self).__module__.startswith("coexdbscan.")

    def describe(self) -> dict[str, Any]:
        """JSON data that changes whenever this constraint's meaning does."""
        fields = {}
        for field, value in self.fields().items():
            expected = self._types[field]
            if expected is Dim or expected is Dims:
                names = [dim if isinstance(dim, str) else int(dim) for dim in _listed(value)]
                fields[field] = names if expected is Dims else names[0]
            else:
                fields[field] = np.asarray(value, np.float64).tolist()
        code = {} if self.is_builtin() else {"code": self.code_digest()}
        return {"type": type(self).__name__, **fields, **code}

    def code_digest(self) -> str:
        """A digest of the compiled methods, and of the functions and constants that they use."""
        methods = (getattr(type(self), name, None) for name in ("holds", "measure"))
        parts = [part for method in methods if method for part in _meaning(method, set())]
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _is_dim(value: Any) -> bool:
    return isinstance(value, str | Integral) and not isinstance(value, bool)


def _listed(value: Any) -> list[Any]:
    return [value] if isinstance(value, str | Integral) else list(value)


def _meaning(value: Any, seen: set[int]) -> Iterator[Any]:
    """What determines a function's behaviour, leaving out comments, layout and file names."""
    value = getattr(value, "py_func", value)
    if isinstance(value, CodeType):
        yield value.co_code, value.co_names
        for constant in value.co_consts:
            yield from _meaning(constant, seen)
    elif isinstance(value, FunctionType):
        if id(value) not in seen and not value.__module__.startswith(("coexdbscan.", "numpy")):
            seen.add(id(value))
            outer = inspect.getclosurevars(value)
            for used in (value.__code__, *outer.nonlocals.values(), *outer.globals.values()):
                yield from _meaning(used, seen)
    elif isinstance(value, Real | tuple | np.ndarray):
        yield value.tolist() if isinstance(value, np.ndarray) else value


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
        if len(kinds := sorted({member.kind for member in self.constraints})) > 1:
            raise ConstraintError(f"AtLeast: constraints must be of one kind, not of {kinds}")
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

    def describe(self) -> dict[str, Any]:
        members = [constraint.describe() for constraint in self.constraints]
        return {"type": "AtLeast", "k": int(self.k), "constraints": members}


def check_constraints(constraints: Any) -> None:
    """Raise ConstraintError unless this is a list of pair, admit and expand constraints."""
    if not isinstance(constraints, list | tuple):
        raise ConstraintError(f"constraints must be a list, not {constraints!r}")
    for constraint in constraints:
        if isinstance(constraint, CorePredicate):
            raise ConstraintError(f"{constraint!r} is a core predicate: give it as `core`")
        if not isinstance(constraint, Constraint) or not hasattr(constraint, "kind"):
            raise ConstraintError(
                f"constraints: {constraint!r} is not an instance of PairConstraint, "
                "AdmitConstraint or ExpandConstraint"
            )
