"""Draw docs/images/iasi.png. Give it the folder that holds the paper's IASI granules."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from coexdbscan import CoExDBSCAN, SameFit
from coexdbscan.analysis import plot_map
from coexdbscan.analysis.plots.basemap import Basemap
from coexdbscan.analysis.plots.projections import choose_view

VIEW = (-46, 61, -26, 51)


def draw(table: pd.DataFrame) -> Figure:
    """The field that `SameFit` divides, beside its regions."""
    model = CoExDBSCAN(
        eps=250,
        min_samples=10,
        metric="great_circle",
        spatial_dims=["lon", "lat"],
        constraints=[SameFit(x="log_h2o", y="delta_d", n_clusters=30)],
        min_cluster_size=100,
    ).fit(table)
    figure = Figure(figsize=(14, 4.9), layout="constrained")
    left, right = figure.subplots(1, 2)

    # Regions differ in their line, so show the part of δD that one line for all leaves over.
    line = np.polynomial.Polynomial.fit(table.log_h2o, table.delta_d, 1)
    anomaly = table.delta_d - line(table.log_h2o)
    view = choose_view(VIEW, [])
    Basemap(left, view)
    x, y = view.project(table.lon.to_numpy(), table.lat.to_numpy())
    dots = left.scatter(x, y, c=anomaly, s=4, linewidths=0, cmap="Spectral_r", vmin=-90, vmax=90)
    left.set_title("δD, less one line on log H₂O for all observations", fontsize="medium")
    figure.colorbar(dots, ax=left, location="left", label="‰", shrink=0.7, extend="both")

    plot_map(table, model, view=VIEW, ax=right)
    return figure


if __name__ == "__main__":
    files = sorted(Path(sys.argv[1]).glob("*.nc"))
    iasi = pd.concat(xr.load_dataset(file).to_dataframe() for file in files).astype(float)
    iasi["log_h2o"] = np.log(iasi.h2o)
    draw(iasi).savefig(Path(__file__).parents[1] / "images" / "iasi.png", dpi=110)
