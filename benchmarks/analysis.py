"""Plots, the report, tracks and export, from the command line, beside the run that they follow."""

import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import shapes
from benchmarks.measure import print_table, watch
from benchmarks.pipeline import COMMAND, archive, fresh_run, variant
from coexdbscan import open_result
from coexdbscan.pipeline.methods.registry import load_job
from coexdbscan.synthetic import write_archive

WINDOWS, PER_WINDOW = 4, 14
COMMANDS = [
    "plot --kind map --tiles -o map.png",
    "plot --kind map --window all -o all.png",
    "plot --window all -o panels.png",
    "plot --kind windows -o windows.png",
    "report -o report.html",
    "export clusters clusters.csv",
    "export clusters clusters.parquet",
    "export clusters clusters.geojson",
    "export tracks tracks.csv",
    "export tracks tracks.parquet",
    "export tracks tracks.geojson",
    "export observations observations.nc",
]
MEASURES = [
    "export clusters big.csv --select 'size > 100'",
    "aggregate 'peak=max(h2o)' 'q90=quantile(h2o, 0.9)' -o table.csv",
    "export outlines outlines.parquet",
    "grid grid.nc --composite delta_d",
    "predict million.parquet -o labels.parquet",
    "plot --colour delta_d -o map.png",
]


def analysis(options):
    """30M observations in four windows, start-up included. Target: less time than the run."""
    granules = WINDOWS * PER_WINDOW
    each = -(-options.size(30_000_000, 20_000) // granules)
    job = write_archive(options.folder / "analysis", granules, each, seed=options.seed)
    result, program = job.parent / "clusters.zarr", (sys.executable, "-m", "coexdbscan")
    shutil.rmtree(result, ignore_errors=True)
    run = watch(*program, "run", job)

    def row(name, usage, size):
        share = f"{usage.seconds / run.seconds:.0%}"
        return name, f"{usage.seconds:.1f}", share, f"{usage.total:,.0f}", f"{size / 1e6:,.1f}"

    def rows():
        stored = sum(path.stat().st_size for path in result.rglob("*"))
        yield row(f"`run`, {granules * each:,} observations", run, stored)
        for command in COMMANDS:
            name, *arguments = command.split()
            with tempfile.TemporaryDirectory(dir=options.folder) as folder:
                usage = watch(*program, name, result, *arguments, cwd=folder)
                yield row(f"`{command}`", usage, Path(folder, arguments[-1]).stat().st_size)

    print_table(["Command", "Seconds", "Share of the run", "Peak MB", "Output MB"], rows())


def measures(options):
    """Local features and statistics of 30M observations in one window. Target: each under 100%."""
    source = archive(options, *options.size((300, 100_000), (4, 2000)))
    job = variant(source, "measured")
    run, result = fresh_run(job), job.with_name("measured.zarr")

    def row(name, usage, less=0.0):
        share = f"{(usage.seconds - less) / run.seconds:.0%}"
        return name, f"{usage.seconds:.1f}", share, f"{usage.total:,.0f}"

    def rows():
        yield row("`run`, with `MSEChange`", run)
        for within in options.size(["25 km", "150 km", "1500 km"], ["150 km"]):
            median = {"background": {"local": "median", "of": "delta_d", "within": within}}
            features = load_job(job).document()["features"] | median
            usage = fresh_run(variant(source, "local", features=features))
            yield row(f"… and a median within {within}, which adds", usage, run.seconds)
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            lon, lat = shapes.globe(np.random.default_rng(0), options.size(1_000_000, 100)).T
            time = open_result(result).windows.index[0]
            points = pd.DataFrame({"lon": lon, "lat": lat, "time": time})
            points.to_parquet(Path(folder, "million.parquet"))
            for command in MEASURES:
                name, *arguments = shlex.split(command)
                yield row(f"`{command}`", watch(*COMMAND, name, result, *arguments, cwd=folder))

    print_table(["Command", "Seconds", "Share of the run", "Peak MB"], rows())
