"""The results of Ertl, Meyer, Schneider and Streit (KDIR 2020), reproduced."""

import netCDF4
import numpy as np
from sklearn.metrics import adjusted_rand_score

from benchmarks.measure import data_folder, print_table
from coexdbscan import CoExDBSCAN, LocalSlope, MSEChange
from coexdbscan.analysis.scores import accuracy
from coexdbscan.synthetic import paper_data

MODELS = {
    "CoExDBSCAN": CoExDBSCAN(0.1, 20, constraints=[MSEChange(0, 2, 9e-6)]),
    "DBSCAN": CoExDBSCAN(0.17, 98),
    "LocalSlope": CoExDBSCAN(0.05, 5, constraints=[LocalSlope([0, 1], 2, 0.1)]),
}


def scores(name, seed=1234):
    points, truth = paper_data(seed)
    labels = MODELS[name].fit_predict(points)
    return adjusted_rand_score(truth, labels), accuracy(truth, labels)


def iasi_observations():
    """The paper's, as four rows: lon, lat, h2o and delta_d."""
    parts = []
    for path in sorted((data_folder() / "iasi" / "granules").iterdir()):
        with netCDF4.Dataset(path) as file:
            parts.append([file[name][:].data for name in ("lon", "lat", "h2o", "delta_d")])
    return np.hstack(parts).astype(float)


def iasi_columns():
    """The paper's observations, scaled as in its Table 4."""
    lon, lat, h2o, delta_d = iasi_observations()
    scaled = lon * np.cos(np.radians(lat)) / 0.5, lat / 0.5, np.log(h2o) / 0.2, delta_d / 20
    return np.column_stack(scaled)


def paper(options):
    """The paper's Table 2 and its IASI run of DBSCAN, and `LocalSlope` beside them."""
    rows = [(name, *scores(name)) for name in MODELS]
    fresh = np.mean([scores("LocalSlope", options.seed + 1 + k) for k in range(10)], axis=0)
    rows.append(("LocalSlope, mean of ten fresh draws", *fresh))
    print_table(
        ["Synthetic data", "ARI", "Accuracy"], ((n, f"{a:.3f}", f"{b:.3f}") for n, a, b in rows)
    )
    if data_folder():
        noise, *sizes = np.bincount(CoExDBSCAN(10, 200).fit_predict(iasi_columns()) + 1).tolist()
        print(f"IASI, DBSCAN on four columns: clusters of {sizes}, and {noise} noise points.\n")
