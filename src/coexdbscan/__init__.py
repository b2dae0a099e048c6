"""Density-based clustering with constrained expansion, for satellite archives of any size."""

from coexdbscan.lazy import lazy_exports

__version__ = "0.1.0"

# Names load on first use, so that a worker never pays for scikit-learn, nor the estimator for Dask.
_HOMES = {
    "AdmitConstraint": "core.constraints",
    "AtLeast": "core.constraints",
    "BacteriaFarm": "core.bacteria_farm",
    "CoExDBSCAN": "core.estimator",
    "CoExDBSCANError": "errors",
    "CorePredicate": "core.constraints",
    "Dim": "core.constraints",
    "Dims": "core.constraints",
    "ExpandConstraint": "core.constraints",
    "LocalSlope": "core.builtin",
    "MSEChange": "core.builtin",
    "MaxDifference": "core.builtin",
    "PairConstraint": "core.constraints",
    "ResidualRatio": "core.builtin",
    "open_result": "pipeline.store.result",
    "run": "pipeline.runner",
}
__all__ = list(_HOMES)
__getattr__, __dir__ = lazy_exports(__name__, _HOMES)
