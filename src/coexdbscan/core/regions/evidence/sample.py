"""The sample of points on which borders are tested: all points of a small window.

Tiles draw it by a hash of position, and the central task puts it in an order of its own. So it
depends on neither the tiling nor the order of rows.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.ordering import run_starts
from coexdbscan.core.regions.arrays import pack
from coexdbscan.core.regions.sites import site_keys, sites_of, stable_hashes, value_hashes
from coexdbscan.core.regions.terms import Part, Terms

_ALL_UP_TO = 50_000  # observations
_SHARE_BEYOND = 1 / 32
_MOST = 400_000
_IN_BLOCKS = 10_000  # of the sampled points, so that some lie as close together as the data do
_PATCHES_PER_BLOCK = 8
_MOST_PER_SITE = 16


class Drawn(NamedTuple):
    """Sampled points."""

    rank: NDArray[np.int64]
    piece_key: NDArray[np.int64]  # patch << 32 | mark
    points: NDArray[np.float64]  # (m, d)
    values: NDArray[np.float64]  # (m, width)
    in_block: NDArray[np.bool_]  # whether all points around it were drawn too

    @classmethod
    def joined(cls, parts: Sequence["Drawn"]) -> "Drawn":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: NDArray) -> "Drawn":
        return Drawn(*(array[rows] for array in self))


class Sample(NamedTuple):
    """Distinct points that are not outliers, in a pseudo-random order."""

    drawn: Drawn
    sites: NDArray[np.float64]
    copies: float  # how many times the average row is given


def draw(part: Part, terms: Terms, threads: int) -> Drawn:
    """Draw from the owned points of a part whose `state` holds marks."""
    count = terms.observations
    is_drawn = in_block = np.ones(len(part.state), np.bool_)
    if count > _ALL_UP_TO:
        wanted = min(_ALL_UP_TO - _IN_BLOCKS + (count - _ALL_UP_TO) * _SHARE_BEYOND, _MOST)
        hashed, repeats = stable_hashes(part.points, len(part.state), terms.lattice, threads)
        # Rows at one position are drawn one by one, and exact copies together.
        hashed[repeats.rows] ^= value_hashes(part.values[:, repeats.rows])
        in_block = part.patch // _PATCHES_PER_BLOCK % (count // _IN_BLOCKS) == 0
        in_block[repeats.rows[repeats.times > _MOST_PER_SITE]] = False
        is_drawn = in_block | (hashed <= 2.0**63 * wanted / count)
    rows = np.flatnonzero(is_drawn & part.owned & (part.patch >= 0))
    return Drawn(
        part.rank[rows].astype(np.int64),
        pack(part.patch[rows], part.state[rows]),
        part.points.take(rows, axis=1).T,
        part.values.take(rows, axis=1).T,
        in_block[rows],
    )


def gather(drawn: Drawn, cluster_of_patch: NDArray, terms: Terms) -> Sample:
    """Put the tiles' points in order, and leave out outliers and exact copies."""
    drawn = drawn.take(np.flatnonzero(drawn.piece_key % 2 == 0))
    cluster = cluster_of_patch[drawn.piece_key >> 32]
    hashed, repeats = stable_hashes(drawn.points.T, len(cluster), terms.lattice, 1)
    site = site_keys(hashed, cluster)
    order, copies = np.argsort(site), 1.0
    if len(repeats.rows):
        row = site ^ value_hashes(drawn.values.T)
        order = np.lexsort((drawn.piece_key, row, site))
        firsts = run_starts(row[order])
        times = np.diff(firsts, append=len(order))
        order, copies = order[firsts], float(times @ times / times.sum())
        starts = run_starts(site[order])
        place_at_site = np.arange(len(order)) - np.repeat(
            starts, np.diff(starts, append=len(order))
        )
        order = order[place_at_site < _MOST_PER_SITE]
    drawn = drawn.take(order)
    return Sample(drawn, sites_of(drawn.points.T, cluster[order], terms.lattice), copies)
