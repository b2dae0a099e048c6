"""Which observations are held out: single ones at random, or whole spatial blocks.

A random observation has close neighbours among the rest, which give its value away wherever a
field is smooth. The inside of a block has none. Blocks are the squares of a grid with a random
offset, and are dealt into five folds of about equal size, so that five splits hold out each once.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.sphere import KM_PER_DEGREE, lon_lat

CLUSTERED_SHARE = 0.8
_FOLDS = 5
_DEFAULT_BLOCKS = 50
_SIZING_POINTS = 20_000  # these decide the default size
_SIZING_STEPS = 2.0 ** (-np.arange(120) / 4)  # the sizes to try, as shares of the extent


class Draw(NamedTuple):
    """One of the splits that a seed decides. `block_size` is in the unit of eps, if given."""

    seed: int = 0
    number: int = 0
    block_size: float | None = None


def held_points(count: int, draw: Draw) -> NDArray[np.bool_]:
    """A random fifth of this many rows."""
    order = np.random.default_rng((draw.seed, draw.number)).permutation(count)
    held = np.ones(count, np.bool_)
    held[order[: max(int(CLUSTERED_SHARE * count), 1)]] = False
    return held


class Blocks:
    """Squares of one `size` over positions of shape (n, d), or over unit vectors.

    On the sphere they lie in bands of latitude, and `size` is in km. In more than two flat
    dimensions they are cubes.
    """

    def __init__(self, positions: NDArray, on_sphere: bool, size: float | None = None) -> None:
        self._on_sphere = on_sphere
        self._at = np.column_stack(lon_lat(positions)) * KM_PER_DEGREE if on_sphere else positions
        self.size = size or self._default_size()

    def held(self, draw: Draw) -> NDArray[np.bool_]:
        """The rows in one fold of the blocks, or none if that would be all."""
        dealing, fold = divmod(draw.number, _FOLDS)
        random = np.random.default_rng((draw.seed, dealing, _FOLDS))
        block = self._numbered(self._at, self.size, random.uniform(size=self._at.shape[1:]))
        block = random.permutation(block.max() + 1)[block]
        sizes = np.bincount(block)
        rows_before = np.cumsum(sizes) - sizes
        held = (rows_before * _FOLDS // len(block) == fold)[block]
        return ~held if held.all() else held

    def _default_size(self) -> float:
        """The largest size at which a typical observation's block holds a fiftieth of them.

        Counting observations, and not blocks, keeps gaps and far outliers from deciding it.
        """
        sample = np.random.default_rng(0).permutation(len(self._at))[:_SIZING_POINTS]
        at, offset = self._at[sample], np.full(self._at.shape[1], 0.5)
        sizes = (np.ptp(at, axis=0).max() or 1.0) * _SIZING_STEPS
        distinct = len(np.unique(at, axis=0))
        for size in sizes:
            shares = np.bincount(self._numbered(at, size, offset)) / len(at)
            if shares @ shares <= 1 / _DEFAULT_BLOCKS or len(shares) == distinct:
                break
        return float(f"{size:.2g}")

    def _numbered(self, at: NDArray, size: float, offset: NDArray) -> NDArray[np.intp]:
        """Each row's block, counting from 0. `offset` shifts the grid by shares of a block."""
        steps = at / size + offset
        if self._on_sphere:
            band = (np.floor(steps[:, 1]) + 0.5 - offset[1]) * size / KM_PER_DEGREE
            narrowing = np.cos(np.radians(band.clip(-90, 90)))
            steps[:, 0] = at[:, 0] * narrowing / size + offset[0]
        block = np.zeros(len(at), np.intp)
        for axis in np.floor(steps).T:
            values, place = np.unique(axis, return_inverse=True)
            block = np.unique(block * len(values) + place, return_inverse=True)[1]
        return block
