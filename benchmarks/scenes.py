"""Data with known regions, on which the constraints are compared."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.spatial import KDTree

from benchmarks.measure import data_folder
from benchmarks.paper import iasi_observations
from coexdbscan.synthetic import grid_regimes, paper_data, touching_masses
from coexdbscan.synthetic.regimes import LAYOUTS


@dataclass(frozen=True)
class Scene:
    """`draw(seed)` gives points, whose last column is y, and their true regions."""

    name: str
    draw: Callable
    eps: float = 1.5
    min_samples: int = 3
    position: tuple = (0, 1)
    x: tuple = (2, 3)
    metric: str = "euclidean"
    tuning_draws: int = 6
    scoring_draws: int = 60
    scramble: bool = False  # also count the clusters with the values shuffled among positions


def _regimes(noise, seed):
    return grid_regimes(list(LAYOUTS)[seed % len(LAYOUTS)], noise, seed)


def _masses_between_clouds(seed):
    """Points within the scene's eps of another mass are hidden."""
    positions = np.random.default_rng([seed, 1]).uniform(0, 100, (8000, 2))
    points, truth = touching_masses(positions, seed=seed)
    pairs = KDTree(positions).query_pairs(2.5, output_type="ndarray")
    hidden = np.unique(pairs[truth[pairs[:, 0]] != truth[pairs[:, 1]]])
    return np.delete(points, hidden, axis=0), np.delete(truth, hidden)


def _crossing_planes(seed):
    """The paper's rows are sorted by class, which would tell a gate the answer."""
    points, truth = paper_data(seed)
    order = np.random.default_rng(seed).permutation(len(truth))
    return points[order], truth[order]


def _on_grid(regions, seed):
    """`regions` gives y, before noise of 0.1, and the truth."""
    random = np.random.default_rng(seed)
    row, column = np.indices((24, 24)).reshape(2, -1)
    x = random.random((2, len(row)))
    y, truth = regions(random, row, column, x)
    return np.column_stack([row, column, *x, y + random.normal(0, 0.1, len(y))]), truth


def _front_on_a_gradient(random, row, column, x):
    side = (row >= random.integers(8, 17)).astype(int)
    return 0.2 * column + 2 * side, side


def _interleaved(random, row, column, x):
    population = random.integers(2, size=len(row))
    return x[0] + 2 * population, population


def _tiny_regions(random, row, column, x):
    block = row // 2 * 12 + column // 2
    return random.normal(0, 3, 144)[block], block


def touching(options):
    if data_folder():
        name, positions = "Touching air masses, IASI's positions", iasi_observations()[:2].T
    else:
        name = "Touching air masses, random positions"
        positions = np.random.default_rng(0).uniform((-60, -30), (60, 30), (40_000, 2))
    draw = partial(touching_masses, positions[:: options.size(1, 20)], 15)
    return Scene(
        name,
        draw,
        eps=556,
        min_samples=options.size(50, 3),
        x=(2,),
        metric="great_circle",
        tuning_draws=2,
        scoring_draws=10,
        scramble=True,
    )


def scenes(options):
    large = {"tuning_draws": 2, "scoring_draws": 10}
    return [
        *(
            Scene(f"Regimes on a grid, noise {noise}", partial(_regimes, noise))
            for noise in (0.1, 0.2, 0.3)
        ),
        touching(options),
        Scene("Air masses between clouds", _masses_between_clouds, 2.5, 5, x=(2,), **large),
        Scene("The paper's crossing planes", _crossing_planes, 0.05, 5, (0, 1, 2), (0, 1), **large),
        Scene("A front on a smooth gradient", partial(_on_grid, _front_on_a_gradient)),
        Scene("Two interleaved populations", partial(_on_grid, _interleaved)),
        Scene("Regions of four cells", partial(_on_grid, _tiny_regions)),
    ]
