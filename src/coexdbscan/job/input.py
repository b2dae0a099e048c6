"""The `input` and `window` keys of a job: which observations to read, and when they belong."""

import os
import re
from collections.abc import Mapping
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from coexdbscan.job.hints import nearest_names
from coexdbscan.job.patterns import as_pattern
from coexdbscan.job.quantities import duration_ns, duration_text, instant
from coexdbscan.job.schema import Formula, Number, Positive, Section, as_list
from coexdbscan.job.urls import is_url

# Stands in `input.granules` for an open Dataset, which is too large to travel with the job.
DATASET = "<xarray.Dataset>"
LEVEL = "level"
Subscript = int | slice | str  # the strings are LEVEL and "..."

# The keys of a time that is kept in separate variables, and the units that each stands for.
TIME_FIELDS = {
    "year": "year",
    "month": "month",
    "day": "day of month",
    "day_of_year": "day of year",
    **{name: f"{name}s" for name in ("hour", "minute", "second", "millisecond")},
}

_SLICE = re.compile(r"(-?\d+)?:(-?\d+)?(?::([1-9]\d*)?)?")


def absolute(path: str | os.PathLike, folder: Path) -> str:
    """`path` as seen from `folder`. Links are kept, since granules are named by their paths."""
    return os.path.normpath(folder / os.path.expanduser(path))  # noqa: PTH111


@lru_cache(maxsize=1024)
def _split_path(text: str) -> tuple[str, tuple[Subscript, ...]]:
    match = re.fullmatch(r"(.*?)\s*\[([^\[\]]*)\]", text)
    if not match:
        return text, ()
    subscripts: list[Subscript] = []
    for item in (re.sub(r"\s*:\s*", ":", item).strip() for item in match[2].split(",")):
        if item in (LEVEL, "...") and item not in subscripts:
            subscripts.append(item)
        elif re.fullmatch(r"-?\d+", item):
            subscripts.append(int(item))
        elif bounds := _SLICE.fullmatch(item):
            subscripts.append(slice(*(bound and int(bound) for bound in bounds.groups())))
        else:
            raise ValueError(
                f"cannot read the subscript {item!r} of {text}: use a whole number, "
                "`:`, start:stop:step, or once each `...` and `level`"
            )
    return match[1], tuple(subscripts)


class Variable(Section):
    """An array in each granule. The other keys supply what the file omits or gets wrong.

    A value is stored × `scale` + `offset`. `not_fill` has stored values that only look like fills.
    """

    path: str
    units: str | None = None
    fill: Annotated[tuple[Number, ...], BeforeValidator(as_list)] = ()
    not_fill: Annotated[tuple[Number, ...], BeforeValidator(as_list)] = ()
    dims: Annotated[tuple[str, ...], BeforeValidator(as_list)] = ()
    scale: Number | None = None
    offset: Number | None = None

    @classmethod
    def expand(cls, value: Any) -> Any:
        if not isinstance(value, str | Mapping):
            raise ValueError("must be a path in the granule, or a mapping such as {path: ...}")
        return {"path": value} if isinstance(value, str) else value

    @field_validator("path")
    @classmethod
    def _canonical(cls, text: str) -> str:
        name, subscripts = _split_path(text.strip().lstrip("/"))
        if not name:
            raise ValueError("must name a variable")
        items = [
            f"{s.start or ''}:{'' if s.stop is None else s.stop}:{s.step or ''}".removesuffix(":")
            if isinstance(s, slice)
            else str(s)
            for s in subscripts
        ]
        return f"{name}[{', '.join(items)}]" if items else name

    @field_validator("scale")
    @classmethod
    def _not_zero(cls, scale: float) -> float:
        if not scale:
            raise ValueError("cannot be 0")
        return scale

    def long_form(self, found: str, **changes: Any) -> dict[str, Any]:
        """These keys with some changed. `found` is the path of a variable that was detected."""
        return self.model_dump(exclude_defaults=True) | {"path": self.path or found} | changes

    @property
    def name(self) -> str:
        """The path without its subscripts."""
        return _split_path(self.path)[0]

    @property
    def subscripts(self) -> tuple[Subscript, ...]:
        return _split_path(self.path)[1]


class TimePart(Variable):
    """One term of the sum that gives the time: a variable, or an attribute of the granule."""

    path: str = ""
    attribute: str | None = None
    calendar: Literal["standard", "proleptic_gregorian"] | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if bool(self.path) == bool(self.attribute):
            raise ValueError("give either path or attribute")
        return self


