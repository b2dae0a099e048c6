"""Which borders are more than correlated noise would give.

The model is y = the region's own fit + a random field + white noise. The noise is what the regions
leave, and the regions are what the noise leaves, so the two are found in turn. The first residuals
are those of one fit for each cluster, since those of hundreds of regions look white. Each round
learns the noise from them (`whitening`), and joins the given regions anew wherever a border has no
evidence (`graph`).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.border_table import Borders
from coexdbscan.core.index.knn import NOWHERE
from coexdbscan.core.regions.arrays import Edges, pack, sum_by_key, sum_rows
from coexdbscan.core.regions.evidence.equations import Equations, Layer, whitened_layer
from coexdbscan.core.regions.evidence.graph import SCALES, Graph, Scatter, Totals, join_weak
from coexdbscan.core.regions.evidence.sample import Sample
from coexdbscan.core.regions.evidence.thinning import thin
from coexdbscan.core.regions.evidence.whitening import Filter, Whitener
from coexdbscan.core.regions.merging import Regions
from coexdbscan.core.regions.noise import LEAST_SCATTER
from coexdbscan.core.regions.pieces import as_steps, weights_of
from coexdbscan.core.regions.seeds import Steps
from coexdbscan.core.regions.terms import Terms
from coexdbscan.core.unionfind import lowest_of_sets

_ROUNDS = 3
_POINTS_PER_REGION = 16  # of the sample, on average; with fewer, the most alike regions join first
_CLIPPED_AT = 3  # standard deviations


class Field(NamedTuple):
    """The sample, with what is known of its noise. Values are in units of their spread."""

    rank: NDArray[np.int64]
    design: NDArray[np.float64]  # (m, p): 1, and then x
    y: NDArray[np.float64]  # (ys, m)
    links: list[NDArray[np.int32]]  # at each scale, whose points are the first so many
    filters: list[Filter]  # for each y
    scatter: Scatter


class Candidates(NamedTuple):
    """Regions, numbered from 0, whose borders are to be tested."""

    regions: Regions
    edges: Edges  # the adjacent ones, each pair once, with hundredths of the links between them
    variance: NDArray[np.float64]  # of the noise in each y, in which `regions` are weighted
    steps: Steps
    terms: Terms


def _layers_of_all_points(candidates: Candidates) -> tuple[list[Layer], NDArray[np.float64]]:
    """A layer for each y, as if the noise were white, and `Totals.squares`."""
    regions, _, variance, steps, terms = candidates
    mean = np.column_stack([np.ones(len(regions.mean)), regions.mean / steps.spread])
    products = regions.weight[:, None, None] * mean[:, :, None] * mean[:, None, :]
    products[:, 1:, 1:] += regions.comoment / np.outer(steps.spread, steps.spread)

    design, keys = [0, *(k + 1 for k in terms.x)], pack(regions.parent, regions.parent)
    layers, squares = [], []
    for y, precision in zip(terms.y, steps.spread[terms.y] ** 2 / variance, strict=True):
        rows = products[:, design] * precision
        layers.append(Layer(keys, rows[:, :, design], rows[:, :, y + 1]))
        squares.append(products[:, y + 1, y + 1] * precision)
    return layers, np.column_stack(squares)


def _graph(candidates: Candidates, field: Field, region: NDArray | None = None) -> Graph:
    """`region` is that of each point of the field. Without it, only all points are tested."""
    regions, edges, count = candidates.regions, candidates.edges, len(candidates.regions.size)
    layers, squares = _layers_of_all_points(candidates)
    points: list[NDArray] = [regions.believed]
    crossings = [edges._replace(links=np.ones_like(edges.links)), edges]
    if region is not None:
        white = [each.whiten(y) for each, y in zip(field.filters, field.y, strict=True)]
        for links in field.links:
            for each, y in zip(field.filters, white, strict=True):
                layers.append(whitened_layer(each, field.design, y[: len(links)], region, count))
            own, other = region[: len(links)], region.take(links)
            point, k = np.nonzero((other != own[:, None]) & (links != NOWHERE))
            crossings.append(Edges.counted(own[point], other[point, k]))
            points.append(np.bincount(own, minlength=count))

    first, second, counts = Edges.joined(*crossings)
    table = np.zeros((len(counts), len(crossings)))
    column = np.repeat(np.arange(len(crossings)), [len(each.links) for each in crossings])
    table[np.arange(len(counts)), column] = np.where(column == 1, counts / 100, counts)
    totals = Totals(np.column_stack(points).astype(np.float64), regions.weight, squares)
    pairs = sum_by_key(pack(first, second), table)
    return Graph(Equations.of(layers), totals, *pairs, field.scatter, candidates.terms.price)


def _residuals(field: Field, graph: Graph, region: NDArray) -> NDArray[np.float64]:
    """Shape (ys, m), about the regions' least-squares fits."""
    fits = graph.equations.fit[:, : len(field.y)].take(region, axis=0)
    return field.y - np.einsum("mp,myp->ym", field.design, fits)


