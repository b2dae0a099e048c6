"""Users' own merge constraints, what is refused, and behaving as scikit-learn expects."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

from coexdbscan import (
    AtLeast,
    CoExDBSCAN,
    Dim,
    Dims,
    MergeConstraint,
    MSEChange,
    ResidualRatio,
    SameFit,
)
from coexdbscan.errors import ConstraintError
from tests.regions_scenes import CloseMeans, lattice


class Ward(MergeConstraint):
    dims_used: Dims

    def cost(self, a, b, both):
        total = 0.0
        for k in self.dims_used:
            gain = both.comoment[k, k] - a.comoment[k, k] - b.comoment[k, k]
            total += gain / (2 * self.noise[k] ** 2)
        return total


class Fixed(MergeConstraint):
    y: Dim
    value: float

    def cost(self, a, b, both):
        if self.value < 0 and both.count > 300:
            raise ValueError("too large")
        return self.value


class Verdict(MergeConstraint):
    y: Dim

    def cost(self, a, b, both):
        return a.count < b.count


class Printing(MergeConstraint):
    y: Dim

    def cost(self, a, b, both):
        return len(repr(object()))


class Short(MergeConstraint):
    y: Dim

    def cost(self, a, b):
        return 0.0


STRIPE = np.arange(900) // 300
TABLE = np.column_stack(
    [lattice(30, 30), 1000 + 2 * STRIPE + np.random.default_rng(0).normal(0, 0.1, 900)]
)


def model_with(*constraints, **options):
    return CoExDBSCAN(1.5, 3, spatial_dims=[0, 1], constraints=list(constraints), **options)


def regions(*constraints, **options):
    return model_with(*constraints, **options).fit_predict(TABLE)


@pytest.mark.parametrize("stop", [{}, {"penalty": 0.1}, {"n_clusters": 3}])
def test_a_users_copy_of_same_fit_gives_its_regions(stop):
    np.testing.assert_array_equal(regions(Ward(2, **stop)), regions(SameFit(y=2, **stop)))


def test_a_users_constraint_gets_the_regions_that_it_asks_for_and_their_evidence():
    model = model_with(Ward(2, n_clusters=7)).fit(TABLE)
    stripe = np.array([np.median(STRIPE[model.labels_ == label]) for label in range(7)])
    borders = model.borders_
    is_true = stripe[borders["first"]] != stripe[borders["second"]]
    np.testing.assert_array_equal(borders["evidence"] > 1, is_true)


@pytest.mark.parametrize("stop", [{}, {"n_clusters": 1}, {"penalty": np.inf}])
def test_an_infinite_cost_keeps_regions_apart(stop):
    assert adjusted_rand_score(STRIPE, regions(CloseMeans(2, 0.5, **stop))) > 0.98


def test_a_region_that_is_too_small_joins_at_any_cost():
    assert regions(CloseMeans(2, 0.5), min_cluster_size=250).max() == 2
    assert set(regions(CloseMeans(2, 0.5), min_cluster_size=500)) == {0}


def test_the_penalty_is_compared_with_the_cost():
    assert regions(Fixed(2, 100, penalty=101)).max() == 0
    assert regions(Fixed(2, 100, penalty=50)).max() > 10


@pytest.mark.parametrize(
    ("constraint", "message"),
    [
        (Fixed(2, -1), "`cost` raised an exception"),
        (Verdict(2), "Verdict.cost cannot be compiled: it must return a number"),
        (Printing(2), "Printing.cost cannot be compiled"),
        (Short(2), r"Short.cost must take \(self, a, b, both\)"),
    ],
)
def test_a_broken_cost_is_named(constraint, message):
    with pytest.raises(ConstraintError, match=message):
        regions(constraint)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: regions(SameFit(y=2), MSEChange(0, 2, 1)), "admit or expand gate"),
        (lambda: regions(ResidualRatio(0, 2, 3), SameFit(y=2)), "admit or expand gate"),
        (lambda: regions(SameFit(y=2), AtLeast(1, [MSEChange(0, 2, 1)])), "admit or expand gate"),
        (lambda: regions(SameFit(y=2), CloseMeans(2, 1)), "one merge constraint"),
        (lambda: regions(SameFit(y=2), metric="precomputed"), "needs positions"),
        (lambda: regions(core=SameFit(y=2)), "CorePredicate"),
        (lambda: AtLeast(1, [SameFit(y=2)]), "cannot be counted"),
        (lambda: SameFit(x=2), "y must name one dimension"),
        (lambda: SameFit(x=[1, 2], y=2), "both x and y"),
        (lambda: SameFit(y=2, penalty=1, n_clusters=2), "not both"),
        (lambda: type("Lazy", (MergeConstraint,), {})(), "needs a method `cost`"),
    ],
)
def test_what_cannot_work_is_refused(attempt, message):
    with pytest.raises(ConstraintError, match=message):
        attempt()


@pytest.mark.parametrize(
    ("field", "values"),
    [("penalty", [-1, np.nan, "3", [1]]), ("n_clusters", [0, -1, 2.5, np.nan, np.inf, "3", 2**31])],
)
def test_a_bad_stop_is_refused(field, values):
    for value in values:
        with pytest.raises(ConstraintError, match=f"SameFit: {field} must be"):
            SameFit(y=2, **{field: value})


@pytest.mark.parametrize("constraint", [SameFit(y=2, n_clusters=5), CloseMeans(2, 1, penalty=0.5)])
def test_copies_keep_the_stop_and_the_size(constraint):
    model = model_with(constraint, min_cluster_size=20).fit(TABLE)
    written = eval(repr(constraint))
    for copy in (clone(model), pickle.loads(pickle.dumps(model))):
        assert copy.get_params() == model.get_params()
        assert copy.constraints == [written]
        np.testing.assert_array_equal(copy.fit_predict(TABLE), model.labels_)
    assert constraint != constraint.replaced({"n_clusters": 6})
