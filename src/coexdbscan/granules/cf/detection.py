"""Find longitude, latitude and time where the job leaves them out.

The cheap places come first: what the variables name as their coordinates, then the usual names
in their groups and those above. Only then is the whole granule searched. The order in which a
granule lists its arrays decides nothing.
"""

import math
import posixpath
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from coexdbscan.granules.cf.time_clues import calendar_fields
from coexdbscan.granules.cf.times import has_epoch, is_duration
from coexdbscan.granules.formats.granule_file import Array, GranuleFile, text, units_of
from coexdbscan.granules.misfits import AmbiguousCoordinateError, MisfitError

STANDARD_NAMES = {"lon": "longitude", "lat": "latitude", "time": "time"}
# The quantifier `?+` keeps its s, so that plain "degrees" is not taken for "degree S".
_UNITS = {"lon": r"degrees?+_?(e|east|w|west)", "lat": r"degrees?+_?(n|north|s|south)"}
_PROJECTED = re.compile(r"projection_[xy]_(angular_)?coordinate|grid_(longitude|latitude)")
_AXES = {
    "lon": re.compile(r"projection_x_(angular_)?coordinate|grid_longitude|x|rlon"),
    "lat": re.compile(r"projection_y_(angular_)?coordinate|grid_latitude|y|rlat"),
}
_ROTATED = re.compile(r"(?i)^rotated|in (the )?rotated")
_REFERENCE_TIME = re.compile(r"(?i)ref(erence)?_?time|time_?ref")
_NEEDS_POSITIONS = (
    "this is a projected grid. It needs each cell's longitude and latitude, or else a CF "
    "grid_mapping and two whole 1-D axes. A sampled field must be on a geographic grid"
)


class _Evidence(NamedTuple):
    """Reasons to take an array for a role, strongest first."""

    is_plausible: bool  # nothing says that it is a projection's axis or a reference time
    has_standard_name: bool
    has_name: bool
    has_units: bool


def _projection(array: Array) -> str:
    """What the array says that it is, if that is an axis of a projected grid."""
    standard = text(array.attrs.get("standard_name"))
    if _PROJECTED.fullmatch(standard):
        return standard
    if standard not in STANDARD_NAMES.values() and _ROTATED.search(
        text(array.attrs.get("long_name"))
    ):
        return "rotated coordinate"
    return ""


def refuse_projected(array: Array) -> None:
    """Scan angles, metres on a map and rotated poles must not pass for degrees on the globe."""
    if projection := _projection(array):
        raise MisfitError(f"{array.path} is a {projection}: {_NEEDS_POSITIONS}")


def refuse_rotated(file: GranuleFile, lon: Array, lat: Array, variables: Sequence[Array]) -> None:
    """Under a rotated pole, the two axes of a grid are not geographic, whatever their names."""
    if len(lon.shape) == len(lat.shape) == 1 and _rotated_pole(file, lon, lat, variables):
        raise MisfitError(f"{variables[0].path} has a rotated pole: {_NEEDS_POSITIONS}")


def _rotated_pole(
    file: GranuleFile, lon: Array, lat: Array, variables: Sequence[Array]
) -> Array | None:
    for variable in variables:
        for mapping in _named_in("grid_mapping", file, variable):
            kind = text(mapping.attrs.get("grid_mapping_name"))
            if kind == "rotated_latitude_longitude" and lon.dims != lat.dims:
                return mapping
    return None


def axis_role(array: Array) -> str:
    """lon or lat, if the array could be the x or the y axis of a projected grid."""
    if len(array.shape) != 1:
        return ""
    clues = (
        text(array.attrs.get("standard_name")),
        text(array.attrs.get("axis")).lower(),
        posixpath.basename(array.path).lower(),
    )
    roles = (role for clue in clues for role in _AXES if _AXES[role].fullmatch(clue))
    return next(roles, "")


def _mappings(file: GranuleFile, variables: Sequence[Array]) -> list[Array]:
    """The projections that the variables name. If they name none, those of the granule."""
    named = [array for owner in variables for array in _named_in("grid_mapping", file, owner)]
    found = {
        array.path: array
        for array in named or filter(None, map(file.array, file.paths()))
        if _is_projection(array)
    }
    return list(found.values())


