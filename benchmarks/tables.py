"""The same observations as a table and as netCDF."""

import json
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xarray as xr

from benchmarks.measure import print_table
from benchmarks.pipeline import USAGE, figures, fresh_run
from coexdbscan import open_result


def _write(folder, rows, seed):
    """Thirty days in order of time, as each library writes them by default."""
    random = np.random.default_rng(seed)
    columns = {
        "lon": random.uniform(-180, 180, rows).astype("f4"),
        "lat": np.degrees(np.arcsin(random.uniform(-1, 1, rows))).astype("f4"),
        "time": np.datetime64("2024-01-01", "ms") + np.arange(rows) * (30 * 86_400_000 // rows),
        "value": random.normal(size=rows).astype("f4"),
    }
    dataset = xr.Dataset({name: ("row", values) for name, values in columns.items()})
    folder.mkdir(parents=True, exist_ok=True)
    dataset.to_netcdf(folder / "all.nc")
    pq.write_table(pa.table(columns), folder / "all.parquet")


def parquet(options):
    """30M observations in 30 windows, from one file. Target: Parquet is no slower than netCDF."""
    rows = options.size(int(os.environ.get("BENCHMARK_ROWS", 30_000_000)), 6000)
    folder = options.folder / f"table-{rows}-{options.seed}"
    if not (folder / "all.parquet").exists():
        _write(folder, rows, options.seed)
    eps = 10_000 / (rows / 30) ** 0.5 * 2  # about four neighbours
    usages, labels = {}, []
    for name, suffix in ("netCDF", "nc"), ("Parquet", "parquet"):
        job = {
            "input": {"granules": f"all.{suffix}", "variables": ["value"]},
            "window": "1d",
            "clustering": {"eps": f"{eps:.0f} km", "min_samples": 4},
            "output": f"{suffix}.zarr",
        }
        path = folder / f"{suffix}.yaml"
        path.write_text(json.dumps(job))
        usages[name] = fresh_run(path)
        labels.append(open_result(folder / job["output"]).to_grid(f"all.{suffix}").label.values)
    assert np.array_equal(*labels), "the two formats give different labels"
    print_table(["", *USAGE], ((name, *figures(usage)) for name, usage in usages.items()))
