"""Read: a stream of windows, each as soon as no unread granule can touch it.

Unread granules are read in order of time. When a window turns out to be out of date, its other
granules are read too, or their rows are taken from the result.
"""

from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import islice
from typing import NamedTuple

from coexdbscan.errors import GranuleError, ResultError, TaskKilledWorkerError
from coexdbscan.execution.stages import Stages, Work, once
from coexdbscan.granules.granule import Granule
from coexdbscan.granules.parts import whole_name
from coexdbscan.granules.spans import NOWHERE, named_span
from coexdbscan.job.model import Job
from coexdbscan.job.paths import without_secrets
from coexdbscan.pipeline.books.memory import Memory, Supply
from coexdbscan.pipeline.books.opening import Books
from coexdbscan.pipeline.books.units import Units
from coexdbscan.pipeline.limits import require_few_windows
from coexdbscan.pipeline.recipe import Recipe
from coexdbscan.pipeline.request import ALWAYS, Request
from coexdbscan.pipeline.session import Session
from coexdbscan.pipeline.stream.agenda import Agenda
from coexdbscan.pipeline.stream.assembly import Assembled, assemble, restore
from coexdbscan.pipeline.stream.batches import Failure, NoRoomError, Spill, read_batch
from coexdbscan.pipeline.stream.comparing import Comparer
from coexdbscan.pipeline.stream.room import Room
from coexdbscan.pipeline.stream.shortcut import Shortcut, Taken
from coexdbscan.pipeline.stream.spills import Spills
from coexdbscan.pipeline.stream.timetable import Spans, Timetable, hull, windows_in
from coexdbscan.pipeline.windows.derivation import ALL_ASIDE
from coexdbscan.pipeline.windows.spill import spill_bytes, tile_bytes
from coexdbscan.storage.location import Location
from coexdbscan.store.catalog import GranuleRecord
from coexdbscan.text import window_title

_BATCHES_AHEAD_PER_SLOT = 4  # of the earliest window that still waits, so that scratch is bounded
_MOST_DETOURS = 16
_MOST_SHORTCUTS_IN_A_TASK = 8  # as a task costs the driver more than a window does
_LEAST_TASKS_PER_SLOT = 8  # of the shortcuts that are left, so that workers finish together
_MOST_FIRST_FAULTS = 16  # with no granule read yet, when it is the job that is wrong


class Due(NamedTuple):
    """A window to be made. `assemble` gives None if there is nothing to make after all."""

    start: int
    title: str
    size: int  # at most
    assemble: Stages[Assembled | None]
    is_held: bool = False  # if so, its new observations are only to be stored


# None says that nothing can start until something has ended.
Step = Due | list[Shortcut] | Work[None] | None


