"""Like groups and CF ragged arrays, read as one grid of observations."""

import json

import h5py
import netCDF4
import numpy as np
import pytest

from coexdbscan.errors import GranuleError
from coexdbscan.granules import reader
from coexdbscan.granules.listing import list_granules
from coexdbscan.granules.scatter import to_grid
from coexdbscan.granules.spans import probe
from tests.granules.reading import make_job

DAY = 86400 * 10**9


def job_for(path, window=None, **inputs):
    return make_job(str(path), window=window, **inputs)


def columns(job):
    slabs = [slab for each in list_granules(job) for slab in reader.read_granule(job, each)]
    parts = [{"index": s.index, "lon": s.lon, "day": s.time / DAY, **s.values} for s in slabs]
    return {name: np.concatenate([part[name] for part in parts]).tolist() for name in parts[0]}


@pytest.fixture(params=[2, 100])
def any_slabs(request, monkeypatch):
    monkeypatch.setattr(reader, "SLAB_OBSERVATIONS", request.param)


@pytest.fixture
def beams(tmp_path):
    with h5py.File(tmp_path / "beams.h5", "w", track_order=True) as file:
        file["epoch"] = [10.0]
        file.create_group("BEAM1")
        file["BEAM3/h"] = np.empty(0, "i2")
        for name, lon in ("BEAM2", [4.0, 5.0]), ("BEAM0", [1.0, 2.0, 3.0]):
            group = file.create_group(name)
            group["x"] = group["lat"] = group["t"] = lon
            group["x"].attrs["units"] = "degrees_east"
            group["t"].attrs["units"] = "days since 1970-01-01"
            group["h"] = np.array(lon, "i2")
            group["h"].attrs["coordinates"] = f"/{name}/x"
            group["across"] = np.outer([1, 10, 100], lon)
            group["number"] = int(name[-1])
    return tmp_path / "beams.h5"


def test_groups_join_in_order_of_name(beams, any_slabs):
    variables = {"h": "BEAM*/h", "a": "BEAM*/across[1]", "n": "BEAM*/number"}
    job = job_for(beams, "1d", variables=variables)
    found = columns(job)
    assert found["index"] == [0, 1, 2, 3, 4]
    assert found["h"] == found["lon"] == found["day"] == [1, 2, 3, 4, 5]
    assert (found["a"], found["n"]) == ([10, 20, 30, 40, 50], [0, 0, 0, 2, 2])
    (granule,) = list_granules(job)
    assert probe(job, granule).span == (DAY, 5 * DAY)
    grid = to_grid(job, granule, np.array([3]), {"label": (np.array([7]), -2)})
    assert grid.label.values.tolist() == [-2, -2, -2, 7, -2]


def test_a_path_without_a_star_applies_to_all(beams):
    time = [{"path": "epoch", "units": "days since 1970-01-01"}, {"path": "BEAM*/t", "units": "d"}]
    assert columns(job_for(beams, variables=["BEAM*/h"], time=time))["day"] == [11, 12, 13, 14, 15]


@pytest.mark.parametrize(("scale", "expected"), [(1, [1, 3, 4]), (0.5, [1, 3, 2])])
def test_each_group_has_its_own_scale_and_fill(beams, any_slabs, scale, expected):
    with h5py.File(beams, "a") as file:
        file["BEAM0/h"].attrs.update({"_FillValue": 2, "scale_factor": 1, "valid_max": 3})
        file["BEAM2/h"].attrs.update({"_FillValue": 5, "scale_factor": scale})
    found = columns(job_for(beams, variables=["BEAM*/h"]))
    assert (found["index"], found["h"]) == ([0, 2, 3], expected)


def test_a_group_that_lacks_some_arrays(beams):
    with h5py.File(beams, "a") as file:
        del file["BEAM0/number"]
    with pytest.raises(GranuleError, match="has BEAM0/h but no BEAM0/number"):
        columns(job_for(beams, variables=["BEAM*/h", "BEAM*/number"]))
    variables = {"h": "BEAM*/h", "n": {"path": "BEAM*/number", "optional": True}}
    np.testing.assert_equal(
        columns(job_for(beams, variables=variables))["n"], [np.nan] * 3 + [2, 2]
    )
    with h5py.File(beams, "a") as file:
        del file["BEAM2/lat"]
    with pytest.raises(GranuleError, match="has BEAM0/lat, but BEAM2 has no such"):
        columns(job_for(beams, variables=["BEAM*/h"]))


