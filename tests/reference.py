"""A slow, obvious CoExDBSCAN that shares no logic with the product, and data to try it on."""

import numpy as np
from scipy.spatial.distance import cdist

from coexdbscan import (
    AdmitConstraint,
    AtLeast,
    CorePredicate,
    Dim,
    ExpandConstraint,
    LocalSlope,
    MaxDifference,
    MSEChange,
    PairConstraint,
    ResidualRatio,
)

RADIUS_KM = 6371.0088


class SameSide(PairConstraint):
    dim: Dim
    threshold: float

    def holds(self, p, q):
        return (p[self.dim] > self.threshold) == (q[self.dim] > self.threshold)


class NearMean(AdmitConstraint):
    dim: Dim
    limit: float

    def holds(self, before, after, p):
        return abs(p[self.dim] - before.mean[self.dim]) <= self.limit


class SmallSpread(ExpandConstraint):
    dim: Dim
    limit: float

    def holds(self, before, after, p):
        return after.comoment[self.dim, self.dim] / after.count <= self.limit


class AboveMedian(CorePredicate):
    dim: Dim

    def holds(self, p, neighbours):
        values = neighbours[:, self.dim]
        return len(values) >= self.min_samples and p[self.dim] >= np.median(values)


def great_circle(lon, lat):
    """All pairwise distances in km, by the haversine formula."""
    lon, lat = np.radians(lon), np.radians(lat)
    across = np.cos(lat)[:, None] * np.cos(lat) * np.sin((lon[:, None] - lon) / 2) ** 2
    haversine = np.sin((lat[:, None] - lat) / 2) ** 2 + across
    return 2 * RADIUS_KM * np.arcsin(np.sqrt(np.minimum(haversine, 1)))


def distances(points, metric="euclidean"):
    if metric == "great_circle":
        return great_circle(*points.T)
    return cdist(points, points, {"manhattan": "cityblock"}.get(metric, metric))


def fit(columns, constraint, rows):
    """Minimum-norm slopes and the residuals."""
    x = np.column_stack([columns[dim][rows] for dim in np.atleast_1d(constraint.x).tolist()])
    y = columns[constraint.y][rows]
    x, y = x - x[0], y - y[0]
    x, y = x - x.mean(axis=0), y - y.mean()
    slopes = np.linalg.lstsq(x, y, rcond=1e-9)[0]
    return slopes, y - x @ slopes


def pair_matrix(constraint, columns, close):
    match constraint:
        case AtLeast():
            votes = sum(pair_matrix(each, columns, close) * 1 for each in constraint.constraints)
            return votes >= constraint.k
        case MaxDifference():
            values = columns[constraint.dim]
            return np.abs(values[:, None] - values) <= constraint.limit * (1 + 1e-11)
        case LocalSlope():
            slopes = [fit(columns, constraint, np.flatnonzero(ball))[0] for ball in close]
            return cdist(slopes, slopes) <= constraint.tolerance
        case SameSide():
            side = columns[constraint.dim] > constraint.threshold
            return side[:, None] == side
    raise NotImplementedError(constraint)


def gate_holds(constraint, columns, members, point, min_samples):
    extended = [*members, point]
    match constraint:
        case AtLeast():
            votes = (
                gate_holds(each, columns, members, point, min_samples)
                for each in constraint.constraints
            )
            return sum(votes) >= constraint.k
        case MSEChange():
            before, after = (fit(columns, constraint, rows)[1] for rows in (members, extended))
            return abs(np.mean(after**2) - np.mean(before**2)) < constraint.delta
        case ResidualRatio():
            before, after = (fit(columns, constraint, rows)[1] for rows in (members, extended))
            slack = 1e-12 * np.var(columns[constraint.y][extended])
            allowed = constraint.delta * np.mean(before**2) + slack
            return len(members) < min_samples or after[-1] ** 2 <= allowed
        case NearMean():
            values = columns[constraint.dim]
            return abs(values[point] - values[members].mean()) <= constraint.limit
        case SmallSpread():
            return np.var(columns[constraint.dim][extended]) <= constraint.limit
    raise NotImplementedError(constraint)


