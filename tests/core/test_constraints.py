import types

import numba
import numpy as np
import pytest

from coexdbscan import (
    AtLeast,
    CoExDBSCAN,
    Dim,
    LocalSlope,
    MaxDifference,
    MSEChange,
    PairConstraint,
    ResidualRatio,
)
from coexdbscan.core.fits import fit_lines
from coexdbscan.errors import ConstraintError
from tests.archives import command, ranked, run_job, write_archive
from tests.reference import blobs, distances, features, reference, sky

REGRESSIONS = {
    "mse_change": lambda x, unit: MSEChange(x, 4, 0.0003 * unit**2),
    "residual_ratio": lambda x, unit: ResidualRatio(x, 4, 3),
    "local_slope": lambda x, unit: LocalSlope(x, 4, 0.2),
}


def labels(constraint, a, b, y):
    points = blobs(np.random.default_rng(0), len(y), 2)
    model = CoExDBSCAN(0.8, 8, spatial_dims=[0, 1], constraints=[constraint] if constraint else [])
    model.fit(np.column_stack([points, a, b, y]))
    return model.labels_[model.core_sample_indices_].tolist()


@pytest.mark.parametrize("x", [[2], [2, 3]])
@pytest.mark.parametrize("name", REGRESSIONS)
def test_fits_do_not_depend_on_units_or_offsets(name, x):
    columns = np.round(np.array(list(features(np.random.default_rng(1), 2000).values())) * 64) / 64
    expected = labels(REGRESSIONS[name](x, 1), *columns)
    assert expected != labels(None, *columns)
    for unit in (2.0**-50, 2.0**50):
        assert labels(REGRESSIONS[name](x, unit), *columns * unit) == expected
    assert labels(REGRESSIONS[name](x, 64), *columns * 64 + 1e15) == expected


@pytest.mark.parametrize("unit", [1e-15, 1, 1e15])
@pytest.mark.parametrize("x", [[2], [2, 3]])
@pytest.mark.parametrize("case", ["line", "constant y", "all constant", "collinear"])
def test_a_perfect_fit_closes_no_gate(case, x, unit):
    a, b = np.random.default_rng(2).normal(3, 1, (2, 20_000)) * unit
    flat = np.full_like(a, 0.1 * unit)
    columns = {
        "line": (a, b, 0.7 * a + unit),
        "constant y": (a, b, flat),
        "all constant": (flat, flat, flat),
        "collinear": (a, 3 * a, 0.7 * a),
    }[case]
    plain = labels(None, *columns)
    assert labels(MSEChange(x, 4, 1e-300), *columns) == plain
    assert labels(ResidualRatio(x, 4, 2), *columns) == plain


@pytest.mark.parametrize("seed", range(20))
def test_slopes_have_the_minimum_norm(seed):
    rng = np.random.default_rng(seed)
    count, width, rank = rng.integers(1, 9), rng.integers(1, 5), rng.integers(0, 5)
    values = np.c_[
        rng.normal(size=(count, rank)) @ rng.normal(size=(rank, width)), rng.normal(size=count)
    ]
    centred = values - values.mean(axis=0)
    expected = np.linalg.lstsq(centred[:, :-1], centred[:, -1], rcond=1e-9)[0]
    slopes, _, mse = fit_lines(
        np.array([count]), values.mean(axis=0)[None], (centred.T @ centred)[None]
    )
    assert slopes[0] == pytest.approx(expected, rel=1e-6, abs=1e-9)
    assert mse[0] == pytest.approx(np.mean((centred @ [*expected, -1]) ** 2), abs=1e-9)


def test_features_of_very_different_sizes_both_count():
    values = np.random.default_rng(0).normal(size=(50, 2)) @ [[1e15, 0, 2], [0, 1e-15, 3]]
    centred = values - values.mean(axis=0)
    slopes, _, mse = fit_lines(
        np.array([50]), values.mean(axis=0)[None], (centred.T @ centred)[None]
    )
    assert (slopes[0] / [2e-15, 3e15], mse[0]) == (pytest.approx([1, 1]), 0)


def test_local_slopes_do_not_depend_on_the_order_of_points():
    """Points with the same ball stay neighbours only if their slopes agree in every bit."""
    rng = np.random.default_rng(0)
    data = np.c_[
        np.repeat(np.arange(20), 500) + rng.random(10_000) / 9, rng.normal(size=(10_000, 2))
    ]
    model = CoExDBSCAN(0.5, 1, spatial_dims=[0], constraints=[LocalSlope(1, 2, 0)])
    assert model.fit_predict(data).tolist() == np.repeat(np.arange(20), 500).tolist()


class Counts(PairConstraint):
    dim: Dim
    limit: int

    @numba.njit
    def holds(self, p, q):
        return limits.scaled(abs(p[self.dim] - q[self.dim])) <= self.limit + limits.EXTRA


limits = types.ModuleType("limits")