def _is_projection(array: Array) -> bool:
    if "grid_mapping_name" in array.attrs:
        return text(array.attrs["grid_mapping_name"]) != "latitude_longitude"
    return text(array.attrs.get("crs_wkt") or array.attrs.get("spatial_ref")).startswith("PROJ")


def grid_mapping(file: GranuleFile, x: Array, y: Array, variables: Sequence[Array]) -> Array | None:
    """The projection of which `x` and `y` are the axes. None if they are geographic."""
    if not len(x.shape) == len(y.shape) == 1:
        return None
    if _is_geographic("lon", x) and _is_geographic("lat", y):
        return _rotated_pole(file, x, y, variables)
    if not (axis_role(x) or _projection(x)) or (x.dims == y.dims and x.dims != (None,)):
        return None
    mappings = _mappings(file, variables)
    if len(mappings) > 1:
        paths = ", ".join(mapping.path for mapping in mappings)
        raise MisfitError(f"has the grid mappings {paths}: list variables that share one")
    return next(iter(mappings), None)


def _is_geographic(role: str, array: Array) -> bool:
    why = _evidence(role, array)
    return bool(why and why.is_plausible)


def _projection_axes(file: GranuleFile, role: str, near: Sequence[Array]) -> list[Array]:
    """The axes that can stand for `role` in a granule with no longitudes or latitudes."""
    dims = {dim for array in near if len(array.shape) > 1 for dim in array.dims}
    axes = [
        array
        for array in filter(None, map(file.array, file.paths()))
        if axis_role(array) == role and (not near or len(near[-1].shape) == 1 or _fits(array, near))
    ]
    axes = [array for array in axes if array.dims[0] in dims] or axes
    axes = [array for array in axes if _projection(array)] or axes
    return axes if axes and _mappings(file, near) else []


def is_units_of(role: str, units: str) -> bool:
    """Whether CF reserves these units for `role`, which is lon or lat."""
    return bool(re.fullmatch(_UNITS[role], units.lower()))


def _groups(arrays: Sequence[Array]) -> list[str]:
    """The arrays' groups and those above them, nearest first."""
    groups = (group for array in arrays for group in _groups_above(array.path))
    return list(dict.fromkeys(groups)) or [""]


def _groups_above(path: str) -> list[str]:
    groups = []
    while path:
        path = path.rpartition("/")[0]
        groups.append(path)
    return groups


def _named_in(attribute: str, file: GranuleFile, array: Array) -> Iterator[Array]:
    """The arrays that an attribute such as `coordinates` names."""
    for paths in _places(text(array.attrs.get(attribute)), array.path):
        yield from islice(filter(None, map(file.array, paths)), 1)


@lru_cache(maxsize=1024)
def _places(names: str, owner: str) -> list[list[str]]:
    """For each of the names, the paths that it may mean to the array `owner`, nearest first."""
    groups = _groups_above(owner)
    return [
        [posixpath.normpath(posixpath.join("/", group, name)).lstrip("/") for group in groups]
        for name in re.findall(r"[^\s,:]+", names)
    ]


def _evidence(role: str, array: Array) -> _Evidence | None:
    """None if there is no reason to take the array for `role`."""
    name = array.path.rpartition("/")[2].lower()
    standard = text(array.attrs.get("standard_name"))
    has_units = has_epoch(array) if role == "time" else is_units_of(role, units_of(array))
    reasons = standard == STANDARD_NAMES[role], name in (role, STANDARD_NAMES[role]), has_units
    if not (has_units if role == "time" else any(reasons)):
        return None
    is_other = (
        _REFERENCE_TIME.search(f"{standard} {name}") if role == "time" else _projection(array)
    )
    return _Evidence(not is_other, *reasons)


def _declared(file: GranuleFile, role: str, near: Sequence[Array]) -> list[Array]:
    """The best of the arrays' `coordinates`. On a tie, the largest, then the first array's."""
    ranked: dict[tuple[_Evidence, int, int], dict[str, Array]] = {}
    seen = set()
    for position, owner in enumerate(near):
        declaration = owner.path.rpartition("/")[0], text(owner.attrs.get("coordinates"))
        if declaration in seen:  # as is usual, and a repeat ranks below the first
            continue
        seen.add(declaration)
        for array in _named_in("coordinates", file, owner):
            why = _evidence(role, array)
            if why and why.is_plausible:
                rank = why, math.prod(array.shape), -position
                ranked.setdefault(rank, {})[array.path] = array
    return list(ranked[max(ranked)].values()) if ranked else []


