"""Whole numbers stay whole, and exact, from granules to a result and back."""

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from coexdbscan import open_result, run
from coexdbscan.analysis.export.tables import export_observations
from coexdbscan.errors import CoExDBSCANError
from coexdbscan.granules import reader

ROWS = 200
IDS = np.arange(ROWS, dtype=np.uint64) + np.uint64(2**63 + 12345)
SMALL = np.arange(ROWS, dtype=np.int16)


def write(path, day=0, shift=0.0, **variables):
    places = {"lon": np.linspace(0, 4, ROWS), "lat": np.full(ROWS, 1.0 + shift)}
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("row", ROWS)
        for name, values in (places | {"time": np.full(ROWS, day + 0.5)} | variables).items():
            file.createVariable(name, values.dtype, ("row",))[:] = values
        file["time"].units = "days since 2020-01-01"


def go(folder, variables=("id",), inputs=None, overwrite=False, **keys):
    place = {"granules": str(folder / "*.nc"), "lon": "lon", "lat": "lat", "time": "time"}
    variables = variables if isinstance(variables, dict) else list(variables)
    job = {
        "input": place | {"variables": variables} | (inputs or {}),
        "window": "1d",
        "clustering": {"eps": "10 km", "min_samples": 2},
        "output": str(folder / "out.zarr"),
    } | keys
    run(job, workers=1, overwrite=overwrite, progress=False)
    return open_result(job["output"])


def column(result, name="id"):
    found = result.observations.compute()
    return found[name].values[np.lexsort([found["index"].values, found["granule"].values])]


def assert_same(found, expected):
    assert found.dtype.kind in "iu"
    assert found.tolist() == [value for part in expected for value in part.tolist()]


def test_aggregates_and_composites_see_every_digit(tmp_path):
    write(tmp_path / "a.nc", id=IDS, gappy=np.ma.masked_array(IDS, np.arange(ROWS) < 3))
    write(tmp_path / "b.nc", day=1, id=IDS, gappy=np.ma.masked_array(IDS, True))
    variables = {"id": "id", "gappy": {"path": "gappy", "optional": True}}
    result = go(tmp_path, variables, tiles={"size": 1})
    table = result.aggregate(
        last="max(id)", first="min(gappy)", odd="sum(bit(id, 0))", one=f"sum(id == {IDS[7]})"
    )
    assert table["last"].tolist() == [int(IDS[-1])] * 2
    assert table["first"].tolist() == [int(IDS[3]), pd.NA]
    assert table[["odd", "one"]].to_numpy().tolist() == [[ROWS / 2, 1]] * 2
    assert result.grid(360, composites={"odd": "id & 1"})["odd_mean_seen"].item() == 0.5


@pytest.mark.parametrize("tiles", [{}, {"size": 1}])
def test_ids_survive_tiles_duplicates_and_restoring(tmp_path, tiles):
    signed = -(2**62) - np.arange(ROWS)
    for name in "ab":
        write(tmp_path / f"{name}.nc", id=IDS, signed=signed, small=SMALL)
    names = ["id", "signed", "small"]
    first = go(tmp_path, names, tiles=tiles)
    assert_same(column(first), [IDS])
    assert first.clusters()["id_mean"].tolist() == pytest.approx([2.0**63])

    for name in "ab":
        (tmp_path / f"{name}.nc").unlink()
    chosen = {"eps": "10 km", "min_samples": 1, "where": f"id != {IDS[3]}"}
    features = {"fifth": f"id == {IDS[5]}"}
    result = go(tmp_path, names, None, True, tiles=tiles, clustering=chosen, features=features)
    for name, values in zip(names, [IDS, signed, SMALL], strict=True):
        assert_same(column(result, name), [values])
    assert np.flatnonzero(column(result, "label") == -3).tolist() == [3]
    assert np.flatnonzero(column(result, "fifth")).tolist() == [5]


