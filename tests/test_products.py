"""Real files of some thirty products, from `init` to a result, held to independent statistics."""

import json
from typing import NamedTuple

import numpy as np
import pytest

from coexdbscan import run
from coexdbscan.analysis.advice.starter import write_job
from coexdbscan.pipeline.methods.registry import load_job
from tests.granules.reading import make_job, read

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
    science: list  # the variable that `stats` describes, then others that count as the main one
    stats: dict


class FirstJob(NamedTuple):
    job: object
    remarks: list

    @property
    def variable(self):
        [spec] = [spec for name, spec in self.job.input.variables.items() if name != "quality"]
        return spec.name

    @property
    def candidates(self):
        guesses = [
            remark for remark in self.remarks if remark.startswith("The variable is a guess")
        ]
        return [line.split()[0] for guess in guesses for line in guess.splitlines()[1:]]


@pytest.fixture(scope="module")
def products(data):
    found = {}
    for folder in (data / "products", data / "granules", data / "unusual"):
        for entry in json.loads((folder / "index.json").read_text())["granules"]:
            science = entry["science"]
            names = science if isinstance(science, list) else science.split()[:1]
            names += [name.partition("[")[0] for name in entry.get("also_right", [])]
            name = entry["path"].partition("/")[0]
            found[name] = Product(folder / entry["path"], names, entry["stats"])
    assert len(found) == 28
    return found


@pytest.fixture(scope="module")
def first_jobs(products, tmp_path_factory):
    folder = tmp_path_factory.mktemp("products")
    jobs = {}
    for name, product in products.items():
        remarks = write_job(product.path, folder / f"{name}.yaml")
        jobs[name] = FirstJob(load_job(folder / f"{name}.yaml"), remarks)
    return jobs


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
    for name, (job, _) in first_jobs.items():
        result = run(job, client=client)
        stored = result.observations.sizes["observation"] + result.summary.total("duplicates")
        assert stored == len(read(job).index) > 0, name
        assert not result.summary.outside_coverage, name
        if name in ("quakes", "jma"):
            assert len(result.windows) == 1, name
            assert len(result.clusters()) > 1, name


def test_each_first_job_has_the_main_variable_or_offers_it(products, first_jobs):
    for name, first in first_jobs.items():
        # Every value of this file's main variable is missing, so the statistics are of another.
        offered = first.candidates if name == "gmi_1c" else []
        assert {first.variable, *offered} & set(products[name].science), name


def test_each_first_job_has_the_right_time(products, first_jobs):
    """Another variable or a filter leaves other gaps, so the times need only lie within."""
    for name, (job, _) in first_jobs.items():
        first, last = time_ends(products[name].stats)
        typical = np.sort(read(job).time).astype("M8[ns]")
        second = np.timedelta64(1, "s")
        assert first - second <= typical[len(typical) // 2] <= last + second, name


def test_hourly_fields_get_hourly_windows(data, first_jobs, tmp_path):
    write_job(data / "events/era5-uk-2019-03.nc", tmp_path / "job.yaml")
    for job in (load_job(tmp_path / "job.yaml"), first_jobs["stageiv"].job):
        assert str(job.window) == "1h"


@pytest.mark.parametrize("name", ["mirs", "nscat", "glm_g16_2018", "iss_lis_hdf"])
def test_a_job_written_by_hand_needs_only_the_variable(products, name):
    path, science, stats = products[name]
    got = read(make_job(path, variables={"v": science[0]}))
    assert len(got.index) == stats["n_valid"]
    assert got.values["v"].mean() == pytest.approx(stats["science_mean"], rel=1e-5, abs=0)
    assert [got.lat.min(), got.lat.max()] == pytest.approx(stats["lat"], abs=1e-4)
    assert name != "glm_g16_2018" or has_right_times(got.time, stats)


def test_with_the_variable_named_each_matches_its_statistics(products, named):
    for name, (_, _, stats) in products.items():
        got = named[name]
        [values] = got.values.values()
        mean = stats["science"]["mean"] if "science" in stats else stats["science_mean"]
        expected = WITHOUT_FILLS.get(name, {"count": stats["n_valid"], "mean": mean})
        assert len(values) == expected["count"], name
        assert values.mean() == pytest.approx(expected["mean"], rel=1e-5, abs=0), name
        for axis, angles in (("lon", got.lon), ("lat", got.lat)):
            ends = stats[axis]
            low, high = (ends["min"], ends["max"]) if isinstance(ends, dict) else ends
            angles = angles % 360 if high > 180 else angles
            assert [angles.min(), angles.max()] == pytest.approx([low, high], abs=1e-4), name
        assert has_right_times(got.time, stats), name