def neighbours_and_core(close, min_samples, constraints, columns, weights=None, core=None):
    count = len(close)
    near = close.copy()
    for constraint in constraints:
        if constraint.kind == "pair":
            near &= pair_matrix(constraint, columns, close) | np.eye(count, dtype=bool)
    is_core = near @ (np.ones(count) if weights is None else weights) >= min_samples
    if core is not None:
        values = columns[core.dim]
        is_core &= np.array([values[p] >= np.median(values[near[p]]) for p in range(count)])
    return near, is_core


def grow(near, is_core, min_samples, constraints, columns):
    """Labels, and which points expanded, when clusters grow one after another."""

    def gates_open(kind, members, point):
        gates = (each for each in constraints if each.kind == kind)
        return all(gate_holds(each, columns, members, point, min_samples) for each in gates)

    labels, expanded = np.full(len(near), -1), np.zeros(len(near), bool)
    for seed in np.flatnonzero(is_core):
        if labels[seed] >= 0:
            continue
        labels[seed] = label = labels.max() + 1
        expanded[seed] = True
        members, point = [seed], seed
        waiting = set(np.flatnonzero(near[seed] & (labels < 0)))
        tried = set(waiting)
        while waiting:
            point = min((rank for rank in waiting if rank > point), default=min(waiting))
            waiting.remove(point)
            if not gates_open("admit", members, point):
                continue
            labels[point] = label
            if is_core[point] and gates_open("expand", members, point):
                expanded[point] = True
                reached = set(np.flatnonzero(near[point] & (labels < 0))) - tried
                waiting |= reached
                tried |= reached
            members.append(point)
    return labels, expanded


def reference(close, min_samples, constraints=(), columns=None, weights=None, core=None):
    """Labels and core flags, given the boolean matrix of pairs within eps."""
    near, is_core = neighbours_and_core(close, min_samples, constraints, columns, weights, core)
    return grow(near, is_core, min_samples, constraints, columns)[0], is_core


def km_to_outline(positions, west, east, south, north):
    """The distance to the nearest of many places on a rectangle's outline."""
    lons, lats = np.linspace(west, east, 500), np.linspace(south, north, 500)
    sides = [(lons, south), (lons, north), (west, lats), (east, lats)]
    outline = np.hstack([np.broadcast_arrays(*side) for side in sides])
    cosines = (directions(*positions.T).T @ directions(*outline)).max(axis=1)
    return RADIUS_KM * np.arccos(np.minimum(cosines, 1))


def directions(lon, lat):
    lon, lat = np.radians(lon), np.radians(lat)
    return np.array([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])


def tiled_reference(positions, boxes, eps, min_samples, constraints, columns):
    """Labels and core flags under expand gates, in tiles of (west, east, south, north)."""
    close = distances(positions, "great_circle") <= eps
    near, is_core = neighbours_and_core(close, min_samples, constraints, columns)
    (lon, lat), rows = positions.T, np.arange(len(positions))

    # 1. Each tile grows over its own points, and those within 2 eps of it.
    owner, local, expanded = np.full(len(rows), -1), [], np.zeros(len(rows), bool)
    for tile, (west, east, south, north) in enumerate(boxes):
        owned = (west <= lon) & (lon < east) & (south <= lat) & ((lat < north) | (north == 90))
        seen = owned | (km_to_outline(positions, west, east, south, north) <= 2 * eps)
        labels, expanded_here = grow(near & seen, is_core & seen, min_samples, constraints, columns)
        owner[owned], expanded[owned] = tile, expanded_here[owned]
        local.append(labels)
    cluster = np.array([owner[p] * len(rows) + local[owner[p]][p] for p in rows])

    # 2. Pieces join through neighbours that both expanded, if either's tile put them together.
    for p, q in np.argwhere(near & expanded & expanded[:, None]):
        if local[owner[p]][p] == local[owner[p]][q]:
            cluster[cluster == cluster[q]] = cluster[p]

    # 3. The others take the cluster beside them whose first expander is the earliest.
    in_order = list(dict.fromkeys(cluster[expanded]))
    for p in rows[~expanded]:
        beside = cluster[near[p] & expanded]
        if len(beside):
            cluster[p] = min(beside, key=in_order.index)
        elif not is_core[p]:
            cluster[p] = -1

    # 4. Clusters are numbered by their first core point.
    numbers = {key: number for number, key in enumerate(dict.fromkeys(cluster[is_core]))}
    return np.array([-1 if key == -1 else numbers[key] for key in cluster]), is_core


