"""Optional variables, whose missing values drop nothing."""

import numpy as np
import pytest

from coexdbscan import run
from tests.archives import ranked
from tests.granules.reading import job_dict, make_job, read, soundings, write

NAN = np.nan
FLAGS = {"_FillValue": np.int16(-1), "flag_masks": np.int16([1, 2]), "flag_meanings": "ice land"}
VARIABLES = {"a": "a", "q": {"path": "q", "optional": True}}


@pytest.fixture
def folder(tmp_path):
    soundings(tmp_path / "1.nc", a=np.ones(3), q=(np.int16([1, -1, 2]), FLAGS))
    soundings(tmp_path / "2.nc", a=np.ones(1))
    return tmp_path


@pytest.mark.parametrize(
    ("feature", "expected"),
    [
        ("q + a", [2, NAN, 3, NAN]),
        ("1 / (q - 1)", [NAN, NAN, 1, NAN]),
        ("q & 1", [1, NAN, 0, NAN]),
        ("0 if isnan(q) else q", [1, 0, 2, 0]),
    ],
)
def test_features_drop_nothing(folder, feature, expected):
    slab = read(make_job(folder, variables=VARIABLES, features={"f": feature, "g": "f * 1"}))
    np.testing.assert_array_equal(slab.values["q"], [1, NAN, 2, NAN])
    np.testing.assert_array_equal(slab.values["g"], expected)


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("q < 2", [1]),
        ("q", [1, 2]),
        ("q and a", [1, 2]),
        ("q < 2 or isnan(q)", [1, NAN, NAN]),
        ("bit(q, 0)", [1]),
        ("q & 1 == 0", [2]),
        ("flag(q, 'ice')", [1]),
        ("not flag(q, 'ice')", [NAN, 2, NAN]),
    ],
)
def test_a_missing_value_meets_no_test(folder, where, kept):
    slab = read(make_job(folder, variables=VARIABLES, where=where))
    np.testing.assert_array_equal(slab.values["q"], kept)


def test_an_optional_profile_may_have_no_level(tmp_path):
    heights = ("n z", [[1.0, 2.0], [7.0, 8.0]])
    positions = {"lon": ("n", [0.0, 1.0]), "lat": ("n", [0.0, 1.0])}
    write(tmp_path / "1.nc", positions | {"h": heights, "p": heights})
    write(tmp_path / "2.nc", positions)
    variables = {"p": {"path": "p[:, level]", "optional": True}}
    job = make_job(tmp_path, variables=variables, level={"nearest": 2, "in": "h", "within": 1})
    np.testing.assert_array_equal(read(job).values["p"], [2, NAN, NAN, NAN])


def test_units_and_duplicates(tmp_path, client):
    time = np.zeros(3), {"units": "seconds since 2020-01-01"}
    soundings(tmp_path / "1.nc", a=np.ones(3), time=time)
    soundings(tmp_path / "2.nc", a=np.ones(3), time=time, q=(np.full(3, -NAN), {"units": "K"}))
    job = job_dict(tmp_path / "*.nc", variables=VARIABLES, output=tmp_path / "out.zarr")
    result = run(job, client=client, progress=False)
    assert len(ranked(result)) == 3
    assert result.units == {"q": "K"}


def test_ice_costs_ascat_nothing(data):
    def slab(**more):
        return read(make_job(data / "granules/ascat_wind", variables={"v": "wind_speed", **more}))

    carried = slab(ice={"path": "ice_prob", "optional": True})
    np.testing.assert_array_equal(carried.index, slab().index)
    ice = carried.values["ice"]
    np.testing.assert_array_equal(ice[~np.isnan(ice)], slab(ice="ice_prob").values["ice"])
    assert np.isnan(ice).mean() > 0.5
