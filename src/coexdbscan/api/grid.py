"""Putting a result's labels back on a granule's own grid."""

import os
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from coexdbscan.errors import ResultError
from coexdbscan.granules.granule import Granule
from coexdbscan.granules.listing import list_granules
from coexdbscan.granules.parts import whole_name
from coexdbscan.granules.scatter import to_grid
from coexdbscan.job.model import Job
from coexdbscan.store.ahead import ahead
from coexdbscan.store.chunk import together
from coexdbscan.store.format import GranuleRecord
from coexdbscan.store.result import StoredResult

if TYPE_CHECKING:
    from coexdbscan.analysis.tracks.tracking import Tracks

DROPPED = -2


def _granule_name(result: StoredResult, granule: str | int | os.PathLike[str]) -> str:
    names = list(result.catalog)
    if isinstance(granule, int | np.integer):
        if 0 <= granule < len(names):
            return names[granule]
    else:
        path = os.fspath(granule).rstrip("/")
        names += [whole_name(name) for name in names]
        endings = [name for name in names if f"/{path}".endswith(f"/{name}")]
        if endings:
            return max(endings, key=len)
    raise ResultError(f"{result.root} has no granule {granule}: see its `granules` table")


def labels_on_grid(
    result: StoredResult,
    granule: str | int | os.PathLike[str],
    source: object,
    tracks: "Tracks | None",
) -> xr.Dataset:
    name = _granule_name(result, granule)
    job = result.reading_job(source)
    files = {each.name: each for each in list_granules(job)}
    whole = whole_name(name)
    parts = [each for each in result.catalog.values() if whole_name(each.name) == whole]
    parts = [each for each in parts if not each.is_pruned] or parts
    if whole in files:  # the parts of a Zarr store share its grid
        return _on_grid(result, job, parts, files[whole], tracks)
    parts = parts if name == whole else [result.catalog[name]]
    grids = [_on_grid(result, job, [each], files.get(each.name), tracks) for each in parts]
    return xr.concat(grids, "row").assign_attrs(granule=name) if len(grids) > 1 else grids[0]


def _on_grid(
    result: StoredResult,
    job: Job,
    records: list[GranuleRecord],
    file: Granule | None,
    tracks: "Tracks | None",
) -> xr.Dataset:
    name, keys = whole_name(records[0].name), {record.key for record in records}
    windows = {start for record in records for start in record.windows}
    if file is None or any(file.fingerprint != record.fingerprint for record in records):
        raise ResultError(f"{name} has {'changed' if file else 'vanished'} since it was clustered")
    if windows & set(result.manifest.pending):
        raise ResultError(f"{name} is in a window that is out of date: run the job again")

    never = np.datetime64("NaT", "ns")
    fills = {"label": np.int32(DROPPED), "is_core": np.False_, "window": never, "time": never}
    numbers = tracks.numbers(result) if tracks else None
    if numbers:
        fills["track"] = np.int32(DROPPED)
    parts = {column: [np.empty(0, fill.dtype)] for column, fill in fills.items()}
    parts["index"] = [np.empty(0, np.int64)]
    own = [each for each in result.records if each.start in windows]
    stored = chain.from_iterable(ahead(result.root, result.window_chunks, own))
    for chunk in together(stored):
        wanted = np.array([key in keys for key in chunk.granules()])
        rows = np.flatnonzero(wanted[chunk.read("granule")])
        if len(rows):
            for column, found in parts.items():
                is_track = column == "track"
                values = numbers.read(chunk) if numbers and is_track else chunk.read(column)
                found.append(values[rows])
    index = np.concatenate(parts.pop("index"))
    columns = {column: (np.concatenate(parts[column]), fill) for column, fill in fills.items()}
    return to_grid(job, file, index, columns)
