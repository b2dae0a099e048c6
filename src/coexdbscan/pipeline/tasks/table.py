"""The cluster table: what it holds, and how it is summed up from any split of a window."""

from collections.abc import Iterable
from itertools import combinations_with_replacement

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.moments import Moments, fit_lines, merge_moments, moments_of
from coexdbscan.core.sphere import lon_lat, unit_vectors
from coexdbscan.pipeline.tasks.observations import Observations
from coexdbscan.pipeline.tasks.recipe import Recipe

# The values that are summed start with the unit vector and with longitude in [0, 360).
_VECTOR, _LON_FROM_0, _COLUMNS = slice(0, 3), 3, 4
_BLOCK = 8000  # rows whose values stay in cache


class Table:
    """Turns labelled observations into parts, and parts into one row per cluster."""

    def __init__(self, recipe: Recipe) -> None:
        self._features = recipe.columns
        self._inputs = recipe.names[1:]
        self._width = _COLUMNS + len(self._inputs)
        self._fits = recipe.settings.regressions() if recipe.settings else []
        groups = [[name] for name in recipe.columns] + [[*x, y] for x, y in self._fits]
        pairs = (combinations_with_replacement(sorted(map(self._at, g)), 2) for g in groups)
        self._pairs = list(dict.fromkeys(pair for each in pairs for pair in each))
        self._pair_array = np.array(self._pairs, np.int64).reshape(-1, 2)

    def _at(self, name: str) -> int:
        return _COLUMNS + self._inputs.index(name)

    def _values(self, observations: Observations) -> NDArray[np.float64]:
        lon, values = observations["lon"], np.empty((self._width, len(observations)))
        values[_VECTOR] = unit_vectors(lon, observations["lat"]).T
        values[_LON_FROM_0] = lon + 360.0 * (lon < 0)
        for name in self._inputs:
            values[self._at(name)] = observations.numbers(name)
        return values

    def part(self, observations: Observations, labels: NDArray) -> tuple[NDArray, Moments]:
        """The labels that occur among some observations, ascending, and their moments."""
        shifted = labels + 1
        occurs = np.zeros(shifted.max() + 1, np.bool_)
        occurs[shifted] = True
        present = np.flatnonzero(occurs)
        position = np.cumsum(occurs, dtype=np.int32) - 1
        ends = ((start, start + _BLOCK) for start in range(0, len(labels), _BLOCK))
        blocks = (
            (position[shifted[a:b]], self._values(observations.between(a, b))) for a, b in ends
        )
        moments = moments_of(blocks, len(present), self._width, self._pair_array)
        clusters = slice(int(occurs[0]), None)
        return present[clusters] - 1, Moments(*(array[clusters] for array in moments))

    def rows(self, parts: Iterable[tuple[NDArray, Moments]], count: int) -> dict[str, NDArray]:
        """The table's columns for clusters 0 to `count`. Times are in seconds since 1970."""
        total = merge_moments(parts, count, self._width, self._pair_array)
        lon, lat, time = self._at("lon"), self._at("lat"), self._at("time")
        span = total.high - total.low
        across = span[:, _LON_FROM_0] < span[:, lon] - 1e-9  # narrower over the antimeridian
        table = dict(
            zip(
                ["size", "lon", "lat"], [total.count, *lon_lat(total.mean[:, _VECTOR])], strict=True
            )
        )
        table["west"] = np.where(across, total.low[:, _LON_FROM_0], total.low[:, lon])
        table["east"] = np.where(across, total.high[:, _LON_FROM_0] - 360, total.high[:, lon])
        table["south"], table["north"] = total.low[:, lat], total.high[:, lat]
        for name, extreme in (("first_time", total.low), ("last_time", total.high)):
            table[name] = np.where(np.isfinite(extreme[:, time]), extreme[:, time], np.nan)
        for name in self._features:
            spread = self._comoments(total, [self._at(name)])[:, 0, 0] / total.count
            table[f"{name}_mean"] = total.mean[:, self._at(name)]
            table[f"{name}_std"] = np.sqrt(np.maximum(spread, 0))
        for number, (x, y) in enumerate(self._fits, start=1):
            dims, suffix = [*map(self._at, x), self._at(y)], f"_{number}" * (number > 1)
            slopes, intercept, mse = fit_lines(
                total.count, total.mean[:, dims], self._comoments(total, dims)
            )
            for name, slope in zip(x, slopes.T, strict=True):
                table[f"slope{suffix}" if len(x) == 1 else f"slope{suffix}_on_{name}"] = slope
            table[f"intercept{suffix}"], table[f"mse{suffix}"] = intercept, mse
        return table

    def _comoments(self, total: Moments, dims: list[int]) -> NDArray:
        at = [[self._pairs.index((min(a, b), max(a, b))) for b in dims] for a in dims]
        return total.comoment[:, at]

    def names(self) -> list[str]:
        return list(self.rows([], 0))
