"""Splitting regions into their connected components, and finding which of those are adjacent.

A region's borders were settled point by point, and it may have been joined across a gap, so it need
not be connected. A component is a largest set of core points of one region that neighbours lead
through. A point that is not core goes with its nearest core neighbour.

A tile floods its own core points and their core neighbours in the halo. Two tiles' components are
one if they hold the same point, which is known by its rank.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from coexdbscan.core.compile.jit import kernel, room
from coexdbscan.core.constraints.rules import Rules
from coexdbscan.core.dbscan.linking import NOISE
from coexdbscan.core.dbscan.neighbourhoods import Neighbourhoods
from coexdbscan.core.index.bits import Bits, bits_of, first, insert, remove
from coexdbscan.core.index.search import ALL, neighbours, room_for_neighbours
from coexdbscan.core.index.walk import Index
from coexdbscan.core.regions.arrays import Edges, sum_rows
from coexdbscan.core.regions.sites import hashes, value_hashes
from coexdbscan.core.regions.terms import Part, Terms
from coexdbscan.core.unionfind import links_through, lowest_of_sets


class Split(NamedTuple):
    """A tile's components."""

    digest: NDArray[np.int64]  # the sum of the hashes of each one's owned points
    adjacent: Edges
    shared_rank: NDArray[np.int64]  # a point that another tile floods too ...
    shared_by: NDArray[np.int32]  # ... and its component here


class Components(NamedTuple):
    """The window's components, numbered in an order that depends on no tiling."""

    number: list[NDArray[np.int32]]  # of each tile's components
    adjacent: Edges


class _Flood(NamedTuple):
    unreached: Bits
    component: NDArray[np.int32]
    waiting: NDArray[np.int32]  # reached points whose neighbours are yet to be found
    found: NDArray[np.int32]
    contacts: NDArray[np.int32]  # (2, room): a component, and a neighbour of it in another region


@kernel
def _flood(
    index: Index, pairs: Rules, region: NDArray, flood: _Flood, count: int
) -> tuple[int, int]:
    """Number components from `count` on, while there is room for any one's contacts.

    Return the new count, and the number of contacts.
    """
    points, contacts = len(region), 0
    seed = first(flood.unreached, 0, points)
    while seed < points and contacts + points <= flood.contacts.shape[1]:
        own, earlier_contacts, waiting = region[seed], contacts, 1
        remove(flood.unreached, seed)
        flood.waiting[0] = seed
        while waiting:
            waiting -= 1
            point = np.int64(flood.waiting[uint64(waiting)])
            flood.component[uint64(point)] = count
            found = neighbours(index, pairs, point, flood.unreached, flood.found, ALL)
            for other in flood.found[:found]:
                remove(flood.unreached, other)
                if region[uint64(other)] == own:
                    flood.waiting[uint64(waiting)] = other
                    waiting += 1
                else:
                    flood.contacts[0, contacts], flood.contacts[1, contacts] = count, other
                    contacts += 1
        for other in flood.contacts[1, earlier_contacts:contacts]:
            insert(flood.unreached, other)
        count += 1
        seed = first(flood.unreached, seed, points)
    return count, contacts


def _reached(around: Neighbourhoods, sources: NDArray, targets: NDArray) -> NDArray[np.int32]:
    """The targets that are a neighbour of any source. Both are given as flags."""
    if not (sources.any() and targets.any()):
        return np.empty(0, np.int32)
    return around.reach(sources.astype(np.int32) - 1, targets)[1]


def split(part: Part, region: NDArray[np.int32], terms: Terms) -> Split:
    """Turn the regions in the marks of `part.state` into this tile's components."""
    around = part.neighbourhoods()
    count, owned_core = len(region), part.owned & part.core
    outer_rim = _reached(around, part.owned, part.core & ~part.owned)
    inner_rim = _reached(around, ~part.owned, owned_core)
    is_flooded = owned_core.copy()
    is_flooded[outer_rim] = True

    component = np.full(count + 1, NOISE, np.int32)  # the last is for a point with no leader
    rooms = room(count, np.int32), room_for_neighbours(around.index), room((2, 2 * count), np.int32)
    flood = _Flood(bits_of(is_flooded), component, *rooms)
    components, contacts = 0, []
    while flood.unreached.top.any():
        components, found = _flood(around.index, around.pairs, region, flood, components)
        contacts.append(flood.contacts[:, :found].copy())
    around.check_pairs()

    led = np.where(part.owned, component[part.leader], NOISE)
    part.state = 2 * led + part.state % 2
    hashed = hashes(part.points, count, terms.lattice, around.threads) ^ value_hashes(part.values)
    adjacent = (Edges.counted(source, component[target]) for source, target in contacts)
    rim = np.concatenate([outer_rim, inner_rim])
    return Split(
        sum_rows(led + 1, hashed, components + 1)[1:],
        Edges.joined(Edges.unlinked(rim[:0], rim[:0]), *adjacent).distinct(),
        part.rank[rim].astype(np.int64),
        component[rim],
    )


def connect(splits: Sequence[Split]) -> Components:
    """Join the tiles' components."""
    firsts = np.cumsum([0, *(len(each.digest) for each in splits)])
    shared = [each.shared_by + start for each, start in zip(splits, firsts, strict=False)]
    ranks = np.concatenate([each.shared_rank for each in splits])
    lowest = lowest_of_sets(firsts[-1], links_through(ranks, np.concatenate(shared)))
    roots, whole = np.unique(lowest, return_inverse=True)

    digest = sum_rows(whole, np.concatenate([each.digest for each in splits]), len(roots))
    by_digest = np.argsort(np.argsort(digest, kind="stable")).astype(np.int32)
    number = np.split(by_digest[whole], firsts[1:-1])
    parts = (each.adjacent.renamed(names) for each, names in zip(splits, number, strict=True))
    adjacent = Edges.joined(*parts).distinct()
    return Components(number, Edges.unlinked(adjacent.first, adjacent.second))
