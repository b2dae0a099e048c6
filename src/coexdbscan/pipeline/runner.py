"""A run: read and spill the granules, then plan, cluster, merge and write each window."""

import secrets
import time
from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from coexdbscan import __version__
from coexdbscan.errors import GranuleError, NothingKeptError, ScratchError
from coexdbscan.pipeline.files import DamagedError, remove
from coexdbscan.pipeline.granules import list_granules
from coexdbscan.pipeline.job import Job, load_job
from coexdbscan.pipeline.progress import Progress, say, show_progress
from coexdbscan.pipeline.reading import Spills, delete_damaged_spills
from coexdbscan.pipeline.scratch import scratch_folder, scratch_parent
from coexdbscan.pipeline.stages import WindowRun, run_stages
from coexdbscan.pipeline.store.commits import Store, open_store
from coexdbscan.pipeline.store.ledger import Ledger, inputs
from coexdbscan.pipeline.store.lock import locked
from coexdbscan.pipeline.store.manifest import (
    GranuleRecord,
    WindowRecord,
    digest,
    now,
    start_text,
    window_title,
)
from coexdbscan.pipeline.store.result import Result
from coexdbscan.pipeline.store.summary import RunSummary, advice_for, counted
from coexdbscan.pipeline.tasks.memory import fitted
from coexdbscan.pipeline.tasks.recipe import Recipe
from coexdbscan.pipeline.tasks.whole import WindowInput
from coexdbscan.pipeline.warmup import warm_up
from coexdbscan.pipeline.workers import Placement, Pool, connect

if TYPE_CHECKING:
    from distributed import Client

_SECONDS_BETWEEN_COMMITS = 1.0  # a commit rewrites the manifest, so quick windows share one
_MOST_REPAIRS = 3  # of scratch, with no window finished in between


def run(
    job: str | PathLike[str] | dict[str, Any] | Job,
    client: "Client | None" = None,
    *,
    workers: int | None = None,
    memory: str | None = None,
    dask: str | PathLike[str] | None = None,
    scheduler: str | None = None,
    scratch: str | PathLike[str] | None = None,
    overwrite: bool = False,
    prune: bool = False,
    skip_unreadable: bool = False,
    progress: bool = True,
) -> Result:
    """Bring a job's result up to date, doing only what is needed, and return it.

    Args:
        job: The path of a job file, or the same content as a dict.
        client: A Dask client to run on. Without one, a cluster is started and closed.
        workers: How many workers to start. The default for a local cluster is one per core.
        memory: Each of those workers' memory, such as "4GB".
        dask: A Dask configuration file, such as one of `cluster_configs/`.
        scheduler: The address of a running Dask scheduler.
        scratch: A folder that every worker sees, and not a URL. The default is beside the output.
        overwrite: Build the result anew, even if a different job made it.
        prune: Remove from the result the granules that have vanished from the input.
        skip_unreadable: Record unreadable granules and go on. The next run tries them again.
        progress: Show progress and the closing summary, which is also `result.summary`.
    """
    started = time.monotonic()
    job = load_job(job)
    placement = Placement(client, workers, memory, Path(dask) if dask else None, scheduler)
    recipe, output = Recipe.of(job), job.output.resolve()
    parent = scratch_parent(scratch, output)
    if recipe.settings:
        recipe.settings.compile(only_users=True)
    try:
        with locked(output) as work:
            granules = list_granules(job)
            with (
                closing(
                    open_store(
                        job, output, work, {each.name for each in granules}, overwrite, prune
                    )
                ) as store,
                scratch_folder(work, parent, store.manifest.identity) as folder,
                show_progress(progress) as shown,
            ):
                ledger = Ledger(granules, store.catalog, store.manifest.windows, prune, store.root)
                update = _Update(job, recipe, store, ledger, folder, shown, RunSummary(output))
                summary = update.run(placement, skip_unreadable)
    except OSError as error:
        where = error.filename or output
        raise ScratchError(f"{where}: {error.strerror or error}. Finished work is kept.") from error
    summary.seconds = time.monotonic() - started
    if progress:
        say(str(summary))
    return Result(output, summary=summary, job=job)


def require_observations(ledger: Ledger) -> None:
    """Say why, if the granules that were read gave none."""
    records = ledger.catalog.values()
    if any(record.kept for record in records):
        return
    if all(record.is_pruned for record in records):
        raise GranuleError(f"no granule is readable; {next(iter(ledger.skipped.values()))}")
    dropped = sum((Counter(record.dropped) for record in records), Counter[str]())
    reasons = ", ".join(f"{count:,} by {reason}" for reason, count in dropped.most_common())
    cause = f"all were dropped ({reasons})" if dropped else "they are empty"
    raise NothingKeptError(
        f"no observation is left from {counted(len(records), 'granule')}: {cause}"
    )


