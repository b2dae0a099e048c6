"""Grids that have only the axes of a projection."""

import sys

import numpy as np
import pyproj
import pytest
import xarray as xr

from coexdbscan.analysis.advice.starter import write_job
from coexdbscan.errors import GranuleError, MissingExtraError
from coexdbscan.granules import projected, reader
from coexdbscan.granules.corrections import noting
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


def placed(tmp_path, mapping, x, y, units="m", **keys):
    """A cell's longitude and latitude, and whether reading it noted a correction."""
    with noting() as noted:
        got = read(make_job(image(tmp_path / "a.nc", mapping, [x], [y], units), **keys))
    return (*got.lon, *got.lat), bool(noted)


def cf(name, lon=None, lat=None, **more):
    origin = {"longitude_of_projection_origin": lon, "latitude_of_projection_origin": lat}
    given = {key: value for key, value in origin.items() if value is not None}
    return {"grid_mapping_name": name, **given, **more}


CONE = {"longitude_of_central_meridian": 10.0, "standard_parallel": 45.0}
UTM = {"longitude_of_central_meridian": 15.0, "scale_factor_at_central_meridian": 0.9996}


@pytest.mark.parametrize(
    ("mapping", "units", "proj", "is_corrected"),
    [
        (cf("transverse_mercator", **UTM, false_easting=500.0), "km", "utm +zone=33", True),
        (cf("transverse_mercator", **UTM, false_easting=5e5), "km", "utm +zone=33", False),
        (cf("transverse_mercator", **UTM, false_easting="500000"), "m", "utm +zone=33", False),
        (
            cf("transverse_mercator", 15, scale_factor_at_projection_origin=0.9),
            "m",
            "tmerc +lon_0=15 +k=0.9",
            True,
        ),
        (cf("lambert_conformal_conic", lat=40, **CONE), "m", "lcc +lat_1=45 +lat_0=40", True),
        (cf("lambert_conformal_conic", lat=45, **CONE), "m", "lcc +lat_1=45 +lat_0=45", False),
        (
            cf("albers_conical_equal_area", lat=40, **CONE),
            "m",
            "aea +lat_1=45 +lat_2=45 +lat_0=40",
            True,
        ),
        (cf("sinusoidal", 10, semi_major_axis=6371007.0), "m", "sinu +R=6371007", True),
        (
            cf("sinusoidal", 10, semi_major_axis=6371007.0, inverse_flattening=0.0),
            "m",
            "sinu +R=6371007",
            False,
        ),
        (
            cf("sinusoidal", 10, semi_major_axis=6378137.0, reference_ellipsoid_name="WGS 84"),
            "m",
            "sinu",
            False,
        ),
        (
            cf("sinusoidal", 10, earth_radius=6371.229, horizontal_datum_name="WGS84"),
            "m",
            "sinu +R=6371229",
            True,
        ),
        (
            cf("polar_stereographic", 10, 90, standard_parallel=70.0),
            "km",
            "stere +lat_0=90 +lat_ts=70",
            False,
        ),
        (
            cf("polar_stereographic", lat=-90, standard_parallel=70.0)
            | {"straight_vertical_longitude_from_pole": 10.0},
            "m",
            "stere +lat_0=-90 +lat_ts=-70",
            True,
        ),
        (
            cf("oblique_mercator", 10, 40, azimuth_of_central_line=30.0),
            "m",
            "omerc +lat_0=40 +lonc=10 +alpha=30",
            True,
        ),
        (cf("azimuthal_equidistant", 10, 40), "m", "aeqd +lat_0=40", False),
        (cf("lambert_azimuthal_equal_area", 10, 40), "m", "laea +lat_0=40", False),
        (cf("lambert_cylindrical_equal_area", **CONE), "m", "cea +lat_ts=45", False),
        (cf("mercator", 10, standard_parallel=20.0), "m", "merc +lat_ts=20", False),
        (cf("orthographic", 10, 40), "m", "ortho +lat_0=40", False),
        (
            cf("stereographic", 10, 40, scale_factor_at_projection_origin=0.9),
            "m",
            "stere +lat_0=40 +k=0.9",
            False,
        ),
        (
            cf("vertical_perspective", 10, 40, perspective_point_height=3e7, earth_radius=6371e3),
            "m",
            "nsper +lat_0=40 +h=3e7 +R=6371000",
            False,
        ),
    ],
)
def test_mappings_mean_what_cf_says(tmp_path, mapping, units, proj, is_corrected):
    defaults = ["+lon_0=10"] * ("lon_0" not in proj) + ["+ellps=WGS84"] * ("+R=" not in proj)
    expected = pyproj.Proj(" ".join([f"+proj={proj}", *defaults]))(7e5, 9e5, inverse=True)
    size = {"m": 1, "km": 1000}[units]
    found = placed(tmp_path, mapping, 7e5 / size, 9e5 / size, units)
    assert found == (pytest.approx(expected, abs=1e-7), is_corrected)


def test_a_false_origin_in_radians(tmp_path):
    found, _ = placed(tmp_path, GOES | {"false_easting": 0.1}, X[0] + 0.1, Y[0], "rad")
    assert found == pytest.approx((LON, LAT), abs=1e-5)


def test_two_longitudes_of_a_pole_must_agree(tmp_path):
    mapping = cf("polar_stereographic", -45, 90, straight_vertical_longitude_from_pole=135.0)
    with pytest.raises(GranuleError, match=r"is 135, but its longitude_of_\w+ is -45"):
        placed(tmp_path, mapping, 1.0, 1.0)


def test_the_jobs_scale_and_offset_apply_to_axes(tmp_path):
    keys = {"lon": {"path": "x", "scale": -1}, "lat": {"path": "y", "offset": Y[0] - 1}}
    found = placed(tmp_path, GOES, -X[0], 1.0, "rad", **keys)
    assert found == (pytest.approx((LON, LAT), abs=1e-5), True)


@pytest.mark.parametrize("is_scaled_by_the_job", [False, True])
def test_meteosat_third_generation_counts_x_westwards(tmp_path, is_scaled_by_the_job):
    """The 2 km grid starts in the south-west, so its column 3,500 lies east of Greenwich."""
    step, edge, height = 5.58871526031607e-5, 0.15561777642350116, 35786400.0
    mapping = GOES | {"perspective_point_height": height, "sweep_angle_axis": "y"}
    variables = {
        "data/mtg_geos_projection": ("", 0, mapping | {"longitude_of_projection_origin": 0.0}),
        "data/ir/v": ("y x", [[1.0]], {"grid_mapping": "mtg_geos_projection"}),
    }
    for name, number, sign in ("x", 3500, -1), ("y", 5000, 1):
        attributes = {"units": "radian", "scale_factor": sign * step, "add_offset": -sign * edge}
        variables[f"data/ir/{name}"] = (name, np.array([number], "u2"), attributes)
    keys = {"lon": {"path": "data/ir/x", "scale": step, "offset": -edge}}
    path = write(tmp_path / "a.nc", variables)
    with noting() as noted:
        got = read(
            make_job(path, variables=["data/ir/v"], **(keys if is_scaled_by_the_job else {}))
        )
    meteosat = pyproj.Proj(proj="geos", h=height, sweep="y", ellps="GRS80")
    expected = meteosat(*((np.array([3500, 5000]) * step - edge) * height), inverse=True)
    assert (*got.lon, *got.lat) == pytest.approx(expected, abs=1e-6)
    assert got.lon[0] > 20
    assert noted
