"""The tasks that take granules' observations back out of a result, with no granule opened."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from graphlib import TopologicalSorter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.errors import ResultError
from coexdbscan.job import expressions
from coexdbscan.job.features import expression_of
from coexdbscan.job.model import Job
from coexdbscan.job.quantities import NO_TIME, SECOND
from coexdbscan.pipeline.books.contents import Tally, row_hashes
from coexdbscan.pipeline.windows.observations import INDEX_BITS
from coexdbscan.pipeline.windows.spill import spill_columns
from coexdbscan.storage.location import Location
from coexdbscan.store.chunk import Chunk
from coexdbscan.store.integers import Traits, converted

_PLACE = ("index", "time", "lon", "lat")


class Rewrite(NamedTuple):
    """How stored observations become a job's. Late features are left to be derived as usual."""

    columns: Sequence[str]
    early: Sequence[str]
    variables: Sequence[str]
    formulas: Mapping[str, str]  # of the early features that are not stored, each after its parts
    may_be_missing: frozenset[str]
    needs_time: bool
    changes_rows: bool  # and so the granules' digests

    @classmethod
    def of(cls, job: Job, stored: Job) -> "Rewrite":
        """`stored` is the job that made the result."""
        early = early_columns(job)
        changed = [name for name in changed_features(job, stored) if name in early]
        formulas = {name: expression_of(job.features[name]).text for name in changed}
        changes_rows = bool(formulas) or early != early_columns(stored)
        needs_time = bool(job.needs_time)
        return cls(
            job.columns,
            early,
            list(job.input.variables),
            formulas,
            job.may_be_missing,
            needs_time,
            changes_rows,
        )


def early_columns(job: Job) -> list[str]:
    """The columns that reading a granule fills."""
    return [name for name in job.columns if name not in job.late_features]


def changed_features(job: Job, other: Job) -> list[str]:
    """The features of `job` that `other` lacks or makes otherwise, each after its parts."""
    ours, theirs = job.identity()["features"], other.identity()["features"]
    parts = {name: sorted(expression_of(each).names) for name, each in sorted(job.features.items())}
    changed: list[str] = []
    for name in filter(parts.__contains__, TopologicalSorter(parts).static_order()):
        if ours[name] != theirs.get(name) or not set(parts[name]).isdisjoint(changed):
            changed.append(name)
    return changed


def tally_up(parts: Iterable[Mapping[int, Tally]]) -> dict[int, Tally]:
    found: dict[int, Tally] = {}
    for part in parts:
        for number, tally in part.items():
            rows, total, dropped = found.get(number, Tally(0, 0, Counter()))
            found[number] = Tally(rows + tally.rows, total + tally.total, dropped + tally.dropped)
    return found


def restore_chunk(
    chunk: Chunk, wanted: NDArray[np.bool_], rewrite: Rewrite, file: Location | None, by_cell: bool
) -> dict[int, Tally]:
    """Spill the rows of the granules whose numbers are `wanted`. With no `file`, only hash them."""
    granule = chunk.read("granule")
    stored = [name for name in (*_PLACE, *rewrite.early) if name not in rewrite.formulas]
    large = large_columns(chunk, rewrite)
    values = {
        name: chunk.read_integers(name, large[name])
        if name in large
        else _as_eight_bytes(chunk.read(name))
        for name in stored
    }
    keep = wanted[granule]
    dropped = [Counter[str]() for _ in wanted]

    def drop(reason: str, bad: NDArray[np.bool_]) -> None:
        counts = np.bincount(granule[keep & bad])
        for number in np.flatnonzero(counts):
            dropped[number][reason] += int(counts[number])
        keep[bad] = False

    if rewrite.needs_time:
        drop("missing time", values["time"] == NO_TIME)
    for name, formula in rewrite.formulas.items():
        found = np.broadcast_to(_evaluate(name, formula, values), len(keep))
        values[name] = np.where(np.isfinite(found), found, np.nan)
        if name not in rewrite.may_be_missing:
            drop(f"missing {name}", np.isnan(values[name]))
    if not keep.all():
        granule, values = granule[keep], {name: each[keep] for name, each in values.items()}

    totals = np.zeros(len(wanted), np.uint64)
    if file is None or rewrite.changes_rows or any(dropped):
        np.add.at(totals, granule, row_hashes([values[name] for name in (*_PLACE, *rewrite.early)]))
    if file is not None:
        rank = granule.astype(np.int64) << INDEX_BITS | values["index"]
        late = np.broadcast_to(np.nan, len(rank))
        others = [values.get(name, late) for name in (*_PLACE[1:], *rewrite.columns)]
        spill_columns(file, [rank, *others], by_cell)
    counts = np.bincount(granule, minlength=len(wanted))
    numbers = np.flatnonzero(wanted).tolist()
    return {k: Tally(int(counts[k]), int(totals[k]), dropped[k]) for k in numbers}


def large_columns(chunk: Chunk, rewrite: Rewrite) -> dict[str, Traits]:
    """The variables that are restored as integers."""
    found = {name: chunk.traits(name) for name in rewrite.variables}
    return {name: traits for name, traits in found.items() if Traits.LARGE in traits}


def _as_eight_bytes(values: NDArray) -> NDArray:
    if values.dtype.kind == "M":
        return values.view(np.int64)
    return values.astype(np.float64, copy=False) if values.dtype.kind == "f" else values


def _evaluate(name: str, formula: str, values: Mapping[str, NDArray]) -> NDArray[np.float64]:
    """A granule's float32 values are compared as such, and a result does not say which were."""
    expression = expressions.parse(formula)
    known = {part: values[part] for part in expression.names}
    integers = {p: v for p, v in known.items() if v.dtype.kind != "f" and p != "time"}
    known |= {part: converted(each, np.float64) for part, each in integers.items()}
    if "time" in known:
        known["time"] = known["time"] / SECOND
    found = expression(known, {}, integers).astype(np.float64, copy=False)
    if expression.compares and not np.array_equal(
        found, expression.on_columns(known, integers), True
    ):
        raise ResultError(
            f"features.{name} compares values whose precision in the granules was not stored"
        )
    return found
