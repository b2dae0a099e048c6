"""The table of aggregates: summarise each chunk, combine each window, and find its quantiles."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple, Unpack

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from coexdbscan.analysis.aggregates.members import Groups, Members, cluster_order
from coexdbscan.analysis.aggregates.quantiles import Cuts, Spilled, quantiles, spill
from coexdbscan.analysis.aggregates.requests import Request, read_requests
from coexdbscan.analysis.aggregates.statistics import (
    Count,
    Position,
    Quantile,
    Statistic,
    WholeExtreme,
)
from coexdbscan.analysis.chunkwise import session_for
from coexdbscan.execution.stages import Stages, Work, each
from coexdbscan.pipeline.session import Where
from coexdbscan.storage.location import Location
from coexdbscan.store.chunk import Chunk
from coexdbscan.store.result import StoredResult
from coexdbscan.store.tables import as_times

_Columns = dict[Statistic, list[NDArray]]


class _Part(NamedTuple):
    """What a chunk knows of the clusters that occur in it."""

    clusters: NDArray[np.int32]
    summaries: _Columns


def aggregate(
    result: StoredResult, asked: Mapping[str, object], **where: Unpack[Where]
) -> pd.DataFrame:
    """See `Result.aggregate`."""
    requests = read_requests(asked, result)
    statistics = list(dict.fromkeys(request.statistic for request in requests))
    filled = {record.start for record in result.records if record.clusters}
    chunks = (chunk for chunk in result.chunks() if chunk.window in filled)
    windows = (list(group) for _, group in groupby(chunks, lambda chunk: chunk.window))
    with session_for(result, where) as session:
        work = (
            Work(str(own[0].group), _window(own, statistics, session.scratch)) for own in windows
        )
        found = dict(session.workers.run(work))
    table: dict[str, object] = {**_keys(result)}
    for request in requests:
        by_window = [found[start][request.statistic] for start in sorted(found)]
        joined = map(np.concatenate, zip(_no_rows(request), *by_window, strict=True))
        for name, column in zip(request.columns, joined, strict=True):
            table[name] = _typed(column, request)
    return pd.DataFrame(table, copy=False)


def _keys(result: StoredResult) -> dict[str, NDArray]:
    records, labels = result.records, [np.empty(0, np.int64)]
    for record in records:
        kept = result.selection.get(record.start)
        labels.append(np.flatnonzero(kept.mask()) if kept else np.arange(record.clusters))
    starts = np.array([record.start for record in records], "datetime64[ns]")
    windows = np.repeat(starts, [record.clusters for record in records])
    return {"window": windows, "label": np.concatenate(labels)}


def _no_rows(request: Request) -> list[NDArray]:
    """Gives the columns their types in a result without clusters."""
    if isinstance(request.statistic, Position):
        return [np.empty(0), np.empty(0), np.empty(0, "datetime64[ns]")]
    if isinstance(request.statistic, WholeExtreme):
        return [np.empty(0, request.statistic.traits.dtype)]
    return [np.empty(0, np.int64 if type(request.statistic) is Count else np.float64)]


def _typed(column: NDArray, request: Request) -> NDArray | pd.arrays.IntegerArray:
    statistic = request.statistic
    if isinstance(statistic, WholeExtreme) and statistic.traits.fill is not None:
        return pd.arrays.IntegerArray(column, column == statistic.traits.fill)
    return as_times(column) if request.is_time else column


def _window(
    chunks: Sequence[Chunk], statistics: Sequence[Statistic], scratch: Location
) -> Stages[tuple[int, _Columns]]:
    start = chunks[0].window
    ranked: dict[str, list[Quantile]] = {}  # by expression, whose values they share
    for statistic in statistics:
        if isinstance(statistic, Quantile):
            ranked.setdefault(statistic.of, []).append(statistic)
    files = [
        {of: scratch / f"values-{start}-{chunk.number}-{k}" for k, of in enumerate(ranked)}
        for chunk in chunks
    ]
    calls = [
        partial(_part, chunk, statistics, own) for chunk, own in zip(chunks, files, strict=True)
    ]
    outcomes = yield from each("aggregate", calls)
    parts = [(part, own) for part, own in zip(outcomes, files, strict=True) if part]
    columns = _combined([part for part, _ in parts], statistics)
    for of, wanted in ranked.items():
        spills = [
            Spilled(own[of], part.clusters, part.summaries[wanted[0]][0]) for part, own in parts
        ]
        counts, turn = columns[wanted[0]][0], wanted[0].turn
        cuts = Cuts(columns[wanted[0]][1], columns[wanted[0]][2], turn) if turn else None
        found = yield from quantiles(spills, counts, [quantile.share for quantile in wanted], cuts)
        columns |= {quantile: [row] for quantile, row in zip(wanted, found, strict=True)}
        for spilled in spills:
            spilled.file.unlink()
    return start, columns


def _part(
    chunk: Chunk, statistics: Sequence[Statistic], files: Mapping[str, Location]
) -> _Part | None:
    members = Members(chunk)
    if not len(members):
        return None
    for of, file in files.items():
        spill(members, of, file)
    with np.errstate(all="ignore"):  # a cluster without values divides 0 by 0
        summaries = {statistic: statistic.part(members) for statistic in statistics}
    return _Part(members.groups.clusters, summaries)


def _combined(parts: Sequence[_Part], statistics: Sequence[Statistic]) -> _Columns:
    """Every cluster has an observation, so each column has a row for every cluster."""
    clusters = np.concatenate([part.clusters for part in parts])
    order = cluster_order(clusters)
    groups, columns = Groups.of(clusters[order]), {}
    for statistic in statistics:
        arrays = zip(*(part.summaries[statistic] for part in parts), strict=True)
        with np.errstate(all="ignore"):
            columns[statistic] = statistic.whole(
                groups, *(np.concatenate(a)[order] for a in arrays)
            )
    return columns
