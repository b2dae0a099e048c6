"""`init` and `check`."""

from dataclasses import replace

import numpy as np
import pytest

from coexdbscan.analysis.advice import check as checking
from coexdbscan.analysis.advice.check import check
from coexdbscan.analysis.advice.starter import describe, write_job
from coexdbscan.core.sphere import KM_PER_DEGREE
from coexdbscan.errors import GranuleError, JobError
from coexdbscan.pipeline.methods.registry import load_job
from coexdbscan.synthetic import write_archive
from tests.granules.reading import make_job, read, soundings, write


@pytest.mark.parametrize("spacing_km", [0.03, 25])
def test_init_suits_eps_to_the_sampling(tmp_path, monkeypatch, spacing_km):
    monkeypatch.chdir(tmp_path)
    lon, lat = np.mgrid[:40, :50] * spacing_km / KM_PER_DEGREE
    write("a.nc", {"lon": ("y x", lon), "lat": ("y x", lat), "v": ("y x", lon)})
    (tmp_path / "jobs").mkdir()
    write_job("a.nc", "jobs/job.yaml")
    job = load_job("jobs/job.yaml")
    assert 2 < job.clustering.eps_km / spacing_km < 4
    assert len(read(job).values["v"]) == 2000


def test_text_from_a_granule_stays_text(tmp_path):
    about = {"long_name": "one\noutput: elsewhere\x1b[2J {name}", "units": "a # b"}
    variables = {'2 m: "t" #1 [K]': ([1.0, 2], about), "label": ([1.0, 2], about)}
    path = soundings(tmp_path / "null: {a} #.nc", **variables)
    assert "\x1b" not in describe(path)
    assert "float64 (n=2)  one output" in describe(path)
    write_job(path, tmp_path / "job.yaml")
    job = load_job(tmp_path / "job.yaml")
    assert job.output == tmp_path / "clusters.zarr"
    assert read(job).values["v_2_m_t_1_k"].tolist() == [1, 2]


def test_the_lines_that_init_comments_out_work(tmp_path):
    write_archive(tmp_path, 1, 500, layout="musica", unused=0.1)
    write_job(tmp_path / "granules", tmp_path / "new.yaml", ["musica_wv"])
    text = (tmp_path / "new.yaml").read_text()
    for start in (
        "musica_",
        "where",
        "region",
        "period",
        "features",
        "  squared",
        "constraints",
        "  - ",
    ):
        assert f"# {start}" in text
        text = text.replace(f"# {start}", start)
    (tmp_path / "new.yaml").write_text(text)
    assert "musica_wv" in read(load_job(tmp_path / "new.yaml")).values


def test_init_keeps_an_existing_job(tmp_path):
    (tmp_path / "job.yaml").write_text("mine")
    with pytest.raises(JobError, match="exists"):
        write_job(soundings(tmp_path / "a.nc", x=[1.0]), tmp_path / "job.yaml")
    assert (tmp_path / "job.yaml").read_text() == "mine"


def test_check_counts_drops_and_neighbours(tmp_path):
    lon = np.arange(1000) * 10 / KM_PER_DEGREE
    path = soundings(tmp_path / "a.nc", lon=lon, x=np.where(lon > lon[899], np.nan, 1))
    report = check(make_job(path, variables=["x"], clustering={"eps": "25 km", "min_samples": 9}))
    assert (report.kept, report.dropped, report.neighbours) == (900, {"missing x": 100}, (5, 5, 5))
    for words in ("lon (n=1000)", "time  unknown", "100 dropped (10.0%): missing x", "raise eps"):
        assert words in str(report)


@pytest.mark.parametrize(
    ("count", "said"), [(999, "999 B"), (999_600, "1 MB"), (12_340, "12.3 kB")]
)
def test_check_rounds_sizes(tmp_path, count, said):
    report = check(load_job(write_archive(tmp_path, 1, 100)))
    assert str(replace(report, archive_bytes=count)).startswith(f"1 granule, {said}.")


def test_check_says_when_nothing_is_left(tmp_path):
    report = check(make_job(soundings(tmp_path / "a.nc", 3), where="lat > 1"))
    assert "3 dropped (100.0%): where\nNothing" in str(report)


def test_check_notices_changed_units(tmp_path):
    for name, units in (("a.nc", "K"), ("b.nc", "degC")):
        soundings(tmp_path / name, x=([1.0], {"units": units}))
    with pytest.raises(GranuleError, match=r"b\.nc: x has units 'degC', but 'K' in a\.nc"):
        check(make_job(tmp_path, variables=["x"]))


def test_a_sample_foresees_the_whole(tmp_path, monkeypatch):
    job = load_job(write_archive(tmp_path, 24, 1000, per_window=4, job={"tiles": {"size": 60}}))
    whole = check(job)
    monkeypatch.setattr(checking, "_MOST_GRANULES", 10)
    part = check(job)
    assert (whole.complete, part.complete, part.sampled) == (True, False, 10)
    assert whole.forecast.observations == len(read(job).index)
    assert part.forecast == pytest.approx(whole.forecast, rel=0.25)
