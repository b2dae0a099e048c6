"""One place seen many times: labels follow the reference, and the work stays about linear."""

import numpy as np
import pandas as pd
import pytest

from coexdbscan import AtLeast, CoExDBSCAN, Dim, LocalSlope, MaxDifference, MSEChange
from coexdbscan import PairConstraint as Pair
from coexdbscan.core.dbscan import balls
from coexdbscan.core.dbscan.neighbourhoods import Neighbourhoods
from coexdbscan.core.dbscan.settings import Settings
from coexdbscan.core.index.forest import SKIP
from coexdbscan.errors import TooLargeError
from tests.archives import ranked, run_job, write_archive
from tests.reference import NearMean, SameSide, distances, features, fit, reference

LIMITS = {
    "few pairs": [MaxDifference("time", 0.004)],
    "most pairs": [MaxDifference("time", 0.6)],
    "equal": [MaxDifference("day", 0)],
    "no limit": [MaxDifference("a", np.inf), MaxDifference("b", 0.01)],
    "several": [SameSide("c", 0), MaxDifference("a", 0.3), MaxDifference("time", 0.03)],
    "either": [AtLeast(1, [MaxDifference("a", 0.002), MaxDifference("time", 0.001)])],
    "two of three": [
        AtLeast(2, [MaxDifference("a", 0.01), SameSide("b", 0), MaxDifference("time", 0.004)])
    ],
    "nested": [
        AtLeast(
            2, [AtLeast(1, [MaxDifference("a", 0.2), SameSide("b", 0)]), MaxDifference("c", 0.01)]
        )
    ],
    "slopes": [MaxDifference("time", 0.2), LocalSlope(["a", "b"], "c", 0.002)],
    "gates": [MaxDifference("time", 0.01), NearMean("a", 1.5), MSEChange("a", "c", 0.01)],
}


def crowd(count, spread, seed=0):
    rng = np.random.default_rng(seed)
    time = np.sort(rng.random(count))
    columns = {"time": time, "day": np.floor(time * 300), **features(rng, count)}
    return spread * rng.normal(size=(count, 2)), columns


@pytest.mark.parametrize("spread", [0, 0.4])
@pytest.mark.parametrize("name", LIMITS)
def test_labels_follow_the_reference(name, spread):
    points, columns = crowd(1200, spread)
    model = CoExDBSCAN(1, 6, constraints=LIMITS[name]).fit(points, features=pd.DataFrame(columns))
    labels, core = reference(distances(points) <= 1, 6, LIMITS[name], columns)
    np.testing.assert_array_equal(model.core_sample_indices_, np.flatnonzero(core))
    np.testing.assert_array_equal(model.labels_, labels)


@pytest.mark.parametrize("name", ["few pairs", "several", "slopes", "gates"])
def test_a_crowd_on_the_corner_of_four_tiles(tmp_path, client, name):
    points, columns = crowd(1500, 0.003)
    source = write_archive(tmp_path / "in", points, columns)
    labels, _ = reference(distances(points, "great_circle") <= 1, 6, LIMITS[name], columns)
    result = run_job(client, tmp_path / "out", source, 1, 6, {"size": 90}, constraints=LIMITS[name])
    assert len(result.tiles()) == 4
    np.testing.assert_array_equal(ranked(result).label, labels)


class FarApart(MaxDifference):
    def holds(self, p, q):
        return abs(p[self.dim] - q[self.dim]) > self.limit


def test_a_subclass_with_its_own_test_is_not_held_to_the_limit():
    values = np.repeat([[0.0], [5.0]], 500, axis=0)
    model = CoExDBSCAN(1, 5, constraints=[FarApart(0, 1)])
    assert not model.fit_predict(0 * values, features=values).any()


