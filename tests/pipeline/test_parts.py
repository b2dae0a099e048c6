"""A large Zarr store, DataFrames and lists of Datasets, shared among worker processes."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from coexdbscan import run
from coexdbscan.granules import parts, reader, store_parts
from coexdbscan.granules.listing import list_granules
from coexdbscan.granules.spans import probe
from tests.granules.reading import job_dict, make_job, read

SIDE = 600  # two days fill a slab


def cube(days):
    """Nearly all missing, so that it has several slabs and few observations."""
    values = np.full((days, SIDE, SIDE), np.nan, "f4")
    for day in range(days):
        values[day, 10 * day : 10 * day + 3, [1, 2, 3, 300, 400, 401]] = day + 1
    axis = np.arange(SIDE) / 10
    time = pd.date_range("2024-01-01", periods=days)
    return xr.Dataset(
        {"v": (("time", "lat", "lon"), values)}, {"time": time, "lat": axis, "lon": axis}
    )


def cut_stores(monkeypatch):
    monkeypatch.setattr(store_parts, "LARGE_BYTES", 0)
    monkeypatch.setattr(store_parts, "PART_OBSERVATIONS", 1)


def test_the_parts_of_a_store_have_its_observations_and_their_own_spans(tmp_path, monkeypatch):
    cube(5).to_zarr(tmp_path / "c.zarr", consolidated=False)
    job = make_job(str(tmp_path / "c.zarr"), variables=["v"], window="1d")
    cut_stores(monkeypatch)
    granules = store_parts.with_stores_in_parts(job, list_granules(job), {})
    slabs = [slab for granule in granules for slab in reader.read_granule(job, granule)]
    assert len(granules) == 3
    assert np.concatenate([slab.index for slab in slabs]).tolist() == read(job).index.tolist()
    assert [probe(job, each).span for each in granules] == [
        (slab.window.min(), slab.window.max()) for slab in slabs
    ]


def test_a_store_on_record_is_cut_once_it_changes(tmp_path, monkeypatch, client):
    store, days = tmp_path / "c.zarr", cube(6)
    job = job_dict(str(store), variables=["v"], window="3d", output=str(tmp_path / "out.zarr"))
    days.isel(time=slice(4)).to_zarr(store, consolidated=False)
    whole = run(job, client, progress=False)
    labels, groups = whole.to_grid("c.zarr").label, [each.group for each in whole.records]
    cut_stores(monkeypatch)
    assert [each.group for each in run(job, client, progress=False).records] == groups

    firsts = set()
    for day in 4, 5:
        days.isel(time=[day]).to_zarr(store, append_dim="time", consolidated=False)
        result = run(job, client, progress=False)
        assert len(result.granules) == 3
        assert result.observations.sizes["observation"] == 18 * (day + 1)
        assert np.array_equal(result.to_grid("c.zarr").label[:4], labels)
        firsts.add(result.records[0].group)
    assert len(firsts) == 1, "an append rebuilt an earlier window"


@pytest.mark.parametrize("form", ["pandas", "dask", "persisted", "datasets"])
def test_data_in_memory_gives_the_labels_of_the_whole(tmp_path, monkeypatch, client, form):
    lon = np.repeat([0.0, 10, 20, 30], [10, 10, 1, 9]) + np.arange(30) / 100
    table = pd.DataFrame({"lon": lon, "lat": 1.0, "v": np.arange(30), "unused": "text"})
    monkeypatch.setattr(parts, "PART_BYTES", 200)
    data = table if form == "pandas" else dd.from_pandas(table, 3)
    if form == "persisted":
        data = client.persist(data)
    if form == "datasets":
        data = [table[:15].to_xarray(), table[15:].to_xarray()]
    job = job_dict(data, variables=["v"], output=str(tmp_path / "out.zarr"))
    result = run(job, client, progress=False)
    found = result.observations[["v", "label"]].to_dataframe().sort_values("v")
    assert len(result.granules) > 1
    assert found.label.tolist() == [0] * 10 + [1] * 10 + [-1] + [2] * 9
    if form != "datasets":
        assert result.to_grid("dataset", data).label.values.tolist() == found.label.tolist()


def write_rows(path, count, bad=()):
    """Each row has a day and a value of its own. Those that are `bad` have a column too few."""
    days = pd.date_range("2024-01-01", periods=count).strftime("%Y-%m-%d")
    rows = [f"1,2,{day}" + f",{v:03d}" * (v not in bad) for v, day in enumerate(days)]
    path.write_text("\n".join(["lon,lat,time,v", *rows, ""]))


def table_job(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "PART_BYTES", 200)
    keys = {"variables": ["v"], "window": "20d", "versions": r"_v\d"}
    return job_dict(str(tmp_path / "*.csv"), output=str(tmp_path / "out.zarr"), **keys)


def values_after(job, client, **options):
    return sorted(run(job, client, progress=False, **options).observations.v.values.tolist())


@pytest.mark.parametrize("new_name", ["t_v1.csv", "t_v2.csv"])
def test_old_rows_go_with_the_first_new_part_that_is_read(tmp_path, monkeypatch, client, new_name):
    job = table_job(tmp_path, monkeypatch)
    job["input"]["replaced"] = "corrects"
    write_rows(tmp_path / "t_v1.csv", 30)
    assert values_after(job, client) == list(range(30))
    write_rows(tmp_path / new_name, 33, bad=range(1, 33, 5))
    assert values_after(job, client, skip_unreadable=True) == list(range(30))
    write_rows(tmp_path / new_name, 33, bad=[2])
    assert values_after(job, client, skip_unreadable=True) == list(range(11, 33))
    write_rows(tmp_path / new_name, 33)
    assert values_after(job, client) == list(range(33))


def test_forgetting_a_version_brings_back_every_part_of_the_older(tmp_path, monkeypatch, client):
    job = table_job(tmp_path, monkeypatch)
    write_rows(tmp_path / "t_v1.csv", 30)
    write_rows(tmp_path / "t_v2.csv", 5)
    assert values_after(job, client) == list(range(5))
    (tmp_path / "t_v2.csv").unlink()
    assert values_after(job, client, forget=["t_v2.csv"]) == list(range(30))


def test_a_store_is_not_opened_if_all_its_parts_are_on_record(tmp_path, monkeypatch, client):
    cube(5).to_zarr(tmp_path / "c.zarr", consolidated=False)
    keys = {"variables": ["v"], "window": "1d", "output": str(tmp_path / "out.zarr")}
    job = job_dict(str(tmp_path / "c.zarr"), **keys)
    cut_stores(monkeypatch)
    assert len(values_after(job, client, until="2024-01-03")) == 18 * 2
    assert len(values_after(job, client)) == 18 * 5
    monkeypatch.setattr(store_parts, "open_granule", None)
    assert len(values_after(job, client)) == 18 * 5