@dataclass
class _Update:
    job: Job
    recipe: Recipe
    store: Store
    ledger: Ledger
    scratch: Path
    progress: Progress
    summary: RunSummary

    def run(self, placement: Placement, skip_unreadable: bool) -> RunSummary:
        spills = Spills(self.scratch, self.ledger)
        if self.ledger.to_read() or self.ledger.to_checksum() or self._computable():
            self.store.staging.mkdir()
            shared = [self.scratch, self.store.staging]
            with connect(placement, shared) as pool:
                self._read_and_compute(pool, spills, skip_unreadable)
        self._conclude()
        return self.summary

    def _read_and_compute(self, pool: Pool, spills: Spills, skip_unreadable: bool) -> None:
        """On finding damage, resume as a new run would, with whatever on scratch is sound."""
        repairs = Counter[int]()  # by how many windows were finished
        while True:
            try:
                spills.read(pool, self.job, skip_unreadable, self.progress)
                require_observations(self.ledger)
                self._compute(pool, spills)
                return
            except DamagedError as error:
                finished = len(self.summary.windows)
                repairs[finished] += 1
                if repairs[finished] > _MOST_REPAIRS:
                    raise ScratchError(
                        f"{error}. Scratch is damaged again each time that it is redone: "
                        "check its disk, or choose another with --scratch."
                    ) from None
                self.progress.note(f"{error}. Redoing what is damaged.")
            while pool.pending:
                with suppress(DamagedError):
                    pool.next()
            delete_damaged_spills(pool, self.scratch)
            spills = Spills(self.scratch, self.ledger)

    def _computable(self) -> dict[int, list[GranuleRecord]]:
        outdated = self.ledger.outdated().items()
        return {start: each for start, each in outdated if each and not self.ledger.missing(each)}

    def _title(self, start: int) -> str:
        return window_title(start, self.job.window is not None)

    def _compute(self, pool: Pool, spills: Spills) -> None:
        self.recipe = fitted(self.recipe, pool.task_memory)
        self.ledger.units()  # to refuse granules that disagree
        windows = self._computable()
        runs = {s: self._window_run(s, each, spills, pool) for s, each in windows.items()}
        if not runs:  # granules were read only to compare them
            return
        for each in runs.values():
            each.refuse_if_too_large()
        spills.keep_only(set(runs))
        warm_up(pool, self.recipe, (each.window for each in runs.values()), self.progress)
        self.store.manifest.pending = list(self.ledger.outdated())
        self.progress.foresee("cluster", len(runs))
        self.progress.foresee("commit", len(runs))

        ready: list[int] = []
        committed_at = time.monotonic()
        try:
            work = ((start, each.stages()) for start, each in runs.items())
            for start, outcome in run_stages(pool, work, self.progress):
                record = WindowRecord(
                    start=start,
                    group=runs[start].group.name,
                    revision=self.store.next_revision(start),
                    inputs=inputs(windows[start]),
                    written=now(),
                    version=__version__,
                    **outcome._asdict(),
                )
                self.store.add_window(record)
                self.summary.windows.append(record)
                ready.append(start)
                if time.monotonic() - committed_at >= _SECONDS_BETWEEN_COMMITS:
                    self._commit(ready, runs, spills)
                    committed_at = time.monotonic()
        finally:
            if ready:
                self._commit(ready, runs, spills)

    def _window_run(
        self, start: int, members: list[GranuleRecord], spills: Spills, pool: Pool
    ) -> WindowRun:
        names = [record.name for record in members]
        attributes = {
            "window_start": start_text(start),
            "granules": names,
            "fingerprints": [record.fingerprint for record in members],
            "halo_degrees": self.recipe.halo.width if self.recipe.settings else 0,
        }
        sources, count = spills.sources(start, members)
        stem = start_text(start, "%Y%m%dT%H%M%S") if self.job.window else "all"
        group = f"{stem}-r{self.store.next_revision(start)}-{secrets.token_hex(4)}"
        content = digest([inputs(members), [self.ledger.read[name] for name in names]])
        return WindowRun(
            self.recipe,
            WindowInput(count, sources, names, attributes, members[0].units),
            self._title(start),
            self.scratch / f"{start}-{content}-{self.recipe.max_points}",
            self.store.staging / group,
            pool.task_memory,
        )

    def _commit(self, ready: list[int], runs: dict[int, WindowRun], spills: Spills) -> None:
        manifest, done = self.store.manifest, set(ready)
        manifest.pending = [start for start in manifest.pending if start not in done]
        manifest.skipped = dict(self.ledger.skipped)
        self.store.commit(self.ledger.catalog)
        self.progress.advance("commit", len(ready))
        while ready:
            spills.release(start := ready.pop())
            remove(runs[start].scratch)

    def _conclude(self) -> None:
        """Drop the windows that have no input left, record what is still missing, and sum up."""
        ledger, store, summary = self.ledger, self.store, self.summary
        require_observations(self.ledger)
        outdated = ledger.outdated()
        for start in [start for start, members in outdated.items() if not members]:
            store.drop_window(start)
            del outdated[start]
            summary.windows_removed += 1
        summary.vanished, summary.skipped = ledger.vanished(), ledger.skipped
        summary.held = {self._title(start): ledger.missing(m) for start, m in outdated.items()}
        if not outdated:
            ledger.forget_pruned()
        manifest, state = store.manifest, (list(outdated), ledger.skipped)
        changed = state != (manifest.pending, manifest.skipped) or store.is_behind(ledger.catalog)
        if changed or summary.windows_removed:
            manifest.pending, manifest.skipped = state
            store.commit(ledger.catalog)
        summary.postponed = not store.finish()

        summary.granules_read = len(ledger.read)
        summary.windows_in_result = len(manifest.windows)
        for name in ledger.read:
            summary.dropped.update(ledger.catalog[name].dropped)
        if self.recipe.settings:
            summary.advice = advice_for(summary.windows, self.recipe.settings.has_gates)
