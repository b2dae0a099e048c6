"""Following clusters from window to window."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from os import PathLike
from typing import Unpack

import numpy as np
import pandas as pd
from joblib import cpu_count
from numpy.typing import NDArray

from coexdbscan.analysis.options import parsed
from coexdbscan.analysis.tracks import overlaps
from coexdbscan.analysis.tracks.matching import NONE, Matches, match
from coexdbscan.core.dbscan.settings import Settings
from coexdbscan.core.sphere import arc_km, unit_vectors
from coexdbscan.errors import JobError
from coexdbscan.execution.stages import Stages, Work
from coexdbscan.job.quantities import distance_km as parse_distance
from coexdbscan.pipeline.reread import stored_members
from coexdbscan.pipeline.session import Where, temporary_session
from coexdbscan.pipeline.window import Window
from coexdbscan.store.result import StoredResult
from coexdbscan.text import counted

BEGINNINGS = ["birth", "split", "gap", "first window"]
ENDINGS = ["end", "merge", "gap", "last window"]
EVENTS = ["birth", "split", "end", "merge"]
_ALONE, _WITH_OTHER, _GAP, _EDGE = range(4)  # positions in BEGINNINGS and ENDINGS
_BATCH_OBSERVATIONS = 8_000_000  # small windows share a batch, to keep the threads busy
_MOST_THREADS = 8  # each holds a tile


@dataclass(frozen=True, repr=False)
class Tracks:
    """Every cluster is on exactly one track. Tracks are numbered by their first (window, label).

    Attributes
    ----------
    tracks
        One row per `track`: `start`, `end`, `lifetime`, `windows`, how it `began` and `ended`, the
        tracks that it `split_from` and `merged_into`, `distance_km`, `speed_km_h`, `max_size`, and
        its first and last position.
    paths
        One row per cluster, by `track` and `window`: `label`, `lon`, `lat`, `size`, `overlap` with
        the cluster before it, and `step_km` from there.
    events
        One row per birth, split, end and merge: the first `window` after it, its `kind`, its
        `track`, the `other` track of a merge or split, and the track's `lon` and `lat`.
    distance_km
        Within which observations overlap.
    """

    tracks: pd.DataFrame
    paths: pd.DataFrame
    events: pd.DataFrame
    distance_km: float

    def __repr__(self) -> str:
        events = self.events["kind"].value_counts(sort=False)
        counts = ", ".join(counted(count, str(kind)) for kind, count in events.items())
        return f"<{counted(len(self.tracks), 'track')} within {self.distance_km:g} km: {counts}>"


def track(
    result: StoredResult | str | PathLike[str],
    distance_km: float | str | None = None,
    *,
    min_overlap: float = 0.2,
    max_gap: int = 0,
    **where: Unpack[Where],
) -> Tracks:
    """Link the clusters of consecutive windows into tracks.

    Memory grows with the number of clusters, and not with that of observations.

    Parameters
    ----------
    result
        A result, some of its windows, or its path.
    distance_km
        An observation overlaps a cluster of the next or previous window if one of that cluster's
        observations is this close. The default is the job's eps.
    min_overlap
        The least share of either cluster that must overlap the other.
    max_gap
        How many missing windows in a row a track may step over.
    **where
        The options of `run` that say where, such as `client`. The default is this process, with two
        windows' positions in the temporary folder.
    """
    result = result if isinstance(result, StoredResult) else StoredResult.open(result)
    distance = _distance(result, parsed("distance_km", distance_km, parse_distance))
    if not isinstance(min_overlap, Real) or not 0 <= float(min_overlap) <= 1:
        raise JobError(f"min_overlap must be a share from 0 to 1, not {min_overlap!r}")
    if not isinstance(max_gap, Integral) or max_gap < 0:
        raise JobError(f"max_gap must be a number of windows, 0 or more, not {max_gap!r}")
    window = result.reading_job().window
    if not window:
        raise JobError(f"{result.path} is one window: tracks need a job with `window`, such as 12h")

    records = result.records
    missing = np.diff([record.start for record in records]) // window.length_ns - 1
    follows = [False, *(missing <= max_gap)][: len(records)]
    clusters = _clusters(result)
    offsets = np.cumsum([0, *(record.clusters for record in records)])
    sizes = np.split(clusters["size"].to_numpy(), offsets[1:-1])
    lineage = _Lineage(offsets)
    settings = Settings(distance, 1, "great_circle")
    for number, found in enumerate(_overlaps(result, follows, settings, where)):
        matches = found and match(found, sizes[number - 1], sizes[number], min_overlap)
        lineage.add(number, matches)
    paths, table = _tables(clusters, lineage, np.timedelta64(window.length_ns, "ns"))
    starts = np.array([record.start for record in records], "datetime64[ns]")
    return Tracks(table, paths, _events(table, starts), distance)


def _distance(result: StoredResult, given: float | None) -> float:
    if given is None:
        eps = result.manifest.job["clustering"].get("eps")
        if not eps:
            raise JobError(f"the job of {result.path} has no eps, so tracks need a distance")
        return parse_distance(eps)
    if not isinstance(given, Real) or not 0 < float(given) < math.inf:
        raise JobError(f"distance_km must be a finite number above 0, not {given!r}")
    return float(given)


def _clusters(result: StoredResult) -> pd.DataFrame:
    types = {"window": "datetime64[ns]", "label": int, "lon": float, "lat": float, "size": int}
    parts = {name: [np.empty(0, dtype)] for name, dtype in types.items()}  # type: ignore[call-overload]
    for frame in result.cluster_chunks():
        for name, found in parts.items():
            found.append(frame[name].to_numpy(copy=True))
    return pd.DataFrame({name: np.concatenate(parts.pop(name)) for name in types}, copy=False)


def _batches(result: StoredResult) -> Iterator[range]:
    records = result.records
    start = held = 0
    for stop, record in enumerate(records, start=1):
        held += record.observations
        if held >= _BATCH_OBSERVATIONS or stop == len(records):
            yield range(start, stop)
            start, held = stop, 0


def _overlaps(
    result: StoredResult, follows: Sequence[bool], settings: Settings, where: Where
) -> Iterator[overlaps.Overlaps | None]:
    """Each window's overlaps with the one before it, or None if it follows none."""
    starts = [record.start for record in result.records]
    windows: dict[int, Window] = {}  # by number

    def pair(number: int) -> Stages[tuple[int, overlaps.Overlaps]]:
        found = yield from overlaps.overlaps_of(windows[number - 1], windows[number], settings)
        return number, found

    with temporary_session(where, result.path, min(cpu_count(), _MOST_THREADS)) as session:
        for batch in _batches(result):
            part = result.period(starts[batch[0]], starts[batch[-1]] + 1)
            source = stored_members(part)
            windows |= zip(batch, source.read(session), strict=True)
            work = (
                Work(windows[number].title, pair(number)) for number in batch if follows[number]
            )
            found = dict(session.workers.run(work))
            for number in batch:
                yield found.pop(number, None)
                if number:
                    source.release(windows.pop(number - 1))


