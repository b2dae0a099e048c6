"""What is tried out when choosing parameters: a job on its cluster, or an estimator on arrays."""

import warnings
from copy import copy
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard

from numpy.typing import ArrayLike

from coexdbscan.core.clustering import Problem
from coexdbscan.errors import JobError
from coexdbscan.job.loading import JobLike
from coexdbscan.job.model import Job
from coexdbscan.pipeline.methods.registry import load_job
from coexdbscan.pipeline.recipe import Recipe
from coexdbscan.pipeline.session import Where
from coexdbscan.pipeline.stored_job import stored_job
from coexdbscan.store.identity import OTHER_REGIONS, changes_from
from coexdbscan.store.result import StoredResult

if TYPE_CHECKING:
    from coexdbscan.core.estimator import CoExDBSCAN

Subject: TypeAlias = "JobLike | StoredResult | CoExDBSCAN"


class Options(Where, total=False):
    """For a job or a result, those that say where. For an estimator, the arguments of its `fit`."""

    sample_weight: ArrayLike | None
    features: Any


def is_estimator(source: object, X: object) -> TypeGuard["CoExDBSCAN"]:
    """Whether `source` is an estimator, which needs X, rather than a job or result."""
    if hasattr(source, "fit") == (X is None):
        raise JobError("give a job or a result alone, or an estimator and then X")
    return X is not None


def problem_of(model: "CoExDBSCAN", X: Any, options: Options) -> Problem:
    """What an estimator would cluster, with eps still open. The estimator is not changed."""
    if not hasattr(model, "prepare") or model.metric == "precomputed":
        raise JobError("this needs a CoExDBSCAN whose metric is not precomputed")
    if model.metric == "haversine":
        raise JobError("this works in degrees and km: use great_circle in place of haversine")
    for key in options.keys() - {"sample_weight", "features"}:
        raise JobError(f"an estimator takes sample_weight and features, but no {key}")
    problem = copy(model).prepare(X, options.get("sample_weight"), options.get("features"))
    return problem._replace(columns=cache(problem.columns))


def original_job(result: StoredResult) -> Job:
    """The result's job, whose own constraints are imported as they are today."""
    job = stored_job(result)
    changes = changes_from(result.manifest, job)
    if changes == [OTHER_REGIONS]:
        warnings.warn(
            f"The regions of {result.root} were found by an earlier version, and reruns find "
            "theirs in this version's way. To compare like with like, run the job again with "
            "--overwrite.",
            stacklevel=3,
        )
    elif changes:
        raise JobError(
            f"the code of a constraint has changed since {result.root} was made, so reruns could "
            "not be compared with it. Restore the code, or run the job again with --overwrite"
        )
    return job


def job_of(source: Subject) -> Job:
    job = stored_job(source) if isinstance(source, StoredResult) else load_job(source)
    if not Recipe.of(job).method.parameters():
        raise JobError(f"clustering.method: {job.clustering.method} has no eps or min_samples")
    return job
