"""The cluster table: what it holds, and how it is summed up from any split of a window."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import combinations_with_replacement

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.circular import Directions, sines_and_cosines
from coexdbscan.core.fits import fit_lines, is_determined, slope_errors
from coexdbscan.core.moments import Moments, merge_moments, moments_of
from coexdbscan.core.sphere import lon_lat, unit_vectors
from coexdbscan.granules.directions import Turns
from coexdbscan.pipeline.recipe import Recipe
from coexdbscan.pipeline.windows.observations import Observations

# The values that are summed start with the unit vector and with longitude in [0, 360).
# They end with the sine and cosine of each angle.
_VECTOR, _LON_FROM_0, _COLUMNS = slice(0, 3), 3, 4
_BLOCK = 8000  # rows whose values stay in cache
_SMALL_CLUSTER = 12  # below this mean size, moments take more memory to make than the points do


class _Numbering:
    """Numbers from 1 the clusters that occur among some labels. All that is in none is 0."""

    def __init__(self, labels: NDArray) -> None:
        self.shifted = np.maximum(labels + 1, 0)
        occurs = np.zeros(self.shifted.max(initial=0) + 1, np.bool_)
        occurs[self.shifted] = True
        occurs[0] = False
        self.clusters = np.flatnonzero(occurs) - 1
        self._numbers = np.cumsum(occurs, dtype=np.int32)

    def of(self, rows: slice) -> NDArray[np.int32]:
        return self._numbers[self.shifted[rows]]


class Table:
    """Turns labelled observations into parts, and parts into one row per cluster.

    A part is labels in ascending order, and a row of moments for each. Where clusters are small,
    it has a row for each of their points instead: `mean` holds its columns, and the rest is empty.
    """

    def __init__(self, recipe: Recipe, units: Mapping[str, str] | None = None) -> None:
        self._features = recipe.columns
        self._inputs = recipe.names[1:]
        turns = Turns(recipe.features, units or {})
        self._turns = {name: turn for name in recipe.columns if (turn := turns.of(name))}
        self._width = _COLUMNS + len(self._inputs) + 2 * len(self._turns)
        self._fits = recipe.method.fits()
        groups = [[name] for name in recipe.columns] + [[*x, y] for x, y in self._fits]
        pairs = (combinations_with_replacement(sorted(map(self._at, g)), 2) for g in groups)
        self._pairs = list(dict.fromkeys(pair for each in pairs for pair in each))
        self._pair_array = np.array(self._pairs, np.int64).reshape(-1, 2)

    def _at(self, name: str) -> int:
        return _COLUMNS + self._inputs.index(name)

    def _sine_at(self, name: str) -> int:
        return _COLUMNS + len(self._inputs) + 2 * list(self._turns).index(name)

    def _values(self, columns: list[NDArray]) -> NDArray[np.float64]:
        """What is summed, shape (width, rows), from the inputs."""
        values = np.empty((self._width, len(columns[0])))
        for position, column in enumerate(columns, start=_COLUMNS):
            values[position] = column
        lon = values[self._at("lon")]
        values[_VECTOR] = unit_vectors(lon, values[self._at("lat")]).T
        values[_LON_FROM_0] = lon + 360.0 * (lon < 0)
        for name, turn in self._turns.items():
            sine = self._sine_at(name)
            values[sine], values[sine + 1] = sines_and_cosines(values[self._at(name)], turn)
        return values

    def part(self, observations: Observations, labels: NDArray) -> tuple[NDArray, Moments]:
        """Summarise some observations, in no more memory than they take themselves."""
        numbering = _Numbering(labels)
        if len(numbering.clusters) * _SMALL_CLUSTER > len(labels):
            return self._points(observations, labels)

        def columns(rows: slice) -> list[NDArray]:
            block = observations.between(rows.start, rows.stop)
            return [block.numbers(name) for name in self._inputs]

        return self._summarise(numbering, columns)

    def _points(self, observations: Observations, labels: NDArray) -> tuple[NDArray, Moments]:
        rows = np.argsort(labels, kind="stable")[np.count_nonzero(labels < 0) :]
        points, nothing = np.empty((len(rows), len(self._inputs))), np.empty((len(rows), 0))
        for position, name in enumerate(self._inputs):
            points[:, position] = observations.numbers(name)[rows]
        return labels[rows], Moments(nothing, nothing, nothing, points, nothing, nothing)

    def _summarise(
        self, numbering: _Numbering, columns: Callable[[slice], list[NDArray]]
    ) -> tuple[NDArray, Moments]:
        slices = (slice(a, a + _BLOCK) for a in range(0, len(numbering.shifted), _BLOCK))
        blocks = ((numbering.of(rows), self._values(columns(rows))) for rows in slices)
        moments = moments_of(blocks, 1 + len(numbering.clusters), self._width, self._pair_array)
        return numbering.clusters, Moments(*(array[1:] for array in moments))

    def _by_cluster(self, labels: NDArray, moments: Moments) -> tuple[NDArray, Moments]:
        if moments.low.shape[1]:
            return labels, moments
        return self._summarise(_Numbering(labels), lambda rows: list(moments.mean[rows].T))

    def rows(self, parts: Iterable[tuple[NDArray, Moments]], count: int) -> dict[str, NDArray]:
        """The table's columns for clusters 0 to `count`. Times are in seconds since 1970."""
        summaries = (self._by_cluster(*part) for part in parts)
        total = merge_moments(summaries, count, self._width, self._pair_array)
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
            table[f"{name}_mean"], table[f"{name}_std"] = self._mean_and_std(total, name)
        for number, (x, y) in enumerate(self._fits, start=1):
            table |= self._fit(total, x, y, f"_{number}" * (number > 1))
        return table

    def _fit(self, total: Moments, x: Sequence[str], y: str, suffix: str) -> dict[str, NDArray]:
        dims = [*map(self._at, x), self._at(y)]
        comoments = self._comoments(total, dims)
        slopes, intercept, mse = fit_lines(total.count, total.mean[:, dims], comoments)
        undetermined = ~is_determined(total.count, comoments[:, :-1, :-1])
        undetermined |= (total.known(np.array(dims)) < total.count[:, None]).any(axis=1)
        slopes[undetermined] = intercept[undetermined] = mse[undetermined] = np.nan
        endings = [suffix if len(x) == 1 else f"{suffix}_on_{name}" for name in x]
        columns = {f"slope{end}": slope for end, slope in zip(endings, slopes.T, strict=True)}
        columns[f"intercept{suffix}"], columns[f"mse{suffix}"] = intercept, mse
        if x:
            squares = np.where(comoments[:, -1, -1] > 0, comoments[:, -1, -1], np.nan)
            columns[f"r2{suffix}"] = np.maximum(1 - mse * total.count / squares, 0)
            errors = slope_errors(total.count, mse, comoments[:, :-1, :-1])
            for end, error in zip(endings, errors.T, strict=True):
                columns[f"slope_stderr{end}"] = error
        return columns

    def _mean_and_std(self, total: Moments, name: str) -> tuple[NDArray, NDArray]:
        """Return a column's mean and deviation, which are circular where directions wrap."""
        at = self._at(name)
        known = total.known(np.array([at]))[:, 0]
        known = np.where(known > 0, known, np.nan)
        mean = np.where(known > 0, total.mean[:, at], np.nan)
        std = np.sqrt(np.maximum(self._comoments(total, [at])[:, 0, 0] / known, 0))
        if name not in self._turns:
            return mean, std
        sine, cosine = total.mean[:, self._sine_at(name)], total.mean[:, self._sine_at(name) + 1]
        directions = Directions(
            sine, cosine, total.low[:, at], total.high[:, at], self._turns[name]
        )
        return directions.mean(mean), directions.std(std)

    def _comoments(self, total: Moments, dims: list[int]) -> NDArray:
        at = [[self._pairs.index((min(a, b), max(a, b))) for b in dims] for a in dims]
        return total.comoment[:, at]

    def names(self) -> list[str]:
        return list(self.rows([], 0))
