"""The `input` and `window` keys of a job: which observations to read, and when they belong."""

import os
import re
from collections.abc import Mapping
from datetime import datetime
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Annotated, Literal, Protocol, Self, runtime_checkable

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from coexdbscan.job.companions import Companion, CompanionName
from coexdbscan.job.date_patterns import date_pattern
from coexdbscan.job.dates import instant
from coexdbscan.job.hints import nearest_names
from coexdbscan.job.paths import absolute, as_pattern, is_url
from coexdbscan.job.products import Product
from coexdbscan.job.quantities import SECOND, duration_ns, duration_text
from coexdbscan.job.schema import Formula, Number, Positive, Section, as_list, distinctive_regex
from coexdbscan.job.tables import TableFormat
from coexdbscan.job.time_formats import time_format
from coexdbscan.job.yaml_file import read_yaml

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

# How far past the ends of its named time a granule may reach, unless the job says. An orbit in
# low Earth orbit takes under two hours.
_USUAL_LEAD, _USUAL_OVERRUN = 3600 * SECOND, 3 * 3600 * SECOND

_SLICE = re.compile(r"(-?\d+)?:(-?\d+)?(?::([1-9]\d*)?)?")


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


@runtime_checkable
class Earlier(Protocol):
    """An open result."""

    def as_input(self) -> str: ...


def located(value: object, info: ValidationInfo, other_forms: str = "") -> list[str]:
    """One or more patterns of files, as seen from the job's folder."""
    given = as_list(value)
    entries = [os.fspath(e) for e in given if isinstance(e, str | os.PathLike) and e]
    if not entries or len(entries) < len(given):
        raise ValueError(f"must be a glob, a folder, a URL or a list of them{other_forms}")
    folder = as_pattern((info.context or {})["folder"])
    return [e if is_url(e) or e == DATASET else absolute(e, folder) for e in entries]


def _checked_pattern(text: str) -> str:
    date_pattern(text)
    return text


def _margin_ns(value: object) -> int:
    """A duration that may be 0."""
    return 0 if re.fullmatch(r"0+(\.0*)?\s*[a-z]*", str(value)) else duration_ns(value)


NamePattern = Annotated[str, AfterValidator(_checked_pattern)]
Margin = Annotated[str, BeforeValidator(lambda value: duration_text(_margin_ns(value)))]


class Variable(Section):
    """An array in each granule. The other keys supply what the file omits or gets wrong.

    A value is stored × `scale` + `offset`. `not_fill` has stored values that only look like fills.
    """

    path: str
    """The variable's path in the granule, with any subscripts, such as `PRODUCT/qa_value[0]`."""
    units: str | None = None
    """These units replace the file's `units` attribute. Values are not converted."""
    fill: Annotated[tuple[Number, ...], BeforeValidator(as_list)] = ()
    """One or more further values that mean "missing", written as they are stored."""
    not_fill: Annotated[tuple[Number, ...], BeforeValidator(as_list)] = ()
    """Stored values that look like fills but are data. Adding them does not change the job."""
    dims: Annotated[tuple[str, ...], BeforeValidator(as_list)] = ()
    """Names for the stored axes, where lengths cannot match them or the file's names differ."""
    scale: Number | None = None
    """This replaces the file's scale factor. A value is stored × `scale` + `offset`."""
    offset: Number | None = None
    """This replaces the file's offset. A value is stored × `scale` + `offset`."""

    @classmethod
    def expand(cls, value: object) -> Mapping[str, object]:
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

    def long_form(self, found: str, **changes: object) -> dict[str, object]:
        """These keys with some changed. `found` is the path of a variable that was detected."""
        return self.model_dump(exclude_defaults=True) | {"path": self.path or found} | changes

    @property
    def name(self) -> str:
        """The path without its subscripts."""
        return _split_path(self.path)[0]

    @property
    def subscripts(self) -> tuple[Subscript, ...]:
        return _split_path(self.path)[1]


class Measured(Variable):
    """A variable whose values are stored with the observations."""

    optional: bool = False
    """If true, a missing value is stored as NaN and drops no observation."""


