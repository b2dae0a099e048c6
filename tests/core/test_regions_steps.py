"""Each step of a division gives what the slow reference does."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from coexdbscan import CoExDBSCAN, SameFit
from coexdbscan.core.dbscan.neighbourhoods import Neighbourhoods
from coexdbscan.core.index.kdtree import build_tree
from coexdbscan.core.index.knn import k_nearest
from coexdbscan.core.regions.arrays import Edges
from coexdbscan.core.regions.dividing import part_of, terms_of
from coexdbscan.core.regions.merging import Judge, Regions, Rule, merge
from coexdbscan.core.regions.pieces import Pieces, combine, edges_between
from coexdbscan.core.regions.program import Division, Stage
from coexdbscan.core.regions.sites import hashes, site_keys
from tests import regions_reference as slow
from tests import regions_scenes as scenes
from tests.reference import blobs, distances


@pytest.mark.parametrize("dims", [1, 2, 4])
@pytest.mark.parametrize(("count", "k", "within"), [(400, 9, 2), (400, 2, 1e30), (3, 9, 5)])
def test_the_nearest_points_are_those_of_a_full_search(dims, count, k, within):
    rng = np.random.default_rng(dims)
    for points in (
        np.rint(10 * blobs(rng, 400, dims)[:count]),
        rng.integers(0, 9, (count, dims)) * 1.0,
    ):
        queries = np.vstack([points, rng.integers(-20, 30, (100, dims))])
        tree = build_tree(points.copy(), 16)
        rows = k_nearest(tree, queries, k, float(within), threads=2).row
        np.testing.assert_array_equal(rows, slow.k_nearest(points, queries, k, within))


def counted(edges, names=None):
    total = Counter()
    for *pair, links in zip(*edges, strict=True):
        total[tuple(sorted(pair if names is None else (names[k] for k in pair)))] += links
    return total


def assert_exact_pieces(pieces, steps, core, patch, mark, per_unit):
    keys = sorted({(p, m) for p, m in zip(patch, mark, strict=True) if p >= 0})
    assert list(zip(pieces.patch, pieces.mark, strict=True)) == keys
    members = [(patch == p) & (mark == m) for p, m in keys]
    assert list(pieces.size) == [rows.sum() for rows in members]
    assert list(pieces.cores) == [core[rows].sum() for rows in members]
    mean, comoment = zip(*(slow.moments(steps[rows]) for rows in members), strict=True)
    np.testing.assert_allclose(pieces.mean, np.array(mean) / per_unit, atol=1e-12)
    comoment = np.array(comoment) / np.outer(per_unit, per_unit)
    np.testing.assert_allclose(pieces.comoment, comoment, atol=1e-9)


@pytest.mark.parametrize(
    ("make", "eps", "metric", "constraint"),
    [
        (scenes.in_blobs, 1.0, "euclidean", SameFit(x="a", y="b")),
        (scenes.on_lattice, 1.5, "euclidean", SameFit(x=["a", "c"], y="b")),
        (scenes.in_layers, 1.0, "euclidean", SameFit(y="c")),
        (scenes.on_sphere, 700, "great_circle", SameFit(x="a", y=["b", "c"], n_clusters=20)),
    ],
)
def test_every_step_that_sees_points_is_the_references(make, eps, metric, constraint):
    table = make(np.random.default_rng(0), 800)
    model = CoExDBSCAN(eps, 5, metric=metric, spatial_dims=[0, 1], constraints=[constraint])
    problem = model.prepare(table)
    around = Neighbourhoods(problem.points, problem.settings, problem.columns, 1)
    core = around.find_core(None)
    part = part_of(around, core, np.ones_like(core))
    part.state = around.link(core, borders=False)
    terms = terms_of(problem.settings, len(table), problem.points.shape[1])
    terms = replace(terms, cores=core.sum())

    division = Division(terms)
    division = division.advance([division.work_on(part)])
    seeds, cluster, eps = division.seeds, part.state.copy(), terms.lattice.eps
    places = slow.snapped(problem.points[around.rank], terms.lattice)
    steps = slow.in_steps(table[constraint.dims()].to_numpy()[around.rank], seeds.steps)
    assert set(map(tuple, seeds.tree.points[:, :-1])) <= set(map(tuple, places[core]))

    summed = division.work_on(part)
    patch, distance, touching = slow.cut(places, cluster, seeds, eps)
    mark, inside = slow.first_outliers(steps, patch, distance, eps) * 1, patch >= 0
    np.testing.assert_array_equal(part.patch, patch)
    assert counted(summed.report.edges) == touching

    cluster = np.where(inside, seeds.cluster[patch], -1)
    keys = site_keys(hashes(part.points, len(table), terms.lattice, 1), cluster)
    moved = 0
    while True:
        np.testing.assert_array_equal(part.state[inside], mark[inside])
        pieces = combine([summed.report], seeds)
        assert_exact_pieces(pieces, steps, core, patch, mark, seeds.steps.per_unit)
        division = division.advance([summed])
        names = list(zip(pieces.patch, pieces.mark, strict=True))
        region_of = dict(zip(names, division.assignment.region, strict=True))
        piece = list(zip(patch, mark, strict=True))
        region = np.array([region_of.get(each, -1) for each in piece])
        if division.stage is Stage.SPLIT:
            break

        summed = division.work_on(part)
        report = summed.report
        mark, links = slow.settle(places, keys, cluster, steps, patch, region, division, eps)
        moved += (mark // 2 != region)[inside].sum()
        pieces, piece = combine([report], seeds), list(zip(patch, mark, strict=True))
        names = list(zip(pieces.patch, pieces.mark, strict=True))
        ends = (tuple(sorted((piece[p], piece[q]))) for p, q in links if piece[p] != piece[q])
        assert counted(edges_between([report], pieces), names) == Counter(ends)

    assert moved > 10

    division = division.advance([division.work_on(part)])
    component = division.renumbered(part.state, 0) // 2
    near = distances(table[["lon", "lat"]].to_numpy()[around.rank], metric) <= model.eps
    expected, adjacent = slow.components(near, core, part.leader, region)
    np.testing.assert_array_equal(slow.canonical(component), slow.canonical(expected))
    pairs = counted(division.components.adjacent)
    assert set(pairs) == {tuple(sorted(component[list(ends)])) for ends in adjacent}


@pytest.mark.parametrize(("x", "y"), [([], [0]), ([0], [1]), ([0, 1], [2]), ([0], [1, 2])])
def test_two_regions_join_just_above_their_gain_in_squared_residuals(x, y):
    rng = np.random.default_rng(len(x))
    values = rng.normal(size=(50, len(x + y))) + np.arange(50)[:, None] // 20
    halves, variance = (values[:20], values[20:]), rng.uniform(0.5, 2, len(y))

    def loss(rows):
        return [slow.squared_residuals(rows[:, x], rows[:, k]) for k in y] / (2 * variance)

    cost = (loss(values) - loss(halves[0]) - loss(halves[1])).sum()
    sizes, both = np.array([20, 30]), np.arange(2, dtype=np.int32)
    means = np.array([rows.mean(axis=0) for rows in halves])
    centred = [rows - rows.mean(axis=0) for rows in halves]
    comoments = np.array([rows.T @ rows for rows in centred])
    pieces = Pieces(both, both, sizes, sizes, sizes * 1.0, means, comoments)
    settings = CoExDBSCAN(constraints=[SameFit(x=x, y=y)]).prepare(values).settings
    judge = Judge.of(terms_of(settings, 50, 2), np.zeros(values.shape[1]), variance)

    for share, left in [(1 - 1e-9, 2), (1 + 1e-9, 1)]:
        regions, rule = Regions.of(pieces, np.ones(2)), Rule(cost * share, 0, 1, 0, False)
        merge(regions, Edges.unlinked(both[:1], both[1:]), 0.0, judge, rule, 1)
        assert len(regions.roots()) == left
