"""Labels for new points, from the core points of a stored result."""

from collections.abc import Callable, Iterator, Mapping
from datetime import date
from functools import partial
from itertools import product
from os import PathLike
from typing import NamedTuple, TypeAlias, Unpack

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from coexdbscan.analysis.chunkwise import in_order, session_for
from coexdbscan.core.dbscan.settings import Settings
from coexdbscan.core.prediction import Matches, nearest_core
from coexdbscan.core.sphere import check_positions, unit_vectors, wrap_longitude
from coexdbscan.errors import JobError
from coexdbscan.granules.cf.times import as_nanoseconds
from coexdbscan.granules.formats.tables.cells import plain_iso_times
from coexdbscan.granules.slab import window_starts
from coexdbscan.job.dates import parse_dates
from coexdbscan.job.quantities import NO_TIME, SECOND, duration_ns
from coexdbscan.pipeline.session import Where
from coexdbscan.storage.arrays import ArrayFile, save_arrays
from coexdbscan.storage.location import Location
from coexdbscan.store.chunk import Chunk, as_numbers
from coexdbscan.store.result import StoredResult

Points: TypeAlias = pd.DataFrame | Mapping[str, ArrayLike]
_STEPS = 2**5  # along each axis of the unit vectors, by which points are put in order
_MOST_STEPS = 2**8  # by which core points that are far from them are ruled out


class _Distance(NamedTuple):
    settings: Settings
    subspace: tuple[str, ...]

    def coordinates(self, column: Callable[[str], NDArray]) -> NDArray[np.float64]:
        """Unit vectors, followed by the subspace's features."""
        vectors = unit_vectors(column("lon"), column("lat"))
        extra = [as_numbers(column(name)) for name in self.subspace]
        return np.column_stack([vectors, *extra]) if extra else vectors


class _Found(NamedTuple):
    window: int
    rows: NDArray[np.int64]  # among the window's points
    matches: Matches


def predict(
    result: StoredResult | str | PathLike[str], points: Points, **where: Unpack[Where]
) -> pd.DataFrame:
    """The window of each point, and the label of its nearest core point there within eps, or -1.

    Of equally near core points, the lowest-numbered cluster wins. Constraints play no part. Memory
    grows with the number of points, and not with the result, of which only their windows are read.

    Parameters
    ----------
    result
        A result, some of its windows, or its path.
    points
        A table with `lon` and `lat` in degrees, `time` if the job has windows, and each name in the
        job's `subspace`. Times are dates or their text, in UTC unless they give a zone.
    **where
        The options of `run` that say where, such as `client`. The default is this process.

    Returns
    -------
    pandas.DataFrame
        `window` and `label`, with the order and index of `points`.
    """
    result = result if isinstance(result, StoredResult) else StoredResult.open(result)
    distance, table = _distance(result), pd.DataFrame(points)
    windowing = result.reading_job().window
    columns = {name: _column(table, name) for name in needed_columns(result)}
    try:
        check_positions(columns["lon"], columns["lat"])
    except ValueError as error:
        raise JobError(f"points: {error}") from None
    starts = np.zeros(len(table), np.int64)
    if windowing:
        lon = wrap_longitude(columns["lon"])
        starts = window_starts(columns["time"].view(np.int64), lon, windowing)
    labels = _labels(result, distance, distance.coordinates(columns.__getitem__), starts, where)
    return pd.DataFrame({"window": starts.view("datetime64[ns]"), "label": labels}, table.index)


def needed_columns(result: StoredResult) -> list[str]:
    """Return the columns that a table of points must have."""
    time = ["time"] if result.manifest.job["window"] else []
    return list(dict.fromkeys(["lon", "lat", *time, *_distance(result).subspace]))


def _distance(result: StoredResult) -> _Distance:
    eps = result.manifest.eps_km
    if not eps:
        raise JobError(f"the method of {result.root} has no eps or core points to predict from")
    subspace = result.manifest.job["clustering"].get("subspace") or {}
    radii = [duration_ns(r) / SECOND if name == "time" else r for name, r in subspace.items()]
    settings = Settings(eps, 1, "great_circle", radii=tuple(radii))
    return _Distance(settings, tuple(subspace))


