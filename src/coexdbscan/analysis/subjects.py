"""What is tried out when choosing parameters: a job on its cluster, or an estimator on arrays."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from functools import cache
from typing import Any, Unpack

from coexdbscan.core.dbscan.neighbourhoods import Problem
from coexdbscan.errors import JobError
from coexdbscan.granules.listing import list_granules
from coexdbscan.job.model import Job
from coexdbscan.pipeline.ledger import Ledger
from coexdbscan.pipeline.methods.registry import load_job
from coexdbscan.pipeline.read import GranuleSource
from coexdbscan.pipeline.recipe import Recipe
from coexdbscan.pipeline.run import get_ready
from coexdbscan.pipeline.session import Session, Where, temporary_session
from coexdbscan.pipeline.stored_job import stored_job
from coexdbscan.pipeline.window import Window
from coexdbscan.store.result import StoredResult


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
    job = stored_job(source) if isinstance(source, StoredResult) else load_job(source)
    if not Recipe.of(job).method.parameters():
        raise JobError(f"clustering.method: {job.clustering.method} has no eps or min_samples")
    return job


@contextmanager
def read_once(
    job: Job, skip_unreadable: bool = False, **where: Unpack[Where]
) -> Iterator[tuple[Session, Recipe, list[Window]]]:
    """All of a job's windows, on scratch that goes afterwards, and its recipe for the workers."""
    recipe = Recipe.of(job)
    recipe.method.prepare()
    ledger = Ledger(list_granules(job), {}, {}, prune=False)
    with temporary_session(where, job.output) as session:
        windows = GranuleSource(job, ledger, session.scratch, skip_unreadable).read(session)
        for why in ledger.skipped.values():
            session.workers.progress.note(f"Skipped {why}")
        yield session, get_ready(session, recipe, windows), windows
