"""Small cases that DBSCAN tools get wrong, through the estimator and through the pipeline."""

import numpy as np
import pytest

from coexdbscan import CoExDBSCAN, CoExDBSCANError, MSEChange
from coexdbscan.core.sphere import KM_PER_DEGREE
from tests.archives import ranked, run_job, write_archive, write_granule

ON_A_LINE = {
    "eps is inclusive": ([0, 20], 20, 2, [0, 0]),
    "identical points": ([3, 3, 3], 1, 3, [0, 0, 0]),
    "a border links nothing": ([-2, -1.75, -1.5, -1, 0, 1, 1.5, 1.75, 2], 1, 4, [0] * 5 + [1] * 4),
    "the halo misjudges core": ([-1.25, -0.375, 0.375, 1.25], 1, 3, [0] * 4),
}
ON_THE_SPHERE = {
    "antimeridian": ([(179.99, 0), (-179.99, 0)], 5, 2, [0, 0]),
    "antimeridian in 0 to 360": ([(179.99, 0), (180.01, 0)], 5, 2, [0, 0]),
    "pole": ([(0, 89.99), (180, 89.99)], 5, 2, [0, 0]),
    "on the pole": ([(0, 90), (77, 90), (-120, -90)], 0.001, 2, [0, 0, -1]),
    "high latitude": ([(10, 80), (11, 80)], 25, 2, [0, 0]),
    "antipodes": ([(0, 0), (180, 0)], 30_000, 2, [0, 0]),
    "far apart in cells": ([(-100, -50)] * 2 + [(100, 50)] * 2, 1e-6, 2, [0, 0, 1, 1]),
} | {
    name: ([(x, 0) for x in line], eps * KM_PER_DEGREE, least, labels)
    for name, (line, eps, least, labels) in ON_A_LINE.items()
}


@pytest.mark.parametrize("name", ON_A_LINE)
def test_on_a_line(name):
    line, eps, least, labels = ON_A_LINE[name]
    assert CoExDBSCAN(eps, least).fit_predict(np.c_[line]).tolist() == labels


@pytest.mark.parametrize("name", ON_THE_SPHERE)
def test_on_the_sphere(tmp_path, client, name):
    positions, eps, least, labels = ON_THE_SPHERE[name]
    assert CoExDBSCAN(eps, least, metric="great_circle").fit_predict(positions).tolist() == labels
    source = write_archive(tmp_path / "in", positions, granules=1)
    for output, tiles in (("whole", {}), ("tiled", {"size": max(1, eps / 10_000)})):
        result = run_job(client, tmp_path / output, source, eps, least, tiles)
        assert ranked(result).label.tolist() == labels
        if name.startswith("antimeridian"):
            [cluster] = result.clusters().itertuples()
            assert (abs(cluster.lon), cluster.west, cluster.east) == pytest.approx(
                (180, 179.99, -179.99)
            )


def test_a_latitude_of_120_suggests_swapped_columns(tmp_path, client):
    with pytest.raises(ValueError, match=r"row 1 .* swapped"):
        CoExDBSCAN(metric="great_circle").fit([(0, 0), (10, 120)])
    source = write_archive(tmp_path / "in", [(0, 0), (10, 120)], granules=1)
    with pytest.raises(CoExDBSCANError, match=r"000\.nc.*swapped"):
        run_job(client, tmp_path / "out", source, 5, 2)
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


@pytest.mark.parametrize("spread", [0, 0.01])
def test_a_million_observations_within_one_eps(tmp_path, client, spread):
    positions = np.random.default_rng(0).uniform(-spread, spread, (1_000_000, 2)) + np.array(
        [30, 0]
    )
    source = write_archive(tmp_path / "in", positions, {"a": positions[:, 0]}, granules=1)
    gate = [MSEChange("a", "lat", 1)]
    for name, tiles, gates in (("a", {"max_points": 1000}, []), ("b", {"size": 30}, gate)):
        result = run_job(client, tmp_path / name, source, 5, 10, tiles, constraints=gates)
        assert result.clusters()["size"].tolist() == [1_000_000]


def test_a_nan_among_good_rows(tmp_path, client):
    positions = [(0, 0), (0, np.nan), (0, 0.01)]
    with pytest.raises(ValueError, match="NaN in row 1"):
        CoExDBSCAN().fit(positions)
    result = run_job(
        client, tmp_path / "out", write_archive(tmp_path / "in", positions, granules=1), 5, 2
    )
    assert ranked(result)["index"].tolist() == [0, 2]
    assert result.granules[["kept", "dropped"]].values.tolist() == [[2, 1]]


@pytest.mark.parametrize(
    ("field", "eps", "least"),
    [("eps", np.nan, 2), ("eps", 0, 2), ("eps", -1, 2), ("min_samples", 1, 0)],
)
def test_bad_parameters_are_named(tmp_path, field, eps, least):
    with pytest.raises(ValueError, match=field):
        CoExDBSCAN(eps, least).fit([[0]])
    with pytest.raises(ValueError, match=field):
        run_job(None, tmp_path / "out", {"granules": "absent"}, eps, least)


def test_nothing_to_cluster(tmp_path, client):
    with pytest.raises(CoExDBSCANError, match="match"):
        run_job(client, tmp_path / "out", {"granules": str(tmp_path / "*.nc")}, 5, 2)
    source = write_archive(tmp_path / "in", [(0, 0), (0, 0.01)], granules=1)
    with pytest.raises(CoExDBSCANError, match="2 by where"):
        run_job(client, tmp_path / "out", source | {"where": "lat > 5"}, 5, 2)
    assert [path.name for path in tmp_path.iterdir()] == ["in"]
    write_granule(tmp_path / "in" / "empty.nc", [], [])
    assert run_job(client, tmp_path / "out", source, 5, 2).granules.kept.tolist() == [2, 0]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "out"]
