"""Labelled points in batches, whether they come from a result or from arrays in memory."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.spatial import KDTree

from coexdbscan.analysis.borders.lines import border_lines
from coexdbscan.analysis.borders.table import borders_by_window, lines_in
from coexdbscan.analysis.overview import largest_clusters, window_name
from coexdbscan.analysis.plots.colours import MOST_PLACED, colour_clusters
from coexdbscan.core.border_table import Borders
from coexdbscan.core.sphere import arc_km, check_positions, unit_vectors
from coexdbscan.errors import JobError, ResultError
from coexdbscan.job.expressions import parse
from coexdbscan.job.hints import nearest_names
from coexdbscan.store.ahead import ahead
from coexdbscan.store.chunk import Chunk, together
from coexdbscan.store.groups import CHUNK_ROWS, SET_ASIDE
from coexdbscan.store.result import Moment, StoredResult
from coexdbscan.store.units import units_of
from coexdbscan.text import counted

Axis = str | int
"""A column, or an expression of columns such as `h2o * delta_d`."""
Pairs = tuple[Axis, Axis] | Sequence[tuple[Axis, Axis]]

_MOST_PAIRS = 4  # of those shown by default
_MOST_HELD = 2**19  # remote observations that are fetched once for all passes over them
_NEIGHBOURS = 20  # that stand in for those within eps, where eps is not in km


class Fitted(Protocol):
    labels_: NDArray


Table = ArrayLike | Mapping[str, ArrayLike]
Labels = ArrayLike | Fitted


class Batch(NamedTuple):
    read: Callable[[Any], NDArray]  # a column, by name
    window: int
    labels: NDArray
    colours: NDArray[np.uint8]


class Points(ABC):
    names: list[Axis]
    title: str
    position: tuple[Axis, Axis] = "lon", "lat"

    @abstractmethod
    def batches(self) -> Iterator[Batch]: ...

    @abstractmethod
    def largest(self, count: int) -> pd.DataFrame:
        """`window` (in ns), `label` and `colour` of the largest clusters, largest first."""

    @abstractmethod
    def pairs(self) -> list[tuple[Axis, Axis]]:
        """The value spaces to show if the user names none."""

    @abstractmethod
    def borders(self) -> Iterator[tuple[float, list[NDArray]]]:
        """The evidence of each border between regions, and its stretches of (lon, lat)."""

    def chosen_pairs(self, values: Pairs | None) -> list[tuple[Axis, Axis]]:
        """The value spaces that a user names, as one (x, y) or a list, or else the default."""
        if values is None:
            return self.pairs()
        table = np.array(values, object)
        if table.size and (table.ndim not in (1, 2) or table.shape[-1] != 2):
            raise JobError(f"values: expected a list of (x, y) pairs, not {values!r}")
        for axis in table.flat:
            self.reader(axis)  # refuses a wrong name before any drawing
        return [(x, y) for x, y in table.reshape(-1, 2)]

    def positions(self) -> Iterator[tuple[NDArray, NDArray]]:
        lon, lat = self.position
        return ((batch.read(lon), batch.read(lat)) for batch in self.batches())

    def number(self, label: int) -> int:
        """What the user calls the cluster that has this label in the batches."""
        return label

    def caption(self, axis: Axis) -> str:
        return f"column {axis}" if isinstance(axis, int) else axis.replace(" * ", " · ")

    def reader(self, axis: Axis) -> Callable[[Batch], NDArray]:
        """A function that gives an axis' values. Raises JobError if there is no such axis."""
        if axis in self.names:
            return lambda batch: batch.read(axis)
        try:
            expression = parse(str(axis))
        except ValueError as error:
            raise JobError(f"cannot plot {axis!r}: {error}") from None
        if not expression.names or expression.flagged or expression.texts or expression.bit_fields:
            choices = ", ".join(map(str, self.names))
            raise JobError(f"cannot plot {axis!r}: expected a column or arithmetic on {choices}")
        for name in expression.names - set(self.names):
            hint = nearest_names(name, map(str, self.names))
            raise JobError(f"cannot plot {axis!r}: there is no {name}. {hint}")
        return lambda batch: expression.on_columns(
            {name: batch.read(name) for name in expression.names}
        )


def _tally(noun: str, points: int, clusters: int, noise: int, aside: int) -> str:
    """`points` are those that were clustered, and the share of noise is of them."""
    text = f"{counted(points, noun)}, {counted(clusters, 'cluster')}"
    text += f", {noise / max(points, 1):.1%} noise"
    return f"{text}; {aside:,} more set aside" if aside else text