def _correlated_share(residuals: NDArray, links: NDArray, in_block: NDArray) -> NDArray[np.float64]:
    """The covariance of nearest neighbours' residuals, which are in standard deviations.

    It is at least its own standard error.
    """
    points = np.flatnonzero(in_block & (links[:, 0] != NOWHERE) & in_block[links[:, 0]])
    clipped = np.clip(residuals, -_CLIPPED_AT, _CLIPPED_AT)
    total = (clipped[:, points] * clipped[:, links[points, 0]]).sum(axis=1)
    return np.maximum(total, np.sqrt(len(points) + 1)) / (len(points) + 1)


def learn_noise(
    candidates: Candidates, sample: Sample, region: NDArray[np.int32], threads: int
) -> tuple[Field, NDArray[np.int32]]:
    """`region` is that of each point of the sample.

    Return the field, and what each region becomes if only the borders with evidence are kept.
    """
    steps, terms = candidates.steps, candidates.terms
    thinning = thin(sample.sites, threads)
    drawn, region = sample.drawn.take(thinning.order), region[thinning.order]
    columns = np.ascontiguousarray(drawn.values.T)
    values = as_steps(steps, columns) / (steps.per_unit * steps.spread)[:, None]
    weight, sites = weights_of(steps, columns), sample.sites[thinning.order]
    design = np.column_stack([np.ones(len(region)), *values[terms.x]])
    links = [thinning.links[level] for level in SCALES]
    unknown = Scatter(np.zeros(len(terms.y)), sample.copies)
    field = Field(drawn.rank, design, values[terms.y], links, [], unknown)

    plain = _graph(candidates, field)
    deviation = (np.sqrt(candidates.variance) / steps.spread[terms.y])[:, None] / np.sqrt(weight)
    share = _correlated_share(
        _residuals(field, plain, region) / deviation, links[0], drawn.in_block
    )
    field = field._replace(scatter=Scatter(share, sample.copies))
    plain, coarser = join_weak(
        plain._replace(scatter=field.scatter), len(region) // _POINTS_PER_REGION
    )
    region = coarser[region]
    candidates = _joined(candidates, coarser)

    whiteners = [Whitener(sites, weight, thinning, LEAST_SCATTER**2) for _ in terms.y]
    adjacent = np.column_stack([candidates.edges.first, candidates.edges.second])
    clusters = lowest_of_sets(len(candidates.regions.size), adjacent.astype(np.int64))
    number = np.unique(clusters, return_inverse=True)[1].astype(np.int32)
    graph = plain.joined(number)
    for _ in range(_ROUNDS):
        residuals = zip(whiteners, _residuals(field, graph, number[region]), strict=True)
        field = field._replace(filters=[each.filter_for(residual) for each, residual in residuals])
        before, (graph, number) = number, join_weak(_graph(candidates, field, region))
        if np.array_equal(before, number):
            break
    return field, number[coarser]


def _joined(candidates: Candidates, number: NDArray[np.int32]) -> Candidates:
    edges = candidates.edges.renamed(number).distinct()
    return candidates._replace(regions=candidates.regions.grouped(number), edges=edges)


def weigh_borders(
    candidates: Candidates, field: Field, region: NDArray[np.int32]
) -> tuple[Borders, NDArray[np.int32]]:
    """The borders, without their lengths, and what each region has become.

    `region` is that of each point of the field. Regions join only if the terms ask for evidence.
    """
    terms, number = candidates.terms, candidates.regions.parent
    graph = _graph(candidates, field, region)
    if terms.needs_evidence:
        graph, number = join_weak(graph)
    first, second, evidence, test, _ = graph.test()

    # The step is that of the first y, at the mean x of the smaller side.
    regions, fit, layer = candidates.regions, graph.equations.fit, test * len(terms.y)
    count = len(graph.totals.weight)
    sums = sum_rows(number, regions.weight[:, None] * regions.mean / candidates.steps.spread, count)
    mean_x = sums[:, terms.x] / np.maximum(graph.totals.weight, 1e-300)[:, None]
    smaller = np.where(graph.totals.weight[first] < graph.totals.weight[second], first, second)
    rise = fit[second, layer] - fit[first, layer]
    step = rise[:, 0] + (rise[:, 1:] * mean_x[smaller]).sum(axis=1)
    step *= candidates.steps.spread[terms.y[0]]
    return Borders(first, second, step, evidence, np.zeros(len(first))), number
