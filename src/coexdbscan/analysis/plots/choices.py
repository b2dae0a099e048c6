"""Plots for choosing parameters."""

import re

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from numpy.typing import NDArray

from coexdbscan.analysis.parameters import KDistances, Suggestion
from coexdbscan.analysis.plots.colours import INK, PALETTE
from coexdbscan.analysis.plots.figures import Plot
from coexdbscan.errors import JobError
from coexdbscan.job.hints import nearest_names

_TITLES = {
    "clusters": "Clusters",
    "noise": "Share of noise",
    "largest": "Share in the largest cluster",
    "mse": "MSE within clusters",
    "held_out_mse": "Held-out MSE",
    "position_mse": "Held-out MSE by position alone",
    "gain": "Gain over position alone",
    "block_mse": "MSE on held-out blocks",
    "block_position_mse": "MSE on blocks by position alone",
    "block_gain": "Gain on blocks",
    "ari": "Adjusted Rand index",
    "accuracy": "Accuracy",
}
_MOST_TICKS = 10


def plot_k_distances(found: KDistances | Suggestion, *, ax: Axes | None = None) -> Figure:
    """Draw the sorted k-distances, with their knee and any suggested eps."""
    curve = found.k_distances if isinstance(found, Suggestion) else found
    distances, knee, unit = curve.distances, curve.knee, f" {curve.unit}".rstrip()
    ax = ax or Plot(7, 4.4).subplots()
    ax.plot(np.arange(1, len(distances) + 1) / len(distances), distances, color=PALETTE[0], lw=2)
    share, top = np.mean(distances <= knee), float(np.quantile(curve.positive(), 0.998))
    ax.plot(share, knee, "o", color=INK, label=f"knee: {knee:.3g}{unit}")
    if isinstance(found, Suggestion):
        label = f"eps {found.eps:g}{unit} leaves {found.noise:.1%} noise"
        ax.axhline(found.eps, color=PALETTE[1], ls="--", label=label)
        top = max(top, found.eps)
    ax.set(xlim=(0, 1.01), ylim=(0, 1.1 * top), xlabel="Observations that are core points")
    ax.set_ylabel(f"eps ({curve.unit})" if unit else "eps")
    ax.set_title(f"k-distances for min_samples = {curve.min_samples}")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(alpha=0.25)
    ax.legend(loc="upper left", framealpha=1, edgecolor="none")
    return ax.figure  # type: ignore[return-value]


def plot_sweep(table: pd.DataFrame, *scores: str) -> Figure:
    """Draw a panel for each of a sweep's scores, or for those named.

    One parameter that varies gives curves, and two give heat maps.
    """
    titles = {name: _title(name) for name in table if _title(name)}
    known = list(titles)
    for name in scores:
        if name not in known:
            raise JobError(f"the sweep has no score {name!r}. {nearest_names(name, known)}")
    varied = [name for name in table if name not in titles and table[name].nunique() > 1]
    if len(varied) not in (1, 2):
        raise JobError(f"one or two parameters must vary in the rows to plot, not {len(varied)}")
    # A curve of held-out error has that of position alone beside it.
    beside = [name for name in known if "position_mse" in name and len(varied) == 1]
    shown = scores or [name for name in known if name not in beside]
    rows = -(-len(shown) // 3)
    columns = -(-len(shown) // rows)
    figure = Plot(0.6 + 4 * columns, 0.4 + 3 * rows)
    for number, score in enumerate(shown, start=1):
        ax = figure.add_subplot(rows, columns, number, title=titles[score], xlabel=varied[0])
        (_draw_curve if len(varied) == 1 else _draw_heat_map)(ax, table, varied, score)
    return figure


def _title(column: str) -> str:
    """That of a score, such as `gain` or `gain_2`, and nothing for a parameter."""
    score = re.sub(r"_\d+$", "", column)
    if score not in _TITLES:
        return ""
    return _TITLES[score] + column.removeprefix(score).replace("_", ", fit ")


def _is_wide(values: NDArray) -> bool:
    return bool(0 < 30 * np.nanmin(values, initial=np.inf) <= np.nanmax(values, initial=0))


def _draw_curve(ax: Axes, table: pd.DataFrame, varied: list[str], score: str) -> None:
    x, y = table.sort_values(varied)[[*varied, score]].to_numpy(float).T
    ax.plot(x, y, "o-", color=PALETTE[0], ms=4, label="clusters")
    baseline = score.replace("held_out_", "position_").replace("block_mse", "block_position_mse")
    if baseline != score and baseline in table:
        by_position = table.sort_values(varied)[baseline]
        ax.plot(x, by_position, "o--", color=PALETTE[1], ms=4, label="position alone")
        ax.legend(frameon=False)
    ax.set_xscale("log" if _is_wide(x) else "linear")
    ax.set_yscale("log" if score in ("clusters", "mse") and _is_wide(y) else "linear")
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(alpha=0.25)


def _draw_heat_map(ax: Axes, table: pd.DataFrame, varied: list[str], score: str) -> None:
    cells = table.groupby(varied[::-1])[score].first().unstack()
    norm = "log" if score in ("clusters", "mse") and _is_wide(cells.to_numpy(float)) else None
    image = ax.imshow(cells, norm=norm, origin="lower", aspect="auto", interpolation="nearest")
    ax.figure.colorbar(image)
    ax.set_ylabel(varied[1])
    for axis, values, most in ((ax.xaxis, cells.columns, 6), (ax.yaxis, cells.index, _MOST_TICKS)):
        ticks = np.arange(0, len(values), -(-len(values) // most))
        axis.set_ticks(ticks, [f"{value:.4g}" for value in values[ticks]])
