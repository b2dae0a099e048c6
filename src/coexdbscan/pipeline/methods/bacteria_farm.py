"""Bacteria-Farm in a job. Its quotas belong to a whole window, so it is never tiled."""

from typing import Annotated

import numpy as np
from pydantic import Field

from coexdbscan.core.clustering import drop_small
from coexdbscan.core.dbscan.neighbourhoods import Labels
from coexdbscan.core.sphere import unit_vectors
from coexdbscan.job.schema import Count, Number, Positive, Whole
from coexdbscan.pipeline.methods.method import Method
from coexdbscan.pipeline.windows.observations import Observations

# The base sets this peak when the sample is every point. Growth takes under a third of it.
PEAK_BYTES_PER_POINT = 260


class BacteriaFarmMethod(Method):
    """Clusters on longitude and latitude, given the share of noise and no eps."""

    title = "Bacteria-Farm"

    noise: Annotated[Number, Field(ge=0, lt=1)] = 0.05
    """The share of each window's observations that is noise."""
    n_front_runners: Count = 5
    """How many points a cluster grows from at any time."""
    sample_fraction: Annotated[Positive, Field(le=1)] = 0.2
    """The share of the observations in which the clusters are first found."""
    seed: Annotated[Whole, Field(lt=2**32)] = 0
    """Draws that sample."""

    def cluster(self, observations: Observations) -> Labels:
        from coexdbscan.core.farm.colonies import farm_labels  # it needs SciPy, which loads slowly

        points = unit_vectors(observations["lon"], observations["lat"])
        labels = farm_labels(
            points, self.noise, self.n_front_runners, self.sample_fraction, self.seed, True
        )
        return Labels(drop_small(labels, self.min_cluster_size), np.zeros(len(labels), np.bool_))

    def bytes_per_point(self, columns: int) -> int:
        return 8 * columns + PEAK_BYTES_PER_POINT
