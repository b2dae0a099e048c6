"""How the stored rows of some granules become a job's observations, with no granule opened."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coexdbscan.errors import ResultError
from coexdbscan.granules.corrections import noting
from coexdbscan.granules.gridded.sampler import Sampler, awaiting, samplers_of
from coexdbscan.granules.gridded.series import Series
from coexdbscan.granules.slab import in_seconds, spans_by_window, widen
from coexdbscan.job import expressions
from coexdbscan.job.features import expression_of
from coexdbscan.job.model import Job
from coexdbscan.pipeline.catalog.contents import row_hashes
from coexdbscan.pipeline.sources.stored import PLACE, as_columns, stored_values
from coexdbscan.store.chunk import Chunk
from coexdbscan.store.integers import Traits, converted


class Rewrite(NamedTuple):
    """How stored observations become a job's. Late features are left to be derived as usual."""

    job: Job
    changed: Sequence[str]  # the features that are not stored as the job defines them
    series: Mapping[str, Series]  # empty if there are no gridded files, and stored samples stay


class Tally(NamedTuple):
    """What some chunks gave of one granule."""

    rows: int = 0
    dropped: int = 0  # by `input.where`, on new samples
    read_hashes: int = 0  # the sum for what was read, where it is needed
    sample_hashes: int = 0  # and for the samples
    times: tuple[int, int] | None = None  # the first and last that were sampled
    corrections: frozenset[str] = frozenset()  # that changed the samples of its chunks


def tally_up(parts: Iterable[Mapping[int, Tally]]) -> dict[int, Tally]:
    """Add up the tallies of several chunks, by the granules' numbers."""
    found: dict[int, Tally] = {}
    spans: dict[int, tuple[int, int]] = {}
    for part in parts:
        widen(spans, {number: tally.times for number, tally in part.items() if tally.times})
        for number, tally in part.items():
            before = found.get(number, Tally())
            found[number] = Tally(
                before.rows + tally.rows,
                before.dropped + tally.dropped,
                before.read_hashes + tally.read_hashes,
                before.sample_hashes + tally.sample_hashes,
                spans.get(number),
                before.corrections | tally.corrections,
            )
    return found


def restore_chunk(
    wanted: NDArray[np.bool_], rewrite: Rewrite, only_hashes: bool, chunk: Chunk
) -> tuple[list[NDArray], dict[int, Tally]]:
    """Return the columns to spill of the granules whose numbers are `wanted`, and their tallies."""
    job = rewrite.job
    names = [name for name in job.columns if name not in (*job.late_features, *rewrite.changed)]
    is_wanted = wanted[chunk.read("granule")]
    values = stored_values(chunk, is_wanted, names, large_columns(chunk, job))
    spans, dropped, columns = {}, np.zeros(len(wanted), np.int64), []
    corrections: set[str] = set()
    if not only_hashes:
        if rewrite.series and len(values["granule"]):
            spans = spans_by_window(values["time"], values["granule"])
        with noting() as corrections:
            fails = _Features(rewrite, values).bring_up_to_date()
        dropped = np.bincount(values["granule"][fails], minlength=len(wanted))
        values = _only(values, ~fails)
        columns = as_columns(values, job.columns)

    def hashes(names: Iterable[str], are_needed: object) -> list[int]:
        totals = np.zeros(len(wanted), np.uint64)
        if are_needed:
            np.add.at(totals, values["granule"], row_hashes([values[n] for n in (*PLACE, *names)]))
        return totals.tolist()

    rows = np.bincount(values["granule"], minlength=len(wanted))
    read = hashes(job.read_columns, only_hashes or job.conditions.on_samples)
    samples = hashes(job.sampled, spans)
    noted = frozenset(corrections)
    return columns, {
        k: Tally(int(rows[k]), int(dropped[k]), read[k], samples[k], spans.get(k), noted)
        for k in np.flatnonzero(wanted).tolist()
    }


def _only(values: dict[str, NDArray], keep: NDArray[np.bool_]) -> dict[str, NDArray]:
    return values if keep.all() else {name: column[keep] for name, column in values.items()}


class _Features:
    """Computes, in `values`, the features that a new job or new gridded files change."""

    def __init__(self, rewrite: Rewrite, values: dict[str, NDArray]) -> None:
        self._job, self._changed, self._values = rewrite.job, rewrite.changed, values
        self._samplers: dict[str, Sampler] = samplers_of(rewrite.series)
        self._resampled = np.zeros(len(values["granule"]), np.bool_)  # rows with another sample

    def bring_up_to_date(self) -> NDArray[np.bool_]:
        """Return which rows fail `input.where` on their new samples."""
        job, values = self._job, self._values
        for name in self._samplers:
            self._sample(name)
        for name in job.with_derived({*self._changed, *self._samplers}):
            if name in job.sampled or name in job.late_features:
                continue
            if name in self._changed or self._resampled.any():
                found = _evaluate(f"features.{name}", expression_of(job.features[name]), values)
                values[name] = expressions.as_feature(found, len(self._resampled))
        fails = np.zeros(len(self._resampled), np.bool_)
        for condition in job.conditions.on_samples if self._samplers else ():
            samplers = {name: self._samplers[name] for name in job.samples_in(condition)}
            lacks_sample = np.any([np.isnan(values[name]) for name in samplers], axis=0)
            is_open = (self._resampled | lacks_sample) & ~awaiting(samplers, values, values["time"])
            if self._resampled.any() or not condition.needs_granule:
                found = _evaluate("input.where", condition, _only(values, is_open))
                fails[is_open] |= ~expressions.holds(found)
        return fails

    def _sample(self, name: str) -> None:
        values = self._values
        stored = values.get(name, np.full(len(self._resampled), np.nan))
        found = self._samplers[name](values["lon"], values["lat"], values["time"], stored)
        self._resampled |= (found != stored) & ~(np.isnan(found) & np.isnan(stored))
        values[name] = found


def large_columns(chunk: Chunk, job: Job) -> dict[str, Traits]:
    """The variables that are restored as integers."""
    found = {name: chunk.traits(name) for name in job.input.variables}
    return {name: traits for name, traits in found.items() if Traits.LARGE in traits}


def _evaluate(
    key: str, expression: expressions.Expression, values: Mapping[str, NDArray]
) -> NDArray:
    """Evaluate on stored columns. Raises ResultError where only the granules could tell."""
    if expression.needs_granule:
        raise ResultError(f"{key} tests a flag or text, whose meaning was not stored")
    known = {part: values[part] for part in expression.names}
    integers = {p: v for p, v in known.items() if v.dtype.kind != "f" and p != "time"}
    known |= {part: converted(each, np.float64) for part, each in integers.items()}
    if "time" in known:
        known["time"] = in_seconds(known["time"])
    found = expression(known, {}, integers)
    # A granule's float32 values are compared as such, and a result does not say which were.
    if expression.compares and not np.array_equal(
        found, expression.on_columns(known, integers), True
    ):
        raise ResultError(f"{key} compares values whose precision in the granules was not stored")
    return found
