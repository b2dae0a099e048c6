"""Growth under expand gates in tiles, and the merge, against the slow reference."""

from itertools import pairwise

import numpy as np
import pytest

from coexdbscan.core.dbscan.neighbourhoods import Neighbourhoods
from coexdbscan.core.dbscan.settings import Settings
from coexdbscan.core.sphere import unit_vectors
from coexdbscan.partitioning import merge
from coexdbscan.partitioning.cells import Rectangle
from coexdbscan.partitioning.halos import OUTSIDE, OWNED, halo_for, zones
from coexdbscan.partitioning.pieces import Contacts, find_pieces
from tests.reference import EXPAND_GATES, features, sky, tiled_reference

# The meridians and parallels that divide the globe.
TILINGS = {
    "halves": ([-180, 0, 180], [-90, 90]),
    "wedges": (range(-180, 181, 60), [-90, 0, 90]),
    "caps": ([-180, -90, 0, 30, 180], [-90, -84, 10, 60, 85, 90]),
    "slivers": ([-180, -177, 0, 2, 176, 180], [-90, 0, 90]),
}


def cluster_tile(box, lon, lat, settings, columns):
    zone = zones(box, halo_for(settings, grows=True), lon, lat)
    if not (zone == OWNED).any():
        return None
    rank = np.flatnonzero(zone != OUTSIDE)
    points = unit_vectors(lon[rank], lat[rank])
    around = Neighbourhoods(points, settings, lambda dim: columns[dim][rank])
    return find_pieces(around, rank, zone[rank], None, grows=True)


def tiled_labels(positions, boxes, settings, columns):
    lon, lat = positions.T.copy()
    found = [cluster_tile(box, lon, lat, settings, columns) for box in boxes]
    tiles, sent = zip(*filter(None, found), strict=True)
    contacts = [np.concatenate(field) for field in zip(*sent, strict=True)]
    inboxes = [Contacts(*(f[np.isin(contacts[0], tile.rank)] for f in contacts)) for tile in tiles]
    edges = list(map(merge.find_links, tiles, inboxes))
    keys, _ = merge.join(edges)
    settled = list(map(merge.settle, tiles, inboxes, [edge.ids for edge in edges], keys))
    _, numbers = merge.number_clusters(lambda: [roster for _, roster in settled])
    labels = np.full(len(lon), -2)
    for tile, (cluster, _), its_numbers in zip(tiles, settled, numbers, strict=True):
        labels[tile.rank] = np.append(its_numbers, -1)[cluster]
    return labels


@pytest.mark.parametrize("gates", ["mse_change", "own_expand", "pair_and_expand"])
@pytest.mark.parametrize(("seed", "tiling"), list(enumerate(TILINGS)))
def test_tiled_growth_gives_the_labels_of_the_reference(seed, tiling, gates):
    rng = np.random.default_rng([seed, len(gates)])
    positions, columns = sky(rng, 400), features(rng, 400)
    eps, least, constraints = rng.uniform(500, 1000), int(rng.integers(3, 6)), EXPAND_GATES[gates]
    lons, lats = (list(pairwise(map(float, lines))) for lines in TILINGS[tiling])
    boxes = [Rectangle(*across, *up) for across in lons for up in lats]

    expected, _ = tiled_reference(positions, boxes, eps, least, constraints, columns)
    settings = Settings(eps, least, "great_circle", constraints)
    np.testing.assert_array_equal(tiled_labels(positions, boxes, settings, columns), expected)

    lon, lat = positions[expected >= 0].T
    labels = expected[expected >= 0]
    west, east = lon < -150, lon > 150
    assert np.intersect1d(labels[west & (abs(lat) < 60)], labels[east]).size, "no antimeridian"
    assert np.intersect1d(labels[(abs(lat) > 80) & (lon < 0)], labels[lon > 0]).size, "no pole"
