"""Data on which to try merge constraints, and users' own constraints."""

import numpy as np
import pandas as pd

from coexdbscan import Dim, MergeConstraint
from tests.reference import blobs, sky


class CloseMeans(MergeConstraint):
    """Joins regions for free, unless their means are too far apart to join at all."""

    y: Dim
    limit: float

    def cost(self, a, b, both):
        apart = abs(a.mean[self.y] - b.mean[self.y])
        return np.inf if apart > self.limit else apart / self.limit


def lattice(*shape):
    return np.indices(shape).reshape(len(shape), -1).T.astype(float)


def with_values(rng, positions, regime):
    """Columns 0 and 1 are the position. b follows a line in a, and c is even, in each regime."""
    a, noise = rng.normal(size=len(regime)), rng.standard_t(3, (2, len(regime))) / 5
    values = {"a": a, "b": (regime - 2) * a + noise[0], "c": regime + noise[1]}
    return pd.DataFrame({"lon": positions[:, 0], "lat": positions[:, 1], **values})


def on_sphere(rng, count):
    """Crowds at the poles and on the antimeridian, with regimes that cross them, and outliers."""
    positions = sky(rng, count)
    positions[-count // 30 :] = positions[: -(-count // 30)]
    lon, lat = positions.T
    return with_values(
        rng, positions, (np.floor(lon / 47 + np.sin(lat / 9)) + np.floor(lat / 23)) % 5
    )


def on_globe_grid(rng, count):
    """Exact ties, each pole many times over, and the antimeridian under both of its names."""
    positions = lattice(37, 19) * 10 - [180, 90]
    positions = positions[rng.integers(0, len(positions), count)]
    return with_values(rng, positions, (positions // [100, 70]).sum(axis=1) % 5)


def in_blobs(rng, count):
    positions = blobs(rng, count, 2) * 3
    return with_values(rng, positions, (positions // 5).sum(axis=1) % 5)


def on_lattice(rng, count):
    """With holes, so that there are border points between two clusters."""
    positions = rng.permutation(lattice(*[round((count / 0.7) ** 0.5) + 1] * 2))[:count]
    return with_values(rng, positions, (positions // 9).sum(axis=1) % 5)


def in_layers(rng, count):
    """Each position several times over, and in places with values of two regimes."""
    positions = rng.integers(0, round((count / 5) ** 0.5), (count, 2)).astype(float)
    regime = (positions // 6).sum(axis=1) % 5
    upper = rng.random(count) < 0.5 * np.sin(positions[:, 0] / 2)
    return with_values(rng, positions, regime + 30 * upper)


def in_whole_numbers(rng, count):
    """Values tie as well as positions, and so do costs."""
    return in_layers(rng, count).round()
