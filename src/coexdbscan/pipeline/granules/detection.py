"""Find longitude, latitude and time where the job leaves them out.

The cheap places come first: what the variables name as their coordinates, then the usual names
in their groups and those above. Only then is the whole granule searched.
"""

import math
import posixpath
import re
from collections.abc import Iterator, Sequence

from coexdbscan.pipeline.granules.formats.source import Array, Source, text
from coexdbscan.pipeline.granules.times import has_epoch, is_duration

STANDARD_NAMES = {"lon": "longitude", "lat": "latitude", "time": "time"}
_UNITS = {"lon": r"degrees?_?(e|east)", "lat": r"degrees?_?(n|north)"}


def is_units_of(role: str, units: str) -> bool:
    """Whether CF reserves these units for `role`, which is lon or lat."""
    return bool(re.fullmatch(_UNITS[role], units.lower()))


def _groups(arrays: Sequence[Array]) -> list[str]:
    """The arrays' groups and those above them, nearest first."""
    groups = []
    for array in arrays:
        path = array.path
        while path:
            path = path.rpartition("/")[0]
            groups.append(path)
    return list(dict.fromkeys(groups)) or [""]


def _declared(source: Source, arrays: Sequence[Array]) -> Iterator[Array]:
    """The arrays that a `coordinates` attribute names."""
    for array in arrays:
        for name in text(array.attrs.get("coordinates")).replace(",", " ").split():
            paths = (posixpath.normpath(posixpath.join("/", g, name)) for g in _groups([array]))
            if found := next(filter(None, (source.array(p.lstrip("/")) for p in paths)), None):
                yield found


def _evidence(role: str, array: Array) -> tuple[bool, bool, bool] | None:
    """Reasons to take the array for `role`, strongest first. None if there are none."""
    name = array.path.rpartition("/")[2].lower()
    standard = text(array.attrs.get("standard_name"))
    reasons = (
        standard == STANDARD_NAMES[role],
        name in (role, STANDARD_NAMES[role]),
        has_epoch(array) if role == "time" else is_units_of(role, text(array.attrs.get("units"))),
    )
    return reasons if (reasons[2] if role == "time" else any(reasons)) else None


def _usual(source: Source, role: str, near: Sequence[Array]) -> Array | None:
    names = (STANDARD_NAMES[role], role)
    for group in _groups(near):
        for name in dict.fromkeys((*names, *map(str.title, names))):
            array = source.array(posixpath.join(group, name))
            if array and (role != "time" or has_epoch(array)):
                return array
    return None


def _timely_names(source: Source, near: Sequence[Array]) -> list[str]:
    return [
        posixpath.join(group, name)
        for group in _groups(near)
        for name in source.names(group)
        if re.search(r"time|date|^t$", name.lower())
    ]


def detect(source: Source, role: str, near: Sequence[Array], needed: bool = True) -> Array | None:
    """The array for `role` that belongs with the arrays `near`. Raises ValueError if several do.

    Where a time is not `needed`, only arrays with a likely name are opened.
    """
    declared = (array for array in _declared(source, near) if _evidence(role, array))
    if found := next(declared, None) or _usual(source, role, near):
        return found
    lengths = {length for array in near for length in array.shape} | {1}
    ranked: dict[tuple, list[Array]] = {}
    for path in source.paths() if needed else _timely_names(source, near):
        array = source.array(path)
        if array and (not near or lengths >= set(array.shape)) and (why := _evidence(role, array)):
            ranked.setdefault(why, []).append(array)
    best = ranked[max(ranked)] if ranked else [None]
    if len(best) > 1:
        choices = ", ".join(array.path for array in best[:6] if array)
        raise ValueError(f"set input.{role} to one of {choices}, which could each be it")
    return best[0]


def time_offset(source: Source, time: Array, near: Sequence[Array]) -> Array | None:
    """The variable that most likely holds each observation's offset from a reference time."""
    lengths = {length for array in near for length in array.shape} | {1}
    offsets = [
        array
        for array in map(source.array, _timely_names(source, [time, *near]))
        if array
        and array.path != time.path
        and max(array.shape, default=1) > 1
        and lengths >= set(array.shape)
        and (is_duration(array) or has_epoch(array))
        and not re.search(r"bnds|bounds", array.path)
    ]
    named = [array for array in offsets if re.search(r"dtime|delta|offset", array.path.lower())]
    if math.prod(time.shape) > 1:  # swaths may be stacked, each with its own reference time
        return next((array for array in named if len(array.shape) > len(time.shape)), None)
    return next(iter(named + offsets), None)
