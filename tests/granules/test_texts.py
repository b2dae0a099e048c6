"""Text in `where` and features, however a file stores it."""

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr

from coexdbscan.errors import GranuleError, JobError
from coexdbscan.granules.listing import take_stock
from coexdbscan.granules.reader import read_granule
from coexdbscan.pipeline.methods.registry import load_job

WORDS = ["low", "high  ", " nominal", "", "high"]
DIGITS = ["1", "2", "4", " ", "1"]


def read(source, where=None, features=None, **variables):
    inputs = {"granules": source, "lon": "lon", "lat": "lat", "variables": variables}
    job = load_job(
        {
            "input": inputs | ({"where": where} if where else {}),
            "features": features or {},
            "clustering": {"eps": "10 km", "min_samples": 2},
            "output": "unused.zarr",
        }
    )
    [slab] = read_granule(job, take_stock(job).granules[0])
    return slab


@pytest.fixture(params=["characters", "classic", "variable", "fixed", "unnamed"])
def path(request, tmp_path):
    path, kind = str(tmp_path / "a.nc"), request.param
    characters = np.array(WORDS, "S8").view("S1").reshape(5, 8)
    if kind in ("fixed", "unnamed"):
        with h5py.File(path, "w") as file:
            file["lon"] = file["lat"] = file["n"] = np.arange(1, 6)
            file["word"] = np.array(WORDS, "S8") if kind == "fixed" else characters
            file["qc"] = np.array(DIGITS, "S1")
        return path
    form = "NETCDF3_CLASSIC" if kind == "classic" else "NETCDF4"
    with netCDF4.Dataset(path, "w", format=form) as file:
        file.createDimension("row", 5)
        file.createDimension("length", 8)
        for name in ("lon", "lat", "n"):
            file.createVariable(name, "i4", ("row",))[:] = np.arange(1, 6)
        file.createVariable("qc", "S1", ("row",))[:] = np.array(DIGITS, "S1")
        if kind == "variable":
            file.createVariable("word", str, ("row",))[:] = np.array(WORDS, object)
        else:
            file.createVariable("word", "S1", ("row", "length"))[:] = characters
    return path


def test_text_is_compared_without_its_padding(path):
    for where, rows in {
        "word == 'high'": [1, 4],
        "'low' != word": [1, 2, 4],
        "word not in ['low', 'nominal ']": [1, 4],
        "qc in ['1', '2']": [0, 1, 4],
        "qc == 1": [0, 4],
        "bit(qc, 2)": [2],
        "n in ['2', '3']": [1, 2],
    }.items():
        assert read(path, where, word="word", qc="qc", n="n").index.tolist() == rows, where


def test_text_stores_the_number_that_it_spells(path):
    word = {"path": "word", "optional": True}
    features = {"high": "word == 'high'", "blank": "word == ''"}
    values = read(path, None, features, word=word, qc=word | {"path": "qc"}).values
    np.testing.assert_equal(values["qc"], [1, 2, 4, np.nan, 1])
    assert np.isnan(values["word"]).all()
    assert values["high"].tolist() == [0, 1, 0, 0, 1]
    assert values["blank"].tolist() == [0, 0, 0, 1, 0]


def test_a_comparison_that_could_never_hold_is_refused(path):
    with pytest.raises(GranuleError, match="`word == 'high'`"):
        read(path, "word > 1", word="word")
    with pytest.raises(GranuleError, match="uses word as a number"):
        read(path, None, {"twice": "2 * word"}, word="word")
    with pytest.raises(GranuleError, match="n holds numbers, so is never 'low'"):
        read(path, "n != 'low'", n="n")


@pytest.mark.parametrize("where", ["qc < '2'", "qc in ['1', 2]", "qc == ''", "lat == 'a'"])
def test_text_out_of_place_is_refused_when_the_job_loads(where):
    with pytest.raises(JobError, match="text"):
        read("a.nc", where, qc="qc")


def test_a_dataset_has_strings_and_missing_ones():
    word = np.array(["low", None, "high", np.nan], object)
    columns = {"lon": np.arange(4.0), "lat": np.arange(4.0), "word": word}
    dataset = xr.Dataset({name: ("row", values) for name, values in columns.items()})
    slab = read(dataset, "word != 'low'", word="word")
    assert (slab.index.tolist(), slab.dropped) == ([2], {"missing word": 2, "where": 1})
