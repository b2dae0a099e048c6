"""The generated regions are what their docstrings say."""

import numpy as np
import pytest
from scipy import ndimage

from coexdbscan.synthetic.regimes import LAYOUTS, grid_regimes, touching_masses


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_grid_has_five_connected_regimes(layout):
    points, truth = grid_regimes(layout, noise=0, seed=3)
    slopes = []
    for region in range(5):
        inside = truth == region
        assert inside.sum() >= 10
        assert ndimage.label(inside.reshape(25, 25), np.ones((3, 3)))[1] == 1
        slopes.append(np.linalg.lstsq(points[inside, 2:4], points[inside, 4], rcond=None)[0])
    np.testing.assert_allclose(np.sort(slopes, axis=0).T, [range(-2, 3)] * 2, atol=1e-9)

    noisy, _ = grid_regimes(layout, noise=0.3, seed=3)
    assert np.std(noisy[:, 4] - points[:, 4]) == pytest.approx(0.3, rel=0.1)


def test_each_mass_has_a_line_with_a_scatter_of_one():
    positions = np.random.default_rng(0).uniform(0, 60, (20_000, 2))
    points, truth = touching_masses(positions, masses=4, seed=1)
    np.testing.assert_array_equal(points[:, :2], positions)
    for mass in range(4):
        x, y = points[truth == mass, 2:].T
        line = np.polyfit(x, y, 1)
        assert 0.15 < line[0] < 1.05
        assert np.std(y - np.polyval(line, x)) == pytest.approx(1, rel=0.1)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="layout must be one of"):
        grid_regimes("round")
    with pytest.raises(ValueError, match=r"shape \(n, 2\)"):
        touching_masses(np.zeros((100, 3)))
