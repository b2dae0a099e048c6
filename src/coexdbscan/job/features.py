"""The kinds of feature: an expression, a statistic of those nearby, or a value from a grid."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PlainValidator,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_validator,
)

from coexdbscan.job import expressions
from coexdbscan.job.input import LEVEL, Measured, located
from coexdbscan.job.paths import without_secrets
from coexdbscan.job.quantities import distance_km, duration_ns, duration_text
from coexdbscan.job.schema import Formula, Number, Section

_LEAST_KM = 0.1


class Local(Section):
    """A statistic of the observations within a distance of each one, in its window."""

    local: Literal["median", "quantile", "mean", "std", "gradient"]
    """The statistic. A gradient is the slope of the best plane, in the value's units per km."""
    of: Formula
    """A variable, a feature or an expression. Its missing values are passed over."""
    within_km: Annotated[float, BeforeValidator(distance_km)] = Field(alias="within")
    """The radius, with its unit: `m` or `km`. It is at least 100 m."""
    q: Annotated[Number, Field(ge=0, le=1)] | None = None
    """Which quantile, from 0 to 1."""

    @classmethod
    def expand(cls, value: object) -> object:
        if isinstance(value, Mapping) and isinstance(value.get("local"), float):
            return {"q": value["local"], **value, "local": "quantile"}
        return value

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if (self.local == "quantile") != (self.q is not None):
            raise ValueError("q goes with `local: quantile`, as in {local: quantile, q: 0.9, ...}")
        if self.within_km < _LEAST_KM:
            raise ValueError(f"within must be at least {_LEAST_KM * 1000:g} m")
        return self

    def document(self) -> dict[str, object]:
        share = {} if self.q is None else {"q": self.q}
        return {"local": self.local, **share, "of": self.of, "within": f"{self.within_km} km"}


class Sampled(Measured):
    """A variable of gridded files, at each observation's position and time."""

    sample: tuple[str, ...]
    """The gridded files: a file, Zarr store, folder, glob or URL, or a list of them."""
    method: Literal["linear", "nearest"] = "linear"
    """How a value is found between the nodes of the grid, and between its times."""
    max_gap_ns: Annotated[int, BeforeValidator(duration_ns)] | None = Field(None, alias="max_gap")
    """Values are missing between times that are further apart than this, such as `6h`.

    The default is 1.5 times the files' median step.
    """
    climatology: Literal["month", "day_of_year"] | None = None
    """Each observation takes the step for its month or its day of the year, in any year."""
    static: bool = False
    """If true, the one field holds at all times, whatever time its file gives it."""
    lon: str | None = None
    """The variable that holds the grid's longitudes. It is detected if left out."""
    lat: str | None = None
    """The variable that holds the grid's latitudes. It is detected if left out."""
    time: str | None = None
    """The variable that holds the times of the steps. It is detected if left out."""

    @field_validator("sample", mode="before")
    @classmethod
    def _locate(cls, value: object, info: ValidationInfo) -> list[str]:
        return located(value, info)

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if LEVEL in self.subscripts:
            raise ValueError("choose a level of gridded files by its number, as in u[:, 2]")
        if self.static and (self.climatology or self.time or self.max_gap_ns):
            raise ValueError("a static field has no climatology, time or max_gap")
        if self.climatology and self.max_gap_ns:
            raise ValueError("a climatology is not interpolated in time, so has no max_gap")
        return self

    def document(self) -> dict[str, object]:
        keys = self.model_dump(mode="json", exclude_defaults=True, exclude={"max_gap_ns"})
        if self.max_gap_ns:
            keys["max_gap"] = duration_text(self.max_gap_ns)
        return keys | {"sample": [without_secrets(each) for each in self.sample]}


def _choose(value: object, info: ValidationInfo) -> "str | Local | Sampled":
    if isinstance(value, Mapping) and "local" not in value and value.keys() & {"sample", "path"}:
        return Sampled.model_validate(value, context=info.context)
    if isinstance(value, Mapping | Local):
        return Local.model_validate(value)
    return TypeAdapter(Formula, config={"coerce_numbers_to_str": True}).validate_python(value)


Feature = Annotated[str | Local | Sampled, PlainValidator(_choose)]


def expression_of(feature: Feature) -> expressions.Expression:
    """What a feature computes for each observation alone."""
    if isinstance(feature, Sampled):
        return expressions.parse("0")  # it is made from no other column
    return expressions.parse(feature.of if isinstance(feature, Local) else feature)


def written(feature: Feature) -> object:
    """JSON data that loads as the feature."""
    return feature if isinstance(feature, str) else feature.document()
