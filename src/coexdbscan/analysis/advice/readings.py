"""The ways in which a job might read one array: across like groups, at a level, or in part."""

import math
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from coexdbscan.analysis.advice.ranking import is_vertical, leaf_words
from coexdbscan.granules.cf.decoding import Decoder
from coexdbscan.granules.cf.detection import detect
from coexdbscan.granules.formats.granule_file import Array, GranuleFile, text
from coexdbscan.granules.misfits import MisfitError
from coexdbscan.job.input import LEVEL, Variable

_LONGITUDE = re.compile(r"(?i)lon(gitude)?(?=[^/]*$)")
_SHARED_BY_LIKE_GROUPS = 0.9
_MOST_PROFILES = 1000


class Reading(NamedTuple):
    """A variable's `path`, the other `keys` under `input` that it needs, and what it leaves out."""

    path: str
    keys: dict[str, object]
    doubt: str = ""


def all_arrays(file: GranuleFile) -> list[Array]:
    return [array for array in map(file.array, file.paths()) if array]


def whole_path(path: str) -> str:
    """A name that ends in a bracket needs a subscript, or its end would be read as one."""
    return path + "[...]" * path.endswith("]")


class Readings:
    """Proposes readings from metadata. Only a trial tells whether one fits the positions."""

    def __init__(self, file: GranuleFile, arrays: Sequence[Array], level: float | None) -> None:
        self.file, self.level = file, level
        self.arrays = {array.path: array for array in arrays}
        self.patterns = _like_groups(arrays)
        self.verticals = [a for a in arrays if a.dtype.kind in "iuf" and is_vertical(a)]
        self.verticals.sort(key=lambda a: (text(a.attrs.get("axis")) != "Z", len(a.path)))
        self._middles: dict[str, float | None] = {}

    def starred(self, path: str) -> str:
        """The path in all like groups."""
        for group, pattern in self.patterns.items():
            if path.startswith(f"{group}/"):
                return pattern + path.removeprefix(group)
        return path

    def all(self, array: Array) -> list[Reading]:
        return [self.whole(array), *self.parts(array)]

    def whole(self, array: Array) -> Reading:
        return Reading(whole_path(self.starred(array.path)), {})

    def parts(self, array: Array) -> Iterator[Reading]:
        """A level of the array, and then the first entry of its last or first axes."""
        path = self.starred(array.path)
        yield from self._levels(array)
        for count in range(1, min(3, len(array.shape))):
            zeros = ", ".join("0" * count)
            for part in (f"{path}[..., {zeros}]", f"{path}[{zeros}, ...]"):
                doubt = f"{path} has several values at each position, and {part} takes the first"
                yield Reading(part, {}, doubt)

    def _levels(self, array: Array) -> Iterator[Reading]:
        for heights in self.verticals if len(array.shape) > 1 else ():
            items = _level_subscripts(array, heights)
            nearest = self._nearest(heights) if items else None
            if nearest is None:
                continue
            path, source = self.starred(array.path), self.starred(heights.path)
            part = f"{path}[{', '.join(items)}]"
            leading = ":, " * (len(heights.shape) - 1)
            own = f"{source}[{leading}{LEVEL}]" if leading else whole_path(source)
            doubt = f"{path} is a profile, and is read where {source} is nearest to {nearest:g}"
            if "0" in items:
                doubt += f". It has several at each position, and {part} takes the first"
            yield Reading(part, {"level": {"nearest": nearest, "in": own}}, doubt)

    def _nearest(self, heights: Array) -> float | None:
        """The height to read at. Every profile asks, so each array of heights is read once."""
        if self.level is not None:
            return self.level
        if heights.path not in self._middles:
            self._middles[heights.path] = self._middle(heights)
        return self._middles[heights.path]

    def _middle(self, heights: Array) -> float | None:
        key = tuple(slice(0, min(length, _MOST_PROFILES), 1) for length in heights.shape)
        try:
            decoder = Decoder(self.file, heights, Variable(path=whole_path(heights.path)))
            values = decoder.decode(decoder.native(heights.read(key)))
        except MisfitError:
            return None
        values = values[np.isfinite(values)]
        return float(f"{np.median(values):.2g}") if len(values) else None

    def positions(self, near: Array | None) -> dict[str, object]:
        """The nearest two arrays whose names differ only as lon does from lat.

        Empty if none do, or if the reader finds a longitude by itself.
        """
        try:
            if detect(self.file, "lon", [near] if near else []):
                return {}
        except MisfitError:
            return {}
        pairs = [
            (lon, self.arrays[other])
            for lon in self.arrays.values()
            for other in [_LONGITUDE.sub(_as_latitude, lon.path)]
            if other != lon.path and other in self.arrays and lon.shape
        ]
        if not pairs:
            return {}

        def closeness(pair: tuple[Array, Array]) -> tuple[int, ...]:
            lon = pair[0]
            if near is None:
                return math.prod(lon.shape), -len(lon.path)
            groups = posixpath.commonpath([posixpath.dirname(array.path) for array in (lon, near)])
            shared = set(leaf_words(lon)) & set(leaf_words(near))
            fits = set(lon.shape) <= set(near.shape)
            return fits, len(groups), len(lon.shape), len(shared), -len(lon.path)

        lon, lat = max(pairs, key=closeness)
        return {"lon": self.whole(lon).path, "lat": self.whole(lat).path}


def _as_latitude(match: re.Match[str]) -> str:
    word = "latitude" if match[1] else "lat"
    return word.upper() if match[0].isupper() else match[0][0] + word[1:]


def _level_subscripts(array: Array, heights: Array) -> list[str]:
    """Those that read `array` at a level of the last axis of `heights`. Empty if none can.

    Where each position has its own heights, any further axis, such as species, gives its first.
    """
    if heights.path == array.path or not heights.shape:
        return []
    if heights.shape == array.shape:
        return [":"] * (len(array.shape) - 1) + [LEVEL]
    axes = list(zip(array.dims, array.shape, strict=True))
    *positions, levels = zip(heights.dims, heights.shape, strict=True)
    if any(axes.count(axis) != 1 for axis in (*positions, levels)):
        return []
    return [
        LEVEL if axis == levels else ":" if axis in positions or not positions else "0"
        for axis in axes
    ]


def _like_groups(arrays: Sequence[Array]) -> dict[str, str]:
    """The pattern for each group that has numbered siblings with the same arrays, as beams do."""
    members: dict[str, set[tuple[str, tuple[int, ...]]]] = defaultdict(set)
    for array in arrays:
        group = posixpath.dirname(array.path)
        while group:
            members[group].add((array.path.removeprefix(group), array.shape[1:]))
            group = posixpath.dirname(group)
    families = defaultdict(list)
    for group in sorted(members):
        numbered = re.fullmatch(r"(.*/)?([^/\d]*)\d[^/]*", group)
        if numbered:
            families[f"{numbered[1] or ''}{numbered[2]}*"].append(group)
    patterns: dict[str, str] = {}
    for pattern, groups in families.items():
        fullest = max((members[group] for group in groups), key=len)
        shapes = dict(fullest)
        differ = any(shapes.get(path, shape) != shape for g in groups for path, shape in members[g])
        enough = _SHARED_BY_LIKE_GROUPS * len(fullest)
        like = [group for group in groups if len(members[group] & fullest) >= enough]
        if len(like) > 1 and not differ:
            patterns |= dict.fromkeys(like, pattern)
    return patterns
