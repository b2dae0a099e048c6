"""What is to be divided: the terms that all steps share, and one tile's share of the points."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from coexdbscan.core.constraints.kinds import MergeConstraint
from coexdbscan.core.dbscan.neighbourhoods import Neighbourhoods
from coexdbscan.core.regions.sites import Lattice

SWEEPS = 5
HALO_IN_EPS = SWEEPS + 1
"""Each sweep of the borders reaches one link further, and counting the links one more."""

_MOST_PATCHES = 1_000_000  # with two dimensions; they must fit in one task
_LARGE_WINDOW = 5_000_000  # observations
_MOST_FOR_CONSENSUS = 500_000  # observations
_PATCHES_PER_REGION = 8  # under n_clusters
_PRICE_PER_LOG = 1.3


@dataclass(frozen=True)
class Terms:
    """They follow from the job and the number of observations, and so from no tiling."""

    constraint: MergeConstraint
    lattice: Lattice
    observations: int
    min_size: int
    min_samples: int
    spatial_dims: int  # the first coordinates; the others are the subspace's
    step_length: float  # of the lattice, in the unit of eps
    cores: int = 0  # how many points are core, which only n_clusters needs to know

    @cached_property
    def x(self) -> list[int]:
        return self.constraint.fit_dims()[0]

    @cached_property
    def y(self) -> list[int]:
        return self.constraint.fit_dims()[1]

    @property
    def n_clusters(self) -> int:
        """0 if the penalty decides."""
        return int(self.constraint.n_clusters or 0)

    @property
    def price(self) -> float:
        """The most that chance is taken to gain from a border. More parameters gain more."""
        parameters = (len(self.x) + 1) * len(self.y)
        return _PRICE_PER_LOG * math.log(self.observations + 1) + max(parameters - 3, 0)

    @property
    def penalty(self) -> float:
        """The cost from which a border is kept."""
        return self.price if self.constraint.penalty is None else float(self.constraint.penalty)

    @property
    def needs_evidence(self) -> bool:
        """Whether the borders that have no evidence are removed."""
        is_default = self.constraint.penalty is None and not self.n_clusters
        return is_default and self.constraint.is_least_squares()

    @property
    def seeks_consensus(self) -> bool:
        """Whether `n_clusters` starts from several searches, which a large window cannot afford."""
        is_small = self.observations <= _MOST_FOR_CONSENSUS
        return self.n_clusters > 1 and is_small and self.constraint.is_least_squares()

    @property
    def weight_of_patch(self) -> float:
        """The memory that a patch takes, as a multiple of that with two dimensions."""
        return max((len(self.constraint.dims()) + 2) / 4, 1) ** 2

    @property
    def patch_size(self) -> float:
        """The mean number of observations in a patch."""
        size = min(max(0.42 * self.observations ** (1 / 3), 9), 30)
        # One task merges all patches while the other workers wait, so large windows get fewer.
        size *= math.sqrt(max(self.observations / _LARGE_WINDOW, 1))
        size = max(size, 3 * (len(self.x) + 1))
        if self.n_clusters:
            drawn_from = self.cores or self.observations
            size = min(size, drawn_from / (_PATCHES_PER_REGION * self.n_clusters))
        return max(size, self.observations * self.weight_of_patch / _MOST_PATCHES, 1)

    @property
    def passes(self) -> int:
        """How often the borders settle. Small regions gain from more, and large ones do not."""
        if self.observations <= 100_000:
            return 4
        return 2 if self.observations <= 500_000 else 1


def _nothing() -> NDArray[np.int32]:
    return np.empty(0, np.int32)


@dataclass
class Part:
    """The points of a tile and of its halo, or all of them. Nearby points should be close in order.

    A step sets `state` for the owned points. Before the next, the halo gets its owners' values.
    It starts as each core point's cluster, becomes every point's, and then each one's mark.
    """

    points: NDArray[np.float64]  # (d, n or more)
    values: NDArray[np.float64]  # (width, n), the constraint's dimensions
    rank: NDArray[np.integer]
    owned: NDArray[np.bool_]
    core: NDArray[np.bool_]  # right for the owned points and their neighbours
    leader: NDArray[np.int32]  # the nearest core neighbour, or NOISE; a core point leads itself
    state: NDArray[np.int32] = field(default_factory=_nothing)
    patch: NDArray[np.int32] = field(default_factory=_nothing)
    neighbourhoods: Callable[[], Neighbourhoods] = field(kw_only=True)  # with this order of points
