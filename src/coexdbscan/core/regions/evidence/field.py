"""The sample as a field with its noise, and the graph that tests given regions on it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.index.knn import NOWHERE
from coexdbscan.core.regions.arrays import Edges, pack, sum_by_key
from coexdbscan.core.regions.evidence.equations import Equations, Layer, whitened_layer
from coexdbscan.core.regions.evidence.graph import Graph, Scatter, Totals
from coexdbscan.core.regions.evidence.whitening import Filter
from coexdbscan.core.regions.merging import Regions
from coexdbscan.core.regions.seeds import Steps
from coexdbscan.core.regions.terms import Terms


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

    def joined(self, number: NDArray[np.int32]) -> "Candidates":
        """With region r as part of `number[r]`."""
        edges = self.edges.renamed(number).distinct()
        return self._replace(regions=self.regions.grouped(number), edges=edges)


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


def graph_of(candidates: Candidates, field: Field, region: NDArray | None = None) -> Graph:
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


def residuals_of(field: Field, graph: Graph, region: NDArray, test: int) -> NDArray[np.float64]:
    """Shape (ys, m), about the regions' fits under one of the tests."""
    ys = len(field.y)
    fits = graph.equations.fit[:, test * ys : (test + 1) * ys].take(region, axis=0)
    return field.y - np.einsum("mp,myp->ym", field.design, fits)
