"""The job that made a result."""

from coexdbscan.job.model import Job
from coexdbscan.pipeline.methods.registry import load_job
from coexdbscan.store.result import StoredResult


def stored_job(result: StoredResult) -> Job:
    """The whole job. Loading one that has users' constraints imports their modules."""
    if result.loaded_job is None:
        result.loaded_job = load_job(result.manifest.job)
    return result.loaded_job
