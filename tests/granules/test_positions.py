"""Positions that count west or south, or that are in degrees and minutes."""

import numpy as np
import pytest

from coexdbscan.errors import GranuleError, JobError
from coexdbscan.granules.corrections import noting
from tests.granules.reading import make_job, read, soundings, write


def table(tmp_path, *lines, **keys):
    (tmp_path / "a.csv").write_text("\n".join(lines))
    slab = read(make_job(str(tmp_path / "a.csv"), variables=["v"], **keys))
    return slab.lon.tolist(), slab.lat.tolist()


@pytest.mark.parametrize(
    "headings",
    [
        "Longitude (deg W),Latitude (degrees South),v",
        "Longitude [°W],Latitude [°S],v",
        "lon_degW,lat_deg_s,v",
        "lon (deg +W),lat (deg; south positive; north negative),v",
        "lon,lat,v\ndegrees_west,degrees_south,K",
    ],
)
def test_headings_that_count_west_and_south(tmp_path, headings):
    with noting() as noted:
        assert table(tmp_path, headings, "75.5,12.25,1", "200,0,2") == ([-75.5, 160], [-12.25, 0])
    assert noted == {"longitudes that count westwards", "latitudes that count southwards"}


@pytest.mark.parametrize(
    "headings",
    [
        "Longitude (deg E),Latitude (deg N),v",
        "Longitude (deg E/W),Latitude (deg N/S),v",
        "lon (deg; negative for west),lat (deg; south is negative),v",
        "lon (deg -W),lat (deg WGS84),v",
    ],
)
def test_headings_that_only_mention_west(tmp_path, headings):
    with noting() as noted:
        assert table(tmp_path, headings, "75.5,12.25,1") == ([75.5], [12.25])
    assert not noted


@pytest.mark.parametrize("units", ["degrees", "Degrees", "degree"])
def test_plain_degrees_are_no_latitude(tmp_path, units):
    angle = [10.0, 20], {"units": units}
    path = soundings(tmp_path / "a.nc", lon=angle, lat=angle)
    slab = read(make_job(path, lon="lon", lat="lat"))
    assert slab.lon.tolist() == slab.lat.tolist() == [10, 20]
    path = write(tmp_path / "b.nc", {"lon": ("n", *angle), "zenith": ("n", *angle)})
    with pytest.raises(GranuleError, match="no variable is marked as latitude"):
        read(make_job(path))


@pytest.mark.parametrize(
    ("heading", "value", "problem"),
    [("lon (deg W)", -75, "is in degrees west, but holds -75"), ("lon_w", 75, "may be in degrees")],
)
def test_a_doubtful_sign_stops_until_the_job_gives_units(tmp_path, heading, value, problem):
    lines = f"{heading},lat,v", f"{value},1,1"
    with pytest.raises(GranuleError, match=f"{problem}.*degrees_east.*degrees_west"):
        table(tmp_path, *lines)
    for units, sign in ("degrees_east", 1), ("degrees_west", -1):
        assert table(tmp_path, *lines, lon={"path": heading, "units": units})[0] == [sign * value]


@pytest.mark.parametrize(
    "attributes",
    [
        {"units": "degrees_west"},
        {"units": "degree_W"},
        {"units": "degrees", "long_name": "Longitude, positive west"},
    ],
)
def test_packed_longitudes_that_count_west(tmp_path, attributes):
    attributes = attributes | {"scale_factor": 0.5, "_FillValue": np.int16(-1)}
    lon = np.array([151, -1, 20], "i2"), attributes
    slab = read(make_job(str(soundings(tmp_path / "a.nc", lon=lon, v=[1, 2, 3])), variables=["v"]))
    assert (slab.lon.tolist(), slab.dropped) == ([-75.5, -10], {"missing position": 1})


def test_an_undeclared_fill_is_reported_as_it_is_written(tmp_path):
    with pytest.raises(JobError, match="fill: -999"):
        table(tmp_path, "lon (deg W),lat,v", "75,1,1", "-999,1,1")


@pytest.mark.parametrize(
    "headings",
    [
        "lon_deg,lon_min,lat_deg,lat_min,v",
        "Longitude (degrees),Longitude (minutes),Latitude (degrees),Latitude (minutes),v",
        "lon,lon_min,lat,lat_min,v",
    ],
)
def test_degrees_and_minutes(tmp_path, headings):
    found = table(tmp_path, headings, "-75,30,12,15.0,1", "0,-30,-0,45,2", "1,,1,0,3")
    assert found == ([-75.5, -0.5], [12.25, -0.75])


def test_degrees_minutes_seconds_and_hemispheres(tmp_path):
    headings = "lat_deg,lat_min,lat_sec,N/S,lon,lon_hem,v"
    found = table(tmp_path, headings, "12,14,60,S,75.5,W,1", "12,15,0,N,75.5,east,1")
    assert found == ([-75.5, 75.5], [-12.25, 12.25])
    with pytest.raises(GranuleError, match=r"lon is -75.5 where lon_hem is 'E'"):
        table(tmp_path, headings, "12,15,0,S,-75.5,E,1")


def test_degrees_and_minutes_in_netcdf(tmp_path):
    path = soundings(tmp_path / "a.nc", lat_deg=[12, -3], lat_min=[15.0, 30], v=[1, 2])
    assert read(make_job(str(path), variables=["v"], lat="lat_deg")).lat.tolist() == [12.25, -3.5]


@pytest.mark.parametrize(
    ("lines", "lat"),
    [
        (["lon,lat,lat_min,lat_max,v", "1,10,5,15,1"], 10),
        (["lon,lat,lat_min,v", "1,10,9.5,1"], 10),
        (["lon,lat_deg,lat_min,v", "1,10.5,30,1"], 10.5),
    ],
)
def test_a_minimum_or_a_repeat_of_the_fraction_is_not_added(tmp_path, lines, lat):
    assert table(tmp_path, *lines)[1] == [lat]
