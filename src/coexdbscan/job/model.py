"""The job's model: its sections, and the checks that span them."""

import keyword
import os
import re
import unicodedata
from collections.abc import Sequence
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias

from pydantic import Field, PrivateAttr, ValidationInfo, field_validator, model_validator

from coexdbscan.job import expressions
from coexdbscan.job.clustering import Clustering, Tiles
from coexdbscan.job.features import Feature, Local, Sampled, expression_of, written
from coexdbscan.job.hints import as_lines, nearest_names
from coexdbscan.job.input import Input, Windowing
from coexdbscan.job.paths import absolute, is_url, without_secrets
from coexdbscan.job.quantities import instant_ns
from coexdbscan.job.schema import Section

if TYPE_CHECKING:
    import dask.dataframe as dd
    import pandas as pd
    import xarray as xr

    # Here, where pydantic 2.9 does not try to evaluate it.
    _OpenInput: TypeAlias = "OpenData | Sequence[OpenData] | None"

OpenData: TypeAlias = "xr.Dataset | pd.DataFrame | dd.DataFrame"

COORDINATES = ("lon", "lat", "time")
RESERVED = (
    *COORDINATES,
    *("window", "label", "is_core", "granule", "index", "rank", "observation", "clusters"),
    *expressions.CONSTANTS,
)
# Keys of `input` that only choose granules, and so are no part of a job's identity.
_CHOOSING_KEYS = ("asset", "dates", "versions", "min_age", "companions", "replaced")
# Storage options that are known to hold no secret, and may be recorded in a result.
_PUBLIC_OPTIONS = ("anon", "endpoint_url", "profile", "requester_pays", "token_env")


class Conditions(NamedTuple):
    """The terms of `input.where`, all of which must hold."""

    on_granule: list[expressions.Expression]
    on_samples: list[expressions.Expression]  # undecided until the gridded files have arrived


