"""Areas of a job's windows at their full density, and what is measured in one to choose eps."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.clustering import Problem, cluster
from coexdbscan.core.dbscan.neighbourhoods import Neighbourhoods
from coexdbscan.core.dbscan.settings import NORMS, Settings
from coexdbscan.core.index.reach import reach_in_parts
from coexdbscan.core.sphere import arc_km
from coexdbscan.errors import TooLargeError
from coexdbscan.partitioning.cells import GLOBE, Rectangle
from coexdbscan.partitioning.halos import OWNED, halo_for
from coexdbscan.partitioning.tiles import CountBelow, loads_of, plan_tiles
from coexdbscan.pipeline.methods.coexdbscan import CoExDBSCANMethod
from coexdbscan.pipeline.recipe import Recipe
from coexdbscan.pipeline.windows.window import Window

_MOST_TILES = 2048  # that a window is cut into, to choose among
_GUESSES = 200
_DOUBLINGS = 8  # of the typical k-distance, beyond which one counts as infinite


class Area(Protocol):
    def load(self, settings: Settings) -> tuple[Problem, NDArray[np.intp]]:
        """Its points with all that bear on them under these settings, and the rows of its own."""


@dataclass(frozen=True)
class Arrays:
    problem: Problem

    def load(self, settings: Settings) -> tuple[Problem, NDArray[np.intp]]:
        return self.problem._replace(settings=settings), np.arange(len(self.problem.points))


@dataclass(frozen=True)
class WindowArea:
    recipe: Recipe
    window: Window
    box: Rectangle

    def load(self, settings: Settings) -> tuple[Problem, NDArray[np.intp]]:
        method, halo = self.recipe.method, halo_for(settings, grows=True)
        assert isinstance(method, CoExDBSCANMethod)
        [count] = loads_of(np.array([self.box]), halo.width, self.window.count_below).tolist()
        what = f"a tile with its halo for {settings.eps:g} km"
        self.recipe.require_room(count, what, "shorten `window`")
        found, zone, *_ = self.window.load_tile(self.box, halo, count)
        problem = Problem(method.points(found), settings, found.numbers, method.weights(found))
        return problem, np.flatnonzero(zone == OWNED)


def draw_windows(counts: NDArray, draws: int) -> tuple[NDArray, NDArray]:
    """Draw windows in proportion to their size, with one draw in each equal part of the input.

    Return the numbers of those drawn, and how often each was.
    """
    marks = np.arange(draws) + np.random.default_rng(0).random(draws)
    drawn = np.searchsorted(np.cumsum(counts), marks * counts.sum() / draws)
    return np.unique(drawn, return_counts=True)


def choose_boxes(
    size: int, count_below: CountBelow, points: int, most: int
) -> list[tuple[Rectangle, int, float]]:
    """Cut a window into boxes of about `points`, and take `most` that are spread over it.

    Each comes with its size, and with how many boxes it stands for.
    """
    if size <= points:
        return [(GLOBE, size, 1.0)]
    points = max(points, size // _MOST_TILES)
    boxes, loads = plan_tiles(count_below, 0.0, points, None)
    # One at random from each stretch of the plan, as a fixed stride could follow its pattern.
    stretches = np.array_split(np.arange(len(boxes)), min(most, len(boxes)))
    random = np.random.default_rng(size)
    chosen = ((random.choice(each), len(each)) for each in stretches)
    return [(Rectangle(*boxes[k].tolist()), int(loads[k]), float(n)) for k, n in chosen]


def count_noise(area: Area, settings: Settings) -> tuple[int, int]:
    """How many of an area's observations are noise, and how many it has."""
    if settings.merge:
        # It makes no noise, and its n_clusters is for a whole window. Its regions that are too
        # small become noise just where the clusters without it are.
        settings = replace(settings, constraints=settings.of_kind("pair"))
    problem, own = area.load(settings)
    return int((cluster(*problem).labels[own] < 0).sum()), len(own)


