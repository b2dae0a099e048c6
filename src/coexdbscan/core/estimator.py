"""The scikit-learn estimator."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import scipy.sparse
from joblib import effective_n_jobs
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from coexdbscan.core.clustering import Problem, cluster
from coexdbscan.core.constraints.kinds import Constraint, CorePredicate
from coexdbscan.core.dbscan.settings import Settings, metric_named
from coexdbscan.core.inputs import InputTable
from coexdbscan.core.masks import unmasked
from coexdbscan.core.ordering import take_rows
from coexdbscan.core.prediction import nearest_core, nearest_precomputed
from coexdbscan.core.sphere import EARTH_RADIUS_KM, check_positions, unit_vectors

if TYPE_CHECKING:
    import pandas as pd


class CoExDBSCAN(ClusterMixin, BaseEstimator):
    """DBSCAN with constrained expansion (Ertl, Meyer, Schneider and Streit, KDIR 2020).

    With no constraints, the labels equal those of scikit-learn's DBSCAN. Memory is linear in the
    number of points, whatever eps is. In few dimensions, time is close to O(n log n).

    Parameters
    ----------
    eps : float
        The largest distance between neighbours, inclusive. In km for `great_circle`.
    min_samples : int
        The least number, or weight, of a core point's neighbours, itself included.
    spatial_dims : sequence of int or str, optional
        The columns in which distance is measured; by default, all that are not in `subspace`.
    constraints : sequence of constraints
        Pair, admit, expand and merge constraints, all of which apply.
    metric : {"euclidean", "manhattan", "chebyshev", "great_circle", "precomputed"}
        For `great_circle`, the spatial dimensions are longitude and latitude in degrees. For
        `precomputed`, X is a square matrix of distances. If it is sparse, only stored pairs can
        be neighbours, and one direction is enough. scikit-learn's other names for these work too:
        `l2`, `l1`, `cityblock`, `infinity`, `minkowski`, `p` and `haversine`. As there, `haversine`
        takes latitude first, and both the positions and eps in radians.
    subspace : mapping of column to float, optional
        More columns for the distance, each with the difference that counts as much as eps.
    core : CorePredicate, optional
        Decides which points are core, in place of `min_samples`.
    min_cluster_size : int
        A smaller region joins its best neighbour under a merge constraint. Any other smaller
        cluster becomes noise, though its core points stay core.
    n_jobs : int
        The number of threads, or -1 for all cores. Labels do not depend on it.
    p : {1, 2, inf}, optional
        The power of the `minkowski` metric, by default 2.
    metric_params : dict, optional
        Another place for `p`, as in scikit-learn.
    algorithm, leaf_size
        Accepted so that calls of scikit-learn's DBSCAN work. They have no effect.

    Attributes
    ----------
    labels_ : ndarray of shape (n,)
        Clusters are numbered from 0 by their first core point, and noise is -1.
    core_sample_indices_ : ndarray
        The rows of the core points.
    components_ : ndarray or sparse matrix
        Those rows of X. Unless the distance is a plain one in all columns, they are taken from X
        when you ask, so the estimator keeps a reference to X.
    borders_ : DataFrame
        Under a merge constraint, a row for each pair of adjacent regions: their labels `first` and
        `second`, the `step` in y from the first to the second, the `evidence`, which is above 1
        if it is more than noise would give, and the `length` in the unit of eps.
    """

    def __init__(
        self,
        eps: float = 0.5,
        min_samples: int = 5,
        *,
        spatial_dims: Sequence[int | str] | None = None,
        constraints: Sequence[Constraint] = (),
        metric: str = "euclidean",
        subspace: Mapping[int | str, float] | None = None,
        core: CorePredicate | None = None,
        min_cluster_size: int = 1,
        n_jobs: int | None = -1,
        p: float | None = None,
        metric_params: Mapping[str, float] | None = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
    ) -> None:
        self.eps = eps
        self.min_samples = min_samples
        self.spatial_dims = spatial_dims
        self.constraints = constraints
        self.metric = metric
        self.subspace = subspace
        self.core = core
        self.min_cluster_size = min_cluster_size
        self.n_jobs = n_jobs
        self.p = p
        self.metric_params = metric_params
        self.algorithm = algorithm
        self.leaf_size = leaf_size

    def fit(
        self,
        X: ArrayLike,
        y: None = None,
        sample_weight: ArrayLike | None = None,
        features: ArrayLike | None = None,
    ) -> Self:
        """Cluster the rows of X, visiting them in order.

        `features` is the array or DataFrame whose columns the constraints name, if that is not X.
        It is how a precomputed graph gets constraints.
        """
        problem = self.prepare(X, sample_weight, features)
        threads = effective_n_jobs(self.n_jobs)
        self.labels_, core, self._borders = cluster(*problem, threads)
        _warn_if_unmet(problem.settings, self.labels_)
        self.core_sample_indices_ = np.flatnonzero(core)
        # Without constraints, which `predict` does not use and which may not pickle.
        self._distance = replace(problem.settings, constraints=(), core=None)
        if self.metric != "precomputed":
            self._cores = take_rows(problem.points, self.core_sample_indices_, threads)
        is_plain = self._distance.metric not in ("great_circle", "precomputed")
        has_all = is_plain and self._positions == list(range(self.n_features_in_))
        self._input = None if has_all else X
        return self

    @property
    def borders_(self) -> "pd.DataFrame":
        import pandas as pd

        check_is_fitted(self, "labels_")
        if self._borders is None:
            raise AttributeError("borders_ needs a merge constraint, such as SameFit")
        return pd.DataFrame(self._borders._asdict())

    @property
    def components_(self) -> ArrayLike:
        check_is_fitted(self, "labels_")
        if self._input is None:
            return self._cores
        if scipy.sparse.issparse(self._input):
            return scipy.sparse.csr_array(self._input)[self.core_sample_indices_]
        return np.asarray(self._input)[self.core_sample_indices_]

    def predict(self, X: ArrayLike) -> NDArray[np.int64]:
        """The label of each row's nearest core point within eps, or -1.

        The distance is that of `fit`, with `subspace`. Of equally near core points, the
        lowest-numbered cluster wins. Constraints play no part, so after a fit on a DataFrame, a
        DataFrame needs only the columns of the distance. With a precomputed metric, X holds the
        distances from each new point to each fitted one.
        """
        check_is_fitted(self, "labels_")
        cores, distance = self.core_sample_indices_, self._distance
        if distance.metric == "precomputed":
            distances = validate_data(self, X, accept_sparse="coo", reset=False)
            _require_distances(distances)
            return nearest_precomputed(distances, cores, self.labels_, distance.eps)
        table, positions = InputTable(X, "X"), self._positions
        if table.names and hasattr(self, "feature_names_in_"):
            positions = [table.position(name) for name in self.feature_names_in_[positions]]
        else:
            validate_data(self, X, skip_check_array=True, reset=False)
        threads = effective_n_jobs(self.n_jobs)
        points = self._points(table, positions, distance, threads)
        return nearest_core(self._cores, self.labels_[cores], points, distance, threads).label

    def prepare(
        self,
        X: ArrayLike,
        sample_weight: ArrayLike | None = None,
        features: ArrayLike | None = None,
    ) -> Problem:
        """Check the parameters and the arguments of `fit`, and return what it would cluster."""
        if not isinstance(self.subspace, Mapping | None):
            raise ValueError(f"subspace must map columns to radii, not be {self.subspace!r}")
        radii = tuple((self.subspace or {}).values())
        constraints = () if self.constraints is None else self.constraints
        settings = Settings(
            self.eps,
            self.min_samples,
            metric_named(self.metric, self._power()),
            constraints,
            self.core,
            radii,
            self.min_cluster_size,
        )
        if self.metric == "haversine":
            settings = replace(settings, eps=self.eps * EARTH_RADIUS_KM)
        settings.compile()
        threads = effective_n_jobs(self.n_jobs)

        if self.metric == "precomputed":
            if features is None and (constraints or self.core):
                raise ValueError("with a precomputed metric, constraints need fit(X, features=...)")
            if self.spatial_dims is not None or radii:
                raise ValueError("spatial_dims and subspace do not apply to a precomputed metric")
            table = points = _graph(validate_data(self, X, accept_sparse="coo"), self.eps)
        else:
            table = InputTable(X, "X")
            validate_data(self, X, skip_check_array=True)
            self._positions = self._distance_columns(table)
            points = self._points(table, self._positions, settings, threads)
        if features is not None:
            table = InputTable(features, "features")
            if len(table.data) != points.shape[0]:
                raise ValueError(f"features has {len(table.data)} rows, and X {points.shape[0]}")

        weights = None if sample_weight is None else _weights(sample_weight, points.shape[0])
        if weights is not None and self.core:
            raise ValueError("a core predicate replaces weights: give them to it as a dimension")
        # A graph has no columns, but then no constraint asks for one.
        return Problem(points, settings, lambda dim: table.column(dim), weights)

    def _power(self) -> float | None:
        given = self.metric_params or {}
        if not isinstance(given, Mapping) or given.keys() - {"p"}:
            raise ValueError(f"metric_params may hold only p, not {given!r}")
        if "p" in given and self.p is not None:
            message = (
                "Parameter p is found in metric_params. "
                "The corresponding parameter from __init__ is ignored."
            )
            warnings.warn(message, SyntaxWarning, stacklevel=4)  # as scikit-learn words it
        return given.get("p", self.p)

    def _distance_columns(self, table: InputTable) -> list[int]:
        """The positions of the spatial columns, followed by those of the subspace."""
        extra = [table.position(dim) for dim in self.subspace or {}]
        if self.spatial_dims is None:
            spatial = [k for k in range(table.data.shape[1]) if k not in extra]
        elif isinstance(self.spatial_dims, str | Integral):
            spatial = [table.position(self.spatial_dims)]
        else:
            spatial = [table.position(dim) for dim in self.spatial_dims]
        if not spatial or len(set(spatial + extra)) < len(spatial + extra):
            raise ValueError("spatial_dims must name a column, and with subspace each only once")
        return spatial + extra

    def _points(
        self, table: InputTable, positions: list[int], settings: Settings, threads: int
    ) -> NDArray[np.float64]:
        if settings.metric != "great_circle":
            return table.select(positions)
        split = len(positions) - len(settings.radii)
        spatial, extra = positions[:split], positions[split:]
        if len(spatial) != 2:
            raise ValueError(
                f"{self.metric} needs two spatial_dims, for the position, not {len(spatial)}"
            )
        lon, lat = table.select(spatial).T
        names = [table.names[k] for k in spatial if table.names]
        if self.metric == "haversine":
            lon, lat = _from_haversine(lon, lat, names)
        else:
            check_positions(lon, lat, names)
        vectors = unit_vectors(lon, lat, threads)
        return np.hstack([vectors, table.select(extra)]) if extra else vectors

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.metric == "precomputed"
        tags.input_tags.sparse = True
        return tags


def _warn_if_unmet(settings: Settings, labels: NDArray) -> None:
    wanted = settings.merge and settings.merge.n_clusters
    if not wanted or (found := labels.max(initial=-1) + 1) == wanted:
        return
    if found > wanted:
        cause = "Only neighbours join, and only if the constraint allows. Raise eps or n_clusters"
    else:
        cause = "Each needs its own core points. Lower n_clusters, min_cluster_size or min_samples"
    message = f"n_clusters is {wanted:g}, but there are {found} regions. {cause}."
    warnings.warn(message, ConvergenceWarning, stacklevel=3)


def _from_haversine(lat: NDArray, lon: NDArray, names: Sequence[object]) -> tuple[NDArray, NDArray]:
    """Longitude and latitude in degrees."""
    swapped = [str(name).lower()[:3] for name in names] == ["lon", "lat"]
    beyond = max(abs(lat).max() / (np.pi / 2), abs(lon).max() / (2 * np.pi)) > 1 + 1e-6
    if swapped or beyond:
        raise ValueError(
            "haversine takes latitude and then longitude, in radians. "
            "For longitude and latitude in degrees, and eps in km, use great_circle"
        )
    return np.degrees(lon), np.degrees(lat)


def _require_distances(distances: NDArray | scipy.sparse.coo_array) -> None:
    if distances.min() < 0:
        raise ValueError("Negative values in data: a precomputed X must hold distances")


def _weights(sample_weight: ArrayLike, count: int) -> NDArray[np.float64]:
    weights = np.asarray(unmasked(sample_weight), np.float64)
    if weights.shape not in ((), (count,)):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {count} rows")
    weights = np.broadcast_to(weights, count)
    if not np.isfinite(weights).all():
        raise ValueError(f"sample_weight is not finite in row {np.argmin(np.isfinite(weights))}")
    if not weights.any():
        raise ValueError("sample_weight is zero for every row")
    return weights


def _graph(distances: Any, eps: float) -> scipy.sparse.csr_array:
    """The symmetric graph, with loops, of the pairs at most eps apart."""
    count = distances.shape[0]
    if distances.shape != (count, count):
        raise ValueError(f"a precomputed X must be square, not of shape {distances.shape}")
    _require_distances(distances)
    if scipy.sparse.issparse(distances):
        close = distances.data <= np.float64(eps)
        rows, columns = distances.row[close], distances.col[close]
    else:
        rows, columns = np.nonzero(distances <= np.float64(eps))
    loops = np.arange(count)
    ends = np.concatenate([rows, columns, loops]), np.concatenate([columns, rows, loops])
    return scipy.sparse.csr_array((np.ones(len(ends[0]), np.bool_), ends), shape=(count, count))
