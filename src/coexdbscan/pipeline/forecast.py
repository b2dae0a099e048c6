"""What a run would read, recompute and remove, found without changing anything."""

from dataclasses import dataclass, field

from coexdbscan.job.model import Job
from coexdbscan.pipeline.books.opening import Books, Standing, open_books, take_input
from coexdbscan.pipeline.request import ALWAYS, Request
from coexdbscan.pipeline.session import Where, temporary_session
from coexdbscan.pipeline.stream.timetable import Spans, Timetable, windows_in
from coexdbscan.storage.locate import locate
from coexdbscan.store.catalog import Catalog, ranked, read_spans
from coexdbscan.store.commits import is_draft_for, note_losses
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
    """

    read: list[str] = field(default_factory=list)
    restore: list[str] = field(default_factory=list)
    forget: list[str] = field(default_factory=list)
    untimed: list[str] = field(default_factory=list)
    recompute: list[str] = field(default_factory=list)
    remove: list[str] = field(default_factory=list)
    held: dict[str, str] = field(default_factory=dict)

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
        ]
        lines = []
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
    stock = take_input(job, work.output, old, request)
    root, manifest = work.output, old
    if old and request.overwrite:
        draft = work.read_draft()
        is_resumed = draft and not draft.shares_groups(old) and is_draft_for(job, draft)
        root, manifest = work.draft, draft if is_resumed else None
    manifest = manifest or Manifest({}, {}, [], {})
    note_losses(root, manifest)
    overwritten = (work.output, old) if old and request.overwrite else None
    own = Standing(root, manifest, Catalog(root, manifest))
    books = open_books(job, stock, own, request, overwritten)
    for name in books.supplier.never_stored(books.ledger.outdated()):
        books.ledger.let_go(name)
    spans = Spans(job, books.ledger, read_spans(root, manifest))
    if spans.unknown():
        with temporary_session(where, output, threads=1) as session:
            spans.learn(session.workers)
    found = _follow(job, books, spans, request)
    if overwritten:
        gone = overwritten[1].windows.keys() - manifest.windows.keys()
        starts = {start_text(start) for start in gone if request.chooses(start)}
        found.remove = sorted({*found.remove, *starts} - {*found.recompute, *found.held})
    return found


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
        elif members or start in touched:
            found.recompute.append(start_text(start))
            read.update(granule.name for granule in supply.read)
            stored = [each for records in supply.restore.values() for each in records]
            restore.update(each.name for each in stored)
            if any(each.name in read or each.name in older for each in members):
                losers = (each.name for each in stored if each.lost_in(start))
                read.update(filter(ledger.is_readable, losers))  # their duplicates may now count
        else:
            found.remove.append(start_text(start))
    found.read, found.restore = ranked(read), ranked(restore)
    found.forget = ranked({*books.forgotten, *ledger.never_stored, *older})
    return found
