"""The job: what to compute, checked before any granule is opened."""

import keyword
import os
import unicodedata
from collections.abc import Mapping
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, Self

from pydantic import (
    Field,
    PrivateAttr,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from coexdbscan.core.sphere import KM_PER_DEGREE
from coexdbscan.errors import ConstraintError, JobError
from coexdbscan.pipeline import expressions
from coexdbscan.pipeline.hints import nearest_names
from coexdbscan.pipeline.job import constraints as job_constraints
from coexdbscan.pipeline.job.clustering import Clustering, Tiles
from coexdbscan.pipeline.job.input import (
    DATASET,
    Input,
    Window,
    absolute,
)
from coexdbscan.pipeline.job.schema import Formula, Section, explain
from coexdbscan.pipeline.job.yaml_file import read_yaml
from coexdbscan.pipeline.quantities import instant_ns
from coexdbscan.pipeline.urls import is_url, without_secrets

COORDINATES = ("lon", "lat", "time")
RESERVED = (
    *COORDINATES,
    *("window", "label", "is_core", "granule", "index", "rank", "observation", "clusters"),
    *expressions.CONSTANTS,
)
# Storage options that are known to hold no secret, and may be recorded in a result.
_PUBLIC_OPTIONS = ("anon", "endpoint_url", "profile", "requester_pays")
_MOST_TILES_ACROSS_EPS = 100


class Job(Section):
    """A checked job, whose paths are absolute. Make one with `load_job`."""

    input: Input
    features: dict[str, Formula] = Field({})
    window: Window | None = None
    clustering: Clustering
    tiles: Tiles = Field(default_factory=lambda: Tiles.model_construct())
    output: Path
    _folder: Path = PrivateAttr()
    _dataset: Any = PrivateAttr(None)

    @field_validator("output", mode="before")
    @classmethod
    def _locate(cls, path: Any, info: ValidationInfo) -> str:
        if not isinstance(path, str | os.PathLike) or not path or is_url(os.fspath(path)):
            raise ValueError("must be a path on a file system, such as clusters.zarr")
        return absolute(path, (info.context or {})["folder"])

    @model_validator(mode="after")
    def _names_resolve(self) -> Self:
        variables = self.input.variables
        for section, names in (("input.variables", variables), ("features", self.features)):
            for name in names:
                _check_name(section, name)
        if both := sorted(set(variables) & set(self.features)):
            raise ValueError(f"features.{both[0]}: a variable already has this name")
        known = [*COORDINATES, *variables, *self.features]
        for name, field in self._uses().items():
            if name not in known:
                raise ValueError(
                    f"{field}: {name!r} is not in input.variables or features. "
                    + nearest_names(name, known)
                )
        for field, expression in self._expressions().items():
            if derived := sorted(expression.flagged - set(variables)):
                raise ValueError(f"{field}: flag() needs a variable, and {derived[0]} is not one")
        try:
            parts = {name: expressions.parse(text).names for name, text in self.features.items()}
            TopologicalSorter(parts).prepare()
        except CycleError as error:
            raise ValueError(f"features.{error.args[1][0]}: it is made from itself") from None
        return self

    @model_validator(mode="after")
    def _period_has_a_window(self) -> Self:
        period = self.input.period
        if self.window and period and period.start and period.until:
            length = self.window.length_ns
            if -(-instant_ns(period.start) // length) * length >= instant_ns(period.until):
                raise ValueError(
                    f"input.period: it keeps the windows that start in it, and no {self.window} "
                    "window does. Widen the period, or shorten or remove the window"
                )
        return self

    @model_validator(mode="after")
    def _tiles_suit_eps(self) -> Self:
        least = self.clustering.eps_km / KM_PER_DEGREE / _MOST_TILES_ACROSS_EPS
        if self.tiles.size and self.tiles.size < least:
            raise ValueError(
                f"tiles.size: {self.tiles.size:g}° is below the limit of {least:.3g}°, which is "
                f"1/{_MOST_TILES_ACROSS_EPS} of eps. Every tile reads all that lies within eps of "
                "it. Use tiles several times as wide as eps, or leave the size out"
            )
        return self

    def _expressions(self) -> dict[str, expressions.Expression]:
        texts = {f"features.{name}": text for name, text in self.features.items()}
        if self.input.where:
            texts["input.where"] = self.input.where
        return {field: expressions.parse(text) for field, text in texts.items()}

    def _uses(self) -> dict[Any, str]:
        """Each name that the job reads, with a field that names it: `where` only if no other."""
        fields = reversed(self._expressions().items())
        return {name: field for field, e in fields for name in e.names} | self.clustering.uses()

    @cached_property
    def columns(self) -> list[str]:
        """What is stored: the variables, then the features, each in order of name."""
        return [*self.input.variables, *sorted(self.features)]

    @cached_property
    def filters(self) -> frozenset[str]:
        """The variables that `where` uses, and no feature or constraint does."""
        uses = self._uses()
        return frozenset(name for name in self.input.variables if uses.get(name) == "input.where")

    @cached_property
    def needs_time(self) -> str | None:
        """A field that needs each observation's time, if any does."""
        if self.window or self.input.period:
            return "window" if self.window else "input.period"
        return self._uses().get("time")

    @cached_property
    def bit_fields(self) -> frozenset[str]:
        """The variables that an expression takes bits of."""
        return frozenset().union(*(e.bit_fields for e in self._expressions().values()))

    @property
    def dataset(self) -> Any:
        """The xarray Dataset given as input, if any. It is lost when the job is pickled."""
        return self._dataset

    def identity(self) -> dict[str, Any]:
        """JSON data for all that affects the result, however the job spells it."""
        document = self._described()
        # `not_fill` only answers a question that stopped a run, and changes no value.
        for spec in _variables_in(document["input"]):
            spec.pop("not_fill", None)
        return document

    def _described(self) -> dict[str, Any]:
        unrecorded = {"granules", "storage_options"}
        inputs = self.input.model_dump(
            mode="json", by_alias=True, exclude=unrecorded, exclude_defaults=True
        )
        return {
            "input": {key: value for key, value in inputs.items() if value},
            "features": dict(sorted(self.features.items())),
            "window": self.window and str(self.window),
            "clustering": self.clustering.dump(lambda constraint: constraint.describe()),
            "tiles": self.tiles.model_dump(),
        }

    def document(self) -> dict[str, Any]:
        """JSON data that `load_job` accepts from any folder. It holds no credentials."""
        document = self._described()
        document["input"]["granules"] = [without_secrets(g) for g in self.input.granules]
        if public := {
            key: without_secrets(value) if isinstance(value, str) else value
            for key, value in self.input.storage_options.items()
            if key in _PUBLIC_OPTIONS
        }:
            document["input"]["storage_options"] = public
        document["clustering"] = self.clustering.dump(job_constraints.document)
        if self.clustering.has_own_code():
            document["clustering"]["modules"] = str(self.clustering.modules or self._folder)
        return document | {"output": str(self.output)}

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Job):
            return NotImplemented
        return (self.identity(), self.document()) == (other.identity(), other.document())

    def __getstate__(self) -> dict[Any, Any]:
        private = {"_folder": self._folder, "_dataset": None}
        return super().__getstate__() | {"__pydantic_private__": private}


def _variables_in(inputs: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The long forms in a dumped `input`."""
    positions = [inputs[role] for role in ("lon", "lat") if role in inputs]
    return [*positions, *inputs.get("time", ()), *inputs.get("variables", {}).values()]


def _check_name(section: str, name: str) -> None:
    if name in RESERVED:
        use = "is always available" if name in COORDINATES else "is reserved"
        raise ValueError(f"{section}: the name {name} {use}. Choose another")
    plain = name == unicodedata.normalize("NFKC", name) and not name.startswith("__")
    if not (plain and name.isidentifier()) or keyword.iskeyword(name):
        raise ValueError(
            f"{section}: {name!r} cannot be a name. Use letters, digits and _, "
            "as in `short_name: path in the granule`"
        )


def load_job(source: str | os.PathLike | Mapping[str, Any] | Job) -> Job:
    """Read and check a job. Paths are relative to its file, or for a mapping to the current folder.

    Raises JobError, naming the field.
    """
    if isinstance(source, Job):
        return source
    if isinstance(source, Mapping):
        return _validate(source, Path.cwd(), "")
    if not isinstance(source, str | os.PathLike):
        raise JobError(f"a job is the path of a YAML file or a dict, not {type(source).__name__}")
    path = Path(absolute(source, Path.cwd()))
    return _validate(read_yaml(path), path.parent, f"{source}: ")


def load_reading_job(document: Mapping[str, Any], granules: Any = None) -> Job:
    """The job of a result's `document`, good for reading its granules and for nothing else.

    It imports none of the code that the document names. `granules` replaces `input.granules`.
    """
    inputs = dict(document["input"]) | ({} if granules is None else {"granules": granules})
    return load_job({**document, "input": inputs, "clustering": {"method": "bacteria_farm"}})


def _validate(content: Any, folder: Path, prefix: str) -> Job:
    inputs = content.get("input") if isinstance(content, Mapping) else None
    dataset = inputs.get("granules") if isinstance(inputs, Mapping) else None
    if hasattr(dataset, "data_vars"):
        content = {**content, "input": {**content["input"], "granules": DATASET}}
    else:
        dataset = None
    try:
        job = Job.model_validate(content, context={"folder": folder})
    except ValidationError as error:
        cause = error.errors()[0].get("ctx", {}).get("error")
        kind = ConstraintError if isinstance(cause, ConstraintError) else JobError
        raise kind(prefix + explain(error)) from None
    job._folder, job._dataset = folder, dataset
    return job
