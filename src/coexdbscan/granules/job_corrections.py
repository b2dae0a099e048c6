"""The corrections that are known from a job and its units alone. See `corrections.py`."""

from collections.abc import Mapping

from coexdbscan.granules.directions import Turns
from coexdbscan.job.features import Local, written
from coexdbscan.job.model import Job


def of_job(job: Job, units: Mapping[str, str]) -> set[str]:
    """Return the corrections that change what a job computes for each window.

    `units` are those of its variables and sampled features.
    """
    turns = Turns({name: written(feature) for name, feature in job.features.items()}, units)
    names = set()
    for feature in job.features.values():
        if isinstance(feature, str) and turns.of(feature):
            names.add("the mean and deviation of a derived direction")
        if isinstance(feature, Local) and turns.of(feature.of):
            names.add("local statistics of a direction")
        if isinstance(feature, Local) and feature.local == "gradient":
            names.add("gradients where the points lie along a line")
    return names
