"""The size and shape of the pixels in a small area, from the spacing within each granule."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.compile.jit import kernel, step

_SAMPLES = 24
_FEWEST_SAMPLES = 6  # that show a regular spacing to be no accident
_SAME_PLACE = 1e-5  # degrees, or about a metre
_OFF_LATTICE = 0.2  # pixels
_ON_LATTICE = 0.85  # the share of the samples that makes a lattice
_EVEN = 1.5  # the most that an even spacing varies, as a ratio


class Pixel(NamedTuple):
    """A parallelogram, and how far apart such pixels may lie with nothing missing between them."""

    sides: NDArray[np.float64]  # (2, 2): a side in each row, in degrees of the plane
    gap: float  # in pixels
    bucket: float  # the side, in pixels, of a square that is seldom empty by chance
    is_sound: bool  # whether enough observations lie regularly for it to be more than a guess

    @property
    def is_lattice(self) -> bool:
        return self.is_sound and self.gap == 1

    def helped_by(self, wider: "Pixel | None") -> "Pixel":
        """Return this pixel, unless it is a guess and that of a wider area is sound."""
        if self.is_sound or not (wider and wider.is_sound):
            return self
        return self._replace(is_sound=True) if wider.is_like(self) else wider

    def is_like(self, other: "Pixel") -> bool:
        """Return whether either pixel would serve for the observations of both."""
        steps = other.sides @ np.linalg.inv(self.sides)
        whole_steps = np.rint(steps)
        is_close = np.abs(steps - whole_steps).max() <= _OFF_LATTICE * min(self.gap, 2)
        return self.gap == other.gap and is_close and round(abs(np.linalg.det(whole_steps))) == 1

    @property
    def reach(self) -> float:
        """How many degrees away an observation can matter."""
        return self.gap * float(np.hypot(*self.sides.T).sum())


def estimate_pixel(
    x: NDArray, y: NDArray, is_candidate: NDArray, granule: NDArray, longest: float
) -> Pixel:
    """Return the pixel of a sample of the candidates, in whatever order the observations come.

    Observations that are more than `longest` apart are not adjacent pixels.
    """
    rows = np.full(_SAMPLES, -1)
    _sample(x, y, is_candidate, granule, np.full(_SAMPLES, np.inf), rows)
    rows = rows[rows >= 0]
    sides = np.zeros((len(rows), 2, 2))
    _find_sides(x, y, granule, rows, longest, np.empty(len(x), np.int64), sides)
    sides = sides[sides[:, 0].any(axis=1)]
    if not len(sides):
        return Pixel(np.eye(2) * longest / 3, 1.0, 1.0, False)
    are_enough = len(sides) >= max(_FEWEST_SAMPLES, len(rows) / 2)
    typical = _lattice(sides)
    if typical >= 0:
        return Pixel(sides[typical], 1.0, 1.0, are_enough)
    lengths = np.sort(np.hypot(*sides[:, 1].T))
    low, middle, high = (lengths[int(share * len(lengths))] for share in (0.2, 0.7, 0.9))
    if high < _EVEN * low:
        return Pixel(np.eye(2) * middle, 1.5, 1.4, are_enough)
    # Among random points, the chance that a square of gap + 1/2 is empty is exp(-16).
    return Pixel(np.eye(2) * middle, 3.5, 2.0, False)


def near_clusters(x: NDArray, y: NDArray, label: NDArray) -> NDArray[np.bool_]:
    """Return which rows to sample: those in clusters, and their neighbours if those are few."""
    is_clustered = label >= 0
    if np.count_nonzero(is_clustered) >= _SAMPLES:
        return is_clustered
    squared = ((x - x[is_clustered, None]) ** 2 + (y - y[is_clustered, None]) ** 2).min(axis=0)
    last = min(_SAMPLES, len(x)) - 1
    return squared <= np.partition(squared, last)[last]


@kernel
def _sample(
    x: NDArray, y: NDArray, is_candidate: NDArray, granule: NDArray, lowest: NDArray, rows: NDArray
) -> None:
    """Choose rows by a hash of their positions."""
    for row in range(len(x)):
        if is_candidate[row]:
            mixed = np.int64(x[row] * 1e9) * 0x2545F4914F6CDD1D + np.int64(y[row] * 1e9)
            mixed = (mixed ^ mixed >> 29) * 0x5851F42D4C957F2D + granule[row]
            mixed = (mixed ^ mixed >> 32) * 0x2545F4914F6CDD1D
            slot = (mixed >> 40 & 0xFFFF) * _SAMPLES >> 16
            if mixed & 0xFFFFFFFFFF < lowest[slot]:
                lowest[slot], rows[slot] = mixed & 0xFFFFFFFFFF, row


@step
def _nearest(
    x: NDArray, y: NDArray, row: int, others: NDArray, line_x: float, line_y: float
) -> tuple[float, float]:
    """The shortest step to one of the others that is 30° or more off a line, or (0, 0)."""
    best = (math.inf, 0.0, 0.0)
    for other in others:
        dx, dy = x[other] - x[row], y[other] - y[row]
        squared = dx * dx + dy * dy
        is_off = 4 * (dx * line_y - dy * line_x) ** 2 >= squared * (line_x**2 + line_y**2)
        if is_off and squared > _SAME_PLACE**2 and (squared, dx, dy) < best:
            best = (squared, dx, dy)
    return best[1], best[2]


@kernel
def _find_sides(
    x: NDArray,
    y: NDArray,
    granule: NDArray,
    rows: NDArray,
    longest: float,
    near: NDArray,
    sides: NDArray,
) -> None:
    """The steps to each row's nearest neighbour, and to the nearest in another direction."""
    for sample, row in enumerate(rows):
        count, own_x, own_y, own_granule = 0, x[row], y[row], granule[row]
        for other in range(len(x)):
            squared = (x[other] - own_x) ** 2 + (y[other] - own_y) ** 2
            if squared <= longest * longest and granule[other] == own_granule:
                near[count] = other
                count += 1
        ax, ay = _nearest(x, y, row, near[:count], 0.0, 0.0)
        bx, by = _nearest(x, y, row, near[:count], ax, ay)
        if bx == 0 and by == 0:  # a lone line, whose pixels are taken to be square
            bx, by = -ay, ax
        sides[sample, 0, 0], sides[sample, 0, 1] = ax, ay
        sides[sample, 1, 0], sides[sample, 1, 1] = bx, by


@kernel
def _lattice(sides: NDArray) -> int:
    """The sample whose sides best span a lattice that nearly all the others lie on, or -1."""
    best, least = -1, math.inf
    for sample in range(len(sides)):
        ax, ay = sides[sample, 0, 0], sides[sample, 0, 1]
        bx, by = sides[sample, 1, 0], sides[sample, 1, 1]
        scale = 1 / (ax * by - ay * bx)
        agreeing, total = 0, 0.0
        for other in range(len(sides)):
            error = 0.0
            for side in range(2):
                dx, dy = sides[other, side, 0], sides[other, side, 1]
                u, v = (dx * by - dy * bx) * scale, (ax * dy - ay * dx) * scale
                error = max(error, abs(u - np.rint(u)), abs(v - np.rint(v)))
                if not 0.5 < max(abs(u), abs(v)) < 2.5:
                    error = 0.5
            agreeing += error <= _OFF_LATTICE
            total += error
        if agreeing >= _ON_LATTICE * len(sides) and total < least:
            best, least = sample, total
    return best