def test_groups_that_are_not_alike_are_refused(beams):
    with h5py.File(beams, "a") as file:
        file["BEAM0/swapped"], file["BEAM2/swapped"] = [1, 2], [3, 4, 5]
        file["BEAM2/number"].attrs["units"] = "km"
    with pytest.raises(GranuleError, match=r"cannot join BEAM\*/swapped"):
        columns(job_for(beams, lon="BEAM*/x", variables=["BEAM*/swapped"]))
    with pytest.raises(GranuleError, match="differ in their units"):
        columns(job_for(beams, variables=["BEAM*/h", "BEAM*/number"]))


def write_ragged(path, **variables):
    with netCDF4.Dataset(path, "w") as file:
        file.featureType = "trajectoryProfile"
        for name, (dim, values, attrs) in variables.items():
            if dim not in file.dimensions:
                file.createDimension(dim, len(values))
            variable = file.createVariable(name, "i4", (dim,), fill_value=-99)
            variable[:] = values
            variable.setncatts(attrs)
    return path


def stations(path, link):
    return write_ragged(
        path,
        lon=("station", [10, 20, 30], {}),
        lat=("station", [1, 2, 3], {}),
        time=("obs", [1, 2, 3, 4, 5], {"units": "days since 1970-01-01"}),
        v=("obs", [1, 2, 3, 4, 5], {}),
        link=link,
    )


@pytest.mark.parametrize(
    ("link", "lon"),
    [
        (("station", [1, 0, 3], {"sample_dimension": "obs"}), [10, 30, 30, 30]),
        (("obs", [2, 0, 1, 2, -99], {"instance_dimension": "station"}), [30, 10, 20, 30]),
    ],
)
def test_stations_spread_over_their_samples(tmp_path, any_slabs, link, lon):
    found = columns(job_for(stations(tmp_path / "a.nc", link), variables=["v"]))
    assert (found["lon"], found["v"], found["day"]) == (lon, [1, 2, 3, 4], [1, 2, 3, 4])


@pytest.mark.parametrize(
    ("link", "message"),
    [
        (("station", [1, 2, 3], {"sample_dimension": "obs"}), "counts 6 samples, but obs has 5"),
        (("obs", [1, 2, 3, 1, 1], {"instance_dimension": "station"}), "has the index 3"),
    ],
)
def test_a_link_that_does_not_fit(tmp_path, link, message):
    with pytest.raises(GranuleError, match=message):
        columns(job_for(stations(tmp_path / "a.nc", link), variables=["v"]))


@pytest.mark.parametrize("window", [None, "1d"])
def test_profiles_of_trajectories(tmp_path, any_slabs, window):
    path = write_ragged(
        tmp_path / "a.nc",
        ship=("trajectory", [7, 8], {}),
        owner=("profile", [1, 0, 1], {"instance_dimension": "trajectory"}),
        size=("profile", [2, 1, 2], {"sample_dimension": "obs"}),
        lon=("profile", [10, 20, 30], {}),
        lat=("profile", [1, 2, 3], {}),
        taken=("profile", [1, 2, 3], {"units": "days since 1970-01-01"}),
        v=("obs", [1, 2, 3, 4, 5], {"coordinates": "taken"}),
    )
    job = job_for(path, window, variables=["v", "ship"])
    found = columns(job)
    assert (found["lon"], found["ship"]) == ([10, 10, 20, 30, 30], [8, 8, 7, 8, 8])
    assert found["day"] == [1, 1, 2, 3, 3]
    assert probe(job, list_granules(job)[0]).span == ((DAY, 3 * DAY) if window else (0, 0))
    assert columns(job_for(path, variables=["ship"]))["ship"] == [8, 7, 8]


@pytest.mark.parametrize(
    ("folder", "inputs"),
    [
        ("ascat_ragged", {"variables": {"v": "sm"}}),
        ("atl08", {"variables": {"v": "gt*/land_segments/canopy/h_canopy"}}),
    ],
)
def test_real_products(data, folder, inputs):
    listed = json.loads((data / "products/index.json").read_text())["granules"]
    (product,) = (each for each in listed if each["path"].startswith(folder))
    found, stats = columns(job_for(data / "products" / product["path"], **inputs)), product["stats"]
    assert len(found["v"]) == stats["n_valid"]
    assert np.mean(found["v"]) == pytest.approx(stats["science_mean"])
    assert [min(found["lon"]), max(found["lon"])] == pytest.approx(stats["lon"])


def test_a_time_for_each_profile_beside_a_position_for_each_sample(tmp_path):
    path = write_ragged(
        tmp_path / "a.nc",
        size=("profile", [2, 1], {"sample_dimension": "obs"}),
        time=("profile", [1, 2], {"units": "days since 1970-01-01"}),
        **{name: ("obs", [1, 2, 3], {}) for name in ("lon", "lat", "v")},
    )
    assert columns(job_for(path, variables=["v"]))["day"] == [1, 1, 2]
