"""Carrying out a plan, with a coroutine for each window.

Windows start in order of time. Each reads the unread granules whose first window it is, and waits
for those that earlier windows are reading for it. Then it is planned again, and takes one step
after another until it is up to date or held. A granule may turn out to touch a window that the plan
did not know of, which then gets a coroutine too.
"""

import heapq
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from coexdbscan.errors import GranuleError, ResultError, ScratchError, TaskKilledWorkerError
from coexdbscan.execution.stages import Stages, Work, once, wait_for
from coexdbscan.granules.granule import Granule
from coexdbscan.granules.parts import whole_name
from coexdbscan.granules.spans import named_span
from coexdbscan.job.model import Job
from coexdbscan.pipeline import one_task
from coexdbscan.pipeline.catalog.contents import inputs
from coexdbscan.pipeline.catalog.ledger import Ledger
from coexdbscan.pipeline.catalog.units import Units
from coexdbscan.pipeline.commit import Committer, Written
from coexdbscan.pipeline.listing import Inventory
from coexdbscan.pipeline.plan import Action, Reads, RunPlan, WindowPlan, plan_window
from coexdbscan.pipeline.recipe import Recipe
from coexdbscan.pipeline.request import ALWAYS, Request
from coexdbscan.pipeline.session import Session
from coexdbscan.pipeline.sources.assembly import Assembled, Assembler
from coexdbscan.pipeline.sources.comparing import Comparer
from coexdbscan.pipeline.sources.faults import Faults
from coexdbscan.pipeline.sources.granules import Failure
from coexdbscan.pipeline.sources.reader import Reader
from coexdbscan.pipeline.sources.scratch_space import ScratchSpace, delete_damaged_spills
from coexdbscan.pipeline.spans import poll_units
from coexdbscan.pipeline.stages.plan import refuse_if_too_large
from coexdbscan.pipeline.stages.process import process
from coexdbscan.pipeline.stages.write import Destination
from coexdbscan.pipeline.warmup import Warmer
from coexdbscan.pipeline.windows.tiles import TileFiles
from coexdbscan.pipeline.windows.window import Window
from coexdbscan.storage.arrays import DamagedScratchError
from coexdbscan.storage.location import Location
from coexdbscan.store.digest import digest
from coexdbscan.text import window_title

_MOST_REPAIRS = 3  # of scratch, with no window finished in between
_TASKS_AHEAD_PER_SLOT = 4  # bounds the windows in progress, and so the spills that wait for them
_MOST_WINDOWS_IN_A_TASK = 8  # as a task costs the driver more than a small window does
_LEAST_TASKS_PER_SLOT = 8  # of the windows that are left, so that workers finish together
_HANDLED = GranuleError, ResultError, TaskKilledWorkerError


class Assignment(NamedTuple):
    """What to carry out. `job` is the one by which granules are read."""

    job: Job
    request: Request
    inventory: Inventory
    plan: RunPlan
    ledger: Ledger  # which has adopted the plan's changes
    probed_units: Counter[tuple[str, str]]


class Executed(NamedTuple):
    errors: list[str]  # what is wrong with the input, where windows are held for it
    windows: list[Window]  # on scratch, if nothing was to be committed


def execute(task: Assignment, session: Session, committer: Committer | None) -> Executed:
    """Bring the chosen windows up to date. With no `committer`, only put them on scratch.

    On finding scratch damaged, resume as a new run would, with whatever there is sound.
    """
    job, ledger, workers = task.job, task.ledger, session.workers
    streams = job.window is not None and committer is not None
    has_result = task.inventory.result.has_rows()
    faults = Faults(ledger, workers.progress, task.request.skip_unreadable, has_result, streams)
    for name, unread in task.plan.unread.items() if task.inventory.listing.unreadable else ():
        if why := task.inventory.listing.unreadable.get(whole_name(name)):
            faults.note_granule(name, Failure(why, named_span(job, unread.granule)))
    units = Units(job, ledger, task.plan.outdated, task.probed_units)
    if streams and units.are_open and not task.probed_units:
        units = Units(job, ledger, task.plan.outdated, poll_units(job, task.plan, workers))

    if committer:
        committer.begin(workers.progress)
    repairs = Counter[int]()  # by how many windows were finished
    while True:
        try:
            windows = _Execution(task, session, committer, faults, units).run()
            break
        except DamagedScratchError as error:
            finished = committer.finished if committer else 0
            repairs[finished] += 1
            if repairs[finished] > _MOST_REPAIRS:
                raise ScratchError(
                    f"{error}. Scratch is damaged again each time that it is redone: "
                    "check its disk, or choose another with --scratch."
                ) from None
            workers.progress.note(f"{error}. Redoing what is damaged.")
        workers.drain(DamagedScratchError)
        delete_damaged_spills(session)

    for name, spec in job.input.variables.items():
        if spec.optional and not any(name in record.units for record in ledger.records.values()):
            note = f"No granule has {spec.name}, so the optional variable {name} is all NaN."
            workers.progress.note(note)
    return Executed(faults.errors, windows)