class ResultPoints(Points):
    """The window that starts at `window`; or "all"; or by default the fullest."""

    def __init__(self, result: StoredResult, window: Moment | None = None) -> None:
        if not result.records:
            raise ResultError(f"{result.root} has no window to plot")
        windows = len(result.records)
        if window is None:
            result = result.window(max(result.records, key=lambda r: r.observations).start)
        elif not (isinstance(window, str) and window == "all"):
            try:
                result = result.window(window)
            except ValueError:
                raise JobError(f"window: expected a date and time, or all: {window!r}") from None
        self.result, self.names = result, ["lon", "lat", *result.manifest.columns]
        self._job, records = result.manifest.job, result.records
        self._colours = cache(partial(_window_colours, result))
        self._chunks: list[Chunk] = []
        self._held: list[Chunk] = []
        self._is_small = sum(record.observations for record in records) <= _MOST_HELD
        counts = [(r.clustered, r.clusters, r.noise, r.set_aside) for r in records]
        totals = np.sum(counts, axis=0).tolist()
        self.title = _tally("observation", *totals)
        if len(records) > 1:
            self.title = f"{len(records):,} windows overlaid: {self.title}"
        elif self._job["window"]:
            which = f" (fullest of {windows:,} windows)" if window is None and windows > 1 else ""
            self.title = f"{window_name(result, records[0].start)}{which}: {self.title}"

    def fetch(self) -> None:
        """Read now what a map of a small remote result needs. Threads may do so for several."""
        if self.result.root.is_remote and self._is_small:
            deque(self.positions(), maxlen=0)

    def batches(self) -> Iterator[Batch]:
        result = self.result
        if result.root.is_remote:
            colours = ahead(
                result.root,
                self._colours,
                result.manifest.windows,
                lambda start: result.label_bound(start) / _MOST_HELD,
            )
            deque(colours, maxlen=0)
        self._chunks = self._chunks or list(result.chunks())
        if self._is_small and not self._held:
            self._held = list(together(self._chunks))
        for chunk in self._held or together(self._chunks):
            labels = chunk.read("label")
            yield Batch(chunk.read, chunk.window, labels, self._colours(chunk.window)[labels])

    def largest(self, count: int) -> pd.DataFrame:
        table = largest_clusters(self.result, count).astype({"window": "int64"})
        pairs = zip(table["window"], table["label"], strict=True)
        return table.assign(colour=[self._colours(window)[label] for window, label in pairs])

    def borders(self) -> Iterator[tuple[float, list[NDArray]]]:
        for window in borders_by_window(self.result):
            yield from zip(window.borders.evidence, lines_in(self.result, window), strict=True)

    def pairs(self) -> list[tuple[Axis, Axis]]:
        """A constraint's first x and each y. For one y on log(q), also the paper's {q, q·y}."""
        features = self._job["features"]
        fits = []
        for each in self._job["clustering"].get("constraints", []):
            if "y" in each:
                xs = np.ravel(each.get("x") or "lat").tolist()  # an even y shows against any axis
                fits.append([(xs[0], y) for y in np.ravel(each["y"]).tolist()[:_MOST_PAIRS]])
        fits = [pairs for pairs in fits if pairs and set(np.ravel(pairs)) <= set(self.names)]
        others = list(dict.fromkeys([*features, *self.result.manifest.columns]))
        if not fits:
            axes = others if len(others) > 1 else ["lat", *others]
            return [(axes[0], axes[1])] if others else []
        if len(fits[0]) > 1:
            return fits[0]
        [(x, y)] = fits[0]
        formulas = {name: each for name, each in features.items() if isinstance(each, str)}
        under_x, under_y = (parse(formulas.get(name, name)).names for name in (x, y))
        if "log" not in formulas.get(x, "") or len(under_x) != 1 or under_x == under_y:
            return [(x, y)]
        amount, ratio = min(under_x), min(under_y) if len(under_y) == 1 else y
        return [(x, y), (amount, f"{amount} * {ratio}")]

    def caption(self, axis: Axis) -> str:
        formula = self._job["features"].get(axis)
        name = f"{axis} = {formula}" if isinstance(formula, str) else axis
        units = units_of(str(axis), self._job["features"], self.result.units) or "1"
        units = units.replace("1e-3", "‰")
        return super().caption(name) + (f" ({units})" if units != "1" else "")


def _window_colours(result: StoredResult, start: int) -> NDArray:
    """They depend on the window alone, so a cluster has one colour in every plot."""
    table = largest_clusters(result.window(start), MOST_PLACED)
    width = (table["east"] - table["west"]) % 360 * np.cos(np.radians(table["lat"]))
    radii = np.radians(np.hypot(width, table["north"] - table["south"]).to_numpy() / 2)
    centres, count = unit_vectors(table["lon"], table["lat"]), result.label_bound(start)
    return colour_clusters(count, table["label"].to_numpy(), centres, radii)


