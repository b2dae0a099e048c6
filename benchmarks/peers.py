"""What the pipeline is timed against. Each runs in a process of its own, by name."""

import sys
from functools import partial
from pathlib import Path

import numpy as np

from coexdbscan.execution.executor import Task

VARIABLES = {
    "flat": ["lon", "lat", "time", "h2o", "delta_d"],
    "positions": ["lon", "lat", "time"],
    "musica": [
        "lon",
        "lat",
        "time",
        "musica_wv",
        "musica_altitude_levels",
        "musica_fit_quality_flag",
    ],
}


def script(folder, eps_km, min_samples):
    """What a scientist would write: read with xarray, cluster with `dbscan`, write Zarr."""
    import dbscan
    import xarray as xr

    parts = []
    for path in sorted(Path(folder).rglob("*.nc")):
        with xr.open_dataset(path) as granule:
            parts.append(granule.reset_coords()[VARIABLES["flat"]].load())
    data = xr.concat(parts, *parts[0].dims).drop_encoding()
    del parts
    lon, lat = (np.radians(data[name].values, dtype=float) for name in ("lon", "lat"))
    vectors = np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
    del lon, lat
    chord = 2 * np.sin(float(eps_km) / 6371.0088 / 2)
    labels, core = dbscan.DBSCAN(vectors, eps=chord, min_samples=int(min_samples))
    data["label"], data["is_core"] = (data.lon.dims, labels), (data.lon.dims, core)
    data.to_zarr(Path(folder, "script.zarr"), mode="w", consolidated=False)


def _read_files(layout, library, paths):
    opener = {"h5py": "File", "netCDF4": "Dataset", "xarray": "open_dataset"}[library]
    count = 0
    for path in paths:
        with getattr(__import__(library), opener)(path) as file:
            count += sum(np.asarray(file[name][:]).size for name in VARIABLES[layout])
    return count


def read(folder, layout, library):
    """Read the variables and drop them, on the workers that a run would have."""
    from coexdbscan.execution.connection import connect
    from coexdbscan.execution.placement import Placement
    from coexdbscan.storage.disk import OnDisk

    paths = sorted(map(str, Path(folder).rglob("*.nc")))
    with connect(Placement(workers=2), [OnDisk(Path(folder))]) as pool:
        for start in range(0, len(paths), 16):
            pool.submit(
                Task(
                    partial(_read_files, layout, library, paths[start : start + 16]),
                    "benchmark",
                    "",
                )
            )
        print(sum(pool.next()[1] for _ in range(pool.pending)))


def bare_cluster():
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster):
        pass


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