class TimePart(Variable):
    """One term of the sum that gives the time: a variable, an attribute, or the granule's name."""

    path: str = ""
    """The path of the variable that holds this part of the time, with any subscripts."""
    attribute: str | None = None
    """The name of an attribute that holds this part of the time, given in place of `path`."""
    pattern: NamePattern | None = Field(None, alias="name")
    """A date pattern such as `%Y%m%d_%H%M`, which finds this part in the granule's name."""
    calendar: Literal["standard", "proleptic_gregorian"] | None = None
    """This replaces the calendar that the file states for the time."""
    format: Annotated[str, AfterValidator(lambda text: time_format(text).text)] | None = None
    """A `strptime` format such as `%d/%m/%Y %H:%M`, for text or for whole numbers."""
    leap_seconds: bool = False
    """If true, the count includes the leap seconds since its epoch, as TAI and GPS seconds do."""
    of_day: bool = False
    """If true, this is a time of day, and replaces that of the other parts, the granule's start.

    One that is over an hour before the start belongs to the next day.
    """

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if sum(map(bool, (self.path, self.attribute, self.pattern))) != 1:
            raise ValueError("give either path or attribute or name")
        if self.pattern and len(self.model_dump(exclude_defaults=True)) > 1:
            raise ValueError("`name` takes no other keys")
        if self.format and self.units:
            raise ValueError("give either format or units")
        return self

    def long_form(self, found: str, **changes: object) -> dict[str, object]:
        if self.pattern or self.attribute:
            return self.model_dump(exclude_defaults=True, by_alias=True) | changes
        return super().long_form(found, **changes)


class Dates(Section):
    """A promise that each granule's observations lie near the time in its name."""

    pattern: NamePattern
    """A date pattern such as `%Y%m%dT%H%M%S`, which is searched for in each granule's name."""
    before: Margin | None = None
    """No observation is more than this before the named time. The default is `1h`."""
    after: Margin | None = None
    """Every observation is less than this after the named time, or at that time.

    The default is 3 hours more than the pattern's smallest field, so `27h` for `%Y%m%d`.
    """

    @classmethod
    def expand(cls, value: object) -> object:
        return {"pattern": value} if isinstance(value, str) else value

    @cached_property
    def before_ns(self) -> int:
        return _margin_ns(self.before) if self.before else _USUAL_LEAD

    @cached_property
    def after_ns(self) -> int:
        if self.after:
            return _margin_ns(self.after)
        return date_pattern(self.pattern).step_ns + _USUAL_OVERRUN

    def bound(self, name: str) -> tuple[int, int] | None:
        """The first and last nanosecond promised for a granule. None if its name has no date."""
        time = date_pattern(self.pattern).time_in(name)
        if time is None:
            return None
        return time - self.before_ns, time + max(self.after_ns - 1, 0)


class Level(Section):
    """Chooses, for each observation, the level whose height is nearest, in the file's units."""

    nearest: Number
    """Each observation takes the level whose height is nearest to this, in the units of `in`."""
    heights: Variable = Field(alias="in")
    """The variable that holds the height of each level."""
    within: Positive | None = None
    """An observation is dropped if its nearest level is farther than this from `nearest`.

    Without it, a target far outside all levels is an error.
    """


class Box(Section):
    """A box in degrees, edges included. It crosses the antimeridian if west > east."""

    west: Annotated[Number, Field(ge=-180, le=360)] = -180.0
    """The western edge, in degrees east. If it exceeds `east`, the box crosses the antimeridian."""
    east: Annotated[Number, Field(ge=-180, le=360)] = 180.0
    """The eastern edge, in degrees east."""
    south: Annotated[Number, Field(ge=-90, le=90)] = -90.0
    """The southern edge, in degrees north."""
    north: Annotated[Number, Field(ge=-90, le=90)] = 90.0
    """The northern edge, in degrees north."""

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
    """The first moment that is kept, as an ISO date or time, in UTC unless it gives a zone."""
    until: Annotated[datetime, BeforeValidator(instant)] | None = None
    """The first moment that is no longer kept, written in the same way."""

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if self.start and self.until and self.start >= self.until:
            raise ValueError("`from` must be before `until`, which is not included")
        return self


class Windowing(Section):
    """Half-open spans aligned to 1970-01-01, in UTC or in mean solar time."""

    length_ns: int
    """The length of each window, in nanoseconds."""
    solar: bool
    """If true, windows follow mean solar time, which is UTC + longitude / 15 hours."""

    @classmethod
    def expand(cls, value: object) -> object:
        length, clock = re.findall(r"(?s)^(.*?)\s*(solar|utc)?$", str(value).strip().lower())[0]
        return {"length_ns": duration_ns(length), "solar": clock == "solar"}

    def __str__(self) -> str:
        return duration_text(self.length_ns) + " solar" * self.solar


