"""A result as another job's input."""

import tarfile
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from coexdbscan import open_result, run
from coexdbscan.errors import GranuleError, JobError
from coexdbscan.granules.formats import sorted_rows
from coexdbscan.granules.listing import list_granules, take_stock
from coexdbscan.pipeline.methods.registry import load_job
from tests.archives import ranked, write_granule
from tests.granules.reading import job_dict, make_job, read

DAY = 86_400
GATED = {"constraints": [{"type": "mse_change", "x": "x", "y": "y", "delta": 0.002}]}


def write_day(folder, day, seed=0):
    """Two granules that overlap, and whose names are not in order of time."""
    rng = np.random.default_rng([day, seed])
    for name, hour in (("b", 1), ("a", 13)):
        lon, lat, x, y = rng.uniform(0, 4, (4, 200))
        time = day * DAY + hour * 3600 + rng.uniform(0, 3600, 200)
        gappy = np.where(x < 1, np.nan, x)
        write_granule(folder / "in" / f"{name}{day}.nc", lon, lat, time=time, x=x, y=y, gappy=gappy)


def run_on(source, output, tiles=None, **keys):
    job = job_dict(source, **{"window": "1d", "variables": ["x", "y"], "output": output, **keys})
    return run(job | {"tiles": tiles or {}}, workers=1, progress=False)


def run_first(folder):
    """Its rows are far from the order of rank, as it has tiles and sets some aside."""
    keys = {
        "variables": {"x": "x", "y": "y", "gappy": {"path": "gappy", "optional": True}},
        "features": {"excess": "y - x"},
        "clustering": {"eps": "20 km", "where": "y > 1"},
        "tiles": {"max_points": 100},
    }
    return run_on(folder / "in", folder / "first.zarr", **keys)


@pytest.fixture
def first(tmp_path):
    for day in range(2):
        write_day(tmp_path, day)
    return run_first(tmp_path)


def test_labels_that_depend_on_rank_are_those_of_the_granules(first, tmp_path):
    assert not first.observations.to_dataframe()[:400].granule.is_monotonic_increasing
    direct = ranked(run_on(tmp_path / "in", tmp_path / "direct.zarr", clustering=GATED))
    second = run_on(first.path, tmp_path / "second.zarr", clustering=GATED)
    assert list(second.catalog) == ["2020-01-01T00:00:00", "2020-01-02T00:00:00"]
    assert direct.label.nunique() > 3
    columns = ["window", "time", "lon", "lat", "x", "y", "label", "is_core"]
    assert ranked(second)[columns].equals(direct[columns])


def test_an_open_result_is_input_if_it_is_whole(first, tmp_path):
    moved = open_result(first.path.rename(tmp_path / "a*[1].zarr"))

    def job_on(result):
        keys = job_dict(tmp_path, variables=["x"])
        return load_job(keys | {"input": keys["input"] | {"granules": result}})

    np.testing.assert_array_equal(read(job_on(moved)).values["x"], ranked(moved).x)
    for part in (moved.window("2020-01-01"), moved.select("size > 9")):
        with pytest.raises(JobError, match=r"input\.granules: only a whole result"):
            job_on(part)


def test_every_stored_column_is_a_variable(first):
    stored = ranked(first)
    names = {"old": "label", "core": "is_core", "cell": "index", "excess": "excess"}
    found = read(make_job(first.path, variables=names | {"g": {"path": "gappy", "optional": True}}))
    assert (stored.label == -3).any()
    for name, column in (names | {"g": "gappy"}).items():
        np.testing.assert_array_equal(found.values[name], stored[column])
    assert (found.units["g"], found.units["excess"]) == ("K", "K")
    assert read(make_job(first.path, variables=["gappy"])).dropped == {
        "missing gappy": stored.gappy.isna().sum()
    }


def test_filters_and_another_window(first, tmp_path):
    keys = {"where": "x > 2", "region": {"north": 3}, "window": "12h", "variables": ["x"]}
    found = [read(make_job(source, **keys)) for source in (first.path, tmp_path / "in")]
    rows = [sorted(zip(each.window, each.time, each.values["x"], strict=True)) for each in found]
    assert rows[0] == rows[1]
    assert len(set(found[0].window)) == 4


