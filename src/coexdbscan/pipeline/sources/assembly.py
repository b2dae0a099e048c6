"""Putting a window together from its granules' spills and from what a result has stored of them."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import numpy as np

from coexdbscan.errors import ResultError
from coexdbscan.execution.stages import Stages
from coexdbscan.granules.slab import widen
from coexdbscan.job.loading import load_reading_job
from coexdbscan.job.model import Job
from coexdbscan.pipeline.catalog.contents import Amendment, copies, digest_of
from coexdbscan.pipeline.catalog.inheriting import changed_features
from coexdbscan.pipeline.catalog.ledger import Ledger
from coexdbscan.pipeline.catalog.sampling import sampling, units_of
from coexdbscan.pipeline.catalog.stored_rows import StoredGroup, StoredRows
from coexdbscan.pipeline.catalog.supply import Supply
from coexdbscan.pipeline.recipe import Recipe
from coexdbscan.pipeline.sources.granules import Spill
from coexdbscan.pipeline.sources.restore import (
    Rewrite,
    Tally,
    large_columns,
    restore_chunk,
    tally_up,
)
from coexdbscan.pipeline.sources.scratch_space import ScratchSpace
from coexdbscan.pipeline.sources.stored import Spilled, spill_stored
from coexdbscan.pipeline.windows.derivation import ALL_ASIDE, Derivation
from coexdbscan.pipeline.windows.integers import Integers
from coexdbscan.pipeline.windows.spill import Segments, check_count, spill_bytes, tile_bytes
from coexdbscan.pipeline.windows.window import Window
from coexdbscan.store.chunk import chunks_of
from coexdbscan.store.format import GranuleRecord, Lost
from coexdbscan.store.integers import Traits
from coexdbscan.store.metadata import DamagedError
from coexdbscan.text import window_title


class Assembled(NamedTuple):
    """A window on scratch. The catalogue takes its `amendments` when it is committed."""

    window: Window
    members: list[GranuleRecord]  # with the amendments
    left_out: dict[str, list[Lost]]  # for each restored granule, the duplicates that it lacks
    amendments: dict[str, Amendment]


class Restored(NamedTuple):
    """What one stored group has given."""

    spilled: Spilled
    keys: list[str]  # of the group's granules, by number
    tallies: dict[str, Tally]  # by key
    duplicates: dict[str, list[Lost]]  # by key
    large: dict[str, Traits]  # the variables that the files hold as integers
    rewrite: Rewrite


class Assembler:
    """Assembles windows, and keeps what each takes on scratch until it is released."""

    def __init__(
        self, job: Job, recipe: Recipe, ledger: Ledger, result: StoredRows, scratch: ScratchSpace
    ) -> None:
        self._job, self._recipe, self._ledger = job, recipe, ledger
        self._result, self._scratch = result, scratch
        old = result.overwritten
        self._changed = changed_features(job, load_reading_job(old.manifest.job)) if old else []
        self._taken: dict[int, ExitStack] = defaultdict(ExitStack)

    def assemble(
        self, start: int, supply: Supply, is_held: bool = False
    ) -> Stages[Assembled | None]:
        """Return None if the supply has failed or changed, so that it must be planned again.

        The observations of a window that `is_held` are all set aside, and keep their duplicates.
        """
        spills, columns = self._scratch.spills(start), len(self._job.columns)
        stored = sum(group.observations for group in supply.restore)
        size = stored + _rows_in(spills)
        by_cell = not self._recipe.is_one_tile(size)
        needed = spill_bytes(stored, columns, 1) if stored else 0
        needed += tile_bytes(size, columns) if by_cell else 0
        room = yield from self._scratch.reserve_to_make(needed, start)
        self._taken[start].callback(self._scratch.release, room.size)
        if room.is_all:
            raise self._scratch.refusal(window_title(start, self._job.window is not None), needed)
        if spills != self._scratch.spills(start):
            return None
        restored = []
        for group, records in supply.restore.items():
            try:
                restored.append((yield from self.restore(group, records, by_cell)))
            except ResultError as error:
                why = error.finding if isinstance(error, DamagedError) else str(error)
                self._result.give_up(group, why)
                return None
        assembled = assemble(self._job, start, supply.members, spills, restored)
        if not assembled.members:  # their new samples have failed `input.where`
            self._ledger.amend(assembled.amendments)
            return None
        if is_held:
            window = assembled.window._replace(duplicates=None, derivation=ALL_ASIDE)
            return assembled._replace(window=window)
        return assembled

    def restore(
        self,
        group: StoredGroup,
        records: Sequence[GranuleRecord],
        by_cell: bool = False,
        only_hashes: bool = False,
    ) -> Stages[Restored]:
        """Spill these granules' stored rows. Raises ResultError if they cannot serve."""
        changed = self._changed if group.is_overwritten else []
        rewrite = Rewrite(self._job, changed, self._ledger.gridded.series)
        keys = list(self._result.holdings(group))
        chunks = chunks_of(self._result.root / group.name, group.start)
        files = [self._scratch.new_file(restored=True) for _ in chunks]
        for file in files if not only_hashes else ():
            self._taken[group.start].callback(file.unlink)
        wanted = np.isin(keys, [record.key for record in records])
        extract = partial(restore_chunk, wanted, rewrite, only_hashes)
        spilled = yield from spill_stored("restore", chunks, extract, files, by_cell)
        tallies = {keys[number]: tally for number, tally in tally_up(spilled.notes).items()}
        duplicates = {key: self._result.duplicates(group, key) for key in tallies}
        large = large_columns(chunks[0], self._job) if chunks else {}
        return Restored(spilled, keys, tallies, duplicates, large, rewrite)

    def release(self, start: int) -> None:
        self._taken.pop(start).close()


