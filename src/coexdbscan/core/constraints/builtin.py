"""The built-in constraints. Listing a class in `BUILTIN` makes it a `type` in job files."""

import math

from numpy.typing import NDArray

from coexdbscan.core.constraints.kinds import (
    AdmitConstraint,
    AtLeast,
    Constraint,
    Dim,
    Dims,
    ExpandConstraint,
    MergeConstraint,
    PairConstraint,
)
from coexdbscan.core.rounding import ARITHMETIC, LARGEST_SHARE, rounding
from coexdbscan.core.summary import Summary, mse, residual, slopes, variance
from coexdbscan.errors import ConstraintError


class MaxDifference(PairConstraint):
    """Points are neighbours only if they differ by at most `limit` in `dim`, but for rounding."""

    dim: Dim
    limit: float

    def validate(self) -> None:
        self.require_at_least_zero("limit")

    def holds(self, p: NDArray, q: NDArray) -> bool:
        a, b, limit = p[self.dim], q[self.dim], self.limit
        excess = abs(a - b) - limit
        if 0 < excess <= 2 * LARGEST_SHARE * limit:
            return excess <= rounding(a, limit) + rounding(b, limit)
        return abs(a - b) <= limit


class LocalSlope(PairConstraint):
    """Points are neighbours only if their slopes of `y` on `x` are at most `tolerance` apart.

    Each point's slopes are fitted over all points within eps of it.
    """

    x: Dims
    y: Dim
    tolerance: float

    def validate(self) -> None:
        self.require_at_least_zero("tolerance")

    def measure(self, ball: Summary, out: NDArray) -> None:
        for i, slope in enumerate(slopes(ball, self.x, self.y)):
            out[i] = slope

    def holds(self, p: NDArray, q: NDArray) -> bool:
        allowed = self.tolerance * (1 + ARITHMETIC)
        if len(p) == 2:  # one slope needs no square root
            return abs(p[0] - q[0]) <= allowed
        distance = 0.0
        for i in range(len(p)):
            distance += (p[i] - q[i]) ** 2
        return math.sqrt(distance) <= allowed


class MSEChange(ExpandConstraint):
    """A core point expands only if it changes the MSE of `y` on `x` by less than `delta`."""

    x: Dims
    y: Dim
    delta: float

    def validate(self) -> None:
        self.require_at_least_zero("delta")

    def holds(self, before: Summary, after: Summary, p: NDArray) -> bool:
        return abs(mse(after, self.x, self.y) - mse(before, self.x, self.y)) < self.delta


class ResidualRatio(AdmitConstraint):
    """A point joins only if its squared residual is at most `delta` times the cluster's MSE.

    A cluster of fewer than `min_samples` points admits any. After Ertl et al., ICCS 2021.
    """

    x: Dims
    y: Dim
    delta: float

    def validate(self) -> None:
        self.require_at_least_zero("delta")

    def holds(self, before: Summary, after: Summary, p: NDArray) -> bool:
        if before.count < self.min_samples:  # type: ignore[attr-defined]
            return True
        usual = mse(before, self.x, self.y)
        allowed = (self.delta * usual if usual else 0.0) + 1e-12 * variance(after, self.y)
        return residual(after, self.x, self.y, p) ** 2 <= allowed


class SameFit(MergeConstraint):
    """Divides clusters into regions that each have their own least-squares fit of `y` on `x`.

    By default it keeps only the borders that neither noise nor a smooth random field could
    explain. Nothing needs scaling, and the regions depend on neither the order of rows nor the
    tiling.

    Parameters
    ----------
    x : dimension or list of them, optional
        Without it, regions have an even `y`.
    y : dimension or list of them
        Several add their costs, each against its own scatter.
    error : dimension, optional
        Each observation's standard error, up to a common factor. It must be above 0.
    penalty : float, optional
        Keep every border that lowers the squared residuals by twice this many variances, with or
        without evidence. A larger one gives fewer regions.
    n_clusters : int, optional
        Ask for this many regions instead.
    """

    x: Dims = None
    y: Dims = None
    error: Dims = None

    def validate(self) -> None:
        named = self.named_dims()
        if len(named["error"]) > 1:
            raise ConstraintError(f"SameFit: error must name one dimension, not {self.error!r}")

    def error_dim(self) -> int | None:
        fields = [field for field, dims in self.named_dims().items() for _ in dims]
        return fields.index("error") if "error" in fields else None

    def is_least_squares(self) -> bool:
        return type(self).cost is SameFit.cost

    def describe(self) -> dict[str, object]:
        return {key: value for key, value in super().describe().items() if key != "error" or value}

    def _may_be_empty(self, field: str) -> bool:
        return field in ("x", "error")

    def cost(self, a: Summary, b: Summary, both: Summary) -> float:
        total = 0.0
        for y in self.y:
            together = both.count * mse(both, self.x, y)
            apart = a.count * mse(a, self.x, y) + b.count * mse(b, self.x, y)
            total += (together - apart) / (2 * self.noise[y] ** 2)  # type: ignore[attr-defined]
        return total


BUILTIN: dict[str, type[Constraint]] = {
    "at_least": AtLeast,
    "local_slope": LocalSlope,
    "max_difference": MaxDifference,
    "mse_change": MSEChange,
    "residual_ratio": ResidualRatio,
    "same_fit": SameFit,
}