@pytest.mark.slow
def test_only_rewritten_windows_are_read_again(first, tmp_path):
    def update():
        summary = run_on(first.path, tmp_path / "second.zarr").summary
        return summary.granules_read, len(summary.windows)

    assert update() == (2, 2)
    assert update() == (0, 0)
    write_day(tmp_path, 1, seed=1)
    write_day(tmp_path, 2)
    run_first(tmp_path)
    assert update() == (2, 2)


def test_a_result_without_times(tmp_path):
    write_granule(tmp_path / "in/a.nc", [0, 0.1, 0.2, 9], [0] * 4, x=[1] * 4, y=[2] * 4)
    first = run_on(tmp_path / "in", tmp_path / "first.zarr", window=None)
    second = ranked(run_on(first.path, tmp_path / "second.zarr", window=None))
    assert second.label.tolist() == [0, 0, 0, -1]
    assert second.time.isna().all()


@pytest.mark.parametrize("number", [1, 2])
def test_each_format_is_read_and_never_arriving(tmp_path, number):
    with tarfile.open(Path(__file__).parents[1] / "fixtures" / f"format-{number}.tar.gz") as file:
        file.extractall(tmp_path, filter="data")
    job = make_job(tmp_path / "result.zarr", variables=["speed"], window="1d", min_age="1d")
    found, stored = read(job), ranked(open_result(tmp_path / "result.zarr"))
    assert found.values["speed"].tolist() == stored.speed.tolist()
    assert found.time.tolist() == stored.time.astype("int64").tolist()
    assert found.units["speed"] in ("m/s", "m s-1")
    assert take_stock(job).arriving == []


def test_damage_is_not_read_as_data(first):
    job = make_job(first.path, variables=["x"])
    chunk = Path(list_granules(job)[0].location) / "x/c.0"
    chunk.write_bytes(chunk.read_bytes()[::-1])
    with pytest.raises(GranuleError, match=r"x/c.0 is damaged: its checksum fails"):
        read(job)
    chunk.unlink()
    with pytest.raises(GranuleError, match=r"x/c.0 is missing"):
        read(job)


def test_what_is_refused_or_passed_over(first, tmp_path):
    (tmp_path / "link.zarr").symlink_to(first.path)
    with pytest.raises(JobError, match="is this job's own output"):
        run_on(tmp_path / "link.zarr", first.path)
    assert list_granules(make_job(f"file://{first.path}")) == list_granules(make_job(first.path))
    with pytest.raises(JobError, match=r"would both be named 2020-01-01T00:00:00. .*results"):
        list_granules(make_job([first.path, tmp_path / "link.zarr"]))
    with pytest.raises(JobError, match="no granule matches"):
        list_granules(make_job(tmp_path / "*.zarr"))
    assert len(list_granules(make_job(tmp_path))) == 4


@pytest.mark.parametrize("shuffled", [False, True])
def test_rows_are_sorted_in_less_memory_than_a_column(monkeypatch, shuffled):
    monkeypatch.setattr(sorted_rows, "BAND_ROWS", 2**13)
    monkeypatch.setattr(sorted_rows, "_SAMPLES_PER_BAND", 2**6)
    monkeypatch.setattr(sorted_rows, "MEMORY_BYTES", 2**16)
    count = 300_001
    keys = np.random.default_rng(0).permutation(count) if shuffled else np.arange(count)
    ranges = [(start, min(start + 9000, count)) for start in range(0, count, 9000)]
    tracemalloc.start()
    try:
        with sorted_rows.temporary_file() as file:
            rows = sorted_rows.SortedRows(file, ranges, lambda a, b: keys[a:b])
            for start in (*range(0, count, 7000), count - 1, 2**13):
                stop = min(start + 7000, count)
                found = rows.read("half", lambda a, b: keys[a:b] / 2, start, stop)
                assert np.array_equal(found, np.arange(start, stop) / 2)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < keys.nbytes / 2
