"""From a job file to a result, on real granules and on the MUSICA layout."""

import json
import re
import shutil
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import xarray as xr
from distributed import Client

from coexdbscan import open_result, run
from coexdbscan.analysis.advice.check import check
from coexdbscan.analysis.advice.starter import write_job
from coexdbscan.errors import GranuleError
from coexdbscan.pipeline.methods.registry import load_job
from coexdbscan.synthetic import write_archive
from tests.granules.reading import job_dict, read, soundings
from tests.granules.test_real_granules import PRODUCTS, assert_statistics, index_entry, inputs_for

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def client():
    address = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=1, threads_per_worker=2, set_as_default=False, **address) as client:
        yield client


@pytest.mark.parametrize("product", PRODUCTS)
def test_each_product_runs_from_a_job_file(data, tmp_path, client, product):
    entry = index_entry(data, product)
    job = job_dict(str(entry["path"]), window="1d", **inputs_for(entry))
    (tmp_path / "job.yaml").write_text(json.dumps(job))
    found = run(tmp_path / "job.yaml", client=client).observations.compute(scheduler="synchronous")
    times = found.time.values.astype(np.int64)
    assert_statistics(entry["stats"], found.lon.values, found.lat.values, found.x.values, times)


@pytest.mark.parametrize("product", PRODUCTS)
def test_the_job_from_init_finds_clusters(data, tmp_path, client, product):
    write_job(index_entry(data, product)["path"], tmp_path / "job.yaml")
    labels = run(tmp_path / "job.yaml", client=client).observations.label.values
    assert np.mean(labels >= 0) > 0.7


@pytest.mark.parametrize(
    ("example", "product", "kept"),
    [
        ("tropomi", "s5p_ch4_qa", 3),
        ("ghrsst", "ghrsst_amsr2", 28_739),
        ("ascat", "ascat_wind", 38_568),
    ],
)
def test_examples_on_real_granules(data, tmp_path, client, example, product, kept):
    (tmp_path / example).symlink_to(index_entry(data, product)["path"].parent)
    result = run(shutil.copy(EXAMPLES / f"{example}.yaml", tmp_path), client=client)
    assert result.observations.sizes["observation"] == kept


@pytest.mark.parametrize(
    ("example", "product", "deviations"),
    [("ghrsst", "ghrsst_amsr2", {"sst": 0.4}), ("ascat", "ascat_wind", {"u": 1.1, "v": 1.1})],
)
def test_the_examples_regions_are_even(data, tmp_path, client, example, product, deviations):
    (tmp_path / example).symlink_to(index_entry(data, product)["path"].parent)
    result = run(shutil.copy(EXAMPLES / f"{example}.yaml", tmp_path), client=client)
    table = result.observations.to_dataframe()
    clustered = table[table.label >= 0]
    regions = clustered.groupby(["window", "label"])
    assert len(clustered) > 0.99 * len(table)
    assert regions.size().median() > 50
    for name, most in deviations.items():
        assert (clustered[name] - regions[name].transform("mean")).std() < most


@pytest.mark.parametrize("product", ["ghrsst_amsr2", "ascat_wind"])
def test_the_constraint_that_init_suggests_divides_clusters(data, tmp_path, client, product):
    job = tmp_path / "job.yaml"
    write_job(index_entry(data, product)["path"], job)
    plain = run(job, client=client).clusters()
    job.write_text(re.sub(r"# (constraints:|  - \{type: same_fit)", r"\1", job.read_text()))
    result = run(job, client=client, overwrite=True)
    divided = result.clusters()
    assert len(divided) > len(plain)
    assert result.borders(lines=False)["evidence"].median() > 1
    assert divided["size"].sum() == plain["size"].sum()


def test_the_musica_example_and_its_forecast(tmp_path, client):
    write_archive(tmp_path / "musica", 3, 3000, layout="musica", unused=0.1)
    job = tmp_path / "job.yaml"
    text = (EXAMPLES / "musica-iasi.yaml").read_text().replace("  region:", "  # region:")
    job.write_text(text + "tiles: {size: 60}\n")
    forecast, result = check(job).forecast, run(job, client=client)
    largest = max(result.records, key=lambda record: record.observations)
    # A plan counts by cells, so it may keep a tile that turns out to own nothing.
    assert 1 < largest.tiles <= forecast.tiles <= largest.tiles + 2
    assert forecast.observations == result.observations.sizes["observation"] > 8000
    assert (forecast.windows, forecast.largest_window) == (
        len(result.records),
        largest.observations,
    )


def test_labels_go_back_on_the_swath(data, tmp_path, client):
    path = index_entry(data, "ghrsst_amsr2")["path"]
    keys = {
        "variables": ["sea_surface_temperature", "quality_level"],
        "where": "quality_level == 5",
    }
    run(job_dict(path, output=tmp_path / "out", **keys), client=client)
    grid = open_result(tmp_path / "out").to_grid(path)
    with xr.open_dataset(path, decode_timedelta=False) as granule:
        assert grid.label.dims == granule.quality_level.dims
        assert np.array_equal(grid.label >= -1, granule.quality_level == 5)
        assert np.array_equal(grid.lon, granule.lon, equal_nan=True)


@pytest.mark.parametrize("chunks", [None, "auto"])
def test_a_dataset_gives_the_labels_of_its_file(tmp_path, client, chunks):
    write_archive(tmp_path, 1, 2000)
    [path] = tmp_path.rglob("*.nc")
    keys = {"variables": ["h2o"], "window": "12h solar", "clustering": {"eps": "150 km"}}
    with xr.open_dataset(path, chunks=chunks) as dataset:
        given = run(job_dict(dataset, output=tmp_path / "a", **keys), client=client).to_grid(0)
    stored = run(job_dict(path, output=tmp_path / "b", **keys), client=client).to_grid(0)
    assert given.label.max() > 0
    assert given.equals(stored)


def test_a_granule_that_changes_its_units_is_named(tmp_path, client):
    for number, units in enumerate(["K", "kelvin", "degC"]):
        soundings(tmp_path / f"{number}.nc", lat=[number], x=([1.0], {"units": units}))
    with pytest.raises(GranuleError, match=r"2\.nc"):
        run(job_dict(tmp_path / "*.nc", variables=["x"], output=tmp_path / "out"), client=client)


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux counts the bytes that a process reads")
def test_unused_variables_cost_nothing(tmp_path, record_property):
    def cost(unused):
        path = write_archive(tmp_path / str(unused), 1, 8000, layout="musica", unused=unused)
        job = load_job(path)
        read(job)  # imports read files too
        before, start = psutil.Process().io_counters().read_chars, time.perf_counter()
        read(job)
        record_property(f"seconds with {unused} times unused", time.perf_counter() - start)
        [granule] = path.parent.rglob("*.nc")
        return psutil.Process().io_counters().read_chars - before, granule.stat().st_size

    (lean, lean_size), (bulky, bulky_size) = cost(0), cost(50)
    assert bulky_size > 50 * lean_size
    assert lean_size / 2 < bulky < 1.25 * lean
