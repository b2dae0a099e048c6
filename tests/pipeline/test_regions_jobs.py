"""Merge constraints as jobs write them: keys, reruns, empty windows and users' own modules."""

import signal

import numpy as np
import pandas as pd
import pytest
import yaml

from coexdbscan import CoExDBSCAN, SameFit, run
from coexdbscan.errors import CoExDBSCANError, JobError
from coexdbscan.pipeline.methods.registry import load_job
from tests.archives import ranked, write_archive, write_granule
from tests.pipeline.processes import alive, until
from tests.pipeline.runs import Run, tiled_job, windows_of
from tests.regions_scenes import CloseMeans, lattice, with_values

pytestmark = pytest.mark.slow

POSITIONS = lattice(30, 30) - 14.5
TABLE = with_values(np.random.default_rng(0), POSITIONS, (POSITIONS[:, 0] + 15) // 10)
TILINGS = [{}, {"size": 45}]
MODULE = """
import numpy as np
from coexdbscan import Dim, MergeConstraint

class Own(MergeConstraint):
    y: Dim
    limit: float

    def cost(self, a, b, both):
        apart = abs(a.mean[self.y] - b.mean[self.y])
        {}
"""


def write_job(folder, constraint, tiles=None, table=TABLE, **clustering):
    if not (folder / "granules").exists():
        write_archive(folder / "granules", POSITIONS, table[["a", "b", "c"]].to_dict("series"))
    job = {
        "input": {"granules": "granules", "variables": {name: name for name in "abc"}},
        "clustering": {"eps": "170 km", "min_samples": 4, "constraints": constraint, **clustering},
        "tiles": tiles or {},
        "output": "out.zarr",
    }
    (folder / "job.yaml").write_text(yaml.safe_dump(job))
    return folder / "job.yaml"


def in_memory(constraint):
    model = CoExDBSCAN(170, 4, metric="great_circle", spatial_dims=[0, 1], constraints=[constraint])
    return model.fit_predict(TABLE)


@pytest.mark.parametrize(
    "keys",
    [
        {"y": "c"},
        {"x": "a", "y": ["b", "c"], "n_clusters": 6},
        {"x": ["a", "c"], "y": "b", "penalty": float("inf")},
    ],
)
def test_same_fit_in_a_job_is_stored_and_not_run_twice(tmp_path, client, keys):
    path = write_job(tmp_path, {"type": "same_fit", **keys}, {"size": 45})
    result = run(path, client=client, progress=False)
    labels = in_memory(SameFit(**keys))
    np.testing.assert_array_equal(ranked(result).label, labels)
    assert list(result.clusters()["size"]) == list(np.bincount(labels + 1)[1:])

    assert result.job.identity() == load_job(path).identity()
    for job in (path, result.job):
        assert not run(job, client=client, progress=False).summary.windows


def test_a_jobs_identity_follows_its_meaning_and_not_its_spelling(tmp_path):
    def identity(**keys):
        return str(load_job(write_job(tmp_path, {"type": "same_fit", **keys})).identity())

    assert identity(y="c") == identity(x=[], y=["c"]) == identity(x=None, y="c", penalty=None)
    assert identity(y="c", penalty=3) == identity(y="c", penalty=3.0)
    others = [{}, {"x": "a"}, {"penalty": 3}, {"n_clusters": 3}, {"n_clusters": 4}]
    assert len({identity(y="c", **keys) for keys in others}) == len(others)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"x": "a"}, "y must name"),
        ({"y": "d"}, "'d'"),
        ({"y": "c", "n_cluster": 3}, "n_clusters"),
        ({"y": "c", "n_clusters": 0}, "n_clusters must be"),
        ({"y": "c", "n_clusters": True}, "n_clusters cannot be true"),
        ({"y": "c", "penalty": "high"}, "penalty must be"),
    ],
)
def test_bad_keys_are_refused(tmp_path, keys, message):
    with pytest.raises(JobError, match=message):
        load_job(write_job(tmp_path, {"type": "same_fit", **keys}))


