"""The plan of a run: from the input, the result and the request to what each window needs.

`--dry-run` prints the plan, `status` sums it up, and `run` carries it out. Planning changes
nothing, opens no granule and needs no worker.

A granule is read for the reasons in `why_unread`. A window is recomputed if an unread granule may
touch it, or for the reasons in `why_outdated`. What an unread granule holds is not known yet, so
the plan is the most that a run may do. Once it has read a window's new granules, a run asks
`plan_window` again.

A window is up to date when the digest of its granules equals the one that it was made from. That
needs no memory of earlier runs, so it holds after a kill at any moment.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from enum import Enum
from typing import NamedTuple

from coexdbscan.errors import JobError
from coexdbscan.granules.granule import Granule
from coexdbscan.granules.spans import Span, named_span
from coexdbscan.granules.versions import superseded
from coexdbscan.job.model import Job
from coexdbscan.pipeline.catalog import removing
from coexdbscan.pipeline.catalog.contents import inputs
from coexdbscan.pipeline.catalog.ledger import Changes, Ledger, Listing
from coexdbscan.pipeline.catalog.stored_rows import StoredRows
from coexdbscan.pipeline.catalog.supply import Supply, supply, supply_to_hold
from coexdbscan.pipeline.request import ALWAYS, Request
from coexdbscan.store.catalog import ranked
from coexdbscan.store.commit import State
from coexdbscan.store.format import CORRECTED
from coexdbscan.text import window_title

RESAMPLED = "has other gridded files to sample"


class Unread(NamedTuple):
    """A granule that is new, or may have changed."""

    granule: Granule
    why: str
    span: Span  # the windows that it may enter or leave, or ALWAYS if its times are not known


class Reads(NamedTuple):
    """The unread granules whose first window is the same."""

    shared: list[Granule]  # those that later windows may need, or that change what is stored
    own: list[Granule]  # the new ones that lie wholly in that window, if it is new too
    last: int  # the last window that any of them may touch


class Action(Enum):
    KEEP = "it is up to date"
    COMPUTE = "cluster its observations, and write a new revision"
    HOLD = "it cannot be made, so only store its new observations"
    REMOVE = "it has no granule left"


class WindowPlan(NamedTuple):
    action: Action
    why: str = ""
    supply: Supply = Supply([], [], {})


class RunPlan(NamedTuple):
    """Windows are given by their starts. Only `reads` and `windows` keep to the chosen ones."""

    unread: Mapping[str, Unread]
    reads: Mapping[int, Reads]
    windows: Mapping[int, WindowPlan]  # those that are not up to date, in order
    outdated: Mapping[int, str]  # why each window is out of date, whatever the unread granules hold
    too_old: Sequence[int]  # the stored windows that --forget-before drops
    forgotten: Sequence[str]  # the granules that the user names
    never_stored: Sequence[str]  # those that left the input before any window had them
    vanished: Sequence[str]  # those that have left the input, and stay in the result
    changes: Changes

    def untimed(self) -> list[Granule]:
        """Return the unread granules whose windows are not known."""
        return [each.granule for each in self.unread.values() if each.span == ALWAYS]

    @property
    def needs_workers(self) -> bool:
        return bool(self.reads) or any(w.action != Action.REMOVE for w in self.windows.values())


def plan_run(job: Job, listing: Listing, result: StoredRows, request: Request) -> RunPlan:
    """Return the plan, or raise JobError if the request would lose what it does not name."""
    own = State(result.own.manifest, result.own.catalog.copy())
    ledger = Ledger(job, listing, own, result.overwritten)

    # What goes
    too_old = removing.forget_old_windows(ledger, result, request)
    newest = _find_replacements(job, ledger)
    forgotten = removing.forget_named(ledger, result, request)
    starts = {*own.catalog.starts(), *ledger.windows}.difference(too_old)
    outdated = {start: why for start in starts if (why := why_outdated(start, ledger))}
    never_stored = removing.give_up_unstored(ledger, result, outdated)
    outdone = {n: newest[n] for n in newest if n in ledger.present and ledger.is_live(newest[n])}
    removing.drop_old_granules(ledger, request, but=set(outdone.values()))
    ledger.set_aside(outdone)

    # What is read
    unread = _find_unread(job, listing, ledger, request)
    reads = _reads(unread.values(), ledger, request)
    expected = expected_windows(unread.values(), ledger)
    pending = sorted({*outdated, *expected})

    # What each window needs
    at_hand = unread.keys() | ledger.outgoing()
    named = {start: f"{name} is forgotten" for name in forgotten for start in forgotten[name]}
    windows = {}
    for start in pending:
        is_asked_for = start in named or (request.overwrite and start in outdated)
        if request.chooses(start) or is_asked_for:
            why = (named.get(start) if ledger.members(start) else "") or expected.get(start, "")
            window = plan_window(start, ledger, result, at_hand, why)
            if window.action == Action.HOLD and is_asked_for:
                title = window_title(start, job.window is not None)
                raise JobError(
                    f"Nothing was changed, as {title} could not be rebuilt: {window.why}."
                )
            if window.action != Action.KEEP and request.chooses(start):
                windows[start] = window

    return RunPlan(
        unread=unread,
        reads=reads,
        windows=windows,
        outdated=outdated,
        too_old=too_old,
        forgotten=ranked(forgotten),
        never_stored=never_stored,
        vanished=ledger.vanished(),
        changes=ledger.changes(outdone.keys(), unread.keys(), pending),
    )


def why_unread(granule: Granule, ledger: Ledger) -> str:
    """Return why a granule must be read, or "" if the result has all that it would give."""
    record = ledger.records.get(granule.name)
    if record is None:
        return "is new"
    if record.is_pruned:
        return "is to be read anew"
    if not ledger.is_unchanged(record):
        return "has been replaced or touched"
    if record.is_incomplete:
        return "is back, with more than was kept"
    return RESAMPLED if ledger.gridded.outdated(record) else ""


def why_outdated(start: int, ledger: Ledger) -> str:
    """Return why a window differs from what the catalogue says of its granules, or else ""."""
    members, window = ledger.members(start), ledger.windows.get(start)
    if window is None:
        return "it has not been computed" if members else ""
    if not window.inputs:
        return "it has lost a file"
    if window.inputs != inputs(members, start):
        return "its granules have changed"
    for record in members if ledger.gridded.series else ():
        # A granule that can be read is read again first.
        if not ledger.is_readable(record.name) and start in ledger.gridded.outdated(record):
            return f"{record.name} {RESAMPLED}"
    return ""


def plan_window(
    start: int, ledger: Ledger, result: StoredRows, at_hand: Container[str], expected: str = ""
) -> WindowPlan:
    """Return what a window needs. The rows of the granules `at_hand` are on scratch, or will be.

    `expected` is a reason for which the window may change, such as an unread granule.
    """
    members, obstacle = ledger.members(start), ledger.pending.why_held(start)
    if not obstacle:
        why = expected or why_outdated(start, ledger)
        if not why:
            return WindowPlan(Action.KEEP)
        if not members and not expected:
            return WindowPlan(Action.REMOVE, why)
        found = supply(start, members, ledger, result, at_hand)
        if isinstance(found, Supply):
            return WindowPlan(Action.COMPUTE, why, found)
        obstacle = found
    return WindowPlan(
        Action.HOLD, obstacle, supply_to_hold(start, members, ledger, result, at_hand)
    )


def _find_replacements(job: Job, ledger: Ledger) -> dict[str, str]:
    """Remove each granule that another replaces: now if that is on record, or else once it is read.

    Return the newest version of each granule that has a newer one.
    """
    # When a table or a list of Datasets is split differently, its first part replaces the old ones.
    gone = [name for name in ledger.records.keys() - ledger.present.keys() if ledger.is_live(name)]
    firsts = {ledger.source(name): name for name in reversed(list(ledger.present))} if gone else {}
    for name in ranked(gone):
        first = firsts.get(ledger.source(name))
        if first and not ledger.is_arriving(name):
            if why_unread(ledger.present[first], ledger):
                ledger.replace_when_read(first, name)
            else:
                ledger.remove(name, CORRECTED)
    if not job.input.versions:
        return {}
    known = {record.name for record in ledger.live()}
    newest = superseded(job.input.versions, known | ledger.present.keys())
    outgoing = ledger.outgoing()
    for name in filter(known.__contains__, newest):
        if newest[name] in known:
            ledger.remove(name, CORRECTED)
        elif name not in outgoing:
            ledger.replace_when_read(newest[name], name)
    return newest


def _find_unread(job: Job, listing: Listing, ledger: Ledger, request: Request) -> dict[str, Unread]:
    unread = {}
    for name, granule in ledger.present.items():
        if why := why_unread(granule, ledger):
            named, probed = named_span(job, granule), listing.spans.get(name)
            is_probed = probed and probed.version == granule.version
            span = Span(probed.first, probed.last) if probed and is_probed else named
            span = hull(request.without_old(span) if span else ALWAYS, ledger.windows_before(name))
            # If its name shows that it has no window, it is never opened.
            if span.first <= span.last or not named:
                unread[name] = Unread(granule, why, span)
    return unread


def hull(span: Span, starts: Sequence[int]) -> Span:
    """Return the least span that holds a span, which may be empty, and some more windows."""
    ends = [*starts, *span] if span.first <= span.last else starts
    return Span(min(ends), max(ends)) if ends else span


def expected_windows(unread: Iterable[Unread], ledger: Ledger) -> dict[int, str]:
    """Return the windows that these granules are known to touch, each with one granule's reason."""
    by_span = {each.span: each for each in unread}
    return {
        start: f"{each.granule.name} {each.why}"
        for span, each in by_span.items()
        for start in ledger.windows_in(span)
    }


def _reads(unread: Iterable[Unread], ledger: Ledger, request: Request) -> dict[int, Reads]:
    """Group the granules that may touch a chosen window by their first window."""
    groups: dict[int, list[Unread]] = defaultdict(list)
    for each in unread:
        first, last = each.span
        if first > last and request.chosen == ALWAYS:
            groups[ALWAYS.last].append(each)  # it has no observation, but must be on record
        elif first <= last and first <= request.chosen.last and last >= request.chosen.first:
            groups[first].append(each)
    reads = {}
    for start, group in sorted(groups.items()):
        reads[start] = found = Reads([], [], max(each.span.last for each in group))
        for granule, _, span in group:
            is_new = granule.name not in ledger.records and not ledger.replaced_by(granule.name)
            is_own = is_new and span.last == start and start not in ledger.windows
            (found.own if is_own else found.shared).append(granule)
    return reads
