"""The plan of a run as users see it, with the stored observations that the run would remove."""

import time
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache

from coexdbscan.execution.stages import Workers
from coexdbscan.job.model import Job
from coexdbscan.pipeline.catalog.ledger import Ledger
from coexdbscan.pipeline.catalog.stored_rows import StoredRows
from coexdbscan.pipeline.listing import list_input, load_state, may_keep_draft, take_inventory
from coexdbscan.pipeline.plan import Action, RunPlan
from coexdbscan.pipeline.request import Request
from coexdbscan.pipeline.session import Where, temporary_session
from coexdbscan.pipeline.spans import plan_with_times
from coexdbscan.pipeline.summary import removals_text
from coexdbscan.storage.locate import locate
from coexdbscan.store.audit import gives, removal_from
from coexdbscan.store.catalog import ranked
from coexdbscan.store.format import CHANGED_INPUT, CORRECTED, FILTERED, FORGOTTEN, GranuleRecord
from coexdbscan.store.holdings import Holding
from coexdbscan.store.identity import reads_otherwise
from coexdbscan.store.work import WorkPlace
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
    why, held : dict
        Why each window would be computed, or could not be, by its start.
    removed : dict
        How many stored observations it would remove, by reason. It is exact for those that are
        forgotten. Any that prove to be duplicates of new ones cannot be foreseen.
    passed_over : dict
        Why some files of a readable kind would not be read, by name.
    states_freed : int
        How many earlier states `forget_history` would free.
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
    why: dict[str, str] = field(default_factory=dict)
    states_freed: int = 0

    def __str__(self) -> str:
        computed = [f"{start}: {self.why[start]}" for start in self.recompute]
        held = [f"{start}: {why}" for start, why in self.held.items()]
        parts = [
            ("Would read {}", "granule", self.read),
            ("Would reuse the stored observations of {}", "granule", self.restore),
            ("Would compute up to {}", "window", computed),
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
        if self.states_freed:
            lines.append(f"Would free {counted(self.states_freed, 'earlier state')}.")
        return "\n".join(lines) or "A run would have nothing to do."


def forecast(job: Job, where: Where, request: Request) -> Forecast:
    """It takes no lock, opens unread granules only for their times, and refuses as a run would."""
    work = WorkPlace(locate(job.output))
    old = work.existing_manifest()
    request = request.for_result(job, old, time.time_ns())
    stock = list_input(job, work.output, old, request)
    stored, overwritten = old, None
    if request.overwrite:
        draft = work.read_draft(old)
        stored, overwritten = draft if draft and may_keep_draft(job, request, draft) else None, old
    state = load_state(work.output, stored)
    with ExitStack() as stack:

        @cache
        def workers() -> Workers:
            return stack.enter_context(temporary_session(where, work.output, threads=1)).workers

        inventory = take_inventory(job, stock, work.output, state, overwritten, request, workers)
        plan, _ = plan_with_times(job, inventory, request, workers, must_know=True)
    ledger, result = inventory.ledger(job, plan.changes), inventory.result

    found = _described(plan, ledger, result)
    removed = {k for k, window in plan.windows.items() if window.action == Action.REMOVE}
    if overwritten:
        gone = overwritten.windows.keys() - ledger.windows.keys() - plan.windows.keys()
        removed.update(filter(request.chooses, gone))
    found.remove = [start_text(start) for start in sorted({*removed, *plan.too_old})]
    changing = [k for k, window in plan.windows.items() if window.action != Action.HOLD]
    starts = overwritten.windows if overwritten else [*changing, *plan.too_old]
    found.removed = _removals(job, ledger, result, request, starts)
    found.states_freed = len(old.history) if old and request.forget_history else 0
    found.passed_over = dict(inventory.listing.passed_over)
    return found


def _described(plan: RunPlan, ledger: Ledger, result: StoredRows) -> Forecast:
    found = Forecast(untimed=[granule.name for granule in plan.untimed()])
    read = {each.name for reads in plan.reads.values() for each in (*reads.shared, *reads.own)}
    older = {older for name in read for older in ledger.replaced_by(name)}
    restore = set[str]()
    for start, (action, why, supply) in plan.windows.items():
        read.update(supply.read)
        if action == Action.HOLD:
            found.held[start_text(start)] = why
        elif action == Action.COMPUTE:
            found.why[start_text(start)] = why
            may_change = any(each.name in read or each.name in older for each in supply.members)
            for group, records in supply.restore.items():
                restore.update(each.name for each in records)
                # The duplicates that one of them lost may count again, if another changes.
                losers = (r.name for r in records if may_change and result.duplicates(group, r.key))
                read.update(filter(ledger.is_readable, losers))
    found.read, found.restore, found.recompute = ranked(read), ranked(restore), list(found.why)
    found.forget = ranked({*plan.forgotten, *plan.never_stored, *older})
    return found


def _removals(
    job: Job, ledger: Ledger, result: StoredRows, request: Request, starts: Iterable[int]
) -> dict[str, int]:
    """Count the most rows that these windows could lose, by the reasons that the audit gives."""
    outgoing, removed = ledger.outgoing(), Counter[str]()
    is_filtered = bool(result.overwritten and reads_otherwise(result.overwritten.manifest, job))

    def reason(record: GranuleRecord, stored: Holding, start: int) -> str:
        listed = ledger.present.get(record.name)
        if listed and is_filtered:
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

    groups = (group for start in starts for group in result.groups(start) if not group.is_held)
    for group in (each for each in groups if each.is_overwritten == request.overwrite):
        if request.is_too_old(group.start) and not is_filtered:
            removed[FORGOTTEN] += group.observations
            continue
        for key, rows in result.rows(group).items():
            if record := ledger.by_key(key):
                removed[reason(record, result.holdings(group)[key], group.start)] += rows
    return {why: rows for why, rows in removed.items() if why and rows}
