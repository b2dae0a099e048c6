"""Three touching stripes with their own fits, which cut across any partition by position."""

import numpy as np
import pandas as pd

from coexdbscan import CoExDBSCAN
from tests.archives import write_granule

ERRORS = ["held_out_mse", "position_mse", "gain", "block_mse", "block_position_mse", "block_gain"]


def stripes(count=4000):
    random = np.random.default_rng(0)
    lon, lat = random.random((2, count)) * [[20], [9]]
    x, w, *noise = random.normal(size=(4, count))
    truth = lat // 3
    y = (truth - 1) * x + truth + 0.2 * noise[0]
    z = 2 * truth + 0.3 * noise[1]
    return pd.DataFrame({"lon": lon, "lat": lat, "x": x, "w": w, "y": y, "z": z, "truth": truth})


def model(*constraints):
    where = {"metric": "great_circle", "spatial_dims": ["lon", "lat"]}
    return CoExDBSCAN(100.0, 5, constraints=constraints, **where)


def stripes_job(folder, constraint=None, days=1):
    table = stripes(4000 * days)
    values = {name: table[name].to_numpy() for name in ("x", "w", "y", "z", "truth")}
    time = np.arange(len(table)) % days * 86400
    write_granule(
        folder / "in" / "a.nc", table.lon.to_numpy(), table.lat.to_numpy(), time=time, **values
    )
    constraint = constraint or {"type": "same_fit", "x": "x", "y": ["y", "z"]}
    return {
        "input": {"granules": str(folder / "in"), "variables": list(values)},
        "window": "1d",
        "clustering": {"eps": "100 km", "min_samples": 5, "constraints": [constraint]},
        "output": str(folder / "out.zarr"),
    }