class _Lineage:
    """For each cluster, by (window, label): its track, and what would begin or end one there."""

    def __init__(self, offsets: NDArray) -> None:
        self._offsets, count, self.tracks = offsets, offsets[-1], 0
        self.track, self.split_from, self.merged_into = (np.full(count, NONE) for _ in range(3))
        self.began, self.ended = np.full((2, count), _EDGE, np.int8)
        self.overlap = np.full(count, np.nan)

    def add(self, number: int, matches: Matches | None) -> None:
        rows = slice(*self._offsets[number : number + 2])
        previous = slice(self._offsets[max(number - 1, 0)], rows.start)
        before, tracks = np.append(self.track[previous], NONE), self.track[rows]
        if matches:
            tracks[:] = before[matches.continues]
        new = np.flatnonzero(tracks == NONE)
        tracks[new] = self.tracks + np.arange(len(new))
        self.tracks += len(new)
        if matches:
            self.overlap[rows] = matches.likeness
            self.split_from[rows] = before[matches.split_from]
            self.merged_into[previous] = np.append(tracks, NONE)[matches.merges_into]
            self.began[rows] = np.where(matches.split_from == NONE, _ALONE, _WITH_OTHER)
            self.ended[previous] = np.where(matches.merges_into == NONE, _ALONE, _WITH_OTHER)
        elif number:
            self.began[rows] = self.ended[previous] = _GAP


def _tables(
    clusters: pd.DataFrame, lineage: _Lineage, length: np.timedelta64
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The paths and the tracks."""
    order = np.argsort(lineage.track, kind="stable")
    path = {name: clusters.pop(name).to_numpy()[order] for name in list(clusters)}
    windows = np.bincount(lineage.track, minlength=lineage.tracks)
    last = np.cumsum(windows) - 1
    first = last - windows + 1
    vectors, step = unit_vectors(path["lon"], path["lat"]), np.zeros(len(order))
    step[1:] = arc_km(np.linalg.norm(vectors[1:] - vectors[:-1], axis=1))
    step[first] = 0
    travelled = np.add.reduceat(step, first)
    start, latest = path["window"][first], path["window"][last]
    hours = np.where(windows > 1, (latest - start) / np.timedelta64(1, "h"), np.nan)
    table = {
        "track": np.arange(lineage.tracks),
        "start": start,
        "end": latest + length,
        "lifetime": latest + length - start,
        "windows": windows,
        "began": pd.Categorical.from_codes(lineage.began[order[first]], BEGINNINGS),
        "ended": pd.Categorical.from_codes(lineage.ended[order[last]], ENDINGS),
        "split_from": _optional(lineage.split_from[order[first]]),
        "merged_into": _optional(lineage.merged_into[order[last]]),
        "distance_km": travelled,
        "speed_km_h": travelled / hours,
        "max_size": np.maximum.reduceat(path["size"], first),
    }
    for name, rows in (("first", first), ("last", last)):
        table |= {f"{name}_lon": path["lon"][rows], f"{name}_lat": path["lat"][rows]}
    steps = {"overlap": lineage.overlap[order], "step_km": step}
    paths = pd.DataFrame({"track": lineage.track[order], **path, **steps}, copy=False)
    return paths, pd.DataFrame(table, copy=False)


def _optional(tracks: NDArray) -> pd.arrays.IntegerArray:
    return pd.arrays.IntegerArray(tracks, tracks == NONE)


def _events(tracks: pd.DataFrame, starts: NDArray) -> pd.DataFrame:
    """A track that the data cut short, at a gap or at either end, has no event there."""
    parts = []
    sides = ("start", "began", "split_from", "first"), ("end", "ended", "merged_into", "last")
    for side, (when, how, other, where) in enumerate(sides):
        codes = tracks[how].cat.codes.to_numpy()
        rows = np.flatnonzero(codes <= _WITH_OTHER)
        columns = {
            "window": starts[np.searchsorted(starts, tracks[when].to_numpy()[rows])],
            "kind": pd.Categorical.from_codes(codes[rows] + 2 * side, EVENTS),
            "track": rows,
            "other": tracks[other].array[rows],
            **{name: tracks[f"{where}_{name}"].to_numpy()[rows] for name in ("lon", "lat")},
        }
        parts.append(pd.DataFrame(columns, copy=False))
    return pd.concat(parts).sort_values("window", kind="stable", ignore_index=True)
