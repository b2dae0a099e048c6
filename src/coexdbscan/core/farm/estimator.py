"""The scikit-learn estimator for Bacteria-Farm."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClusterMixin, clone
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data

from coexdbscan.core.clustering import drop_small
from coexdbscan.core.farm.colonies import default_base, plan_colonies, sample_rows
from coexdbscan.core.farm.front_runners import grow
from coexdbscan.core.masks import unmasked
from coexdbscan.core.sphere import check_positions, lon_lat, unit_vectors

_SMALLEST_SCALE, _LARGEST_SCALE = 1e-100, 1e100  # Squared distances must fit in a float.


class _ParameterError(ValueError, TypeError):
    """Of both types, like the error that scikit-learn's own estimators raise."""


class BacteriaFarm(ClusterMixin, BaseEstimator):
    """Cluster by stating the share of noise, with no eps.

    A base clusterer finds centroids and shares in a random sample. Then each cluster, smallest
    first, takes the unassigned point nearest to any of its front-runners, which replaces that
    front-runner, until its quota is met. What is left is noise. In a few dimensions this takes
    O(n log n) time and O(n) memory.

    Parameters
    ----------
    noise : float in [0, 1), default=0.05
        The share of the points to label -1. Their number is ``round(noise * n_samples)``.
    n_front_runners : int, default=5
        How many points of a cluster it grows from at any time.
    base_estimator : clusterer, default=None
        Anything with ``fit_predict``. A clone is fitted to the sampled rows of `X`, with any
        `random_state` left at None seeded from ours. The default is DBSCAN with parameters taken
        from the sample's nearest-neighbour distances.
    sample_fraction : float in (0, 1], default=0.2
        The share of the rows that the base sees. It sees at least 50, if there are that many.
    random_state : int, RandomState or None, default=None
        Draws the sample. An int gives the same labels on every fit.
    metric : {"euclidean", "great_circle"}, default="euclidean"
        With "great_circle" the two columns of `X` are longitude and latitude in degrees.
    min_cluster_size : int, default=1
        Smaller clusters are left as noise, on top of the share `noise`.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        Clusters are numbered from 0 in the order in which they grew. Noise is -1.
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        The centroid of each cluster in the sample.
    base_estimator_ : clusterer or None
        The fitted clone of `base_estimator`.

    Examples
    --------
    >>> X = [[0, 0], [0, 1], [1, 0], [1, 1], [9, 9], [9, 8], [8, 9], [8, 8], [30, 0]]
    >>> BacteriaFarm(noise=0.1).fit_predict(X).tolist()
    [0, 0, 0, 0, 1, 1, 1, 1, -1]
    """

    def __init__(
        self,
        noise: float = 0.05,
        n_front_runners: int = 5,
        base_estimator: BaseEstimator | None = None,
        sample_fraction: float = 0.2,
        random_state: int | np.random.RandomState | None = None,
        *,
        metric: str = "euclidean",
        min_cluster_size: int = 1,
    ) -> None:
        self.noise = noise
        self.n_front_runners = n_front_runners
        self.base_estimator = base_estimator
        self.sample_fraction = sample_fraction
        self.random_state = random_state
        self.metric = metric
        self.min_cluster_size = min_cluster_size

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Cluster the rows of `X`, shape (n_samples, n_features). `y` is ignored."""
        self._check_parameters()
        table = validate_data(self, unmasked(X), dtype=np.float64)
        on_sphere = self.metric == "great_circle"
        points = _on_sphere(table, getattr(X, "columns", ())) if on_sphere else _in_range(table)
        seed = self._seed()
        rows = sample_rows(len(points), self.sample_fraction, seed)
        sample = points[rows]
        if self.base_estimator is None:
            self.base_estimator_ = None
            labels = default_base(sample)
        else:
            self.base_estimator_ = _seeded_clone(self.base_estimator, seed)
            # A DataFrame stays one, so that the base can name its columns.
            given = X.iloc[rows] if hasattr(X, "iloc") else table[rows]
            labels = np.asarray(self.base_estimator_.fit_predict(given))
        centroids, starts, quotas = plan_colonies(sample, labels, len(table), self.noise, on_sphere)
        centroids = centroids[quotas >= self.min_cluster_size]
        self.cluster_centers_ = np.column_stack(lon_lat(centroids)) if on_sphere else centroids
        labels = grow(points, starts, quotas, self.n_front_runners)
        self.labels_ = drop_small(labels, self.min_cluster_size)
        return self

    def _check_parameters(self) -> None:
        def require(name: str, met: bool, wanted: str) -> None:
            if not met:
                raise _ParameterError(
                    f"The {name!r} parameter of BacteriaFarm must be {wanted}. "
                    f"Got {getattr(self, name)!r} instead."
                )

        noise, runners, share = self.noise, self.n_front_runners, self.sample_fraction
        require("noise", isinstance(noise, Real) and 0 <= noise < 1, "a float in [0, 1)")
        require("n_front_runners", isinstance(runners, Integral) and runners >= 1, "an int from 1")
        require("sample_fraction", isinstance(share, Real) and 0 < share <= 1, "a float in (0, 1]")
        base, state = self.base_estimator, self.random_state
        clusters = base is None or callable(getattr(base, "fit_predict", None))
        require("base_estimator", clusters, "an object with 'fit_predict', or None")
        is_seed = isinstance(state, Integral) and 0 <= state < 2**32
        draws = is_seed or isinstance(state, np.random.RandomState | None)
        require("random_state", draws, "an int in [0, 2**32), a RandomState or None")
        size = self.min_cluster_size
        require("min_cluster_size", isinstance(size, Integral) and size >= 1, "an int from 1")
        known = isinstance(self.metric, str) and self.metric in ("euclidean", "great_circle")
        require("metric", known, "'euclidean' or 'great_circle'")

    def _seed(self) -> int:
        """An int stands for itself, so that it draws the sample that a job with this seed does."""
        if isinstance(self.random_state, int | np.integer):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31))


def _seeded_clone(estimator: BaseEstimator, seed: int) -> BaseEstimator:
    unseeded = [
        name
        for name, value in estimator.get_params().items()
        if name.rpartition("__")[2] == "random_state" and value is None
    ]
    return clone(estimator).set_params(**dict.fromkeys(unseeded, seed))


def _on_sphere(table: NDArray[np.float64], names: Sequence[object]) -> NDArray[np.float64]:
    if table.shape[1] != 2:
        raise ValueError(
            f"metric='great_circle' needs two columns, longitude and latitude: "
            f"X has {table.shape[1]}"
        )
    check_positions(table[:, 0], table[:, 1], names)
    return unit_vectors(*table.T)


def _in_range(table: NDArray[np.float64]) -> NDArray[np.float64]:
    scale = max(table.max(), -table.min())
    if scale and not _SMALLEST_SCALE <= scale <= _LARGEST_SCALE:
        raise ValueError(
            f"the largest magnitude in X is {scale:g}, outside {_SMALLEST_SCALE:g} to "
            f"{_LARGEST_SCALE:g}: rescale X, or drop its fill values"
        )
    return table
