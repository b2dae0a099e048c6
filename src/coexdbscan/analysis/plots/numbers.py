"""Clusters' numbers on a map: each on its own cluster, and none over another."""

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.backend_bases import RendererBase
from matplotlib.patheffects import withStroke
from matplotlib.text import Annotation, Text
from matplotlib.transforms import Bbox
from scipy.ndimage import distance_transform_edt, maximum_filter, minimum_filter

from coexdbscan.analysis.plots.basemap import Basemap
from coexdbscan.analysis.plots.points import Points
from coexdbscan.analysis.plots.raster import Raster

_PIXELS = 500_000
_MOST = 150
_SMALL = 400  # pixels of a cluster that its number would hide
_POINTS = 7.5  # the size of the type


class _Thinning(Artist):
    """Hides each number that would touch an earlier one, once the figure's layout is known."""

    zorder = 0

    def __init__(self, numbers: list[Annotation]) -> None:
        super().__init__()
        self._numbers = numbers
        self.set_in_layout(False)

    def draw(self, renderer: RendererBase) -> None:
        taken: list[Bbox] = []
        for number in self._numbers:
            number.set_visible(True)
            number.update_positions(renderer)
            box = Text.get_window_extent(number, renderer)  # without its pointer
            box = box.padded(0.25 * box.height)
            number.set_visible(not box.count_overlaps(taken))
            if number.get_visible():
                taken.append(box)


def draw_numbers(basemap: Basemap, points: Points, aspect: float) -> None:
    """Number the clusters that cover most of the map. A small one's number stands beside it."""
    raster = Raster(basemap.ax, _PIXELS, aspect, wide=True)
    for batch in points.batches():
        rows = np.flatnonzero(batch.labels >= 0)
        lon, lat = (batch.read(name)[rows] for name in points.position)
        x, y = basemap.view.project(lon, lat)
        seen = basemap.view.shows(lat)
        raster.add(x[seen], y[seen], batch.labels[rows[seen]].astype(np.uint32))
    places = _places(raster.codes())
    x, y = raster.positions(places["row"].to_numpy(), places["column"].to_numpy())
    halo = [withStroke(linewidth=2.2, foreground="white")]
    pointer = {"arrowstyle": "-", "lw": 0.5, "patchA": None, "shrinkA": 5, "shrinkB": 1}
    numbers = []
    for label, small, *at in zip(places["label"], places["area"] < _SMALL, x, y, strict=True):
        number = basemap.ax.annotate(
            str(points.number(label)),
            (at[0], at[1]),
            (9, 9) if small else (0, 0),
            textcoords="offset points",
            arrowprops=pointer if small else None,
        )
        number.set(ha="center", va="center", size=_POINTS, weight="bold", path_effects=halo)
        number.set(zorder=8, in_layout=False, gid="number")
        numbers.append(number)
    basemap.ax.add_artist(_Thinning(numbers))


def _places(labels: np.ma.MaskedArray) -> pd.DataFrame:
    """A pixel deep inside each of the widest clusters, since a ring's centre is not on it."""
    image = np.ma.filled(labels.astype(np.int64), -1)
    inner = (maximum_filter(image, 3) == minimum_filter(image, 3, mode="constant")) & (image >= 0)
    row, column = np.nonzero(image >= 0)
    pixels = pd.DataFrame({"label": image[row, column], "row": row, "column": column})
    clusters = pixels.groupby("label")
    offsets = pixels[["row", "column"]] - clusters[["row", "column"]].transform("mean")
    depth = distance_transform_edt(inner)[row, column]
    pixels["area"] = clusters["row"].transform("size")
    pixels["score"] = depth - 0.05 * np.hypot(offsets["row"], offsets["column"])
    return pixels.loc[pixels.groupby("label")["score"].idxmax()].nlargest(_MOST, "area")
