"""The nearest core point of new points. Of equally near ones, the lowest-numbered cluster wins."""

from typing import NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import NDArray
from scipy.spatial import KDTree

from coexdbscan.core.dbscan.linking import NOISE
from coexdbscan.core.dbscan.settings import NORMS, Settings
from coexdbscan.core.rounding import roundings

_CANDIDATES = 2**18  # pairs that are measured at once


class Matches(NamedTuple):
    """For each new point, its nearest core point within eps so far."""

    distance: NDArray[np.float64]  # in reduced form, and infinite if there is none
    label: NDArray[np.int64]

    @classmethod
    def none(cls, count: int) -> "Matches":
        return cls(np.full(count, np.inf), np.full(count, NOISE))

    def improve(self, rows: NDArray, other: "Matches") -> None:
        """Take those of `other`, which are for these distinct rows, that are better."""
        held = self.distance[rows]
        lower = _precedence(other.label) < _precedence(self.label[rows])
        better = (other.distance < held) | ((other.distance == held) & lower)
        self.distance[rows[better]] = other.distance[better]
        self.label[rows[better]] = other.label[better]


def _precedence(labels: NDArray[np.int64]) -> NDArray[np.uint64]:
    """Unsigned, noise comes after every cluster."""
    return labels.view(np.uint64)


def _best(distances: NDArray, labels: NDArray[np.int64], reach: float) -> Matches:
    """The best candidate in each row of `distances`, shape (m, k)."""
    least = distances.min(axis=1, initial=np.inf)
    found = least <= reach
    tied = np.where((distances == least[:, None]) & found[:, None], labels, NOISE)
    lowest = _precedence(tied).min(axis=1, initial=2**64 - 1)
    return Matches(np.where(found, least, np.inf), lowest.view(np.int64))


def nearest_core(
    cores: NDArray, labels: NDArray, points: NDArray, settings: Settings, threads: int = 1
) -> Matches:
    """Match `points`, shape (m, d), with `cores`, shape (n, d), in O((n + m) log n) time.

    A tree proposes candidates, whose distances are then measured as in clustering. So the matches
    with several parts of the cores can be combined, and do not depend on the parts.
    """
    matches = Matches.none(len(points))
    if not (len(cores) and len(points)):
        return matches
    cores, labels = _distinct(cores, labels.astype(np.int64))
    radius, scale = settings.geometry(cores.shape[1])
    norm = NORMS[settings.metric]
    power = 2 if norm == 2 else 1
    slack = _slack(cores, points, settings)
    tree = KDTree(
        cores * scale if settings.radii else cores, 32, compact_nodes=False, balanced_tree=False
    )

    def settle(rows: NDArray, k: int) -> NDArray:
        """Match these rows by k candidates each, and return those that need more."""
        rough, found = tree.query(
            points[rows] * scale, k, p=norm, distance_upper_bound=radius + slack, workers=threads
        )
        near = np.isfinite(rough[:, 0])
        rows, rough, found = rows[near], rough[near], found[near].clip(max=len(cores) - 1)
        distances = _reduced(points[rows, None], cores[found], settings)
        best = _best(distances, labels[found], radius * radius if power == 2 else radius)
        matches.improve(rows, best)
        return rows[rough[:, -1] - slack <= np.minimum(best.distance ** (1 / power), radius)]

    unsettled, k = np.arange(len(points)), 2
    while len(unsettled):
        parts = np.array_split(unsettled, 1 + len(unsettled) * k // _CANDIDATES)
        unsettled = np.concatenate([settle(rows, k) for rows in parts])
        k *= 4
    return matches


def _distinct(cores: NDArray, labels: NDArray[np.int64]) -> tuple[NDArray, NDArray[np.int64]]:
    """Keep the winner among points that coincide, which a tree would compare one by one."""
    keys = np.einsum("ij,j->i", cores, np.sqrt(np.arange(cores.shape[1]) + np.pi))
    if np.diff(np.sort(keys)).all():
        return cores, labels
    order = np.lexsort([_precedence(labels), keys])
    cores, labels = cores[order], labels[order]
    first = np.append(True, (cores[1:] != cores[:-1]).any(axis=1))
    return cores[first], labels[first]


def _slack(cores: NDArray, points: NDArray, settings: Settings) -> float:
    """The most by which the tree's distances, which allow for no rounding, exceed ours."""
    radius, scale = settings.geometry(cores.shape[1])
    slack = radius * 1e-12
    for dim, limit in enumerate(settings.radii, start=-len(settings.radii)):
        for values in (cores[:, dim], points[:, dim]):
            slack += scale[dim] * (roundings(values, limit).max() + np.spacing(abs(values).max()))
    return slack


def _reduced(points: NDArray, cores: NDArray, settings: Settings) -> NDArray[np.float64]:
    """The distances that `index.space` defines, between arrays that broadcast to (m, k, d)."""
    gaps = np.abs(points - cores)
    _, scale = settings.geometry(gaps.shape[-1])
    for dim, limit in enumerate(settings.radii, start=-len(settings.radii)):
        own, other = (
            roundings(each[..., dim].ravel(), limit).reshape(each.shape[:-1])
            for each in (points, cores)
        )
        gaps[..., dim] = np.maximum(gaps[..., dim] - (own + other), 0) * scale[dim]
    norm, total = NORMS[settings.metric], np.zeros(gaps.shape[:-1])
    for gap in np.moveaxis(gaps, -1, 0):  # in order, so that they round as in clustering
        total = np.maximum(total, gap) if norm == np.inf else total + gap**norm
    return total


def nearest_precomputed(
    distances: NDArray | scipy.sparse.coo_array, cores: NDArray, labels: NDArray, eps: float
) -> NDArray[np.int64]:
    """The labels of new points, given their distances to all n fitted ones, shape (m, n).

    `cores` are the numbers of the core points, and `labels` has shape (n,).
    """
    matches = Matches.none(distances.shape[0])
    if isinstance(distances, np.ndarray):
        for rows in np.array_split(np.arange(len(distances)), 1 + distances.size // _CANDIDATES):
            block = distances[np.ix_(rows, cores)].astype(np.float64)
            matches.improve(rows, _best(block, labels[cores], eps))
        return matches.label
    close = (distances.data <= np.float64(eps)) & np.isin(distances.col, cores)
    rows, found = distances.row[close], labels[distances.col[close]]
    order = np.lexsort([_precedence(found), distances.data[close], rows])
    rows, first = np.unique(rows[order], return_index=True)
    matches.label[rows] = found[order[first]]
    return matches.label