class GranuleSource:
    """The windows that a ledger finds out of date. Each is to be released when it is done.

    Attributes
    ----------
    errors : list of str
        What is wrong with the input where a window is held for it.
    """

    def __init__(
        self,
        job: Job,
        books: Books,
        spans: Spans,
        request: Request,
        session: Session,
        keeps_all: bool = False,
    ) -> None:
        """A caller that `keeps_all` windows gains nothing by order, and can do without none."""
        self._streams = job.window is not None and not keeps_all
        # Once there is a result, sound granules must get into it before they are purged.
        self._has_result = any(memory.windows for memory in books.supplier.memories)
        self._obstacles: dict[int, str] = {}  # why some windows cannot be made
        self._suspects: set[str] = set()  # the granules of a batch that killed its worker
        self._job, self._request, self._workers = job, request, session.workers
        self._ledger, self._supplier = books.ledger, books.supplier
        self._spills, self._agenda = Spills(session.scratch), Agenda(request)
        self._room = Room(request.scratch_limit, self._spills, len(job.columns))
        self._comparer = Comparer(job, books.ledger, books.supplier.own_windows)
        self._reading: set[str] = set()
        self._ahead: deque[int] = deque()  # the first windows of the latest batches
        self._in_use: dict[int, ExitStack] = {}  # what each window that is being made holds
        self._new_windows: set[int] = set()
        self._expects_tiles: bool | None = None  # unknown until the first window, and true for good
        self._detours = 0
        self.errors = list(books.ledger.faults.values())

        ledger = self._ledger
        self._units = Units(job, ledger, spans.units)
        self._agenda.add(ledger.outdated())
        # Even if it is still on scratch, or the result would depend on what scratch has kept.
        for name in self._supplier.never_stored(ledger.outdated()):
            ledger.let_go(name)
        for name, granule in list(ledger.unread.items()) if books.unreadable else ():
            if why := books.unreadable.get(whole_name(name)):
                self._note_failure(name, Failure(why, named_span(job, granule)))
        for spill in self._spills.left_over(partial(self._may_adopt, ledger.outgoing())):
            self._take(spill)
        if ledger.unread and not keeps_all:
            spans.learn_if_worthwhile(session.workers, request)
        self._timetable = Timetable(job, ledger, spans, request.chosen)
        if self._streams and self._units.are_open and not spans.units:
            spans.poll(session.workers, list(self._timetable))
        self._total = len(self._timetable)
        self._workers.progress.foresee("read", self._total)

    @property
    def is_finished(self) -> bool:
        return not (self._agenda or self._timetable or self._reading)

    @property
    def is_short_of_room(self) -> bool:
        return bool(self._room.limit) and self._room.free < 0.5 * (self._room.limit or 0)

    @property
    def held(self) -> dict[int, str]:
        """Why each of the chosen windows cannot be made."""
        blocked = {
            start: why
            for span, why in self._ledger.blocked
            for start in windows_in(span, self._job, self._ledger)
            if self._request.chooses(start)
        }
        return dict(sorted((blocked | self._agenda.held).items()))

    def pending(self) -> list[int]:
        """The windows that are absent or out of date, or may turn out to be."""
        job, ledger = self._job, self._ledger
        blocked = (start for span, _ in ledger.blocked for start in windows_in(span, job, ledger))
        return sorted({*ledger.outdated(), *self._timetable.expected(), *blocked})

    def stream(self, recipe: Recipe) -> Iterator[Step]:
        while True:
            if not recipe.is_one_tile(self._spills.most_observations):
                self._expects_tiles = True
            start = self._agenda.take_before(self._timetable.frontier)
            if start is None:
                yield self._read_ahead()
            else:
                yield from self._provide(start, recipe)

    def release(self, start: int, error: GranuleError | None = None) -> None:
        """Free the scratch of a window that is done, or that `error` holds."""
        self._in_use.pop(start).close()
        if error:
            self._fault(str(error))
            self._obstacles[start] = str(error)
            return self._agenda.wait(start, set())
        self._close(start)
        if self._ledger.review(start):
            self._agenda.add([start])  # it was not made, or its granules changed meanwhile

    def note_absent_variables(self) -> None:
        records = self._ledger.records.values()
        for name, spec in self._job.input.variables.items():
            if spec.optional and not any(name in record.units for record in records):
                note = f"No granule has {spec.name}, so the optional variable {name} is all NaN."
                self._workers.progress.note(note)

    def _close(self, start: int) -> None:
        self._agenda.at_work.remove(start)
        self._spills.release(start)
        if start in self._obstacles:
            self._agenda.held[start] = self._obstacles[start]

    def _fault(self, why: str, is_local: bool = True) -> None:
        """Stop a first run at once, unless only some windows are known to suffer."""
        if not (self._has_result or (is_local and self._streams)):
            raise GranuleError(why)
        if why not in self.errors:
            self.errors.append(why)
            self._workers.progress.note(
                f"Going on with the windows that this does not touch: {why}"
            )

    # Deciding what a window needs

    def _provide(self, start: int, recipe: Recipe) -> Iterator[Step]:
        """Take the next step for a window that no unread granule can touch."""
        ledger = self._ledger
        if start in self._timetable.set_apart:
            yield self._shortcuts(start) or self._read_ahead()
            return
        for span, why in ledger.blocked:
            if span.first <= start <= span.last:
                self._obstacles.setdefault(start, why)
        members = ledger.members(start)
        self._spills.keep_for(start, (record.name for record in members))
        at_hand = {each.name for each in members if each.name in self._spills} | self._reading
        if start in self._obstacles:
            return (
                yield from self._gather(
                    start, *self._supplier.to_hold(start, members, at_hand), recipe
                )
            )
        comparison = self._comparer.next_for(start, members, self._request.skip_unreadable)
        if comparison:
            yield Work(self._title(start), self._then_again(start, comparison), (ResultError,))
            return
        if not members or not ledger.review(start):
            return self._close(start)
        clashes = self._units.clashes(members)
        for name, why in clashes.items():
            ledger.faults[name] = why
            self._fault(why)
        supply = self._supplier.supply(start, members, at_hand)
        why = next(iter(clashes.values()), supply.lacking or self._comparer.doubt(start, members))
        if why:
            self._obstacles[start] = why
            members, supply = self._supplier.to_hold(start, members, at_hand)
        yield from self._gather(start, members, supply, recipe)

    def _gather(
        self, start: int, members: list[GranuleRecord], supply: Supply, recipe: Recipe
    ) -> Iterator[Step]:
        """Read what a window still lacks of these granules, or else hand the window over."""
        if not members:
            self._close(start)
        elif supply.read or any(record.name in self._reading for record in members):
            yield from self._read_members(start, members, supply.read)
        else:
            yield from self._hand_over(start, members, supply, recipe)

    def _title(self, start: int) -> str:
        return window_title(start, self._job.window is not None)

    def _then_again(self, start: int, stages: Stages[None]) -> Stages[None]:
        yield from stages
        self._agenda.wait(start, set())

    def _read_members(
        self, start: int, members: Sequence[GranuleRecord], granules: list[Granule]
    ) -> Iterator[Step]:
        left, slots = deque(granules), self._workers.executor.slots
        while left:
            count = self._batch_length(left, len(granules), slots)
            batch = [left.popleft() for _ in range(count)]
            room = yield from self._wait_for_room(self._room.needed_for(batch), start)
            yield self._read(batch, room, start)
        awaited = {record.name for record in members} & self._reading
        self._agenda.wait(start, awaited)
        while self._room.limit and awaited:  # so that no later window takes its room
            yield None

    def _wait_for_room(self, wanted: float, start: int) -> Generator[None, None, float]:
        """Return that much room or, if it never comes, all that there is."""
        while self._room.free < wanted and self._is_busy:
            yield None
        if self._room.free < wanted:
            self._spills.evict(but_for=start)
        return min(wanted, self._room.free)

    @property
    def _is_busy(self) -> bool:
        return bool(self._reading or self._in_use)

    def _hand_over(
        self, start: int, members: list[GranuleRecord], supply: Supply, recipe: Recipe
    ) -> Iterator[Step]:
        spills, columns = self._spills.files(start), len(self._job.columns)
        stored = sum(memory.windows[start].observations for memory in supply.restore)
        size = stored + self._spills.observations(start)
        needed = spill_bytes(stored, columns, 1) if stored else 0
        by_cell = not recipe.is_one_tile(size)
        needed += tile_bytes(size, columns) if by_cell else 0
        if self._expects_tiles is None and not by_cell and self._streams:
            self._timetable.set_apart_confined(least=2 * self._workers.executor.slots)
            self._agenda.add(self._timetable.set_apart)
        self._expects_tiles = self._expects_tiles or by_cell
        self._room.headroom = max(self._room.headroom, needed)
        if needed and (yield from self._wait_for_room(needed, start)) < needed:
            raise self._room.refuse(self._title(start), needed)
        self._in_use[start] = ExitStack()
        self._in_use[start].enter_context(self._room.reserving(needed))
        stages = self._assemble(start, members, spills, supply.restore, by_cell)
        yield Due(start, self._title(start), size, stages, start in self._obstacles)

    def _assemble(
        self,
        start: int,
        members: list[GranuleRecord],
        spills: Sequence[tuple[Spill, list[int]]],
        wanted: Mapping[Memory, list[GranuleRecord]],
        by_cell: bool,
    ) -> Stages[Assembled | None]:
        def new_file() -> Location:
            file = self._spills.new_file(restored=True)
            self._in_use[start].callback(file.unlink)
            return file

        restored = {}
        for memory, records in wanted.items():
            try:
                keys = [record.key for record in records]
                restored[memory] = yield from restore(memory, start, keys, new_file, by_cell)
            except ResultError as error:
                memory.unusable[start] = getattr(error, "finding", str(error))
                return None
        assembled = assemble(self._job, start, members, spills, restored)
        if assembled.members and start in self._obstacles:
            window = assembled.window._replace(duplicates=None, derivation=ALL_ASIDE)
            return assembled._replace(window=window)
        if assembled.members:
            return assembled
        self._ledger.amend(assembled.amendments)
        return None

    # Windows that read their own granules

    def _shortcuts(self, start: int) -> list[Shortcut]:
        """For one task: this window, and those that come next if they are of its kind."""
        timetable, tasks = self._timetable, _LEAST_TASKS_PER_SLOT * self._workers.executor.slots
        most, starts = min(len(timetable.set_apart) // tasks, _MOST_SHORTCUTS_IN_A_TASK), [start]
        while len(starts) < most:
            later = self._agenda.take_before(timetable.frontier, among=timetable.set_apart)
            if later is None:
                break
            starts.append(later)
        return list(filter(None, map(self._shortcut, starts)))

    def _shortcut(self, start: int) -> Shortcut | None:
        ledger, members = self._ledger, self._ledger.members(start)
        is_blocked = any(span.first <= start <= span.last for span, _ in ledger.blocked)
        if self._expects_tiles or is_blocked or any(m.name not in self._spills for m in members):
            self._go_the_usual_way(start)
            return None
        self._spills.keep_for(start, (record.name for record in members))
        self._in_use[start] = ExitStack()
        unread = self._timetable.set_apart[start]
        keys = [ledger.free_key(granule.name, granule.fingerprint) for granule in unread]
        return Shortcut(start, self._title(start), unread, keys, members, self._spills.files(start))

    def note_taken(self, shortcut: Shortcut, taken: Taken | None) -> bool:
        """Whether the window that a shortcut made stands. If not, it will come again."""
        start, ledger = shortcut.start, self._ledger
        if taken is None or not self._units.are_usual(taken.assembled.members):
            del self._in_use[start]
            self._go_the_usual_way(start)
            return False
        for record in taken.records:
            self._agenda.add(ledger.note_read(record))
        self._timetable.finish(self._timetable.set_apart.pop(start))
        self._workers.progress.expect("read", len(taken.records))
        self._workers.progress.advance("read", len(taken.records))
        self._new_windows.add(start)
        require_few_windows(self._job, len(self._new_windows))
        return True

    def _go_the_usual_way(self, start: int) -> None:
        """Once windows have tiles, or a few shortcuts have failed, all the others go too."""
        self._detours += 1
        timetable, starts = self._timetable, {start}
        if self._expects_tiles or self._detours >= _MOST_DETOURS:
            starts |= timetable.set_apart.keys() - self._agenda.at_work
        timetable.give_back(starts)
        self._agenda.wait(start, set())

    # Reading

    def _batch_length(self, granules: Iterable[Granule], total: int, slots: int) -> int:
        """A granule that may have killed a worker is read alone."""
        count = self._room.batch_length(granules, total, slots)
        return 1 if any(each.name in self._suspects for each in islice(granules, count)) else count

    def _read_ahead(self) -> Work[None] | None:
        """The next batch of unread granules, if it is wanted soon and there is room."""
        timetable, room, slots = self._timetable, self._room, self._workers.executor.slots
        frontier = timetable.frontier
        while self._ahead and self._ahead[0] <= frontier:
            self._ahead.popleft()
        is_far_ahead = len(self._ahead) >= _BATCHES_AHEAD_PER_SLOT * slots
        if not timetable or (
            is_far_ahead and timetable.first_window(next(iter(timetable))) > frontier
        ):
            return None
        count = self._batch_length(timetable, self._total, slots)
        wanted = room.needed_for(islice(timetable, count))
        if room.free - room.headroom < wanted and self._is_busy:
            return None
        if room.free < wanted:
            self._spills.evict(but_for=frontier)
        batch = timetable.take(count if room.free >= wanted else 1)
        self._ahead.append(timetable.first_window(batch[0]))
        return self._read(batch, min(wanted, room.free), frontier, are_unread=True)

    def _read(
        self, batch: list[Granule], room: float, start: int, are_unread: bool = False
    ) -> Work[None]:
        """`start` is the window that needs them first."""
        names, ledger = [granule.name for granule in batch], self._ledger
        has_all_room = room >= self._room.free and not self._is_busy
        file = self._spills.new_file()
        call = partial(
            read_batch,
            self._job,
            batch,
            file,
            len(ledger.committed),
            ledger.series,
            room,
            self._expects_tiles is not False,
        )

        def stages() -> Stages[None]:
            self._reading.update(names)
            try:
                with self._room.reserving(room):
                    spill, failures = yield from once("read", call, len(batch))
            except NoRoomError as error:
                is_least = len(batch) == 1 or not are_unread
                if has_all_room and is_least and not self._spills.evict(but_for=start):
                    what = self._title(start) if ALWAYS.first < start < ALWAYS.last else names[0]
                    raise self._room.refuse(what, error.args[0]) from None
                self._room.learn(batch, 2 * error.args[0])
                if are_unread:
                    self._timetable.put_back(batch)
            except TaskKilledWorkerError as error:
                self._suspects.update(names)
                if len(batch) == 1:
                    self._note_failure(names[0], _crash(self._job, batch[0], error.cause))
                if are_unread:
                    (self._timetable.finish if len(batch) == 1 else self._timetable.put_back)(batch)
            else:
                self._room.learn(batch, spill.size)
                self._take(spill)
                for name, failure in failures.items():
                    self._note_failure(name, failure)
                if are_unread:
                    self._timetable.finish(batch)
            self._reading.difference_update(names)
            self._agenda.note_tried(names)

        return Work(names[0], stages(), (NoRoomError, TaskKilledWorkerError))

    def _may_adopt(self, outgoing: set[str], spill: Spill) -> bool:
        """Whether an earlier attempt's spill holds its granules as they are, or last were."""
        ledger = self._ledger

        def is_right(record: GranuleRecord) -> bool:
            if record.name in ledger.present:
                is_there = record.folder == ledger.present[record.name].folder
                return is_there and ledger.is_current(record)
            known = ledger.records.get(record.name)
            if known is None or known.is_pruned or record.name in outgoing:
                return False
            return (known.digests, known.folder) == (record.digests, record.folder)

        return all(is_right(each) and each.name not in self._spills for each in spill.granules)

    def _take(self, spill: Spill) -> None:
        for record in spill.granules:
            self._agenda.add(self._ledger.note_read(record))
            self._new_windows.update(set(record.windows) - self._ledger.committed.keys())
        self._spills.add(spill, self._agenda.__contains__)
        require_few_windows(self._job, len(self._new_windows))

    def _note_failure(self, name: str, failure: Failure) -> None:
        ledger, skip = self._ledger, self._request.skip_unreadable
        span = hull(failure.span or NOWHERE, ledger.windows_before(name))
        if not skip:
            is_known = failure.span is not None or span.first <= span.last
            is_systematic = not ledger.records and len(ledger.faults) >= _MOST_FIRST_FAULTS
            self._fault(failure.why, is_known and not is_systematic)
            ledger.blocked.append((span, failure.why))
        starts = windows_in(span, self._job, ledger)
        self._agenda.add(ledger.note_bad(name, failure.why, starts, skip))


def _crash(job: Job, granule: Granule, cause: str) -> Failure:
    why = (
        f"{without_secrets(granule.location)}: the process that read it {cause}. "
        "The file is damaged, or needs more memory than a worker has"
    )
    return Failure(why, named_span(job, granule))
