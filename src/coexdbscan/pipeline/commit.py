"""The last step of a run: written windows enter the result, and in the end the run is summed up."""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from concurrent.futures import Future
from typing import NamedTuple

from coexdbscan import __version__
from coexdbscan.errors import CoExDBSCANError, NothingKeptError
from coexdbscan.execution.progress import Progress
from coexdbscan.job.model import Job
from coexdbscan.pipeline.catalog.contents import inputs
from coexdbscan.pipeline.catalog.ledger import Ledger
from coexdbscan.pipeline.catalog.mixing import admit_window, old_values_text
from coexdbscan.pipeline.listing import Inventory
from coexdbscan.pipeline.plan import RunPlan, expected_windows, why_outdated
from coexdbscan.pipeline.request import Request
from coexdbscan.pipeline.sources.assembly import Assembled
from coexdbscan.pipeline.stages.write import Outcome
from coexdbscan.pipeline.summary import RunSummary
from coexdbscan.storage.location import Location
from coexdbscan.store.commit import Store
from coexdbscan.store.format import Lost, SpanRecord, WindowRecord
from coexdbscan.text import now, start_text, window_title

# A commit rewrites the manifest, so quick windows share one.
_SECONDS_BETWEEN_COMMITS = 1.0
_MOST_TIME_IN_COMMITS = 0.1


class Written(NamedTuple):
    assembled: Assembled
    group: Location
    outcome: Outcome
    is_held: bool = False  # the group has only observations that wait for the window


