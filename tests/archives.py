"""Small archives of granules for tests, and results in a form that can be compared."""

import itertools
import os
import subprocess
import sys

import netCDF4
import numpy as np

from coexdbscan import run

_CLOCK = itertools.count(10**18, 10**9)


def write_granule(path, lon, lat, **variables):
    """`time` is in seconds since 2020. Each file gets a new modification time."""
    path.parent.mkdir(parents=True, exist_ok=True)
    units = {"lon": "degrees_east", "lat": "degrees_north", "time": "seconds since 2020-01-01"}
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("observation", len(lon))
        for name, values in {"lon": lon, "lat": lat, **variables}.items():
            variable = file.createVariable(name, "f8", ("observation",))
            variable[:] = values
            variable.units = units.get(name, "K")
    os.utime(path, ns=(0, next(_CLOCK)))


def write_archive(folder, positions, columns=None, granules=3):
    """Split rows over granules, so that their rank is their row. Return the job's `input`."""
    positions = np.asarray(positions, float)
    for number, rows in enumerate(np.array_split(np.arange(len(positions)), granules)):
        values = {name: np.asarray(column)[rows] for name, column in (columns or {}).items()}
        write_granule(folder / f"{number:03}.nc", *positions[rows].T, **values)
    variables = {name: name for name in columns or {} if name != "time"}
    return {"granules": str(folder), "variables": variables}


def run_job(client, output, source, eps_km, min_samples, tiles=None, **clustering):
    clustering |= {"eps": f"{float(eps_km)!r} km", "min_samples": min_samples}
    job = {"input": source, "clustering": clustering, "tiles": tiles or {}, "output": str(output)}
    return run(job, client=client, progress=False)


def ranked(result):
    """The observations as a DataFrame, by window and rank."""
    table = result.observations.compute(scheduler="synchronous").to_dataframe()
    return table.sort_values(["window", "granule", "index"], ignore_index=True)


def command(*arguments, cwd=None):
    arguments = [sys.executable, "-m", "coexdbscan", *map(str, arguments)]
    return subprocess.run(arguments, capture_output=True, text=True, cwd=cwd, check=False)
