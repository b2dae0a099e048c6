"""Commit: written windows enter the result, and their scratch space is freed."""

import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from coexdbscan import __version__
from coexdbscan.execution.progress import Progress
from coexdbscan.job.model import Job
from coexdbscan.pipeline.digest import digest
from coexdbscan.pipeline.ledger import Ledger, inputs
from coexdbscan.pipeline.read import require_observations
from coexdbscan.pipeline.recipe import Recipe
from coexdbscan.pipeline.session import Source
from coexdbscan.pipeline.summary import RunSummary
from coexdbscan.pipeline.tiles import TileFiles
from coexdbscan.pipeline.window import Window
from coexdbscan.pipeline.write import Destination, Outcome
from coexdbscan.storage.location import Location
from coexdbscan.store.commits import Store
from coexdbscan.store.manifest import GranuleRecord, WindowRecord
from coexdbscan.text import now, start_text, window_title

_SECONDS_BETWEEN_COMMITS = 1.0  # a commit rewrites the manifest, so quick windows share one


class Written(NamedTuple):
    window: Window
    files: TileFiles
    destination: Destination
    outcome: Outcome


@dataclass(frozen=True)
class Committer:
    """Keeps a store, its ledger and the run's summary in step."""

    job: Job
    store: Store
    ledger: Ledger
    scratch: Location
    summary: RunSummary

    def _members(self, window: Window) -> list[GranuleRecord]:
        return [self.ledger.catalog[name] for name in window.granules]

    def places_for(self, recipe: Recipe, window: Window) -> tuple[TileFiles, Destination]:
        """A window's folder on scratch, which a resumed run finds again, and its new group."""
        members = self._members(window)
        content = digest(
            [inputs(members, window.start), [self.ledger.read[name] for name in window.granules]]
        )
        files = TileFiles(self.scratch / f"{window.start}-{content}-{recipe.max_points}")

        stem = start_text(window.start, "%Y%m%dT%H%M%S") if self.job.window else "all"
        group = f"{stem}-r{self.store.next_revision(window.start)}-{secrets.token_hex(4)}"
        attributes: dict[str, object] = {
            "window_start": start_text(window.start),
            "granules": window.granules,
            "fingerprints": [record.fingerprint for record in members],
            "halo_degrees": recipe.tiling.halo.width if recipe.tiling else 0,
        }
        return files, Destination(self.store.staging / group, attributes)

    @contextmanager
    def committing(
        self, windows: Sequence[Window], source: Source, progress: Progress
    ) -> Iterator[Callable[[Written], None]]:
        """Yield a function that takes each written window. A failure still commits those."""
        manifest = self.store.manifest
        ready: list[Written] = []
        committed_at = time.monotonic()

        def flush() -> None:
            done = {written.window.start for written in ready}
            manifest.pending = [start for start in manifest.pending if start not in done]
            manifest.skipped = dict(self.ledger.skipped)
            self.store.commit(self.ledger.catalog)
            progress.advance("commit", len(ready))
            while ready:
                written = ready.pop()
                source.release(written.window)
                written.files.folder.remove()

        def take(written: Written) -> None:
            nonlocal committed_at
            self._add(written)
            ready.append(written)
            if time.monotonic() - committed_at >= _SECONDS_BETWEEN_COMMITS:
                flush()
                committed_at = time.monotonic()

        if windows:  # or else granules were read only to compare them
            manifest.pending = list(self.ledger.outdated())
        progress.foresee("cluster", len(windows))
        progress.foresee("commit", len(windows))
        try:
            yield take
        finally:
            if ready:
                flush()

    def _add(self, written: Written) -> None:
        start = written.window.start
        record = WindowRecord(
            start=start,
            group=written.destination.group.name,
            revision=self.store.next_revision(start),
            inputs=inputs(self._members(written.window), start),
            written=now(),
            version=__version__,
            **written.outcome._asdict(),
        )
        self.store.add_window(record)
        self.summary.windows.append(record)

    def conclude(self) -> None:
        """Drop the windows that have no input left, record what is still missing, and sum up."""
        ledger, store, summary = self.ledger, self.store, self.summary
        require_observations(ledger)
        outdated = ledger.outdated()
        for start in [start for start, members in outdated.items() if not members]:
            store.drop_window(start)
            del outdated[start]
            summary.windows_removed += 1
        summary.vanished, summary.skipped = ledger.vanished(), ledger.skipped
        for start, members in outdated.items():
            summary.held[window_title(start, self.job.window is not None)] = ledger.missing(members)
        if not outdated:
            ledger.forget_pruned()

        manifest, state = store.manifest, (list(outdated), ledger.skipped)
        changed = state != (manifest.pending, manifest.skipped) or store.is_behind(ledger.catalog)
        moved = ledger.series and manifest.job.get("features") != self.job.document()["features"]
        if changed or moved or summary.windows_removed:
            manifest.pending, manifest.skipped = state
            store.commit(ledger.catalog)
        summary.postponed = not store.finish()

        summary.granules_read = len(ledger.read)
        summary.windows_in_result = len(manifest.windows)
        for name in ledger.read:
            summary.dropped.update(ledger.catalog[name].dropped)