def test_edits_to_what_a_constraint_uses_take_effect():
    found = []
    for extra, factor in [(0, 1), (5, 1), (5, 100)]:
        limits.EXTRA, limits.scaled = extra, numba.njit(lambda value, by=factor: value * by)
        found.append(CoExDBSCAN(9, 2, constraints=[Counts(0, 1)]).fit_predict([[0], [3]])[0])
    assert found == [-1, 0, -1]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: MSEChange(0, 1, -1), "delta"),
        (lambda: MSEChange(0, 1, np.nan), "delta"),
        (lambda: MSEChange([], 1, 1), "x must name"),
        (lambda: MaxDifference([0, 1], 1), "dim must name one"),
        (lambda: MaxDifference(0, "1"), "limit must be a number"),
        (lambda: type("A", (PairConstraint,), {"__annotations__": {"dims": Dim}}), "called dims"),
        (lambda: Counts(0, 0.9), "limit must be a whole number"),
        (lambda: AtLeast(2, [MaxDifference(0, 1)]), "k must be"),
        (lambda: AtLeast(1, [MaxDifference(0, 1), MSEChange(0, 1, 1)]), "one kind"),
        (lambda: CoExDBSCAN(constraints=[MSEChange]).fit([[0]]), "not an instance"),
    ],
)
def test_bad_parameters(make, message):
    with pytest.raises(ConstraintError, match=message):
        make()


class Misspelt(PairConstraint):
    dim: Dim

    def holds(self, p, q):
        return p[self.dimm] > 0


class CallsPython(PairConstraint):
    dim: Dim

    def holds(self, p, q):
        return blobs(p) > 0


class WrongArguments(PairConstraint):
    dim: Dim

    def holds(self, p):
        return True


class OutOfRange(PairConstraint):
    dim: Dim

    def holds(self, p, q):
        return p[1] > 0


class ChangesThePoint(PairConstraint):
    dim: Dim

    def holds(self, p, q):
        p[self.dim] -= q[self.dim]
        return p[self.dim] < 1


class ForgetsToReturn(PairConstraint):
    dim: Dim

    def holds(self, p, q):
        if p[self.dim] > 1:
            return True


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (ChangesThePoint, "read-only"),
        (ForgetsToReturn, "True or False on every path"),
        (Misspelt, "Misspelt.holds cannot be compiled: self has no field 'dimm'"),
        (CallsPython, r"(?s)blobs.*line \d+: return blobs\(p\).*numba\.njit"),
        (WrongArguments, r"must take \(self, p, q\)"),
        (OutOfRange, "raised an exception"),
    ],
)
def test_broken_constraints_say_what_is_wrong(kind, message):
    with pytest.raises(ConstraintError, match=message):
        CoExDBSCAN(constraints=[kind(1)]).fit(np.zeros((5, 2)))


def test_a_constraint_from_a_notebook_runs_on_workers_and_may_be_redefined(tmp_path, client):
    rng = np.random.default_rng(0)
    source = write_archive(tmp_path / "in", sky(rng, 800), features(rng, 800))
    for factor in (1, 3):

        @numba.njit
        def gap(a, b):
            return factor * abs(a - b)  # noqa: B023

        class Near(PairConstraint):  # a local class is pickled by value, as a cell's is
            dim: Dim
            limit: float

            def holds(self, p, q):
                return gap(p[self.dim], q[self.dim]) <= self.limit

        own, builtin = (
            ranked(
                run_job(
                    client, tmp_path / f"{k}{factor}", source, 700, 4, {"size": 90}, constraints=[c]
                )
            )
            for k, c in enumerate([Near("a", 0.75), MaxDifference("a", 0.75 / factor)])
        )
        assert own.label.tolist() == builtin.label.tolist()


def test_a_constraint_beside_the_job_file(tmp_path):
    write_archive(tmp_path / "in", [(0, 0), (0, 0.01), (0, 0.02)], {"a": [1, 1, 5]}, granules=1)
    (tmp_path / "job.yaml").write_text(
        "input: {granules: in, variables: {a: a}}\noutput: out.zarr\n"
        "clustering: {eps: 5 km, min_samples: 2, constraints: [{type: 'mine:Equal', dim: a}]}"
    )
    code = "from coexdbscan import Dim, PairConstraint\n"
    code += "class Equal(PairConstraint):\n  dim: Dim\n  def holds(self, p, q): "
    for body, status, text in [
        ("return p.nonsense", 2, "cannot be compiled"),
        ("return p[self.dim] == q[self.dim]", 0, "1 (33.3%)"),
        ("return p[self.dim] == q[self.dim]  # a comment", 0, "No window needed"),
        ("return p[self.dim] != q[self.dim] + 1", 2, "constraints[0].code"),
    ]:
        (tmp_path / "mine.py").write_text(code + body)
        done = command("run", tmp_path / "job.yaml", "--workers", 1)
        assert (done.returncode, text in done.stderr, "Traceback" in done.stderr) == (
            status,
            True,
            False,
        )


class Rises(PairConstraint):
    dim: Dim

    def holds(self, p, q):
        return p[self.dim] < q[self.dim]


@pytest.mark.parametrize("constraint", [Rises(2), AtLeast(1, [Rises(2), Rises(2)])])
def test_a_pair_comes_in_order_of_rank_and_no_point_meets_itself(constraint):
    rng = np.random.default_rng(0)
    points, values = blobs(rng, 1500, 2), rng.normal(size=1500)
    rises = np.triu(values[:, None] < values)
    near = (distances(points) <= 0.5) & (rises | rises.T | np.eye(1500, dtype=bool))
    labels, core = reference(near, 12)
    model = CoExDBSCAN(0.5, 12, spatial_dims=[0, 1], constraints=[constraint])
    model.fit(np.column_stack([points, values]))
    np.testing.assert_array_equal(model.core_sample_indices_, np.flatnonzero(core))
    np.testing.assert_array_equal(model.labels_, labels)