def _usual(file: GranuleFile, role: str, near: Sequence[Array]) -> list[Array]:
    names = (STANDARD_NAMES[role], role)
    for group in _groups(near):
        for name in dict.fromkeys((*names, *map(str.title, names))):
            array = file.array(posixpath.join(group, name))
            why = _evidence(role, array) if array else None
            if array and why and why.is_plausible:
                return [array]
    return []


def _timely_names(file: GranuleFile, near: Sequence[Array]) -> list[str]:
    return [
        posixpath.join(group, name)
        for group in _groups(near)
        for name in file.names(group)
        if re.search(r"time|date|^t$", name.lower())
    ]


def _fits(array: Array, near: Sequence[Array]) -> bool:
    """Whether each of its axes has length 1, or that of an axis of the arrays `near`."""
    return set(array.shape) <= {1, *(length for other in near for length in other.shape)}


def _anywhere(file: GranuleFile, role: str, near: Sequence[Array], needed: bool) -> list[Array]:
    ranked: dict[_Evidence, list[Array]] = {}
    for path in file.paths() if needed else _timely_names(file, near):
        array = file.array(path)
        why = _evidence(role, array) if array and (not near or _fits(array, near)) else None
        if array and why:
            ranked.setdefault(why, []).append(array)
    return ranked[max(ranked)] if ranked else []


def detect(
    file: GranuleFile, role: str, near: Sequence[Array], needed: bool = True
) -> Array | None:
    """The array for `role` that belongs with the arrays `near`. Raises MisfitError if several do.

    Where a time is not `needed`, only arrays with a likely name are opened.
    """
    best = (
        _declared(file, role, near)
        or _usual(file, role, near)
        or _anywhere(file, role, near, needed)
    )
    # A single position may be only the point below a geostationary satellite.
    if role != "time" and not any(math.prod(array.shape) > 1 for array in best):
        best = _projection_axes(file, role, near) or best
    if len(best) > 1:
        best = sorted(_nearest(best, near), key=lambda array: array.path)
    if len(best) > 1:
        raise AmbiguousCoordinateError(role, [array.path for array in best])
    return next(iter(best), None)


def _nearest(arrays: Sequence[Array], near: Sequence[Array]) -> list[Array]:
    """Those that share the most groups with the arrays `near`."""
    groups = set(_groups(near))
    shared = [len(groups.intersection(_groups([array]))) for array in arrays]
    return [array for array, count in zip(arrays, shared, strict=True) if count == max(shared)]


def time_fields(file: GranuleFile, near: Sequence[Array]) -> dict[str, str]:
    """The paths of a date that is kept as year, month and so on. Empty if there is none."""
    dates = {fields["year"]: fields for fields in calendar_fields(file.paths())}
    years = [array for array in map(file.array, dates) if array and _fits(array, near)]
    years = sorted(_nearest(years, near), key=lambda year: (-math.prod(year.shape), len(year.path)))
    is_tied = len({posixpath.dirname(year.path) for year in years}) > 1
    return dates[years[0].path] if years and not is_tied else {}


def _mentions_reference(array: Array) -> bool:
    about = (text(array.attrs.get(name)) for name in ("long_name", "comment", "description"))
    return any("reference" in words.lower() for words in about)


def time_offset(file: GranuleFile, time: Array, near: Sequence[Array]) -> Array | None:
    """The variable that most likely holds each observation's offset from a reference time."""
    offsets = [
        array
        for array in map(file.array, _timely_names(file, [time, *near]))
        if array
        and array.path != time.path
        and max(array.shape, default=1) > 1
        and _fits(array, near)
        and (is_duration(array) or has_epoch(array))
        # A name such as wind_dtime_from_sst gives the age of something else.
        and not re.search(r"bnds|bounds|_from_(?!ref)", array.path)
    ]
    offsets.sort(key=lambda array: (not _mentions_reference(array), len(array.path), array.path))
    named = [array for array in offsets if re.search(r"dtime|delta|offset", array.path.lower())]
    if math.prod(time.shape) > 1:  # swaths may be stacked, each with its own reference time
        return next((array for array in named if len(array.shape) > len(time.shape)), None)
    return next(iter(named + offsets), None)
