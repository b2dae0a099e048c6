"""What a run would read, recompute and remove, found without changing anything."""

from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache

from coexdbscan.execution.stages import Workers
from coexdbscan.job.model import Job
from coexdbscan.pipeline.books.ledger import Ledger
from coexdbscan.pipeline.books.opening import Books, as_needed, open_books, take_input
from coexdbscan.pipeline.books.standing import Standing
from coexdbscan.pipeline.request import ALWAYS, Request
from coexdbscan.pipeline.session import Where, temporary_session
from coexdbscan.pipeline.stream.timetable import Spans, Timetable, windows_in
from coexdbscan.pipeline.summary import removals_text
from coexdbscan.storage.locate import locate
from coexdbscan.store.audit import FILTERED, State, gives, removal_from
from coexdbscan.store.catalog import (
    CHANGED_INPUT,
    CORRECTED,
    Catalog,
    GranuleRecord,
    ranked,
    read_spans,
)
from coexdbscan.store.commits import is_draft_for, note_losses, reads_otherwise
from coexdbscan.store.holdings import Holding, holdings
from coexdbscan.store.manifest import Manifest
from coexdbscan.store.places import work_place
from coexdbscan.text import counted, start_text

_MOST_LISTED = 10


@dataclass
class Forecast:
    """The most that a run would do. A granule that proves unchanged costs it less.

    Attributes
    ----------
    read, restore, forget : list of str
        The granules that it would open, take from the result's stored observations, and remove.
    untimed : list of str
        Those to be read whose times cannot be, so that their windows are unknown.
    recompute, remove : list of str
        The starts of the windows that it would compute, and remove.
    held : dict
        Why each window could not be computed, by its start.
    removed : dict
        How many stored observations it would remove, by reason. It is exact for those that are
        forgotten. Any that prove to be duplicates of new ones cannot be foreseen.
    passed_over : dict
        Why some files of a readable kind would not be read, by name.
    """

    read: list[str] = field(default_factory=list)
    restore: list[str] = field(default_factory=list)
    forget: list[str] = field(default_factory=list)
    untimed: list[str] = field(default_factory=list)
    recompute: list[str] = field(default_factory=list)
    remove: list[str] = field(default_factory=list)
    held: dict[str, str] = field(default_factory=dict)
    removed: dict[str, int] = field(default_factory=dict)
    passed_over: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        held = [f"{start}: {why}" for start, why in self.held.items()]
        parts = [
            ("Would read {}", "granule", self.read),
            ("Would reuse the stored observations of {}", "granule", self.restore),
            ("Would compute up to {}", "window", self.recompute),
            ("Would forget {}", "granule", self.forget),
            ("Would remove {}", "window", self.remove),
            ("Would hold {}", "window", held),
            ("Cannot read the times of {}", "granule", self.untimed),
            ("Would pass over {}", "file", [f"{n}: {why}" for n, why in self.passed_over.items()]),
        ]
        lines = [f"Would remove up to {removals_text(self.removed)}."] if self.removed else []
        for heading, noun, items in parts:
            if items:
                lines.append(heading.format(counted(len(items), noun)) + ":")
                lines += [f"  {item}" for item in items[:_MOST_LISTED]]
            if len(items) > _MOST_LISTED:
                lines.append(f"  ... and {len(items) - _MOST_LISTED:,} more, to {items[-1]}")
        return "\n".join(lines) or "A run would have nothing to do."


