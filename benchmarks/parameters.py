"""Choosing parameters."""

import time

import numpy as np

from benchmarks.measure import print_table
from coexdbscan import CoExDBSCAN, MSEChange, analysis
from coexdbscan.synthetic import paper_data


def sweep(options):
    """The paper's grid on its synthetic data, with ARI and accuracy for every combination."""
    points, truth = paper_data()
    grid = {
        "eps": np.arange(1, 21)[:: options.size(1, 8)] / 100,
        "min_samples": range(3, 101, options.size(1, 95)),
    }

    def row(name, model):
        analysis.sweep(model, points[::100], truth=truth[::100])  # compiles the kernels
        start = time.perf_counter()
        table = analysis.sweep(model, points, truth=truth, **grid)
        seconds, best = time.perf_counter() - start, table.loc[table.ari.idxmax()]
        where = f"{best.eps:g}, {best.min_samples:g}"
        return name, f"{len(table):,}", f"{seconds:.1f}", f"{best.ari:.3f}", where

    models = {"DBSCAN": CoExDBSCAN(), "MSEChange": CoExDBSCAN(constraints=[MSEChange(0, 2, 9e-6)])}
    header = ["Method", "Combinations", "Seconds", "Best ARI", "At eps, min_samples"]
    print_table(header, (row(*each) for each in models.items()))
