"""Following clusters from window to window."""

import math
import warnings
from dataclasses import dataclass
from numbers import Integral, Real
from os import PathLike
from typing import TYPE_CHECKING, Unpack

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from coexdbscan.analysis.chunkwise import session_for
from coexdbscan.analysis.options import parsed
from coexdbscan.analysis.tracks.lineage import BEGINNINGS, ENDINGS, WITH_OTHER, Lineage
from coexdbscan.analysis.tracks.linking import Linker
from coexdbscan.analysis.tracks.matching import NONE, Rules
from coexdbscan.analysis.tracks.numbers import TrackNumbers
from coexdbscan.core.sphere import arc_km, unit_vectors
from coexdbscan.errors import JobError
from coexdbscan.granules.revisits import find_revisits
from coexdbscan.job.quantities import distance_km as parse_distance
from coexdbscan.pipeline.session import Where
from coexdbscan.store.result import StoredResult
from coexdbscan.text import counted

if TYPE_CHECKING:
    import xarray as xr

EVENTS = ["birth", "split", "end", "merge"]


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
        One row per cluster, by `track` and `window`: `label`, the `lon` and `lat` of its centre of
        area, `size`, `overlap` with the cluster before it, and `step_km` from there.
    events
        One row per birth, split, end and merge: the first `window` after it, its `kind`, its
        `track`, the `other` track of a merge or split, and the track's `lon` and `lat`.
    distance_km
        Within which observations overlap.
    result
        What was tracked.
    """

    tracks: pd.DataFrame
    paths: pd.DataFrame
    events: pd.DataFrame
    distance_km: float
    result: StoredResult

    @property
    def observations(self) -> "xr.Dataset":
        """The result's lazy observations, with `track`. That is the label, where it is negative."""
        return self.numbers(self.result).observations()

    def numbers(self, result: StoredResult) -> TrackNumbers:
        """For looking up the tracks of the result that was tracked, or of any part of it."""
        return TrackNumbers(self.paths, self.result, result)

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
        For how many windows in a row a track may be unseen, because its cluster is hidden or the
        whole window is missing.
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
        raise JobError(f"{result.root} is one window: tracks need a job with `window`, such as 12h")

    _warn_of_revisits(result)

    records = result.records
    clusters = _clusters(result)
    starts = np.array([record.start for record in records], "datetime64[ns]")
    offsets = np.append(np.searchsorted(clusters["window"].to_numpy(), starts), len(clusters))
    lineage = Lineage(
        offsets, clusters["size"].to_numpy(), clusters[["lon", "lat"]].to_numpy().T.copy()
    )
    with session_for(result, where) as session:
        linker = Linker(result, clusters["label"].to_numpy(), lineage, session)
        linker.link(Rules(distance, min_overlap), max_gap, window.length_ns)
    clusters["lon"], clusters["lat"] = lineage.centres
    paths, table = _tables(clusters, lineage, np.timedelta64(window.length_ns, "ns"))
    return Tracks(table, paths, _events(table, starts), distance, result)


def _warn_of_revisits(result: StoredResult) -> None:
    """Warn if the window with the most observations sees one place many times."""
    fullest = max(result.records, key=lambda record: record.observations, default=None)
    chunks = result.window_chunks(fullest) if fullest else []
    revisits = find_revisits(
        (chunk.read("lon"), chunk.read("lat"), chunk.read("time").view(np.int64))
        for chunk in chunks
    )
    if revisits:
        warnings.warn(f"Tracks may chain separate events: {revisits.advice()}", stacklevel=3)


def _distance(result: StoredResult, given: float | None) -> float:
    if given is None:
        eps = result.manifest.eps_km
        if not eps:
            raise JobError(f"the job of {result.root} has no eps, so tracks need a distance")
        return eps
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


def _tables(
    clusters: pd.DataFrame, lineage: Lineage, length: np.timedelta64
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
        rows = np.flatnonzero(codes <= WITH_OTHER)
        columns = {
            "window": starts[np.searchsorted(starts, tracks[when].to_numpy()[rows])],
            "kind": pd.Categorical.from_codes(codes[rows] + 2 * side, EVENTS),
            "track": rows,
            "other": tracks[other].array[rows],
            **{name: tracks[f"{where}_{name}"].to_numpy()[rows] for name in ("lon", "lat")},
        }
        parts.append(pd.DataFrame(columns, copy=False))
    return pd.concat(parts).sort_values("window", kind="stable", ignore_index=True)