class Input(Section):
    granules: tuple[str, ...]
    """The data to read: a file, Zarr store, folder, glob or URL, or a list of them.

    A `.txt` file is a list of granules or a table, and a `.json` file a STAC item collection.
    In a dict, it may also be a `Result`, an xarray Dataset, a pandas or Dask DataFrame, or a list.
    """
    asset: str | None = None
    """The key, or a pattern for it, of each STAC item's asset. It does not change the job."""
    storage_options: dict[str, object] = Field({}, repr=False)
    """fsspec's options for opening URLs, such as `{anon: true}` or `{endpoint_url: ...}`.

    For the web, `{token_env: NAME}` sends the bearer token that is in that environment variable.
    """
    dates: Dates | None = None
    """A date pattern for granules' names, such as `"%Y%m%dT%H%M%S"`, which bounds their times.

    Granules are then not opened to learn their times. It does not change the job.
    """
    versions: Annotated[str, distinctive_regex(r"_v\d+")] | None = None
    r"""A regular expression for the part of a name that is its version, such as `_v\d+`.

    Names that are equal without that part are versions of one granule, and the newest is used.
    """
    replaced: Literal["extends", "corrects"] | None = None
    """What it means when a granule is replaced by one of the same name and later times.

    With `extends`, as in a feed, the earlier observations stay. With `corrects`, they go. Without
    this key, such a replacement stops the run. It does not change the job.
    """
    min_age: Margin | None = None
    """A file that changed more recently than this, such as `10 min`, is left for a later run."""
    companions: dict[CompanionName, Companion] = Field({})
    """Other files that go with each granule, by name. With `geo: FILES`, a path is `geo/Latitude`.

    They are input, as granules are, so changing this does not change the job.
    """
    table: TableFormat | None = None
    """How CSV granules are written, where they cannot say, as in `{date_order: dmy}`."""
    products: dict[str, Product] = Field({})
    """Your own entries for the table of products, by title, or the path of a YAML file of them."""
    lon: Variable | None = None
    """The variable that holds each observation's longitude. It is detected if left out."""
    lat: Variable | None = None
    """The variable that holds each observation's latitude. It is detected if left out."""
    time: Annotated[tuple[TimePart, ...], BeforeValidator(as_list)] = ()
    """Where each observation's time is found. It is detected if left out.

    Give a variable, `{attribute: NAME}`, `{name: DATE_PATTERN}`, a list of these to add together,
    or calendar fields as `{year: ..., month: ..., day: ...}`.
    """
    level: Level | None = None
    """This chooses one level of a profile for each observation, for the subscript `level`."""
    variables: dict[str, Measured] = Field({})
    """The variables to read and store, as a mapping of short name to variable.

    In a list, each takes the last part of its path as its name.
    """
    where: Formula | None = None
    """Observations for which this expression is false are dropped, as with `quality >= 2`."""
    region: Box | None = None
    """Only observations in this box of longitude and latitude are kept, edges included."""
    period: Period | None = None
    """Only observations in this span of time are kept.

    With a `window`, it keeps the whole windows that start in the period, and one must.
    """
    duplicates: Literal["error", "keep", "last"] = "error"
    """What to do when two granules give different values for one time and place.

    `error` stops the run, `keep` keeps both, and `last` takes the granule that is last by name.
    Equal values count once. Without a time, only a file with identical bytes is a duplicate.
    """

    @field_validator("granules", mode="before")
    @classmethod
    def _locate(cls, value: object, info: ValidationInfo) -> list[str]:
        given = [e.as_input() if isinstance(e, Earlier) else e for e in as_list(value)]
        return located(given, info, ", or else only Datasets and DataFrames")

    @field_validator("products", mode="before")
    @classmethod
    def _read_products(cls, value: object, info: ValidationInfo) -> object:
        """The entries become part of the job, so workers and results need no copy of the file."""
        if not isinstance(value, str | os.PathLike):
            return value
        return read_yaml(Path(absolute(value, (info.context or {})["folder"])))

    @property
    def min_age_seconds(self) -> float:
        return _margin_ns(self.min_age or 0) / SECOND

    @field_validator("time", mode="before")
    @classmethod
    def _fields_as_parts(cls, value: object) -> object:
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
    def _name_by_path(cls, value: object) -> object:
        if isinstance(value, Mapping):
            return value
        paths = [path for path in as_list(value) if isinstance(path, str)]
        if len(paths) < len(as_list(value)):
            raise ValueError("must be a mapping of short name: path, or a list of paths")
        named = {_split_path(path)[0].rpartition("/")[2]: path for path in paths}
        if len(named) < len(paths):
            raise ValueError("two paths end in one name: write a mapping of short name: path")
        return named

    @field_validator("variables")
    @classmethod
    def _sort(cls, variables: dict[str, Measured]) -> dict[str, Measured]:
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
