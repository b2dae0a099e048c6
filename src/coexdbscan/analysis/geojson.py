"""GeoJSON geometries (RFC 7946). None crosses the antimeridian: those that would are cut there."""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise

from numpy.typing import NDArray

Geometry = dict[str, object]


def point(lon: float, lat: float) -> Geometry:
    return {"type": "Point", "coordinates": [lon, lat]}


def _one_or_many(kind: str, parts: Sequence[object]) -> Geometry:
    if len(parts) == 1:
        return {"type": kind, "coordinates": parts[0]}
    return {"type": f"Multi{kind}", "coordinates": parts}


def box(west: float, east: float, south: float, north: float) -> Geometry:
    """An extent, with west > east if it crosses the antimeridian. With no area it is no polygon."""
    spans = [(west, east)] if west <= east else [(west, 180.0), (-180.0, east)]
    spans = [(w, e) for w, e in spans if w < e] or [(west, west)]
    if south < north and west != east:
        rings = [[[w, south], [e, south], [e, north], [w, north], [w, south]] for w, e in spans]
        return _one_or_many("Polygon", [[ring] for ring in rings])
    if south == north and west == east:
        return point(west, south)
    return _one_or_many("LineString", [[[w, south], [e, north]] for w, e in spans])


def path(positions: Sequence[Sequence[float]]) -> Geometry:
    """A line through (lon, lat) positions that takes the shorter way round at each step."""
    lines = _cut(positions)
    return _one_or_many("LineString", lines) if lines else point(*positions[0])


def cut_lines(lines: Iterable[NDArray]) -> list[list[list[float]]]:
    """The coordinates of a MultiLineString, from arrays of (lon, lat)."""
    return [part for line in lines for part in _cut(line.tolist())]


def _cut(positions: Sequence[Sequence[float]]) -> list[list[list[float]]]:
    """The parts of a line between its crossings of the antimeridian, less those of no length."""
    parts = [[list(positions[0])]]
    for (lon, lat), (next_lon, next_lat) in pairwise(positions):
        if abs(next_lon - lon) > 180:
            edge = math.copysign(180, lon)
            share = (edge - lon) / (next_lon + 2 * edge - lon) if lon != edge else 0
            crossing = lat + share * (next_lat - lat)
            parts[-1].append([edge, crossing])
            parts.append([[-edge, crossing]])
        parts[-1].append([next_lon, next_lat])
    return [part for part in parts if any(position != part[0] for position in part)]