def measure_k_distances(area: Area, settings: Settings, share: float) -> NDArray[np.float64]:
    """The least eps at which each of a random share of an area's observations is core.

    It lists neighbours within a radius that doubles, for those that are not yet core, so it sees
    the very neighbours that clustering would. Constraints measure their balls at `settings.eps`.
    """
    settings = replace(settings, constraints=settings.of_kind("pair"), core=None)
    # With pair constraints that measure, the halo must hold their balls as well.
    beyond = settings.eps if settings.measures else 0
    problem, own = area.load(replace(settings, eps=beyond or 1e-9))
    random = np.random.default_rng(len(own))
    probes = random.permutation(len(own))[: int(share * len(own) + random.random())]
    found = np.full(len(probes), np.inf)
    if not len(probes):
        return found
    low, typical = _guess(problem, own[probes[:_GUESSES]]) or (settings.eps, settings.eps)
    loaded = 0.0
    for eps in [low * 1e-6, *low * 2.0 ** np.arange(np.log2(typical / low) + _DOUBLINGS + 1)]:
        waiting = np.flatnonzero(found == np.inf)
        if not len(waiting):
            break
        if eps > loaded:
            loaded = 2 * max(eps, low)  # the halo of a load is wide enough for this
            try:
                problem, own = area.load(replace(settings, eps=max(loaded / 2, beyond)))
            except TooLargeError:
                if eps <= typical:
                    raise
                break
            values = _neighbourhoods(problem, settings).pair_values() if beyond else None
        around = _neighbourhoods(problem, replace(settings, eps=eps), values)
        if eps < low:  # heaps of identical points are core at once, and too large to list
            core = np.zeros(len(around.rank), np.bool_)
            core[around.rank] = around.find_core(problem.weights)
            found[core[own[probes]]] = 0
        else:
            found[waiting] = _core_distances(problem, around, own[probes[waiting]])
    return found[np.argsort(probes)]


def _neighbourhoods(
    problem: Problem, settings: Settings, values: NDArray | None = None
) -> Neighbourhoods:
    return Neighbourhoods(problem.points, settings, problem.columns, pair_values=values)


def _in_eps(settings: Settings) -> Callable[[NDArray], NDArray]:
    return arc_km if settings.metric == "great_circle" else np.asarray


def _guess(problem: Problem, rows: NDArray) -> tuple[float, float] | None:
    """A low and a typical k-distance, by position alone."""
    from scipy.spatial import KDTree

    settings = problem.settings
    places = problem.points[:, : problem.points.shape[1] - len(settings.radii)]
    tree = KDTree(places, balanced_tree=False, compact_nodes=False)
    k = min(max(settings.min_samples, 2), len(places))
    spans = _in_eps(settings)(tree.query(places[rows], [k], p=NORMS[settings.metric])[0])
    spans = spans[spans > 0]
    if not len(spans):
        return None
    typical = float(np.median(spans)) * 1.01  # on a lattice, just beyond the step
    return max(float(np.quantile(spans, 0.02)) * 1.01, typical / 1000), typical


def _core_distances(problem: Problem, around: Neighbourhoods, rows: NDArray) -> NDArray:
    """The k-distances of some rows, or infinity for those that exceed `around`'s eps."""
    probe_of, found = np.full(len(around.rank), -1, np.int32), np.full(len(rows), np.inf)
    probe_of[rows] = np.arange(len(rows))
    everyone, least = np.ones(len(probe_of), np.bool_), around.settings.min_samples
    for probe, other in reach_in_parts(around.index, around.pairs, probe_of[around.rank], everyone):
        other = around.rank[other]
        weights = np.ones(len(other)) if problem.weights is None else problem.weights[other]
        kept = (np.bincount(probe, weights) >= least)[probe]
        probe, other, weights = probe[kept], other[kept], weights[kept]
        needed = _least_eps(problem.points[rows[probe]] - problem.points[other], around.settings)
        order = np.lexsort((needed, probe))  # probes stay where they are, as they come sorted
        totals = np.append(0, np.cumsum(weights[order]))
        enough = totals[1:] - totals[np.searchsorted(probe, probe)] >= least * (1 - 1e-9)
        np.minimum.at(found, probe[enough], needed[order][enough])
    return found


def _least_eps(differences: NDArray, settings: Settings) -> NDArray:
    """The eps at which points that differ by this much become neighbours."""
    norm, spatial = NORMS[settings.metric], differences.shape[1] - len(settings.radii)
    distance = np.linalg.norm(differences[:, :spatial], norm, axis=1)
    if len(settings.radii) and norm != np.inf:
        used = (np.abs(differences[:, spatial:] / settings.radii) ** norm).sum(axis=1)
        distance /= np.maximum(1 - used, 1e-300) ** (1 / norm)
    return _in_eps(settings)(distance)