def test_ids_that_differ_by_one_are_no_duplicates(tmp_path):
    write(tmp_path / "a.nc", id=IDS)
    write(tmp_path / "b.nc", id=IDS + np.uint64(1))
    with pytest.raises(CoExDBSCANError, match="different values"):
        go(tmp_path, window=None)


def test_ids_reach_exports_plain_xarray_and_another_job(tmp_path):
    write(tmp_path / "a.nc", id=IDS)
    where = f"id in [{IDS[1]}, {IDS[2]}, -1] or {IDS[-2]} < id < {2**70}"
    result = go(tmp_path, inputs={"where": where})
    expected = [IDS[[1, 2, -1]]]
    group = result.manifest.windows[min(result.manifest.windows)].group
    window = xr.open_zarr(tmp_path / "out.zarr", group=group, consolidated=False)
    assert_same(window["id"].values, expected)
    for suffix, load in (
        ("csv", pd.read_csv),
        ("parquet", pd.read_parquet),
        ("nc", xr.load_dataset),
    ):
        export_observations(result, tmp_path / f"all.{suffix}")
        assert_same(load(tmp_path / f"all.{suffix}")["id"].values, expected)
    inputs = {"granules": str(tmp_path / "out.zarr")}
    assert_same(column(go(tmp_path, inputs=inputs, output=str(tmp_path / "b.zarr"))), expected)


def test_types_that_differ_within_a_granule_or_a_window(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "SLAB_OBSERVATIONS", 64)
    growing = np.where(SMALL < 100, SMALL.astype(np.uint64), IDS)
    write(tmp_path / "a.nc", id=SMALL, mixed=SMALL)
    write(tmp_path / "b.nc", shift=1, id=growing, mixed=SMALL / 2)
    result = go(tmp_path, ["id", "mixed"])
    assert_same(column(result), [SMALL, growing])
    assert column(result, "mixed").tolist() == [*SMALL, *(SMALL / 2)]


def test_an_earlier_window_of_floats_does_not_round_later_ids(tmp_path):
    write(tmp_path / "a.nc", id=SMALL.astype(float))
    write(tmp_path / "b.nc", day=1, id=IDS)
    assert_same(column(go(tmp_path)), [SMALL, IDS])


def test_gaps_are_nan_unless_floats_would_round_the_rest(tmp_path):
    gaps = SMALL % 7 == 0
    write(tmp_path / "a.nc", id=np.ma.array(IDS, mask=gaps), n=np.ma.array(SMALL, mask=gaps))
    write(tmp_path / "b.nc", shift=1)
    write(tmp_path / "c.nc", day=1)
    result = go(tmp_path, {name: {"path": name, "optional": True} for name in ("id", "n")})
    missing = np.append(gaps, np.ones(2 * ROWS, bool))
    assert (np.isnan(column(result, "n")) == missing).all()
    assert (column(result)[missing] == result.observations["id"].attrs["_FillValue"]).all()
    assert_same(column(result)[~missing], [IDS[~gaps]])
    export_observations(result, tmp_path / "all.parquet")
    assert pd.read_parquet(tmp_path / "all.parquet")["id"].dropna().tolist() == IDS[~gaps].tolist()
    export_observations(result, tmp_path / "all.nc")
    with netCDF4.Dataset(tmp_path / "all.nc") as file:
        assert_same(file["id"][:].compressed(), [IDS[~gaps]])


def test_an_overwrite_rereads_text_or_refuses(tmp_path):
    write(tmp_path / "a.nc", mode=np.where(SMALL < 50, b"D", b"R"))
    go(tmp_path, ["mode"])
    with pytest.raises(CoExDBSCANError, match="as a number"):
        go(tmp_path, ["mode"], overwrite=True, features={"twice": "2 * mode"})
    result = go(tmp_path, ["mode"], overwrite=True, features={"chosen": "mode == 'D'"})
    assert column(result, "chosen").sum() == 50
    (tmp_path / "a.nc").unlink()
    with pytest.raises(CoExDBSCANError, match="while a granule is read"):
        go(tmp_path, ["mode"], overwrite=True, features={"chosen": "mode == 'R'"})
