"""Draw docs/images/tiles.png with the product's own planner and halos. Run it with Python."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from numpy.typing import NDArray

from coexdbscan.core.sphere import KM_PER_DEGREE
from coexdbscan.partitioning import cells, halos
from coexdbscan.partitioning.tiles import plan_tiles

EPS_KM = 700
MAX_POINTS = 2500
COLOURS = {halos.OWNED: "#9ecae1", halos.MARGIN: "#fdae6b", halos.HALO: "#fee0a8"}


def observations() -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Longitudes and latitudes: an even cover of the globe, and one crowded region."""
    random = np.random.default_rng(0)
    even_lat = np.degrees(np.arcsin(random.uniform(-1, 1, 9000)))
    lon = np.concatenate([random.uniform(-180, 180, 9000), random.normal(-50, 18, 4000)])
    lat = np.concatenate([even_lat, random.normal(-20, 12, 4000)])
    return lon, lat


def shade(axes: Axes, boxes: NDArray[np.float64], lon: float, lat: float, halo: halos.Halo) -> None:
    """Colour the tile that owns a position, and its halo."""
    owner = halos.owners(boxes, np.array([lon]), np.array([lat]))[0]
    lons, lats = np.meshgrid(np.linspace(-179.9, 179.9, 1440), np.linspace(-90, 90, 720))
    zones = halos.zones(cells.Rectangle(*boxes[owner]), halo, lons.ravel(), lats.ravel())
    for zone, colour in COLOURS.items():
        inside = (zones == zone).reshape(lons.shape)
        axes.contourf(lons, lats, inside, levels=[0.5, 1.5], colors=[colour])


def main() -> None:
    lon, lat = observations()
    keys = np.sort(cells.cell_keys(lon, lat))
    eps = EPS_KM / KM_PER_DEGREE
    halo = halos.Halo(width=3 * eps, margin=2 * eps)
    plan = plan_tiles(lambda bounds: np.searchsorted(keys, bounds), halo.width, MAX_POINTS, None)

    figure = Figure(figsize=(9, 5.2), layout="constrained")
    axes = figure.subplots()
    shade(axes, plan.boxes, -60.0, -20.0, halo)
    shade(axes, plan.boxes, 170.0, 20.0, halo)
    axes.plot(lon, lat, ".", color="0.35", markersize=1.2, markeredgewidth=0)
    for west, east, south, north in plan.boxes:
        axes.add_patch(Rectangle((west, south), east - west, north - south, fill=False))
    axes.set(xlim=(-180, 180), ylim=(-90, 90), aspect=1)
    axes.set(xticks=range(-180, 181, 45), yticks=range(-90, 91, 45))
    axes.set(xlabel="Longitude (°E)", ylabel="Latitude (°N)")
    labels = ["A tile", "Its halo, up to 2 eps: clusters grow here too", "Its halo, up to 3 eps"]
    handles = [Patch(color=colour) for colour in COLOURS.values()]
    figure.legend(handles, labels, loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(Path(__file__).parent.parent / "images" / "tiles.png", dpi=110)


if __name__ == "__main__":
    main()