def _rows_in(spills: Sequence[tuple[Spill, list[int]]]) -> int:
    return sum(spill.segments[k][1] for spill, segments in spills for k in segments)


def assemble(
    job: Job,
    start: int,
    members: list[GranuleRecord],
    spills: Sequence[tuple[Spill, list[int]]],
    restored: Sequence[Restored],
) -> Assembled:
    """`spills` are given with their segments in this window."""
    by_key, amendments = {record.key: record for record in members}, {}
    left_out: dict[str, list[Lost]] = {}
    for found in restored:
        for key, tally in found.tallies.items():
            record = by_key[key]
            left_out[record.name] = found.duplicates[key]
            if found.rewrite.series and (tally.times or record.sampling_in(start)):
                amendments[record.name] = _amendment(found.rewrite, record, start, tally)
                by_key[key] = amendments[record.name].applied_to(record)
    members = [record for record in by_key.values() if start in record.windows]
    read = [record for record in members if record.name not in left_out]
    if all(record.windows == [start] for record in read):
        check_count("finding the spills", sum(record.kept for record in read), _rows_in(spills))

    by_name = {record.name: number for number, record in enumerate(members)}
    numbers = {record.key: number for number, record in enumerate(members)}

    def number_of(record: GranuleRecord) -> int:
        return by_name[record.name] if start in record.windows else 0

    parts = [
        Segments(spill.file, segments, list(map(number_of, spill.granules)))
        for spill, segments in spills
        if segments
    ]
    for found in restored:
        parts += found.spilled.segments([numbers.get(key, 0) for key in found.keys])
    unasked = {name for record in members for name in record.unasked}
    as_stored = {key: found.large for found in restored for key in found.tallies}
    units = {name: units for each in members[::-1] for name, units in each.units.items()}
    window = Window(
        start=start,
        title=window_title(start, job.window is not None),
        size=_rows_in(spills) + sum(found.spilled.rows for found in restored),
        columns=tuple(job.columns),
        units=units,
        granules=list(by_name),
        spills=parts,
        duplicates=job.input.duplicates,
        derivation=Derivation.of(job, units),
        copies=copies(members),
        integers=Integers.of(members, as_stored),
        variables=tuple(name for name in job.input.variables if name not in unasked),
    )
    return Assembled(window, members, left_out, amendments)


def _amendment(rewrite: Rewrite, record: GranuleRecord, start: int, tally: Tally) -> Amendment:
    spans, earlier = {start: tally.times} if tally.times else {}, record.sampling_in(start)
    if earlier:  # it also covers the rows that were dropped by input.where, or as duplicates
        widen(spans, {start: (earlier["first"], earlier["last"])})
    found = sampling(rewrite.series, start, spans[start], tally.sample_hashes)
    left = (
        digest_of(tally.read_hashes, record.units, rewrite.job.read_columns) if tally.rows else ""
    )
    units = units_of(rewrite.series)
    return Amendment(record.digest_in(start), found, units, tally.dropped, left, tally.corrections)
