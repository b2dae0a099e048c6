"""Putting a window together from its granules' spills and from what a result has stored of them."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from coexdbscan.execution.stages import Stages, each
from coexdbscan.granules.slab import widen
from coexdbscan.job.model import Job
from coexdbscan.pipeline.books.contents import Amendment, copies, digest_of
from coexdbscan.pipeline.books.memory import Memory
from coexdbscan.pipeline.books.restore import Rewrite, Tally, large_columns, restore_chunk, tally_up
from coexdbscan.pipeline.books.sampling import sampling, units_of
from coexdbscan.pipeline.stream.batches import Spill
from coexdbscan.pipeline.windows.derivation import Derivation
from coexdbscan.pipeline.windows.integers import Integers
from coexdbscan.pipeline.windows.spill import Segments, check_count
from coexdbscan.pipeline.windows.window import Window
from coexdbscan.storage.location import Location
from coexdbscan.store.catalog import GranuleRecord, Lost
from coexdbscan.store.chunk import chunks_of
from coexdbscan.store.integers import Traits
from coexdbscan.text import window_title


class Assembled(NamedTuple):
    """A window on scratch. The catalogue takes its `amendments` when it is committed."""

    window: Window
    members: list[GranuleRecord]  # with the amendments
    restored: set[str]  # those whose rows came from a result
    left_out: dict[str, list[Lost]]  # the duplicates that their stored rows already lack
    amendments: dict[str, Amendment]


class _Restored(NamedTuple):
    files: list[Location]
    keys: list[str]  # of the stored window's granules, by number
    tallies: dict[str, Tally]  # by key
    large: dict[str, Traits]  # the variables that the files hold as integers


def restore(
    memory: Memory,
    start: int,
    keys: Sequence[str],
    new_file: Callable[[], Location | None],
    by_cell: bool = False,
) -> Stages[_Restored]:
    """Spill these granules' stored rows. Raises ResultError if they cannot serve."""
    stored = list(memory.holdings(start))
    wanted = np.isin(stored, keys)
    chunks = chunks_of(memory.group(start), start)
    files = [new_file() for _ in chunks]
    calls = [
        partial(restore_chunk, chunk, wanted, memory.rewrite, file, by_cell)
        for chunk, file in zip(chunks, files, strict=True)
    ]
    parts = yield from each("restore", calls)
    filled = [
        file
        for file, part in zip(files, parts, strict=True)
        if file and any(tally.rows for tally in part.values())
    ]
    tallies = {stored[k]: tally for k, tally in tally_up(parts).items()}
    large = large_columns(chunks[0], memory.rewrite) if chunks else {}
    return _Restored(filled, stored, tallies, large)


def assemble(
    job: Job,
    start: int,
    members: list[GranuleRecord],
    spills: Sequence[tuple[Spill, list[int]]],
    restored: Mapping[Memory, _Restored],
) -> Assembled:
    """`spills` are given with their segments in this window."""
    size = sum(spill.segments[k][1] for spill, segments in spills for k in segments)
    by_key, amendments = {record.key: record for record in members}, {}
    left_out: dict[str, list[Lost]] = {}
    for memory, found in restored.items():
        for key, tally in found.tallies.items():
            record = by_key[key]
            size += tally.rows
            left_out[record.name] = memory.duplicates(key, start)
            if memory.rewrite.series and (tally.times or record.sampling_in(start)):
                amendments[record.name] = _amendment(memory.rewrite, record, start, tally)
                by_key[key] = amendments[record.name].applied_to(record)
    members = [record for record in by_key.values() if start in record.windows]
    if all(record.windows == [start] for record in members):
        lost = sum(each["count"] for record in members for each in left_out.get(record.name, ()))
        check_count("finding the spills", sum(record.kept for record in members) - lost, size)

    by_name = {record.name: number for number, record in enumerate(members)}
    numbers = {record.key: number for number, record in enumerate(members)}

    def number_of(record: GranuleRecord) -> int:
        return by_name[record.name] if start in record.windows else 0

    parts = [
        Segments(spill.file, segments, list(map(number_of, spill.granules)))
        for spill, segments in spills
        if segments
    ]
    for found in restored.values():
        renumbered = [numbers.get(key, 0) for key in found.keys]
        parts += [Segments(file, [0], renumbered) for file in found.files]
    as_stored = {key: found.large for found in restored.values() for key in found.tallies}
    units = {name: units for each in members[::-1] for name, units in each.units.items()}
    window = Window(
        start=start,
        title=window_title(start, job.window is not None),
        size=size,
        columns=tuple(job.columns),
        units=units,
        granules=list(by_name),
        spills=parts,
        duplicates=job.input.duplicates,
        derivation=Derivation.of(job, units),
        copies=copies(members),
        integers=Integers.of(members, as_stored),
        variables=tuple(job.input.variables),
    )
    return Assembled(window, members, set(left_out), left_out, amendments)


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
