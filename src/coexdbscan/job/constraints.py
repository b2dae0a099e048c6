"""Constraints as a job writes them, `{type: NAME, parameter: value}`, to objects and back."""

import dataclasses
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from coexdbscan.core.constraints.builtin import BUILTIN, MaxDifference
from coexdbscan.core.constraints.kinds import AtLeast, Constraint
from coexdbscan.errors import ConstraintError
from coexdbscan.job.hints import nearest_names
from coexdbscan.job.quantities import SECOND, duration_ns
from coexdbscan.job.user_modules import import_beside


def build(spec: object, folder: Path) -> Constraint:
    """Raise ValueError unless `spec` is a constraint, or describes one."""
    if isinstance(spec, Constraint):
        return spec
    if not isinstance(spec, Mapping) or not isinstance(spec.get("type"), str):
        raise ValueError("must be a mapping with a type, as in {type: mse_change, x: ..., ...}")
    name, parameters = spec["type"], {key: spec[key] for key in spec if key != "type"}
    if name not in BUILTIN and ":" not in name:
        hint = nearest_names(name, BUILTIN)
        raise ValueError(f"unknown type {name!r}. {hint} Name your own as package.module:Name")
    kind = BUILTIN.get(name) or _import_class(name, folder)
    _check_keys(name, kind, parameters)
    if kind is AtLeast and isinstance(parameters["constraints"], list | tuple):
        parameters["constraints"] = [build(item, folder) for item in parameters["constraints"]]
    elif kind is MaxDifference and parameters["dim"] == "time":
        parameters["limit"] = duration_ns(parameters["limit"]) / SECOND
    elif name not in BUILTIN:
        for key, value in parameters.items():
            with suppress(ValueError):
                parameters[key] = duration_ns(value) / SECOND
    for key in parameters:
        if name in BUILTIN and isinstance(spec[key], bool):
            raise ValueError(f"{name}: {key} cannot be true or false")
    return kind(**parameters)


def document(constraint: Constraint) -> dict[str, object]:
    """The inverse of `build`."""
    kind = type(constraint)
    digests = {"code", "reaches"} - constraint.fields().keys()
    spec = {key: value for key, value in constraint.describe().items() if key not in digests}
    builtin = (name for name, known in BUILTIN.items() if known is kind)
    spec["type"] = next(builtin, f"{kind.__module__}:{kind.__qualname__}")
    if isinstance(constraint, AtLeast):
        spec["constraints"] = [document(member) for member in constraint.constraints]
    elif kind is MaxDifference and spec["dim"] == "time":
        spec["limit"] = f"{spec['limit']} s"
    return spec


def _check_keys(name: str, kind: type, parameters: Mapping[str, object]) -> None:
    fields = {field.name: field for field in dataclasses.fields(kind)}
    for key in parameters:
        if key not in fields:
            raise ValueError(f"{name} has no parameter {key!r}. {nearest_names(key, fields)}")
    for key, field in fields.items():
        if key not in parameters and field.default is field.default_factory:  # both are MISSING
            raise ValueError(f"{name} needs the parameter {key}")


def _import_class(name: str, folder: Path) -> type[Constraint]:
    module_name, _, class_name = name.partition(":")
    try:
        module = import_beside(module_name, folder)
    except ConstraintError:
        raise
    except Exception as error:  # the module is the user's, and may raise anything
        raise ValueError(f"cannot import {module_name}: {type(error).__name__}: {error}") from None
    classes = {
        key: value
        for key, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, Constraint)
    }
    if class_name not in classes:
        hint = nearest_names(class_name, classes)
        raise ValueError(f"{module_name} has no constraint class {class_name}. {hint}")
    return classes[class_name]