class Level(Section):
    """Chooses, for each observation, the level whose height is nearest, in the file's units."""

    nearest: Number
    heights: Variable = Field(alias="in")
    within: Positive | None = None


class Region(Section):
    """A box in degrees, edges included. It crosses the antimeridian if west > east."""

    west: Annotated[Number, Field(ge=-180, le=360)] = -180.0
    east: Annotated[Number, Field(ge=-180, le=360)] = 180.0
    south: Annotated[Number, Field(ge=-90, le=90)] = -90.0
    north: Annotated[Number, Field(ge=-90, le=90)] = 90.0

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if self.south >= self.north:
            raise ValueError(f"south ({self.south:g}) must be below north ({self.north:g})")
        if self.west == self.east:
            raise ValueError("west and east must differ")
        return self


class Period(Section):
    """A half-open span of time. With windows, it selects those that start within it."""

    start: Annotated[datetime, BeforeValidator(instant)] | None = Field(None, alias="from")
    until: Annotated[datetime, BeforeValidator(instant)] | None = None

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if self.start and self.until and self.start >= self.until:
            raise ValueError("`from` must be before `until`, which is not included")
        return self


class Window(Section):
    """Half-open spans aligned to 1970-01-01, in UTC or in mean solar time."""

    length_ns: int
    solar: bool

    @classmethod
    def expand(cls, value: Any) -> Any:
        length, clock = re.findall(r"(?s)^(.*?)\s*(solar|utc)?$", str(value).strip().lower())[0]
        return {"length_ns": duration_ns(length), "solar": clock == "solar"}

    def __str__(self) -> str:
        return duration_text(self.length_ns) + " solar" * self.solar


class Input(Section):
    granules: tuple[str, ...]
    storage_options: dict[str, Any] = Field({}, repr=False)
    lon: Variable | None = None
    lat: Variable | None = None
    time: Annotated[tuple[TimePart, ...], BeforeValidator(as_list)] = ()
    level: Level | None = None
    variables: dict[str, Variable] = Field({})
    where: Formula | None = None
    region: Region | None = None
    period: Period | None = None
    duplicates: Literal["error", "keep", "last"] = "error"

    @field_validator("granules", mode="before")
    @classmethod
    def _locate(cls, value: Any, info: ValidationInfo) -> list[str]:
        entries = as_list(value)
        if not entries or not all(isinstance(e, str | os.PathLike) and e for e in entries):
            raise ValueError("must be a glob, a folder, a URL or a list of them, or one Dataset")
        folder = as_pattern((info.context or {})["folder"])
        entries = [os.fspath(entry) for entry in entries]
        return [e if is_url(e) or e == DATASET else absolute(e, folder) for e in entries]

    @field_validator("time", mode="before")
    @classmethod
    def _fields_as_parts(cls, value: Any) -> Any:
        if not isinstance(value, Mapping) or not TIME_FIELDS.keys() & value.keys():
            return value
        for key in value.keys() - TIME_FIELDS.keys():
            raise ValueError(f"unknown key {key!r}. {nearest_names(key, TIME_FIELDS)}")
        return [
            {**Variable.expand(value[key]), "units": units}
            for key, units in TIME_FIELDS.items()
            if value.get(key) is not None
        ]

    @field_validator("variables", mode="before")
    @classmethod
    def _name_by_path(cls, value: Any) -> Any:
        if isinstance(value, Mapping):
            return value
        paths = as_list(value)
        if not all(isinstance(path, str) for path in paths):
            raise ValueError("must be a mapping of short name: path, or a list of paths")
        named = {_split_path(path)[0].rpartition("/")[2]: path for path in paths}
        if len(named) < len(paths):
            raise ValueError("two paths end in one name: write a mapping of short name: path")
        return named

    @field_validator("variables")
    @classmethod
    def _sort(cls, variables: dict[str, Variable]) -> dict[str, Variable]:
        return dict(sorted(variables.items()))

    @model_validator(mode="after")
    def _level_is_used(self) -> Self:
        heights = self.level and self.level.heights
        users = [a.path for a in self.arrays() if a is not heights and LEVEL in a.subscripts]
        if users and not self.level:
            raise ValueError(f"{users[0]} needs `level: {{nearest: HEIGHT, in: VARIABLE}}`")
        if self.level and not users:
            raise ValueError("`level` is set, but no variable has the subscript, as in x[:, level]")
        return self

    def arrays(self) -> list[Variable]:
        """All the arrays that the job names."""
        heights = self.level.heights if self.level else None
        named = (self.lon, self.lat, *self.time, heights, *self.variables.values())
        return [array for array in named if array and array.path]
