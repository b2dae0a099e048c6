"""The steps of a division that look at points, done slowly and plainly, and what it promises.

Distances come from full matrices. Only the central step, which sees no points, is the product's.
"""

import math
from collections import Counter
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from coexdbscan.core.regions import borders, patches, sites, terms
from coexdbscan.core.regions.seeds import LARGEST_STEP
from tests.reference import neighbours_and_core

_DISTANCE_BITS = 21


def canonical(labels):
    """Labels numbered by first occurrence, so that equal partitions are equal arrays."""
    numbers = {-1: -1}
    return np.array([numbers.setdefault(label, len(numbers) - 1) for label in labels])


def leaders(distance, near, core, keys):
    """Each point's nearest core neighbour, or -1. Ties go to the lowest row of `keys`."""
    found = np.where(core, np.arange(len(core)), -1)
    for p in np.flatnonzero(~core):
        options = np.flatnonzero(near[p] & core)
        found[p] = min(options, key=lambda q, p=p: (distance[p, q], *keys[q]), default=-1)
    return found


class Undivided(NamedTuple):
    clusters: np.ndarray
    core: np.ndarray
    near: np.ndarray  # whether two points are neighbours
    leader: np.ndarray


def undivided(distance, eps, min_samples, constraints, columns, keys, weights=None, core=None):
    """The run that a merge constraint divides."""
    close = distance <= eps
    near, core = neighbours_and_core(close, min_samples, constraints, columns, weights, core)
    component = connected_components(near & core & core[:, None], directed=False)[1]
    leader = leaders(distance, near, core, keys)
    return Undivided(np.where(leader >= 0, component[leader], -1), core, near, leader)


def assert_promises(labels, is_core, plain, places, n_clusters=None, min_size=1):
    """`plain` is the outcome of `undivided`. Core points at one place share a region."""
    clusters, core, near, leader = plain
    np.testing.assert_array_equal(is_core, core)
    sizes = Counter(clusters)
    clusters = np.array([each if sizes[each] >= min_size else -1 for each in clusters])
    np.testing.assert_array_equal(labels == -1, clusters == -1)

    count = labels.max() + 1
    by_first_core = dict.fromkeys(labels[core & (labels >= 0)])
    assert list(by_first_core) == list(range(count)), "regions have core points, and their order"
    for label in range(count):
        assert len(set(clusters[labels == label])) == 1, "a region lies in one cluster"
        assert (labels == label).sum() >= min_size
    parts, _ = components(near, core, leader, labels)
    assert len(set(parts[labels >= 0])) == count, "each region is connected"
    np.testing.assert_array_equal(labels[leader >= 0], labels[leader[leader >= 0]])
    if n_clusters:
        possible = len(set(map(tuple, np.column_stack([clusters, places])[core & (labels >= 0)])))
        assert count == max(n_clusters, len(set(clusters) - {-1})) or count <= possible < n_clusters


def components(near, core, leader, region):
    """Each point's connected part of its region, and the links between parts as pairs of points."""
    linked = near & core & core[:, None]
    part = connected_components(linked & (region == region[:, None]), directed=False)[1]
    return np.where(leader >= 0, part[leader], -1), np.argwhere(linked & (part != part[:, None]))


def squared_residuals(x, y):
    design = np.column_stack([np.ones(len(y)), x])
    return np.sum((y - design @ np.linalg.lstsq(design, y)[0]) ** 2)


def coarse(squared):
    """Squared distances, cut to the bits by which the nearest are chosen."""
    fraction, exponent = np.frexp(squared + 1)
    return np.ldexp(np.floor(fraction * 2**_DISTANCE_BITS), exponent - _DISTANCE_BITS) - 1


def k_nearest(points, queries, k, within=np.inf):
    """Rows of `points`, nearest first and the lowest of equals first, and then -1."""
    squared = coarse(cdist(queries, points, "sqeuclidean"))
    rows = np.argsort(squared, axis=1, kind="stable")[:, :k]
    rows[np.take_along_axis(squared, rows, axis=1) > within**2] = -1
    return np.pad(rows, [(0, 0), (0, k - rows.shape[1])], constant_values=-1)


def snapped(points, lattice):
    return np.floor(points * lattice.scale + sites._PHASE)


def in_steps(values, steps):
    scaled = (values - steps.centre) * steps.per_unit
    return np.rint(np.clip(scaled, -LARGEST_STEP, LARGEST_STEP)).astype(np.int64)


