"""Clustering one tile into pieces, and noting whom each piece touches.

A piece is the owned part of a local cluster. Its id is the rank of its first point that expanded,
or failing that of its first core point, so ids are unique across tiles and order the pieces.
Without gates, every core point counts as having expanded.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.dbscan.linking import NOISE
from coexdbscan.core.dbscan.neighbourhoods import Neighbourhoods
from coexdbscan.core.unionfind import links_through, lowest_linked
from coexdbscan.partitioning.halos import MARGIN, OWNED

NO_RANK = np.iinfo(np.int64).max


class Pieces(NamedTuple):
    """A tile's findings. Rows are its owned points in order of rank."""

    rank: NDArray[np.int64]
    core: NDArray[np.bool_]
    expanded: NDArray[np.bool_]
    piece: NDArray[np.int32]  # of each core point, as a position in `ids`, and otherwise NOISE
    ids: NDArray[np.int64]
    on_edge: NDArray[np.bool_]  # for each piece, whether it touches a point of another tile
    touched_row: NDArray[np.int32]  # a point that did not expand ...
    touched_by: NDArray[np.int32]  # ... and a piece with a neighbour of it that did


class Contacts(NamedTuple):
    """Points of other tiles that neighbour a point that expanded here."""

    rank: NDArray[np.int64]  # of the other tile's point
    piece_id: NDArray[np.int64]
    joins: NDArray[np.bool_]  # whether this tile put the two points in one cluster


def lowest_by_group(groups: NDArray, values: NDArray, count: int) -> NDArray[np.int64]:
    """The lowest value in each of `count` groups, or NO_RANK."""
    lowest = np.full(count, NO_RANK)
    np.minimum.at(lowest, groups, values)
    return lowest


def merged_ids(ids: NDArray, known: NDArray, merged: NDArray) -> NDArray[np.int64]:
    """`ids`, with each that is in the sorted `known` replaced by its entry in `merged`."""
    if not len(known):
        return ids
    at = np.minimum(np.searchsorted(known, ids), len(known) - 1)
    return np.where(known[at] == ids, merged[at], ids)


def find_pieces(
    around: Neighbourhoods, rank: NDArray, zone: NDArray, core: NDArray, grows: bool
) -> tuple[Pieces, Contacts]:
    """Cluster a tile and its halo, given in order of rank. Gates apply only if it `grows`.

    `core` is in index order.
    """
    row_of = around.rank
    owned = zone[row_of] == OWNED
    if grows:
        labels, expanded = around.grow(core, zone[row_of] <= MARGIN)
        expanded &= owned
    else:
        expanded = core & owned  # only its owner knows whether a point of the halo is core
        labels = around.link(expanded, borders=False)
    piece, target = around.reach(np.where(expanded, labels, NOISE), ~expanded)
    inner = owned[target]
    joins = labels[target[~inner]] == piece[~inner] if grows else np.ones((~inner).sum(), np.bool_)

    rows = np.flatnonzero(zone == OWNED)
    point_of = np.empty_like(row_of)
    point_of[row_of] = np.arange(len(row_of), dtype=np.int32)
    point_of = point_of[rows]
    own_rank, own_core, own_expanded = rank[rows], core.take(point_of), expanded.take(point_of)
    own_piece = np.where(own_core, labels.take(point_of), NOISE)

    count = labels.max() + 1
    ids = lowest_by_group(own_piece[own_expanded], own_rank[own_expanded], count)
    idle = own_core & ~own_expanded
    ids = np.where(ids == NO_RANK, lowest_by_group(own_piece[idle], own_rank[idle], count), ids)
    on_edge = np.zeros(count, np.bool_)
    on_edge[piece[~inner]] = True
    own_row = np.cumsum(zone == OWNED, dtype=np.int32) - 1
    touched = own_row[row_of[target[inner]]], piece[inner]
    return (
        Pieces(own_rank, own_core, own_expanded, own_piece, ids, on_edge, *touched),
        Contacts(rank[row_of[target[~inner]]], ids[piece[~inner]], joins),
    )


def as_islands(pieces: Pieces, contacts: Contacts) -> tuple[Pieces, Contacts]:
    """Give one id to the pieces that touch a common point, as growth could pass between them."""
    joined = lowest_linked(links_through(pieces.touched_row, pieces.ids[pieces.touched_by]))
    return (
        pieces._replace(ids=merged_ids(pieces.ids, *joined)),
        contacts._replace(piece_id=merged_ids(contacts.piece_id, *joined)),
    )
