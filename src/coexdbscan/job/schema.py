"""What the sections of a job share: strict keys, number types, and errors that name the field."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from coexdbscan.job import expressions
from coexdbscan.job.hints import nearest_names


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"must be a number, not {str(value).lower()}")
    return value


def as_list(value: object) -> Sequence[object]:
    """Let one item stand for a list of one."""
    return value if isinstance(value, list | tuple) else [value]


def distinctive_regex(example: str) -> AfterValidator:
    """Checks a regular expression that must pick out part of a name, as `example` does."""

    def check(text: str) -> str:
        try:
            compiled = re.compile(text)
        except (re.error, OverflowError) as error:
            raise ValueError(f"{text!r} is not a regular expression: {error}") from None
        if compiled.fullmatch(""):
            raise ValueError(f"{text!r} matches empty text. Write one such as {example}")
        return text

    return AfterValidator(check)


Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_not_boolean)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_not_boolean)]
Whole = Annotated[int, Field(ge=0, lt=2**63), BeforeValidator(_not_boolean)]
Count = Annotated[int, Field(ge=1, lt=2**63), BeforeValidator(_not_boolean)]
Formula = Annotated[str, AfterValidator(lambda source: expressions.parse(source).text)]


class Section(BaseModel):
    """A mapping in the job. A key with no value counts as left out."""

    # Building on first use spares the workers, which only unpickle jobs.
    model_config = ConfigDict(
        frozen=True,
        defer_build=True,
        coerce_numbers_to_str=True,
        arbitrary_types_allowed=True,
        use_attribute_docstrings=True,
    )

    @classmethod
    def key_names(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]

    @classmethod
    def expand(cls, value: object) -> object:
        """Turn a short form into the mapping that it stands for."""
        return value

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, value: object) -> object:
        if isinstance(value, cls):
            return value
        value = cls.expand(value)
        keys = cls.key_names()
        if not isinstance(value, Mapping):
            raise ValueError(f"must be a mapping with keys among {', '.join(keys)}")
        for key in value:
            if key not in keys:
                raise ValueError(f"unknown key {key!r}. {nearest_names(key, keys)}")
        return {key: item for key, item in value.items() if item is not None}


def explain(error: ValidationError) -> str:
    """The first fault, as `field: cause`."""
    fault = error.errors()[0]
    field = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in fault["loc"])
    if fault["type"] == "value_error":
        cause = str(fault["ctx"]["error"])
    elif fault["type"] == "missing":
        cause = "is required"
    else:
        cause = fault["msg"].replace("Input should", "must").replace("dictionary", "mapping")
        # The value may be a secret, or far too long to show.
        if isinstance(fault["input"], str | int | float) and "storage_options" not in field:
            cause += f" (found {fault['input']!r:.60})"
    return f"{field[1:]}: {cause}" if field else cause
