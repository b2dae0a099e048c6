import os
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from benchmarks.paper import scores
from coexdbscan import BacteriaFarm, CoExDBSCAN, LocalSlope, MSEChange
from coexdbscan.core.sphere import unit_vectors
from coexdbscan.synthetic import paper_data


@pytest.fixture
def frame():
    return pd.DataFrame(paper_data()[0], columns=["x", "y", "z"])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_check_estimator():
    check_estimator(CoExDBSCAN())


def test_names_numbers_clones_and_pickles_agree(frame):
    expected = CoExDBSCAN(0.1, 20, constraints=[MSEChange(0, 2, 9e-6)]).fit_predict(frame.values)
    model = CoExDBSCAN(
        0.1, 20, spatial_dims=["x", "y", -1], constraints=[MSEChange("x", "z", 9e-6)]
    )
    frame.insert(0, "note", "text")
    frame.insert(0, "unused", np.nan)
    for copy in (clone(model), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.fit_predict(frame), expected)
        assert copy.feature_names_in_.tolist() == list(frame)


def test_pipelines_and_grid_search(frame):
    def score(model, points, truth):
        return adjusted_rand_score(truth, model[-1].labels_)

    scaler = StandardScaler(with_std=False).set_output(transform="pandas")
    grid = {"coexdbscan__constraints": [[], [LocalSlope(["x", "y"], "z", 0.1)]]}
    everything = [(np.arange(len(frame)),) * 2]
    search = GridSearchCV(
        make_pipeline(scaler, CoExDBSCAN(0.05, 5)), grid, scoring=score, cv=everything
    )
    assert search.fit(frame, paper_data()[1]).best_index_ == 1


def test_float32_is_computed_in_float64():
    points = np.array([[0], [0.1]], np.float32)  # slightly more than 0.1 apart
    assert CoExDBSCAN(0.1, 2).fit_predict(points).tolist() == [-1, -1]


@pytest.mark.parametrize("writeable", [True, False])
def test_input_is_left_alone(frame, writeable):
    points, weights = np.ascontiguousarray(frame.values).copy(), np.ones(len(frame))
    points.flags.writeable = weights.flags.writeable = writeable
    CoExDBSCAN(0.3, constraints=[LocalSlope(0, 2, 1)]).fit(points, sample_weight=weights)
    np.testing.assert_array_equal(points, frame.values)
    assert (weights == 1).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"spatial_dims": ["xx"]}, "did you mean 'x'"),
        ({"constraints": [MSEChange(0, 7, 1)]}, "no column 7"),
        ({"metric": "great_circle"}, "two spatial_dims"),
        ({"metric": "cosine"}, "metric must be one of"),
        ({"spatial_dims": ["x", 0]}, "only once"),
        ({"metric": "precomputed"}, "square"),
    ],
)
def test_bad_options(frame, options, message):
    with pytest.raises(ValueError, match=message):
        CoExDBSCAN(**options).fit(frame)


@pytest.mark.parametrize("estimator", [CoExDBSCAN, BacteriaFarm])
def test_what_scientists_pass_by_mistake(estimator):
    with pytest.raises(ValueError, match="longitude first"):
        estimator(metric="great_circle").fit(pd.DataFrame({"Latitude": [1, 2], "lon": [3, 4]}))
    with pytest.raises(ValueError, match="NaN"):
        estimator().fit(np.ma.masked_equal([[1, 2], [-9999, 3]], -9999))


def test_the_papers_table():
    assert scores("CoExDBSCAN") == pytest.approx((0.232, 0.669), abs=5e-4)
    assert scores("DBSCAN") == pytest.approx((0.104, 0.498), abs=5e-4)
    assert np.mean([scores("LocalSlope", seed)[0] for seed in range(100, 110)]) >= 0.85


def test_unit_vectors_are_accurate_to_rounding():
    lon, lat = np.random.default_rng(0).uniform([[-360], [-90]], [[360], [90]], (2, 100_000))
    x, y = np.radians([lon, lat])
    expected = np.column_stack([np.cos(y) * np.cos(x), np.cos(y) * np.sin(x), np.sin(y)])
    np.testing.assert_allclose(unit_vectors(lon, lat), expected, rtol=0, atol=1e-15)


def test_a_second_process_compiles_nothing(tmp_path):
    code = (
        "from numba.core.event import install_recorder\n"
        "from coexdbscan import CoExDBSCAN, MSEChange\n"
        "with install_recorder('numba:run_pass') as passes:\n"
        "    CoExDBSCAN(constraints=[MSEChange(0, 1, 1)]).fit([[0, 1]] * 9)\n"
        "print(len(passes.buffer))"
    )
    command, env = [sys.executable, "-c", code], os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    first, second = (int(subprocess.check_output(command, env=env)) for _ in range(2))
    assert first > second == 0


def test_kernels_work_with_nowhere_to_cache(tmp_path):
    (tmp_path / "file").touch()
    code = "from coexdbscan.core.sphere import unit_vectors; print(unit_vectors([0], [90])[0, 2])"
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "file")}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment) == b"1.0\n"