def _column(table: pd.DataFrame, name: str) -> NDArray:
    if list(table.columns).count(name) != 1:
        raise JobError(f"points must have one column {name!r}, and has {list(table.columns)}")
    column = table[name]
    if name == "time" and len(column) and column.dtype.kind in "iuf" and column.notna().any():
        raise JobError("points: time must hold dates, as the unit of numbers would be a guess")
    if name == "time":
        values = _times(column)
    else:
        values = pd.to_numeric(column, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    if not np.isfinite(values).all():
        row = int(np.argmin(np.isfinite(values)))
        wanted = "a time from 1685 to 2254" if name == "time" else "a finite number"
        raise JobError(f"points: row {row} has {name} {column.iloc[row]}, which is not {wanted}")
    return values


def _times(column: pd.Series) -> NDArray[np.datetime64]:
    """Return dates, or the texts of dates, in UTC. NaT stands for anything else."""
    if column.dtype.kind == "M":
        return as_nanoseconds(pd.DatetimeIndex(column).values).view("M8[ns]")
    positions, distinct = pd.factorize(column)
    texts = [each.isoformat() if isinstance(each, date) else str(each) for each in distinct]
    plain = plain_iso_times(pa.chunked_array([texts], pa.string()))
    try:
        times = np.array(parse_dates(texts), "M8[ns]") if plain is None else np.asarray(plain)
    except ValueError as error:
        raise JobError(f"points: the time {error}. Write the year first") from None
    # pandas puts a missing value at -1.
    return np.append(as_nanoseconds(times), NO_TIME)[positions].view("M8[ns]")


def _cubes(coordinates: NDArray, steps: int = _STEPS) -> NDArray[np.uint16]:
    """Which of so many steps from -1 to 1 each lies in."""
    return ((coordinates + 1) * (steps / 2)).clip(0, steps - 1).astype(np.uint16)


def _labels(
    result: StoredResult, distance: _Distance, points: NDArray, starts: NDArray, where: Where
) -> NDArray[np.int64]:
    # Points that follow each other in space take the same paths through a tree.
    x, y, z = _cubes(points[:, :3]).T
    order = np.argsort(z << 10 | y << 5 | x, kind="stable")
    order = order[np.argsort(starts[order], kind="stable")]
    windows, firsts = np.unique(starts[order], return_index=True)
    rows_of = dict(zip(windows.tolist(), np.split(order, firsts[1:]), strict=False))

    def calls(scratch: Location) -> Iterator[Callable[[], _Found]]:
        for chunk in result.period(min(rows_of, default=0), max(rows_of, default=0) + 1).chunks():
            if chunk.window in rows_of:
                file = scratch / f"points-{chunk.window}"  # which all the window's chunks read
                if chunk.number == 0:
                    rows = rows_of[chunk.window]
                    bands = np.searchsorted(z[rows], np.arange(_STEPS + 1))
                    save_arrays(file, points=points.take(rows, axis=0), bands=bands)
                yield partial(_match, chunk, file, distance)

    matches = Matches.none(len(points))
    with session_for(result, where) as session:
        for found in in_order(session.workers, "predict", calls(session.scratch)):
            matches.improve(rows_of[found.window][found.rows], found.matches)
    return matches.label


def _match(chunk: Chunk, file: Location, distance: _Distance) -> _Found:
    """The window's points that have a core point of this chunk within eps."""
    core = np.flatnonzero(chunk.read("is_core"))
    cores = distance.coordinates(lambda name: chunk.read(name).take(core))
    reach = 1.01 * distance.settings.geometry(cores.shape[1])[0]
    box = _box_of(cores, reach)
    with ArrayFile(file) as stored:  # only the bands of latitude that the cores reach
        south, north = _cubes(box[:, 2])
        start, stop = stored["bands"][[south, max(north + 1, south)]].tolist()
        points = stored.read("points", start, stop)
    rows = _in_box(points, box)
    points = points.take(rows, axis=0)
    kept = _near(cores, points, reach)
    labels = chunk.read("label").take(core[kept])
    matches = nearest_core(cores.take(kept, axis=0), labels, points, distance.settings)
    hit = np.isfinite(matches.distance)
    found = Matches(matches.distance[hit], matches.label[hit])
    return _Found(chunk.window, start + rows[hit], found)


def _box_of(points: NDArray, margin: float) -> NDArray[np.float64]:
    """The corners of a box around the points' unit vectors, shape (2, 3)."""
    axes = points.T[:3]  # one at a time, as NumPy is slow to reduce many short rows
    low = [axis.min(initial=np.inf) - margin for axis in axes]
    return np.array([low, [axis.max(initial=-np.inf) + margin for axis in axes]])


def _in_box(points: NDArray, box: NDArray) -> NDArray[np.int64]:
    inside = np.ones(len(points), bool)
    for axis, (low, high) in enumerate(box.T):
        inside &= (points[:, axis] >= low) & (points[:, axis] <= high)
    return np.flatnonzero(inside)


def _near(cores: NDArray, points: NDArray, reach: float) -> NDArray[np.int64]:
    """The rows of the cores that may be within reach of a point. Only they need a tree."""
    steps = int(np.clip(1 / reach, 1, _MOST_STEPS))  # so that a point reaches two along an axis
    low, high = (_cubes(points[:, :3] + shift, steps).T for shift in (-reach, reach))
    is_reached = np.zeros((steps,) * 3, np.bool_)
    for corner in product(*zip(low, high, strict=True)):
        is_reached[corner] = True
    return np.flatnonzero(is_reached[tuple(_cubes(cores[:, :3], steps).T)])
