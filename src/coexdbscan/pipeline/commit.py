"""Commit: written windows enter the result, and their scratch space is freed."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from coexdbscan import __version__
from coexdbscan.errors import CoExDBSCANError
from coexdbscan.execution.progress import Progress
from coexdbscan.execution.stages import Workers
from coexdbscan.job.model import Job
from coexdbscan.pipeline.books.contents import inputs
from coexdbscan.pipeline.books.ledger import Ledger
from coexdbscan.pipeline.books.mixing import admit_window
from coexdbscan.pipeline.digest import digest
from coexdbscan.pipeline.recipe import Recipe
from coexdbscan.pipeline.stages.write import Destination, Outcome
from coexdbscan.pipeline.stream.assembly import Assembled
from coexdbscan.pipeline.stream.read import GranuleSource
from coexdbscan.pipeline.stream.timetable import Spans
from coexdbscan.pipeline.summary import RunSummary
from coexdbscan.pipeline.windows.tiles import TileFiles
from coexdbscan.storage.location import Location
from coexdbscan.store.catalog import Lost
from coexdbscan.store.commits import Store
from coexdbscan.store.manifest import WindowRecord
from coexdbscan.text import now, start_text

# A commit rewrites the manifest, so quick windows share one.
_SECONDS_BETWEEN_COMMITS = 1.0
_MOST_TIME_IN_COMMITS = 0.1


class Written(NamedTuple):
    assembled: Assembled
    group: Location
    outcome: Outcome
    files: TileFiles | None = None  # on scratch, if it had tiles
    is_held: bool = False  # the group has only observations that wait for the window


@dataclass(frozen=True)
class Committer:
    """Keeps a store, its ledger and the run's summary in step."""

    job: Job
    store: Store
    ledger: Ledger
    spans: Spans
    scratch: Location
    summary: RunSummary

    def places_for(self, recipe: Recipe, assembled: Assembled) -> tuple[TileFiles, Destination]:
        """A window's folder on scratch, which a resumed run finds again, and its new group."""
        start, members = assembled.window.start, assembled.members
        sources = [
            "stored" if each.name in assembled.restored else self.ledger.read[each.name]
            for each in members
        ]
        content = digest([inputs(members, start), sources, assembled.window.duplicates])
        files = TileFiles(self.scratch / f"{start}-{content}-{recipe.max_points}")
        return files, Destination.of(self.new_group(start), start, members, recipe)

    def new_group(self, start: int) -> Location:
        stem = start_text(start, "%Y%m%dT%H%M%S") if self.job.window else "all"
        return self.store.staging / self.store.new_name(
            f"{stem}-r{self.store.next_revision(start)}"
        )

    @contextmanager
    def committing(self, source: GranuleSource, workers: Workers) -> Iterator["_Commits"]:
        """A failure in the block still commits the windows that were written, where that is safe.

        A signal or an error of the system can strike between two changes that belong together.
        Then nothing more is committed, unless the driver was only waiting for its workers.
        """
        commits = _Commits(self, source, workers.progress)
        try:
            yield commits
        except BaseException as error:
            is_in_order = workers.is_waiting or isinstance(error, CoExDBSCANError)
            if is_in_order and not commits.is_under_way:
                commits.flush()
            raise
        commits.flush()

    def commit(self, pending: list[int]) -> None:
        manifest = self.store.manifest
        manifest.pending, manifest.skipped = pending, self.ledger.skipped | self.ledger.faults
        self.store.commit(self.spans.take_learned())

    def add(self, written: Written) -> None:
        assembled, counts = written.assembled, written.outcome._asdict()
        start = assembled.window.start
        others = (each for each in self.store.manifest.windows.values() if each.start != start)
        admit_window(self.job, assembled.window.units, () if written.is_held else others)
        self.ledger.amend(assembled.amendments)
        is_held = written.is_held
        counts["duplicates"] = 0 if is_held else self._note_duplicates(assembled, written.outcome)
        record = WindowRecord(
            start=start,
            group=written.group.name,
            revision=self.store.next_revision(start),
            inputs=inputs(assembled.members, start),
            written=now(),
            version=__version__,
            **counts,
        )
        if is_held:
            return self.store.add_held(record)
        self.store.add_window(record)
        self.ledger.review(start)
        self.summary.windows.append(record)
        self.summary.restored |= assembled.restored

    def _note_duplicates(self, assembled: Assembled, outcome: Outcome) -> int:
        """Record to whom each granule lost rows. A restored one had lost some before."""
        start, members = assembled.window.start, assembled.members
        lost = defaultdict[int, Counter[str]](Counter)
        for loser, winner, count in outcome.duplicates:
            lost[loser][members[winner].key] += count
        for number, member in enumerate(members):
            record = self.ledger.records[member.name]
            for each in assembled.left_out.get(member.name, ()):
                lost[number][each["to"]] += each["count"]
            if record.lost or number in lost:
                here = [Lost(window=start, to=to, count=n) for to, n in lost[number].items()]
                elsewhere = [each for each in record.lost if each["window"] != start]
                self.ledger.put(record._replace(lost=[*elsewhere, *here] or ()))
        return sum(counts.total() for counts in lost.values())


class _Commits:
    """Takes written windows, and commits those that have gathered when it is time."""

    def __init__(self, committer: Committer, source: GranuleSource, progress: Progress) -> None:
        self._committer, self._source, self._progress = committer, source, progress
        self._ready: list[Written] = []
        self.is_under_way = False  # it stays true if a change breaks off
        self._due = time.monotonic() + _SECONDS_BETWEEN_COMMITS

    def take(self, windows: list[Written]) -> None:
        self.is_under_way = True
        for written in windows:
            self._committer.add(written)
            self._ready.append(written)
        self.is_under_way = False
        if time.monotonic() >= self._due or self._source.is_short_of_room:
            self.flush()

    def flush(self) -> None:
        if not self._ready:
            return
        self.is_under_way = True
        began, pending = time.monotonic(), self._source.pending()
        self._committer.commit(pending)
        ended = time.monotonic()
        pause = (ended - began) / _MOST_TIME_IN_COMMITS
        self._due = ended + max(_SECONDS_BETWEEN_COMMITS, pause * bool(_SECONDS_BETWEEN_COMMITS))
        ready, self._ready = self._ready, []
        self._progress.expect("commit", len(ready))
        self._progress.advance("commit", len(ready))
        for written in ready:
            if written.files:
                written.files.folder.remove()
            self._source.release(written.assembled.window.start)
        self.is_under_way = False