@pytest.mark.parametrize("tiles", TILINGS)
@pytest.mark.parametrize("min_samples", [1, 2])
def test_windows_may_be_empty_or_nearly_so(tmp_path, client, tiles, min_samples):
    """Day 0 has one observation, day 1 no valid one, day 2 scattered ones and day 3 a pair."""
    day, lon = np.array([0, 1, 2, 2, 2, 3, 3]), np.array([0, 0, -60, 0.5, 60, -0.1, 0.1])
    values = [1, np.nan, 1, 2, 3, 4, 5]
    write_granule(tmp_path / "granules" / "0.nc", lon, 0 * lon, time=86400 * day, c=values)
    constraint = {"type": "same_fit", "y": "c"}
    job = {
        "input": {"granules": str(tmp_path / "granules"), "variables": {"c": "c"}},
        "window": "1 day",
        "clustering": {"eps": "170 km", "min_samples": min_samples, "constraints": constraint},
        "tiles": tiles,
        "output": str(tmp_path / "out.zarr"),
    }
    expected = {1: [0, 0, 1, 2, 0, 0], 2: [-1, -1, -1, -1, 0, 0]}[min_samples]
    assert list(ranked(run(job, client=client, progress=False)).label) == expected


def test_a_users_constraint_runs_in_tiles_and_an_edit_makes_another_job(tmp_path, client):
    module = tmp_path / "own_merge.py"
    module.write_text(MODULE.format("return np.inf if apart > self.limit else apart / self.limit"))
    constraint = {"type": "own_merge:Own", "y": "c", "limit": 0.5, "penalty": 2}
    path = write_job(tmp_path, constraint, {"size": 45})
    result = run(path, client=client, progress=False)
    np.testing.assert_array_equal(ranked(result).label, in_memory(CloseMeans("c", 0.5, penalty=2)))
    assert len(result.clusters()) >= 3
    identity = load_job(path).identity()
    assert result.job.identity() == identity

    module.write_text(MODULE.format("return 0"))
    assert load_job(path).identity() != identity
    with pytest.raises(CoExDBSCANError, match="overwrite"):
        run(path, client=client, progress=False)
    assert len(run(path, client=client, progress=False, overwrite=True).clusters()) == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [("return a.mean[7]", "`cost` raised"), ("return a.size", "Own.cost cannot be compiled")],
)
def test_a_users_broken_constraint_is_named(tmp_path, client, line, message):
    (tmp_path / "own_merge.py").write_text(MODULE.format(line))
    path = write_job(tmp_path, {"type": "own_merge:Own", "y": "c", "limit": 1}, {"size": 45})
    with pytest.raises(CoExDBSCANError, match=message):
        run(path, client=client, progress=False)


@pytest.mark.parametrize(
    ("stop", "size", "advice"),
    [
        ({}, 1, "lower penalty or give n_clusters"),
        ({}, 500, "lower min_cluster_size"),
        ({}, 1000, "lower min_cluster_size"),
        ({"n_clusters": 1}, 1, None),
    ],
)
def test_the_advice_after_one_region_names_what_decides(tmp_path, client, stop, size, advice):
    shuffled = pd.DataFrame(np.random.default_rng(0).normal(size=(900, 3)), columns=list("abc"))
    constraint = {"type": "same_fit", "y": "c", **stop}
    path = write_job(tmp_path, constraint, table=shuffled, min_cluster_size=size)
    given = run(path, client=client, progress=False).summary.advice
    assert advice in given.lower() if advice else not given
    assert "add or tighten" not in given


def test_a_run_says_when_it_cannot_find_as_many_regions(tmp_path, client):
    constraint = {"type": "same_fit", "y": "c", "n_clusters": 8}
    result = run(write_job(tmp_path, constraint, min_cluster_size=200), client, progress=False)
    assert 1 < result.windows.clusters.item() < 8
    assert "too few for n_clusters" in result.summary.advice


def test_a_run_killed_while_it_divides_resumes_to_the_same_regions(tmp_path, client):
    job, output = tiled_job(tmp_path), tmp_path / "killed.zarr"
    [given] = job["clustering"]["constraints"]
    job["clustering"]["constraints"] = [{"type": "same_fit", "x": given["x"], "y": given["y"]}]
    run({**job, "output": str(tmp_path / "whole.zarr")}, client=client, progress=False)

    process = Run(tmp_path, job, output, "--workers", "2")
    process.reach("divide")
    children = process.children(recursive=True)
    process.kill()
    process.finish(-signal.SIGKILL)
    until(lambda: not alive(children), 10)
    Run(tmp_path, job, output, "--workers", "2").finish()
    assert windows_of(output) == windows_of(tmp_path / "whole.zarr")
