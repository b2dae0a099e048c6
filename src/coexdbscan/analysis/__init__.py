"""Plots, choosing parameters, stability, tracks and export."""

from importlib import import_module
from typing import Any

# Names load on first use, so that only plots need matplotlib.
_HOMES = {
    "accuracy": "scores",
    "adjusted_rand": "scores",
    "export_clusters": "export",
    "export_observations": "export",
    "export_tracks": "export",
    "k_distances": "parameters",
    "plot_k_distances": "plots.choices",
    "plot_map": "plots.figures",
    "plot_panels": "plots.figures",
    "plot_sweep": "plots.choices",
    "plot_values": "plots.figures",
    "plot_windows": "plots.figures",
    "stability": "shuffles",
    "suggest_eps": "parameters",
    "sweep": "sweeps",
    "track": "tracks",
    "write_report": "report",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
