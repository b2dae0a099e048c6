"""The links that cross each border, and its length.

A border's length is estimated from the links that cross it (Crofton's formula), so it needs no
outline. It is meant for points that cover a surface.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.index.knn import NOWHERE
from coexdbscan.core.regions.arrays import Edges
from coexdbscan.core.regions.borders import LINKS, find_band
from coexdbscan.core.regions.seeds import Seeds
from coexdbscan.core.regions.sites import sites_of
from coexdbscan.core.regions.terms import Part, Terms

# Both were measured on grids and on random points.
_LINK_LENGTH_PER_BORDER = 7.45  # with all `LINKS` links from each site
_FEWER_LINKS_POWER = 1.5  # how fast that falls where eps leaves a site fewer


class Crossings(NamedTuple):
    """Between the regions of the points' marks."""

    links: Edges
    lengths: Edges  # whose `links` are lengths, in steps of the lattice


def measure_borders(
    part: Part, in_band: NDArray, seeds: Seeds, terms: Terms, threads: int
) -> Crossings:
    """Count the links from the sites that this part owns. `in_band` is as for `settle_borders`."""
    rows = np.flatnonzero(in_band[part.patch])
    if not len(rows):
        none = Edges.unlinked(rows, rows)
        return Crossings(none, none)
    band = find_band(part, rows, seeds, terms, threads)
    point, links = band.rows[band.start], band.links[:, 1:]
    region, is_link = part.state[point] // 2, links != NOWHERE
    site, k = np.nonzero((region[links] != region[:, None]) & is_link & part.owned[point, None])
    other = links[site, k]

    sites = sites_of(part.points.take(point, axis=1), region, terms.lattice)
    apart = (sites[site] - sites[other])[:, : terms.spatial_dims]
    share = (LINKS / is_link[site].sum(axis=1)) ** _FEWER_LINKS_POWER / _LINK_LENGTH_PER_BORDER
    lengths = np.rint(np.linalg.norm(apart, axis=1) * share).astype(np.int64)
    ends = region[site], region[other]
    return Crossings(Edges.counted(*ends), Edges(*ends, lengths).distinct())
