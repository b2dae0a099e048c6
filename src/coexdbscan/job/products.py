"""An entry in the table of products: how to know a product's files, and what is known of them.

The shipped entries are in `granules/products`. A job adds its own under `input.products`.
"""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from coexdbscan.job import expressions
from coexdbscan.job.schema import Formula, Number, Section, as_list

QUALITY = "quality"  # the name that a job from `init` gives a product's quality variable


def _checked_regex(text: str) -> str:
    try:
        re.compile(text)
    except (re.error, OverflowError) as error:
        raise ValueError(f"{text!r} is not a regular expression: {error}") from None
    return text


Regex = Annotated[str, AfterValidator(_checked_regex)]
Patterns = Annotated[tuple[str, ...], BeforeValidator(as_list)]


class Quirk(Section):
    """Something that a product's arrays get wrong or leave unsaid, and that changes values."""

    arrays: Patterns
    """The arrays that have the quirk, as patterns for the end of a path."""
    when: dict[str, Regex] = Field({})
    """Attributes that such an array must have, each with a regular expression for its value."""
    attributes: dict[str, int | float | str] = Field({})
    """Attributes to add to the array, or to replace, such as `{_Unsigned: "true"}`."""
    fill: Annotated[tuple[Number, ...], BeforeValidator(as_list)] = ()
    """Further values that mean "missing", written as they are stored."""
    divide_by: str | None = None
    """The attribute by which stored values are divided, unless the array has a `scale_factor`."""
    leap_seconds: bool = False
    """If true, the array is a time that counts the leap seconds since its epoch."""


class Quality(Section):
    """The filter that users of a product usually apply."""

    path: str
    """The quality variable, as a pattern for the end of its path, with any subscripts."""
    keep: Formula
    """The condition on it, which calls it `quality`, as in `quality >= 4`."""

    @model_validator(mode="after")
    def _uses_only_quality(self) -> Self:
        if expressions.parse(self.keep).names != {QUALITY}:
            raise ValueError(f"`keep` must use the name {QUALITY}, and no other")
        return self


class ProfileLevel(Section):
    """The level at which a product's profiles are usually read."""

    nearest: Number
    """The height, in the units of `in`."""
    heights: str = Field(alias="in")
    """The variable that holds the heights, as a pattern for the end of its path."""


class Product(Section):
    """What is known of one product, or of a family whose files are alike."""

    attributes: dict[str, Regex] = Field({})
    """Global attributes that a file must have, each with a regular expression to find in it.

    A group's attribute is `GROUP/name`.
    """
    has: Patterns = ()
    """Arrays that a file must have, as patterns for the end of a path."""
    variables: Patterns = ()
    """The main variable, then any stand-ins, as patterns with any subscripts. `init` takes the
    first that has values."""
    lon: str | None = None
    """The longitude, where it cannot be detected."""
    lat: str | None = None
    """The latitude, where it cannot be detected."""
    time: object = None
    """The time, in any form that `input.time` takes."""
    level: ProfileLevel | None = None
    """The level for a main variable with the subscript `level`, as `{nearest: ..., in: ...}`."""
    quality: Quality | None = None
    """The usual quality filter, as `{path: ..., keep: ...}`."""
    quirks: Annotated[tuple[Quirk, ...], BeforeValidator(as_list)] | None = None
    """Corrections that apply to every job. They replace those of a shipped entry of this name."""
    confirmed_by: str | None = None
    """The real file or the published source that the entry was checked against.

    Without it, the entry may have no quirks, and `init` only offers its quality filter.
    """

    @model_validator(mode="after")
    def _quirks_are_safe(self) -> Self:
        if self.quirks and not self.confirmed_by:
            raise ValueError("quirks change values, so name their source in `confirmed_by`")
        if self.quirks and not (self.attributes or self.has):
            raise ValueError("quirks need `attributes` or `has`, to tell which files have them")
        return self
