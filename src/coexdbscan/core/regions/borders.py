"""Settling the borders point by point, so that no patch's outline shows.

Only the band of patches along borders takes part. Each of its sites links to the 8 nearest within
eps, and holds its two likeliest regions. A sweep weighs, for all sites at once, how well a region's
fit suits a site against how sure its links are of that region (a mean-field update).
"""

import math
from typing import NamedTuple

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from coexdbscan.core.compile.jit import in_chunks, kernel, room, step
from coexdbscan.core.index.kdtree import build_tree
from coexdbscan.core.index.knn import NOWHERE, k_nearest
from coexdbscan.core.ordering import run_starts
from coexdbscan.core.regions.arrays import Edges
from coexdbscan.core.regions.pieces import Report, in_steps, sum_up, weight_of
from coexdbscan.core.regions.seeds import LEAF_SIZE, Seeds, Steps
from coexdbscan.core.regions.sites import hashes, site_keys, sites_of
from coexdbscan.core.regions.terms import SWEEPS, Part, Terms

LINKS = 8
_PER_LINK = 0.5
_TAILS = 8.0  # the degrees of freedom of Student's t, which bounds an outlier's say
_FIRST_BELIEF = 0.9
_LEAST_BELIEF = 0.004
_OUTLYING = 4.0  # standard deviations
_GRID = 2.0**20  # costs are rounded to its steps, so that their sum depends on no order


class Fits(NamedTuple):
    """Each region's, on values in `Steps`."""

    slopes: NDArray[np.float64]  # (regions, y, x)
    intercept: NDArray[np.float64]  # (regions, y)
    looseness: NDArray[np.float64]  # (regions, y), its variance over the local one; at least 1
    precision: NDArray[np.float64]  # (patches, y), 1 / the local variance
    steps: Steps
    x: NDArray[np.int64]  # positions among the values
    y: NDArray[np.int64]


class Band(NamedTuple):
    """Sites, whose points are `rows[start:stop]`."""

    start: NDArray[np.int64]
    stop: NDArray[np.int64]
    rows: NDArray[np.int64]
    links: NDArray[np.int32]  # (sites, LINKS + 1): itself, and then other sites or NOWHERE


_BELIEF = np.dtype(
    [
        ("best", "i4"),
        ("second", "i4"),  # the same as the best, if no other was on offer
        ("sure", "f8"),  # of the best; the second has the rest
        ("best_cost", "f8"),  # NaN until it is needed
        ("second_cost", "f8"),
    ]
)


@step
def _misfit(fits: Fits, values: NDArray, patch: int, row: int, region: int, k: int) -> float:
    """The squared residual of one y, over the local variance."""
    left = in_steps(fits.steps, values, row, uint64(fits.y[k])) - fits.intercept[region, k]
    for i in range(len(fits.x)):
        left -= fits.slopes[region, k, i] * in_steps(fits.steps, values, row, uint64(fits.x[i]))
    return left * left * fits.precision[patch, k] * weight_of(fits.steps, values, row)


@step
def _site_cost(
    fits: Fits, values: NDArray, patch: NDArray, band: Band, site: int, region: int
) -> float:
    total = 0.0
    for row in band.rows[band.start[site] : band.stop[site]]:
        for k in range(fits.intercept.shape[1]):
            misfit = _misfit(fits, values, uint64(patch[row]), uint64(row), uint64(region), k)
            total += np.rint(math.log(1 + misfit / _TAILS) * _GRID)
    return total * ((_TAILS + 1) / 2 / _GRID)


@step
def _vote(regions: NDArray, votes: NDArray, count: int, region: int, vote: float) -> int:
    for k in range(count):
        if regions[k] == region:
            votes[k] += vote
            return count
    regions[count], votes[count] = region, vote
    return count + 1


@step
def _has_doubt(belief: np.record) -> bool:
    return (belief.second != belief.best) & (belief.sure < 1 - _LEAST_BELIEF)


@step
def _is_unopposed(band: Band, beliefs: NDArray, site: int) -> bool:
    opposed = False
    for k in range(1, LINKS + 1):
        link = band.links[site, k]
        other = beliefs[uint64(max(link, 0))]
        opposed |= (link != NOWHERE) & ((other.best != beliefs[site].best) | _has_doubt(other))
    return not opposed


@kernel
def _sweep(
    fits: Fits,
    values: NDArray,
    patch: NDArray,
    band: Band,
    old: NDArray,
    new: NDArray,
    regions: NDArray,
    votes: NDArray,
    start: int,
    stop: int,
) -> None:
    for site in range(uint64(start), uint64(stop)):
        was, now = old[site], new[site]
        now.best = now.second = was.best
        now.best_cost = now.second_cost = was.best_cost
        now.sure = 1.0
        if _is_unopposed(band, old, site):
            continue

        count = _vote(regions, votes, 0, was.best, 0.0)
        for link in band.links[site, 1:]:
            if link == NOWHERE:
                break
            other = old[uint64(link)]
            count = _vote(regions, votes, count, other.best, other.sure)
            if _has_doubt(other):
                count = _vote(regions, votes, count, other.second, 1 - other.sure)

        least = next_least = np.inf
        for k in range(count):
            region = regions[k]
            own = was.best_cost if k == 0 else was.second_cost if region == was.second else np.nan
            if np.isnan(own):
                own = _site_cost(fits, values, patch, band, site, region)
            cost = own - _PER_LINK * votes[k]
            if cost < least:
                now.second, now.second_cost, next_least = now.best, now.best_cost, least
                now.best, now.best_cost, least = region, own, cost
            elif cost < next_least:
                now.second, now.second_cost, next_least = region, own, cost
        now.sure = 1 / (1 + math.exp(least - next_least))


