"""Joining pieces across the edges of tiles, in four steps.

Each tile finds its links, one union-find joins them, each tile settles its points, and the
clusters are numbered. Only what touches an edge leaves its tile before the last step. No step
depends on the order of tiles or links.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.dbscan.linking import NOISE
from coexdbscan.core.unionfind import lowest_linked
from coexdbscan.partitioning.pieces import (
    NO_RANK,
    Contacts,
    Pieces,
    links_through,
    lowest_by_group,
    merged_ids,
)


class Edge(NamedTuple):
    """What the union-find needs from one tile."""

    links: NDArray[np.int64]  # (m, 2), ids of pieces that are one cluster
    ids: NDArray[np.int64]  # sorted: the pieces, own or not, whose fate the tile must be told


class Roster(NamedTuple):
    """The clusters that have points in one tile."""

    key: NDArray[np.int64]  # the lowest id among the cluster's pieces
    first_core: NDArray[np.int64]  # the lowest rank of its core points here, or NO_RANK
    shared: NDArray[np.bool_]  # whether it may have points in other tiles
    size: NDArray[np.int64]  # its number of points here


def _rows_touched(pieces: Pieces, contacts: Contacts) -> NDArray[np.intp]:
    rows = np.searchsorted(pieces.rank, contacts.rank)
    assert np.array_equal(pieces.rank[rows], contacts.rank), "a contact reached the wrong tile"
    return rows


def find_links(pieces: Pieces, contacts: Contacts, islands: bool = False) -> Edge:
    """Confirm other tiles' contacts with this tile's points.

    Two pieces link when they hold neighbours that each expanded in its owner's tile, and the tile
    that made the contact put both in one cluster. Islands also link through any shared neighbour.
    """
    rows = _rows_touched(pieces, contacts)
    expanded = pieces.expanded[rows]
    confirmed = expanded & contacts.joins
    links = np.column_stack(
        [contacts.piece_id[confirmed], pieces.ids[pieces.piece[rows[confirmed]]]]
    )
    if islands:
        local = np.isin(pieces.touched_row, rows[~expanded])
        through = np.concatenate([rows[~expanded], pieces.touched_row[local]])
        ids = np.concatenate([contacts.piece_id[~expanded], pieces.ids[pieces.touched_by[local]]])
        links = np.concatenate([links, links_through(through, ids)])
    links = links[np.lexsort(links.T)]
    links = links[np.diff(links, axis=0, prepend=-1).any(axis=1)]
    involved = [links.ravel(), contacts.piece_id[~expanded], pieces.ids[pieces.on_edge]]
    return Edge(links, np.unique(np.concatenate(involved)))


def join(edges: Sequence[Edge]) -> tuple[list[NDArray[np.int64]], int]:
    """For each edge, the key of the cluster of each of its ids. Also how many joins that took."""
    linked, keys = lowest_linked(np.concatenate([edge.links for edge in edges]))
    return [merged_ids(edge.ids, linked, keys) for edge in edges], int((linked != keys).sum())


def settle(
    pieces: Pieces, contacts: Contacts, edge_ids: NDArray, edge_keys: NDArray
) -> tuple[NDArray[np.int32], Roster]:
    """Each owned point's cluster, as a position in the roster or NOISE.

    A point that did not expand takes the first cluster that expanded next to it. If none did, a
    core point keeps its piece.
    """
    rows = _rows_touched(pieces, contacts)
    idle = ~pieces.expanded[rows]
    ids = np.concatenate([pieces.ids, contacts.piece_id[idle]])
    keys, position = np.unique(merged_ids(ids, edge_ids, edge_keys), return_inverse=True)

    cluster = np.append(position[: len(pieces.ids)], NOISE).astype(np.int32)[pieces.piece]
    touched = np.concatenate([pieces.touched_row, rows[idle]])
    toucher = np.concatenate([position[pieces.touched_by], position[len(pieces.ids) :]])
    cluster[touched] = len(keys)
    np.minimum.at(cluster, touched, toucher.astype(np.int32))
    return cluster, roster_of(pieces, cluster, keys, np.isin(keys, edge_keys))


def roster_of(pieces: Pieces, cluster: NDArray, keys: NDArray, shared: NDArray) -> Roster:
    first_core = lowest_by_group(cluster[pieces.core], pieces.rank[pieces.core], len(keys))
    return Roster(keys, first_core, shared, np.bincount(cluster + 1, minlength=len(keys) + 1)[1:])


def number_clusters(
    rosters: Callable[[], Iterable[Roster]], min_size: int = 1
) -> tuple[int, Iterator[NDArray]]:
    """The number of clusters, and each roster's labels, by the rank of the first core point.

    Clusters smaller than `min_size` become noise. The rosters are read twice, so that memory holds
    one rank per cluster and little else.
    """

    def own_firsts(roster: Roster) -> NDArray[np.int64]:
        return np.where(roster.size < min_size, NO_RANK, roster.first_core)

    firsts, shared = [], []
    for roster in rosters():
        first = own_firsts(roster)
        firsts.append(first[~roster.shared & (first != NO_RANK)])
        shared.append(Roster._make(column[roster.shared] for column in roster))
    parts = Roster(*map(np.concatenate, zip(*shared, strict=True)))
    keys, position = np.unique(parts.key, return_inverse=True)
    first_of_key = lowest_by_group(position, parts.first_core, len(keys))
    first_of_key[np.bincount(position, parts.size, len(keys)) < min_size] = NO_RANK
    order = np.concatenate([*firsts, first_of_key[first_of_key != NO_RANK]])
    order.sort()

    def labels(roster: Roster) -> NDArray[np.int32]:
        first = own_firsts(roster)
        first[roster.shared] = first_of_key[np.searchsorted(keys, roster.key[roster.shared])]
        return np.where(first == NO_RANK, NOISE, np.searchsorted(order, first)).astype(np.int32)

    return len(order), map(labels, rosters())