def cut(places, cluster, seeds, eps):
    """Each point's patch and distance from its seed, and the witnesses that two patches touch."""
    patch, distance, touching = np.full(len(places), -1), np.zeros(len(places)), Counter()
    for p in np.flatnonzero(cluster >= 0):
        own = np.flatnonzero(seeds.cluster == seeds.cluster_number[cluster[p]])
        squared = coarse(np.square(seeds.tree.points[own, :-1] - places[p]).sum(axis=1))
        order, away = np.argsort(squared, kind="stable"), np.sqrt(squared)
        patch[p], distance[p] = own[order[0]], away[order[0]]
        if len(own) > 1 and away[order[1]] - distance[p] <= eps:
            touching[tuple(sorted(own[order[:2]]))] += 1
    return patch, distance, touching


def first_outliers(steps, patch, distance, eps):
    """Points far from their seed, or far outside the quartiles of the others in their patch."""
    central = (patch >= 0) & (distance <= eps * terms.HALO_IN_EPS / 2)
    outlier = ~central
    for each in set(patch[central]):
        known, rows = steps[central & (patch == each)], patch == each
        if len(known) >= patches._LEAST_FOR_FENCES:
            low, median, high = np.quantile(known, [0.25, 0.5, 0.75], axis=0, method="nearest")
            beyond = np.abs(steps[rows] - median) > patches._FENCE * (high - low)
            outlier[rows] |= (beyond & (high > low)).any(axis=1)
    return outlier


def moments(steps):
    """The mean and the co-moments of rows of whole numbers, in exact arithmetic."""
    exact = steps.astype(object)
    totals, share = exact.sum(axis=0), Fraction(1, len(exact))
    comoment = exact.T @ exact - np.outer(totals, totals) * share
    return (totals * share).astype(float), comoment.astype(float)


def misfits(fits, steps, patch, region):
    """Squared residuals over the local variance, with a column for each y."""
    predicted = fits.intercept[region] + np.einsum(
        "nyx,nx->ny", fits.slopes[region], steps[:, fits.x]
    )
    return (steps[:, fits.y] - predicted) ** 2 * fits.precision[patch]


def sweep(beliefs, links, cost):
    """Each site's new (best region, second, how sure of the best), all from the old ones."""
    new = []
    for site, others in enumerate(links):
        votes = {beliefs[site][0]: 0.0}
        for best, second, sure in (beliefs[other] for other in others):
            votes[best] = votes.get(best, 0) + sure
            if second != best and sure < 1 - borders._LEAST_BELIEF:
                votes[second] = votes.get(second, 0) + (1 - sure)
        costs = {r: cost[site, r] - borders._PER_LINK * vote for r, vote in votes.items()}
        best, second = (sorted(costs, key=costs.get) * 2)[:2]
        sure = 1 if best == second else 1 / (1 + math.exp(costs[best] - costs[second]))
        new.append((best, second, sure))
    return new


def settle(places, keys, cluster, steps, patch, region, division, eps):
    """Each point's mark, and the links as pairs of points. `keys` order the equally near."""
    members, draft = {}, division.draft
    for p in sorted(np.flatnonzero(division.in_band[patch]), key=keys.__getitem__):
        members.setdefault((cluster[p], *places[p]), []).append(p)
    members = list(members.values())
    first = np.array([rows[0] for rows in members], int)

    distance = coarse(cdist(places[first], places[first], "sqeuclidean"))
    distance[cluster[first] != cluster[first, None]] = np.inf
    nearest = np.argsort(distance, axis=1, kind="stable")[:, 1 : borders.LINKS + 1]
    links = [row[distance[site, row] <= eps**2] for site, row in enumerate(nearest)]

    def cost_in(region):
        misfit = misfits(draft.fits, steps, patch, np.full(len(patch), region))
        each = np.rint(np.log(1 + misfit / borders._TAILS) * borders._GRID).sum(axis=1)
        return each * ((borders._TAILS + 1) / 2 / borders._GRID)

    of_points = np.column_stack([cost_in(each) for each in range(region.max() + 1)])
    cost = np.array([of_points[rows].sum(axis=0) for rows in members])
    beliefs = [(region[rows].min(), region[rows].min(), borders._FIRST_BELIEF) for rows in members]
    for _ in range(terms.SWEEPS):
        beliefs = sweep(beliefs, links, cost)
    region = region.copy()
    for rows, (best, _, _) in zip(members, beliefs, strict=True):
        region[rows] = best

    limit = borders._OUTLYING**2 * draft.fits.looseness[region]
    mark = 2 * region + (misfits(draft.fits, steps, patch, region) > limit).any(axis=1)
    chosen = [min(rows, key=mark.__getitem__) for rows in members]
    return mark, [(chosen[a], chosen[b]) for a, others in enumerate(links) for b in others]
