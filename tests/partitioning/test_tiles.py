import numpy as np
import pytest

from coexdbscan.core.sphere import KM_PER_DEGREE, wrap_longitude
from coexdbscan.partitioning.cells import Rectangle, cell_keys, cover
from coexdbscan.partitioning.halos import HALO, MARGIN, OUTSIDE, OWNED, Halo, owners, zones
from coexdbscan.partitioning.tiles import plan_tiles
from tests.reference import great_circle, sky


def positions(rng, count):
    lon, lat = sky(rng, count).T
    corners = np.array(np.meshgrid([-180, -90, 0, 30], [-90, 0, 60, 90])).reshape(2, -1)
    return wrap_longitude(np.append(lon, corners[0])), np.append(lat, corners[1])


def random_box(rng):
    west, east = np.sort(rng.choice(np.linspace(-180, 180, 37), 2, replace=False))
    south, north = np.sort(rng.choice(np.linspace(-90, 90, 19), 2, replace=False))
    return Rectangle(*map(float, (west, east, south, north)))


def covered(ranges, keys):
    return np.searchsorted(ranges.ravel(), keys, side="right") % 2 == 1


def counter(lon, lat):
    return np.sort(cell_keys(lon, lat)).astype(np.int64).searchsorted


@pytest.mark.parametrize("seed", range(12))
def test_zones_are_true_distances(seed):
    rng = np.random.default_rng(seed)
    (lon, lat), box = positions(rng, 400), random_box(rng)
    halo = Halo(width := rng.choice([3.0, 20.0, 130.0]), width / 2)
    across, along = np.linspace(box.west, box.east, 400), np.linspace(box.south, box.north, 400)
    rim_lon = np.concatenate([across, across, np.repeat([box.west, box.east], 400)])
    rim_lat = np.concatenate([np.repeat([box.south, box.north], 400), along, along])
    everything = great_circle(np.append(lon, rim_lon), np.append(lat, rim_lat))
    degrees = everything[: len(lon), len(lon) :].min(axis=1) / KM_PER_DEGREE

    found = zones(box, halo, lon, lat)
    expected = np.select([degrees <= halo.margin, degrees <= width], [MARGIN, HALO], OUTSIDE)
    clear = (found != OWNED) & (abs(degrees - width) > 0.2) & (abs(degrees - halo.margin) > 0.2)
    np.testing.assert_array_equal(found[clear], expected[clear])


@pytest.mark.parametrize("seed", range(40))
def test_a_cover_holds_the_whole_halo(seed):
    rng = np.random.default_rng(seed)
    (lon, lat), box = positions(rng, 20_000), random_box(rng)
    width = rng.choice([0, 0.5, 7, 50, 180.0])
    wanted = zones(box, Halo(width, 0.0), lon, lat) != OUTSIDE
    assert covered(cover(box, width), cell_keys(lon, lat))[wanted].all()


def test_a_polar_cap_takes_few_ranges_and_little_else():
    rng = np.random.default_rng(0)
    lon, lat = rng.uniform(-180, 180, 50_000), 90 - np.sqrt(rng.uniform(0, 4, 50_000))
    ranges = cover(Rectangle(-180.0, 180.0, 89.5, 90.0), 0.1)
    assert len(ranges) < 200
    assert covered(ranges, cell_keys(lon, lat)).sum() < 1.5 * (lat > 89.4).sum()


@pytest.mark.parametrize(("max_points", "size"), [(700, None), (3000, None), (1, 7.0), (1, 100.0)])
def test_every_point_has_one_owner(max_points, size):
    lon, lat = positions(np.random.default_rng(1), 10_000)
    plan = plan_tiles(counter(lon, lat), 0.2, max_points, size)
    owned = [zones(Rectangle(*box), Halo(0.2, 0.0), lon, lat) for box in plan.boxes.tolist()]
    assert (np.sum(np.equal(owned, OWNED), axis=0) == 1).all()
    np.testing.assert_array_equal(owners(plan.boxes, lon, lat), np.argmin(owned, axis=0))
    assert (np.sum(np.not_equal(owned, OUTSIDE), axis=1) <= plan.loads).all()
    assert size or plan.loads.max() <= max_points


def test_a_spot_smaller_than_the_halo_is_not_split():
    lon, lat = np.random.default_rng(0).normal(0, 0.01, (2, 5000))
    assert plan_tiles(counter(lon, lat), 1.0, 100, None).loads.tolist() == [5000]
