"""Limits are inclusive, whatever rounding did to the values."""

import numpy as np
import pytest

from coexdbscan import CoExDBSCAN, LocalSlope, MaxDifference
from tests.archives import ranked, run_job, write_archive

STEPS = np.arange(600)
SERIES = {
    "times": (1.7e9 + STEPS * 0.33, 0.33),
    "times before 1970": (-2e9 + STEPS * 0.001, 0.001),
    "tenths": (STEPS * 0.1, 0.1),
    "packed with an offset": ((STEPS - 300) * 0.01 + 273.15, 0.01),
    "Celsius from kelvin": ((STEPS - 300) * 0.1 + 273.15 - 273.15, 0.1),
    "float32": (np.float32(280 + STEPS * 0.1), 0.1),
    "tiny": (STEPS * 1e-21, 1e-21),
    "large whole numbers": (1.7e9 + STEPS * 128, 128),
}


def clusters(values, limit, form):
    data = np.c_[np.zeros(len(values)), values]
    if form == "constraint":
        model = CoExDBSCAN(1, 1, spatial_dims=[0], constraints=[MaxDifference(1, limit)])
    else:
        model = CoExDBSCAN(1, 1, subspace={1: limit}, metric=form)
    return model.fit_predict(data).max() + 1


@pytest.mark.parametrize("form", ["constraint", "euclidean", "manhattan", "chebyshev"])
@pytest.mark.parametrize("name", SERIES)
def test_steps_of_the_limit_join_and_longer_ones_do_not(name, form):
    values, step = SERIES[name]
    assert clusters(values, step, form) == 1
    assert clusters(np.repeat(values[:40], 500), step, form) == 1  # crowded cells have trees
    assert clusters(values, step * 0.997, form) == len(values)


@pytest.mark.parametrize("form", ["constraint", "euclidean"])
def test_a_huge_value_widens_no_other_pairs_limit(form):
    assert clusters([0.1, 0.2, 0.3000001, 1e15], 0.1, form) == 3


def test_a_limit_of_zero_means_equal():
    assert clusters([2.0**53, 2.0**53 - 1, 2.0**53], 0, "constraint") == 2


def test_slopes_exactly_the_tolerance_apart():
    """The balls of the two points in the middle have slopes of 0.3 and 0.4."""
    data = [[0, -1, -0.3], [1, 0, 0], [2, 0, 0], [3, 1, 0.4]]
    model = CoExDBSCAN(1, 1, spatial_dims=[0], constraints=[LocalSlope(1, 2, 0.1)])
    assert model.fit_predict(data).tolist() == [0] * 4


@pytest.mark.parametrize("tiles", [{}, {"size": 90}])
@pytest.mark.parametrize(
    "clustering",
    [
        {"constraints": [{"type": "max_difference", "dim": "time", "limit": "330 ms"}]},
        {"constraints": [{"type": "max_difference", "dim": "a", "limit": 0.1}]},
        {"subspace": {"time": "330 ms"}},
        {"subspace": {"a": 0.1}},
    ],
)
def test_in_a_job(tmp_path, client, clustering, tiles):
    steps = np.delete(STEPS, 400)
    source = write_archive(
        tmp_path / "in", np.ones((599, 2)), {"time": steps * 0.33, "a": steps * 0.1}
    )
    result = run_job(client, tmp_path / "out", source, 5, 2, tiles, **clustering)
    assert ranked(result).label.tolist() == [0] * 400 + [1] * 199