@kernel
def _mark(
    fits: Fits, values: NDArray, patch: NDArray, state: NDArray, start: int, stop: int
) -> None:
    """Turn regions into marks."""
    for row in range(uint64(start), uint64(stop)):
        if patch[row] != NOWHERE:
            region, outlying = uint64(state[row]), False
            for k in range(fits.intercept.shape[1]):
                misfit = _misfit(fits, values, uint64(patch[row]), row, region, k)
                outlying |= misfit > _OUTLYING**2 * fits.looseness[region, k]
            state[row] = 2 * state[row] + outlying


@kernel
def _rename(links: NDArray, names: NDArray, start: int, stop: int) -> None:
    for site in range(uint64(start), uint64(stop)):
        for k in range(LINKS + 1):
            links[site, k] = names[links[site, k]]


def find_band(part: Part, rows: NDArray, seeds: Seeds, terms: Terms, threads: int) -> Band:
    """Points at one site stay together, and start in the lowest of their regions."""
    cluster, points = seeds.cluster[part.patch[rows]], part.points.take(rows, axis=1)
    keys = site_keys(hashes(points, len(rows), terms.lattice, threads), cluster)
    order = np.argsort(keys)
    start = run_starts(keys[order])
    if len(start) < len(rows):
        order = np.lexsort((part.rank[rows], part.state[rows], keys))
    first = order[start]

    tree = build_tree(sites_of(points, cluster, terms.lattice)[first], LEAF_SIZE)
    links = k_nearest(tree, tree.points, LINKS + 1, terms.lattice.eps, threads, distances=False).row
    slot = np.full(len(start) + 1, NOWHERE, np.int32)
    slot[tree.rows] = np.arange(len(start))
    in_chunks(lambda *ends: _rename(links, slot, *ends), len(links), threads)
    stop = np.append(start[1:], len(rows))
    return Band(start[tree.rows], stop[tree.rows], rows[order], links)


def _settle_band(part: Part, band: Band, fits: Fits, threads: int) -> NDArray[np.int32]:
    """The region of each site."""
    old, new = np.empty((2, len(band.start)), _BELIEF)
    old["best"] = old["second"] = part.state[band.rows[band.start]]
    old["sure"], old["best_cost"], old["second_cost"] = _FIRST_BELIEF, np.nan, np.nan

    def sweep(start: int, stop: int) -> None:
        regions, votes = np.empty(2 * LINKS + 1, np.int32), np.empty(2 * LINKS + 1)
        _sweep(fits, part.values, part.patch, band, old, new, regions, votes, start, stop)

    for _ in range(SWEEPS):
        in_chunks(sweep, len(old), threads)
        old, new = new, old
    return old["best"].copy()


@kernel
def _spread(band: Band, region: NDArray, state: NDArray) -> None:
    for site in range(len(region)):
        for row in band.rows[band.start[site] : band.stop[site]]:
            state[row] = region[site]


def settle_borders(
    part: Part, in_band: NDArray, fits: Fits, seeds: Seeds, terms: Terms, threads: int
) -> Report:
    """Turn `part.state` from regions into marks, and count the links between the band's pieces.

    `in_band` has a flag for each patch, and a last False for noise.
    """
    rows = np.flatnonzero(in_band[part.patch])
    band = find_band(part, rows, seeds, terms, threads) if len(rows) else None
    if band:
        _spread(band, _settle_band(part, band, fits, threads), part.state)
    in_chunks(
        lambda *ends: _mark(fits, part.values, part.patch, part.state, *ends),
        len(part.state),
        threads,
    )

    report, piece = sum_up(part, seeds)
    if not band:
        return report
    return report._replace(edges=_crossings(part, band, piece, threads))


def _crossings(part: Part, band: Band, piece: NDArray, threads: int) -> Edges:
    """The links between pieces, from the sites that this part owns."""
    own = np.empty(len(band.start), np.int32)
    in_chunks(lambda *ends: _find_pieces(band, part.state, piece, own, *ends), len(own), threads)

    def count(start: int, stop: int) -> Edges:
        pairs = room((2, LINKS * (stop - start)), np.int32)
        found = _list_crossings(band, part.owned, own, pairs, start, stop)
        return Edges.counted(*pairs[:, :found])

    return Edges.joined(*in_chunks(count, len(own), threads))


@kernel
def _find_pieces(
    band: Band, mark: NDArray, piece: NDArray, own: NDArray, start: int, stop: int
) -> None:
    for site in range(uint64(start), uint64(stop)):
        # Its points differ at most in being outliers. It counts as none unless all are.
        chosen = band.rows[band.start[site]]
        for row in band.rows[band.start[site] : band.stop[site]]:
            chosen = row if mark[row] < mark[chosen] else chosen
        own[site] = piece[chosen]


@kernel
def _list_crossings(
    band: Band, owned: NDArray, own: NDArray, pairs: NDArray, start: int, stop: int
) -> int:
    count = uint64(0)
    for site in range(uint64(start), uint64(stop)):
        if owned[band.rows[band.start[site]]]:
            for k in range(1, LINKS + 1):
                link = band.links[site, k]
                other = own[uint64(max(link, 0))]
                pairs[0, count], pairs[1, count] = own[site], other
                count += uint64((link != NOWHERE) & (other != own[site]))
    return int(count)
