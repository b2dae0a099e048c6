"""How well each built-in constraint finds known regions."""

import itertools

import numpy as np
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from benchmarks.measure import print_table
from benchmarks.scenes import scenes
from benchmarks.ward import wards
from coexdbscan import CoExDBSCAN, LocalSlope, MaxDifference, MSEChange, ResidualRatio, SameFit

TUNING_SEED = 5_000
SCORING_SEED = 10_000  # the defaults of SameFit were chosen on seeds below 100
EPS_FACTORS = (0.35, 0.7, 1, 1.5)

# Each makes the constraints from x, y and one of the values that are tried.
SWEEPS = {
    "`MaxDifference`": (lambda x, y, v: [MaxDifference(y, v)], np.geomspace(0.003, 3, 7)),
    "`LocalSlope`": (lambda x, y, v: [LocalSlope(x, y, v)], np.geomspace(0.003, 3, 10)),
    "`MSEChange`": (lambda x, y, v: [MSEChange(x, y, v)], np.geomspace(1e-6, 0.1, 11)),
    "`ResidualRatio`": (lambda x, y, v: [ResidualRatio(x, y, v)], (2, 3, 4, 6, 9, 14)),
    "DBSCAN": (lambda x, y, v: [], (None,)),
}
HEADER = ["`SameFit`", *SWEEPS]


def model_for(scene, constraints, eps_factor=1):
    return CoExDBSCAN(
        scene.eps * eps_factor,
        scene.min_samples,
        spatial_dims=scene.position,
        metric=scene.metric,
        constraints=constraints,
        n_jobs=1,
    )


def mean_ari(model, draws):
    return np.mean([adjusted_rand_score(truth, model.fit_predict(X)) for X, truth in draws])


def models_for(scene, draws, options):
    """`SameFit` at its defaults, and each of the others at its best on these draws."""
    x, y = list(scene.x), draws[0][0].shape[1] - 1
    models = [model_for(scene, [SameFit(x, y)])]
    for make, values in SWEEPS.values():
        settings = itertools.product(values, EPS_FACTORS)
        tried = [model_for(scene, make(x, y, value), factor) for value, factor in settings]
        models.append(max(options.size(tried, tried[-2:]), key=lambda m: mean_ari(m, draws)))
    return models


def k_means_ari(scene, draws):
    scores = []
    for points, truth in draws:
        model = KMeans(len(np.unique(truth)), n_init=1, random_state=0)
        scores.append(adjusted_rand_score(truth, model.fit_predict(points[:, scene.position])))
    return np.mean(scores)


def ward_ari(ward, scene, draws):
    """The mean ARI of one way to run Ward, when it is told the number of regions."""
    scores = []
    for points, truth in draws:
        positions, x, y = points[:, scene.position], points[:, list(scene.x)], points[:, -1]
        labels = ward.labels(positions, x, y, len(set(truth)), scene.metric == "great_circle")
        scores.append(adjusted_rand_score(truth, labels))
    return np.mean(scores)


def best_ward(scene, draws):
    return max(wards(bool(scene.x)), key=lambda ward: ward_ari(ward, scene, draws))


def scrambled_clusters(model, draws):
    """The median number of clusters once the values have nothing to do with position."""
    random, counts = np.random.default_rng(0), []
    for points, _ in draws:
        scrambled = np.column_stack([points[:, :2], random.permutation(points[:, 2:])])
        counts.append(model.fit_predict(scrambled).max() + 1)
    return f"{np.median(counts):g}"


def quality(options):
    """Mean ARI against the truth. `SameFit` has its defaults, the others have eps and their own
    parameter tuned on other draws. So are the input and the neighbour graph of Ward. Ward and
    k-means on position are told the number of regions."""
    counts = []

    def row(scene):
        def draws(first, count):
            return [scene.draw(first + options.seed + k) for k in range(options.size(count, 1))]

        tuning = draws(TUNING_SEED, scene.tuning_draws)
        models = models_for(scene, tuning, options)
        fresh = draws(SCORING_SEED, scene.scoring_draws)
        scores = [mean_ari(model, fresh) for model in models]
        scores += [ward_ari(best_ward(scene, tuning), scene, fresh), k_means_ari(scene, fresh)]
        if scene.scramble:
            plain = [clone(model).set_params(constraints=[]) for model in models]
            for name, group in [("With the constraint", models), ("Without it", plain)]:
                counts.append([name, *(scrambled_clusters(m, fresh[:3]) for m in group)])
        return scene.name, len(fresh), *(f"{score:.3f}" for score in scores)

    print_table(["Data", "Draws", *HEADER, "Ward", "k-means"], map(row, scenes(options)))
    print_table(["Clusters in scrambled air masses", *HEADER], counts)