def forecast(job: Job, where: Where, request: Request) -> Forecast:
    """It takes no lock, opens unread granules only for their times, and refuses as a run would."""
    output = locate(job.output)
    work = work_place(output)
    old = work.existing_manifest()
    request = as_needed(request, job, old)
    stock = take_input(job, work.output, old, request)
    root, manifest = work.output, old
    if old and request.overwrite:
        draft = work.read_draft()
        is_resumed = draft and not draft.shares_groups(old) and is_draft_for(job, draft)
        # A draft that was stopped while it moved into place cannot be read without the lock.
        is_resumed = draft and is_resumed and (work.draft / draft.catalog[0]).exists()
        root, manifest = work.draft, draft if is_resumed else None
    manifest = manifest or Manifest({}, {}, [], {})
    note_losses(root, manifest)
    overwritten = (work.output, old) if old and request.overwrite else None
    own = Standing(root, manifest, Catalog(root, manifest))
    with ExitStack() as stack:

        @cache
        def workers() -> Workers:
            return stack.enter_context(temporary_session(where, output, threads=1)).workers

        books = open_books(job, stock, own, request, overwritten, workers)
        for name in books.supplier.never_stored(books.ledger.outdated()):
            books.ledger.let_go(name)
        spans = Spans(job, books.ledger, read_spans(root, manifest))
        if spans.unknown():
            spans.learn(workers())
    found = _follow(job, books, spans, request)
    if overwritten:
        gone = overwritten[1].windows.keys() - manifest.windows.keys()
        starts = {start_text(start) for start in gone if request.chooses(start)}
        found.remove = sorted({*found.remove, *starts} - {*found.recompute, *found.held})
    if old:
        changing = {*found.recompute, *found.remove}
        stored = [start for start in old.windows if overwritten or start_text(start) in changing]
        is_filtered = bool(overwritten and reads_otherwise(old, job))
        before = State(work.output, old.windows, {})
        found.removed = _removals(job, books.ledger, before, stored, is_filtered)
    found.passed_over = dict(books.passed_over)
    return found


def _removals(
    job: Job, ledger: Ledger, before: State, starts: Iterable[int], reads_otherwise: bool
) -> dict[str, int]:
    """The most rows that these windows could lose, by the reasons that the audit would give."""
    outgoing, removed = ledger.outgoing(), Counter[str]()

    def reason(record: GranuleRecord, stored: Holding, start: int) -> str:
        listed = ledger.present.get(record.name)
        if listed and reads_otherwise:
            return CHANGED_INPUT
        if not listed and removal_from(record, start):
            return removal_from(record, start)
        version = listed or record
        has_changed = not stored.is_of(version.fingerprint, version.stamp)
        may_differ = record.name in ledger.unread or not gives(record, stored, start)
        if record.name in outgoing or (has_changed and may_differ):
            return CORRECTED
        is_resampled = may_differ or start in ledger.gridded.outdated(record)
        return FILTERED if job.conditions.on_samples and is_resampled else ""

    for start in starts:
        for key, rows in before.rows([start]).items():
            stored = holdings(before.root / before.windows[start].group)[key]
            if record := ledger.catalog.by_key(key):
                removed[reason(record, stored, start)] += rows
    return {why: rows for why, rows in removed.items() if why and rows}


def _follow(job: Job, books: Books, spans: Spans, request: Request) -> Forecast:
    ledger, supplier = books.ledger, books.supplier
    found = Forecast(untimed=[granule.name for granule in spans.unknown()])
    unread = {granule.name for granule in Timetable(job, ledger, spans, request.chosen)}
    older = {older for name in unread for older in ledger.replaced_by(name)}
    touched = {
        start
        for span in {spans.of(name) for name in unread} - {ALWAYS}
        for start in windows_in(span, job, ledger)
    }
    read, restore, at_hand = set(unread), set[str](), ledger.unread.keys() | older
    for start in sorted(filter(request.chooses, {*ledger.outdated(), *touched})):
        members = ledger.members(start)
        supply = supplier.supply(start, members, at_hand)
        if supply.lacking:
            found.held[start_text(start)] = supply.lacking
            read.update(each.name for each in supplier.to_hold(start, members, at_hand)[1].read)
        elif members or start in touched:
            found.recompute.append(start_text(start))
            read.update(granule.name for granule in supply.read)
            stored = [each for records in supply.restore.values() for each in records]
            restore.update(each.name for each in stored)
            if any(each.name in read or each.name in older for each in members):
                losers = (
                    each.name
                    for memory, records in supply.restore.items()
                    for each in records
                    if memory.duplicates(each.key, start)
                )
                read.update(filter(ledger.is_readable, losers))  # their duplicates may now count
        else:
            found.remove.append(start_text(start))
    found.read, found.restore = ranked(read), ranked(restore)
    found.forget = ranked({*books.forgotten, *ledger.never_stored, *older})
    return found