class Committer:
    """Keeps a store, its ledger and the run's summary in step.

    `spans` are those that this run has learned. The result remembers any that stay unread.
    """

    def __init__(
        self,
        job: Job,
        store: Store,
        ledger: Ledger,
        plan: RunPlan,
        spans: Mapping[str, SpanRecord],
        summary: RunSummary,
    ) -> None:
        self._job, self._store, self._ledger, self._plan = job, store, ledger, plan
        self._spans, self._summary, self._progress = spans, summary, Progress()
        self._waiting: list[Future[None]] = []  # one for each window that awaits its commit
        self._is_changing = False  # it stays true if a change breaks off
        self._due = 0.0

    def begin(self, progress: Progress) -> None:
        self._progress, self._due = progress, time.monotonic() + _SECONDS_BETWEEN_COMMITS

    @property
    def finished(self) -> int:
        """How many windows this run has written."""
        return len(self._summary.windows)

    def new_group(self, start: int) -> Location:
        return self._store.new_group(start)

    def add(self, written: Written, is_urgent: bool) -> Future[None]:
        """Take a written window, and return the future of its commit."""
        self._is_changing = True
        self._take(written)
        self._waiting.append(committed := Future[None]())
        self._is_changing = False
        if is_urgent or time.monotonic() >= self._due:
            self.commit_written()
        return committed

    def commit_written(self) -> bool:
        """Commit the windows that wait for it, and say whether there were any."""
        if not self._waiting:
            return False
        self._is_changing, began = True, time.monotonic()
        self._commit()
        ended = time.monotonic()
        pause = (ended - began) / _MOST_TIME_IN_COMMITS if _SECONDS_BETWEEN_COMMITS else 0
        self._due = ended + max(_SECONDS_BETWEEN_COMMITS, pause)
        waiting, self._waiting, self._is_changing = self._waiting, [], False
        self._progress.expect("commit", len(waiting))
        self._progress.advance("commit", len(waiting))
        for committed in waiting:
            committed.set_result(None)
        return True

    def commit_after(self, error: BaseException, was_waiting: bool) -> None:
        """Save the written windows after a failure, where that is safe.

        A signal or an error of the system can strike between two changes that belong together.
        Then nothing more is committed, unless the driver was only waiting for its workers.
        """
        if (was_waiting or isinstance(error, CoExDBSCANError)) and not self._is_changing:
            self.commit_written()

    def _commit(self) -> None:
        unread = [span for name, span in self._spans.items() if name in self._ledger.unread]
        self._store.commit(self._ledger.gaps(), unread)
        self._spans = {}

    def _take(self, written: Written) -> None:
        assembled, ledger, counts = written.assembled, self._ledger, written.outcome._asdict()
        start, is_held = assembled.window.start, written.is_held
        others = (each for each in ledger.windows.values() if each.start != start)
        admit_window(self._job, assembled.window.units, () if is_held else others)
        ledger.amend(assembled.amendments)
        counts["duplicates"] = 0 if is_held else self._note_duplicates(assembled, written.outcome)
        record = WindowRecord(
            start=start,
            group=written.group.name,
            revision=self._store.next_revision(start),
            inputs=inputs(assembled.members, start),
            written=now(),
            version=__version__,
            **counts,
        )
        self._store.add_window(record, is_held)
        if not is_held:
            self._summary.windows.append(record)
            self._summary.restored.update(assembled.left_out)
            if not why_outdated(start, ledger):
                ledger.pending.settle(start)

    def _note_duplicates(self, assembled: Assembled, outcome: Outcome) -> int:
        """Record to whom each granule lost rows. A restored one had lost some before."""
        start, members = assembled.window.start, assembled.members
        lost = defaultdict[int, Counter[str]](Counter)
        for loser, winner, count in outcome.duplicates:
            lost[loser][members[winner].key] += count
        for number, member in enumerate(members):
            for each in assembled.left_out.get(member.name, ()):
                lost[number][each["to"]] += each["count"]
            here = [Lost(window=start, to=to, count=n) for to, n in lost[number].items()]
            self._ledger.note_duplicates(member.name, start, here)
        return sum(counts.total() for counts in lost.values())

    def conclude(self, request: Request, inventory: Inventory, has_errors: bool) -> None:
        """Drop the windows that have no input left, record what is still missing, and sum up."""
        ledger, store, summary = self._ledger, self._store, self._summary
        held = {
            start: why for start, why in ledger.pending.held().items() if request.chooses(start)
        }
        summary.held = {window_title(k, bool(self._job.window)): why for k, why in held.items()}
        if store.is_empty and has_errors:
            return
        if store.is_empty and ledger.unread:
            raise NothingKeptError(
                "no granule has observations in the windows from --from to --until"
            )
        if not ledger.faults:
            ledger.require_observations()
        pending = self._settle_windows(request)
        store.keep_held(pending)
        if not ledger.unread:
            store.forget_spans()
        tried = [*ledger.read, *ledger.skipped, *ledger.faults]
        windows = {*ledger.windows, *pending}
        ledger.holes.tidy(windows, ledger.live(), tried, self._job.input.versions)
        self._commit()
        summary.postponed = not store.finish({*inventory.must_keep, *ledger.faults})
        # Only now, as the audit of each commit has needed their reasons.
        if not pending and not summary.postponed and ledger.drop_pruned():
            self._commit()
        summary.not_chosen = sum(not request.chooses(start) for start in pending)
        summary.arriving = sorted(inventory.listing.arriving)
        summary.passed_over = dict(inventory.listing.passed_over)
        self._sum_up(request)

    def _settle_windows(self, request: Request) -> list[int]:
        """Drop the chosen windows that have no granule, and return those that are still pending."""
        ledger = self._ledger
        expected = expected_windows(map(self._plan.unread.__getitem__, ledger.unread), ledger)
        for start in ledger.pending.starts():
            if start in expected or ledger.pending.why_held(start):
                continue
            if request.chooses(start) and not ledger.members(start):
                self._summary.windows_removed += start in ledger.windows
                self._store.drop_window(start)
            if not why_outdated(start, ledger):
                ledger.pending.settle(start)
        return ledger.pending.starts()

    def _sum_up(self, request: Request) -> None:
        ledger, plan, summary = self._ledger, self._plan, self._summary
        summary.removed, summary.lost = self._store.removed, ledger.holes.lost(request)
        summary.skipped, summary.vanished = dict(ledger.skipped), ledger.vanished()
        summary.forgotten, summary.never_stored = list(plan.forgotten), list(plan.never_stored)
        summary.forgot_none = bool(request.forget) and not plan.forgotten
        summary.granules_read, summary.windows_in_result = len(ledger.read), len(ledger.windows)
        summary.states_freed = self._store.states_freed
        if not summary.postponed:
            summary.old_values = old_values_text(ledger.records.values())
            summary.windows_forgotten = len(plan.too_old)
        if request.forget_before is not None:
            summary.forgotten_before = start_text(request.forget_before)
        for name in filter(ledger.records.__contains__, ledger.read):
            summary.dropped.update(ledger.records[name].dropped)
            if ledger.records[name].outside_coverage:
                summary.outside_coverage[name] = ledger.records[name].outside_coverage
