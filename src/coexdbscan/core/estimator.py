"""The scikit-learn estimator."""

import difflib
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
import scipy.sparse
from joblib import effective_n_jobs
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, validate_data

from coexdbscan.core.clustering import Problem, cluster
from coexdbscan.core.constraints.kinds import Constraint, CorePredicate
from coexdbscan.core.dbscan.settings import Settings
from coexdbscan.core.masks import unmasked
from coexdbscan.core.sphere import check_positions, unit_vectors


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
        be neighbours, and one direction is enough.
    subspace : mapping of column to float, optional
        More columns for the distance, each with the difference that counts as much as eps.
    core : CorePredicate, optional
        Decides which points are core, in place of `min_samples`.
    min_cluster_size : int
        A smaller region joins its best neighbour under a merge constraint. Any other smaller
        cluster becomes noise, though its core points stay core.
    n_jobs : int
        The number of threads, or -1 for all cores. Labels do not depend on it.

    Attributes
    ----------
    labels_ : ndarray of shape (n,)
        Clusters are numbered from 0 by their first core point, and noise is -1.
    core_sample_indices_ : ndarray
        The rows of the core points.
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
        self.labels_, core = cluster(*problem, effective_n_jobs(self.n_jobs))
        self.core_sample_indices_ = np.flatnonzero(core)
        return self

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
            self.metric,
            constraints,
            self.core,
            radii,
            self.min_cluster_size,
        )
        settings.compile()
        threads = effective_n_jobs(self.n_jobs)

        if self.metric == "precomputed":
            if features is None and (constraints or self.core):
                raise ValueError("with a precomputed metric, constraints need fit(X, features=...)")
            if self.spatial_dims is not None or radii:
                raise ValueError("spatial_dims and subspace do not apply to a precomputed metric")
            table = points = _graph(validate_data(self, X, accept_sparse="coo"), self.eps)
        else:
            table = _Table(X, "X")
            validate_data(self, X, skip_check_array=True)
            points = self._points(table, threads)
        if features is not None:
            table = _Table(features, "features")
            if len(table.data) != points.shape[0]:
                raise ValueError(f"features has {len(table.data)} rows, and X {points.shape[0]}")

        weights = None if sample_weight is None else _weights(sample_weight, points.shape[0])
        if weights is not None and self.core:
            raise ValueError("a core predicate replaces weights: give them to it as a dimension")
        return Problem(points, settings, lambda dim: table.column(dim), weights)

    def _points(self, table: "_Table", threads: int) -> NDArray[np.float64]:
        extra = [table.position(dim) for dim in self.subspace or {}]
        if self.spatial_dims is None:
            spatial = [k for k in range(table.data.shape[1]) if k not in extra]
        elif isinstance(self.spatial_dims, str | Integral):
            spatial = [table.position(self.spatial_dims)]
        else:
            spatial = [table.position(dim) for dim in self.spatial_dims]
        if not spatial or len(set(spatial + extra)) < len(spatial + extra):
            raise ValueError("spatial_dims must name a column, and with subspace each only once")
        if self.metric != "great_circle":
            return table.select(spatial + extra)
        if len(spatial) != 2:
            raise ValueError(
                f"great_circle needs two spatial_dims, longitude and latitude, not {len(spatial)}"
            )
        lon, lat = (table.column(position) for position in spatial)
        check_positions(lon, lat, [table.names[k] for k in spatial if table.names])
        vectors = unit_vectors(lon, lat, threads)
        return np.hstack([vectors, table.select(extra)]) if extra else vectors

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.sparse = self.metric == "precomputed"
        return tags


class _Table:
    """An array or DataFrame. Only the columns in use must be finite numbers."""

    def __init__(self, data: Any, name: str) -> None:
        self.name = name
        self.names = list(getattr(data, "columns", []))
        if not hasattr(data, "iloc") or not self.names or not len(data):
            data = check_array(unmasked(data), ensure_all_finite=False, input_name=name)
        self.data = data

    def position(self, dim: object) -> int:
        width = self.data.shape[1]
        if isinstance(dim, Integral) and not isinstance(dim, bool) and -width <= int(dim) < width:
            return int(dim) % width
        if isinstance(dim, str) and self.names.count(dim) == 1:
            return self.names.index(dim)
        if isinstance(dim, str) and dim in self.names:
            raise ValueError(f"{self.name} has more than one column {dim!r}")
        nearest = difflib.get_close_matches(str(dim), list(map(str, self.names)))
        hint = f"did you mean {nearest[0]!r}?" if nearest else f"it has {self.names or width}"
        raise ValueError(f"{self.name} has no column {dim!r}: {hint}")

    def column(self, dim: object) -> NDArray[np.float64]:
        return self.select([self.position(dim)])[:, 0]

    def select(self, positions: list[int]) -> NDArray[np.float64]:
        if hasattr(self.data, "iloc"):
            frame = self.data.iloc[:, positions]
            for name, dtype in frame.dtypes.items():
                if dtype.kind in "mM":  # as numbers, their unit would be a guess
                    raise ValueError(f"{self.name}: give the times in {name!r} as numbers")
            values = check_array(frame, dtype=np.float64, ensure_all_finite=False)
        elif positions == list(range(positions[0], positions[-1] + 1)):
            values = np.asarray(self.data[:, positions[0] : positions[-1] + 1], np.float64)
        else:
            values = np.asarray(self.data.take(positions, axis=1), np.float64)
        values = np.ascontiguousarray(values)
        if not np.isfinite(values).all():
            row, k = np.argwhere(~np.isfinite(values))[0]
            column = self.names[positions[k]] if self.names else positions[k]
            cause = "NaN" if np.isnan(values[row, k]) else "infinity"
            raise ValueError(f"{self.name} contains {cause} in row {row}, column {column!r}")
        return values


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
    if distances.min() < 0:
        raise ValueError("Negative values in data: a precomputed X must hold distances")
    if scipy.sparse.issparse(distances):
        close = distances.data <= np.float64(eps)
        rows, columns = distances.row[close], distances.col[close]
    else:
        rows, columns = np.nonzero(distances <= np.float64(eps))
    loops = np.arange(count)
    ends = np.concatenate([rows, columns, loops]), np.concatenate([columns, rows, loops])
    return scipy.sparse.csr_array((np.ones(len(ends[0]), np.bool_), ends), shape=(count, count))