class ArrayPoints(Points):
    """An array, DataFrame or dict of columns, with labels or the estimator that has them."""

    def __init__(self, data: Table, labels: Labels | None) -> None:
        self._table = pd.DataFrame(data).select_dtypes(["number", "bool"])
        self._model = labels
        labels = np.asarray(getattr(labels, "labels_", labels))
        if labels.shape != (len(self._table),) or labels.dtype.kind not in "iu":
            rows = counted(len(self._table), "row")
            raise JobError(f"labels: expected a fitted estimator, or an integer for each of {rows}")
        self.names = list(self._table.columns)
        if len(self.names) < 2 or not len(labels):
            raise JobError("data: expected at least one row, and two columns of numbers")
        for named in (("lon", "lat"), ("longitude", "latitude"), (self.names[0], self.names[1])):
            if set(named) <= set(self.names):
                self.position = named
                break
        self._labels = np.where(labels == SET_ASIDE, SET_ASIDE, -1)
        self._numbers, dense = np.unique(labels[labels >= 0], return_inverse=True)
        self._labels[labels >= 0] = dense
        sizes = np.bincount(self._labels[labels != SET_ASIDE] + 1, minlength=1)
        self._by_size = np.argsort(-sizes[1:], kind="stable")
        clustered = int(sizes.sum())
        self.title = _tally("point", clustered, len(sizes) - 1, sizes[0], len(labels) - clustered)

        placed = self._by_size[:MOST_PLACED]
        clusters = self._table[list(self.position)].astype(float).groupby(self._labels)
        centres, spreads = (
            each.loc[placed].fillna(0) for each in (clusters.mean(), clusters.std())
        )
        radii = 2 * np.hypot(*spreads.to_numpy().T)
        self._colours = colour_clusters(len(self._by_size), placed, centres.to_numpy(), radii)

    def batches(self) -> Iterator[Batch]:
        def read(rows: slice, name: Axis) -> NDArray:
            return self._table[name].iloc[rows].to_numpy(float)

        for start in range(0, len(self._labels), CHUNK_ROWS):
            rows = slice(start, start + CHUNK_ROWS)
            yield Batch(
                partial(read, rows), 0, self._labels[rows], self._colours[self._labels[rows]]
            )

    def number(self, label: int) -> int:
        return int(self._numbers[label])

    def borders(self) -> Iterator[tuple[float, list[NDArray]]]:
        table = getattr(self._model, "borders_", None)
        if table is None:
            raise JobError(
                "borders: as `labels`, give an estimator that was fitted with a merge constraint, "
                "such as SameFit"
            )
        borders = Borders._make(table[name].to_numpy() for name in Borders._fields)
        lon, lat = (self._table[name].to_numpy(float) for name in self.position)
        labels = np.asarray(getattr(self._model, "labels_", None))
        lines = border_lines(borders, lambda: [(lon, lat, labels)], _eps_km(self._model, lon, lat))
        return zip(borders.evidence, lines, strict=True)

    def check_positions(self) -> None:
        lon, lat = (self._table[name].to_numpy(float) for name in self.position)
        try:
            check_positions(lon, lat)
            if not np.isfinite(lon + lat).all():
                raise ValueError(f"row {np.argmin(np.isfinite(lon + lat))} has no position")
        except ValueError as error:
            raise JobError(f"columns {self.position} are not lon and lat: {error}") from None

    def largest(self, count: int) -> pd.DataFrame:
        labels = self._by_size[:count]
        return pd.DataFrame({"window": 0, "label": labels, "colour": self._colours[labels]})

    def pairs(self) -> list[tuple[Axis, Axis]]:
        others = [name for name in self.names if name not in self.position]
        return [(others[0], others[1]) if len(others) > 1 else (self.names[0], self.names[-1])]


def _eps_km(model: object, lon: NDArray, lat: NDArray) -> float:
    """The estimator's eps or, if that is not in km, how far nearly all points have neighbours."""
    parameters = vars(model)
    if parameters.get("metric") == "great_circle":
        return parameters["eps"]
    vectors = np.unique(unit_vectors(lon, lat), axis=0)
    sample = vectors[:: len(vectors) // 10_000 + 1]
    chords, _ = KDTree(vectors).query(sample, [min(_NEIGHBOURS, len(vectors))])
    return float(arc_km(np.quantile(chords, 0.95)))
