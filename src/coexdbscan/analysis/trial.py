"""What is tried out when choosing parameters: a job on its cluster, or an estimator on arrays."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from coexdbscan.core.dbscan import Problem
from coexdbscan.errors import JobError
from coexdbscan.pipeline.granules import list_granules
from coexdbscan.pipeline.job import Job, load_job
from coexdbscan.pipeline.progress import Progress, show_progress
from coexdbscan.pipeline.reading import Spills
from coexdbscan.pipeline.runner import require_observations
from coexdbscan.pipeline.scratch import scratch_parent
from coexdbscan.pipeline.store.ledger import Ledger
from coexdbscan.pipeline.store.manifest import window_title
from coexdbscan.pipeline.store.result import Result
from coexdbscan.pipeline.tasks.recipe import Recipe
from coexdbscan.pipeline.tasks.whole import WindowInput
from coexdbscan.pipeline.warmup import warm_up
from coexdbscan.pipeline.workers import Placement, Pool, connect


def is_estimator(source: Any, X: Any) -> bool:
    """Whether `source` is an estimator, which needs X, rather than a job or result."""
    if hasattr(source, "fit") == (X is None):
        raise JobError("give a job or a result alone, or an estimator and then X")
    return X is not None


def problem_of(model: Any, X: Any, sample_weight: Any = None, features: Any = None) -> Problem:
    """What an estimator would cluster, with eps still open. The estimator is not changed."""
    if not hasattr(model, "prepare") or model.metric == "precomputed":
        raise JobError("choosing eps needs a CoExDBSCAN whose metric is not precomputed")
    problem = copy(model).prepare(X, sample_weight, features)
    return problem._replace(columns=cache(problem.columns))


def job_of(source: Any) -> Job:
    job = source.job if isinstance(source, Result) else load_job(source)
    if job.clustering.method != "coexdbscan":
        raise JobError(f"clustering.method: {job.clustering.method} has no eps or min_samples")
    return job


class Spilled(NamedTuple):
    """A job's observations on scratch, and workers that can read them."""

    pool: Pool
    windows: dict[str, WindowInput]  # by how messages name them
    folder: Path
    progress: Progress


@contextmanager
def spilled(
    job: Job,
    client: Any = None,
    *,
    workers: int | None = None,
    memory: str | None = None,
    dask: str | os.PathLike[str] | None = None,
    scheduler: str | None = None,
    scratch: str | os.PathLike[str] | None = None,
    skip_unreadable: bool = False,
    progress: bool = True,
) -> Iterator[Spilled]:
    """Read a job's granules once, into a folder that goes afterwards. Options are `run`'s."""
    placement = Placement(client, workers, memory, Path(dask) if dask else None, scheduler)
    recipe = Recipe.of(job)
    assert recipe.settings
    recipe.settings.compile(only_users=True)
    ledger = Ledger(list_granules(job), {}, {}, prune=False)
    parent = scratch_parent(scratch, job.output) or next(filter(Path.is_dir, job.output.parents))
    parent.mkdir(parents=True, exist_ok=True)
    with (
        # A task that was under way on a borrowed cluster may still be writing.
        tempfile.TemporaryDirectory("", "coexdbscan-trial-", parent, True) as name,
        show_progress(progress) as shown,
        connect(placement, [Path(name)]) as pool,
    ):
        spills = Spills(Path(name), ledger)
        spills.read(pool, job, skip_unreadable, shown)
        for why in ledger.skipped.values():
            shown.note(f"Skipped {why}")
        require_observations(ledger)
        windows, units = {}, ledger.units()
        for start, members in ledger.outdated().items():
            sources, count = spills.sources(start, members)
            title = window_title(start, job.window is not None)
            windows[title] = WindowInput(count, sources, [m.name for m in members], {}, units)
        warm_up(pool, recipe, windows.values(), shown)
        yield Spilled(pool, windows, Path(name), shown)
