"""Bacteria-Farm's speed, and its quality beside DBSCAN and k-means."""

from functools import partial

import dbscan
import numpy as np
import pandas as pd
from sklearn import datasets, metrics
from sklearn.cluster import DBSCAN, KMeans
from sklearn.neighbors import NearestNeighbors

from benchmarks.measure import best_seconds, data_folder, print_table
from coexdbscan import BacteriaFarm
from coexdbscan.core.farm.colonies import default_base, plan_colonies, sample_rows
from coexdbscan.core.farm.front_runners import grow
from coexdbscan.core.sphere import unit_vectors

NOISE = 0.05
MIN_SAMPLES = 10


def eps_for(points, noise):
    """The eps at which all but `noise` of the points are core: DBSCAN's use of the same hint."""
    search = NearestNeighbors(n_neighbors=MIN_SAMPLES).fit(points)
    reach, _ = search.kneighbors(points[:: 1 + len(points) // 10_000])
    return np.quantile(reach[:, -1], 1 - noise)


def speed_scenes(count):
    rng = np.random.default_rng(0)
    blobs, _ = datasets.make_blobs(count, centers=10, center_box=(-50, 50), random_state=0)
    return {
        "Blobs": blobs,
        "Moons": datasets.make_moons(count, noise=0.05, random_state=0)[0],
        "Uniform": rng.random((count, 2)),
        "Blobs, 3-D": datasets.make_blobs(count, 3, centers=10, random_state=0)[0],
        "Blobs on the sphere": unit_vectors(*blobs.T),
        "Blobs, each row 100 times": rng.permutation(np.repeat(blobs[: count // 100], 100, axis=0)),
    }


def speed_rows(options):
    fit = BacteriaFarm(NOISE, random_state=0).fit
    small = speed_scenes(options.size(100_000, 2000))
    for name, points in speed_scenes(options.size(1_000_000, 3000)).items():
        sample = points[sample_rows(len(points), 0.2, 0)]
        colonies = plan_colonies(sample, default_base(sample), len(points), NOISE, on_sphere=False)
        fit_small, fit_large, growth, rival = best_seconds(
            partial(fit, small[name]),
            partial(fit, points),
            partial(grow, points, colonies.starts, colonies.quotas, 5),
            partial(dbscan.DBSCAN, points, eps_for(np.unique(points, axis=0), NOISE), MIN_SAMPLES),
        )
        yield [
            name,
            f"{fit_small:.3f} s",
            f"{fit_large:.3f} s",
            f"{fit_large / fit_small:.1f}",
            f"{growth:.3f} s",
            f"{rival:.3f} s",
            f"{growth / rival:.2f}",
        ]


def with_noise(points, truth):
    """Add uniform points labelled -1, so that they are NOISE of the whole."""
    count = round(len(points) * NOISE / (1 - NOISE))
    strays = np.random.default_rng(0).uniform(points.min(axis=0), points.max(axis=0), (count, 2))
    return np.vstack([points, strays]), np.append(truth, np.full(count, -1))


def quality_scenes():
    """Each scene's name, points, true labels or None, share of noise and number of clusters."""
    blobs = partial(datasets.make_blobs, 1900, random_state=0)
    for name, scene in {
        "Blobs": blobs(centers=[[0, 0], [12, 0], [5, 12]]),
        "Touching blobs": blobs(centers=[[0, 0], [5, 0], [2.5, 4.5]]),
        "Moons": datasets.make_moons(1900, noise=0.05, random_state=0),
        "Rings": datasets.make_circles(1900, noise=0.04, factor=0.5, random_state=0),
    }.items():
        yield name, *with_noise(*scene), NOISE, len(set(scene[1]))
    if data_folder():
        table = pd.read_csv(data_folder() / "alcohol.csv")
        yield "Alcohol", table[["year", "alcohol"]].to_numpy(), None, 0.0124, 3


def scores(model, points, truth):
    """The columns of the quality table for one fit; NaN where undefined."""
    (seconds,) = best_seconds(partial(model.fit, points), repeats=2)
    labels = model.labels_
    clustered = points[labels >= 0], labels[labels >= 0]
    several = labels.max() > 0
    return (
        labels.max() + 1,
        (labels < 0).mean(),
        np.nan if truth is None else (labels[truth < 0] < 0).mean(),
        metrics.silhouette_score(*clustered) if several else np.nan,
        metrics.calinski_harabasz_score(*clustered) if several else np.nan,
        np.nan if truth is None else metrics.adjusted_rand_score(truth, labels),
        seconds,
    )


def quality_rows(options):
    seeds = range(options.size(10, 1))
    for scene, points, truth, noise, clusters in quality_scenes():
        farm, k_means = partial(BacteriaFarm, noise), partial(KMeans, clusters)
        methods = {
            "Bacteria-Farm": [farm(random_state=seed) for seed in seeds],
            "… 100 front-runners": [farm(100, random_state=seed) for seed in seeds],
            "… k-means base": [farm(5, k_means(), random_state=seed) for seed in seeds],
            "DBSCAN": [DBSCAN(eps_for(points, noise), min_samples=MIN_SAMPLES)],
            "k-means": [k_means(random_state=seed) for seed in seeds],
        }
        for method, models in methods.items():
            runs = pd.DataFrame([scores(model, points, truth) for model in models])
            found, left, strays, silhouette, harabasz, ari, seconds = runs.median()
            lowest, highest = runs.iloc[:, -2].agg(["min", "max"])
            spread = f" ({lowest:.2f} to {highest:.2f})" if highest - lowest > 0.01 else ""
            cells = [f"{found:g}", f"{left:.1%}", f"{strays:.0%}", f"{silhouette:.2f}"]
            cells += [f"{harabasz:,.0f}", f"{ari:z.2f}{spread}", f"{1000 * seconds:.1f}"]
            yield [scene, method, *("–" if "nan" in cell else cell for cell in cells)]


def farm(options):
    """Bacteria-Farm: growth with the number of points, then quality."""
    print_table(
        [
            "Points",
            "Fit, 100,000",
            "Fit, 1,000,000",
            "Ratio (target ≤ 15)",
            "Growth, 1,000,000",
            "PyPI `dbscan`",
            "Ratio (target ≤ 1)",
        ],
        speed_rows(options),
    )
    print_table(
        [
            "Data",
            "Method",
            "Clusters",
            "Noise",
            "Strays found",
            "Silhouette",
            "Calinski-Harabasz",
            "ARI",
            "ms",
        ],
        quality_rows(options),
    )
