"""Grids that have only the axes of a projection."""

import sys

import numpy as np
import pyproj
import pytest
import xarray as xr

from coexdbscan.analysis.advice.starter import write_job
from coexdbscan.errors import GranuleError, MissingExtraError
from coexdbscan.granules import projected, reader
from tests.granules.reading import make_job, read, write

HEIGHT = 35786023.0
GOES = {
    "grid_mapping_name": "geostationary",
    "perspective_point_height": HEIGHT,
    "semi_major_axis": 6378137.0,
    "semi_minor_axis": 6356752.31414,
    "latitude_of_projection_origin": 0.0,
    "longitude_of_projection_origin": -75.0,
    "sweep_angle_axis": "x",
}
# The example of the GOES-R product user's guide, with a column that misses the Earth.
X, Y, LON, LAT = np.array([-0.024052, 0.15]), np.array([0.095340]), -84.690932, 33.846162


@pytest.fixture(autouse=True)
def no_kept_grids():
    projected._positions.cache_clear()


def image(path, mapping=GOES, x=X, y=Y, units="rad", **more):
    axes = {
        name: (name, values, {"units": units, "standard_name": f"projection_{name}_coordinate"})
        for name, values in (("x", x), ("y", y))
    }
    v = ("y x", np.ones((len(y), len(x))), {"grid_mapping": "crs"})
    return write(path, axes | {"crs": ("", 0, mapping), "v": v} | more)


@pytest.mark.parametrize(("units", "size"), [("rad", 1), ("m", HEIGHT), ("km", HEIGHT / 1000)])
@pytest.mark.parametrize("keys", [{}, {"variables": ["v"]}, {"lon": "x", "lat": "y"}])
def test_a_geostationary_grid_is_placed_and_space_is_dropped(tmp_path, units, size, keys):
    path = image(tmp_path / "a.nc", x=X * size, y=Y * size, units=units)
    for granule in (path, xr.load_dataset(path)):
        got = read(make_job(granule, **keys))
        assert [*got.lon, *got.lat] == pytest.approx([LON, LAT], abs=1e-5)
        assert got.dropped == {"missing position": 1}


def test_the_sweep_axis_is_heeded(tmp_path):
    got = read(make_job(image(tmp_path / "a.nc", GOES | {"sweep_angle_axis": "y"})))
    meteosat = pyproj.Proj(proj="geos", h=HEIGHT, lon_0=-75, sweep="y", ellps="GRS80")
    expected = meteosat(X[0] * HEIGHT, Y[0] * HEIGHT, inverse=True)
    assert (*got.lon, *got.lat) == pytest.approx(expected, abs=1e-5)


def test_a_rotated_pole_is_turned_back(tmp_path):
    pole = {
        "grid_mapping_name": "rotated_latitude_longitude",
        "grid_north_pole_latitude": 39.25,
        "grid_north_pole_longitude": -162.0,
    }
    variables = {
        "lon": ("lon", [0.0]),
        "lat": ("lat", [0.0, 10]),
        "pole": ("", 0, pole),
        "v": ("lat lon", [[1.0], [2]], {"grid_mapping": "pole"}),
    }
    got = read(make_job(write(tmp_path / "a.nc", variables), variables=["v"]))
    assert [*got.lon, *got.lat] == pytest.approx([18, 18, 50.75, 60.75])


def test_a_map_projection_is_read_from_its_text(tmp_path):
    utm = {"crs_wkt": pyproj.CRS(32633).to_wkt()}
    got = read(make_job(image(tmp_path / "a.nc", utm, [500.0], [0.0], "km"), variables=["v"]))
    assert [*got.lon, *got.lat] == pytest.approx([15, 0])


def test_true_positions_win(tmp_path):
    path = image(tmp_path / "a.nc", lon=("y x", [[1.0, 2]]), lat=("y x", [[3.0, 4]]))
    assert read(make_job(path, variables=["v"])).lon.tolist() == [1, 2]


def test_granules_that_share_a_grid_compute_it_once(tmp_path, monkeypatch):
    computed = []
    compute = projected._Positions._compute
    monkeypatch.setattr(
        projected._Positions, "_compute", lambda self, r: computed.extend(r) or compute(self, r)
    )
    monkeypatch.setattr(reader, "SLAB_OBSERVATIONS", 4)
    for name, y in (("a", 0.001), ("b", 0.001), ("c", 0.002)):
        image(tmp_path / f"{name}.nc", y=np.arange(5) * y)
    a, b, c = read(make_job(tmp_path, variables=["v"])).lat.reshape(3, -1)
    assert computed == [*range(5)] * 2
    assert a.tolist() == b.tolist() != c.tolist()


@pytest.mark.parametrize(
    ("image_keys", "keys", "message"),
    [
        ({"units": "furlong"}, {}, "furlong"),
        ({"mapping": {"grid_mapping_name": "geostationary"}}, {}, "crs cannot place.*lacks"),
        ({}, {"lon": "y", "lat": "x"}, "swapped"),
    ],
)
def test_what_cannot_be_placed_is_refused(tmp_path, image_keys, keys, message):
    with pytest.raises(GranuleError, match=message):
        read(make_job(image(tmp_path / "a.nc", **image_keys), **keys))


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyproj", None)
    with pytest.raises(MissingExtraError, match=r"coexdbscan\[geo\]"):
        read(make_job(image(tmp_path / "a.nc")))
    with pytest.raises(MissingExtraError):
        write_job(tmp_path / "a.nc", tmp_path / "job.yaml")
    assert not (tmp_path / "job.yaml").exists()
