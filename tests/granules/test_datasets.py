"""Open xarray Datasets as input."""

import numpy as np
import pytest
import xarray as xr

from coexdbscan.granules.datasets import prepare
from tests.granules.reading import make_job, read, soundings
from tests.granules.test_real_granules import PRODUCTS, index_entry, inputs_for

OPENERS = {
    "lazy": xr.open_dataset,
    "loaded": xr.load_dataset,
    "chunked": lambda path, **keys: xr.open_dataset(path, chunks={}, **keys),
    "chunked later": lambda path, **keys: xr.open_dataset(path, **keys).chunk(),
}


def test_index_coordinates():
    coords = {"time": np.array(["2020-01-01"], "M8[ns]"), "lat": [1, 2], "lon": [3, 4, 5]}
    dataset = xr.Dataset({"v": (tuple(coords), np.ones((1, 2, 3)))}, coords)
    got = read(make_job(dataset, variables=["v"], window="1d"))
    assert (got.lon.tolist(), got.lat.tolist()) == ([3, 4, 5] * 2, [1, 1, 1, 2, 2, 2])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("how", OPENERS)
@pytest.mark.parametrize("product", PRODUCTS)
def test_a_real_granule_reads_as_its_file_does(data, product, how):
    item = index_entry(data, product)
    # One group, opened alone, lacks the global attributes by which the table knows TEMPO.
    inputs = inputs_for(item) | {"products": {"TEMPO GPS times": {"quirks": []}}}
    expected = read(make_job(item["path"], window="1d", **inputs))
    groups = {path.rpartition("/")[0] for path in (item["lon"], item["science"][0])}
    opened = [OPENERS[how](item["path"], group=group or None) for group in sorted(groups)]
    spec = inputs["variables"]["x"]
    spec["path"] = spec["path"].rpartition("/")[2]
    if "time" in inputs and not item["science_selection"]:
        inputs["time"] = [path.rpartition("/")[2] for path in inputs["time"]]
    dataset = opened[0].assign(opened[-1].data_vars.variables)
    got = read(make_job(dataset, window="1d", **inputs))
    for each in opened:
        each.close()
    assert np.array_equal(got.index, expected.index)
    assert np.allclose(got.values["x"], expected.values["x"], rtol=1e-6)
    assert np.allclose(got.lon, expected.lon)
    assert np.abs(got.time - expected.time).max() < 10**6


@pytest.mark.parametrize("how", OPENERS)
@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (lambda x: x, [10, 40]),
        (lambda x: x.__imul__(2), [20, 80, 120]),
        (lambda x: x.__isub__(10.5), [-0.5, 29.5, 49.5]),  # the first is the packed fill
        (lambda x: x.__setitem__(0, 70) or x, [70, 40, 60]),
        (lambda x: x.where(x > 20), [40, 60]),
    ],
)
def test_only_unchanged_values_are_held_to_the_files_range(tmp_path, how, edit, expected):
    attrs = {"scale_factor": 0.5, "valid_range": np.int16([0, 100]), "_FillValue": np.int16(-1)}
    path = soundings(tmp_path / "a.nc", x=(np.int16([20, 80, 120, -1]), attrs))
    with OPENERS[how](path) as dataset:
        dataset["x"] = edit(dataset["x"])
        before = set(dataset["x"].attrs)
        assert read(make_job(dataset, variables=["x"])).values["x"].tolist() == expected
        assert set(dataset["x"].attrs) == before


def _assigned(x):
    x[0] = 70
    return x


@pytest.mark.parametrize("how", ["lazy", "chunked", "chunked later"])
@pytest.mark.parametrize(
    ("edit", "is_unread"),
    [
        (lambda x: x, True),
        (lambda x: x[1:], True),
        (lambda x: x.T, True),
        (lambda x: x.chunk(2).chunk(1), True),
        (lambda x: xr.concat([x.chunk(), x.chunk()], "row"), True),
        (_assigned, False),
        (lambda x: x.compute(), False),
        (lambda x: x.compute().chunk(), False),
        (lambda x: x.copy(data=x.data * 2), False),
    ],
)
def test_unread_variables_are_recognised(tmp_path, how, edit, is_unread):
    """This rests on the insides of xarray and Dask. If it fails, `_is_unread` must follow them."""
    stored = xr.Dataset({"x": (("row", "column"), np.ones((4, 3)), {"valid_max": 5.0})})
    stored.to_netcdf(tmp_path / "a.nc")
    with OPENERS[how](tmp_path / "a.nc") as dataset:
        edited = xr.Dataset({"x": edit(dataset["x"])})
        edited["x"].encoding = {}  # with no file to compare with, being unread is the only proof
        assert "valid_max" in edited["x"].attrs
        assert ("valid_max" in prepare(edited, {"x"})["x"].attrs) == is_unread
