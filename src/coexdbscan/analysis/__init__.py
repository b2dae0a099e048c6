"""Plots, choosing parameters, stability, tracks and export."""

from coexdbscan.lazy import lazy_exports

# Names load on first use, so that only plots need matplotlib.
_HOMES = {
    "accuracy": "scores",
    "adjusted_rand": "scores",
    "export_clusters": "export.tables",
    "export_observations": "export.tables",
    "export_tracks": "export.tables",
    "k_distances": "parameters",
    "plot_k_distances": "plots.choices",
    "plot_map": "plots.figures",
    "plot_panels": "plots.figures",
    "plot_sweep": "plots.choices",
    "plot_values": "plots.figures",
    "plot_windows": "plots.figures",
    "stability": "reruns",
    "suggest_eps": "parameters",
    "sweep": "sweeps",
    "track": "tracks.tracking",
    "write_report": "report",
}
__all__ = list(_HOMES)
__getattr__, __dir__ = lazy_exports(__name__, _HOMES)
