"""The kinds of feature: an expression, or a statistic of the observations nearby."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, TypeAdapter, model_validator

from coexdbscan.job import expressions
from coexdbscan.job.quantities import distance_km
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


def _choose(value: object) -> "str | Local":
    if isinstance(value, Mapping | Local):
        return Local.model_validate(value)
    return TypeAdapter(Formula, config={"coerce_numbers_to_str": True}).validate_python(value)


Feature = Annotated[str | Local, PlainValidator(_choose)]


def expression_of(feature: Feature) -> expressions.Expression:
    """What a feature computes for each observation alone."""
    return expressions.parse(feature.of if isinstance(feature, Local) else feature)


def written(feature: Feature) -> object:
    """JSON data that loads as the feature."""
    return feature if isinstance(feature, str) else feature.document()
