"""The methods that a job can name, and loading a job with them."""

from coexdbscan.job.loading import JobLike, load_job_with
from coexdbscan.job.model import Job
from coexdbscan.pipeline.methods.bacteria_farm import BacteriaFarmMethod
from coexdbscan.pipeline.methods.coexdbscan import CoExDBSCANMethod
from coexdbscan.pipeline.methods.method import Method

# The first is the default.
METHODS: dict[str, type[Method]] = {
    "coexdbscan": CoExDBSCANMethod,
    "bacteria_farm": BacteriaFarmMethod,
}


def load_job(source: JobLike) -> Job:
    """Read and check a job. Paths are relative to its file, or for a mapping to the current folder.

    Raises JobError, naming the field.
    """
    return load_job_with(METHODS, source)
