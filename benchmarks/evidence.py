"""Whether `SameFit` finds the borders that are there and no others, and how firm its map is."""

from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.measure import data_folder, print_table
from benchmarks.paper import iasi_observations
from benchmarks.quality import SCORING_SEED, TUNING_SEED, best_ward, mean_ari, model_for, ward_ari
from benchmarks.scenes import Scene, touching
from benchmarks.ward import wards
from coexdbscan import CoExDBSCAN, SameFit
from coexdbscan.analysis.holdout.draws import Draw
from coexdbscan.analysis.holdout.split import Splits
from coexdbscan.analysis.reruns import clustered_ari
from coexdbscan.analysis.variants import thinned_count
from coexdbscan.core.sphere import KM_PER_DEGREE
from coexdbscan.synthetic import (
    SCENES_WITH_BORDERS,
    SCENES_WITHOUT_BORDERS,
    correlated_scene,
    smooth_field,
    touching_masses,
)

WHOLE = 0.97  # a scene is left whole if one region holds this share of it
REPEATS = 4
OUTLIER_SHARE = 0.02
OUTLIER_SIZES = (10, 100)  # in standard deviations of y, with either sign
FIELD_SCALE = 8  # degrees
REGIONS = 30


def _grid_scene(name):
    """Only the scene of slopes is fitted on x."""
    x = (2,) if "slopes" in name else ()
    return Scene(name.capitalize(), partial(correlated_scene, name), 3.1, 5, x=x, scoring_draws=20)


def _with_smooth_field(draw, seed):
    points, truth = draw(seed)
    points[:, -1] += smooth_field(points[:, :2], FIELD_SCALE, seed)
    return points, truth


def _with_outliers(points, seed):
    random, spoilt = np.random.default_rng([seed, 1]), points.copy()
    rows = random.choice(len(points), int(OUTLIER_SHARE * len(points)), replace=False)
    sizes = random.uniform(*OUTLIER_SIZES, len(rows)) * random.choice([-1, 1], len(rows))
    spoilt[rows, -1] += sizes * points[:, -1].std()
    return spoilt


def _default_model(scene):
    return model_for(scene, [SameFit(list(scene.x) or None, 3)])


def _seeds(scene, options):
    first = SCORING_SEED + options.seed
    return range(first, first + options.size(scene.scoring_draws, 1, quick=2))


def _row_without_borders(scene, options):
    model, draws = _default_model(scene), [scene.draw(seed)[0] for seed in _seeds(scene, options)]

    def left_whole(points):
        labels = model.fit_predict(points)
        return np.bincount(labels[labels >= 0], minlength=1).max() >= WHOLE * len(labels)

    once = sum(map(left_whole, draws))
    repeated = sum(left_whole(np.repeat(points, REPEATS, axis=0)) for points in draws)
    return scene.name, len(draws), once, repeated


def _row_with_borders(scene, options):
    model, seeds = _default_model(scene), _seeds(scene, options)
    clean = [scene.draw(seed) for seed in seeds]
    spoilt = [(_with_outliers(X, s), truth) for s, (X, truth) in zip(seeds, clean, strict=True)]
    tuning = range(options.size(scene.tuning_draws, 1, quick=1))
    ward = best_ward(scene, [scene.draw(TUNING_SEED + options.seed + n) for n in tuning])
    scores = [mean_ari(model, clean), mean_ari(model, spoilt)]
    scores += [ward_ari(ward, scene, clean), ward_ari(ward, scene, spoilt)]
    return scene.name, len(clean), *(f"{score:.3f}" for score in scores)