class _Execution:
    """A window is open from when it is due until its coroutine ends."""

    def __init__(
        self,
        task: Assignment,
        session: Session,
        committer: Committer | None,
        faults: Faults,
        units: Units,
    ) -> None:
        job, ledger, result = task.job, task.ledger, task.inventory.result
        self._job, self._request, self._ledger, self._result = job, task.request, ledger, result
        self._workers, self._folder, self._committer = session.workers, session.scratch, committer
        self._faults, self._units = faults, units
        self._slots = session.workers.executor.slots
        self._recipe = Recipe.of(job).on_workers(session.workers.executor.task_memory)
        self._open: set[int] = set()
        self._due: list[int] = []  # a heap of the open windows that have not started
        self._in_progress: set[int] = set()  # those that have started, and are not yet written
        self._reads = dict(task.plan.reads)  # of the windows that have not started
        self._shared_reads: dict[int, tuple[int, Future[None]]] = {}  # with the last window served
        self._kept: list[Window] = []
        limit = task.request.scratch_limit
        self._scratch = scratch = ScratchSpace(session.scratch, limit, self._open.__contains__)
        self._reader = Reader(job, self._recipe, ledger, scratch, faults, self._slots, self._notice)
        self._assembler = Assembler(job, self._recipe, ledger, result, scratch)
        self._comparer = Comparer(job, ledger, result, self._assembler, task.request)
        self._warmer = Warmer(self._recipe, job, session.workers.progress)
        self._to_read = sum(len(each.shared) + len(each.own) for each in self._reads.values())
        # A few windows are read faster by several tasks each than by one.
        self._has_many_windows = len(self._reads) >= 2 * self._slots and committer is not None

    def run(self) -> list[Window]:
        self._add(self._reads)
        self._add(filter(self._request.chooses, self._ledger.pending.starts()))
        self._reader.adopt_left_over()
        self._workers.progress.foresee("read", min(self._to_read, len(self._ledger.unread)))
        try:
            for _ in self._workers.run(self._work(), self._unblock):
                pass
        except BaseException as error:
            if self._committer:
                self._committer.commit_after(error, self._workers.is_waiting)
            raise
        return self._kept

    # Which windows are at work

    def _add(self, starts: Iterable[int]) -> None:
        for start in starts:
            if start not in self._open:
                self._open.add(start)
                heapq.heappush(self._due, start)

    def _notice(self) -> None:
        """Open the windows whose granules have changed."""
        self._add(filter(self._request.chooses, self._ledger.pending.take_touched()))

    def _windows_per_task(self) -> int:
        tasks = _LEAST_TASKS_PER_SLOT * self._slots
        return max(1, min(len(self._due) // tasks, _MOST_WINDOWS_IN_A_TASK))

    def _work(self) -> Iterator[Work[None] | None]:
        if self._committer:
            yield Work("the kernels", self._warmer.ready(0))
        while True:
            self._notice()
            most = _TASKS_AHEAD_PER_SLOT * self._slots * self._windows_per_task()
            if self._due and len(self._in_progress) < most:
                start = heapq.heappop(self._due)
                self._in_progress.add(start)
                yield Work(self._title(start), self._window(start), _HANDLED)
            else:
                yield None

    def _unblock(self) -> None:
        """Every window is waiting: for a commit, or else for room on scratch."""
        if not (self._committer and self._committer.commit_written()):
            self._scratch.serve_earliest()

    def _title(self, start: int) -> str:
        return window_title(start, bool(self._job.window) and ALWAYS.first < start < ALWAYS.last)

    # One window

    def _window(self, start: int) -> Stages[None]:
        made = yield from self._read_unread(start)
        while self._request.chooses(start):
            at_hand = {record.name for record in made.assembled.members} if made else self._scratch
            plan = yield from self._plan_again(start, at_hand)
            if made:
                if plan.action == Action.COMPUTE and plan.supply.members == made.assembled.members:
                    yield from self._commit(made)
                made = None
            elif plan.supply.read:
                granules = [self._ledger.present[name] for name in plan.supply.read]
                yield from self._reader.read(granules, start, among=len(granules))
            elif not plan.supply.members:
                if plan.action == Action.KEEP:
                    self._ledger.pending.settle(start)
                break
            elif self._committer:
                yield from self._make(start, plan)
            elif assembled := (yield from self._assembler.assemble(start, plan.supply)):
                self._in_progress.remove(start)
                return self._kept.append(assembled.window)  # it stays open, and so on scratch
        self._notice()
        self._open.remove(start)
        self._in_progress.discard(start)
        self._scratch.close(start)

    def _read_unread(self, start: int) -> Stages[Written | None]:
        """Wait until no unread granule can touch a window. Return it, if one task has made it."""
        reads = self._reads.pop(start, Reads([], [], start))
        shared, own = ([g for g in each if g.name in self._ledger.unread] for each in reads[:2])
        rows = self._reader.expected_rows(sum(each.size for each in (*shared, *own)))
        if rows > one_task.most_rows(self._recipe) or not self._has_many_windows:
            shared, own = [*shared, *own], []
        self._shared_reads[start] = reads.last, Future()
        yield from self._reader.read(shared, start, self._to_read, self._windows_per_task())
        self._shared_reads.pop(start)[1].set_result(None)
        earlier = (done for k, (last, done) in self._shared_reads.items() if k < start <= last)
        yield from wait_for(earlier)
        made = (yield from self._make_in_one_task(start, own)) if own else None
        if not made:
            yield from self._reader.read(own, start, self._to_read)
        return made

    def _make_in_one_task(self, start: int, own: list[Granule]) -> Stages[Written | None]:
        assert self._committer
        yield from self._warmer.ready(0)
        ledger, members, made = self._ledger, self._ledger.members(start), None
        if ledger.pending.why_held(start) or any(
            each.name not in self._scratch for each in members
        ):
            return None
        by_key = {ledger.free_key(each.name, each.fingerprint): each for each in own}
        sources = by_key, members, self._scratch.spills(start)
        setting = self._job, self._recipe, ledger.gridded.series
        group = self._committer.new_group(start)
        call = partial(one_task.read_and_make, *setting, start, *sources, group)
        with suppress(TaskKilledWorkerError):  # reading the granules apart will find the cause
            made = yield from once("cluster", call, shares=self._windows_per_task())
        if not made:
            return None
        self._reader.note(made.records)
        self._workers.progress.expect("read", len(own))
        self._workers.progress.advance("read", len(own))
        return made.written

    def _plan_again(self, start: int, at_hand: Container[str]) -> Stages[WindowPlan]:
        """Plan a window with all that is known now, and hold it if its granules do not agree."""
        ledger = self._ledger
        while reads := self._reader.in_flight(each.name for each in ledger.members(start)):
            yield from wait_for(reads)
        if not ledger.pending.why_held(start):
            yield from self._comparer.compare(start)
        plan = plan_window(start, ledger, self._result, at_hand)
        if plan.action == Action.COMPUTE:
            for name, why in self._units.clashes(plan.supply.members).items():
                ledger.note_unusable(name, why, skip=False)
                self._faults.note_window(start, why)
            if doubt := self._comparer.doubt(start):
                ledger.pending.hold(start, doubt)
            if ledger.pending.why_held(start):
                return plan_window(start, ledger, self._result, at_hand)
        elif plan.action == Action.HOLD:
            ledger.pending.hold(start, plan.why)
        return plan

    def _make(self, start: int, plan: WindowPlan) -> Stages[None]:
        """Put a window together, cluster it, and commit it. If that fails, it is planned again."""
        assert self._committer
        is_held = plan.action == Action.HOLD
        assembled = yield from self._assembler.assemble(start, plan.supply, is_held)
        if assembled:
            window, recipe = assembled.window, self._recipe
            yield from self._warmer.ready(window.size)
            refuse_if_too_large(recipe, window)
            files = _tile_files(self._folder, recipe, assembled, self._ledger)
            group = self._committer.new_group(start)
            destination = Destination.of(group, start, assembled.members, recipe)
            try:
                outcome = yield from process(recipe, window, files, destination)
            except GranuleError as error:  # its granules contradict each other
                self._faults.note_window(start, str(error))
            else:
                yield from self._commit(Written(assembled, group, outcome, is_held))
            if not recipe.is_one_tile(window.size):
                files.folder.remove()
        self._assembler.release(start)

    def _commit(self, written: Written) -> Stages[None]:
        assert self._committer
        self._in_progress.discard(written.assembled.window.start)
        committed = self._committer.add(written, is_urgent=self._scratch.is_short)
        yield from wait_for([committed])


def _tile_files(
    folder: Location, recipe: Recipe, assembled: Assembled, ledger: Ledger
) -> TileFiles:
    """Return a window's folder on scratch, which a resumed run finds again."""
    start, members = assembled.window.start, assembled.members
    sources = ["stored" if m.name in assembled.left_out else ledger.read[m.name] for m in members]
    content = digest([inputs(members, start), sources, assembled.window.duplicates])
    return TileFiles(folder / f"{start}-{content}-{recipe.max_points}")
