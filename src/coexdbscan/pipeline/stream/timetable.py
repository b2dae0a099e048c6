"""The order in which unread granules are read, and the windows that must wait for them."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

from coexdbscan.execution.stages import Workers
from coexdbscan.granules.granule import Granule
from coexdbscan.granules.spans import Probe, Span, named_span, probe
from coexdbscan.job.model import Job
from coexdbscan.pipeline.books.ledger import Ledger
from coexdbscan.pipeline.request import ALWAYS, Request
from coexdbscan.pipeline.surviving import each_surviving
from coexdbscan.store.catalog import SpanRecord

FEW_GRANULES = 64  # and ...
FEW_BYTES = 2**30  # ... so little that they may as well be read at once
_POLLED = 15
_MOST_LISTED = 64  # of the windows in a span. A wider one is nearly always from a stray time.


def hull(span: Span, starts: Sequence[int]) -> Span:
    ends = [*starts, *span] if span.first <= span.last else starts
    return Span(min(ends), max(ends)) if ends else span


def _version(granule: Granule) -> str:
    return f"{granule.fingerprint} {granule.stamp}"


def _spread(granules: Sequence[Granule]) -> Sequence[Granule]:
    return granules[:: max(1, -(-len(granules) // _POLLED))]


class Spans:
    """What is known of the windows that each unread granule may touch.

    Attributes
    ----------
    units : Counter
        How many of the probed granules have each variable in each of its units.
    """

    def __init__(self, job: Job, ledger: Ledger, remembered: Mapping[str, SpanRecord]) -> None:
        self._job, self._ledger = job, ledger
        self._known: dict[str, Span] = {}
        self._learned: list[SpanRecord] = []
        self.units = Counter[tuple[str, str]]()
        for name, granule in ledger.unread.items():
            span, record = named_span(job, granule), remembered.get(name)
            if record and record.version == _version(granule):
                span = Span(record.first, record.last)
            if span:
                self._known[name] = span

    def of(self, name: str) -> Span:
        """With the windows that it was in before, which it may now leave."""
        return hull(self._known.get(name, ALWAYS), self._ledger.windows_before(name))

    def unknown(self) -> list[Granule]:
        return [each for name, each in self._ledger.unread.items() if name not in self._known]

    def learn_if_worthwhile(self, workers: Workers, request: Request) -> None:
        """It does not pay to open few granules twice, nor those that nearly all share a window."""
        if request.chosen == ALWAYS and not request.scratch_limit:
            unread = self._ledger.unread.values()
            if len(unread) <= FEW_GRANULES and sum(each.size for each in unread) <= FEW_BYTES:
                return
            sample = _spread(self.unknown())
            self._probe(workers, sample)
            spans = {self._known.get(granule.name, ALWAYS) for granule in sample}
            if len(spans) == 1 and all(span.first == span.last for span in spans):
                for granule in sample:  # or they would be read out of turn, and rows sorted again
                    del self._known[granule.name]
                return
        self.learn(workers)

    def learn(self, workers: Workers) -> None:
        """Probe the unknown ones. Any that fails is left for reading, which will say why."""
        self._probe(workers, self.unknown())

    def poll(self, workers: Workers, granules: Sequence[Granule]) -> None:
        """Learn the units of a few, if their names would let the first ones set them for all."""
        if len(granules) > 2 and all(granule.name in self._known for granule in granules):
            self._probe(workers, _spread(granules))

    def _probe(self, workers: Workers, granules: Sequence[Granule]) -> None:
        probes = each_surviving(workers, "scan", partial(probe, self._job), granules)
        for granule, found in zip(granules, probes, strict=True):
            self._note(granule, found or Probe(None, {}))

    def _note(self, granule: Granule, found: Probe) -> None:
        self.units.update(found.units.items())
        if found.span and granule.name not in self._known:
            self._known[granule.name] = found.span
            self._learned.append(SpanRecord(granule.name, _version(granule), *found.span))

    @property
    def has_learned(self) -> bool:
        return any(record.name in self._ledger.unread for record in self._learned)

    def take_learned(self) -> list[SpanRecord]:
        """Those that are still worth remembering, once."""
        learned, self._learned = self._learned, []
        return [record for record in learned if record.name in self._ledger.unread]


def windows_in(span: Span, job: Job, ledger: Ledger) -> Sequence[int]:
    """The starts in a span. Of a wide one, only the ends and the committed ones."""
    starts = range(span.first, span.last + 1, job.window.length_ns if job.window else 1)
    if span != ALWAYS and (span.last - span.first) // starts.step < _MOST_LISTED:
        return starts
    inside = [start for start in ledger.committed if span.first < start < span.last]
    return [] if span == ALWAYS else [span.first, *inside, span.last]


class Timetable:
    """Hands out the unread granules that may touch the chosen windows, earliest first."""

    def __init__(self, job: Job, ledger: Ledger, spans: Spans, chosen: Span) -> None:
        self._job, self._ledger = job, ledger
        self._spans = {name: spans.of(name) for name in ledger.unread}
        self._unread = Counter(self._spans.values())
        self._reading = Counter[int]()  # by their first windows
        wanted = [name for name, span in self._spans.items() if _overlap(span, chosen)]
        self._queue = deque(ledger.unread[name] for name in sorted(wanted, key=self._first))
        self.set_apart: dict[int, list[Granule]] = {}  # by the one window that they can touch

    def __len__(self) -> int:
        return len(self._queue)

    def __iter__(self) -> Iterator[Granule]:
        return iter(self._queue)

    def _first(self, name: str) -> int:
        span = self._spans[name]
        return span.first if span.first <= span.last else ALWAYS.last

    def first_window(self, granule: Granule) -> int:
        return self._first(granule.name)

    @property
    def frontier(self) -> int:
        """No granule that is still to be read touches a window before this."""
        waiting = self._first(self._queue[0].name) if self._queue else ALWAYS.last
        return min([waiting, *self._reading])

    def take(self, count: int) -> list[Granule]:
        batch = [self._queue.popleft() for _ in range(count)]
        self._reading.update(self._first(granule.name) for granule in batch)
        return batch

    def put_back(self, batch: Sequence[Granule]) -> None:
        self._reading -= Counter(self._first(granule.name) for granule in batch)
        self._queue = deque(sorted([*batch, *self._queue], key=self.first_window))

    def set_apart_confined(self, least: int) -> None:
        """Take out the new granules that touch only one new window, if `least` windows have some.

        They hold up no other window, so each window can read its own.
        """
        ledger, confined = self._ledger, defaultdict(list)
        for granule in self._queue:
            first, last = self._spans[granule.name]
            is_new = granule.name not in ledger.records and not ledger.replaced_by(granule.name)
            if first == last and is_new and first not in ledger.committed:
                confined[first].append(granule)
        if len(confined) >= least:
            names = {granule.name for granules in confined.values() for granule in granules}
            self._queue = deque(each for each in self._queue if each.name not in names)
            self.set_apart = dict(confined)

    def give_back(self, starts: Iterable[int]) -> None:
        """Queue again what was set apart for these windows."""
        granules = [each for start in list(starts) for each in self.set_apart.pop(start)]
        self._queue = deque(sorted([*self._queue, *granules], key=self.first_window))

    def finish(self, batch: Sequence[Granule]) -> None:
        self._reading -= Counter(self._first(granule.name) for granule in batch)
        for granule in batch:
            span = self._spans[granule.name]
            self._unread[span] -= 1
            if not self._unread[span]:
                del self._unread[span]

    def expected(self) -> set[int]:
        """The windows that unread granules may change, chosen or not."""
        job, ledger = self._job, self._ledger
        return {start for span in self._unread for start in windows_in(span, job, ledger)}


def _overlap(span: Span, chosen: Span) -> bool:
    """One with no observation is read by a run over all windows, to be on record."""
    if span.first > span.last:
        return chosen == ALWAYS
    return span.first <= chosen.last and span.last >= chosen.first
