"""Points of several shapes. Each comes with an eps that gives it a set number of neighbours."""

import numpy as np
from scipy.spatial import KDTree

from coexdbscan.core.sphere import lon_lat
from coexdbscan.synthetic import Mission


def uniform(rng, count, dims=2):
    return rng.random((count, dims))


def blobs(rng, count, dims=2):
    """Fifty blobs of different widths, and 5% background, in random order."""
    centres, widths = rng.uniform(0, 100, (50, dims)), rng.uniform(0.5, 3, (50, 1))
    which = rng.integers(0, 50, count)
    points = centres[which] + widths[which] * rng.standard_normal((count, dims))
    background = rng.random(count) < 0.05
    points[background] = rng.uniform(0, 100, (background.sum(), dims))
    return points


def swath_columns(rng, count):
    """Half a day of IASI-like orbits in scan order: lon, lat, scaled log H2O and scaled δD."""
    mission = Mission(14, count // 14, 14, int(rng.integers(2**31)))
    granules = [mission.granule(number) for number in range(14)]
    names = "lon", "lat", "h2o", "delta_d"
    lon, lat, h2o, delta_d = (np.concatenate([g[n] for g in granules], dtype=float) for n in names)
    return np.column_stack([lon, lat, np.log(h2o) / 0.2, delta_d / 20])


def swaths(rng, count):
    return np.ascontiguousarray(swath_columns(rng, count)[:, :2])


def globe(rng, count):
    return np.column_stack(lon_lat(rng.standard_normal((count, 3))))


def polar(rng, count):
    """Crowded towards both poles."""
    lat = (90 - np.minimum(rng.exponential(10, count), 90)) * rng.choice([-1, 1], count)
    return np.column_stack([rng.uniform(-180, 180, count), lat])


def globe_blobs(rng, count):
    return np.clip(blobs(rng, count) * [3.6, 1.6] - [180, 80], [-180, -90], [180, 90])


def eps_for(points, neighbours):
    """The median distance to that many neighbours. Large counts use a thinned sample."""
    thinning = max(1, neighbours // 30)
    sample = points[np.random.default_rng(0).random(len(points)) * thinning < 1]
    tree = KDTree(sample, balanced_tree=False, compact_nodes=False)
    k = min(neighbours // thinning, len(sample))
    # Not exactly the distance of some pair, on which peers could round the other way.
    return 1.0001 * float(np.median(tree.query(sample[:: 1 + len(sample) // 500], [k])[0]))
