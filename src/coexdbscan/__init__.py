"""Density-based clustering with constrained expansion, for satellite archives of any size."""

from coexdbscan.lazy import lazy_exports

__version__ = "0.1.0"

# Names load on first use, so that a worker never pays for scikit-learn, nor the estimator for Dask.
_HOMES = {
    "AdmitConstraint": "core.constraints.kinds",
    "AtLeast": "core.constraints.kinds",
    "BacteriaFarm": "core.farm.estimator",
    "CoExDBSCAN": "core.dbscan.estimator",
    "CoExDBSCANError": "errors",
    "CorePredicate": "core.constraints.kinds",
    "Dim": "core.constraints.kinds",
    "Dims": "core.constraints.kinds",
    "ExpandConstraint": "core.constraints.kinds",
    "LocalSlope": "core.constraints.builtin",
    "MSEChange": "core.constraints.builtin",
    "MaxDifference": "core.constraints.builtin",
    "PairConstraint": "core.constraints.kinds",
    "ResidualRatio": "core.constraints.builtin",
    "open_result": "api.result",
    "run": "api.run",
}
__all__ = list(_HOMES)
__getattr__, __dir__ = lazy_exports(__name__, _HOMES)
