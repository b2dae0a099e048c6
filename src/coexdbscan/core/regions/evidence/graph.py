"""Adjacent regions with the evidence for each border, and joining those that have none.

A border's evidence is its gain in log-likelihood over its price, under the best of several tests:

- **Each scale of the sample**, with whitened residuals. The price grows with the links that cross
  the border there, which pays for having chosen its course.
- **The slopes alone** at each scale, for a lower price, as the course was not chosen to suit them.
- **All points**, from the regions' moments, with the correlated part of the noise taken at its
  worst: as one offset for a whole region. It speaks for regions that the sample hardly sees. In
  white noise it speaks for all, and is the plain cost of `SameFit`.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.regions.arrays import LOW_HALF, Edges, pack, sum_by_key, sum_rows
from coexdbscan.core.regions.evidence.equations import Equations
from coexdbscan.core.regions.rounds import join_in_order

SCALES = (0, 2, 3, 4, 5)  # levels of the thinning: 1, 2.3, 3.6, 5.5 and 8.5 spacings apart
ALL_POINTS, FINEST = 0, 1  # the first two tests
_PER_LINK = np.array([0.2] + [0.15] * len(SCALES))  # a link is counted from both of its ends
_PER_LINK_FOR_SLOPES = 0.035
_ENOUGH_POINTS = 45  # in each region, for a thinned scale to count in full
_CHANCE_SCATTER = 2.5  # standard errors by which a region's variance may exceed the noise's
_WEAKEST_SHARE = 0.25
_LEAST_EVIDENCE = 0.01
_HARDLY_SEEN = 30  # sampled points, beyond which a region is left to the whitened tests
_PLAIN_GAIN_POWER = 0.25


class Scatter(NamedTuple):
    """What the test on all points needs to know of the noise."""

    correlated: NDArray[np.float64]  # for each y, the covariance of neighbours over the variance
    copies: float
    is_white: bool = False  # then no part of the noise is common to a region


class Totals(NamedTuple):
    """Of each region. They add up when regions join."""

    points: NDArray[np.float64]  # (regions, 1 + scales): all, and then at each scale
    weight: NDArray[np.float64]
    squares: NDArray[np.float64]  # (regions, y), of y over the noise's variance


class Tested(NamedTuple):
    """A row for each pair of adjacent regions."""

    first: NDArray[np.int64]
    second: NDArray[np.int64]
    evidence: NDArray[np.float64]
    test: NDArray[np.intp]  # the best: 0 for all points, and then the scales
    plain_gain: NDArray[np.float64]  # as if the noise were white


class Graph(NamedTuple):
    """The layers of the equations are each y of all points, and then each y at each scale."""

    equations: Equations
    totals: Totals
    pairs: NDArray[np.int64]  # lower region << 32 | higher region
    links: NDArray[np.float64]  # (pairs, 2 + scales): above 0 if adjacent, and then as `points`
    scatter: Scatter
    price: float

    def joined(self, number: NDArray) -> "Graph":
        """With region r as part of `number[r]`."""
        count = number.max() + 1
        largest = np.empty(count, np.intp)
        by_size = np.argsort(self.totals.points[:, 0], kind="stable")
        largest[number[by_size]] = by_size
        a, b = number[self.pairs >> 32], number[self.pairs & LOW_HALF]
        keys, apart = pack(np.minimum(a, b), np.maximum(a, b)), a != b
        return Graph(
            self.equations.joined(number, largest),
            Totals(*(sum_rows(number, each, count) for each in self.totals)),
            *sum_by_key(keys[apart], self.links[apart]),
            self.scatter,
            self.price,
        )

    def _offset_variance(self) -> NDArray[np.float64]:
        """For each region and y, the most of the noise that could be common to its points."""
        ys, points = len(self.scatter.correlated), np.maximum(self.totals.points[:, :1], 1)
        if self.scatter.is_white:
            return np.zeros((len(points), ys))
        explained = (self.equations.right[:, :ys] * self.equations.fit[:, :ys]).sum(axis=2)
        excess = (self.totals.squares - explained) / points - 1
        return self.scatter.correlated + np.maximum(
            excess - _CHANCE_SCATTER * (2 / points) ** 0.5, 0
        )

    def price_in_sample(self) -> float:
        """What all regions and their borders cost together."""
        return len(self.totals.weight) * self.price + _PER_LINK[FINEST] * self.links[:, 2].sum()

    def test(self) -> Tested:
        is_adjacent = self.links[:, 0] > 0
        pairs, links = self.pairs[is_adjacent], self.links[is_adjacent, 1:]
        a, b, tests = pairs >> 32, pairs & LOW_HALF, links.shape[1]
        gains = self.equations.gains(a, b).reshape(len(a), tests, len(self.scatter.correlated), 2)
        plain_gain = gains[:, 0, :, 0].sum(axis=1)

        weight, offset = self.totals.weight, self._offset_variance()
        harmonic = weight[a] * weight[b] / np.maximum(weight[a] + weight[b], 1e-300)
        gains[:, 0, :, 0] /= self.scatter.copies * (1 + harmonic[:, None] * (offset[a] + offset[b]))
        gains[:, 0, :, 1] = 0
        whole, slopes = gains.sum(axis=2).transpose(2, 0, 1)
        evidence = np.maximum(
            whole / (self.price + _PER_LINK[:tests] * links),
            slopes / (self.price + _PER_LINK_FOR_SLOPES * links),
        )
        # Among few points, a bump of a smooth field looks like a step.
        fewest = np.minimum(self.totals.points[a, 2:], self.totals.points[b, 2:])
        evidence[:, 2:] *= np.minimum(fewest / _ENOUGH_POINTS, 1) ** 2
        if tests > 1 and not self.scatter.is_white:
            seen = np.minimum(self.totals.points[a, FINEST], self.totals.points[b, FINEST])
            evidence[:, ALL_POINTS] *= (_HARDLY_SEEN / np.maximum(seen, _HARDLY_SEEN)) ** 2
        return Tested(a, b, evidence.max(axis=1), evidence.argmax(axis=1), plain_gain)


def _weakest(tested: Tested, least: float) -> NDArray[np.intp]:
    """The borders to remove in one round, in order. There are none if all exceed `least`.

    The most alike regions join first, so that small ones grow large enough to be judged before any
    meets a true border.
    """
    weak = np.flatnonzero(~(tested.evidence > least))
    unlikeness = tested.plain_gain[weak] ** _PLAIN_GAIN_POWER
    cost = unlikeness * (tested.evidence[weak] + _LEAST_EVIDENCE)
    return weak[np.argsort(cost, kind="stable")[: int(_WEAKEST_SHARE * len(weak)) + 1]]


def _without(graph: Graph, tested: Tested, chosen: NDArray) -> tuple[Graph, NDArray[np.int32]]:
    edges = Edges.unlinked(tested.first[chosen], tested.second[chosen])
    joined = join_in_order(edges, graph.totals.points[:, 0])
    return graph.joined(joined), joined


def join_weak(graph: Graph, fewest: int = 1, least: float = 1) -> tuple[Graph, NDArray[np.int32]]:
    """Join across the borders whose evidence is at most `least`, down to `fewest` regions.

    Return the graph that is left, and what each region became.
    """
    number = np.arange(len(graph.totals.weight), dtype=np.int32)
    while len(graph.totals.weight) > fewest:
        tested = graph.test()
        chosen = _weakest(tested, least)
        if not len(chosen):
            break
        graph, joined = _without(graph, tested, chosen)
        number = joined[number]
    return graph, number


def lasting_evidence(graph: Graph, tested: Tested) -> NDArray[np.float64]:
    """The evidence of each tested border, as it stands once the weak ones are gone.

    Among many regions that only slice a smooth field, a pair can seem far apart because its
    neighbours keep their fits. So the regions are joined as by `join_weak`, and a border gets the
    evidence of the last border of which it was a stretch.
    """
    evidence, rows = tested.evidence.copy(), np.arange(len(tested.evidence))
    a, b = tested.first.astype(np.int32), tested.second.astype(np.int32)
    while len(chosen := _weakest(tested, 1)):
        strongest = tested.evidence[chosen].max()
        graph, joined = _without(graph, tested, chosen)
        a, b = joined[a], joined[b]
        gone = rows[a == b]  # some of them only by way of a third region
        evidence[gone] = np.minimum(evidence[gone], strongest)

        rows, a, b = rows[a != b], a[a != b], b[a != b]
        tested = graph.test()
        keys = pack(np.minimum(a, b), np.maximum(a, b))
        evidence[rows] = tested.evidence[np.searchsorted(pack(tested.first, tested.second), keys)]
    return evidence
