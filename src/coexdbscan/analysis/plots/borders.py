"""Borders on a map, drawn more boldly the more evidence they have."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from matplotlib.patheffects import withStroke
from numpy.typing import NDArray

from coexdbscan.analysis.borders.table import ENOUGH_EVIDENCE
from coexdbscan.analysis.plots.basemap import Basemap, is_narrow

_STRONG_EVIDENCE = 3.0


class _Grade(NamedTuple):
    label: str
    colour: str
    width: float  # in points
    dashes: str | tuple[float, tuple[float, float]] = "solid"


_GRADES = (
    _Grade(f"no evidence (≤ {ENOUGH_EVIDENCE:g})", "0.2", 0.85, (0, (1.5, 1.5))),
    _Grade(f"evidence {ENOUGH_EVIDENCE:g} to {_STRONG_EVIDENCE:g}", "black", 1.3),
    _Grade(f"evidence above {_STRONG_EVIDENCE:g}", "black", 2.4),
)


def draw_borders(basemap: Basemap, borders: Iterable[tuple[float, list[NDArray]]]) -> None:
    """Draw each border from its evidence and its stretches of (lon, lat), and add a legend."""
    graded: list[list[NDArray]] = [[] for _ in _GRADES]
    count = 0
    for evidence, stretches in borders:
        graded[int(evidence > ENOUGH_EVIDENCE) + int(evidence > _STRONG_EVIDENCE)] += stretches
        count += 1
    # Many borders are drawn finer, so that they do not hide the regions.
    scale = float(np.clip((150 / max(count, 1)) ** 0.3, 0.4, 1))
    for rank, grade in reversed(list(enumerate(_GRADES))):
        width = scale * grade.width
        basemap.draw(
            graded[rank],
            color=grade.colour,
            lw=width,
            ls=grade.dashes,
            solid_capstyle="round",
            zorder=4 + rank / 10,
            label=grade.label,
            gid="borders",
            path_effects=[withStroke(linewidth=width + scale, foreground="white", alpha=0.8)],
        )
    # Below the map, where it hides no border. It names any tiles too.
    basemap.ax.legend(
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        borderaxespad=2.2,
        ncols=2 if is_narrow(basemap.ax) else 5,
        fontsize="small",
        frameon=False,
    )
