"""The lines of borders, on labels that are drawn by hand."""

import numpy as np
import pytest
from scipy.spatial import KDTree

from coexdbscan.analysis.borders import band
from coexdbscan.analysis.borders.lines import border_lines
from coexdbscan.analysis.geojson import cut_lines
from coexdbscan.core.border_table import Borders
from coexdbscan.core.sphere import KM_PER_DEGREE, arc_km, lon_lat, unit_vectors, wrap_longitude


def lines_of(lon, lat, labels, eps_km, pairs=((0, 1),), batches=3):
    borders = Borders(*np.transpose(pairs), *np.zeros((3, len(pairs))))
    columns = wrap_longitude(lon), np.asarray(lat, float), np.asarray(labels, int)
    parts = list(zip(*(np.array_split(column, batches) for column in columns), strict=True))
    return border_lines(borders, lambda: parts, eps_km)


@pytest.mark.parametrize("middle", [20, 180])
@pytest.mark.parametrize("degrees", [1, 0.0003])
def test_a_straight_border_runs_midway_with_the_first_region_on_its_left(middle, degrees):
    x, y = degrees * (np.mgrid[-10:10, -10:10].reshape(2, -1) + 0.5)
    [[line]] = lines_of(middle + x, y, x > 0, 1.01 * degrees * KM_PER_DEGREE)
    np.testing.assert_allclose(wrap_longitude(line[:, 0] - middle), 0, atol=1e-3 * degrees)
    np.testing.assert_allclose(line[[0, -1], 1], [-9.5 * degrees, 9.5 * degrees], rtol=1e-3)
    assert all(np.ptp(part, axis=0)[0] < degrees for part in cut_lines([line]))


def test_a_line_is_cut_at_the_antimeridian():
    lon, lat = np.mgrid[170:190, 40:50].reshape(2, -1) + 0.5
    [stretches] = lines_of(lon, lat, lat < 45, 120)
    west, east = map(np.array, cut_lines(stretches))
    np.testing.assert_allclose(west[[0, -1]], [(170.5, 45), (180, 45)], atol=0.01)
    np.testing.assert_allclose(east[[0, -1]], [(-180, 45), (-170.5, 45)], atol=0.01)


@pytest.mark.parametrize("centre", [(0, 90), (180, 0), (77, -85)])
def test_a_disc_has_one_ring_wherever_it_lies(centre):
    vectors = np.random.default_rng(0).normal(size=(100_000, 3))
    lon, lat = lon_lat(vectors)

    def degrees_out(lon, lat):
        chords = np.linalg.norm(unit_vectors(lon, lat) - unit_vectors(*np.c_[centre].T), axis=1)
        return arc_km(chords) / KM_PER_DEGREE

    [[ring]] = lines_of(lon, lat, degrees_out(lon, lat) > 5, 300)
    np.testing.assert_array_equal(ring[0], ring[-1])
    np.testing.assert_allclose(degrees_out(*ring.T), 5, atol=0.9)
    assert max(np.abs(np.diff(part, axis=0)).max() for part in cut_lines([ring])) < 10


def test_three_borders_meet_and_regions_that_do_not_touch_have_no_line():
    lon, lat = np.mgrid[0:12, 0:8].reshape(2, -1)
    labels = np.select([lon > 9, lon > 4, lat > 3], [3, 2, 1], 0)
    *three, none = lines_of(lon, lat, labels, 170, [(0, 1), (0, 2), (1, 2), (0, 3)])
    ends = [{tuple(line[0]), tuple(line[-1])} for [line] in three]
    [junction] = set.intersection(*ends)
    np.testing.assert_allclose(junction, (4.5, 3.5), atol=0.2)
    assert none == []


@pytest.mark.parametrize("label", [-1, -3])
def test_a_line_stops_at_a_gap(label):
    lon, lat = np.mgrid[0:10, 0:20].reshape(2, -1)
    [stretches] = lines_of(lon, lat, np.where(abs(lat - 9.5) < 3, label, lon > 4), 120)
    spans = sorted((line[0, 1], line[-1, 1]) for line in stretches)
    np.testing.assert_allclose(spans, [(0, 6), (13, 19)], atol=0.01)


def test_points_along_one_track_have_no_line():
    lon = np.arange(20.0)
    assert lines_of(lon, 0 * lon, lon > 9, 120) == [[]]


def test_lines_depend_on_neither_order_nor_repeats_nor_the_points_left_out(monkeypatch):
    rng = np.random.default_rng(0)
    lon, lat = rng.uniform(0, 10, (2, 40_000))
    labels = (lat > 5 + np.sin(2 * lon)).astype(int)
    [[line]] = lines_of(lon, lat, labels, 100)
    rows = rng.permutation(np.tile(np.arange(len(lon)), 2))
    np.testing.assert_array_equal(
        lines_of(lon[rows], lat[rows], labels[rows], 100, batches=7), [[line]]
    )
    assert len(band.find_band(lambda: [(lon, lat, labels)], 0.024).labels) < len(lon) / 3

    def everything(batches, width):
        return band.Labelled(unit_vectors(lon, lat), labels)

    monkeypatch.setattr("coexdbscan.analysis.borders.lines.find_band", everything)
    [[whole]] = lines_of(lon, lat, labels, 100)
    inner = line[abs(line[:, 0] - 5) < 4.8]
    assert np.quantile(KDTree(whole).query(inner)[0], 0.95) < 1e-9
    assert np.abs(inner[:, 1] - 5 - np.sin(2 * inner[:, 0])).max() < 0.2
