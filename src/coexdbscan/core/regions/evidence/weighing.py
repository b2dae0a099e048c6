"""Which borders are more than correlated noise would give.

The model is y = the region's own fit + a random field + white noise. The noise is what the regions
leave, and the regions are what the noise leaves, so the two are found in turn. The first residuals
are those of one fit for each cluster, since those of hundreds of regions look white. Each round
learns the noise from them (`whitening`), and joins regions wherever a border has no evidence
(`graph`). A border that is gone does not return, or a gradient would drift towards a staircase.

From that start, true steps count as noise. So two bolder accounts of the sample are tried as well,
and each is taken if its further borders gain enough together:

- The borders that had nearly enough evidence in the first round stay for the second.
- If the given regions leave nearly white noise, all of them stay, and the noise is white.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.border_table import Borders
from coexdbscan.core.index.knn import NOWHERE
from coexdbscan.core.regions.arrays import sum_rows
from coexdbscan.core.regions.evidence.field import Candidates, Field, graph_of, residuals_of
from coexdbscan.core.regions.evidence.graph import (
    ALL_POINTS,
    FINEST,
    SCALES,
    Graph,
    Scatter,
    join_weak,
    lasting_evidence,
)
from coexdbscan.core.regions.evidence.sample import Sample
from coexdbscan.core.regions.evidence.thinning import thin
from coexdbscan.core.regions.evidence.whitening import Whitener
from coexdbscan.core.regions.noise import LEAST_SCATTER
from coexdbscan.core.regions.pieces import as_steps, weights_of
from coexdbscan.core.unionfind import lowest_of_sets

_NEARLY_ENOUGH = 0.55  # evidence
_FURTHER_ROUNDS = 2
_POINTS_PER_REGION = 16  # of the sample, on average; with fewer, the most alike regions join first
_CLIPPED_AT = 3  # standard deviations
_WHITE_BELOW = 0.06  # the correlation of neighbours, unless chance gives more
_KRIGING_LOSS = 0.025  # the most, in log-likelihood for each value
_SHARE_OF_PRICE = 0.6  # that borders pay together; the whole price is for the luckiest one
_SHARE_PER_CORRELATION = 3  # what white noise pays on top, for the correlation that it ignores


class _Account(NamedTuple):
    """One way to explain the sample."""

    field: Field
    number: NDArray[np.int32]  # what each of the given regions has become
    misfit: float  # minus the log-likelihood
    price: float  # of all its regions and borders

    def beats(self, rival: "_Account", share: float = _SHARE_OF_PRICE, doubt: float = 0) -> bool:
        """Whether its further borders gain this share of their price, and up to `doubt` more."""
        price = self.price - rival.price
        return rival.misfit - self.misfit > share * price + min(doubt, price)


class _Learner(NamedTuple):
    """What each account starts from."""

    candidates: Candidates
    field: Field  # with no filters yet
    region: NDArray[np.int32]  # of each point of the field
    plain: Graph  # of the candidates, with the test on all points alone
    whiteners: list[Whitener]  # for each y

    def _filtered(self, residuals: NDArray, is_white: bool = False) -> Field:
        pairs = zip(self.whiteners, residuals, strict=True)
        filters = [each.filter_for(residual, is_white) for each, residual in pairs]
        scatter = self.field.scatter._replace(is_white=is_white)
        return self.field._replace(filters=filters, scatter=scatter)

    def as_white(self) -> _Account:
        """All the given regions, in white noise."""
        residuals = residuals_of(self.field, self.plain, self.region, ALL_POINTS)
        field = self._filtered(residuals, is_white=True)
        graph = graph_of(self.candidates, field, self.region)
        misfit = _misfit(field, graph, self.region)
        return _Account(field, self.candidates.regions.parent, misfit, graph.price_in_sample())

    def as_correlated(self) -> _Account:
        """The regions whose borders have evidence against a random field."""
        graph, number = join_weak(self.plain, len(self.region) // _POINTS_PER_REGION)
        candidates, region = self.candidates.joined(number), number[self.region]
        cluster = _clusters_of(candidates)
        residuals = residuals_of(self.field, graph.joined(cluster), cluster[region], ALL_POINTS)
        field = self._filtered(residuals)

        lenient, joined = join_weak(graph_of(candidates, field, region), least=_NEARLY_ENOUGH)
        number = joined[number]
        strict, joined = join_weak(lenient)
        hopeful = self._relearnt(field, lenient, number)
        if len(strict.totals.weight) == len(joined):
            return hopeful
        rival = self._account(field, field, strict, joined[number])
        if hopeful.beats(rival):
            return hopeful
        return self._relearnt(field, strict, joined[number])

    def _relearnt(self, field: Field, graph: Graph, number: NDArray[np.int32]) -> _Account:
        """Learn the noise again from what these regions leave, and join under that."""
        learnt = field
        for _ in range(_FURTHER_ROUNDS):
            if not len(graph.pairs):
                break
            region = number[self.region]
            learnt = self._filtered(residuals_of(field, graph, region, ALL_POINTS))
            field = _without_outliers(learnt, residuals_of(field, graph, region, FINEST))
            graph, joined = join_weak(graph_of(self.candidates.joined(number), field, region))
            number = joined[number]
            if len(graph.totals.weight) == len(joined):
                break
        return self._account(field, learnt, graph, number)

    def _account(self, field: Field, learnt: Field, graph: Graph, number: NDArray) -> _Account:
        misfit = _misfit(learnt, graph, number[self.region])
        return _Account(field, number, misfit, graph.price_in_sample())


def _clusters_of(candidates: Candidates) -> NDArray[np.int32]:
    """Each region's cluster, numbered from 0."""
    adjacent = np.column_stack([candidates.edges.first, candidates.edges.second])
    lowest = lowest_of_sets(len(candidates.regions.size), adjacent.astype(np.int64))
    return np.unique(lowest, return_inverse=True)[1].astype(np.int32)


