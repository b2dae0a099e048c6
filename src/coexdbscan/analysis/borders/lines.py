"""The line of each border, which runs midway between the points of its two regions.

The points near borders are joined into Delaunay triangles on the sphere, which are the faces of
their convex hull. A line passes through the middle of each side whose ends lie in two regions, and
three lines meet in the centre of a triangle that has three. A triangle whose circumcircle is much
wider than eps spans a gap in the data, so lines end there. No step uses longitude, which makes the
antimeridian and the poles ordinary places.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import ConvexHull

from coexdbscan.analysis.borders.band import Batches, Labelled, find_band
from coexdbscan.core.border_table import Borders
from coexdbscan.core.sphere import chord, lon_lat, wrap_longitude

_WIDEST_CIRCLE = 1.5  # in eps. A square of neighbours, eps on a side, needs √2.
_JITTER = 1e-4  # of that width
_LONGEST_DEGREES = 2  # of longitude, for a step that is taken as straight in lon and lat
# Inside the sphere. They give the hull a volume, even if all points lie on one circle.
_ANCHORS = np.array([(1, 1, 1), (1, -1, -1), (-1, 1, -1), (-1, -1, 1)]) / 100


class _Steps(NamedTuple):
    """Straight pieces of the lines, each from one numbered node to another."""

    vectors: NDArray[np.float64]  # of the nodes, shape (nodes, 3)
    is_corner: NDArray[np.bool_]  # whether a line may bend or end at each node
    start: NDArray[np.intp]
    end: NDArray[np.intp]
    pair: NDArray[np.integer]  # the lower and the higher label, shape (steps, 2)


def border_lines(borders: Borders, batches: Batches, eps_km: float) -> list[list[NDArray]]:
    """For each border, its stretches as arrays of (lon, lat), with `first` on their left.

    A border has none if its regions meet in no triangle, as when a third lies between them.
    Longitudes are in [-180, 180), so they jump where a stretch crosses the antimeridian.
    """
    pairs = zip(borders.first.tolist(), borders.second.tolist(), strict=True)
    lines: dict[tuple[int, ...], list[NDArray]] = {pair: [] for pair in pairs}
    if not lines:
        return []
    width = chord(_WIDEST_CIRCLE * eps_km)
    band = find_band(batches, width)
    steps = _steps(band, _mixed_triangles(band, width))
    for chain in _chains(steps):
        pair = tuple(steps.pair[chain[0]].tolist())
        if pair in lines:
            nodes = np.append(steps.start[chain[0]], steps.end[chain])
            lines[pair].append(_in_degrees(steps.vectors[nodes[steps.is_corner[nodes]]]))
    return list(lines.values())


def _mixed_triangles(band: Labelled, width: float) -> NDArray[np.intp]:
    """The small triangles that have several labels, as rows of the band, anticlockwise."""
    # A grid has many points on one circle, which would make the hull slow.
    moved = band.vectors + np.random.default_rng(0).normal(0, _JITTER * width, band.vectors.shape)
    moved /= np.linalg.norm(moved, axis=1, keepdims=True)
    faces = ConvexHull(np.vstack([moved, _ANCHORS])).simplices.astype(np.intp)
    faces = faces[(faces < len(moved)).all(axis=1)]
    faces = faces[np.ptp(band.labels[faces], axis=1) > 0]

    corners = moved[faces]
    sides = np.roll(corners, -1, axis=1) - corners
    normal = np.cross(sides[:, 0], sides[:, 1])
    is_clockwise = (normal * corners[:, 0]).sum(axis=1) < 0
    faces[is_clockwise] = faces[is_clockwise, ::-1]
    # A circumcircle's diameter is the product of the sides over twice the area.
    product = np.linalg.norm(sides, axis=2).prod(axis=1)
    return faces[product <= width * np.linalg.norm(normal, axis=1)]


def _steps(band: Labelled, triangles: NDArray) -> _Steps:
    """Join the middle of each side that has two labels to a hub within its triangle."""
    following = np.roll(triangles, -1, axis=1)
    triangle, side = np.nonzero(band.labels[triangles] != band.labels[following])
    ends = np.column_stack([triangles[triangle, side], following[triangle, side]])
    keys = ends.min(axis=1) * len(band.labels) + ends.max(axis=1)
    _, firsts, middle = np.unique(keys, return_index=True, return_inverse=True)
    middles = band.vectors[ends[firsts]].mean(axis=1)

    crossed = np.bincount(triangle, minlength=len(triangles))
    hubs = np.zeros((len(triangles), 3))
    np.add.at(hubs, triangle, middles[middle] / crossed[triangle, None])
    hub = len(middles) + triangle

    labels = band.labels[ends]
    enters = labels[:, 0] < labels[:, 1]  # going into a triangle, a side's start is on the left
    return _Steps(
        np.vstack([middles, hubs]),
        np.append(np.ones(len(middles), np.bool_), crossed == 3),
        np.where(enters, middle, hub),
        np.where(enters, hub, middle),
        np.sort(labels, axis=1),
    )


def _chains(steps: _Steps) -> list[list[int]]:
    """The steps in the order of walking: first the lines that have ends, then the rings."""
    leaving = np.full(len(steps.vectors), -1)
    leaving[steps.start] = np.arange(len(steps.start))
    after = leaving[steps.end]
    after[(steps.pair[after] != steps.pair).any(axis=1)] = -1  # three regions meet
    heads = np.setdiff1d(np.arange(len(after)), after)
    ring_starts = np.flatnonzero(steps.is_corner[steps.start])

    chains, successor, is_done = [], after.tolist(), [False] * len(after)
    for step in [*heads.tolist(), *ring_starts.tolist()]:
        chain = []
        while step >= 0 and not is_done[step]:
            chain.append(step)
            is_done[step], step = True, successor[step]
        if chain:
            chains.append(chain)
    return chains


def _in_degrees(vectors: NDArray) -> NDArray:
    """A line as (lon, lat), with more points near a pole, where great circles bend in those."""
    lon, lat = lon_lat(vectors)
    pieces = np.abs(wrap_longitude(np.diff(lon))) // _LONGEST_DEGREES + 1
    if pieces.max() > 1:
        at = np.append(0, np.cumsum(pieces))
        filled = [np.interp(np.arange(at[-1] + 1), at, axis) for axis in vectors.T]
        lon, lat = lon_lat(np.column_stack(filled))
    # Rounding keeps a line along the antimeridian on one side of it.
    return np.column_stack([wrap_longitude(lon.round(9)), lat.round(9)])
