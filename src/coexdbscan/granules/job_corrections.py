"""The corrections that are known from a job and its units alone. See `corrections.py`."""

from collections.abc import Mapping

from coexdbscan.granules.cf.units import full_turn
from coexdbscan.job.features import Local, written
from coexdbscan.job.model import Job
from coexdbscan.store.units import units_of


def of_job(job: Job, units: Mapping[str, str]) -> set[str]:
    """Return the corrections that change what a job computes for each window.

    `units` are those of its variables and sampled features.
    """
    features = {name: written(feature) for name, feature in job.features.items()}
    names = set()
    for feature in job.features.values():
        if isinstance(feature, Local) and full_turn(units_of(feature.of, features, units) or ""):
            names.add("local statistics of a direction")
    return names