def _without_outliers(field: Field, residuals: NDArray) -> Field:
    """The thinned scales keep theirs, since there a wide front is a row of outliers."""
    unthinned = slice(len(field.links[1]), None)
    pairs = zip(field.filters, residuals, strict=True)
    return field._replace(filters=[each.without_outliers(left, unthinned) for each, left in pairs])


def _misfit(field: Field, graph: Graph, region: NDArray) -> float:
    pairs = zip(field.filters, residuals_of(field, graph, region, FINEST), strict=True)
    return sum(each.loss(residual) for each, residual in pairs)


def _correlated_share(
    residuals: NDArray, links: NDArray, in_block: NDArray
) -> tuple[NDArray[np.float64], float]:
    """The covariance of nearest neighbours' residuals, which are in standard deviations.

    It is at least its own standard error, which is returned too.
    """
    points = np.flatnonzero(in_block & (links[:, 0] != NOWHERE) & in_block[links[:, 0]])
    clipped = np.clip(residuals, -_CLIPPED_AT, _CLIPPED_AT)
    total = (clipped[:, points] * clipped[:, links[points, 0]]).sum(axis=1)
    error = (len(points) + 1) ** -0.5
    return np.maximum(total / (len(points) + 1), error), error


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

    plain = graph_of(candidates, field)
    deviation = (np.sqrt(candidates.variance) / steps.spread[terms.y])[:, None] / np.sqrt(weight)
    residuals = residuals_of(field, plain, region, ALL_POINTS) / deviation
    share, error = _correlated_share(residuals, links[0], drawn.in_block)
    scatter = Scatter(share, sample.copies)
    field, plain = field._replace(scatter=scatter), plain._replace(scatter=scatter)

    whiteners = [Whitener(sites, weight, thinning, LEAST_SCATTER**2) for _ in terms.y]
    learner = _Learner(candidates, field, region, plain, whiteners)
    best = learner.as_correlated()
    if share.max() < max(_WHITE_BELOW, 1.5 * error):
        white = learner.as_white()
        # Some gain proves nothing, as a faint field is predicted badly from a few noisy points.
        doubt = _KRIGING_LOSS * field.y.size
        if white.beats(best, _SHARE_OF_PRICE + _SHARE_PER_CORRELATION * share.max(), doubt):
            best = white
    return best.field, best.number


def weigh_borders(
    candidates: Candidates, field: Field, region: NDArray[np.int32]
) -> tuple[Borders, NDArray[np.int32]]:
    """The borders, without their lengths, and what each region has become.

    `region` is that of each point of the field. Regions join only if the terms ask for evidence.
    """
    terms, number = candidates.terms, candidates.regions.parent
    graph = graph_of(candidates, field, region)
    if terms.needs_evidence:
        graph, number = join_weak(graph)
    tested = graph.test()
    first, second = tested.first, tested.second

    # The step is that of the first y, at the mean x of the smaller side.
    regions, fit, layer = candidates.regions, graph.equations.fit, tested.test * len(terms.y)
    count = len(graph.totals.weight)
    sums = sum_rows(number, regions.weight[:, None] * regions.mean / candidates.steps.spread, count)
    mean_x = sums[:, terms.x] / np.maximum(graph.totals.weight, 1e-300)[:, None]
    smaller = np.where(graph.totals.weight[first] < graph.totals.weight[second], first, second)
    rise = fit[second, layer] - fit[first, layer]
    step = rise[:, 0] + (rise[:, 1:] * mean_x[smaller]).sum(axis=1)
    step *= candidates.steps.spread[terms.y[0]]
    evidence = lasting_evidence(graph, tested)
    return Borders(first, second, step, evidence, np.zeros(len(first))), number
