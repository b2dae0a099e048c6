"""The synthetic data of Ertl, Meyer, Schneider and Streit (KDIR 2020), Table 1."""

import numpy as np
from numpy.typing import NDArray

_PER_CLASS = 1000


def paper_data(seed: int = 1234) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Two planes and a noisy line that overlap: points of shape (3000, 3), and their classes."""
    random = np.random.RandomState(seed)

    def plane(x_slope: float, y_slope: float) -> NDArray[np.float64]:
        x, y = random.rand(_PER_CLASS, 2).T
        return np.column_stack([x, y, x_slope * x + y_slope * y])

    shallow = plane(0.1, 0.1)
    x = np.linspace(0, 1, _PER_CLASS)
    y, z = -0.5 * x + 0.2 + random.normal(0, 0.01, (2, _PER_CLASS))
    steep = plane(0.4, 0.2)
    points = np.concatenate([shallow, steep, np.column_stack([x, y, z])])
    return points, np.repeat(np.arange(3), _PER_CLASS)