def blobs(rng, count, dims):
    """Blobs of very different densities, with background and repeated points."""
    centres = rng.uniform(0, 10, (5, dims))
    spread = 10 ** rng.uniform(-1.5, 0.3, 5)
    which = rng.integers(0, 5, count)
    points = centres[which] + spread[which, None] * rng.normal(size=(count, dims))
    points[: count // 10] = rng.uniform(0, 10, (count // 10, dims))
    points[-count // 10 :] = points[rng.integers(0, count, -(-count // 10))]
    return rng.permutation(points)


def sky(rng, count):
    """(lon, lat) in patches on both poles, the antimeridian and the corners of tiles."""
    lon = np.radians([0, 0, 180, 0, 30, *rng.uniform(-180, 180, 2)])
    lat = np.radians([90, -90, 10, 0, 60, *rng.uniform(-80, 80, 2)])
    centres = np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
    which = rng.integers(0, len(lon), count)
    spread = rng.uniform(0.03, 0.25, len(lon))[which, None]
    x, y, z = (centres[which] + spread * rng.normal(size=(count, 3))).T
    return np.degrees(np.column_stack([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))]))


def features(rng, count):
    """Columns a, b and c, where c follows one of two planes in a and b."""
    a, b = rng.normal(size=(2, count))
    c = np.where(rng.random(count) < 0.8, a, -a) + 0.3 * b + 0.1 * rng.normal(size=count)
    return {"a": a, "b": b, "c": c}


WITHOUT_GATES = {
    "none": [],
    "max_difference": [MaxDifference("a", 0.7)],
    "local_slope": [LocalSlope("a", "c", 0.15)],
    "local_slope_on_two": [LocalSlope(["a", "b"], "c", 0.3)],
    "own_pair": [SameSide("b", 0.0)],
    "some_pairs": [
        AtLeast(2, [MaxDifference("a", 0.5), LocalSlope("a", "c", 0.1), SameSide("b", 0)])
    ],
}
EXPAND_GATES = {
    "mse_change": [MSEChange("a", "c", 0.01)],
    "mse_change_on_two": [MSEChange(["a", "b"], "c", 0.01)],
    "own_expand": [SmallSpread("a", 0.9)],
    "pair_and_expand": [LocalSlope("a", "c", 0.3), MSEChange("a", "c", 0.02)],
    "some_expands": [AtLeast(1, [MSEChange("a", "c", 0.003), SmallSpread("b", 0.7)])],
}
ADMIT_GATES = {
    "residual_ratio": [ResidualRatio("a", "c", 3)],
    "residual_ratio_on_two": [ResidualRatio(["a", "b"], "c", 3)],
    "own_admit": [NearMean("b", 1.0)],
    "every_kind": [
        MSEChange("a", "c", 0.05),
        AtLeast(1, [AtLeast(2, [NearMean("a", 1), NearMean("b", 1)]), ResidualRatio("a", "c", 2)]),
        LocalSlope("a", "c", 0.4),
        MaxDifference("b", 2),
    ],
}
CONSTRAINTS = WITHOUT_GATES | EXPAND_GATES | ADMIT_GATES