class Job(Section):
    """A checked job, whose paths are absolute. Make one with `load_job`."""

    input: Input
    """Which granules to read, and which of their variables and observations to keep."""
    features: dict[str, Feature] = Field({})
    """New values to compute and store for each observation, by name.

    Each is an expression, a local feature or a sampled one. An undefined value is stored as NaN.
    Its observation is set aside, unless the feature uses a local feature or something optional.
    """
    window: Windowing | None = None
    """Time is cut into windows of this length, such as `90 min`, `1d` or `12h solar`.

    Clusters do not cross windows, which are aligned to 1970-01-01. Add `solar` for mean solar
    time. Without this key, all input is one window.
    """
    clustering: Clustering
    """The clustering method and its parameters."""
    tiles: Tiles = Field(default_factory=lambda: Tiles.model_construct())
    """How each window is divided into tiles, which workers cluster separately."""
    output: Path | str
    """Where the result is stored: a folder that the workers share, or a URL in a bucket."""
    _folder: Path = PrivateAttr()
    _dataset: "_OpenInput" = PrivateAttr(None)

    @field_validator("output", mode="before")
    @classmethod
    def _locate(cls, path: object, info: ValidationInfo) -> Path | str:
        text = os.fspath(path) if isinstance(path, str | os.PathLike) else ""
        if text and not is_url(text):
            return Path(absolute(text, (info.context or {})["folder"]))
        if not re.fullmatch(r"(s3a?|gc?s|az|abfss?)://[^/:?]+(/[^?]*)?", text):
            raise ValueError(
                "must be a path such as clusters.zarr, or a URL such as s3://bucket/clusters.zarr "
                "(or gs:// or az://) with no password or query"
            )
        return text.rstrip("/")

    @field_validator("clustering", mode="before")
    @classmethod
    def _choose_method(cls, keys: object, info: ValidationInfo) -> Clustering:
        return Clustering.choose(keys, info.context or {})

    @model_validator(mode="after")
    def _names_resolve(self) -> Self:
        variables = self.input.variables
        for section, names in (("input.variables", variables), ("features", self.features)):
            for name in names:
                _check_name(section, name)
        both = variables.keys() & self.features.keys()
        if both:
            raise ValueError(f"features.{min(both)}: a variable already has this name")
        known = [*COORDINATES, *variables, *self.features]
        for name, field in self._uses().items():
            if name not in known:
                raise ValueError(
                    f"{field}: {name!r} is not in input.variables or features. "
                    + nearest_names(name, known)
                )
        for field, expression in self._expressions().items():
            derived = sorted(expression.flagged - set(variables))
            if derived:
                raise ValueError(f"{field}: flag() needs a variable, and {derived[0]} is not one")
            derived = sorted(expression.texts.keys() - set(variables))
            if derived:
                raise ValueError(
                    f"{field}: only a variable can hold text, and {derived[0]} is not one"
                )
        for name, spec in variables.items():
            if (name, "") in self.texts and not spec.optional:
                keys = as_lines({name: spec.long_form("", optional=True)})
                raise ValueError(
                    f"input.variables.{name}: blank text is missing, and drops its observation. "
                    f"To compare it with '', write {keys}"
                )
        try:
            late = self.late_features
        except CycleError as error:
            raise ValueError(f"features.{error.args[1][0]}: it is made from itself") from None
        for field, expression in self._expressions().items():
            if field == "input.where" and not expression.names.isdisjoint(late):
                raise ValueError(
                    f"input.where: {min(expression.names.intersection(late))} needs the "
                    "observations nearby, which are not read yet. Put this under clustering.where"
                )
            is_late = field == "clustering.where" or field.removeprefix("features.") in late
            if is_late and expression.flagged:
                raise ValueError(
                    f"{field}: flag() needs the granule, and this is computed after reading. "
                    "Make the flag a feature of its own, and use that"
                )
            if is_late and expression.texts:
                raise ValueError(
                    f"{field}: text needs the granule, and this is computed after reading. "
                    "Make the comparison a feature of its own, and use that"
                )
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
    def _tiles_suit_method(self) -> Self:
        self.clustering.check_tiles(self.tiles)
        return self

    def _expressions(self) -> dict[str, expressions.Expression]:
        found = {f"features.{name}": expression_of(each) for name, each in self.features.items()}
        for field, text in ("clustering", self.clustering.where), ("input", self.input.where):
            if text:
                found[f"{field}.where"] = expressions.parse(text)
        return found

    def _uses(self) -> dict[str, str]:
        """Each name that the job reads, with a field that names it: `where` only if no other."""
        fields = reversed(self._expressions().items())
        return {name: field for field, e in fields for name in e.names} | self.clustering.uses()

    @cached_property
    def columns(self) -> list[str]:
        """What is stored: the variables, then the features, each in order of name."""
        return [*self.input.variables, *sorted(self.features)]

    @cached_property
    def late_features(self) -> list[str]:
        """The local features and those made from them, each after its parts."""
        return self.with_derived({n for n, f in self.features.items() if isinstance(f, Local)})

    def with_derived(self, names: set[str]) -> list[str]:
        """These columns and the features that are made from them, each after its parts."""
        parts = {name: sorted(expression_of(f).names) for name, f in sorted(self.features.items())}
        found = sorted(names - parts.keys())
        for name in TopologicalSorter(parts).static_order():
            if name in parts and (name in names or {*parts[name]} & {*found}):
                found.append(name)
        return found

    @cached_property
    def sampled(self) -> dict[str, Sampled]:
        """The features that are taken from gridded files."""
        return {name: f for name, f in sorted(self.features.items()) if isinstance(f, Sampled)}

    @cached_property
    def may_be_missing(self) -> frozenset[str]:
        """The columns in which NaN does not by itself drop an observation, or set it aside."""
        specs = {**self.input.variables, **self.sampled}
        optional = {name for name, spec in specs.items() if spec.optional}
        return frozenset([*self.late_features, *self.with_derived(optional)])

    @cached_property
    def from_samples(self) -> list[str]:
        """The sampled features and those made from them while reading, each after its parts."""
        derived = self.with_derived(set(self.sampled))
        return [name for name in derived if name not in self.late_features]

    @cached_property
    def required(self) -> list[str]:
        """The columns in which NaN sets an observation aside, even for local features."""
        features = [name for name in sorted(self.features) if name not in self.may_be_missing]
        return [*features, "time"] if self.needs_time and not self.drops_untimed else features

    @cached_property
    def read_columns(self) -> list[str]:
        """The stored columns that only a granule can give: variables, flags and text tests."""
        features = [
            name
            for name, feature in sorted(self.features.items())
            if expression_of(feature).needs_granule and name not in self.from_samples
        ]
        return [*self.input.variables, *features]

    @cached_property
    def conditions(self) -> "Conditions":
        """`input.where`, split by whether its terms need a sampled value."""
        terms = expressions.parse(self.input.where).terms() if self.input.where else []
        on_samples = [term for term in terms if not term.names.isdisjoint(self.from_samples)]
        return Conditions([term for term in terms if term not in on_samples], on_samples)

    def samples_in(self, expression: expressions.Expression) -> list[str]:
        """The sampled features that an expression uses, directly or through other features."""
        return [
            name
            for name in self.sampled
            if not expression.names.isdisjoint(self.with_derived({name}))
        ]

    @cached_property
    def filters(self) -> frozenset[str]:
        """The variables that `where` uses, and no feature or constraint does."""
        uses = self._uses()
        return frozenset(name for name in self.input.variables if uses.get(name) == "input.where")

    @cached_property
    def numbers(self) -> frozenset[str]:
        """The names that are used as numbers, other than by `input.where`."""
        uses = [e.numbers for field, e in self._expressions().items() if field != "input.where"]
        return frozenset(self.clustering.uses()).union(*uses)

    @cached_property
    def texts(self) -> frozenset[tuple[str, str]]:
        """Each variable that is compared with text, and that text."""
        pairs = (pair for each in self._expressions().values() for pair in each.texts.items())
        return frozenset((name, text) for name, texts in pairs for text in texts)

    @cached_property
    def needs_time(self) -> str | None:
        """A field that needs each observation's time, if any does."""
        if self.drops_untimed:
            return "window" if self.window else "input.period"
        return self._uses().get("time")

    @property
    def drops_untimed(self) -> bool:
        """Whether an observation with no time has no place in the result."""
        return bool(self.window or self.input.period)

    @cached_property
    def bit_fields(self) -> frozenset[str]:
        """The variables that an expression takes bits of."""
        return frozenset().union(*(e.bit_fields for e in self._expressions().values()))

    @property
    def dataset(self) -> "_OpenInput":
        """The Datasets or DataFrames given as input, if any. A pickled job loses them."""
        return self._dataset

    def identity(self) -> dict[str, Any]:
        """JSON data for all that affects the result, however the job spells it."""
        document = self._described()
        inputs = document["input"]
        for key in _CHOOSING_KEYS:
            inputs.pop(key, None)
        # Only a product's quirks change what is read. Its other keys are for `init`.
        products = {
            title: {key: entry.get(key) for key in ("attributes", "has", "quirks")}
            for title, entry in inputs.pop("products", {}).items()
            if "quirks" in entry
        }
        if products:
            inputs["products"] = products
        positions = [inputs[role] for role in ("lon", "lat") if role in inputs]
        # `not_fill` only answers a question that stopped a run, and changes no value.
        for spec in (*positions, *inputs.get("time", ()), *inputs.get("variables", {}).values()):
            spec.pop("not_fill", None)
        for name in self.sampled:  # its files are input, as granules are
            del document["features"][name]["sample"]
            document["features"][name].pop("not_fill", None)
        return document

    def _described(self) -> dict[str, Any]:
        unrecorded = {"granules", "storage_options"}
        inputs = self.input.model_dump(
            mode="json", by_alias=True, exclude=unrecorded, exclude_defaults=True
        )
        return {
            "input": {key: value for key, value in inputs.items() if value},
            "features": {name: written(self.features[name]) for name in sorted(self.features)},
            "window": self.window and str(self.window),
            "clustering": self.clustering.identity(),
            "tiles": self.tiles.model_dump(),
        }

    def document(self) -> dict[str, Any]:
        """JSON data that `load_job` accepts from any folder. It holds no credentials."""
        document = self._described()
        document["input"]["granules"] = [without_secrets(g) for g in self.input.granules]
        for companion in document["input"].get("companions", {}).values():
            companion["files"] = without_secrets(companion["files"])
        public = {
            key: without_secrets(value) if isinstance(value, str) else value
            for key, value in self.input.storage_options.items()
            if key in _PUBLIC_OPTIONS
        }
        if public:
            document["input"]["storage_options"] = public
        document["clustering"] = self.clustering.document(self._folder)
        return document | {"output": str(self.output)}

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Job):
            return NotImplemented
        return (self.identity(), self.document()) == (other.identity(), other.document())

    def __getstate__(self) -> dict[str, object]:
        private = {"_folder": self._folder, "_dataset": None}
        return super().__getstate__() | {"__pydantic_private__": private}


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
