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
from tests.reference import EXPAND_GATES, SmallSpread, features, sky, tiled_reference

# The meridians and parallels that divide the globe.
TILINGS = {
    "halves": ([-180, 0, 180], [-90, 90]),
    "wedges": (range(-180, 181, 60), [-90, 0, 90]),
    "caps": ([-180, -90, 0, 30, 180], [-90, -84, 10, 60, 85, 90]),
    "slivers": ([-180, -177, 0, 2, 176, 180], [-90, 0, 90]),
}


def boxes_between(meridians, parallels):
    lons, lats = (list(pairwise(map(float, lines))) for lines in (meridians, parallels))
    return [Rectangle(*across, *up) for across in lons for up in lats]


def cluster_tile(box, lon, lat, settings, columns):
    zone = zones(box, halo_for(settings, grows=True), lon, lat)
    if not (zone == OWNED).any():
        return None
    rank = np.flatnonzero(zone != OUTSIDE)
    points = unit_vectors(lon[rank], lat[rank])
    around = Neighbourhoods(points, settings, lambda dim: columns[dim][rank])
    return find_pieces(around, rank, zone[rank], around.find_core(None), grows=True)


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
    boxes = boxes_between(*TILINGS[tiling])

    expected, _ = tiled_reference(positions, boxes, eps, least, constraints, columns)
    settings = Settings(eps, least, "great_circle", constraints)
    np.testing.assert_array_equal(tiled_labels(positions, boxes, settings, columns), expected)

    lon, lat = positions[expected >= 0].T
    labels = expected[expected >= 0]
    west, east = lon < -150, lon > 150
    assert np.intersect1d(labels[west & (abs(lat) < 60)], labels[east]).size, "no antimeridian"
    assert np.intersect1d(labels[(abs(lat) > 80) & (lon < 0)], labels[lon > 0]).size, "no pole"


@pytest.mark.parametrize("size", [20, 30])
def test_tiles_that_disagree_give_the_labels_of_the_reference(size):
    """This seed has the rare neighbours that both expand, though no tile puts them together."""
    rng = np.random.default_rng(1)
    lon, lat = rng.uniform(-180, 180, 1000), np.degrees(np.arcsin(rng.uniform(-1, 1, 1000)))
    positions, columns = np.column_stack([lon, lat]), features(rng, 1000)
    gates = [SmallSpread("a", 0.5)]
    boxes = boxes_between(range(-180, 181, size), range(-90, 91, size))
    expected, _ = tiled_reference(positions, boxes, 900, 2, gates, columns)
    labels = tiled_labels(positions, boxes, Settings(900, 2, "great_circle", gates), columns)
    np.testing.assert_array_equal(labels, expected)


def test_neighbours_that_both_expanded_stay_apart_if_neither_tile_put_them_together():
    """Only seeds expand along this chain. Neither tile sees its far end, so each lets the last
    point but one seed, and take the other tile's middle point. Its own middle point then seeds."""
    lon = np.array([-2.5, 2.5, -1.5, 1.5, -0.5, 0.5])
    positions, boxes = np.column_stack([lon, 0 * lon]), boxes_between(*TILINGS["halves"])
    gates = [SmallSpread("a", 0.1)]
    settings = Settings(120, 2, "great_circle", gates)
    expected, _ = tiled_reference(positions, boxes, 120, 2, gates, {"a": lon})
    labels = tiled_labels(positions, boxes, settings, {"a": lon})
    assert labels.tolist() == expected.tolist() == [0, 1, 0, 1, 2, 3]