def borders(options):
    """`SameFit` at its defaults, in correlated noise. Without borders: the draws in which one
    region holds 97% of the observations. Target: 19 of 20. With borders: the mean ARI, also with
    2% of y moved by 10 to 100 standard deviations. Targets: 0.9, or 0.8 for the air masses, and a
    loss of at most 0.02 to outliers. Ward is told the number of regions, and its input and
    neighbour graph are tuned on other draws, without outliers."""
    empty = map(_grid_scene, options.size(SCENES_WITHOUT_BORDERS, SCENES_WITHOUT_BORDERS[:1]))
    print_table(
        ["Without borders", "Draws", "Left whole", f"With each row {REPEATS} times"],
        (_row_without_borders(scene, options) for scene in empty),
    )
    masses = touching(options)
    masses = replace(
        masses,
        name=f"{masses.name}, plus a smooth field",
        draw=partial(_with_smooth_field, masses.draw),
    )
    divided = map(_grid_scene, options.size(SCENES_WITH_BORDERS, SCENES_WITH_BORDERS[:1]))
    print_table(
        ["With borders", "Draws", "`SameFit`", "With outliers", "Ward", "Ward with outliers"],
        (_row_with_borders(scene, options) for scene in [*divided, masses]),
    )


def _iasi_points(options):
    """Columns of longitude, latitude, log H2O and δD, or a stand-in without the data."""
    if data_folder():
        lon, lat, h2o, delta_d = iasi_observations().astype(np.float64)
        points = np.column_stack([lon, lat, np.log(h2o), delta_d])
    else:
        print("COEXDBSCAN_DATA is not set, so generated air masses stand in for IASI's.\n")
        positions = np.random.default_rng(0).uniform((-45, -25), (60, 50), (40_000, 2))
        points = touching_masses(positions, seed=SCORING_SEED + options.seed)[0]
    return points[np.argsort(points[:, 0])[:4000]] if options.smoke else points


def _iasi_model(share=1.0):
    """That of the README's map, for a random share of the observations."""
    return CoExDBSCAN(
        250,
        thinned_count(10, share),
        metric="great_circle",
        spatial_dims=[0, 1],
        constraints=[SameFit(2, 3, n_clusters=REGIONS)],
        min_cluster_size=thinned_count(100, share),
        n_jobs=1,
    )


def _by_same_fit(points, share=1.0):
    return _iasi_model(share).fit_predict(points)


def _by_ward(ward, points, share=1.0):
    return ward.labels(points[:, :2], points[:, 2:3], points[:, 3], REGIONS, on_sphere=True)


def _firmness(divide, points, halves, splits):
    """The figures of one row. `divide(points, share)` labels a random share of the observations."""
    labels, shifted = divide(points), points.copy()
    shifted[:, 0] += 0.001 / (KM_PER_DEGREE * np.cos(np.radians(points[:, 1])))
    on_halves = [clustered_ari(labels[rows], divide(points[rows], 0.5)) for rows in halves]

    def mean_squared_error(held_out, share):
        errors = (each.squared_errors(divide(points[each.kept], share))[0] for each in held_out)
        return sum(errors) / sum(len(each.held) for each in held_out)

    return (
        f"{clustered_ari(labels, divide(shifted)):.3f}",
        f"{np.mean(on_halves):.3f}",
        f"{mean_squared_error([each.points for each in splits], 0.8):.4g}",
        f"{mean_squared_error([each.blocks for each in splits], 1.0):.4g}",
    )


def firmness(options):
    """30 regions of δD on log H₂O in the paper's IASI data, as in the README's map. The ARI with
    the map of all observations, after a shift of one metre east (target: 0.9) and on random halves
    (target: 0.65). The mean squared error of δD in ‰² on held-out points and blocks, by the line of
    the nearest region (target: no worse than Ward's best). All rows share the halves and splits."""
    points, random = _iasi_points(options), np.random.default_rng(SCORING_SEED + options.seed)
    halves = [
        np.sort(random.permutation(len(points))[: len(points) // 2])
        for _ in range(options.size(10, 1, quick=2))
    ]
    problem = _iasi_model().prepare(points)
    splits = [
        Splits(problem, [((2,), 3)], Draw(SCORING_SEED + options.seed, number))
        for number in range(options.size(5, 1, quick=1))
    ]
    methods = {"`SameFit`": _by_same_fit}
    methods |= {str(ward): partial(_by_ward, ward) for ward in wards()}
    print_table(
        ["Method", "Shifted by 1 m", "Random halves", "Error on points", "Error on blocks"],
        ((name, *_firmness(divide, points, halves, splits)) for name, divide in methods.items()),
    )
