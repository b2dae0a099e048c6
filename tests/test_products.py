"""Real files of twenty products, from `init` to a result, held to independent statistics."""

import json
from typing import NamedTuple

import numpy as np
import pytest

from coexdbscan import run
from coexdbscan.analysis.advice.starter import write_job
from coexdbscan.pipeline.methods.registry import load_job
from tests.granules.reading import read

pytestmark = pytest.mark.slow

# What the statistics' descriptions mean, where a name alone does not say it.
OPTIONS = {
    "argo": {"variables": ["TEMP"], "level": 500},
    "musica_iasi": {"variables": ["state_WVatm[:, 0, 7]"]},
}
# GOSAT's statistics count two fills as data, which `init` rightly declares.
WITHOUT_FILLS = {"gosat_ch4": {"count": 2240, "mean": 1718.42}}


class Product(NamedTuple):
    path: object
    science: list
    stats: dict


@pytest.fixture(scope="module")
def products(data):
    found = {}
    for folder in (data / "products", data / "granules"):
        for entry in json.loads((folder / "index.json").read_text())["granules"]:
            science = entry["science"]
            names = science if isinstance(science, list) else science.split()[:1]
            name = entry["path"].partition("/")[0]
            found[name] = Product(folder / entry["path"], names, entry["stats"])
    assert len(found) == 21
    return found


@pytest.fixture(scope="module")
def first_jobs(products, tmp_path_factory):
    folder = tmp_path_factory.mktemp("products")
    for name, product in products.items():
        write_job(product.path, folder / f"{name}.yaml")
    return {name: load_job(folder / f"{name}.yaml") for name in products}


@pytest.fixture(scope="module")
def named(products, tmp_path_factory):
    """The observations of each job for the variable that the statistics describe."""
    folder = tmp_path_factory.mktemp("named")
    for name, product in products.items():
        options = OPTIONS.get(name, {"variables": product.science[:1]})
        write_job(product.path, folder / f"{name}.yaml", **options)
    return {name: read(load_job(folder / f"{name}.yaml")) for name in products}


def time_ends(stats):
    return np.array([stats[key].rstrip("Z") for key in ("first_time", "last_time")], "M8[ns]")


def has_right_times(times, stats):
    found = np.array([times.min(), times.max()]).astype("M8[ns]")
    return bool((abs(found - time_ends(stats)) <= np.timedelta64(1, "s")).all())


def test_each_runs_from_the_first_job(first_jobs, client):
    for name, job in first_jobs.items():
        stored = run(job, client=client).observations
        assert job.input.variables, name
        assert stored.sizes["observation"] == len(read(job).index) > 0, name


def test_most_first_jobs_have_the_main_variable(products, first_jobs):
    chosen = {name: next(iter(job.input.variables.values())) for name, job in first_jobs.items()}
    missed = {name: v.name for name, v in chosen.items() if v.name not in products[name].science}
    assert len(missed) <= 5, missed


def test_most_first_jobs_have_the_right_time(products, first_jobs):
    """Another variable has other gaps, so the time is tried with the statistics' own."""
    missed = []
    for name, job in first_jobs.items():
        product = products[name]
        if next(iter(job.input.variables.values())).name != product.science[0]:
            path = job.output.with_suffix(".yaml")
            write_job(product.path, path, **OPTIONS.get(name, {"variables": product.science[:1]}))
            if load_job(path).input.time != job.input.time:
                missed.append(name)
                continue
            job = load_job(path)
        if not job.window or not has_right_times(read(job).time, product.stats):
            missed.append(name)
    assert len(missed) <= 2, missed


def test_with_the_variable_named_each_matches_its_statistics(products, named):
    for name, (_, _, stats) in products.items():
        got = named[name]
        [values] = got.values.values()
        mean = stats["science"]["mean"] if "science" in stats else stats["science_mean"]
        expected = WITHOUT_FILLS.get(name, {"count": stats["n_valid"], "mean": mean})
        assert len(values) == expected["count"], name
        assert values.mean() == pytest.approx(expected["mean"], rel=1e-5), name
        for axis, angles in (("lon", got.lon), ("lat", got.lat)):
            ends = stats[axis]
            low, high = (ends["min"], ends["max"]) if isinstance(ends, dict) else ends
            angles = angles % 360 if high > 180 else angles
            assert [angles.min(), angles.max()] == pytest.approx([low, high], abs=1e-4), name
        assert has_right_times(got.time, stats), name