def test_an_unknown_value_hides_no_other_point():
    values = np.arange(3000.0)
    values[::100] = np.nan
    settings = Settings(1, 2, constraints=[MaxDifference(0, 1)])
    around = Neighbourhoods(np.zeros((3000, 1)), settings, lambda dim: values)
    expected = np.where(np.isnan(values), -1, np.arange(3000) // 100)
    np.testing.assert_array_equal(around.label(around.find_core()).labels, expected)


def points_in_reach(around, point):
    """How many points lie in the leaves whose keys a search from `point` cannot rule out."""
    space, forest = around.index.space, around.index.forest
    nodes = np.arange(forest.nodes[0, SKIP])
    leaves = nodes[forest.nodes[nodes, SKIP] == nodes + 1]
    dims = len(space.scale)
    low, high = forest.boxes[leaves, :, dims:].transpose(1, 0, 2)
    keys = space.coordinates[dims:, point]
    reached = leaves[(np.maximum(low - keys, keys - high) <= space.limits).all(axis=1)]
    return np.diff(forest.nodes[reached, :2]).sum()


@pytest.mark.parametrize("dims", [["time"], ["a"], ["time", "a"]])
def test_a_search_meets_few_points_however_many_there_are(dims):
    for count in (20_000, 200_000):
        points, columns = crowd(count, 0)
        limits = [MaxDifference(dim, (5 / count) ** (1 / len(dims))) for dim in dims]
        around = Neighbourhoods(points, Settings(1, 5, constraints=limits), columns.get)
        assert max(points_in_reach(around, k) for k in range(0, count, count // 20)) < 600


def measured(points, columns, constraint):
    settings = Settings(1, 5, constraints=[constraint])
    return Neighbourhoods(points, settings, columns.get).pair_values()


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (2.0**-70, 0), (2.0**70, 0), (64, 1e15)])
def test_slopes_of_large_balls(unit, offset):
    points, columns = crowd(4000, 0.5)
    columns = {name: np.round(values * 64) / 64 for name, values in columns.items()}
    constraint = LocalSlope(["a", "b"], "c", 1)
    moved = {name: values * unit + offset for name, values in columns.items()}
    slopes = measured(points, moved, constraint)[::50, :2]
    within = [np.flatnonzero(np.hypot(*(points - point).T) <= 1) for point in points[::50]]
    assert min(map(len, within)) < 1024 < max(map(len, within))
    expected = [fit(columns, constraint, rows)[0] for rows in within]
    np.testing.assert_allclose(slopes, expected, rtol=1e-11, atol=1e-13)


@pytest.mark.parametrize("value", [0, 0.1, 1e140, 1e200])
def test_a_constant_x_has_no_slope_in_a_large_ball(value):
    points, columns = crowd(2000, 0.1)
    columns["a"][:] = value
    assert not measured(points, columns, LocalSlope("a", "c", 1)).any()


def test_no_bit_of_a_slope_depends_on_the_order_or_on_points_out_of_reach():
    points, columns = crowd(8000, 0.6)
    columns["c"] *= 10 ** (3 * points[:, 0])  # so that balls differ in their frames
    constraint = LocalSlope("a", "c", 1)
    whole = measured(points, columns, constraint)
    rows = np.random.default_rng(1).permutation(np.flatnonzero(points[:, 0] > -1.01))
    part = measured(points[rows], {k: v[rows] for k, v in columns.items()}, constraint)
    owned = points[rows, 0] > 0
    np.testing.assert_array_equal(part[owned], whole[rows][owned])


class SameCount(Pair):
    dim: Dim

    def measure(self, ball, out):
        out[0] = ball.count

    def holds(self, p, q):
        return p[0] == q[0]


def test_a_ball_counts_each_point_once():
    points, columns = crowd(3000, 0.5)
    counts = measured(points, columns, SameCount("a"))[:, 0]
    np.testing.assert_array_equal(counts, (distances(points) <= 1).sum(axis=1))


def test_shared_balls_take_few_terms():
    points, columns = crowd(40_000, 0.1)
    settings = Settings(1, 5, constraints=[SameSide("a", 0)])
    assert balls.terms_per_ball(Neighbourhoods(points, settings, columns.get).index) < 20


def test_slopes_that_would_take_hours_are_refused():
    data = np.random.default_rng(0).uniform(0, 0.9, (1_000_000, 8))
    with pytest.raises(TooLargeError, match=r"LocalSlope would take hours.*1,000,000.*smaller eps"):
        CoExDBSCAN(1, 5, constraints=[LocalSlope(0, 1, 0.1)]).fit(data)
